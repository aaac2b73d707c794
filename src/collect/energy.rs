//! The energy used by each socket and each core, through perf or the MSRs.

use std::collections::HashMap;
use std::time::Duration;

use super::clock::Probe;
use super::msr::{self, Msrs, Register};
use super::obstacle::Obstacle;
use super::perf::{self, Event, Pool};
use crate::ids::{CpuId, CpuSet, IdSet};
use crate::sample::{Energy, Origin, Stamp};
use crate::topology::{Level, Part, Topology};

pub struct Domain {
    level: Level,
    pmu: &'static str,
    event: &'static str,
    register: Register,
    /// More than any part draws, which bounds how soon its register can wrap.
    most_watts: f64,
}

pub const SOCKET: Domain = Domain {
    level: Level::Socket,
    pmu: "power",
    event: "energy-pkg",
    register: Register::PackageEnergy,
    most_watts: 800.0,
};
pub const CORE: Domain = Domain {
    level: Level::Core,
    pmu: "power_core",
    event: "energy-core",
    register: Register::CoreEnergy,
    most_watts: 50.0,
};

enum Reader {
    Perf { pool: Pool, joules_per_count: f64 },
    Msr { msrs: Msrs, joules_per_count: f64, odometers: HashMap<CpuId, Odometer> },
}

pub struct Meter {
    domain: &'static Domain,
    reader: Result<Reader, Obstacle>,
    /// One for each socket or core. A PMU's own `cpumask` will not do: Linux 6.10 lists every CCD there.
    delegates: Vec<CpuId>,
    /// The sockets or cores that are online and have no CPU that may be asked.
    left_out: IdSet<u32>,
}

impl Meter {
    pub fn open(domain: &'static Domain, probe: &Probe<'_>, is_wanted: bool) -> Self {
        let cpu = if is_wanted { probe.cpu() } else { Err(Obstacle::new("it was not asked for", None)) };
        let reader = cpu.and_then(|cpu| {
            let no_perf = match by_perf(domain, probe, cpu) {
                Ok(reader) => return Ok(reader),
                Err(obstacle) => obstacle,
            };
            let processor = probe.processor;
            let may_have_msrs = processor.is_zen() && (!processor.is_virtual() || processor.has_flag("aperfmperf"));
            match () {
                () if may_have_msrs => by_msr(domain, probe, cpu).map_err(|no_msr| no_perf.and(no_msr)),
                () if processor.is_virtual() && !no_perf.is_denial => Err(probe.lacking("energy counters")),
                () => Err(no_perf),
            }
        });
        Self { domain, reader, delegates: Vec::new(), left_out: IdSet::default() }
    }

    pub fn origin(&self) -> Origin {
        let name = match &self.reader {
            Ok(Reader::Perf { .. }) => "perf",
            Ok(Reader::Msr { .. }) => "msr",
            Err(obstacle) => return obstacle.leaving(None),
        };
        if self.left_out.is_empty() {
            return Origin::using(name);
        }
        let reason = format!("every CPU of {} {} is left undisturbed", self.domain.level.noun(), self.left_out);
        Obstacle::new(reason, Some("add --skip-cpus none")).leaving(Some(name))
    }

    /// Chooses the CPUs to ask. One that is still usable stays, as a new one would lose an interval.
    pub fn delegate(&mut self, topology: &Topology, usable: &CpuSet) {
        let previous: CpuSet = self.delegates.iter().copied().collect();
        let choose = |part| {
            let candidates = topology.cpus_of(part) & usable;
            candidates.iter().find(|&cpu| previous.contains(cpu)).or(candidates.first())
        };
        self.delegates = topology.parts(self.domain.level).filter_map(choose).collect();
        let is_left_out = |&part: &Part| choose(part).is_none() && !topology.online_in(part).is_empty();
        self.left_out = topology.parts(self.domain.level).filter(is_left_out).map(Part::number).collect();
    }

    /// How often [`Self::read`] must be called for no wrap to go unseen. perf sees to that itself.
    pub fn longest_pause(&self) -> Option<Duration> {
        let Ok(Reader::Msr { joules_per_count, .. }) = self.reader else { return None };
        Some(self.domain.shortest_wrap(joules_per_count) / 3)
    }

    pub fn read(&mut self) -> Vec<(CpuId, Energy)> {
        let delegates = self.delegates.iter().copied();
        let energy = |stamp, counts: u64, joules_per_count: f64| Energy {
            stamp,
            microjoules: (counts as f64 * joules_per_count * 1e6) as u64,
        };
        match &mut self.reader {
            Err(_) => Vec::new(),
            Ok(Reader::Perf { pool, joules_per_count }) => {
                let results = delegates.zip(pool.read(&self.delegates));
                let counted = results.filter_map(|(cpu, counts)| Some((cpu, counts.ok()?)));
                counted
                    .filter_map(|(cpu, counts)| {
                        Some((cpu, energy(counts.stamp, *counts.values.first()?, *joules_per_count)))
                    })
                    .collect()
            }
            Ok(Reader::Msr { msrs, joules_per_count, odometers }) => {
                let shortest_wrap = self.domain.shortest_wrap(*joules_per_count);
                let read = |cpu| {
                    let (register, at_ns) = msrs.on(cpu, |device| device.read_timed(self.domain.register)).ok()?;
                    let odometer = odometers.entry(cpu).or_insert_with(|| Odometer::new(register, at_ns));
                    odometer.advance(register, at_ns, shortest_wrap);
                    Some((cpu, energy(odometer.stamp, odometer.total, *joules_per_count)))
                };
                delegates.filter_map(read).collect()
            }
        }
    }

