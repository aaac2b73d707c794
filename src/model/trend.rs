//! The recent history of every CPU's load, at one byte for each CPU and interval, and of DRAM traffic.

use std::sync::Arc;

use super::counters::gain;
use super::delta::{CpuDelta, cpu_pairs, interval_between};
use crate::ids::{CpuId, CpuSet};
use crate::sample::{Counter, CounterValue, Sample, value_on};

const UNKNOWN: u8 = u8::MAX;

/// The load of one interval.
#[derive(Debug, Default)]
pub struct CpuLoads {
    /// Each CPU's Busy%. It is laid out by CPU number, gaps included, so that a run is a slice.
    percents: Vec<u8>,
    /// Bytes per second, on one CPU of each socket.
    dram: Vec<(CpuId, f64)>,
}

impl CpuLoads {
    pub fn between(before: &Sample, after: &Sample) -> Self {
        let mut percents = Vec::new();
        let Some(interval) = interval_between(before, after) else { return Self::default() };
        for (earlier, later) in cpu_pairs(before, after) {
            let mut delta = CpuDelta::default();
            delta.add(earlier, later, interval);
            percents.resize(later.cpu.0 as usize, UNKNOWN);
            percents
                .push(delta.busy_seconds().map_or(UNKNOWN, |(busy, seconds)| (busy / seconds * 100.0).round() as u8));
        }
        let rate = |later: &CounterValue| {
            let earlier = value_on(before.counts.of(Counter::DramBytes.into()), later.cpu)?;
            let (bytes, seconds) =
                gain(Counter::DramBytes.definition(), (earlier.stamp, earlier.value), (later.stamp, later.value))?;
            Some((later.cpu, bytes / seconds))
        };
        Self { percents, dram: after.counts.of(Counter::DramBytes.into()).iter().filter_map(rate).collect() }
    }

    pub fn mean(&self, cpus: &CpuSet) -> Option<f64> {
        let within = |number: u32| (number as usize).min(self.percents.len());
        let percents = cpus.runs().flat_map(|run| &self.percents[within(run.start)..within(run.end)]);
        let known = percents.filter(|&&percent| percent != UNKNOWN);
        let (sum, count) =
            known.fold((0, 0), |(sum, count): (u32, u32), &percent| (sum + u32::from(percent), count + 1));
        (count > 0).then(|| f64::from(sum) / f64::from(count))
    }
}

/// Oldest first.
#[derive(Clone, Debug, Default)]
pub struct LoadHistory(pub Vec<Arc<CpuLoads>>);

impl LoadHistory {
    /// More than any graph is wide.
    pub const LENGTH: usize = 120;

    /// The mean Busy% of some CPUs in each of the last intervals, with None for those before the first.
    pub fn of(&self, cpus: &CpuSet, intervals: usize) -> Vec<Option<f64>> {
        self.last(intervals, |load| load.mean(cpus))
    }

    /// The same for the DRAM traffic of the socket that has these CPUs, in bytes per second.
    pub fn dram_of(&self, cpus: &CpuSet, intervals: usize) -> Vec<Option<f64>> {
        self.last(intervals, |load| load.dram.iter().find(|&&(cpu, _)| cpus.contains(cpu)).map(|&(_, rate)| rate))
    }

    fn last(&self, intervals: usize, value: impl Fn(&CpuLoads) -> Option<f64>) -> Vec<Option<f64>> {
        let known = self.0[self.0.len().saturating_sub(intervals)..].iter().map(|load| value(load));
        std::iter::repeat_n(None, intervals - known.len()).chain(known).collect()
    }
}
