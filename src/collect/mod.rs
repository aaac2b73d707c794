//! Fills a [`Sample`] from the kernel. Nothing here computes a rate, formats a figure or changes the machine.

mod access;
mod counters;
mod gaps;
mod host;
pub mod process;
pub mod readers;
mod sweeper;
mod sysroot;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;

pub use access::error::SourceError;
use access::stall_retry::StallRetry;
use access::throttled::Throttled;
use counters::Counters;
pub use counters::Wants;
use process::{PlacementChoice, ProcessScanner};
pub use readers::clock::ClockChoice;
use readers::interrupts::IrqReader;
pub use readers::memory::node_memory;
use readers::memory_limits::MemoryLimitReader;
use readers::thermal::TemperatureReader;
use readers::{activity, cpuidle, memory, tuning};
pub use sweeper::{SweepWants, Sweeper};
pub use sysroot::sysroot_sample;

use crate::ids::{CpuSet, NodeSet, Pid, ProcessId};
use crate::sample::{Host, Pages, Sample, Tuning};
use crate::sys;
use crate::sysfs::{CPU_DIR, NODE_DIR, SysFs};
use crate::text::Text;
use crate::topology::{Inventory, Topology, reserved};

pub fn live_topology() -> Topology {
    let mut inventory = Inventory::discover(&SysFs::live(), sys::cpuid::ccd_shift());
    if inventory.online.is_empty() {
        // Neither /sys nor /proc is there, but a system call still knows some CPUs.
        inventory.assume_online(sys::affinity::get(sys::affinity::this_thread()).unwrap_or_default());
    }
    Topology::new(inventory)
}

/// The names of this machine's C-states.
pub fn idle_states(topology: &Topology) -> Vec<Text> {
    cpuidle::state_names(&SysFs::live(), topology.online().first().unwrap_or_default())
}

/// What is too dear to collect while nobody needs it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Extras {
    pub guests: bool,
    pub interrupts: bool,
    pub tuning: bool,
}

impl Extras {
    pub const ALL: Self = Self { guests: true, interrupts: true, tuning: true };
}

/// Samples the machine that it runs on.
pub struct Collector {
    source: SysFs,
    topology: Arc<Topology>,
    host: Arc<Host>,
    counters: Counters,
    stall_retry: StallRetry,
    sensors: TemperatureReader,
    scanner: ProcessScanner,
    irqs: IrqReader,
    memory_limits: MemoryLimitReader,
    partitioned: Throttled<CpuSet>,
    tuning: Throttled<Tuning>,
    pub placement: PlacementChoice,
    pub extras: Extras,
}

impl Collector {
    /// Fails only where `clock` forces a source that is out of reach. `skipped` CPUs are never interrupted.
    pub fn open(topology: Topology, clock: ClockChoice, skipped: CpuSet) -> Result<Self, SourceError> {
        let source = SysFs::live();
        let mut host = host::live(&source, &topology);
        let counters = Counters::open(&source, &topology, &host, clock, skipped, Wants::ALL)?;
        let (sensors, scanner) = (TemperatureReader::find(&source), ProcessScanner::new(topology.online().len()));
        host.sources = counters.sources(sensors.origin(topology.processor()));
        host.hidden_processes = process::hidden_processes().map(From::from);
        host.caveats.extend(host.hidden_processes.clone());
        Ok(Self {
            source,
            topology: Arc::new(topology),
            host: Arc::new(host),
            counters,
            stall_retry: StallRetry::default(),
            sensors,
            scanner,
            irqs: IrqReader::default(),
            memory_limits: MemoryLimitReader::default(),
            partitioned: Throttled::default(),
            tuning: Throttled::default(),
            placement: PlacementChoice::Auto,
            extras: Extras::default(),
        })
    }

    /// For a look at processes alone, which interrupts no CPU.
    pub fn without_counters(topology: Topology) -> Result<Self, SourceError> {
        let every_cpu = topology.inventory().present.clone();
        let mut collector = Self::open(topology, ClockChoice::Proc, every_cpu)?;
        collector.scanner.lift_budget();
        Ok(collector)
    }

    /// This can stall the process, and the caller, for seconds.
    pub fn locate_pages(&self, process: ProcessId) -> Pages {
        process::locate_pages(process, self.placement)
    }

    /// Opens every CPU's counters. That takes long enough to skew a sweep, so the first real one should not do it.
    pub fn warm_up(&mut self) {
        self.counters.read(&self.source, &self.topology);
    }

    /// The machine before anything is measured, for a first frame.
    pub fn blank_sample(&self) -> Sample {
        let blank = Sample::blank(Arc::clone(&self.host), Arc::clone(&self.topology));
        Sample { time: Some(Timestamp::now()), at_ns: sys::clock::now_ns(), ..blank }
    }

