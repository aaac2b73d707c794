//! Marks each sample as it is recorded, so that thinning and reading need not decode the others.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use super::limit_changes::limit_changes;
use super::load_changes::LoadTracker;
use crate::compare::changed_settings;
use crate::feed::RuleWindow;
use crate::findings::{CheckReport, Severity};
use crate::model::{Figures, has_reset};
use crate::record::Marks;
use crate::sample::Sample;

const FAST_NS: u64 = 60_000_000_000;
/// Within this time, a warning is new only once, speeds up sampling only once, and only so many do. One may come and go
/// all day.
const MEMORY_NS: u64 = 3_600_000_000_000;
const MAX_FAST_MINUTES: usize = 4;

/// A rule, and the name of the workload.
type WarningKey = (&'static str, Option<String>);

/// It serves one run.
#[derive(Default)]
pub struct Marker {
    last: Option<Arc<Sample>>,
    window: RuleWindow,
    loads: LoadTracker,
    /// None until the rules have been evaluated once.
    warnings: Option<BTreeSet<WarningKey>>,
    /// When each recent warning last held.
    last_held_ns: BTreeMap<WarningKey, u64>,
    /// When each recent minute of fast samples began, and for which warning.
    fast_minutes: VecDeque<(u64, WarningKey)>,
}

impl Marker {
    /// The sample's marks, and the figures that the rules saw, if it was time for them.
    pub fn add(&mut self, sample: &Arc<Sample>) -> (Marks, Option<Figures>) {
        let mut marks = Marks::empty();
        if let Some(last) = self.last.replace(Arc::clone(sample)) {
            marks.set(Marks::RESET, has_reset(&last, sample));
            marks.set(Marks::SETTING, !changed_settings(&last, sample).is_empty());
            marks.set(Marks::WORKLOAD, has_recreated_cgroup(&last, sample) || !limit_changes(&last, sample).is_empty());
        }
        let Some((figures, _)) = self.window.add(Arc::clone(sample)) else { return (marks, None) };
        if !self.loads.add(&figures).is_empty() {
            marks |= Marks::WORKLOAD;
        }
        let findings = CheckReport::of(&figures).findings.into_iter();
        let warnings = findings.filter(|finding| finding.evidence.level == Severity::Warn);
        let warnings = BTreeSet::from_iter(warnings.map(|finding| (finding.rule.id, finding.workload)));
        self.last_held_ns.retain(|_, held_ns| sample.at_ns - *held_ns < MEMORY_NS);
        for warning in &warnings {
            if self.last_held_ns.insert(warning.clone(), sample.at_ns).is_none() {
                marks |= Marks::NEW_WARNING;
            }
        }
        if let Some(earlier) = self.warnings.take() {
            marks.set(Marks::WARNING_CAME, !warnings.is_subset(&earlier));
            marks.set(Marks::WARNING_WENT, !earlier.is_subset(&warnings));
            warnings.difference(&earlier).for_each(|warning| self.speed_up(warning, sample.at_ns));
        }
        self.warnings = Some(warnings);
        (marks, Some(figures))
    }

    fn speed_up(&mut self, warning: &WarningKey, now_ns: u64) {
        self.fast_minutes.retain(|(began_ns, _)| now_ns - began_ns < MEMORY_NS);
        let is_known = self.fast_minutes.iter().any(|(began_ns, known)| known == warning || *began_ns == now_ns);
        if !is_known && self.fast_minutes.len() < MAX_FAST_MINUTES {
            self.fast_minutes.push_back((now_ns, warning.clone()));
        }
    }

    /// Whether a warning has begun within the last minute.
    pub fn wants_fast_samples(&self) -> bool {
        self.fast_minutes
            .back()
            .zip(self.last.as_ref())
            .is_some_and(|((began_ns, _), last)| last.at_ns - began_ns < FAST_NS)
    }
}

/// Its counters then start again from 0.
fn has_recreated_cgroup(before: &Sample, after: &Sample) -> bool {
    let Some((earlier, later)) = before.system.workloads.as_ref().zip(after.system.workloads.as_ref()) else {
        return false;
    };
    later.named.iter().enumerate().any(|(index, workload)| {
        let in_place = earlier.named.get(index).filter(|earlier| earlier.key == workload.key);
        let usages = in_place.or_else(|| earlier.with_key(&workload.key)).and_then(|it| it.usage).zip(workload.usage);
        usages.is_some_and(|(from, to)| from.inode != to.inode)
    })
}
