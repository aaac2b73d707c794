//! One sweep over every CPU's counters.

use std::time::{Duration, Instant};

use super::access::error::SourceError;
use super::access::handle::DescriptorBudget;
use super::access::probe::Probe;
use super::readers::clock::{ClockChoice, ClockReader};
use super::readers::cpufreq::CpuFreqReader;
use super::readers::cpuidle::CpuIdleReader;
use super::readers::energy::{self, EnergyReader};
use super::readers::ticks;
use crate::ids::{CpuId, CpuSet};
use crate::sample::{CpuSample, Host, MetricSources, SourceStatus};
use crate::sysfs::SysFs;
use crate::topology::Topology;

/// cpuidle books a sleep just after the interrupt that read the clock has ended it. So each batch's idle times
/// are read after the next batch's clocks: late enough for the booking, and early enough to match the stamp.
const BATCH: usize = 8;

/// What to read, and how it may be read. A counter that is not wanted costs nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Wants {
    pub clocks: bool,
    pub instructions: bool,
    pub idle_times: bool,
    pub socket_energy: bool,
    pub core_energy: bool,
    /// `/proc/stat` even while every CPU has a clock, and cpufreq's figure for those that have none.
    pub stand_ins: bool,
    pub by_perf: bool,
    pub by_msr: bool,
}

impl Wants {
    pub const ALL: Self = Self {
        clocks: true,
        instructions: true,
        idle_times: true,
        socket_energy: true,
        core_energy: true,
        stand_ins: true,
        by_perf: true,
        by_msr: true,
    };
}

pub struct Counters {
    wants: Wants,
    clocks: ClockReader,
    clocks_read: Instant,
    idle: CpuIdleReader,
    frequency: Option<CpuFreqReader>,
    socket_energy: EnergyReader,
    core_energy: EnergyReader,
    /// Never to be interrupted.
    skipped: CpuSet,
    has_cstates: bool,
    /// The CPUs whose clock failed in the last sweep, and why the first did.
    failure: Option<(CpuSet, SourceError)>,
    has_ticks: bool,
}

impl Counters {
    pub fn open(
        source: &SysFs,
        topology: &Topology,
        host: &Host,
        choice: ClockChoice,
        skipped: CpuSet,
        wants: Wants,
    ) -> Result<Self, SourceError> {
        let budget = &DescriptorBudget::of_this_process();
        let (isolated, cpu) = (&topology.inventory().isolated, (topology.online() - &skipped).first());
        let probe = Probe { source, processor: topology.processor(), isolated, skipped: &skipped, wants, budget, cpu };
        let mut counters = Self {
            wants,
            clocks: ClockReader::open(choice, &probe)?,
            clocks_read: Instant::now(),
            idle: CpuIdleReader::new(host.cstates.clone(), budget),
            frequency: (host.cpufreq_driver.is_some() && wants.stand_ins).then(|| CpuFreqReader::new(budget)),
            socket_energy: EnergyReader::open(&energy::SOCKET, &probe, topology, wants.socket_energy),
            core_energy: EnergyReader::open(&energy::CORE, &probe, topology, wants.core_energy),
            skipped,
            has_cstates: !host.cstates.is_empty(),
            failure: None,
            has_ticks: true,
        };
        counters.on_hotplug(source, topology);
        Ok(counters)
    }

    /// Adapts to CPUs that came or went.
    pub fn on_hotplug(&mut self, source: &SysFs, topology: &Topology) {
        self.clocks.on_hotplug(topology.online());
        for meter in [&mut self.socket_energy, &mut self.core_energy] {
            meter.restart(&topology.offline());
            meter.delegate(source, topology, &self.skipped);
        }
    }

    pub fn read(&mut self, source: &SysFs, topology: &Topology) -> Vec<CpuSample> {
        let mut samples: Vec<_> =
            topology.online().iter().map(|cpu| CpuSample { cpu, ..CpuSample::default() }).collect();
        self.failure = None;
        self.clocks_read = Instant::now();
        let wants = self.wants;
        let mut woken: &mut [CpuSample] = &mut [];
        let batch = if self.clocks.is_broadcast() { usize::MAX } else { BATCH };
        for batch in samples.chunks_mut(batch).filter(|_| wants.clocks) {
            self.read_clocks(source, batch);
            self.read_idle(source, std::mem::replace(&mut woken, batch));
        }
        let lacks_clock = !self.clocks.wakes_cpus() || self.failure.is_some();
        let needs_ticks = (wants.stand_ins || (wants.clocks && lacks_clock)) && !topology.inventory().proc_renumbered;
        let stat = needs_ticks.then(|| source.text("proc/stat")).flatten().unwrap_or_default();
        self.read_idle(source, woken);

        scatter(&mut samples, ticks::parse(&stat), |sample| &mut sample.ticks);
        scatter(&mut samples, self.socket_energy.read(), |sample| &mut sample.socket_energy);
        scatter(&mut samples, self.core_energy.read(), |sample| &mut sample.core_energy);
        if let Some(frequency) = &mut self.frequency {
            frequency.fill(&mut samples, &self.skipped);
        }
        self.has_ticks = samples.iter().any(|sample| sample.ticks.is_some());
        samples
    }

