//! What a plan would do, worked out from figures alone.

use std::collections::BTreeSet;

use super::Plan;
use crate::ids::{CpuSet, NodeSet};
use crate::model::{Figures, ProcessFigures, size, summary};
use crate::sample::Thread;
use crate::text::count;
use crate::topology::Topology;

/// A thread counts as busy from this share of a CPU on, or while it waits for one.
const BUSY_PCT: f64 = 50.0;

#[derive(Debug, PartialEq)]
pub struct Preview {
    pub old: Option<CpuSet>,
    /// What the cpuset will leave of the plan's CPUs.
    pub new: CpuSet,
    pub threads: usize,
    /// Of the process's own bytes, those on nodes without any of the new CPUs, and all.
    pub remote_bytes: Option<(u64, u64)>,
    pub warnings: Vec<String>,
}

impl Preview {
    pub fn of(plan: &Plan, process: &ProcessFigures, figures: &Figures) -> Self {
        let topology = figures.topology();
        let is_affected = |thread: &&Thread| plan.target.thread.is_none_or(|tid| tid == thread.tid);
        let threads: Vec<&Thread> = process.process.threads().iter().filter(is_affected).collect();
        let old = CpuSet::union_of(threads.iter().filter_map(|thread| thread.allowed.as_ref()));
        let cpuset = process.process.cgroup().and_then(|cgroup| cgroup.cpus.as_ref());
        // That is the main thread's. Threads outside it have cpusets of their own, as a guest's vCPUs do.
        let cpuset = cpuset.filter(|cpuset| old.is_subset(cpuset));
        let masks: BTreeSet<_> = threads.iter().filter_map(|thread| thread.allowed.as_ref()).collect();
        let new = cpuset.map_or_else(|| plan.cpus.clone(), |cpuset| cpuset & &plan.cpus);
        let remote_bytes = remote_bytes(process, &new, topology);

        let is_busy = |thread: &&&Thread| {
            process.thread_pct(thread.tid).is_some_and(|pct| pct >= BUSY_PCT || (thread.running && pct > 0.0))
        };
        let warnings = [
            cpuset.and_then(|cpuset| cpuset_warning(&plan.cpus, cpuset, topology)),
            (masks.len() > 1).then(|| format!("its threads have {} different masks, which this replaces", masks.len())),
            remote_bytes.and_then(remote_warning),
            crowding_warning(threads.iter().filter(is_busy).count(), new.len()),
            isolation_warning(&new, topology),
            topology.numbering_warning(),
            topology
                .nodes_of(&new)
                .iter()
                .find_map(|node| Some(format!("node {node} has {}", summary::borrowed_memory(topology, node)?))),
        ];
        Self {
            old: (!old.is_empty()).then_some(old),
            threads: if plan.target.thread.is_some() { 1 } else { process.process.thread_count as usize },
            new,
            remote_bytes,
            warnings: warnings.into_iter().flatten().collect(),
        }
    }
}

fn remote_bytes(process: &ProcessFigures, cpus: &CpuSet, topology: &Topology) -> Option<(u64, u64)> {
    let nodes = &process.process.placement().filter(|_| !cpus.is_empty())?.nodes;
    let near: NodeSet = topology.nodes_of(cpus);
    let own_bytes = |only_remote: bool| {
        let counted = nodes.iter().filter(|&(&node, _)| !(only_remote && near.contains(node)));
        counted.fold(0, |sum: u64, (_, pages)| sum.saturating_add(pages.own))
    };
    Some((own_bytes(true), own_bytes(false)))
}

fn cpuset_warning(wanted: &CpuSet, cpuset: &CpuSet, topology: &Topology) -> Option<String> {
    let allowed = topology.describe(cpuset);
    match wanted - cpuset {
        outside if outside.is_empty() => None,
        outside if outside == *wanted => Some(format!("its cpuset allows only {allowed}, so the kernel will refuse")),
        outside => Some(format!("its cpuset allows only {allowed}, so CPU {outside} will be left out")),
    }
}

fn remote_warning((remote, all): (u64, u64)) -> Option<String> {
    (remote > all / 2).then(|| format!("most of its memory ({}) stays behind on other nodes", size(remote)))
}

fn crowding_warning(busy_threads: usize, cpus: usize) -> Option<String> {
    (cpus > 0 && busy_threads > cpus)
        .then(|| format!("{busy_threads} busy threads would take turns on {}", count(cpus, "CPU")))
}

fn isolation_warning(cpus: &CpuSet, topology: &Topology) -> Option<String> {
    let isolated = cpus & &topology.inventory().isolated;
    (!isolated.is_empty()).then(|| format!("CPU {isolated} is isolated: the scheduler will not balance threads there"))
}
