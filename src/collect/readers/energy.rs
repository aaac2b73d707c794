//! The energy used by each socket and each core, through perf or the MSRs.

use std::collections::HashMap;
use std::time::Duration;

use crate::collect::access::accumulator::{CounterLimits, WrapAccumulator};
use crate::collect::access::error::SourceError;
use crate::collect::access::msr::{self, MsrDevices, Register};
use crate::collect::access::perf::{self, Event, PerfPool};
use crate::collect::access::probe::Probe;
use crate::ids::{CpuId, CpuSet, IdSet};
use crate::sample::{Energy, SourceStatus, Stamp};
use crate::sysfs::SysFs;
use crate::topology::{Level, Part, Topology};

/// perf's driver takes the change of a 32-bit register of 2^-16 J as a signed number. Its own timer is made for
/// 200 W, and comes too late for an EPYC.
const MAX_PERF_JOULES: f64 = 32_768.0;
/// The registers are updated every millisecond, so those that work rise within this time.
const MAX_UPDATE_WAIT: Duration = Duration::from_millis(50);

pub struct EnergyDomain {
    level: Level,
    pmu: &'static str,
    event: &'static str,
    register: Register,
    /// More than any part draws, which bounds how soon its register can wrap.
    most_watts: f64,
}

pub const SOCKET: EnergyDomain = EnergyDomain {
    level: Level::Socket,
    pmu: "power",
    event: "energy-pkg",
    register: Register::PackageEnergy,
    most_watts: 800.0,
};
pub const CORE: EnergyDomain = EnergyDomain {
    level: Level::Core,
    pmu: "power_core",
    event: "energy-core",
    register: Register::CoreEnergy,
    most_watts: 50.0,
};

enum EnergyAccess {
    Perf(PerfPool),
    Msr(MsrDevices),
}

struct EnergyCounters {
    access: EnergyAccess,
    joules_per_count: f64,
    /// The bits of a reading that count.
    mask: u64,
    /// The most energy between two readings that can be told from less.
    max_joules: f64,
    odometers: HashMap<CpuId, WrapAccumulator>,
}

pub struct EnergyReader {
    domain: &'static EnergyDomain,
    reader: Result<EnergyCounters, SourceError>,
    /// One for each socket or core. A PMU's own `cpumask` will not do: Linux 6.10 lists every CCD there.
    delegates: Vec<CpuId>,
    /// The sockets or cores that are online and have no CPU that may be asked.
    left_out: IdSet<u32>,
}

impl EnergyReader {
    pub fn open(domain: &'static EnergyDomain, probe: &Probe<'_>, topology: &Topology, is_wanted: bool) -> Self {
        let cpu = if is_wanted { probe.cpu() } else { Err(SourceError::new("it was not asked for", None)) };
        let reader = cpu.and_then(|cpu| {
            let processor = probe.processor;
            let may_have_msrs = processor.is_zen() && (!processor.is_virtual() || processor.has_flag("aperfmperf"));
            let off_limits = domain.off_limits_to_perf(probe.source, topology, probe.skipped);
            if may_have_msrs
                && off_limits != *probe.skipped
                && let Ok(reader) = by_msr(domain, probe, cpu)
            {
                return Ok(reader);
            }
            by_perf(domain, probe, (topology.online() - &off_limits).first()).or_else(|no_perf| {
                if may_have_msrs {
                    by_msr(domain, probe, cpu).map_err(|no_msr| no_perf.and(no_msr))
                } else if processor.is_virtual() && !no_perf.is_denial {
                    Err(probe.lacking("energy counters"))
                } else {
                    Err(no_perf)
                }
            })
        });
        Self { domain, reader, delegates: Vec::new(), left_out: IdSet::default() }
    }

