//! The figures between two sweeps, for each CPU and for the machine.

use std::ops::AddAssign;

use super::delta::{CpuDelta, Rate, seconds_between, wrapping_gain};
use super::usage::{Ratio, Usage};
use crate::ids::CpuId;
use crate::sample::{CpuEvents, CpuSample, Sweep};

/// A CPU's, or the sum of all. Energy is on the CPU that was asked on behalf of its core or its socket.
#[derive(Clone, Debug, Default)]
pub struct SweepFigures {
    pub usage: Usage,
    pub tsc_hz: Ratio,
    pub irqs: Option<u64>,
    pub idle_entries: Vec<u64>,
    pub core: Option<PowerUse>,
    pub socket: Option<PowerUse>,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct PowerUse {
    pub watts: f64,
    pub joules: f64,
}

impl SweepFigures {
    /// One for each CPU that is in both sweeps, rising.
    pub fn between(before: &Sweep, after: &Sweep, cstates: usize) -> Vec<(CpuId, Self)> {
        let interval = seconds_between(before.at_ns, after.at_ns).unwrap_or(0.0);
        let of_cpu = |(later, events): &(CpuSample, CpuEvents)| {
            let index = before.cpus.binary_search_by_key(&later.cpu, |(sample, _)| sample.cpu).ok()?;
            let (mut delta, (earlier, earlier_events)) = (CpuDelta::default(), &before.cpus[index]);
            delta.add(earlier, later, interval);
            Some((later.cpu, Self::of(&delta, earlier_events, events, cstates)))
        };
        after.cpus.iter().filter_map(of_cpu).collect()
    }

    fn of(delta: &CpuDelta, before: &CpuEvents, after: &CpuEvents, cstates: usize) -> Self {
        let draw = |joules: Rate| joules.per_second().map(|watts| PowerUse { watts, joules: joules.amount() });
        // The sum falls when a driver gives its interrupts up.
        let irqs = before.irqs.zip(after.irqs).and_then(|(before, after)| wrapping_gain(before, after));
        let entries = before.idle_entries.iter().flatten().zip(after.idle_entries.iter().flatten());
        Self {
            usage: Usage::of_cpu(delta, cstates),
            tsc_hz: Ratio::of(Some((delta.clock.tsc, delta.clock.seconds)).filter(|&(tsc, _)| tsc > 0.0), false),
            irqs: irqs.map(u64::from),
            idle_entries: entries.map_while(|(before, after)| after.checked_sub(*before)).collect(),
            core: draw(delta.core_joules),
            socket: draw(delta.socket_joules),
        }
    }
}

impl AddAssign<&Self> for SweepFigures {
    fn add_assign(&mut self, other: &Self) {
        self.usage += &other.usage;
        self.tsc_hz += other.tsc_hz;
        self.irqs = other.irqs.map(|irqs| irqs + self.irqs.unwrap_or(0)).or(self.irqs);
        self.idle_entries.resize(other.idle_entries.len().max(self.idle_entries.len()), 0);
        self.idle_entries
            .iter_mut()
            .zip(&other.idle_entries)
            .for_each(|(sum, entries)| *sum = sum.saturating_add(*entries));
        for (sum, draw) in [(&mut self.core, other.core), (&mut self.socket, other.socket)] {
            if let Some(PowerUse { watts, joules }) = draw {
                let sum = sum.get_or_insert_default();
                (sum.watts, sum.joules) = (sum.watts + watts, sum.joules + joules);
            }
        }
    }
}
