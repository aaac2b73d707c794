//! Gives each busy thread a CPU of its own.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashSet, VecDeque};

use super::request::PinRequest;
use crate::ids::{CpuId, CpuSet, NodeSet, ProcessId, Tid};
use crate::model::{Figures, ProcessFigures};
use crate::sample::Process;
use crate::topology::Level;

/// The other processes that are pinned and busy on some of the CPUs, each with those CPUs.
pub fn neighbours<'a>(cpus: &CpuSet, subjects: &[&ProcessFigures], figures: &'a Figures) -> Vec<(&'a Process, CpuSet)> {
    // The scheduler can move a thread elsewhere if its mask has over half of the machine.
    let is_pinned = |mask: &CpuSet| mask.len() * 2 <= figures.topology().online().len();
    let own: HashSet<ProcessId> = subjects.iter().map(|subject| subject.process.id).collect();
    let others = figures.occupants(cpus).into_iter().map(|occupant| occupant.figures);
    let neighbours = others.filter(|other| !own.contains(&other.process.id)).map(|other| {
        let busy = other.busy_threads().filter(|thread| cpus.contains(thread.cpu));
        let pinned = busy.filter(|thread| thread.allowed.as_ref().is_some_and(is_pinned));
        (&*other.process, pinned.map(|thread| thread.cpu).collect::<CpuSet>())
    });
    neighbours.filter(|(_, taken)| !taken.is_empty()).collect()
}

/// Takes the CCXs in turn, whole cores first, and the cores of pinned neighbours last. Where pages will be moved, each
/// process gets as few nodes as possible, so that its pages can be local to all its threads.
pub fn assign(
    request: &PinRequest,
    cpus: &CpuSet,
    subjects: &[&ProcessFigures],
    figures: &Figures,
) -> BTreeMap<Tid, CpuId> {
    let topology = figures.topology();
    let taken = CpuSet::union_of(neighbours(cpus, subjects, figures).iter().map(|(_, taken)| taken));
    let taken_cores = topology.widened_to(Level::Core, &taken);
    let tiers = [&(cpus - &taken_cores) - &taken, &(cpus & &taken_cores) - &taken, taken];
    let mut order: Vec<CpuId> = tiers.iter().flat_map(|tier| topology.ccxs_in_turn(tier)).collect();
    let mut busy = Vec::from_iter(subjects.iter().map(|subject| (request.busy_threads_of(subject), subject)));
    let all_busy: Vec<Tid> = busy.iter().flat_map(|(tids, _)| tids).copied().collect();
    if !request.migrate {
        return all_busy.into_iter().zip(order).collect();
    }

    // SMT siblings are used only if there are too few cores.
    let free_cores = topology.without_smt(&tiers[0]).len();
    order.truncate(if all_busy.len() <= free_cores { free_cores } else { order.len() });
    let mut by_nodes: BTreeMap<NodeSet, VecDeque<CpuId>> = BTreeMap::new();
    for cpu in order {
        by_nodes.entry(topology.local_nodes_for(&CpuSet::single(cpu))).or_default().push_back(cpu);
    }
    busy.sort_by_key(|(tids, _)| Reverse(tids.len()));
    let mut assigned = BTreeMap::new();
    for (tids, subject) in busy {
        let mut tids = VecDeque::from(tids);
        let bytes_on =
            |nodes: &NodeSet| subject.process.placement().map(|pages| pages.sum(|node| nodes.contains(node)).own);
        while !tids.is_empty()
            && let Some((_, free)) =
                by_nodes.iter_mut().min_by_key(|(nodes, free)| Reverse((free.len(), bytes_on(nodes))))
            && !free.is_empty()
        {
            let count = tids.len().min(free.len());
            assigned.extend(tids.drain(..count).zip(free.drain(..count)));
        }
    }
    assigned
}
