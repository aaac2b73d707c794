//! The result of a whole change, and its entry in the list of changes.

use jiff::Timestamp;

use super::masks::{ThreadResults, summarize};
use super::pages::Migration;
use super::values::{FileResult, PropertyResult, SettingResult, and_more, summarize_settings};
use crate::change::change_id::ChangeId;
use crate::ids::{CpuSet, Pid, ProcessId};
use crate::text::{Text, size};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ProcessReport {
    pub id: ProcessId,
    pub name: Text,
    pub outcome: ThreadResults,
    pub migration: Option<Migration>,
}

/// The result of a change or of an undo.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ChangeReport {
    /// The transaction that the log has now: after a change its own, and after an undo one that is not fully restored.
    pub id: Option<ChangeId>,
    pub processes: Vec<ProcessReport>,
    /// The name of the workload, if the processes are one.
    pub workload: Option<Text>,
    /// The move of all processes together, with their shared memory. If it is set, it decides whether the move is complete.
    pub total_migration: Option<Migration>,
    pub settings: Vec<SettingResult>,
    pub files: Vec<FileResult>,
    pub properties: Vec<PropertyResult>,
    /// What was not done, and why.
    pub errors: Vec<String>,
    pub notes: Vec<String>,
}

impl ChangeReport {
    pub(in crate::change) fn add_process(&mut self, id: ProcessId, name: Text, outcome: ThreadResults) {
        self.processes.push(ProcessReport { id, name, outcome, migration: None });
    }

    /// Keeps the error, or returns the value.
    pub(in crate::change) fn add_error<T>(&mut self, result: Result<T, impl ToString>) -> Option<T> {
        result.map_err(|error| self.errors.push(error.to_string())).ok()
    }

    pub(in crate::change) fn add_offline(&mut self, cpus: &CpuSet) {
        if !cpus.is_empty() {
            self.errors.push(format!("CPU {cpus} is offline, and can be restored only when it is online again"));
        }
    }

    pub fn is_complete(&self) -> bool {
        self.errors.is_empty()
            && self.processes.iter().all(|process| process.outcome.is_complete())
            && self.migrations().all(Migration::is_complete)
    }

    /// The total if there is one, and otherwise that of each process.
    pub fn migrations(&self) -> impl Iterator<Item = &Migration> {
        let processes = if self.total_migration.is_some() { &[] } else { &self.processes[..] };
        let each = processes.iter().filter_map(|process| process.migration.as_ref());
        self.total_migration.iter().chain(each)
    }

    /// What happened to the threads of all processes.
    pub fn thread_summary(&self) -> String {
        summarize(&Vec::from_iter(self.processes.iter().map(|process| &process.outcome)))
    }

    /// None if no pages were to be moved.
    pub fn moved_bytes(&self) -> Option<u64> {
        self.migrations().map(|migration| migration.moved_bytes).reduce(u64::saturating_add)
    }

    pub fn has_any_mask(&self) -> bool {
        self.processes.iter().any(|process| process.outcome.has_any_mask())
    }

    pub fn changed_anything(&self) -> bool {
        !self.settings.is_empty()
            || !self.files.is_empty()
            || !self.properties.is_empty()
            || self.moved_bytes() > Some(0)
            || self.processes.iter().any(|process| process.outcome.changed)
    }

    /// All of it in one line: `postgres 4121 and 3 more: 9 threads on CPU 0-3; moved 300 MiB`.
    pub fn summary(&self) -> String {
        if let Some(first) = self.processes.first() {
            let moved = self.moved_bytes().map(|bytes| format!("; moved {}", size(bytes))).unwrap_or_default();
            let processes = || format!("{} {}{}", first.name, first.id.pid, and_more(self.processes.len()));
            let subject = self.workload.as_ref().map_or_else(processes, Text::to_string);
            return format!("{subject}: {}{moved}", self.thread_summary());
        }
        let messages = || Vec::from_iter(self.errors.iter().chain(&self.notes).cloned()).join("; ");
        summarize_settings(&self.settings, &self.files)
            .or_else(|| self.properties.first().map(PropertyResult::describe))
            .unwrap_or_else(messages)
    }
}

/// A transaction that can still be undone, as `undo --list` shows it.
#[derive(Clone, Debug, Default)]
pub struct LoggedChange {
    pub id: ChangeId,
    pub time: Timestamp,
    pub label: String,
    /// The pinned processes that still run, and their CPUs.
    pub pids: Vec<Pid>,
    pub cpus: CpuSet,
    pub settings: Vec<SettingResult>,
    pub files: Vec<FileResult>,
    pub properties: Vec<PropertyResult>,
    /// What else it did.
    pub clauses: Vec<String>,
}

impl LoggedChange {
    pub fn summary(&self) -> String {
        let settings = summarize_settings(&self.settings, &self.files);
        let changed = Vec::from_iter(self.properties.iter().map(PropertyResult::describe).chain(settings));
        let changed = (!changed.is_empty()).then(|| format!("changed {}", changed.join(", ")));
        Vec::from_iter(changed.into_iter().chain(self.clauses.iter().cloned())).join("; ")
    }
}
