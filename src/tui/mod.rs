//! The full-screen monitor. A key yields an action, an action changes state, and drawing only reads state.

mod app;
mod areas;
mod change_report;
mod chrome;
mod events;
mod input;
mod keys;
mod prompt;
mod save;
mod session;
mod tab;
mod terminal;
mod theme;
mod timeline;
mod views;
mod widgets;

pub use app::Settings;
pub use session::{LiveSource, run};
pub use theme::Theme;
#[cfg(feature = "internals")]
pub use {
    app::{App, Effect},
    theme::ColourDepth,
};
