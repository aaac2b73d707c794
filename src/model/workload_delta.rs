//! What the counters of the workloads' cgroups gained.

use std::collections::HashMap;

use super::delta::{Rate, seconds_between};
use crate::sample::{CgroupUsage, Sample, Workload};
use crate::text::Text;

#[derive(Default)]
pub struct WorkloadDeltas {
    /// By key. A workload whose cgroup lacks a valid reading in some interval has `None`.
    pub usage: HashMap<Text, Option<UsageDelta>>,
    /// By path.
    pub throttling: HashMap<Text, Throttling>,
}

/// In seconds.
#[derive(Clone, Copy, Default)]
pub struct UsageDelta {
    pub cpu: Rate,
    pub wait: Rate,
}

/// The periods in which a cgroup had work, and those in which it used up its quota.
#[derive(Clone, Copy, Debug, Default)]
pub struct Throttling {
    pub periods: u64,
    pub throttled: u64,
}

impl Throttling {
    pub fn pct(self) -> f64 {
        (self.throttled as f64 / self.periods.max(1) as f64 * 100.0).min(100.0)
    }
}

impl WorkloadDeltas {
    pub fn add(&mut self, before: &Sample, after: &Sample, interval: f64) {
        let Some((earlier, later)) = before.system.workloads.as_ref().zip(after.system.workloads.as_ref()) else {
            return;
        };
        self.usage.retain(|key, _| later.with_key(key).is_some());
        self.throttling.retain(|path, _| later.quota_at(path).is_some());
        // The old reading of an idle cgroup does not tell in which interval a gain was made.
        let fresh =
            |workload: &Workload, sample: &Sample| workload.usage.filter(|usage| usage.read_ns >= sample.scanned_ns);
        for workload in later.named.iter().filter(|workload| workload.usage.is_some()) {
            let readings =
                earlier.with_key(&workload.key).and_then(|earlier| fresh(earlier, before).zip(fresh(workload, after)));
            let delta = self.usage.entry(workload.key.clone()).or_insert(Some(UsageDelta::default()));
            *delta = delta.zip(readings).and_then(|(delta, (from, to))| delta.plus(from, to, interval));
        }
        for quota in &later.quotas {
            let Some(earlier) = earlier.quota_at(&quota.path).filter(|earlier| earlier.inode == quota.inode) else {
                self.throttling.remove(&quota.path);
                continue;
            };
            let sum = self.throttling.entry(quota.path.clone()).or_default();
            sum.periods = sum.periods.saturating_add(quota.periods.saturating_sub(earlier.periods));
            sum.throttled =
                sum.throttled.saturating_add(quota.throttled_periods.saturating_sub(earlier.throttled_periods));
        }
    }
}

impl UsageDelta {
    /// None if the cgroup was created again, or its counter was reset.
    fn plus(mut self, from: CgroupUsage, to: CgroupUsage, interval: f64) -> Option<Self> {
        let seconds =
            seconds_between(from.read_ns, to.read_ns).filter(|&own| own > interval / 4.0 && from.inode == to.inode)?;
        self.cpu.add(to.cpu_us.checked_sub(from.cpu_us)? as f64 / 1e6, seconds);
        if let Some(wait_us) = to.wait_us.zip(from.wait_us).and_then(|(to, from)| to.checked_sub(from)) {
            self.wait.add((wait_us as f64 / 1e6).min(seconds), seconds);
        }
        Some(self)
    }
}
