//! Checks a host against the tuning guides. Each rule is a pure function, listed in one table.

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
use crate::ids::{Id, IdSet, Pid};

/// Shown with every note.
pub const ON_NOTES: &str =
    "A note is a trade-off: pick one metric and measure it several times before and after the change.";

/// Why a rule could not be evaluated.
type SkipReason = String;
type RuleResult = Result<Vec<Evidence>, SkipReason>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Severity {
    /// Harms nearly any workload.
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

/// One problem that a rule found, and how to fix it.
#[derive(Clone, Debug, PartialEq)]
pub struct Evidence {
    pub level: Severity,
    pub pid: Option<Pid>,
    /// A complete sentence.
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

    fn about(self, pid: Pid) -> Self {
        Self { pid: Some(pid), ..self }
    }
}

/// The remedy, or its first step, where the picker can do it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Cure {
    Pin(PinRequest),
    Route(IrqRequest),
}

/// `core 3` or `cores 3-4`.
fn numbered<T: Id>(noun: &str, ids: &IdSet<T>) -> String {
    format!("{noun}{} {ids}", if ids.len() == 1 { "" } else { "s" })
}
