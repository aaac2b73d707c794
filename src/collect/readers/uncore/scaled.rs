//! Counts a set of events, scales each group by its running time, and adds up the groups of each part.

use std::collections::BTreeMap;

use super::events::{EventRow, EventSet};
use crate::collect::access::{GroupValues, HardwareCounterGroup, PMU_DIR, PerfEvent, SourceError};
use crate::collect::reader::ReadContext;
use crate::ids::{CpuId, CpuSet};
use crate::sample::{Counter, CounterValue, CounterValues, SourceStatus, Stamp};
use crate::sys::clock::now_ns;
use crate::topology::{Level, Topology};

/// Groups take turns every few milliseconds, so one that has waited this long has no chance.
const STARVED_NS: u64 = 250_000_000;

/// Set if a group has been kept off the hardware counters between two readings.
pub fn starvation(before: &GroupValues, now: &GroupValues) -> Option<SourceError> {
    let is_starved =
        now.has_barely_counted_since(before) && now.waiting_ns.saturating_sub(before.waiting_ns) > STARVED_NS;
    is_starved.then(|| SourceError::new("other users of perf hold the counters", Some("stop them")))
}

/// The running totals of one part. They are kept on its first CPU, whichever CPU reads them.
#[derive(Default)]
pub struct PartTotals {
    values: BTreeMap<Counter, u64>,
    stamp: Stamp,
    estimates: u64,
}

/// Units per nanosecond in one interval.
#[derive(Default)]
pub struct IntervalRates {
    pub rates: BTreeMap<Counter, f64>,
    pub is_estimate: bool,
    /// Some events have no gain for this interval, so it must not be used.
    pub has_gap: bool,
}

impl PartTotals {
    pub fn add(&mut self, interval: &IntervalRates, at_ns: u64, cpu: CpuId, counts: &mut CounterValues) {
        let elapsed_ns = at_ns.saturating_sub(self.stamp.at_ns) as f64;
        let has_gap = interval.has_gap || self.values.is_empty();
        self.stamp = Stamp { at_ns, epoch: if has_gap { at_ns } else { self.stamp.epoch } };
        self.estimates += u64::from(interval.is_estimate);
        for (&counter, rate) in &interval.rates {
            let value = self.values.entry(counter).or_default();
            *value = value.wrapping_add(if has_gap { 0 } else { (rate * elapsed_ns).round() as u64 });
            counts.push(
                counter.into(),
                CounterValue { cpu, stamp: self.stamp, value: *value, estimates: self.estimates },
            );
        }
    }
}

pub struct ScaledCounters {
    set: &'static EventSet,
    groups: Vec<EventGroup>,
    /// The parts that have a unit which only a skipped CPU can read.
    skipped_parts: CpuSet,
    totals: BTreeMap<CpuId, PartTotals>,
    /// Why the last read gave no figure for some part.
    failure: Option<SourceError>,
}

/// The same events on each unit of one PMU.
struct EventGroup {
    counters: Box<dyn HardwareCounterGroup>,
    rows: Vec<EventRow>,
    /// For each unit, the CPU that reads it, its part's first CPU, and its last reading.
    readers: Vec<CpuId>,
    units: Vec<(CpuId, Option<GroupValues>)>,
}

/// Each event of a set as one PMU encodes it, with its row.
pub fn encode(set: &EventSet, pmu: &str, context: &ReadContext<'_>) -> Result<Vec<(PerfEvent, EventRow)>, SourceError> {
    let events = set
        .rows
        .iter()
        .flat_map(|&row| row.terms().map(move |terms| Some((PerfEvent::encode(context.sysfs, pmu, &terms)?, row))));
    let too_old =
        || SourceError::new(format!("this kernel's {pmu} does not know this processor"), Some("use a newer kernel"));
    events.collect::<Option<_>>().ok_or_else(too_old)
}

/// The names of the set's PMUs, of which there is at least one.
pub fn find_pmus(set: &EventSet, context: &ReadContext<'_>) -> Result<Vec<String>, SourceError> {
    let mut pmus = context.sysfs.list(PMU_DIR);
    pmus.retain(|name| name == set.pmu || (set.pmu.ends_with('_') && name.starts_with(set.pmu)));
    let remedy = match (set.pmu, context.topology.processor().is_virtual()) {
        _ if !pmus.is_empty() => return Ok(pmus),
        ("cpu", true) => "run on the host, or give this guest a PMU",
        ("cpu", false) => "use a newer kernel",
        ("amd_umc_", _) => "use Linux 6.7 or later",
        (_, true) => "run on the host, after modprobe amd_uncore",
        (_, false) => "run modprobe amd_uncore",
    };
    Err(SourceError::new(format!("perf has no {} PMU", set.pmu.trim_end_matches('_')), Some(remedy)))
}

/// Newer kernels give each package one reader, which sees only its own die.
fn check_dies(cpumask: &CpuSet, pmu: &str, topology: &Topology) -> Result<(), SourceError> {
    let read = topology.numbers_of(Level::Ccd, cpumask).len();
    let all = topology.count(Level::Ccd);
    if read == all {
        return Ok(());
    }
    let has_offline_die = topology.numbers_of(Level::Ccd, topology.online()).len() < all;
    let remedy = if has_offline_die { "bring a CPU of each die online" } else { "use one that reads all, such as 6.1" };
    Err(SourceError::new(format!("this kernel's {pmu} reads only {read} of {all} dies"), Some(remedy)))
}

