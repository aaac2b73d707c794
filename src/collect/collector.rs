//! Drives the readers on the live host, and follows changes of its topology.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;

use super::access::{CachedReading, DescriptorBudget, KernelAccess, SourceError};
use super::host;
use super::process::{self, PlacementChoice};
use super::reader::ReadContext;
use super::reader_set::Readers;
use super::readers::cpuidle;
use super::readers::uncore::CoreCounters;
use super::request::{ClockSourceChoice, CounterOptions, DataKind, Request};
use super::run::RunTracker;
use super::switches::SwitchReader;
use crate::ids::{CpuSet, NodeSet, ProcessId};
use crate::sample::{Host, Pages, Sample};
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

/// Samples the machine that it runs on.
pub struct Collector {
    machine: LiveMachine,
    readers: Readers,
    runs: RunTracker,
    partitioned: CachedReading<CpuSet>,
    exclusive: CachedReading<CpuSet>,
    guest_slices: CachedReading<BTreeMap<String, CpuSet>>,
    pub request: Request,
    pub placement: PlacementChoice,
}

/// What the readers read from.
struct LiveMachine {
    sysfs: SysFs,
    access: KernelAccess,
    options: CounterOptions,
    topology: Arc<Topology>,
    host: Arc<Host>,
}

impl LiveMachine {
    fn context<'a>(&'a self, request: &'a Request) -> ReadContext<'a> {
        let Self { sysfs, access, options, topology, .. } = self;
        ReadContext { sysfs, access: Some(access), topology, options, request }
    }

    fn blank_sample(&self) -> Sample {
        let blank = Sample::blank(Arc::clone(&self.host), Arc::clone(&self.topology));
        Sample { time: Some(Timestamp::now()), at_ns: sys::clock::now_ns(), ..blank }
    }
}

impl Collector {
    /// Fails only if the options force a clock that cannot be used.
    pub fn open(topology: Topology, options: CounterOptions, request: Request) -> Result<Self, SourceError> {
        let sysfs = SysFs::live();
        let mut host = host::live(&sysfs, &topology);
        if request.kinds.contains(&DataKind::Processes) {
            host.hidden_processes = process::hidden_processes().map(From::from);
            host.caveats.extend(host.hidden_processes.clone());
        }
        let access = KernelAccess(DescriptorBudget::of_this_process());
        let mut machine = LiveMachine { sysfs, access, options, topology: Arc::new(topology), host: Arc::new(host) };
        let mut readers = Readers::open(&machine.context(&request))?;
        Arc::make_mut(&mut machine.host).sources = readers.sources(&machine.context(&request));
        let (partitioned, exclusive, guest_slices) = Default::default();
        let runs = RunTracker::start(&machine.sysfs);
        Ok(Self {
            machine,
            readers,
            runs,
            partitioned,
            exclusive,
            guest_slices,
            request,
            placement: PlacementChoice::Auto,
        })
    }

    /// For inspecting processes. It interrupts no CPU.
    pub fn without_counters(topology: Topology) -> Result<Self, SourceError> {
        let skipped = topology.inventory().present.clone();
        let options = CounterOptions { clock: ClockSourceChoice::Proc, skipped, ..CounterOptions::default() };
        Self::open(topology, options, Request::default().with([DataKind::EveryThread]))
    }

    /// This can stall the process, and the caller, for seconds.
    pub fn locate_pages(&self, process: ProcessId) -> Pages {
        process::locate_pages(process, self.placement)
    }

    pub fn open_switches(&self, cpus: &CpuSet) -> Result<SwitchReader, SourceError> {
        SwitchReader::open(cpus, &self.machine.context(&self.request))
    }

    pub fn open_core_counters(&self) -> Result<CoreCounters, SourceError> {
        CoreCounters::open(&self.machine.context(&self.request))
    }

    /// Opens every CPU's counters. That takes long enough to skew a sample, so the first real one should not do it.
    pub fn warm_up(&mut self) -> Sample {
        let mut sample = self.sweep();
        self.update_sources(&mut sample);
        sample
    }

    /// The machine before anything is measured, for a first frame.
    pub fn blank_sample(&self) -> Sample {
        self.machine.blank_sample()
    }

