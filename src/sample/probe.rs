//! What `why` measures beside the samples, and no recording holds: context switches, and the events of some threads.

use std::collections::BTreeMap;

use crate::ids::{CpuId, Pid, Tid};

/// A thread and its process. Both are 0 for a CPU's idle task.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Task {
    pub pid: Pid,
    pub tid: Tid,
}

impl Task {
    pub fn is_idle(self) -> bool {
        self.tid == Tid(0)
    }

    pub fn is_main_thread(self) -> bool {
        self.tid == self.pid.main_thread()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SchedRecord {
    /// On `CLOCK_MONOTONIC`.
    pub at_ns: u64,
    pub cpu: CpuId,
    pub event: SchedEvent,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SchedEvent {
    /// A task that `is_preempted` is still ready to run. That includes one that is throttled.
    Switch {
        from: Task,
        to: Task,
        is_preempted: bool,
    },
    Fork {
        child: Task,
        parent: Pid,
    },
    Exit(Task),
    /// The kernel dropped this many records, because the CPU's buffer was full.
    Lost(u64),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum CoreEvent {
    Instructions,
    /// Dispatch slots left empty because the front end had no op, the back end had no room, or the sibling had its turn.
    FrontendSlots,
    BackendSlots,
    SmtSlots,
    DispatchedOps,
    RetiredOps,
    /// Cycles in which the oldest op was not complete, and those in which it waited for a load.
    IncompleteCycles,
    LoadCycles,
    LocalFills,
    RemoteFills,
    PageWalks,
}

/// An event's count, and the cycles in which it was counted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct EventCount {
    pub count: u64,
    pub cycles: u64,
}

/// The events of some threads, added up.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct CoreCounts {
    /// None before Zen 4, which counts no slots.
    pub slots_per_cycle: Option<u32>,
    pub events: BTreeMap<CoreEvent, EventCount>,
    /// The groups of events took turns, or some threads were not counted.
    pub is_estimate: bool,
}