impl ScaledCounters {
    pub fn open(set: &'static EventSet, context: &ReadContext<'_>) -> Result<Self, SourceError> {
        let ReadContext { topology, options, sysfs, .. } = context;
        let level =
            set.rows.first().and_then(|row| row.counters.first()).map_or(Level::Cpu, |it| it.definition().level);
        let part_of = |cpu| topology.cpus_of(topology.containing(cpu, level)?).first();
        let (mut groups, mut skipped_parts) = (Vec::new(), CpuSet::default());
        for pmu in find_pmus(set, context)? {
            // The kernel redirects an event on any other CPU to these, so it would count twice.
            let cpumask = match level {
                Level::Cpu => topology.online().clone(),
                _ => sysfs.parse(&format!("{PMU_DIR}/{pmu}/cpumask")).unwrap_or_default(),
            };
            if set.is_per_die {
                check_dies(&cpumask, &pmu, topology)?;
            }
            skipped_parts = &skipped_parts | &(&cpumask & &options.skipped).iter().filter_map(part_of).collect();
            let units =
                Vec::from_iter((&cpumask - &options.skipped).iter().filter_map(|cpu| Some((cpu, part_of(cpu)?))));
            for chunk in encode(set, &pmu, context)?.chunks(set.group_size) {
                let (events, rows) = chunk.iter().copied().unzip();
                let (readers, units) = units.iter().map(|&(cpu, part)| (cpu, (part, None))).unzip();
                groups.push(EventGroup { counters: context.perf(Ok(events))?, rows, readers, units });
            }
        }
        let mut counters = Self { set, groups, skipped_parts, totals: BTreeMap::new(), failure: None };
        // A group opens at its first read.
        counters.read(context, &mut CounterValues::default());
        if counters.totals.is_empty() {
            return Err(counters
                .limitation()
                .unwrap_or_else(|| SourceError::new(format!("no CPU reads {}", set.pmu), None)));
        }
        Ok(counters)
    }

    /// All groups are scaled to one common interval, so that the time between their reads does not matter.
    pub fn read(&mut self, context: &ReadContext<'_>, counts: &mut CounterValues) {
        let (at_ns, mut failed) = (now_ns(), self.skipped_parts.clone());
        let mut parts: BTreeMap<CpuId, IntervalRates> = BTreeMap::new();
        self.failure = None;
        for EventGroup { counters, rows, readers, units } in &mut self.groups {
            for (result, (part, last)) in counters.read(readers).into_iter().zip(units) {
                let before = last.take();
                let interval = parts.entry(*part).or_default();
                match result {
                    Ok(now) => {
                        interval.is_estimate |= self.set.is_estimate;
                        let before =
                            before.as_ref().filter(|before| before.stamp.epoch == now.stamp.epoch).unwrap_or(&now);
                        interval.add(rows, before, &now);
                        self.failure = starvation(before, &now).or(self.failure.take());
                        *last = Some(now);
                    }
                    Err(error) => {
                        self.failure = Some(counters.explain(&error, context.sysfs));
                        failed = &failed | &CpuSet::single(*part);
                    }
                }
            }
        }
        for (part, interval) in parts.into_iter().filter(|&(part, _)| !failed.contains(part)) {
            self.totals.entry(part).or_default().add(&interval, at_ns, part, counts);
        }
    }

    fn limitation(&self) -> Option<SourceError> {
        let skipped = || SourceError::skipped_cpus("some counters can be read only on skipped CPUs");
        self.failure.clone().or_else(|| (!self.skipped_parts.is_empty()).then(skipped))
    }

    pub fn status(&self) -> SourceStatus {
        let name = if self.set.pmu == "cpu" { "perf" } else { self.set.pmu.trim_end_matches('_') };
        self.limitation().map_or_else(|| SourceStatus::using(name), |error| error.status(Some(name)))
    }
}

impl IntervalRates {
    fn add(&mut self, rows: &[EventRow], before: &GroupValues, now: &GroupValues) {
        let running_ns = now.stamp.at_ns.saturating_sub(before.stamp.at_ns);
        let waiting_ns = now.waiting_ns.saturating_sub(before.waiting_ns);
        self.has_gap |= running_ns == 0 || now.has_barely_counted_since(before);
        self.is_estimate |= waiting_ns > running_ns / 1000;
        for (row, (from, to)) in rows.iter().zip(before.values.iter().zip(&now.values)) {
            let rate = to.wrapping_sub(*from) as f64 * row.weight as f64 / running_ns.max(1) as f64;
            row.counters.iter().for_each(|&counter| *self.rates.entry(counter).or_default() += rate);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_group_that_counted_for_a_moment_gives_no_rate_and_says_why() {
        let verdict = |running_ms: u64| {
            let (at_ns, waiting_ns) = (running_ms * 1_000_000, (1000 - running_ms) * 1_000_000);
            let before = GroupValues { stamp: Stamp::default(), values: Vec::new(), waiting_ns: 0 };
            let now = GroupValues { stamp: Stamp { at_ns, epoch: 0 }, values: Vec::new(), waiting_ns };
            let mut interval = IntervalRates::default();
            interval.add(&[], &before, &now);
            (interval.has_gap, starvation(&before, &now).is_some())
        };
        assert_eq!([0, 5, 20, 1000].map(verdict), [(true, true), (true, true), (false, false), (false, false)]);
    }
}
