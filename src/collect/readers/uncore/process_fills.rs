//! The fills from DRAM of some processes, counted on their busiest threads.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use super::events::GenerationEvents;
use super::scaled::{encode, find_pmus, starvation};
use crate::collect::access::{GroupValues, SourceError, ThreadCounterGroup, explain_perf_error};
use crate::collect::process::unusable_proc;
use crate::collect::reader::{ReadContext, Reader};
use crate::collect::request::{CounterChoice, DataKind};
use crate::ids::{Pid, Tid};
use crate::sample::{MetricSources, ProcessFills, Sample, SourceStatus};

const MAX_THREADS: usize = 256;

#[derive(Default)]
pub struct ProcessFillsReader(Option<Result<CountedThreads, SourceError>>);

struct CountedThreads {
    group: Box<dyn ThreadCounterGroup>,
    is_estimate: bool,
    /// The CPU time of every thread of the processes at the last read.
    cpu_ms: HashMap<Tid, u64>,
    readings: HashMap<Tid, GroupValues>,
    totals: BTreeMap<Pid, ProcessFills>,
    failure: Option<SourceError>,
}

impl Reader for ProcessFillsReader {
    fn read(&mut self, context: &ReadContext<'_>, sample: &mut Sample) {
        let mut pids = context.request.count_fills.clone();
        if context.wants(DataKind::Fills) && context.options.counters == CounterChoice::All {
            pids.extend(&context.request.focus);
        }
        if pids.is_empty() {
            self.0 = None;
        } else if sample.system.fills.is_none()
            && let Ok(threads) = self.0.get_or_insert_with(|| CountedThreads::open(context))
        {
            threads.read(&pids, sample, context);
            sample.system.fills = Some(Arc::new(threads.totals.clone()));
        }
    }

    fn report_status(&self, _: &ReadContext<'_>, sources: &mut MetricSources) {
        match &self.0 {
            Some(Err(error) | Ok(CountedThreads { failure: Some(error), .. })) => {
                sources.fills = error.status(sources.fills.used.as_deref())
            }
            Some(Ok(_)) if sources.fills.used.is_none() => sources.fills = SourceStatus::using("perf"),
            _ => {}
        }
    }
}

impl CountedThreads {
    fn open(context: &ReadContext<'_>) -> Result<Self, SourceError> {
        let set = &GenerationEvents::for_host(context)?.fills;
        let access = context.access.filter(|_| context.options.counters > CounterChoice::Basic);
        let access = access.ok_or_else(|| SourceError::new("it is not counted", Some("leave out --counters basic")))?;
        unusable_proc().map_or(Ok(()), |reason| Err(SourceError::new(reason, None)))?;
        find_pmus(set, context)?;
        let group = access.thread_perf(encode(set, set.pmu, context)?.into_iter().map(|(event, _)| event).collect());
        let (cpu_ms, readings, totals) = Default::default();
        Ok(Self { group, is_estimate: set.is_estimate, cpu_ms, readings, totals, failure: None })
    }

    fn read(&mut self, pids: &BTreeSet<Pid>, sample: &Sample, context: &ReadContext<'_>) {
        let processes = pids.iter().filter_map(|&pid| sample.process(pid));
        let mut threads =
            Vec::from_iter(processes.flat_map(|it| it.threads().iter().map(|thread| (it.id.pid, thread))));
        let gain = |tid, cpu_ms: u64| cpu_ms.saturating_sub(self.cpu_ms.get(&tid).copied().unwrap_or(0));
        // A thread keeps its counters unless another is twice as busy, because a new one has no gain for an interval.
        threads.sort_by_cached_key(|(_, it)| {
            let is_counted = self.readings.contains_key(&it.tid);
            Reverse((gain(it.tid, it.cpu_ms) << u8::from(is_counted), is_counted))
        });
        let (counted, others) = threads.split_at(MAX_THREADS.min(threads.len()));
        let partial =
            BTreeSet::from_iter(others.iter().filter(|(_, it)| gain(it.tid, it.cpu_ms) > 0).map(|(pid, _)| pid));
        self.cpu_ms = threads.iter().map(|(_, thread)| (thread.tid, thread.cpu_ms)).collect();

        let earlier = std::mem::take(&mut self.readings);
        self.totals.retain(|pid, _| counted.iter().any(|(own, _)| own == pid));
        self.failure = None;
        let results = self.group.read(&Vec::from_iter(counted.iter().map(|(_, thread)| thread.tid)));
        for ((pid, thread), result) in counted.iter().zip(results) {
            let now = match result {
                Ok(now) => now,
                Err(error) if error.raw_os_error() == Some(libc::ESRCH) => continue,
                Err(error) => {
                    self.failure = Some(explain_perf_error(&error, context.sysfs));
                    continue;
                }
            };
            let before =
                earlier.get(&thread.tid).filter(|before| before.stamp.epoch == now.stamp.epoch).unwrap_or(&now);
            self.failure = starvation(before, &now).or(self.failure.take());
            let total = self.totals.entry(*pid).or_default();
            if let ([local, remote], [earlier_local, earlier_remote]) = (&now.values[..], &before.values[..])
                && !now.has_barely_counted_since(before)
            {
                let remote = remote.wrapping_sub(*earlier_remote);
                total.all = total.all.wrapping_add(local.wrapping_sub(*earlier_local)).wrapping_add(remote);
                total.remote = total.remote.wrapping_add(remote);
            }
            total.is_estimate |= self.is_estimate || now.waiting_ns > before.waiting_ns || partial.contains(pid);
            self.readings.insert(thread.tid, now);
        }
    }
}
