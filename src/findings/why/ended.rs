//! The workloads that lost time within a span, and had ended before its end.

use super::causes::lost_cpus;
use super::explainer::{Explainer, loss_of};
use super::explanation::{Explanation, Probes};
use crate::findings::check_report::CheckReport;
use crate::model::{Figures, WorkloadFigures};
use crate::sample::{CgroupUsage, Process, Sample, Workload};

/// What has waited or stalled for less than this in its whole life is not looked at.
const MIN_LOST_MS: u64 = 1000;

pub struct EndedLosers {
    limit: usize,
    /// The greatest loss first, and each name once.
    losers: Vec<Explanation>,
}

impl EndedLosers {
    pub fn new(limit: usize) -> Self {
        Self { limit, losers: Vec::new() }
    }

    /// Explains those that are in `before` and not in `after`. `span` gives the figures up to `before`.
    pub fn add(&mut self, before: &Sample, after: &Sample, span: impl FnOnce() -> Figures, probes: &Probes) {
        let has_ended = |process: &Process| after.process(process.id.pid).is_none_or(|it| it.id != process.id);
        let has_stalled = |usage: CgroupUsage| usage.memory_stall_us.max(usage.io_stall_us) >= Some(MIN_LOST_MS * 1000);
        let has_lost =
            |it: &Workload| it.wait.is_some_and(|it| it.ms >= MIN_LOST_MS) || it.usage.is_some_and(has_stalled);
        let is_gone =
            |it: &Workload| after.system.workloads.as_ref().is_some_and(|set| set.with_key(&it.key).is_none());
        let mut named = before.system.workloads.iter().flat_map(|set| &set.named);
        if !named.any(|it| has_lost(it) && is_gone(it))
            && !before.processes.iter().any(|it| it.wait_ms >= Some(MIN_LOST_MS) && has_ended(it))
        {
            return;
        }
        let figures = span();
        let is_over = |workload: &WorkloadFigures<'_>| match workload.definition() {
            Some(definition) => is_gone(definition),
            None => workload.members().all(|member| has_ended(&member.process)),
        };
        let ended = Vec::from_iter(figures.workloads().filter(is_over).filter(|&it| loss_of(it).is_some()));
        if !ended.is_empty() {
            let losers = Explainer::new(&figures, &CheckReport::of(&figures)).losers(ended, self.limit, probes);
            let marked = |why: Explanation| Explanation { has_ended: true, ..why };
            self.losers = self.with(losers.into_iter().map(marked));
        }
    }

    /// These and the `others` in one list.
    pub fn with(&self, others: impl IntoIterator<Item = Explanation>) -> Vec<Explanation> {
        let mut all = self.losers.clone();
        for why in others {
            let position = all.partition_point(|it| lost_cpus(it) >= lost_cpus(&why));
            let is_same = |it: &Explanation| it.has_ended && why.has_ended && it.name == why.name;
            if !all[..position].iter().any(is_same) {
                all.retain(|it| !is_same(it));
                all.insert(position, why);
            }
        }
        all.truncate(self.limit);
        all
    }
}
