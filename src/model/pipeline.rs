//! How well some threads used their cores. The formulas are those of perf's `pipeline.json` for Zen 4 to 6.

use crate::sample::{CoreCounts, CoreEvent};

/// Fewer cycles than this give no figure worth showing.
const MIN_CYCLES: u64 = 1_000_000;

/// Top-down level 1, in percent of the dispatch slots.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct TopDown {
    pub retiring: f64,
    pub frontend: f64,
    pub bad_speculation: f64,
    pub backend: f64,
    /// The part of `backend` in which the oldest op waited for a load, which may hit a cache.
    pub backend_memory: f64,
    pub smt: f64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Pipeline {
    pub ipc: f64,
    /// For 1,000 instructions.
    pub dram_fills: f64,
    pub page_walks: f64,
    pub remote_fill_pct: Option<f64>,
    pub top_down: Option<TopDown>,
    pub is_estimate: bool,
}

impl Pipeline {
    /// None if the threads hardly ran.
    pub fn of(counts: &CoreCounts) -> Option<Self> {
        let ipc = per_cycle(counts, CoreEvent::Instructions).filter(|&ipc| ipc > 0.0)?;
        let remote = per_cycle(counts, CoreEvent::RemoteFills)?;
        let fills = per_cycle(counts, CoreEvent::LocalFills)? + remote;
        Some(Self {
            ipc,
            dram_fills: fills / ipc * 1000.0,
            page_walks: per_cycle(counts, CoreEvent::PageWalks)? / ipc * 1000.0,
            remote_fill_pct: (fills > 0.0).then(|| remote / fills * 100.0),
            top_down: TopDown::of(counts),
            is_estimate: counts.is_estimate,
        })
    }
}

fn per_cycle(counts: &CoreCounts, event: CoreEvent) -> Option<f64> {
    counts.events.get(&event).filter(|sum| sum.cycles >= MIN_CYCLES).map(|sum| sum.count as f64 / sum.cycles as f64)
}

impl TopDown {
    fn of(counts: &CoreCounts) -> Option<Self> {
        let slots = f64::from(counts.slots_per_cycle?);
        let pct = |event| Some(per_cycle(counts, event)? / slots * 100.0);
        let (retiring, backend) = (pct(CoreEvent::RetiredOps)?, pct(CoreEvent::BackendSlots)?);
        let incomplete = per_cycle(counts, CoreEvent::IncompleteCycles)?;
        let load_share = if incomplete > 0.0 { per_cycle(counts, CoreEvent::LoadCycles)? / incomplete } else { 0.0 };
        Some(Self {
            retiring,
            frontend: pct(CoreEvent::FrontendSlots)?,
            bad_speculation: (pct(CoreEvent::DispatchedOps)? - retiring).max(0.0),
            backend,
            backend_memory: backend * load_share.min(1.0),
            smt: pct(CoreEvent::SmtSlots)?,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sample::CoreEvent::*;
    use crate::sample::EventCount;

    #[test]
    fn each_event_is_set_against_the_cycles_of_its_own_group() {
        let group = |cycles: u64, events: &[(CoreEvent, u64)]| {
            Vec::from_iter(events.iter().map(|&(event, millions)| {
                (event, EventCount { count: millions * 1_000_000, cycles: cycles * 1_000_000 })
            }))
        };
        let events = [
            group(1000, &[(Instructions, 2000), (PageWalks, 8), (LocalFills, 3), (RemoteFills, 1)]),
            group(100, &[(FrontendSlots, 100), (BackendSlots, 400), (SmtSlots, 50)]),
            group(200, &[(DispatchedOps, 500), (RetiredOps, 400), (IncompleteCycles, 80), (LoadCycles, 60)]),
        ];
        let mut counts =
            CoreCounts { slots_per_cycle: Some(8), events: events.concat().into_iter().collect(), is_estimate: false };
        let Pipeline { ipc, dram_fills, page_walks, remote_fill_pct, top_down, .. } = Pipeline::of(&counts).unwrap();
        assert_eq!([ipc, dram_fills, page_walks, remote_fill_pct.unwrap()], [2.0, 2.0, 4.0, 25.0]);
        let TopDown { retiring, frontend, bad_speculation, backend, backend_memory, smt } = top_down.unwrap();
        assert_eq!([retiring, frontend, bad_speculation, backend, smt], [25.0, 12.5, 6.25, 50.0, 6.25]);
        assert!((backend_memory - 37.5).abs() < 1e-9);
        counts.slots_per_cycle = None;
        assert_eq!(Pipeline::of(&counts).unwrap().top_down, None);
    }
}
