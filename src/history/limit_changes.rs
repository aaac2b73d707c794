//! Notices when workloads get other CPUs or another quota, whoever has changed them.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashMap;

use crate::ids::Pid;
use crate::sample::{Sample, Workload, WorkloadSet};

/// One change of a slice, or of the kubelet's shared pool, reaches many workloads alike.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LimitChange {
    /// `CPUs` or `CPU quota`.
    pub limit: &'static str,
    pub labels: Vec<String>,
    pub before: String,
    pub after: String,
}

pub fn limit_changes(before: &Sample, after: &Sample) -> Vec<LimitChange> {
    let Some((earlier, later)) = before.system.workloads.as_ref().zip(after.system.workloads.as_ref()) else {
        return Vec::new();
    };
    // The kernel leaves offline CPUs out of every mask.
    let has_same_cpus = before.topology.online() == after.topology.online();
    let quotas = [earlier, later].map(|set| lowest_quota_pct_by_pid(set));
    let mut labels = BTreeMap::<_, Vec<String>>::new();
    for now in &later.named {
        let Some(then) = earlier.with_key(&now.key) else { continue };
        if has_same_cpus
            && !Arc::ptr_eq(then, now)
            && let (Some(from), Some(to)) = (&then.allowed, &now.allowed)
            && from != to
            && is_mask_comparable(then, now)
        {
            let [from, to] = [from, to].map(|cpus| after.topology.describe_in_full(cpus));
            labels.entry(("CPUs", from, to)).or_default().push(now.label());
        }
        // Processes that start or end bring their own quotas, and a cgroup that has been removed reads as one without.
        let lasting_pids = now.pids.iter().filter(|pid| then.pids.binary_search(pid).is_ok());
        let is_removed = then.usage.is_some() && now.usage.is_none();
        let [from, to] = quotas.each_ref().map(|quotas| lasting_pids.clone().filter_map(|pid| quotas.get(pid)).min());
        if from != to && !is_removed {
            let [from, to] = [from, to].map(|pct| pct.map_or_else(|| "none".to_owned(), |pct| format!("{pct}%")));
            labels.entry(("CPU quota", from, to)).or_default().push(now.label());
        }
    }
    labels.into_iter().map(|((limit, before, after), labels)| LimitChange { limit, labels, before, after }).collect()
}

/// A union of masks also changes when a process with a mask of its own starts or ends.
fn is_mask_comparable(then: &Workload, now: &Workload) -> bool {
    then.pids == now.pids || (then.has_one_mask && now.has_one_mask)
}

/// A quota may lie above a workload's cgroup, as that of a slice, or below it, as that of a vCPU.
fn lowest_quota_pct_by_pid(set: &WorkloadSet) -> HashMap<Pid, u64> {
    let mut lowest = HashMap::default();
    for quota in &set.quotas {
        let pct = (quota.cpus() * 100.0).round() as u64;
        for &pid in &quota.pids {
            let known = lowest.entry(pid).or_insert(pct);
            *known = pct.min(*known);
        }
    }
    lowest
}