    pub fn origin(&self) -> SourceStatus {
        let name = match &self.reader {
            Ok(reader) if reader.stands_still() => {
                return SourceStatus::missing("the energy counters do not count", None);
            }
            Ok(EnergyCounters { access: EnergyAccess::Perf(_), .. }) => "perf",
            Ok(EnergyCounters { access: EnergyAccess::Msr(_), .. }) => "msr",
            Err(obstacle) => return obstacle.leaving(None),
        };
        if self.left_out.is_empty() {
            return SourceStatus::using(name);
        }
        let reason = format!("reading {} {} would interrupt a skipped CPU", self.domain.level.noun(), self.left_out);
        SourceError::new(reason, Some("add --skip-cpus none")).leaving(Some(name))
    }

    /// Chooses the CPUs to ask. One that is still usable stays, as a new one would lose an interval.
    pub fn delegate(&mut self, source: &SysFs, topology: &Topology, skipped: &CpuSet) {
        let usable = match self.reader {
            Ok(EnergyCounters { access: EnergyAccess::Perf(_), .. }) => {
                topology.online() - &self.domain.off_limits_to_perf(source, topology, skipped)
            }
            _ => topology.online() - skipped,
        };
        let previous: CpuSet = self.delegates.iter().copied().collect();
        let choose = |part| {
            let candidates = topology.cpus_of(part) & &usable;
            candidates.iter().find(|&cpu| previous.contains(cpu)).or(candidates.first())
        };
        self.delegates = topology.parts(self.domain.level).filter_map(choose).collect();
        let is_left_out = |&part: &Part| choose(part).is_none() && !topology.online_in(part).is_empty();
        self.left_out = topology.parts(self.domain.level).filter(is_left_out).map(Part::number).collect();
    }

    /// How often [`Self::read`] must be called for no wrap to go unseen.
    pub fn max_read_interval(&self) -> Option<Duration> {
        Some(self.domain.time_for(self.reader.as_ref().ok()?.max_joules) / 3)
    }

    pub fn read(&mut self) -> Vec<(CpuId, Energy)> {
        let Ok(reader) = &mut self.reader else { return Vec::new() };
        let readings: Vec<Option<(u64, Stamp)>> = match &mut reader.access {
            EnergyAccess::Perf(pool) => {
                let counts = pool.read(&self.delegates).into_iter().map(Result::ok);
                counts.map(|counts| counts.and_then(|counts| Some((*counts.values.first()?, counts.stamp)))).collect()
            }
            EnergyAccess::Msr(msrs) => {
                let mut read = |&cpu: &CpuId| msrs.on(cpu, |device| device.read_timed(self.domain.register)).ok();
                self.delegates
                    .iter()
                    .map(|cpu| read(cpu).map(|(value, at_ns)| (value, Stamp { at_ns, epoch: 0 })))
                    .collect()
            }
        };
        let limits = CounterLimits {
            mask: reader.mask,
            max_pause: self.domain.time_for(reader.max_joules),
            max_counts_per_second: self.domain.most_watts / reader.joules_per_count,
        };
        let mut energies = Vec::with_capacity(readings.len());
        for (&cpu, reading) in self.delegates.iter().zip(readings) {
            let Some((value, stamp)) = reading else { continue };
            let accumulator = reader.odometers.entry(cpu).or_insert_with(|| WrapAccumulator::new(value, stamp));
            accumulator.advance(value, stamp, limits);
            let microjoules = (accumulator.total as f64 * reader.joules_per_count * 1e6) as u64;
            energies.push((cpu, Energy { stamp: accumulator.stamp(), microjoules }));
        }
        if reader.stands_still() { Vec::new() } else { energies }
    }

    /// A register may start again from zero when its CPU returns, which would pass for a wrap.
    pub fn restart(&mut self, cpus: &CpuSet) {
        if let Ok(reader) = &mut self.reader {
            reader.odometers.retain(|&cpu, _| !cpus.contains(cpu));
        }
    }
}

impl EnergyCounters {
    /// Whether no counter has ever risen, as where firmware or a hypervisor has switched them off.
    fn stands_still(&self) -> bool {
        let mut odometers = self.odometers.values();
        odometers.clone().all(|accumulator| accumulator.total == 0)
            && odometers.any(|accumulator| accumulator.age() >= MAX_UPDATE_WAIT)
    }
}

