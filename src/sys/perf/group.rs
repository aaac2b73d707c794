//! One group of events on each CPU or thread, read with one system call and one interrupt.

use std::collections::HashMap;
use std::hash::Hash;
use std::io;

use perf_event::events::Raw;
use perf_event::{Builder, Counter, ReadFormat};

use crate::ids::{CpuId, Tid};
use crate::sys::clock::now_ns;
use crate::sys::descriptors;

/// The data fabric of Zen 4 has the most counters.
const MAX_EVENTS: usize = 16;

/// What `perf_event_open` needs to know of an event.
#[derive(Clone, Copy)]
pub struct EventAttributes {
    pub pmu_type: u32,
    pub config: u64,
    pub is_pinned: bool,
}

/// The counts and times of a group, which the kernel reads atomically.
pub struct GroupReading {
    pub opened_ns: u64,
    pub enabled_ns: u64,
    pub running_ns: u64,
    /// In the order of the group's events.
    pub values: Vec<u64>,
}

/// What a group counts: everything on a CPU, or a thread on any CPU.
pub trait PerfTarget: Copy + Eq + Hash + Send + 'static {
    /// Whether the group's time passes without pause. A thread's passes only while it runs.
    const ALWAYS_RUNS: bool;

    fn attach(self, builder: &mut Builder<'_>);
}

impl PerfTarget for CpuId {
    const ALWAYS_RUNS: bool = true;

    fn attach(self, builder: &mut Builder<'_>) {
        builder.any_pid().one_cpu(self.0 as usize);
    }
}

impl PerfTarget for Tid {
    const ALWAYS_RUNS: bool = false;

    fn attach(self, builder: &mut Builder<'_>) {
        builder.observe_pid(self.0.cast_signed()).any_cpu();
    }
}

/// The groups in one descriptor table. Each opens when it is first read.
pub struct EventGroups<T> {
    events: Vec<EventAttributes>,
    open: HashMap<T, OpenGroup>,
}

impl<T: PerfTarget> EventGroups<T> {
    pub fn new(events: Vec<EventAttributes>) -> Self {
        Self { events, open: HashMap::new() }
    }

    pub fn read(&mut self, target: T) -> io::Result<GroupReading> {
        if let Some(Ok(counts)) = self.open.get_mut(&target).map(OpenGroup::read::<T>) {
            return Ok(counts);
        }
        // Close before opening: the table may have room for no second copy.
        self.close(target);
        let mut group = OpenGroup::open(&self.events, target)?;
        let counts = group.read::<T>()?;
        self.open.insert(target, group);
        Ok(counts)
    }

    pub fn close(&mut self, target: T) {
        self.open.remove(&target);
    }
}

struct OpenGroup {
    leader: Counter,
    /// A member leaves its group when it is closed.
    members: Vec<Counter>,
    opened_ns: u64,
    last_enabled_ns: Option<u64>,
}

impl OpenGroup {
    fn open(events: &[EventAttributes], target: impl PerfTarget) -> io::Result<Self> {
        let builder = |event: &EventAttributes| {
            let mut builder = Builder::new(Raw::new(event.config));
            builder.attrs_mut().type_ = event.pmu_type;
            // These PMUs refuse any exclusion, and the builder starts with two.
            target.attach(builder.exclude_kernel(false).exclude_hv(false));
            let times = ReadFormat::TOTAL_TIME_ENABLED | ReadFormat::TOTAL_TIME_RUNNING;
            builder.read_format(ReadFormat::GROUP | ReadFormat::ID | times);
            builder
        };
        let (first, others) = events.split_first().ok_or(io::ErrorKind::InvalidInput)?;
        let mut leader = builder(first).pinned(first.is_pinned).build()?;
        let members = others.iter().map(|event| builder(event).enabled(true).build_with_group(&mut leader));
        let members = members.collect::<io::Result<_>>()?;
        leader.enable()?;
        Ok(Self { leader, members, opened_ns: now_ns(), last_enabled_ns: None })
    }

    fn read<T: PerfTarget>(&mut self) -> io::Result<GroupReading> {
        let stopped = || io::Error::other("the counters have stopped");
        // The number of events, two times, and a value and an id for each. perf-event2's own reader allocates.
        let mut words = [0; 3 + 2 * MAX_EVENTS];
        let &[_, enabled_ns, running_ns, ref events @ ..] = descriptors::read_words(&self.leader, &mut words)? else {
            return Err(stopped());
        };
        let values = Vec::from_iter(events.iter().copied().step_by(2));
        let has_advanced = Some(enabled_ns) > self.last_enabled_ns.replace(enabled_ns);
        // Taking a CPU offline breaks up its group, and leaves the leader frozen even when the CPU returns.
        if (T::ALWAYS_RUNS && !has_advanced) || values.len() != 1 + self.members.len() {
            return Err(stopped());
        }
        Ok(GroupReading { opened_ns: self.opened_ns, enabled_ns, running_ns, values })
    }
}
