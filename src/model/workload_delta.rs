//! What the counters of the workloads' cgroups gained.

use std::collections::HashMap;
use std::sync::Arc;

use super::delta::{Rate, seconds_between};
use super::modes::ModeDelta;
use crate::sample::{CgroupUsage, Sample, Workload};
use crate::text::Text;

#[derive(Clone, Default)]
pub struct WorkloadDeltas {
    /// By key. A workload whose cgroup lacks a valid reading in some interval has `None`.
    pub usage: HashMap<Text, Option<UsageDelta>>,
    /// By key, for the workloads that were read again.
    losses: HashMap<Text, LossDelta>,
    /// The length of the intervals that had workloads at both ends.
    seconds: f64,
    /// By key, how much of that had passed when a workload appeared.
    appeared_after: HashMap<Text, f64>,
    /// By path.
    pub throttling: HashMap<Text, Throttling>,
}

/// In seconds.
#[derive(Clone, Copy, Default)]
pub struct UsageDelta {
    pub cpu: Rate,
    pub wait: Rate,
    pub modes: ModeDelta,
}

/// What a workload lost, and its traffic with disks. Totals that stand still have gained nothing.
#[derive(Clone, Copy, Default)]
pub struct LossDelta {
    /// How long it was seen.
    pub seconds: f64,
    /// Summed over its threads.
    pub wait_seconds: f64,
    pub memory_stall_seconds: f64,
    pub io_stall_seconds: f64,
    pub io_bytes: Rate,
    pub refaults: Rate,
}

/// The periods in which a cgroup had work, and those in which it used up its quota.
#[derive(Clone, Copy, Debug, Default)]
pub struct Throttling {
    pub periods: u64,
    pub throttled: u64,
    /// The seconds for which it was throttled, summed over CPUs.
    pub cpu_time: Rate,
}

impl Throttling {
    pub fn pct(self) -> f64 {
        (self.throttled as f64 / self.periods.max(1) as f64 * 100.0).min(100.0)
    }
}

impl WorkloadDeltas {
    /// None for a workload that was not seen at both ends of any interval.
    pub fn losses_of(&self, key: &Text) -> Option<LossDelta> {
        let seconds = self.seconds - self.appeared_after.get(key).copied().unwrap_or(0.0);
        (seconds > 0.0).then(|| LossDelta { seconds, ..self.losses.get(key).copied().unwrap_or_default() })
    }

    pub fn add(&mut self, before: &Sample, after: &Sample, interval: f64) {
        let Some((earlier, later)) = before.system.workloads.as_ref().zip(after.system.workloads.as_ref()) else {
            return;
        };
        self.usage.retain(|key, _| later.with_key(key).is_some());
        self.losses.retain(|key, _| later.with_key(key).is_some());
        self.appeared_after.retain(|key, _| later.with_key(key).is_some());
        self.seconds += interval;
        self.throttling.retain(|path, _| later.quota_at(path).is_some());
        // The old reading of an idle cgroup does not tell in which interval a gain was made.
        let fresh =
            |workload: &Workload, sample: &Sample| workload.usage.filter(|usage| usage.read_ns >= sample.scanned_ns);
        for workload in &later.named {
            let earlier = earlier.with_key(&workload.key);
            match earlier {
                Some(earlier) if Arc::ptr_eq(earlier, workload) => {}
                Some(earlier) => self.losses.entry(workload.key.clone()).or_default().add(earlier, workload),
                None => drop(self.appeared_after.insert(workload.key.clone(), self.seconds)),
            }
            if workload.usage.is_some() {
                let readings = earlier.and_then(|earlier| fresh(earlier, before).zip(fresh(workload, after)));
                let delta = self.usage.entry(workload.key.clone()).or_insert(Some(UsageDelta::default()));
                *delta = delta.zip(readings).and_then(|(delta, (from, to))| delta.plus(from, to, interval));
            }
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
            if let Some(micros) = gain(earlier.throttled_us, quota.throttled_us) {
                sum.cpu_time.add(micros / 1e6, interval);
            }
        }
    }
}

/// None unless both readings are there, and the counter was not reset.
fn gain(from: Option<u64>, to: Option<u64>) -> Option<f64> {
    Some(to?.checked_sub(from?)? as f64)
}

impl LossDelta {
    fn add(&mut self, earlier: &Workload, later: &Workload) {
        if let Some((from, to)) = earlier.wait.zip(later.wait).filter(|(from, to)| from.since_ns == to.since_ns) {
            self.wait_seconds += to.ms.saturating_sub(from.ms) as f64 / 1e3;
        }
        let Some((from, to)) = earlier.usage.zip(later.usage).filter(|(from, to)| from.inode == to.inode) else {
            return;
        };
        self.memory_stall_seconds += gain(from.memory_stall_us, to.memory_stall_us).unwrap_or(0.0) / 1e6;
        self.io_stall_seconds += gain(from.io_stall_us, to.io_stall_us).unwrap_or(0.0) / 1e6;
        if let Some((bytes, seconds)) = gain(from.io_bytes, to.io_bytes).zip(seconds_between(from.read_ns, to.read_ns))
        {
            self.io_bytes.add(bytes, seconds);
        }
        let refaults = |workload: &Workload| workload.memory.as_ref()?.refaults;
        if let Some((from, to)) = refaults(earlier).zip(refaults(later))
            && let Some(seconds) = seconds_between(from.read_ns, to.read_ns)
        {
            self.refaults.add(to.pages.saturating_sub(from.pages) as f64, seconds);
        }
    }
}

impl UsageDelta {
    /// None if the cgroup was created again, or its counter was reset.
    fn plus(mut self, from: CgroupUsage, to: CgroupUsage, interval: f64) -> Option<Self> {
        let seconds =
            seconds_between(from.read_ns, to.read_ns).filter(|&own| own > interval / 4.0 && from.inode == to.inode)?;
        self.cpu.add(to.cpu_us.checked_sub(from.cpu_us)? as f64 / 1e6, seconds);
        self.modes = self.modes + ModeDelta::between(from.modes, to.modes);
        if let Some(wait_us) = to.wait_us.zip(from.wait_us).and_then(|(to, from)| to.checked_sub(from)) {
            self.wait.add((wait_us as f64 / 1e6).min(seconds), seconds);
        }
        Some(self)
    }
}
