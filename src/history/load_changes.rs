//! Notices when a busy workload starts or ends, and when the load of one jumps or falls.

use std::collections::HashMap;
use std::sync::Arc;

use crate::model::{Figures, WorkloadFigures, WorkloadKey};
use crate::sample::Sample;

/// The start and the end of a workload are notable from this load on, in CPUs.
const BUSY_CPUS: f64 = 0.5;
/// A workload that runs on is notable once its load has changed by this factor, and reaches a CPU and 1% of the host.
const JUMP: f64 = 3.0;
/// The load that a workload reaches this soon after its start counts as that of its start.
pub const START_UP_NS: u64 = 120_000_000_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LoadChangeKind {
    Started,
    Rose,
    Fell,
    Ended,
}

#[derive(Clone, Debug)]
pub struct LoadChange {
    pub key: WorkloadKey,
    pub label: String,
    pub kind: LoadChangeKind,
    /// In CPUs.
    pub from: f64,
    pub to: f64,
}

impl LoadChange {
    /// The higher of its two loads.
    pub fn cpus(&self) -> f64 {
        self.from.max(self.to)
    }
}

struct Followed {
    label: String,
    /// Its load when it was last notable.
    cpus: f64,
    started_ns: Option<u64>,
}

#[derive(Default)]
pub struct LoadTracker {
    followed: HashMap<WorkloadKey, Followed>,
    last: Option<Arc<Sample>>,
}

impl LoadTracker {
    /// The changes up to the end of these figures. The first figures of a run only set the levels.
    pub fn add(&mut self, figures: &Figures) -> Vec<LoadChange> {
        let now = &figures.sample;
        let last = self.last.replace(Arc::clone(now)).filter(|last| last.run == now.run);
        let mut earlier = std::mem::take(&mut self.followed);
        let notable = (now.topology.online().len() as f64 / 100.0).max(0.9);
        let mut changes = Vec::new();
        for workload in figures.workloads() {
            let key = workload.key();
            let cpus = workload.cpu_pct().unwrap_or(0.0) / 100.0;
            let known = earlier.remove(key);
            let Some(last) = &last else {
                if cpus >= BUSY_CPUS {
                    self.followed.insert(key.clone(), Followed { label: workload.label(), cpus, started_ns: None });
                }
                continue;
            };
            let started_ns = known.as_ref().and_then(|known| known.started_ns);
            let started_ns = started_ns.or_else(|| is_new(workload, last).then_some(now.at_ns));
            let started_ns = started_ns.filter(|&started_ns| now.at_ns.saturating_sub(started_ns) <= START_UP_NS);
            let from = known.as_ref().map_or(0.0, |known| known.cpus);
            let kind = if started_ns.is_some() && from < BUSY_CPUS && cpus >= BUSY_CPUS {
                Some(LoadChangeKind::Started)
            } else if started_ns.is_none() && cpus >= notable.max(from * JUMP) {
                Some(LoadChangeKind::Rose)
            } else if from >= notable.max(cpus * JUMP) {
                Some(LoadChangeKind::Fell)
            } else {
                None
            };
            let level = match kind {
                Some(_) => cpus,
                None if started_ns.is_some() || from < BUSY_CPUS => from.max(cpus),
                None if from < notable && cpus < BUSY_CPUS / JUMP => 0.0,
                None => from,
            };
            if let Some(kind) = kind {
                changes.push(LoadChange { key: key.clone(), label: workload.label(), kind, from, to: cpus });
            }
            if level >= BUSY_CPUS || started_ns.is_some() {
                let label = known.map_or_else(|| workload.label(), |known| known.label);
                self.followed.insert(key.clone(), Followed { label, cpus: level, started_ns });
            }
        }
        if last.is_some() {
            let mut ended = Vec::from_iter(earlier.into_iter().filter(|(_, known)| known.cpus >= BUSY_CPUS));
            ended.sort_by(|a, b| a.0.cmp(&b.0));
            changes.extend(ended.into_iter().map(|(key, Followed { label, cpus, .. })| LoadChange {
                key,
                label,
                kind: LoadChangeKind::Ended,
                from: cpus,
                to: 0.0,
            }));
        }
        changes
    }
}

/// Whether it did not run in the last sample.
fn is_new(workload: WorkloadFigures<'_>, last: &Sample) -> bool {
    match workload.key() {
        WorkloadKey::Named(key) => last.system.workloads.as_ref().is_some_and(|all| all.with_key(key).is_none()),
        WorkloadKey::Process(id) => !last.has(*id),
        WorkloadKey::Kernel => false,
    }
}