    pub fn sample(&mut self) -> Sample {
        self.follow_hotplug();
        self.follow_partitions();
        let mut sample = self.sweep();
        // A CPU may have gone offline during the sweep.
        if sample.cpus.iter().any(|cpu| cpu.clock.is_none()) && self.follow_hotplug() {
            sample = self.sweep();
        }
        self.amend(&mut sample);
        self.update_sources(&mut sample);
        sample
    }

    /// Adds what the request asks for and the latest sample lacks. No counter is read again.
    pub fn amend(&mut self, sample: &mut Sample) {
        self.readers.complete(&self.machine.context(&self.request), sample);
        self.set_host(sample);
    }

    /// Forgets what a change by epyctop may have outdated. Call [`Self::amend`] next.
    pub fn on_own_change(&mut self, sample: &mut Sample) {
        self.partitioned.forget();
        self.exclusive.forget();
        self.guest_slices.forget();
        let context = self.machine.context(&self.request);
        self.readers.all().for_each(|reader| reader.on_own_change(&context, sample));
    }

    /// How often [`Self::read_before_wrap`] must be called between samples.
    pub fn max_read_interval(&mut self) -> Option<Duration> {
        self.readers.all().filter_map(|reader| reader.max_read_interval()).min()
    }

    pub fn read_before_wrap(&mut self, interval: Duration) {
        let context = self.machine.context(&self.request);
        self.readers.all().for_each(|reader| reader.read_before_wrap(&context, interval));
    }

    fn sweep(&mut self) -> Sample {
        let sample = self.readers.sweep(&self.machine.context(&self.request), || self.machine.blank_sample());
        Sample { run: self.runs.now(), ..sample }
    }

    fn update_sources(&mut self, sample: &mut Sample) {
        let sources = self.readers.sources(&self.machine.context(&self.request));
        if sources != self.machine.host.sources {
            Arc::make_mut(&mut self.machine.host).sources = sources;
            self.set_host(sample);
        }
    }

    /// A sample that has the present settings does not repeat those of the start.
    fn set_host(&self, sample: &mut Sample) {
        sample.host = Arc::clone(&self.machine.host);
        if sample.system.tuning.is_some() {
            sample.host = Arc::new(Host { governor: None, numa_balancing: false, ..Host::clone(&sample.host) });
        }
    }

    /// Unlike the other reserved CPUs, those of cpuset partitions can change at any time. They matter only to processes.
    fn follow_partitions(&mut self) {
        if !self.request.kinds.contains(&DataKind::Processes) {
            return;
        }
        let LiveMachine { sysfs, topology, .. } = &mut self.machine;
        let partitioned = &**self.partitioned.get(|| reserved::in_partitions(sysfs));
        let exclusive = &**self.exclusive.get(|| reserved::exclusive(sysfs));
        let slices = &**self.guest_slices.get(|| reserved::of_guest_slices(sysfs, topology.online()));
        let known = topology.inventory();
        if *partitioned != known.partitioned || *exclusive != known.exclusive || *slices != known.guest_slices {
            let inventory = Inventory {
                partitioned: partitioned.clone(),
                exclusive: exclusive.clone(),
                guest_slices: slices.clone(),
                ..known.clone()
            };
            *topology = Arc::new(Topology::new(inventory));
        }
    }

    /// Returns whether CPUs or nodes have come or gone.
    fn follow_hotplug(&mut self) -> bool {
        let sysfs = &self.machine.sysfs;
        let known = self.machine.topology.inventory();
        let cpus = sysfs.parse::<CpuSet>(&format!("{CPU_DIR}/online"));
        let nodes = sysfs.parse::<NodeSet>(&format!("{NODE_DIR}/online"));
        let has_same_cpus = known.proc_renumbered || cpus.is_none_or(|cpus| cpus == known.online);
        if has_same_cpus && nodes.is_none_or(|nodes| nodes.iter().eq(known.nodes.iter().map(|node| node.id))) {
            return false;
        }
        let mut inventory = known.clone();
        inventory.refresh(sysfs);
        self.machine.topology = Arc::new(Topology::new(inventory));
        let context = self.machine.context(&self.request);
        self.readers.all().for_each(|reader| reader.on_hotplug(&context));
        true
    }
}
