//! The energy used by each socket and each core, through perf or the MSRs.

use std::collections::HashMap;
use std::time::Duration;

use crate::collect::access::{CounterLimits, HardwareCounterGroup, PerfEvent, Register, SourceError, WrapAccumulator};
use crate::collect::reader::{ReadContext, Reader};
use crate::collect::request::DataKind;
use crate::ids::{CpuId, CpuSet, IdSet};
use crate::sample::{CpuSample, Energy, MetricSources, Sample, SourceStatus};
use crate::sysfs::SysFs;
use crate::topology::{Level, Part, Topology};

/// perf's driver takes the change of a 32-bit register of 2^-16 J as a signed number. Its own timer is made for
/// 200 W, and comes too late for an EPYC.
const MAX_PERF_JOULES: f64 = 32_768.0;
/// The registers are updated every millisecond, so those that work rise within this time.
const MAX_UPDATE_WAIT: Duration = Duration::from_millis(50);

pub struct EnergyDomain {
    kind: DataKind,
    level: Level,
    pmu: &'static str,
    event: &'static str,
    register: Register,
    /// An upper bound on power, which limits how soon the register can wrap.
    max_watts: f64,
    field: fn(&mut CpuSample) -> &mut Option<Energy>,
    status: fn(&mut MetricSources) -> &mut SourceStatus,
}

pub const SOCKET: EnergyDomain = EnergyDomain {
    kind: DataKind::SocketEnergy,
    level: Level::Socket,
    pmu: "power",
    event: "energy-pkg",
    register: Register::PackageEnergy,
    max_watts: 800.0,
    field: |cpu| &mut cpu.socket_energy,
    status: |sources| &mut sources.power,
};
pub const CORE: EnergyDomain = EnergyDomain {
    kind: DataKind::CoreEnergy,
    level: Level::Core,
    pmu: "power_core",
    event: "energy-core",
    register: Register::CoreEnergy,
    max_watts: 50.0,
    field: |cpu| &mut cpu.core_energy,
    status: |sources| &mut sources.core_power,
};

struct EnergyCounters {
    group: Box<dyn HardwareCounterGroup>,
    joules_per_count: f64,
    /// The bits of a reading that count.
    mask: u64,
    /// The largest gain between two readings that is not ambiguous.
    max_joules: f64,
}

pub struct EnergyReader {
    domain: &'static EnergyDomain,
    counters: Result<EnergyCounters, SourceError>,
    accumulators: HashMap<CpuId, WrapAccumulator>,
    /// The CPU to read for each socket or core. A PMU's own `cpumask` will not do: Linux 6.10 lists every CCD there.
    cpus: Vec<CpuId>,
    /// The sockets or cores that are online and have no CPU that may be read.
    left_out: IdSet<u32>,
}

impl EnergyReader {
    pub fn open(domain: &'static EnergyDomain, context: &ReadContext<'_>) -> Self {
        let counters = best_counters(domain, context);
        Self { domain, counters, accumulators: HashMap::new(), cpus: Vec::new(), left_out: IdSet::default() }
    }

    fn read_energy(&mut self) -> Vec<(CpuId, Energy)> {
        let Ok(counters) = &mut self.counters else { return Vec::new() };
        let limits = CounterLimits {
            mask: counters.mask,
            max_pause: self.domain.time_for(counters.max_joules),
            max_counts_per_second: self.domain.max_watts / counters.joules_per_count,
        };
        let mut energies = Vec::with_capacity(self.cpus.len());
        for (&cpu, reading) in self.cpus.iter().zip(counters.group.read(&self.cpus)) {
            let Some((value, stamp)) = reading.ok().and_then(|it| Some((*it.values.first()?, it.stamp))) else {
                continue;
            };
            let accumulator = self.accumulators.entry(cpu).or_insert_with(|| WrapAccumulator::new(value, stamp));
            accumulator.advance(value, stamp, limits);
            let microjoules = (accumulator.total as f64 * counters.joules_per_count * 1e6) as u64;
            energies.push((cpu, Energy { stamp: accumulator.stamp(), microjoules }));
        }
        if are_off(&self.accumulators) { Vec::new() } else { energies }
    }
}

