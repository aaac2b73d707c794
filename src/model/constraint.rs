//! What limits a workload's CPUs and memory, and which setting does so where that can be told.

use std::collections::BTreeSet;

use super::figures::Figures;
use super::process::ProcessFigures;
use super::workload::WorkloadFigures;
use crate::ids::{CpuSet, NodeSet};
use crate::sample::{CgroupOwner, Manager, system_unit};
use crate::text::{Text, shorten};
use crate::topology::Topology;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Constraint {
    pub limit: Limit,
    /// The setting, with its cgroup unless that is the workload's own: `AllowedCPUs= of db.slice`.
    pub set_by: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Limit {
    Cpuset(CpuSet),
    /// The union of the threads' masks, where that is less than the cpuset allows.
    Mask(CpuSet),
    /// In percent of a CPU.
    Quota(u64),
    MemoryNodes(NodeSet),
    MemoryPolicy(Text),
}

impl Limit {
    /// Its name in JSON.
    pub fn keyword(&self) -> &'static str {
        match self {
            Self::Cpuset(_) => "cpuset",
            Self::Mask(_) => "mask",
            Self::Quota(_) => "quota",
            Self::MemoryNodes(_) => "memory-nodes",
            Self::MemoryPolicy(_) => "memory-policy",
        }
    }

    pub fn value(&self) -> String {
        match self {
            Self::Cpuset(cpus) | Self::Mask(cpus) => cpus.to_string(),
            Self::Quota(pct) => format!("{pct}%"),
            Self::MemoryNodes(nodes) => nodes.to_string(),
            Self::MemoryPolicy(policy) => policy.to_string(),
        }
    }

    pub fn is_of_placement(&self) -> bool {
        matches!(self, Self::Cpuset(_) | Self::Mask(_))
    }
}

/// Names systemd's property where systemd manages the cgroup, and otherwise the cgroup's file.
fn setting_of(path: &str, own: Option<&str>, property: &str, file: &str) -> String {
    let is_systemds = CgroupOwner::of(path).is_none_or(|owner| owner.manager == Manager::Systemd);
    match (system_unit(path).filter(|_| is_systemds), Some(path) == own) {
        (Some(_), true) => format!("{property}="),
        (Some(unit), false) => format!("{property}= of {unit}"),
        (None, true) => format!("its cgroup's {file}"),
        (None, false) => format!("{file} of {path}"),
    }
}

impl Constraint {
    pub fn of_workload(workload: WorkloadFigures<'_>) -> Vec<Self> {
        Self::of(&Vec::from_iter(workload.members()), workload.figures())
    }

    /// Those of some processes that belong together. Only processes whose threads were read tell their cpuset.
    pub fn of(subjects: &[&ProcessFigures], figures: &Figures) -> Vec<Self> {
        let (topology, mut all) = (figures.topology(), Vec::new());
        let mut add = |limit, set_by: &str| all.push(Self { limit, set_by: set_by.to_owned() });
        let Some(first) = subjects.iter().find(|subject| subject.process.detail.is_some()).or(subjects.first()) else {
            return all;
        };
        let process = &first.process;
        let workload = figures.workload_of(first.process.id.pid);
        let own = workload.and_then(|workload| workload.definition()?.cgroup.as_deref());
        let own = own.or(process.cgroup().map(|cgroup| &*cgroup.path));
        let unit = process.detail.as_ref().map(|detail| &detail.unit_placement);

        // Without an ancestor that sets it, a smaller cpuset is what partitions and isolation have left to everyone.
        let unlimited = topology.unreserved();
        let cpuset = process.cpuset().filter(|cpuset| !unlimited.is_subset(cpuset));
        if let Some((cpuset, cgroup)) = cpuset.zip(process.cgroup()) {
            let narrowest = cgroup.limits.iter().min_by_key(|limit| limit.cpus.len());
            let set_by = match narrowest {
                Some(limit) if !limit.is_v1 => setting_of(&limit.path, own, "AllowedCPUs", "cpuset.cpus"),
                Some(limit) if Some(&*limit.path) != own => format!("cpuset.cpus of {}", limit.path),
                _ => "its cpuset".to_owned(),
            };
            add(Limit::Cpuset(cpuset.clone()), &set_by);
        }
        let masks = Vec::from_iter(subjects.iter().filter_map(|subject| subject.process.allowed()));
        let mask = CpuSet::union_of(&masks);
        if !mask.is_empty() && !cpuset.unwrap_or(&unlimited).is_subset(&mask) {
            let affinity = unit.and_then(|unit| unit.cpu_affinity.as_ref());
            let is_units = affinity.is_some_and(|affinity| affinity & cpuset.unwrap_or(topology.online()) == mask);
            let set_by = if is_units { "CPUAffinity=" } else { "its affinity mask" };
            let is_balanced = workload.and_then(WorkloadFigures::balanced).is_some();
            add(Limit::Mask(mask), if is_balanced { "epyctop balance" } else { set_by });
        }

        let pids = BTreeSet::from_iter(subjects.iter().map(|subject| subject.process.id.pid));
        let quotas = workload.into_iter().flat_map(|workload| workload.quotas());
        for quota in quotas.filter(|quota| quota.pids.iter().any(|pid| pids.contains(pid))) {
            let file = if quota.is_v1 { "cpu.cfs_quota_us" } else { "cpu.max" };
            add(Limit::Quota((quota.cpus() * 100.0).round() as u64), &setting_of(&quota.path, own, "CPUQuota", file));
        }

        let with_memory: NodeSet = topology.nodes().iter().filter(|node| node.has_memory).map(|node| node.id).collect();
        let nodes = process.detail.as_ref().and_then(|detail| detail.memory_nodes.as_ref());
        if let Some(nodes) = nodes.filter(|nodes| !with_memory.is_subset(nodes)) {
            let is_units = unit.is_some_and(|unit| unit.has_memory_nodes);
            add(Limit::MemoryNodes(nodes.clone()), if is_units { "AllowedMemoryNodes=" } else { "cpuset.mems" });
        }
        if let Some(policy) = subjects.iter().find_map(|subject| subject.process.placement()?.chosen_policy()) {
            let is_units = unit.is_some_and(|unit| unit.has_numa_policy);
            add(Limit::MemoryPolicy(policy.clone()), if is_units { "NUMAPolicy=" } else { "its memory policy" });
        }
        all
    }

    /// It follows "it is": `confined to CCD 1 by AllowedCPUs=`.
    pub fn describe(&self, topology: &Topology) -> String {
        let limit = match &self.limit {
            Limit::Cpuset(cpus) | Limit::Mask(cpus) => match topology.describe(cpus) {
                list if list == cpus.to_string() => format!("confined to CPU {}", shorten(&list, 40)),
                name => format!("confined to {name}"),
            },
            Limit::Quota(pct) => format!("limited to {pct}% of a CPU"),
            Limit::MemoryNodes(nodes) => format!("limited to the memory of node {nodes}"),
            Limit::MemoryPolicy(policy) => format!("told to allocate as {policy}"),
        };
        format!("{limit} by {}", self.set_by)
    }

    /// All in one clause, or None if there are none.
    pub fn describe_all(constraints: &[Self], topology: &Topology) -> Option<String> {
        constraints
            .iter()
            .map(|constraint| constraint.describe(topology))
            .reduce(|all, next| format!("{all}, and {next}"))
    }
}