    fn read_clocks(&mut self, source: &SysFs, batch: &mut [CpuSample]) {
        let cpus: Vec<CpuId> =
            batch.iter().map(|sample| sample.cpu).filter(|&cpu| !self.skipped.contains(cpu)).collect();
        for (cpu, result) in cpus.iter().copied().zip(self.clocks.read(&cpus)) {
            match result {
                Ok(clock) => scatter(batch, [(cpu, clock)], |sample| &mut sample.clock),
                Err(error) => {
                    let explain = || (CpuSet::default(), self.clocks.explain(&error, source));
                    let (failed, _) = self.failure.get_or_insert_with(explain);
                    *failed = &*failed | &CpuSet::single(cpu);
                }
            }
        }
    }

    fn read_idle(&mut self, source: &SysFs, batch: &mut [CpuSample]) {
        for sample in batch.iter_mut().filter(|_| self.wants.idle_times) {
            sample.idle = self.idle.read(source, sample.cpu);
        }
    }

    pub fn idle_entries(&mut self, source: &SysFs, cpu: CpuId) -> Option<Vec<u64>> {
        self.idle.entries(source, cpu)
    }

    pub fn skipped(&self) -> &CpuSet {
        &self.skipped
    }

    /// How long the counters that wrap may go unread.
    pub fn max_read_interval(&self) -> Option<Duration> {
        let pauses = [
            self.socket_energy.max_read_interval(),
            self.core_energy.max_read_interval(),
            self.clocks.max_read_interval(),
        ];
        pauses.into_iter().flatten().min()
    }

    /// Reads those counters that could wrap unseen within `interval`.
    pub fn read_before_wrap(&mut self, topology: &Topology, interval: Duration) {
        for meter in [&mut self.socket_energy, &mut self.core_energy] {
            if meter.max_read_interval().is_some_and(|pause| pause < interval) {
                meter.read();
            }
        }
        if self.clocks.max_read_interval().is_some_and(|pause| self.clocks_read.elapsed() >= pause / 2) {
            self.clocks_read = Instant::now();
            self.clocks.read(&Vec::from_iter((topology.online() - &self.skipped).iter()));
        }
    }

    pub fn sources(&self, temperature: SourceStatus) -> MetricSources {
        let cstate = match () {
            () if !self.has_cstates => SourceStatus::missing("there is no cpuidle driver", None),
            () if self.clocks.wakes_cpus() => SourceStatus::using("cpuidle"),
            () => SourceStatus {
                reason: Some("estimated, as nothing wakes a sleeping CPU to book its time".into()),
                used: Some("cpuidle".into()),
                remedy: self.clocks.origin().remedy,
            },
        };
        let (power, core_power) = (self.socket_energy.origin(), self.core_energy.origin());
        MetricSources {
            clock: self.clock_origin(),
            ipc: self.clocks.ipc_origin(),
            cstate,
            power,
            core_power,
            temperature,
        }
    }

    fn clock_origin(&self) -> SourceStatus {
        let origin = self.clocks.origin();
        let exception = match &self.failure {
            _ if !self.clocks.wakes_cpus() && !self.has_ticks => {
                return SourceStatus::missing("/proc/stat has no usable rows", Some("mount the host's /proc"));
            }
            Some((cpus, cause)) => SourceError::new(format!("CPU {cpus} on proc: {}", cause.reason), cause.remedy),
            None if self.clocks.wakes_cpus() && !self.skipped.is_empty() => {
                SourceError::new(format!("CPU {} left undisturbed on proc", self.skipped), Some("add --skip-cpus none"))
            }
            None => return origin,
        };
        exception.leaving(Some(origin.name()))
    }
}

/// Joins values to samples by CPU number, never by position.
fn scatter<T>(
    samples: &mut [CpuSample],
    values: impl IntoIterator<Item = (CpuId, T)>,
    field: fn(&mut CpuSample) -> &mut Option<T>,
) {
    for (cpu, value) in values {
        if let Ok(index) = samples.binary_search_by_key(&cpu, |sample| sample.cpu) {
            *field(&mut samples[index]) = Some(value);
        }
    }
}