impl Reader for EnergyReader {
    fn read(&mut self, _: &ReadContext<'_>, sample: &mut Sample) {
        for (cpu, energy) in self.read_energy() {
            if let Some(cpu) = sample.cpu_mut(cpu) {
                *(self.domain.field)(cpu) = Some(energy);
            }
        }
    }

    fn report_status(&self, _: &ReadContext<'_>, sources: &mut MetricSources) {
        *(self.domain.status)(sources) = match &self.counters {
            Err(error) => error.status(None),
            Ok(_) if are_off(&self.accumulators) => SourceStatus::missing("the energy counters do not count", None),
            Ok(counters) if self.left_out.is_empty() => SourceStatus::using(counters.group.mechanism()),
            Ok(counters) => {
                let noun = self.domain.level.noun();
                let reason = format!("reading {noun} {} would interrupt a skipped CPU", self.left_out);
                SourceError::skipped_cpus(reason).status(Some(counters.group.mechanism()))
            }
        };
    }

    /// Chooses the CPUs to read. One that is still usable stays, because a new one would lose an interval.
    fn on_hotplug(&mut self, context: &ReadContext<'_>) {
        let Ok(counters) = &self.counters else { return };
        let topology = context.topology;
        let skipped = &context.options.skipped;
        // A register may start again from zero when its CPU returns, which would look like a wrap.
        self.accumulators.retain(|&cpu, _| topology.online().contains(cpu));
        let usable = match counters.group.mechanism() {
            "perf" => topology.online() - &self.domain.off_limits_to_perf(context.sysfs, topology, skipped),
            _ => topology.online() - skipped,
        };
        let previous: CpuSet = self.cpus.iter().copied().collect();
        let choose = |part| {
            let candidates = topology.cpus_of(part) & &usable;
            candidates.iter().find(|&cpu| previous.contains(cpu)).or(candidates.first())
        };
        self.cpus = topology.parts(self.domain.level).filter_map(choose).collect();
        let is_left_out = |&part: &Part| choose(part).is_none() && !topology.online_in(part).is_empty();
        self.left_out = topology.parts(self.domain.level).filter(is_left_out).map(Part::number).collect();
    }

    fn max_read_interval(&self) -> Option<Duration> {
        Some(self.domain.time_for(self.counters.as_ref().ok()?.max_joules) / 3)
    }

    fn read_before_wrap(&mut self, _: &ReadContext<'_>, interval: Duration) {
        if self.max_read_interval().is_some_and(|max| max < interval) {
            self.read_energy();
        }
    }
}

/// Whether no counter has ever risen, as where firmware or a hypervisor has switched them off.
fn are_off(accumulators: &HashMap<CpuId, WrapAccumulator>) -> bool {
    accumulators.values().all(|accumulator| accumulator.total == 0)
        && accumulators.values().any(|accumulator| accumulator.age() >= MAX_UPDATE_WAIT)
}

impl EnergyDomain {
    /// The shortest time in which a part can use this much energy.
    fn time_for(&self, joules: f64) -> Duration {
        Duration::from_secs_f64(joules / self.max_watts)
    }

    /// The skipped CPUs, and each part that the PMU reads on one of them, whichever of its CPUs is asked.
    fn off_limits_to_perf(&self, sysfs: &SysFs, topology: &Topology, skipped: &CpuSet) -> CpuSet {
        let readers = sysfs.parse(&format!("sys/bus/event_source/devices/{}/cpumask", self.pmu));
        skipped | &topology.widened_to(self.level, &(&readers.unwrap_or_default() & skipped))
    }
}

