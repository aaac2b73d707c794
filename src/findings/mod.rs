//! The checks of the tuning guides: small pure functions behind one table.

mod binding;
mod check_report;
mod guests;
mod inputs;
mod irqs;
mod locality;
mod memory;
mod platform;
mod power;
mod remedy;
mod table;
#[cfg(test)]
mod tests;
mod vcpus;

pub use check_report::{CheckReport, Finding, FindingKey};
pub use inputs::{MIN_WATCH, worth_locating};
pub use table::{RULES, Rule};

use crate::change::{IrqRequest, PinRequest};
use crate::ids::Pid;

/// Goes with every note.
pub const ON_NOTES: &str =
    "A note is a trade-off: choose one metric, and measure it several times before and after a change.";

/// Why a rule could not be judged.
type SkipReason = String;
type RuleResult = Result<Vec<Evidence>, SkipReason>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Severity {
    /// It harms nearly any workload.
    Warn,
    /// A trade-off.
    Note,
}

impl Severity {
    pub fn name(self) -> &'static str {
        match self {
            Self::Warn => "warn",
            Self::Note => "note",
        }
    }

    fn warn_if(is_harmful: bool) -> Self {
        if is_harmful { Self::Warn } else { Self::Note }
    }
}

/// What a rule saw.
#[derive(Clone, Debug, PartialEq)]
pub struct Evidence {
    pub level: Severity,
    pub pid: Option<Pid>,
    pub message: String,
    /// A command to paste.
    pub remedy: String,
    pub cure: Option<Cure>,
}

impl Evidence {
    fn new(level: Severity, message: String, remedy: impl Into<String>) -> Self {
        Self { level, pid: None, message, remedy: remedy.into(), cure: None }
    }

    fn note(message: String, remedy: impl Into<String>) -> Self {
        Self::new(Severity::Note, message, remedy)
    }
}

/// The remedy, or its first step, where the picker can do it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Cure {
    Pin(PinRequest),
    Route(IrqRequest),
}
