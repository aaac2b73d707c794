//! The sums behind the figures of any group of CPUs. Counters are added first and divided afterwards:
//! a mean of each CPU's MHz would give the idle ones too much weight.

use std::ops::AddAssign;

use super::delta::CpuDelta;
use super::reading::{Figure, Missing, Reading};

/// Gives an idle CPU's cpufreq figure a voice when no busy one is there to drown it.
const IDLE_WEIGHT: f64 = 1e-6;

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

    pub fn of_amount(amount: Option<f64>) -> Self {
        Self::of(amount.map(|amount| (amount, 0.0)), false)
    }

    pub fn sum(self) -> Reading {
        match self {
            Self { counted: 0, missing: 0, .. } => Err(Missing::NotApplicable),
            Self { counted: 0, .. } => Err(Missing::NotMeasured),
            _ => Ok(Figure { value: self.numerator, estimated: self.estimated || self.missing > 0 }),
        }
    }

    pub fn ratio(self, scale: f64) -> Reading {
        let sum = self.sum().map_err(|_| Missing::NotMeasured)?;
        if self.denominator > 0.0 {
            Ok(Figure { value: sum.value / self.denominator * scale, ..sum })
        } else {
            Err(Missing::NeverBusy)
        }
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

#[derive(Clone, Debug, Default)]
pub struct Usage {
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
    pub core_watts: Ratio,
    /// Set from the socket upwards only.
    pub socket_watts: Option<Ratio>,
    /// Set where a sensor could exist. It is not summed.
    pub celsius: Option<Reading>,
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
        // A sleep is booked whole when it ends, so a little of it can belong to the time before.
        let overbooked = (delta.states.iter().sum::<f64>() / delta.idle_seconds).max(1.0);
        let state = |index| {
            let fraction = delta.states.get(index).map(|seconds| (seconds / overbooked, delta.idle_seconds));
            Ratio::of(fraction, delta.idle_estimated)
        };
        Self {
            online: 1,
            busy: Ratio::of(busy, false),
            average_hz,
            busy_hz,
            ipc: Ratio::of(clock.counted_instructions(), false),
            cstates: (0..cstates).map(state).collect(),
            ..Self::default()
        }
    }
}

impl AddAssign<&Self> for Usage {
    fn add_assign(&mut self, other: &Self) {
        self.online += other.online;
        self.busy += other.busy;
        self.average_hz += other.average_hz;
        self.busy_hz += other.busy_hz;
        self.ipc += other.ipc;
        self.core_watts += other.core_watts;
        if let Some(watts) = other.socket_watts {
            *self.socket_watts.get_or_insert_default() += watts;
        }
        self.cstates.resize(other.cstates.len().max(self.cstates.len()), Ratio::default());
        for (sum, state) in self.cstates.iter_mut().zip(&other.cstates) {
            *sum += *state;
        }
    }
}
