//! What the kernel really did, thread by thread.

use std::collections::BTreeMap;
use std::io;

use crate::ids::{CpuSet, Tid};
use crate::sys;
use crate::text::{Text, count};

const PF_NO_SETAFFINITY: u32 = 0x0400_0000;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Verdict {
    /// With the mask as read back.
    Set(CpuSet),
    /// The kernel accepted the mask, and silently kept only this much of it.
    Narrowed(CpuSet),
    Refused(String),
}

impl Verdict {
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

    pub fn describe(&self) -> String {
        match self {
            Self::Set(cpus) => format!("on CPU {cpus}"),
            Self::Narrowed(cpus) => format!("narrowed by the cpuset to CPU {cpus}"),
            Self::Refused(reason) => format!("refused: {reason}"),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Outcome {
    pub threads: BTreeMap<Tid, (Text, Verdict)>,
    /// New threads were still turning up with other masks when the walk gave up.
    pub unsettled: bool,
}

impl Outcome {
    pub fn is_complete(&self) -> bool {
        !self.unsettled && self.verdicts().all(|verdict| matches!(verdict, Verdict::Set(_)))
    }

    pub fn changed_anything(&self) -> bool {
        self.verdicts().any(|verdict| !matches!(verdict, Verdict::Refused(_)))
    }

    fn verdicts(&self) -> impl Iterator<Item = &Verdict> {
        self.threads.values().map(|(_, verdict)| verdict)
    }

    /// `4 threads on CPU 12-15`, and a further clause for each other result.
    pub fn summary(&self) -> String {
        let mut counts: BTreeMap<&Verdict, usize> = BTreeMap::new();
        for verdict in self.verdicts() {
            *counts.entry(verdict).or_default() += 1;
        }
        let mut clauses: Vec<String> = if self.is_complete() && counts.len() > 2 {
            vec![format!("{} on {} different masks", count(self.threads.len(), "thread"), counts.len())]
        } else {
            counts
                .iter()
                .map(|(verdict, &threads)| format!("{} {}", count(threads, "thread"), verdict.describe()))
                .collect()
        };
        clauses.extend(self.unsettled.then(|| "it keeps giving new threads other masks".to_owned()));
        clauses.join("; ")
    }
}
