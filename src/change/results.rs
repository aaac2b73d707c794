//! What the kernel really did, thread by thread and page by page.

use std::collections::BTreeMap;
use std::io;

use jiff::Timestamp;

use super::change_id::ChangeId;
use crate::ids::{CpuSet, IdSet, NodeSet, Pid, ProcessId, Tid};
use crate::sample::Placement;
use crate::sys;
use crate::sysfs::setting::Setting;
use crate::text::{Text, count, size};

pub const PF_NO_SETAFFINITY: u32 = 0x0400_0000;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum MaskResult {
    /// With the mask as read back.
    Set(CpuSet),
    /// The kernel accepted the mask, and silently kept only this much of it.
    Narrowed(CpuSet),
    Refused(String),
    /// An undo or another tool has set this mask since the pin.
    Replaced(CpuSet),
}

impl MaskResult {
    /// `flags` are the thread's, from its `stat`.
    pub(super) fn of_error(error: &io::Error, flags: u32) -> Self {
        let reason = match error.raw_os_error() {
            Some(libc::EINVAL) if flags & PF_NO_SETAFFINITY != 0 => "the kernel keeps this thread where it is",
            Some(libc::EINVAL) => "its cpuset has none of these CPUs online; choose CPUs within it",
            Some(libc::EPERM) if sys::effective_uid() == 0 => "not permitted; grant CAP_SYS_NICE",
            Some(libc::EPERM) => "not permitted; run as root",
            Some(libc::EBUSY) => "a SCHED_DEADLINE thread must keep all CPUs of its domain",
            _ => return Self::Refused(error.to_string()),
        };
        Self::Refused(reason.to_owned())
    }

    fn is_set(&self) -> bool {
        matches!(self, Self::Set(_))
    }

    pub fn cpus(&self) -> Option<&CpuSet> {
        match self {
            Self::Set(cpus) | Self::Narrowed(cpus) | Self::Replaced(cpus) => Some(cpus),
            Self::Refused(_) => None,
        }
    }

