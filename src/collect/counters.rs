//! One sweep over every CPU's counters.

use std::time::Duration;

use super::clock::{ClockChoice, Clocks, Probe};
use super::cpufreq::CpuFreq;
use super::cpuidle::CpuIdle;
use super::energy::{self, Meter};
use super::handle::Budget;
use super::obstacle::Obstacle;
use super::ticks;
use crate::ids::{CpuId, CpuSet};
use crate::sample::{CpuSample, Host, Origin, Sources};
use crate::source::Source;
use crate::topology::Topology;

/// cpuidle books a sleep just after the interrupt that read the clock has ended it. So each batch's idle times
/// are read after the next batch's clocks: late enough for the booking, and early enough to match the stamp.
const BATCH: usize = 8;

pub struct Counters {
    clocks: Clocks,
    idle: CpuIdle,
    frequency: Option<CpuFreq>,
    socket_energy: Meter,
    core_energy: Meter,
    /// Never to be interrupted.
    skipped: CpuSet,
    has_cstates: bool,
    /// The CPUs whose clock failed in the last sweep, and why the first did.
    failure: Option<(CpuSet, Obstacle)>,
    has_ticks: bool,
}

impl Counters {
    pub fn open(
        source: &Source,
        topology: &Topology,
        host: &Host,
        choice: ClockChoice,
        skipped: CpuSet,
    ) -> Result<Self, Obstacle> {
        let budget = &Budget::of_this_process();
        let probe =
            Probe { source, processor: topology.processor(), budget, cpu: (topology.online() - &skipped).first() };
        let mut counters = Self {
            clocks: Clocks::open(choice, &probe)?,
            idle: CpuIdle::new(host.cstates.clone(), budget),
            frequency: host.cpufreq_driver.is_some().then(|| CpuFreq::new(budget)),
            socket_energy: Meter::open(&energy::SOCKET, &probe),
            core_energy: Meter::open(&energy::CORE, &probe),
            skipped,
            has_cstates: !host.cstates.is_empty(),
            failure: None,
            has_ticks: true,
        };
        counters.follow(topology);
        Ok(counters)
    }

    /// Adapts to CPUs that came or went.
    pub fn follow(&mut self, topology: &Topology) {
        for meter in [&mut self.socket_energy, &mut self.core_energy] {
            meter.restart(&topology.offline());
            meter.delegate(topology, &(topology.online() - &self.skipped));
        }
    }

    pub fn read(&mut self, source: &Source, topology: &Topology) -> Vec<CpuSample> {
        let mut samples: Vec<_> =
            topology.online().iter().map(|cpu| CpuSample { cpu, ..CpuSample::default() }).collect();
        self.failure = None;
        let mut woken: &mut [CpuSample] = &mut [];
        for batch in samples.chunks_mut(BATCH) {
            self.read_clocks(source, batch);
            self.read_idle(source, std::mem::replace(&mut woken, batch));
        }
        let stat = source.text("proc/stat").filter(|_| !topology.inventory().proc_renumbered).unwrap_or_default();
        self.read_idle(source, woken);

        scatter(&mut samples, ticks::parse(&stat), |sample| &mut sample.ticks);
        scatter(&mut samples, self.socket_energy.read(), |sample| &mut sample.socket_energy);
        scatter(&mut samples, self.core_energy.read(), |sample| &mut sample.core_energy);
        if let Some(frequency) = &mut self.frequency {
            frequency.fill(&mut samples);
        }
        self.has_ticks = samples.iter().any(|sample| sample.ticks.is_some());
        samples
    }

    fn read_clocks(&mut self, source: &Source, batch: &mut [CpuSample]) {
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

    fn read_idle(&mut self, source: &Source, batch: &mut [CpuSample]) {
        for sample in batch {
            sample.idle = self.idle.read(source, sample.cpu);
        }
    }

    /// How long the energy registers may go unread.
    pub fn longest_pause(&self) -> Option<Duration> {
        self.socket_energy.longest_pause().into_iter().chain(self.core_energy.longest_pause()).min()
    }

    /// Reads those energy registers that could wrap unseen within `interval`.
    pub fn watch_for_wraps(&mut self, interval: Duration) {
        for meter in [&mut self.socket_energy, &mut self.core_energy] {
            if meter.longest_pause().is_some_and(|pause| pause < interval) {
                meter.read();
            }
        }
    }

    pub fn sources(&self, temperature: Origin) -> Sources {
        let cstate = match () {
            () if !self.has_cstates => Origin::missing("there is no cpuidle driver", None),
            () if self.clocks.wakes_cpus() => Origin::using("cpuidle"),
            () => Origin {
                reason: Some("estimated, as nothing wakes a sleeping CPU to book its time".into()),
                used: Some("cpuidle".into()),
                remedy: self.clocks.origin().remedy,
            },
        };
        let (power, core_power) = (self.socket_energy.origin(), self.core_energy.origin());
        Sources { clock: self.clock_origin(), ipc: self.clocks.ipc_origin(), cstate, power, core_power, temperature }
    }

    fn clock_origin(&self) -> Origin {
        let origin = self.clocks.origin();
        let exception = match &self.failure {
            _ if !self.clocks.wakes_cpus() && !self.has_ticks => {
                return Origin::missing("/proc/stat has no usable rows", Some("mount the host's /proc"));
            }
            Some((cpus, cause)) => Obstacle::new(format!("CPU {cpus} on proc: {}", cause.reason), cause.remedy),
            None if self.clocks.wakes_cpus() && !self.skipped.is_empty() => {
                Obstacle::new(format!("CPU {} left undisturbed on proc", self.skipped), Some("add --skip-cpus none"))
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
