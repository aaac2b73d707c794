//! What somebody asks to have moved, or a rule proposes. `place` makes a plan of it.

use crate::ids::{CpuSet, IrqId, ProcessId, Tid};
use crate::model::ProcessFigures;
use crate::sample::Thread;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PinRequest {
    pub processes: Vec<ProcessId>,
    /// One thread, or else all of them, those born meanwhile included.
    pub thread: Option<Tid>,
    pub cpus: CpuSet,
    /// Their descendants too.
    pub children: bool,
    /// A CPU of its own for each busy thread.
    pub spread: bool,
    /// Move their own pages to the CPUs' nodes.
    pub migrate: bool,
    /// Move even the pages that other processes map too.
    pub shared: bool,
    /// Allow pid 1 and kernel threads.
    pub force: bool,
}

impl PinRequest {
    /// The threads of a process that it applies to.
    pub fn threads_of<'a>(&self, subject: &'a ProcessFigures) -> impl Iterator<Item = &'a Thread> + use<'a> {
        let only = self.thread;
        subject.process.threads().iter().filter(move |thread| only.is_none_or(|tid| tid == thread.tid))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct IrqRequest {
    pub irqs: Vec<IrqId>,
    pub cpus: CpuSet,
}