    /// Threads are read for the busiest processes and for those `wanted`. Pages are not read here, as that can stall.
    pub fn sample(&mut self, wanted: &BTreeSet<Pid>) -> Sample {
        self.follow_hotplug();
        self.follow_partitions();
        let mut stall_retry = self.stall_retry;
        let mut sample = stall_retry.sweep(|| self.sweep());
        self.stall_retry = stall_retry;
        sample.scanned_ns = sys::clock::now_ns();
        sample.processes = self.scanner.scan(wanted, self.extras.guests);
        sample.system.knows_guests = self.extras.guests;
        self.add_extras(&mut sample);

        let sources = self.counters.sources(self.host.sources.temperature.clone());
        if sources != self.host.sources {
            Arc::make_mut(&mut self.host).sources = sources;
            sample.host = Arc::clone(&self.host);
        }
        sample
    }

    /// All that shares the sample's own time. Processes and interrupts have theirs.
    fn sweep(&mut self) -> Sample {
        let mut sample = self.blank_sample();
        sample.cpus = self.counters.read(&self.source, &self.topology);
        sample.memory = memory::read(&self.source, &self.topology);
        sample.temperatures = self.sensors.read(&self.source);
        sample.system.activity = Some(Arc::new(activity::read(&self.source, &self.topology)));
        sample
    }

    /// Adds the extras, and the threads of `wanted` processes, to the latest sample. No counter that
    /// it has is read again.
    pub fn amend(&mut self, sample: &mut Sample, wanted: &BTreeSet<Pid>) {
        let guests = if self.extras.guests { self.scanner.find_guests() } else { BTreeSet::new() };
        sample.processes = self.scanner.amend(&(wanted | &guests));
        sample.system.knows_guests |= self.extras.guests;
        self.add_extras(sample);
    }

    /// Reads the masks of the interrupts and of the `wanted` processes again, as after a pin. [`Self::amend`] follows.
    pub fn refresh_masks(&mut self, sample: &mut Sample, wanted: &BTreeSet<Pid>) {
        self.scanner.refresh_masks(wanted);
        if let Some(interrupts) = &mut sample.system.interrupts {
            self.irqs.refresh_masks(&self.source, interrupts);
        }
    }

    /// Those that are wanted and that the sample lacks.
    fn add_extras(&mut self, sample: &mut Sample) {
        let system = &mut sample.system;
        if self.extras.interrupts && system.interrupts.is_none() {
            let irqbalance_runs = sample.processes.iter().any(|process| &*process.name == "irqbalance");
            system.interrupts = self.irqs.read(&self.source, irqbalance_runs);
        }
        if self.extras.tuning && system.tuning.is_none() {
            let read = || tuning::read(&self.source, &self.topology, self.counters.skipped());
            system.tuning = Some(Arc::clone(self.tuning.get(read)));
            if let Some(activity) = system.activity.as_mut().map(Arc::make_mut) {
                activity.limited_cgroups = self.memory_limits.read(&self.source, activity);
            }
        }
    }

    /// How often [`Self::read_before_wrap`] must be called between samples.
    pub fn max_read_interval(&self) -> Option<Duration> {
        self.counters.max_read_interval()
    }

    pub fn read_before_wrap(&mut self, interval: Duration) {
        self.counters.read_before_wrap(&self.topology, interval);
    }

    /// Unlike the other reserved CPUs, those of cpuset partitions can change at any time.
    fn follow_partitions(&mut self) {
        let partitioned = &**self.partitioned.get(|| reserved::in_partitions(&self.source));
        if *partitioned != self.topology.inventory().partitioned {
            let inventory = Inventory { partitioned: partitioned.clone(), ..self.topology.inventory().clone() };
            self.topology = Arc::new(Topology::new(inventory));
        }
    }

    fn follow_hotplug(&mut self) {
        if let Some(topology) = topology_after_hotplug(&self.source, &self.topology) {
            self.counters.on_hotplug(&self.source, &topology);
            self.irqs.forget();
            self.tuning.forget();
            self.topology = Arc::new(topology);
        }
    }
}

/// The new topology, if CPUs or nodes have come or gone.
fn topology_after_hotplug(source: &SysFs, topology: &Topology) -> Option<Topology> {
    let known = topology.inventory();
    let cpus = source.parse::<CpuSet>(&format!("{CPU_DIR}/online")).filter(|_| !known.proc_renumbered);
    let nodes = source.parse::<NodeSet>(&format!("{NODE_DIR}/online"));
    let same_nodes = |nodes: NodeSet| nodes.iter().eq(known.nodes.iter().map(|node| node.id));
    if cpus.is_none_or(|cpus| cpus == known.online) && nodes.is_none_or(same_nodes) {
        return None;
    }
    let mut inventory = known.clone();
    inventory.refresh(source);
    Some(Topology::new(inventory))
}
