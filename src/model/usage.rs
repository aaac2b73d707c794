//! The sums behind the figures of any group of CPUs. Counters are added first and divided afterwards:
//! a mean of each CPU's MHz would give the idle ones too much weight.

use std::ops::AddAssign;

use super::delta::{CpuDelta, Rate};
use super::reading::{Figure, Missing, Reading};
use crate::sample::{Counter, Series, SocketLimits};
use crate::topology::Level;

/// Minimum weight, so that an all-idle group still has a frequency.
const IDLE_WEIGHT: f64 = 1e-6;

/// A numerator and a denominator, each summed over CPUs.
#[derive(Clone, Copy, Debug, Default)]
pub struct Ratio {
    numerator: f64,
    denominator: f64,
    counted: u32,
    missing: u32,
    estimated: bool,
}

impl Ratio {
    pub(super) fn of(fraction: Option<(f64, f64)>, estimated: bool) -> Self {
        match fraction {
            Some((numerator, denominator)) => Self { numerator, denominator, counted: 1, missing: 0, estimated },
            None => Self { missing: 1, ..Self::default() },
        }
    }

    fn sum(self) -> Reading {
        match self.counted {
            0 => Err(Missing::NotMeasured),
            _ => Ok(Figure { value: self.numerator, estimated: self.estimated || self.missing > 0 }),
        }
    }

    pub fn ratio(self, scale: f64) -> Reading {
        Ok(self.sum()?.over(Figure::exact(self.denominator))?.times(scale))
    }
}

impl AddAssign for Ratio {
    fn add_assign(&mut self, other: Self) {
        self.numerator += other.numerator;
        self.denominator += other.denominator;
        self.counted += other.counted;
        self.missing += other.missing;
        self.estimated |= other.estimated;
    }
}

/// One series of the counter table, summed over the parts of a group.
#[derive(Clone, Copy, Debug, Default)]
pub struct SeriesSum {
    /// The numerator is the sum of the parts' rates.
    per_second: Ratio,
    amount: f64,
}

impl SeriesSum {
    /// `rate` is None for a part that has no reading.
    pub(super) fn of_part(rate: Option<Rate>, is_estimate: bool) -> Self {
        let per_second = Ratio::of(rate.and_then(Rate::per_second).map(|rate| (rate, 0.0)), is_estimate);
        Self { per_second, amount: rate.map_or(0.0, Rate::amount) }
    }
}

/// The sums over a group of CPUs, from which every metric is computed.
#[derive(Clone, Debug, Default)]
pub struct Usage {
    /// None for a group that is not a part of the tree.
    pub level: Option<Level>,
    pub online: u32,
    /// Busy seconds over seconds.
    pub busy: Ratio,
    /// Cycles over seconds.
    pub average_hz: Ratio,
    /// Cycles over busy seconds.
    pub busy_hz: Ratio,
    /// Instructions over cycles.
    pub ipc: Ratio,
    /// For each C-state, its seconds over seconds.
    pub cstates: Vec<Ratio>,
    /// TSC counts over seconds.
    pub tsc_hz: Ratio,
    pub(super) series: Vec<(Series, SeriesSum)>,
    /// Set where a sensor could exist. It is not summed.
    pub celsius: Option<Reading>,
    /// Set for a socket whose firmware was asked.
    pub limits: Option<SocketLimits>,
    /// In bytes per second. Set for a socket, and for the machine if all its sockets have one.
    pub dram_peak: Option<Figure>,
}

