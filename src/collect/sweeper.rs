//! The CPUs' counters alone, and only those that are asked for: what `stat` reads.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;

use super::access::stall_retry::StallRetry;
use super::counters::{Counters, Wants};
use super::readers::interrupts::table::Table;
use super::{ClockChoice, SourceError, host, topology_after_hotplug};
use crate::ids::{CpuId, CpuSet};
use crate::sample::{CpuEvents, CpuSample, Host, SourceStatus, Sweep};
use crate::sys::clock::now_ns;
use crate::sysfs::SysFs;
use crate::topology::Topology;

#[derive(Clone, Copy, Debug)]
pub struct SweepWants {
    pub counters: Wants,
    pub irqs: bool,
    pub idle_entries: bool,
}

pub struct Sweeper {
    source: SysFs,
    counters: Counters,
    stall_retry: StallRetry,
    wants: SweepWants,
    pub topology: Arc<Topology>,
    pub host: Host,
}

impl Sweeper {
    /// It makes a first sweep, which opens every counter and would be too slow to measure from.
    pub fn open(topology: Topology, clock: ClockChoice, wants: SweepWants) -> Result<Self, SourceError> {
        let source = SysFs::live();
        let host = host::settings(&source, &topology);
        let counters = Counters::open(&source, &topology, &host, clock, CpuSet::default(), wants.counters)?;
        let mut sweeper =
            Self { source, counters, stall_retry: StallRetry::default(), wants, topology: Arc::new(topology), host };
        sweeper.sweep();
        sweeper.host.sources = sweeper.counters.sources(SourceStatus::default());
        Ok(sweeper)
    }

    pub fn sweep(&mut self) -> Sweep {
        self.follow_hotplug();
        let mut stall_retry = self.stall_retry;
        let sweep = stall_retry.sweep(|| self.read());
        self.stall_retry = stall_retry;
        // A CPU may have gone offline in the middle of it.
        let lacks_a_clock = sweep.cpus.iter().any(|(sample, _)| sample.clock.is_none());
        if lacks_a_clock && self.follow_hotplug() { self.read() } else { sweep }
    }

    /// Returns whether CPUs have come or gone.
    fn follow_hotplug(&mut self) -> bool {
        let Some(topology) = topology_after_hotplug(&self.source, &self.topology) else { return false };
        self.counters.on_hotplug(&self.source, &topology);
        self.topology = Arc::new(topology);
        true
    }

    fn read(&mut self) -> Sweep {
        let at_ns = now_ns();
        let irqs = if self.wants.irqs { self.irqs() } else { HashMap::new() };
        let cpus = self.counters.read(&self.source, &self.topology);
        let with_events = |sample: CpuSample| {
            let idle_entries =
                self.wants.idle_entries.then(|| self.counters.idle_entries(&self.source, sample.cpu)).flatten();
            let events = CpuEvents { irqs: irqs.get(&sample.cpu).copied(), idle_entries };
            (sample, events)
        };
        let cpus = cpus.into_iter().map(with_events).collect();
        Sweep { topology: Arc::clone(&self.topology), at_ns, took_ns: now_ns() - at_ns, ended: Timestamp::now(), cpus }
    }

    /// Each CPU's column of `/proc/interrupts`, added up.
    fn irqs(&self) -> HashMap<CpuId, u32> {
        let text = self.source.text("proc/interrupts").unwrap_or_default();
        let table = Table::new(&text);
        let mut sums: HashMap<CpuId, u32> = table.cpus.iter().map(|&cpu| (cpu, 0)).collect();
        for (cpu, count) in table.rows().flat_map(|row| row.counts) {
            sums.entry(cpu).and_modify(|sum| *sum = sum.wrapping_add(count));
        }
        sums
    }

    /// Reads the counters that would wrap unseen within `wait`, and returns how long they can be left alone.
    pub fn read_before_wrap(&mut self, wait: Duration) -> Duration {
        self.counters.read_before_wrap(&self.topology, wait);
        self.counters.max_read_interval().unwrap_or(wait).min(wait)
    }
}
