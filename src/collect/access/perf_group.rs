//! One group of events on each CPU, read with one system call and one interrupt.

use std::collections::HashMap;
use std::io;

use perf_event::events::Raw;
use perf_event::{Builder, Counter, ReadFormat};

use super::event::PerfEvent;
use super::group::GroupValues;
use crate::ids::CpuId;
use crate::sample::Stamp;
use crate::sys::clock::now_ns;
use crate::sys::descriptors;

const MAX_EVENTS: usize = 4;

/// The groups in one descriptor table. Each opens when it is first read.
pub struct EventGroups {
    events: Vec<PerfEvent>,
    open: HashMap<CpuId, OpenGroup>,
}

impl EventGroups {
    pub fn new(events: Vec<PerfEvent>) -> Self {
        Self { events, open: HashMap::new() }
    }

    pub fn read(&mut self, cpu: CpuId) -> io::Result<GroupValues> {
        if let Some(Ok(counts)) = self.open.get_mut(&cpu).map(OpenGroup::read) {
            return Ok(counts);
        }
        // Close before opening: the table may have room for no second copy.
        self.open.remove(&cpu);
        let mut group = OpenGroup::open(&self.events, cpu)?;
        let counts = group.read()?;
        self.open.insert(cpu, group);
        Ok(counts)
    }
}

struct OpenGroup {
    leader: Counter,
    /// A member leaves its group when it is closed.
    members: Vec<Counter>,
    opened_ns: u64,
    last_running_ns: Option<u64>,
}

impl OpenGroup {
    fn open(events: &[PerfEvent], cpu: CpuId) -> io::Result<Self> {
        let builder = |event: &PerfEvent| {
            let mut builder = Builder::new(Raw::new(event.config));
            builder.attrs_mut().type_ = event.pmu_type;
            // These PMUs refuse any exclusion, and the builder starts with two.
            builder.exclude_kernel(false).exclude_hv(false).any_pid().one_cpu(cpu.0 as usize);
            builder.read_format(ReadFormat::GROUP | ReadFormat::ID | ReadFormat::TOTAL_TIME_RUNNING);
            builder
        };
        let (first, others) = events.split_first().ok_or(io::ErrorKind::InvalidInput)?;
        let mut leader = builder(first).pinned(first.is_pinned).build()?;
        let members = others.iter().map(|event| builder(event).enabled(true).build_with_group(&mut leader));
        let members = members.collect::<io::Result<_>>()?;
        leader.enable()?;
        Ok(Self { leader, members, opened_ns: now_ns(), last_running_ns: None })
    }

    /// The timestamp is the group's running time, which the kernel reads atomically with the counts.
    fn read(&mut self) -> io::Result<GroupValues> {
        // The number of events, the running time, and a value and an id for each. perf-event2's own reader allocates.
        let mut words = [0; 2 + 2 * MAX_EVENTS];
        let (head, events) = descriptors::read_words(&self.leader, &mut words)?.split_at_checked(2).unwrap_or_default();
        let (running_ns, values) = (head.get(1).copied(), Vec::from_iter(events.iter().copied().step_by(2)));
        let advanced = running_ns > std::mem::replace(&mut self.last_running_ns, running_ns);
        // Taking a CPU offline breaks up its group, and leaves the leader frozen even when the CPU returns.
        if !advanced || values.len() != 1 + self.members.len() {
            return Err(io::Error::other("the counters have stopped"));
        }
        let at_ns = self.opened_ns + running_ns.unwrap_or(0);
        Ok(GroupValues { stamp: Stamp { at_ns, epoch: self.opened_ns }, values })
    }
}
