//! What a rule returns.

use crate::change::Change;
use crate::ids::{CpuSet, Id, IdSet, Pid, ProcessId, Tid};
use crate::text::Text;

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
    /// For a workload, its oldest process.
    pub pid: Option<Pid>,
    /// A complete sentence.
    pub message: String,
    pub remedy: Remedy,
    /// The pin that would cure it too, where the remedy is the safe one that moves only pages.
    pub alternative: Option<Remedy>,
    /// If there are any, the remedy is worked out later, together with those of all other findings.
    pub needs: Vec<PlacementNeed>,
    pub affects: Affected,
}

/// Who suffers from a finding, besides the workload that it is about.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Affected {
    /// Nobody else or, if it is about no process, everyone.
    #[default]
    Subject,
    /// Whoever runs there.
    Cpus(CpuSet),
    /// Whoever is in it or below it.
    Cgroup(Text),
    Processes(Vec<Pid>),
}

/// Some processes that must be placed differently.
#[derive(Clone, Debug, PartialEq)]
pub struct PlacementNeed {
    pub processes: Vec<ProcessId>,
    pub goal: PlacementGoal,
}

#[derive(Clone, Debug, PartialEq)]
pub enum PlacementGoal {
    /// Threads and pages on the same node.
    NearMemory,
    /// A CPU for each busy thread.
    MoreCpus,
    /// The same, for only these threads. The others may be pinned on purpose.
    MoreCpusFor(Vec<Tid>),
    /// The same, where a cpuset is the limit.
    WiderCpuset,
    /// A core for each busy thread.
    OwnCores,
    /// L3s that no other workload uses.
    OwnL3,
    L3PerRank,
    /// These CPUs, so that it can allocate on their nodes.
    AlsoOn(CpuSet),
}

impl PlacementGoal {
    pub fn for_processes(self, processes: impl IntoIterator<Item = ProcessId>) -> PlacementNeed {
        PlacementNeed { processes: processes.into_iter().collect(), goal: self }
    }
}

/// What to do about a finding.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Remedy {
    /// A command to paste.
    pub command: String,
    /// What that command changes. It is empty for a command that only inspects, plans, or needs another tool.
    pub changes: Vec<Change>,
    /// Whether some part of the command is not among the changes.
    pub needs_shell: bool,
    /// What makes it a decision. A remedy without costs is safe.
    pub costs: Vec<String>,
}

impl Remedy {
    /// The command of a workload's manager that changes its CPUs or its quota.
    pub fn of_manager(command: String) -> Self {
        Self {
            costs: vec!["it replaces what someone has set with the workload's manager".to_owned()],
            ..command.into()
        }
    }

    pub fn is_decision(&self) -> bool {
        !self.costs.is_empty()
    }

    /// Both remedies, this one first.
    pub fn and(mut self, other: &Self) -> Self {
        self.command += if self.command.is_empty() { "" } else { " && " };
        self.command += &other.command;
        self.changes.extend_from_slice(&other.changes);
        self.needs_shell |= other.needs_shell;
        self.costs.extend_from_slice(&other.costs);
        self.costs.dedup();
        self
    }

    /// Whether epyctop can do all of it.
    pub fn can_be_applied(&self) -> bool {
        !self.needs_shell && !self.changes.is_empty()
    }
}

impl<T: Into<String>> From<T> for Remedy {
    fn from(command: T) -> Self {
        Self { command: command.into(), needs_shell: true, ..Self::default() }
    }
}

impl Evidence {
    pub fn new(level: Severity, message: String, remedy: impl Into<Remedy>) -> Self {
        let (pid, alternative, needs, affects) = Default::default();
        Self { level, pid, message, remedy: remedy.into(), alternative, needs, affects }
    }

    /// It is about the first of the processes.
    pub fn needing(level: Severity, message: String, needs: Vec<PlacementNeed>) -> Self {
        let pid = needs.first().and_then(|need| need.processes.first()).map(|process| process.pid);
        Self { pid, needs, ..Self::new(level, message, Remedy::default()) }
    }

    pub fn warn(message: String, remedy: impl Into<Remedy>) -> Self {
        Self::new(Severity::Warn, message, remedy)
    }

    pub fn note(message: String, remedy: impl Into<Remedy>) -> Self {
        Self::new(Severity::Note, message, remedy)
    }

    pub fn affecting(self, affects: Affected) -> Self {
        Self { affects, ..self }
    }

    pub fn on_cpus(self, cpus: &CpuSet) -> Self {
        self.affecting(Affected::Cpus(cpus.clone()))
    }

    pub fn about(self, pid: Pid) -> Self {
        Self { pid: Some(pid), ..self }
    }
}

/// `core 3` or `cores 3-4`.
pub fn numbered<T: Id>(noun: &str, ids: &IdSet<T>) -> String {
    format!("{noun}{} {ids}", if ids.len() == 1 { "" } else { "s" })
}