impl Usage {
    pub fn of_cpu(delta: &CpuDelta, cstates: usize) -> Self {
        let (clock, busy) = (delta.clock, delta.busy_seconds());
        let (average_hz, busy_hz) = if clock.tsc > 0.0 {
            let busy_seconds = clock.seconds * clock.mperf / clock.tsc;
            (Ratio::of(Some((clock.aperf, clock.seconds)), false), Ratio::of(Some((clock.aperf, busy_seconds)), false))
        } else {
            let known = delta.cpufreq.per_second().zip(busy);
            let average = known.map(|(hz, (busy, seconds))| (hz * busy, seconds));
            let while_busy = known.map(|(hz, (busy, _))| (hz * busy.max(IDLE_WEIGHT), busy.max(IDLE_WEIGHT)));
            (Ratio::of(average, true), Ratio::of(while_busy, true))
        };
        // A sleep is accounted all at once when it ends, so a part of it can belong to the interval before.
        let excess = (delta.states.iter().sum::<f64>() / delta.idle_seconds).max(1.0);
        let state = |index| {
            let fraction = delta.states.get(index).map(|seconds| (seconds / excess, delta.idle_seconds));
            Ratio::of(fraction, delta.idle_estimated)
        };
        Self {
            online: 1,
            busy: Ratio::of(busy, false),
            average_hz,
            busy_hz,
            ipc: Ratio::of(clock.counted_instructions(), false),
            tsc_hz: Ratio::of((clock.tsc > 0.0).then_some((clock.tsc, clock.seconds)), false),
            cstates: (0..cstates).map(state).collect(),
            ..Self::default()
        }
    }

    /// In the counter's unit.
    pub fn per_second(&self, counter: Counter) -> Reading {
        self.sum_of(counter.into())?.per_second.sum()
    }

    /// The gain over all intervals, in the counter's unit.
    pub fn amount(&self, series: Series) -> Reading {
        let sum = self.sum_of(series)?;
        Ok(Figure { value: sum.amount, ..sum.per_second.sum()? })
    }

    /// One counter's rate as a percentage of another's.
    pub fn percent(&self, part: Counter, whole: Counter) -> Reading {
        let (part, whole) = (self.per_second(part)?, self.per_second(whole)?);
        let share = part.times(100.0).over(whole).or(Err(Missing::NotMeasured))?;
        Ok(Figure { value: share.value.min(100.0), ..share })
    }

    /// The mean latency of a miss. Up to Zen 3 it is counted in core clocks, and so depends on the measured clock.
    pub fn l3_miss_seconds(&self) -> Reading {
        let from_cycles = |_| {
            Ok(Figure { estimated: true, ..self.per_second(Counter::L3MissCycles)?.over(self.busy_hz.ratio(1.0)?)? })
        };
        self.per_second(Counter::L3MissTime).or_else(from_cycles)?.over(self.per_second(Counter::L3TimedMisses)?)
    }

    /// One of a socket's limits.
    pub fn limit(&self, pick: fn(&SocketLimits) -> Option<u32>) -> Reading {
        let absent = if self.level == Some(Level::Socket) { Missing::NotMeasured } else { Missing::NotApplicable };
        self.limits.as_ref().and_then(pick).map(|value| Figure::exact(value.into())).ok_or(absent)
    }

    pub fn dram_peak(&self) -> Reading {
        let absent = if self.covers(Counter::DramBytes) { Missing::NotMeasured } else { Missing::NotApplicable };
        self.dram_peak.ok_or(absent)
    }

    /// Whether the group is made of whole parts of the counter's level.
    pub fn covers(&self, counter: Counter) -> bool {
        self.level.unwrap_or(Level::Cpu) <= counter.definition().level
    }

    fn sum_of(&self, series: Series) -> Result<SeriesSum, Missing> {
        let absent = if self.covers(series.counter) { Missing::NotMeasured } else { Missing::NotApplicable };
        self.series.iter().find(|(own, _)| *own == series).map(|(_, sum)| *sum).ok_or(absent)
    }
}

impl AddAssign<&Self> for Usage {
    fn add_assign(&mut self, other: &Self) {
        self.online += other.online;
        self.busy += other.busy;
        self.average_hz += other.average_hz;
        self.busy_hz += other.busy_hz;
        self.ipc += other.ipc;
        self.tsc_hz += other.tsc_hz;
        for &(series, more) in &other.series {
            match self.series.iter_mut().find(|(own, _)| *own == series) {
                Some((_, sum)) => {
                    sum.per_second += more.per_second;
                    sum.amount += more.amount;
                }
                None => self.series.push((series, more)),
            }
        }
        self.cstates.resize(other.cstates.len().max(self.cstates.len()), Ratio::default());
        for (sum, state) in self.cstates.iter_mut().zip(&other.cstates) {
            *sum += *state;
        }
    }
}