    pub fn describe(&self) -> String {
        match self {
            Self::Set(cpus) => format!("on CPU {cpus}"),
            Self::Narrowed(cpus) => format!("narrowed by the cpuset to CPU {cpus}"),
            Self::Refused(reason) => format!("refused: {reason}"),
            Self::Replaced(cpus) => format!("moved to CPU {cpus} since, by an undo or another tool"),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ThreadResults {
    pub threads: BTreeMap<Tid, (Text, MaskResult)>,
    /// After the last pass, new threads were still starting with other masks.
    pub unsettled: bool,
    /// Some thread has another mask than before.
    pub changed: bool,
}

impl ThreadResults {
    pub fn is_complete(&self) -> bool {
        !self.unsettled && !self.threads.is_empty() && self.results().all(MaskResult::is_set)
    }

    /// False if every thread has refused, or ended.
    pub fn has_any_mask(&self) -> bool {
        self.results().any(|result| result.cpus().is_some())
    }

    /// Whether another attempt could change more threads.
    pub(super) fn has_failures(&self) -> bool {
        self.unsettled || self.results().any(|result| result.cpus().is_none())
    }

    /// The union of the masks that were read back.
    pub fn cpus(&self) -> CpuSet {
        CpuSet::union_of(self.results().filter_map(MaskResult::cpus))
    }

    fn results(&self) -> impl Iterator<Item = &MaskResult> {
        self.threads.values().map(|(_, result)| result)
    }

    pub fn summary(&self) -> String {
        summarize(&[self])
    }
}

/// `4 threads on CPU 12-15`, and a further clause for each other result.
fn summarize(outcomes: &[&ThreadResults]) -> String {
    let mut counts: BTreeMap<&MaskResult, usize> = BTreeMap::new();
    for result in outcomes.iter().flat_map(|outcome| outcome.results()) {
        *counts.entry(result).or_default() += 1;
    }
    let mut clauses = Vec::new();
    let masks = counts.keys().filter(|result| result.is_set()).count();
    if masks > 2 {
        let cpus = CpuSet::union_of(counts.keys().filter(|result| result.is_set()).filter_map(|result| result.cpus()));
        let threads = counts.extract_if(.., |result, _| result.is_set()).map(|(_, threads)| threads).sum();
        clauses.push(format!("{} on {masks} masks within CPU {cpus}", count(threads, "thread")));
    }
    for (result, threads) in counts {
        clauses.push(format!("{} {}", count(threads, "thread"), result.describe()));
    }
    if outcomes.iter().any(|outcome| outcome.unsettled) {
        clauses.push("it keeps giving new threads other masks".to_owned());
    }
    if clauses.is_empty() { "it has ended".to_owned() } else { clauses.join("; ") }
}

/// Why pages stayed where they were.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum NotMovedReason {
    Shared,
    Busy,
    NoHugePage,
    Marked,
    Full,
    Cancelled,
    Repinned,
    Ended,
    Failed(String),
}

impl NotMovedReason {
    /// A stable name for scripts, and a message for people.
    pub fn name_and_message(&self) -> (&'static str, &str) {
        match self {
            Self::Shared => ("shared", "other processes map them too, and shared pages were not asked for"),
            Self::Busy => ("busy", "the kernel holds them, as for I/O, RDMA or a passed-through device"),
            Self::NoHugePage => ("no-huge-page", "the target has no free huge page for them"),
            Self::Marked => ("marked", "NUMA balancing hides them on this kernel unless they are read; run as root"),
            Self::Full => ("full", "the target ran out of free memory"),
            Self::Cancelled => ("cancelled", "it was cancelled"),
            Self::Repinned => ("repinned", "an undo or another tool moved the threads elsewhere"),
            Self::Ended => ("ended", "the process ended"),
            Self::Failed(reason) => ("failed", reason),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Migration {
    pub nodes: NodeSet,
    pub moved_bytes: u64,
    /// Bytes that were tried and did not move.
    pub stayed: BTreeMap<NotMovedReason, u64>,
    /// Why the rest was not tried.
    pub stopped: Option<NotMovedReason>,
    /// Measured afterwards.
    pub after: Option<PagesAfterMove>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct PagesAfterMove {
    pub own_bytes: u64,
    pub remote_bytes: u64,
    /// Shared memory whose node is unknown. This and the next are part of `own_bytes`, and not of `remote_bytes`.
    pub not_located_bytes: u64,
    /// tmpfs files and segments on other nodes that no process maps or holds open.
    pub unmapped_bytes: u64,
    pub is_sampled: bool,
}

impl Migration {
    pub(super) fn measure(&mut self, placement: Option<&Placement>) {
        self.after = placement.map(|placement| PagesAfterMove {
            own_bytes: placement.sum(|_| true).own,
            remote_bytes: placement.sum(|node| !self.nodes.contains(node)).own,
            is_sampled: placement.is_sampled,
            ..PagesAfterMove::default()
        });
        if placement.is_none() {
            self.stopped.get_or_insert(NotMovedReason::Ended);
        } else if self.stopped == Some(NotMovedReason::Ended) {
            // It has started another program, and the measurement tells where that one's pages are.
            self.stopped = None;
        }
    }

    /// Adds the result of one process to that of a group.
    pub(super) fn add(&mut self, other: &Self) {
        self.moved_bytes += other.moved_bytes;
        // Processes may report the same shared pages.
        for (reason, &bytes) in &other.stayed {
            let sum = self.stayed.entry(reason.clone()).or_default();
            *sum = if *reason == NotMovedReason::Shared { bytes.max(*sum) } else { *sum + bytes };
        }
        self.stopped = self.stopped.take().or(other.stopped.clone().filter(|reason| *reason != NotMovedReason::Ended));
    }

    /// A few pages always stay: those that a process still shares with its parent, or has just allocated. A service may
    /// also have written some files to a tmpfs.
    pub fn is_complete(&self) -> bool {
        let is_there = |after: PagesAfterMove| {
            after.remote_bytes.saturating_add(after.not_located_bytes) <= (after.own_bytes / 100).max(1 << 20)
                && after.unmapped_bytes <= after.own_bytes / 10
        };
        self.stopped.is_none() && self.after.is_some_and(is_there)
    }

    /// What moved, what is where now, and why anything stayed: a sentence each.
    pub fn sentences(&self) -> Vec<String> {
        let moved = if self.moved_bytes == 0 { "nothing".to_owned() } else { size(self.moved_bytes) };
        let mut sentences = vec![format!("moved {moved} to node {}", self.nodes)];
        if let Some(reason) = &self.stopped {
            sentences.push(format!("the move stopped early: {}", reason.name_and_message().1));
        }
        for (reason, &bytes) in &self.stayed {
            sentences.push(format!("{} stayed: {}", size(bytes), reason.name_and_message().1));
        }
        let mut is_explained = self.stopped.is_some() || !self.stayed.is_empty();
        if let Some(after) = self.after.filter(|after| after.own_bytes > 0) {
            let unreached = [
                (
                    after.not_located_bytes,
                    "no running process has touched that shared memory, so its node is unknown; --shared, as root, moves it",
                ),
                (after.unmapped_bytes, "it is in tmpfs files or segments that no process maps"),
            ];
            for (bytes, reason) in unreached.into_iter().filter(|&(bytes, _)| bytes > after.own_bytes / 1000) {
                sentences.push(format!("{} could not be reached: {reason}", size(bytes)));
                is_explained = true;
            }
            let there = [after.remote_bytes, after.not_located_bytes, after.unmapped_bytes]
                .into_iter()
                .fold(after.own_bytes, u64::saturating_sub);
            let pct = (there as f64 / after.own_bytes as f64 * 1000.0).floor() / 10.0;
            let mark = if after.not_located_bytes > after.own_bytes / 1000 {
                "at least "
            } else if after.is_sampled {
                "~"
            } else {
                ""
            };
            sentences.push(format!("{mark}{pct:.1}% of its own {} is there now", size(after.own_bytes)));
        }
        if !self.is_complete() && !is_explained {
            sentences.push("the rest was allocated elsewhere, or moved back, during the move".to_owned());
        }
        sentences
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ProcessReport {
    pub id: ProcessId,
    pub name: Text,
    pub outcome: ThreadResults,
    pub migration: Option<Migration>,
}

/// One instance of a setting that was written.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SettingResult {
    pub setting: Setting,
    pub instance: String,
    pub old: String,
    /// As read back.
    pub new: String,
}

impl SettingResult {
    /// `IRQ 41 from CPU 0-15 to 12-13`.
    fn describe(&self, instance: &str) -> String {
        let Self { setting, old, new, .. } = self;
        let (label, prefix) = (setting.label(instance), setting.definition().value_prefix);
        format!("{label} from {prefix}{} to {}", setting.value_name(old), setting.value_name(new))
    }

    /// A line for each result. Numbered instances with the same values share one, as in `governor of CPU 0-767`.
    pub fn describe_all(results: &[Self]) -> Vec<String> {
        let mut groups: BTreeMap<_, (usize, Vec<u32>)> = BTreeMap::new();
        for (index, Self { setting, instance, old, new }) in results.iter().enumerate() {
            let rest = instance.trim_start_matches(|character: char| character.is_ascii_digit());
            let (_, numbers) = groups.entry((setting, rest, old, new)).or_insert((index, Vec::new()));
            numbers.extend(instance.strip_suffix(rest).and_then(|number| number.parse::<u32>().ok()));
        }
        let line = |((_, rest, ..), (index, numbers)): ((_, &str, _, _), (usize, Vec<u32>))| {
            (index, results[index].describe(&format!("{}{rest}", IdSet::from_iter(numbers))))
        };
        BTreeMap::from_iter(groups.into_iter().map(line)).into_values().collect()
    }
}

/// A file that was written. A text is empty where there is no such file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FileResult {
    pub path: String,
    pub old: String,
    pub new: String,
}

impl FileResult {
    pub fn describe(&self) -> String {
        let verb = match (self.old.is_empty(), self.new.is_empty()) {
            (_, true) => "removed",
            (true, _) => "written",
            _ => "rewritten",
        };
        format!("{} {verb}", self.path)
    }
}

/// One property of a systemd unit that was set. An empty value means that it is not set.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PropertyResult {
    pub unit: String,
    pub property: String,
    pub old: String,
    pub new: String,
}

impl PropertyResult {
    /// `AllowedCPUs of db.service from unset to 4-7`.
    pub fn describe(&self) -> String {
        let [old, new] = [&self.old, &self.new].map(|value| if value.is_empty() { "unset" } else { value });
        format!("{} of {} from {old} to {new}", self.property, self.unit)
    }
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
    pub(super) fn add_process(&mut self, id: ProcessId, name: Text, outcome: ThreadResults) {
        self.processes.push(ProcessReport { id, name, outcome, migration: None });
    }

    /// Keeps the error, or returns the value.
    pub(super) fn add_error<T>(&mut self, result: Result<T, impl ToString>) -> Option<T> {
        result.map_err(|error| self.errors.push(error.to_string())).ok()
    }

    pub(super) fn add_offline(&mut self, cpus: &CpuSet) {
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
        let each = self.processes.iter().filter_map(|process| process.migration.as_ref());
        self.total_migration.iter().chain(each.filter(|_| self.total_migration.is_none()))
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

/// The first of them, and how many follow.
fn summarize_settings(settings: &[SettingResult], files: &[FileResult]) -> Option<String> {
    let mut lines = SettingResult::describe_all(settings);
    lines.extend(files.iter().map(FileResult::describe));
    Some(format!("{}{}", lines.first()?, and_more(lines.len())))
}

/// Follows the first of a list of `items`.
pub fn and_more(items: usize) -> String {
    if items > 1 { format!(" and {} more", items - 1) } else { String::new() }
}
