//! The most CPUs that each workload wanted in any interval: those that it ran on, and those that it waited for.

use std::collections::HashMap;

use super::figures::Figures;
use super::workload_groups::WorkloadKey;
use crate::sample::PeakSpan;

/// A lower peak is not stored, as most workloads of a host are idle.
const MIN_STORED_CPUS: f64 = 0.05;

#[derive(Clone, Debug, Default)]
pub struct PeakDemands {
    cpus: HashMap<WorkloadKey, f64>,
    seconds: f64,
}

impl PeakDemands {
    /// In CPUs. None for a workload that was idle throughout, or not there.
    pub fn get(&self, key: &WorkloadKey) -> Option<f64> {
        self.cpus.get(key).copied()
    }

    /// The time that the peaks are from.
    pub fn seconds(&self) -> f64 {
        self.seconds
    }

    pub fn add(&mut self, figures: &Figures) {
        self.seconds += figures.seconds;
        for workload in figures.workloads().take_while(|workload| workload.cpu_pct() > Some(0.0)) {
            self.raise(workload.key(), workload.time().map_or(0.0, |time| time.wanted()));
        }
    }

    /// Adds the peaks that are stored with a sample of this time.
    pub fn add_stored(&mut self, span: &PeakSpan, at_ns: u64) {
        self.seconds += at_ns.saturating_sub(span.since_ns) as f64 / 1e9;
        for (key, &centi_cpus) in &span.centi_cpus {
            self.raise(&WorkloadKey::Named(key.clone()), f64::from(centi_cpus) / 100.0);
        }
    }

    /// Only named workloads are stored, as only they keep their identity across a restart.
    pub fn to_stored(&self, since_ns: u64) -> PeakSpan {
        let stored = self.cpus.iter().filter_map(|(key, &cpus)| match key {
            WorkloadKey::Named(key) if cpus >= MIN_STORED_CPUS => Some((key.clone(), (cpus * 100.0).round() as u32)),
            _ => None,
        });
        PeakSpan { since_ns, centi_cpus: stored.collect() }
    }

    fn raise(&mut self, key: &WorkloadKey, cpus: f64) {
        if cpus > self.get(key).unwrap_or(0.0) {
            self.cpus.insert(key.clone(), cpus);
        }
    }
}
