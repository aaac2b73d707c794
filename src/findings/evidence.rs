//! What a rule returns.

use crate::change::Change;
use crate::ids::{Id, IdSet, Pid};
use crate::topology::Topology;

/// Shown with every note.
pub const ON_NOTES: &str =
    "A note is a trade-off: pick one metric and measure it several times before and after the change.";

/// Why a rule could not be evaluated.
pub type SkipReason = String;
pub type RuleResult = Result<Vec<Evidence>, SkipReason>;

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

    pub fn warn_if(is_harmful: bool) -> Self {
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
    pub remedy: Remedy,
}

/// What to do about a finding.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Remedy {
    /// A command to paste.
    pub command: String,
    /// What that command changes. It is empty for a command that only inspects, plans, or needs another tool.
    pub changes: Vec<Change>,
}

impl Remedy {
    pub fn of(changes: impl IntoIterator<Item = Change>, topology: &Topology) -> Self {
        let changes = Vec::from_iter(changes);
        Self { command: Change::command(&changes, topology), changes }
    }
}

impl<T: Into<String>> From<T> for Remedy {
    fn from(command: T) -> Self {
        Self { command: command.into(), changes: Vec::new() }
    }
}

impl Evidence {
    pub fn new(level: Severity, message: String, remedy: impl Into<Remedy>) -> Self {
        Self { level, pid: None, message, remedy: remedy.into() }
    }

    pub fn note(message: String, remedy: impl Into<Remedy>) -> Self {
        Self::new(Severity::Note, message, remedy)
    }

    pub fn about(self, pid: Pid) -> Self {
        Self { pid: Some(pid), ..self }
    }
}

/// `core 3` or `cores 3-4`.
pub fn numbered<T: Id>(noun: &str, ids: &IdSet<T>) -> String {
    format!("{noun}{} {ids}", if ids.len() == 1 { "" } else { "s" })
}