    /// A register may start again from zero when its CPU returns, which would pass for a wrap.
    pub fn restart(&mut self, cpus: &CpuSet) {
        if let Ok(Reader::Msr { odometers, .. }) = &mut self.reader {
            odometers.retain(|&cpu, _| !cpus.contains(cpu));
        }
    }
}

impl Domain {
    fn shortest_wrap(&self, joules_per_count: f64) -> Duration {
        Duration::from_secs_f64(f64::from(u32::MAX) * joules_per_count / self.most_watts)
    }
}

fn by_perf(domain: &Domain, probe: &Probe<'_>, cpu: CpuId) -> Result<Reader, Obstacle> {
    probe.may_use_perf()?;
    let missing = || Obstacle::new(format!("perf has no {}/{} event", domain.pmu, domain.event), None);
    let event = Event::find(probe.source, domain.pmu, domain.event).ok_or_else(missing)?;
    let mut pool = Pool::new(vec![event], probe.budget);
    pool.probe(cpu).map_err(|error| perf::obstacle(&error, probe.source))?;
    Ok(Reader::Perf { pool, joules_per_count: event.scale })
}

fn by_msr(domain: &Domain, probe: &Probe<'_>, cpu: CpuId) -> Result<Reader, Obstacle> {
    probe.may_use_msrs()?;
    let mut msrs = Msrs::new(probe.budget);
    let registers = msrs.on(cpu, |device| Ok((device.read(Register::EnergyUnit)?, device.read(domain.register)?)));
    let (unit, energy) = registers.map_err(|error| msr::obstacle(&error))?;
    let unit_bits = (unit >> 8 & 0x1f) as i32;
    // Some hypervisors answer 0 for every register that they do not know.
    if unit_bits == 0 || energy == 0 {
        return Err(probe.lacking("energy counters"));
    }
    Ok(Reader::Msr { msrs, joules_per_count: 0.5f64.powi(unit_bits), odometers: HashMap::new() })
}

/// Widens a register of which only the low 32 bits count on every model.
struct Odometer {
    register: u32,
    stamp: Stamp,
    total: u64,
}

impl Odometer {
    fn new(register: u64, at_ns: u64) -> Self {
        Self { register: register as u32, stamp: Stamp { at_ns, epoch: at_ns }, total: 0 }
    }

    fn advance(&mut self, register: u64, at_ns: u64, shortest_wrap: Duration) {
        let counts = (register as u32).wrapping_sub(self.register);
        let pause = Duration::from_nanos(at_ns.saturating_sub(self.stamp.at_ns));
        // After a long stop the register may have wrapped any number of times, and a jump beyond what the
        // part can draw is a reset. The slack covers a register that is updated only every millisecond.
        let possible = (pause + Duration::from_millis(10)).div_duration_f64(shortest_wrap) * f64::from(u32::MAX);
        if pause >= shortest_wrap || f64::from(counts) > possible {
            *self = Self::new(register, at_ns);
        } else {
            (self.register, self.stamp.at_ns, self.total) = (register as u32, at_ns, self.total + u64::from(counts));
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    const SECOND: u64 = 1_000_000_000;
    const WRAP: Duration = Duration::from_secs(4);

    #[test]
    fn genoas_register_lasts_82_seconds_at_the_highest_draw() {
        assert_eq!(SOCKET.shortest_wrap(1.0 / 65536.0).as_secs_f64().round(), 82.0);
    }

    #[test]
    fn a_pause_that_could_hide_a_wrap_starts_a_new_epoch() {
        let mut odometer = Odometer::new(0, 0);
        odometer.advance(1000, 5 * SECOND, WRAP);
        assert_eq!((odometer.total, odometer.stamp.epoch), (0, 5 * SECOND));
    }

    #[test]
    fn a_reset_is_not_taken_for_a_wrap() {
        let mut odometer = Odometer::new(1 << 30, 0);
        odometer.advance(5, SECOND, WRAP);
        assert_eq!((odometer.total, odometer.stamp.epoch), (0, SECOND));
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn the_total_survives_any_number_of_wraps(start: u32, steps in prop::collection::vec(0..1u64 << 30, 1..40)) {
            let mut truth = u64::from(start);
            let mut odometer = Odometer::new(truth, 0);
            for (second, step) in (1..).zip(&steps) {
                truth += step;
                odometer.advance(truth, second * SECOND, WRAP);
            }
            prop_assert_eq!((odometer.total, odometer.stamp.epoch), (steps.iter().sum(), 0));
        }
    }
}
