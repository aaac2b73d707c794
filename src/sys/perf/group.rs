//! One group of events on each CPU or thread, read with one system call and one interrupt.

use std::collections::HashMap;
use std::io;

use perf_event::events::Raw;
use perf_event::{Builder, Counter, ReadFormat};

use crate::ids::{CpuId, Tid};
use crate::sys::clock::now_ns;
use crate::sys::descriptors;

/// The data fabric of Zen 4 has the most counters.
const MAX_EVENTS: usize = 16;

/// An event, as its PMU encodes it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct PerfEvent {
    pub pmu_type: u32,
    pub config: u64,
    /// Turns a count into the event's unit.
    pub scale: f64,
    /// A pinned event is never multiplexed. If it loses its hardware counter, reads fail.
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
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum PerfTarget {
    /// The group's time passes without pause.
    Cpu(CpuId),
    /// The group's time passes only while the thread runs.
    Thread(Tid),
}

/// The groups in one descriptor table. Each opens when it is first read.
pub struct EventGroups {
    pub events: Vec<PerfEvent>,
    open: HashMap<PerfTarget, OpenGroup>,
}

impl EventGroups {
    pub fn new(events: Vec<PerfEvent>) -> Self {
        Self { events, open: HashMap::new() }
    }

    pub fn read(&mut self, target: PerfTarget) -> io::Result<GroupReading> {
        if let Some(Ok(counts)) = self.open.get_mut(&target).map(|group| group.read(target)) {
            return Ok(counts);
        }
        // Close before opening: the table may have room for no second copy.
        self.close(target);
        let mut group = OpenGroup::open(&self.events, target)?;
        let counts = group.read(target)?;
        self.open.insert(target, group);
        Ok(counts)
    }

    pub fn close(&mut self, target: PerfTarget) {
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
    fn open(events: &[PerfEvent], target: PerfTarget) -> io::Result<Self> {
        let builder = |event: &PerfEvent| {
            let mut builder = Builder::new(Raw::new(event.config));
            builder.attrs_mut().type_ = event.pmu_type;
            // These PMUs refuse any exclusion, and the builder starts with two.
            builder.exclude_kernel(false).exclude_hv(false);
            match target {
                PerfTarget::Cpu(cpu) => builder.any_pid().one_cpu(cpu.0 as usize),
                PerfTarget::Thread(tid) => builder.observe_pid(tid.0.cast_signed()).any_cpu(),
            };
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

    fn read(&mut self, target: PerfTarget) -> io::Result<GroupReading> {
        let stopped = || io::Error::other("the counters have stopped");
        // The number of events, two times, and a value and an id for each. perf-event2's own reader allocates.
        let mut words = [0; 3 + 2 * MAX_EVENTS];
        let &[_, enabled_ns, running_ns, ref events @ ..] = descriptors::read_words(&self.leader, &mut words)? else {
            return Err(stopped());
        };
        let values = Vec::from_iter(events.iter().copied().step_by(2));
        let has_advanced = Some(enabled_ns) > self.last_enabled_ns.replace(enabled_ns);
        // Taking a CPU offline breaks up its group, and leaves the leader frozen even when the CPU returns.
        if (matches!(target, PerfTarget::Cpu(_)) && !has_advanced) || values.len() != 1 + self.members.len() {
            return Err(stopped());
        }
        Ok(GroupReading { opened_ns: self.opened_ns, enabled_ns, running_ns, values })
    }
}