impl EnergyDomain {
    /// The shortest time in which a part can use so much.
    fn time_for(&self, joules: f64) -> Duration {
        Duration::from_secs_f64(joules / self.most_watts)
    }

    /// The skipped CPUs, and each part that the PMU reads on one of them, whichever of its CPUs is asked.
    fn off_limits_to_perf(&self, source: &SysFs, topology: &Topology, skipped: &CpuSet) -> CpuSet {
        let readers = source.parse(&format!("sys/bus/event_source/devices/{}/cpumask", self.pmu));
        skipped | &topology.widened_to(self.level, &(&readers.unwrap_or_default() & skipped))
    }
}

fn by_perf(domain: &EnergyDomain, probe: &Probe<'_>, cpu: Option<CpuId>) -> Result<EnergyCounters, SourceError> {
    probe.may_use_perf()?;
    let missing = || SourceError::new(format!("perf has no {}/{} event", domain.pmu, domain.event), None);
    let event = Event::find(probe.source, domain.pmu, domain.event).ok_or_else(missing)?;
    let cpu =
        cpu.ok_or_else(|| SourceError::new("perf would read it on a skipped CPU", Some("add --skip-cpus none")))?;
    let mut pool = PerfPool::new(vec![event], probe.budget);
    pool.probe(cpu).map_err(|error| perf::obstacle(&error, probe.source))?;
    Ok(EnergyCounters {
        access: EnergyAccess::Perf(pool),
        joules_per_count: event.scale,
        mask: u64::MAX,
        max_joules: MAX_PERF_JOULES,
        odometers: HashMap::new(),
    })
}

fn by_msr(domain: &EnergyDomain, probe: &Probe<'_>, cpu: CpuId) -> Result<EnergyCounters, SourceError> {
    probe.may_use_msrs()?;
    let mut msrs = MsrDevices::new(probe.budget);
    let registers = msrs.on(cpu, |device| Ok((device.read(Register::EnergyUnit)?, device.read(domain.register)?)));
    let (unit, energy) = registers.map_err(|error| msr::obstacle(&error))?;
    let unit_bits = (unit >> 8 & 0x1f) as i32;
    // Some hypervisors answer 0 for every register that they do not know.
    if unit_bits == 0 || energy == 0 {
        return Err(probe.lacking("energy counters"));
    }
    // Only the low 32 bits count on every model.
    let joules_per_count = 0.5f64.powi(unit_bits);
    Ok(EnergyCounters {
        access: EnergyAccess::Msr(msrs),
        joules_per_count,
        mask: u32::MAX.into(),
        max_joules: f64::from(u32::MAX) * joules_per_count,
        odometers: HashMap::new(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::collect::access::handle::DescriptorBudget;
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
        let off_limits = |skipped| SOCKET.off_limits_to_perf(&sketch.source(), &sketch.topology(), &cpus(skipped));
        assert_eq!([off_limits("1-3"), off_limits("1-8")], [cpus("1-3"), cpus("1-15,24-31")]);
    }

    #[test]
    fn counters_that_never_rise_are_off_and_one_idle_core_proves_nothing() {
        let limits = CounterLimits { mask: u64::MAX, max_pause: Duration::MAX, max_counts_per_second: 1e9 };
        let reader = |gains: [u64; 2]| {
            let accumulator = |(cpu, gain)| {
                let mut accumulator = WrapAccumulator::new(7, Stamp::default());
                accumulator.advance(7 + gain, Stamp { at_ns: 1_000_000_000, epoch: 0 }, limits);
                (CpuId(cpu), accumulator)
            };
            let (access, odometers) = (
                EnergyAccess::Msr(MsrDevices::new(&DescriptorBudget::of_this_process())),
                (0..).zip(gains).map(accumulator),
            );
            EnergyCounters {
                access,
                joules_per_count: 1.0,
                mask: u64::MAX,
                max_joules: 1.0,
                odometers: odometers.collect(),
            }
        };
        assert_eq!([[0, 0], [0, 5]].map(|gains| reader(gains).stands_still()), [true, false]);
    }
}
