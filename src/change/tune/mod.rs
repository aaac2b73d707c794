//! The settings of `tune`: their values, the plan to change them, and a profile for tuned.

mod daemons;
mod error;
mod plan;
mod state;
#[cfg(test)]
mod tests;
mod tuned_profile;

pub use daemons::TuningDaemons;
pub use plan::{Assignment, PlannedSetting, TunePlan};
pub use state::{SettingState, TuneScope, TuneTarget};
