//! What the counters of all CPUs gained: one delta for every row of the counter table.

use std::collections::{BTreeMap, BTreeSet};

use super::delta::{CpuDelta, Rate, SLACK_SECONDS, clock_delta, cpu_pairs, interval_between, seconds};
use crate::ids::CpuId;
use crate::sample::{Counter, CounterDefinition, CounterValue, CpuSample, Energy, Sample, Series, Stamp, value_on};

/// The gains over any number of intervals.
#[derive(Clone, Default)]
pub struct CounterDeltas {
    pub cpus: BTreeMap<CpuId, CpuDelta>,
    /// In the counter's unit, and indexed by CPU number. A series that never gained anything valid is absent.
    pub series: BTreeMap<Series, Vec<Rate>>,
    /// The gains of which some part is an estimate.
    pub estimated: BTreeSet<(Series, CpuId)>,
}

impl CounterDeltas {
    pub fn add(&mut self, before: &Sample, after: &Sample) {
        let Some(interval) = interval_between(before, after) else { return };
        for (earlier, later) in cpu_pairs(before, after) {
            self.cpus.entry(later.cpu).or_default().add(earlier, later, interval);
            let energies = [
                (Counter::CoreEnergy, earlier.core_energy.zip(later.core_energy)),
                (Counter::SocketEnergy, earlier.socket_energy.zip(later.socket_energy)),
            ];
            for (counter, readings) in energies {
                let raw = |energy: Energy| (energy.stamp, energy.microjoules);
                let gain = readings.and_then(|(before, after)| gain(counter.definition(), raw(before), raw(after)));
                self.add_gains(counter.into(), gain.map(|gain| (later.cpu, gain)));
            }
        }
        for (series, values) in after.counts.iter() {
            let definition = series.counter.definition();
            let earlier_values = before.counts.of(series);
            let gains = values.iter().filter_map(|later| {
                let earlier = value_on(earlier_values, later.cpu)?;
                Some((later.cpu, gain(definition, (earlier.stamp, earlier.value), (later.stamp, later.value))?))
            });
            self.add_gains(series, gains);
            let is_estimate = |later: &&CounterValue| {
                later.estimates > 0
                    && value_on(earlier_values, later.cpu).is_some_and(|earlier| earlier.estimates != later.estimates)
            };
            self.estimated.extend(values.iter().filter(is_estimate).map(|later| (series, later.cpu)));
        }
    }

    fn add_gains(&mut self, series: Series, gains: impl IntoIterator<Item = (CpuId, (f64, f64))>) {
        let mut gains = gains.into_iter().peekable();
        if gains.peek().is_some() {
            let rates = self.series.entry(series).or_default();
            for (CpuId(cpu), (amount, seconds)) in gains {
                rates.resize(rates.len().max(cpu as usize + 1), Rate::default());
                rates[cpu as usize].add(amount, seconds);
            }
        }
    }
}

/// The gain in the counter's unit, and the seconds that it took. None after a reset, and for an impossible rate.
pub(super) fn gain(definition: &CounterDefinition, before: (Stamp, u64), after: (Stamp, u64)) -> Option<(f64, f64)> {
    let seconds = seconds(before.0, after.0)?;
    let mask = u64::MAX >> (64 - definition.bits);
    let counts = match after.1.wrapping_sub(before.1) & mask {
        counts if counts <= mask / 2 => counts,
        _ if definition.may_fall => 0,
        _ => return None,
    };
    let amount = counts as f64 * definition.unit;
    (amount <= definition.max_rate * (seconds + SLACK_SECONDS)).then_some((amount, seconds))
}

/// Whether some counter of a CPU or a socket has come, gone or restarted between two samples. If not, sums stay exact
/// when one of the two is dropped.
pub fn has_reset(before: &Sample, after: &Sample) -> bool {
    fn continues<T: Copy>(before: Option<T>, after: Option<T>, has_gain: impl Fn(T, T) -> bool) -> bool {
        before.zip(after).map_or(before.is_none() && after.is_none(), |(before, after)| has_gain(before, after))
    }
    let energy_continues = |counter: Counter, before: Option<Energy>, after: Option<Energy>| {
        continues(before, after, |from, to| {
            gain(counter.definition(), (from.stamp, from.microjoules), (to.stamp, to.microjoules)).is_some()
        })
    };
    let cpu_continues = |(from, to): (&CpuSample, &CpuSample)| {
        continues(from.clock, to.clock, |from, to| clock_delta(&from, &to).is_some())
            && energy_continues(Counter::CoreEnergy, from.core_energy, to.core_energy)
            && energy_continues(Counter::SocketEnergy, from.socket_energy, to.socket_energy)
    };
    let series_continues = |(series, later): (Series, &[CounterValue])| {
        let definition = series.counter.definition();
        let earlier = before.counts.of(series);
        let has_gain = |(from, to): (&CounterValue, &CounterValue)| {
            from.cpu == to.cpu && gain(definition, (from.stamp, from.value), (to.stamp, to.value)).is_some()
        };
        earlier.len() == later.len() && earlier.iter().zip(later).all(has_gain)
    };
    before.topology.online() != after.topology.online()
        || before.counts.iter().count() != after.counts.iter().count()
        || !cpu_pairs(before, after).all(cpu_continues)
        || !after.counts.iter().all(series_continues)
}

/// Running totals of every series on every CPU. They never fall, and a CPU that goes offline keeps its own.
#[derive(Clone, Debug, Default)]
pub struct Totals(BTreeMap<Series, BTreeMap<CpuId, f64>>);

impl Totals {
    pub fn add(&mut self, before: &Sample, after: &Sample) {
        let mut deltas = CounterDeltas::default();
        deltas.add(before, after);
        let mut add = |series, cpu, gain: f64| *self.0.entry(series).or_default().entry(cpu).or_default() += gain;
        for (&cpu, delta) in &deltas.cpus {
            delta.derived().for_each(|(series, gain)| add(series, cpu, gain));
        }
        for (&series, rates) in &deltas.series {
            let counted = (0..).zip(rates).filter(|(_, rate)| rate.per_second().is_some());
            counted.for_each(|(cpu, rate)| add(series, CpuId(cpu), rate.amount()));
        }
    }

    /// None until one of the CPUs has counted something.
    pub fn sum(&self, series: Series, cpus: &[CpuId]) -> Option<f64> {
        let totals = self.0.get(&series)?;
        cpus.iter().filter_map(|cpu| totals.get(cpu)).copied().reduce(|sum, total| sum + total)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_row_decides_what_is_a_wrap_a_correction_a_reset_or_impossible() {
        let over_a_second = |counter: Counter, before, after| {
            let later = Stamp { at_ns: 1_000_000_000, epoch: 0 };
            gain(counter.definition(), (Stamp::default(), before), (later, after)).map(|(amount, _)| amount)
        };
        assert_eq!(over_a_second(Counter::Irqs, 0xffff_fffe, 3), Some(5.0));
        assert_eq!(over_a_second(Counter::Irqs, 1000, 3), None);
        assert_eq!(over_a_second(Counter::IowaitTime, 500, 490), Some(0.0));
        assert_eq!(over_a_second(Counter::UserTime, 500, 490), None);
        assert_eq!(over_a_second(Counter::UserTime, 500, 550), Some(0.5));
        assert_eq!(over_a_second(Counter::SocketEnergy, 0, 3_000_000_000), None);
    }
}
