//! The full-screen monitor. Keys map to actions, actions change the state, and drawing only reads the state.

mod app;
mod areas;
mod balance;
mod change_report;
mod chrome;
mod events;
mod fix;
mod input;
mod keys;
mod motion;
mod prompt;
mod save;
mod session;
mod sort_menu;
mod tab;
mod terminal;
mod theme;
mod timeline;
mod views;
mod widgets;

pub use app::Settings;
pub use session::{LiveSource, SampleSource, run};
pub use theme::Theme;
#[cfg(feature = "internals")]
pub use {
    app::{App, Effect},
    theme::ColourDepth,
    views::map::ProposalView,
};
