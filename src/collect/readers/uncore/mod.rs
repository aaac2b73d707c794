//! L3 misses, memory traffic, fills and limits. Their counters are open only while a request names them.

mod core_counters;
mod events;
mod hsmp;
mod process_fills;
mod scaled;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::sync::Arc;

pub use self::core_counters::CoreCounters;
use self::events::{EventSet, GenerationEvents};
use self::hsmp::HsmpReader;
pub use self::process_fills::ProcessFillsReader;
use self::scaled::{IntervalRates, PartTotals, ScaledCounters};
use crate::collect::access::SourceError;
use crate::collect::reader::{ReadContext, Reader};
use crate::collect::request::{CounterChoice, DataKind};
use crate::sample::{Counter, MetricSources, Sample, SocketLimits, SourceStatus};
use crate::sys::clock::now_ns;
use crate::topology::Level;

type Source = Result<ScaledCounters, SourceError>;

#[derive(Default)]
pub struct UncoreReader {
    traffic: Option<TrafficSources>,
    fills: Option<Source>,
    hsmp: HsmpReader,
    limits: Option<Result<Arc<Vec<SocketLimits>>, SourceError>>,
}

struct TrafficSources {
    l3: Source,
    dram: Source,
    /// None on one socket.
    xgmi: Option<Source>,
    /// By socket, where HSMP stands in for the DRAM counters.
    from_hsmp: BTreeMap<u32, PartTotals>,
}

fn allow(context: &ReadContext<'_>, needed: CounterChoice) -> Result<(), SourceError> {
    let remedy = if needed == CounterChoice::All { "add --counters all" } else { "add --counters uncore" };
    if context.options.counters >= needed { Ok(()) } else { Err(SourceError::new("it is not counted", Some(remedy))) }
}

fn open(
    context: &ReadContext<'_>,
    needed: CounterChoice,
    sets: fn(&'static GenerationEvents) -> &'static [EventSet],
) -> Source {
    let events = GenerationEvents::for_host(context)?;
    allow(context, needed)?;
    let mut result = Err(SourceError::new("the events of this processor are not known", None));
    for set in sets(events) {
        result = result.or_else(|_| ScaledCounters::open(set, context));
    }
    result
}

impl Reader for UncoreReader {
    fn read(&mut self, context: &ReadContext<'_>, sample: &mut Sample) {
        if !context.wants(DataKind::Traffic) {
            self.traffic = None;
        }
        if !context.wants(DataKind::Fills) {
            self.fills = None;
        }
        if context.wants(DataKind::Traffic) {
            self.traffic.get_or_insert_with(|| TrafficSources {
                l3: open(context, CounterChoice::Uncore, |events| std::slice::from_ref(&events.l3)),
                dram: open(context, CounterChoice::Uncore, |events| events.dram),
                xgmi: (context.topology.count(Level::Socket) > 1)
                    .then(|| open(context, CounterChoice::Uncore, |events| events.xgmi.as_slice())),
                from_hsmp: BTreeMap::new(),
            });
        }
        if context.wants(DataKind::Fills) {
            self.fills
                .get_or_insert_with(|| open(context, CounterChoice::All, |events| std::slice::from_ref(&events.fills)));
        }
        let traffic = self.traffic.iter_mut().flat_map(|it| [&mut it.l3, &mut it.dram].into_iter().chain(&mut it.xgmi));
        for counters in traffic.chain(&mut self.fills).flatten() {
            counters.read(context, &mut sample.counts);
        }
        let limits = || allow(context, CounterChoice::Uncore).and_then(|()| self.hsmp.read(context)).map(Arc::new);
        self.limits = context.wants(DataKind::Limits).then(limits);
        sample.system.limits = self.limits.iter().flatten().next().cloned();
        if let Some(traffic) = self.traffic.as_mut().filter(|traffic| traffic.dram.is_err()) {
            traffic.add_hsmp_traffic(sample);
        }
    }

    fn report_status(&self, _: &ReadContext<'_>, sources: &mut MetricSources) {
        let status = |source: &Source| source.as_ref().map_or_else(|error| error.status(None), ScaledCounters::status);
        if let Some(traffic) = &self.traffic {
            (sources.l3, sources.dram) = (status(&traffic.l3), status(&traffic.dram));
            if !traffic.from_hsmp.is_empty() {
                sources.dram.used = Some("hsmp".into());
            }
            // The links share a line with DRAM.
            if let Some(SourceStatus { reason: Some(reason), remedy, .. }) =
                traffic.xgmi.as_ref().map(status).filter(|_| sources.dram.reason.is_none())
            {
                (sources.dram.reason, sources.dram.remedy) = (Some(format!("for xGMI, {reason}").into()), remedy);
            }
        }
        sources.fills = self.fills.as_ref().map(status).unwrap_or_default();
        if let Some(limits) = &self.limits {
            sources.limits = limits.as_ref().map_or_else(|error| error.status(None), |_| SourceStatus::using("hsmp"));
        }
    }

    /// Other CPUs may read the units now.
    fn on_hotplug(&mut self, _: &ReadContext<'_>) {
        (self.traffic, self.fills) = (None, None);
    }
}

impl TrafficSources {
    /// HSMP gives a momentary rate in whole GB/s, which is taken for that of the whole interval.
    fn add_hsmp_traffic(&mut self, sample: &mut Sample) {
        for limits in sample.system.limits.iter().flat_map(|limits| limits.iter()) {
            let first_cpu = sample.topology.cpus_of(Level::Socket.part(limits.socket)).first();
            let Some((bytes_per_ns, cpu)) = limits.dram_used.zip(first_cpu) else { continue };
            let rates = [(Counter::DramBytes, bytes_per_ns.into())].into();
            let interval = IntervalRates { rates, is_estimate: true, has_gap: false };
            self.from_hsmp.entry(limits.socket).or_default().add(&interval, now_ns(), cpu, &mut sample.counts);
        }
    }
}
