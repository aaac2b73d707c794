//! What the kernel did with the mask of each thread.

use std::collections::BTreeMap;
use std::io;

use crate::ids::{CpuSet, Tid};
use crate::sys;
use crate::text::{Text, count};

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
    pub(in crate::change) fn of_error(error: &io::Error, flags: u32) -> Self {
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
    pub(in crate::change) fn has_failures(&self) -> bool {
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
pub fn summarize(outcomes: &[&ThreadResults]) -> String {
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
