//! Gives each thread a CPU of its own.

use std::cmp::Reverse;
use std::collections::{BTreeMap, VecDeque};

use super::resources::Resources;
use crate::ids::{CpuId, CpuSet, NodeId, NodeSet};

/// The threads of one process.
pub struct ThreadGroup {
    pub threads: usize,
    /// Its own bytes on each node.
    pub memory: BTreeMap<NodeId, u64>,
}

/// The CPUs of each group. Those that come last get too few if the threads outnumber the CPUs.
///
/// It takes the L3s in turn: free cores first, then the siblings of taken CPUs, and then taken CPUs. With `moves_pages`,
/// each group gets as few nodes as possible, so that its pages can be local to all its threads.
pub fn place_threads(
    resources: &Resources<'_>,
    allowed: &CpuSet,
    groups: &[ThreadGroup],
    moves_pages: bool,
) -> Vec<Vec<CpuId>> {
    let topology = resources.topology;
    let free_cores = allowed & &CpuSet::union_of(resources.free_cores());
    let free_cpus = allowed & &CpuSet::union_of(resources.l3s.iter().map(|l3| &l3.free_cpus));
    let tiers = [&free_cores, &(&free_cpus - &free_cores), &(allowed - &free_cpus)];
    let mut order = VecDeque::from_iter(tiers.into_iter().flat_map(|tier| topology.ccxs_in_turn(tier)));
    let take = |free: &mut VecDeque<CpuId>, count: usize| Vec::from_iter(free.drain(..count.min(free.len())));
    if !moves_pages {
        return groups.iter().map(|group| take(&mut order, group.threads)).collect();
    }

    // SMT siblings are used only if there are too few cores.
    let cores = topology.without_smt(&free_cores).len();
    if groups.iter().map(|group| group.threads).sum::<usize>() <= cores {
        order.truncate(cores);
    }
    let mut by_nodes: BTreeMap<NodeSet, VecDeque<CpuId>> = BTreeMap::new();
    for cpu in order {
        by_nodes.entry(topology.local_nodes_for(&CpuSet::single(cpu))).or_default().push_back(cpu);
    }
    let mut placed = vec![Vec::new(); groups.len()];
    let mut largest_first = Vec::from_iter(groups.iter().zip(&mut placed));
    largest_first.sort_by_key(|(group, _)| Reverse(group.threads));
    for (group, cpus) in largest_first {
        let bytes_on = |nodes: &NodeSet| {
            nodes.iter().filter_map(|node| group.memory.get(&node).copied()).fold(0, u64::saturating_add)
        };
        while cpus.len() < group.threads
            && let Some((_, free)) =
                by_nodes.iter_mut().min_by_key(|(nodes, free)| Reverse((free.len(), bytes_on(nodes))))
            && !free.is_empty()
        {
            cpus.extend(take(free, group.threads - cpus.len()));
        }
    }
    placed
}