fn best_counters(domain: &EnergyDomain, context: &ReadContext<'_>) -> Result<EnergyCounters, SourceError> {
    if !context.wants(domain.kind) {
        return Err(SourceError::new("it was not asked for", None));
    }
    let cpu = context.trial_cpu()?;
    let processor = context.topology.processor();
    let may_have_msrs = processor.is_zen() && (!processor.is_virtual() || processor.has_flag("aperfmperf"));
    let off_limits = domain.off_limits_to_perf(context.sysfs, context.topology, &context.options.skipped);
    if may_have_msrs
        && off_limits != context.options.skipped
        && let Ok(counters) = by_msr(domain, context, cpu)
    {
        return Ok(counters);
    }
    by_perf(domain, context, (context.topology.online() - &off_limits).first()).or_else(|no_perf| {
        if may_have_msrs {
            by_msr(domain, context, cpu).map_err(|no_msr| no_perf.and(no_msr))
        } else if processor.is_virtual() && !no_perf.is_permission_error {
            Err(context.not_supported("energy counters"))
        } else {
            Err(no_perf)
        }
    })
}

fn by_perf(
    domain: &EnergyDomain,
    context: &ReadContext<'_>,
    cpu: Option<CpuId>,
) -> Result<EnergyCounters, SourceError> {
    let missing = || SourceError::new(format!("perf has no {}/{} event", domain.pmu, domain.event), None);
    let event = PerfEvent::find(context.sysfs, domain.pmu, domain.event).ok_or_else(missing);
    let mut group = context.perf(event.clone().map(|event| vec![event]))?;
    let skipped = || SourceError::skipped_cpus("perf would read it on a skipped CPU");
    group.read_one(cpu.ok_or_else(skipped)?, context.sysfs)?;
    Ok(EnergyCounters { group, joules_per_count: event?.scale, mask: u64::MAX, max_joules: MAX_PERF_JOULES })
}

fn by_msr(domain: &EnergyDomain, context: &ReadContext<'_>, cpu: CpuId) -> Result<EnergyCounters, SourceError> {
    let registers = context.msr(vec![Register::EnergyUnit, domain.register])?.read_one(cpu, context.sysfs)?;
    let joules_per_count = match registers.values[..] {
        // Some hypervisors answer 0 for every register that they do not know.
        [unit, energy] if energy != 0 && unit >> 8 & 0x1f != 0 => 0.5f64.powi((unit >> 8 & 0x1f) as i32),
        _ => return Err(context.not_supported("energy counters")),
    };
    // Only the low 32 bits count on every model.
    let max_joules = f64::from(u32::MAX) * joules_per_count;
    let group = context.msr(vec![domain.register])?;
    Ok(EnergyCounters { group, joules_per_count, mask: u32::MAX.into(), max_joules })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sample::Stamp;
    use crate::testing::{Sketch, cpus};

    #[test]
    fn genoas_register_lasts_82_seconds_at_the_highest_draw_and_perfs_count_half_of_that() {
        assert_eq!(
            [65_536.0, MAX_PERF_JOULES].map(|joules| SOCKET.time_for(joules).as_secs_f64().round()),
            [82.0, 41.0]
        );
    }

    #[test]
    fn perf_may_not_read_a_socket_on_a_skipped_cpu() {
        let sketch = Sketch { extra: &[("sys/bus/event_source/devices/power/cpumask", "0,8")], ..Sketch::default() };
        let off_limits = |skipped| SOCKET.off_limits_to_perf(&sketch.sysfs(), &sketch.topology(), &cpus(skipped));
        assert_eq!([off_limits("1-3"), off_limits("1-8")], [cpus("1-3"), cpus("1-15,24-31")]);
    }

    #[test]
    fn counters_that_never_rise_are_off_and_one_idle_core_proves_nothing() {
        let limits = CounterLimits { mask: u64::MAX, max_pause: Duration::MAX, max_counts_per_second: 1e9 };
        let accumulators = |gains: [u64; 2]| {
            let accumulator = |(cpu, gain)| {
                let mut accumulator = WrapAccumulator::new(7, Stamp::default());
                accumulator.advance(7 + gain, Stamp { at_ns: 1_000_000_000, epoch: 0 }, limits);
                (CpuId(cpu), accumulator)
            };
            (0..).zip(gains).map(accumulator).collect()
        };
        assert_eq!([[0, 0], [0, 5]].map(|gains| are_off(&accumulators(gains))), [true, false]);
    }
}
