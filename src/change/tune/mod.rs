//! The settings of `tune`: their values, the plan to change them, and the files that set them at boot.

mod boot_file;
mod daemons;
mod plan;
mod state;
#[cfg(test)]
mod tests;

pub use daemons::TuningDaemons;
pub use plan::{Assignment, PlannedSetting, TunePlan};
pub use state::{SettingState, TuneScope, TuneTarget};
