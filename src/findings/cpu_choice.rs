//! Chooses CPUs for one group after another. CPUs that one group gets are not offered to the next.

use std::collections::{BTreeMap, BTreeSet};

use super::evidence::PlacementGoal;
use super::inputs::{NOTABLE_BYTES, RuleInputs};
use super::placement_group::PlacementGroup;
use super::remedy::usable_cpus;
use crate::ids::{CpuSet, NodeSet};
use crate::topology::{Grouping, Level};

/// The CPUs for each group, in order.
pub fn choose_cpus(groups: &[PlacementGroup<'_>], inputs: &RuleInputs<'_>) -> Vec<CpuSet> {
    let moving = BTreeSet::from_iter(groups.iter().flat_map(PlacementGroup::busy_threads).map(|thread| thread.tid));
    let threads = inputs.figures.processes.iter().flat_map(|subject| subject.busy_threads());
    let occupied = threads.filter(|thread| !moving.contains(&thread.tid)).map(|thread| thread.cpu).collect();
    let mut pool =
        CpuPool { inputs, occupied, idle: inputs.idle.clone(), taken: CpuSet::default(), needed: CpuSet::default() };
    // Ranks choose first, because only whole idle L3s are of use to them.
    let mut order = Vec::from_iter(groups.iter().enumerate());
    order.sort_by_key(|(_, group)| !group.wants(&PlacementGoal::L3PerRank));
    let choices = BTreeMap::from_iter(order.into_iter().map(|(index, group)| (index, pool.take_for(group))));
    // A group gets its whole node if no other group needs any of it.
    let mut widen = |CpuChoice { cpus, node }| {
        let is_free = !(&node - &cpus).intersects(&pool.taken);
        pool.taken = if is_free { &pool.taken | &node } else { pool.taken.clone() };
        if is_free { &cpus | &node } else { cpus }
    };
    choices.into_values().map(&mut widen).collect()
}

#[derive(Clone)]
struct CpuPool<'a> {
    inputs: &'a RuleInputs<'a>,
    /// The CPUs of the busy threads that no remedy moves.
    occupied: CpuSet,
    /// The CPUs that are idle, or that earlier groups will leave.
    idle: CpuSet,
    /// The CPUs that earlier groups have got.
    taken: CpuSet,
    /// As many of those as their threads need.
    needed: CpuSet,
}

struct CpuChoice {
    /// The least that it needs.
    cpus: CpuSet,
    /// What it may have, if there is room. It is empty unless the goal is a node and not some L3s.
    node: CpuSet,
}

impl CpuPool<'_> {
    fn take_for(&mut self, group: &PlacementGroup<'_>) -> CpuChoice {
        let mut choice = self.choose_for(group);
        if (&choice.cpus - &self.taken).len() < group.cpus_needed() {
            // Too few L3s are left, so it gets the spare CPUs of those that earlier groups have.
            choice = Self { taken: self.needed.clone(), ..self.clone() }.choose_for(group);
        }
        let choice = if choice.cpus.is_empty() { CpuChoice { cpus: group.mask(), ..choice } } else { choice };
        let parts = self.l3s_by_distance(&choice.cpus, &(&(&choice.cpus - &self.needed) - &self.occupied));
        let per_part = group.cpus_needed().div_ceil(parts.len().max(1));
        self.needed = &self.needed | &parts.iter().flat_map(|(_, l3)| l3.iter().take(per_part)).collect();
        self.taken = &self.taken | &choice.cpus;
        let left = &(&group.runs_on() - &choice.cpus) - &self.occupied;
        self.idle = &self.idle | &(&left & &self.inputs.topology.unreserved());
        choice
    }

    fn choose_for(&self, group: &PlacementGroup<'_>) -> CpuChoice {
        let usable = self.usable_for(group);
        let open = Some(&usable - &self.taken).filter(|open| !open.is_empty()).unwrap_or(usable);
        match group.wants(&PlacementGoal::L3PerRank) {
            true => CpuChoice { cpus: self.l3_per_rank(group, &open), node: CpuSet::default() },
            false => self.enough_cpus(group, &open),
        }
    }

    /// Its cpuset's CPUs, unless the cpuset is what keeps it from its goal.
    fn usable_for(&self, group: &PlacementGroup<'_>) -> CpuSet {
        let within = usable_cpus(group.processes[0], self.inputs);
        let has_unused_l3 = || self.inputs.idle_l3s(&self.idle, &within).iter().any(|l3| self.is_unused(l3));
        let lacks_l3 = group.wants(&PlacementGoal::OwnL3) && !has_unused_l3();
        if lacks_l3 || group.wants(&PlacementGoal::WiderCpuset) { self.inputs.topology.unreserved() } else { within }
    }

    /// Whether nothing runs on the L3s of these CPUs, and no earlier group has got any part of them.
    fn is_unused(&self, cpus: &CpuSet) -> bool {
        let whole = &self.inputs.topology.widened_to(Level::Ccx, cpus) & self.inputs.topology.online();
        whole.is_subset(&self.idle) && !whole.intersects(&self.taken)
    }

    /// The L3s within `open`, the nearest to `from` first.
    fn l3s_by_distance(&self, from: &CpuSet, open: &CpuSet) -> Vec<(Option<u32>, CpuSet)> {
        let topology = self.inputs.topology;
        let node_of = |cpus: &CpuSet| topology.node_of(cpus.first()?);
        let home = node_of(from).and_then(|node| topology.node(node));
        let l3s = topology.split(open, Grouping::Level(Level::Ccx)).unwrap_or_else(|_| vec![open.clone()]);
        let distance_to = |l3: &CpuSet| home?.distances.get(&node_of(l3)?).copied();
        let mut l3s = Vec::from_iter(l3s.into_iter().map(|l3| (distance_to(&l3), l3)));
        l3s.sort_by_key(|&(distance, _)| distance);
        l3s
    }

    /// The L3s that its ranks have, and then idle ones, until each rank has one.
    fn l3_per_rank(&self, group: &PlacementGroup<'_>, open: &CpuSet) -> CpuSet {
        let masks = Vec::from_iter(group.processes.iter().filter_map(|subject| subject.process.allowed()));
        let (bound, idle) = (CpuSet::union_of(&masks), CpuSet::union_of(&self.inputs.idle_l3s(&self.idle, open)));
        let l3s = self.l3s_by_distance(&bound, open).into_iter().map(|(_, l3)| l3);
        let (own, others): (Vec<_>, Vec<_>) =
            l3s.partition(|l3| l3.intersects(&bound) && !l3.intersects(&self.occupied));
        let ranks = group.workload.map_or(group.processes.len(), |job| job.ranks().len());
        let (idle, shared): (Vec<_>, Vec<_>) = others.into_iter().partition(|l3| l3.is_subset(&idle));
        CpuSet::union_of(own.iter().chain(&idle).chain(shared.iter().filter(|l3| l3.intersects(&bound))).take(ranks))
    }

    /// Adds whole L3s until each busy thread has a CPU.
    fn enough_cpus(&self, group: &PlacementGroup<'_>, open: &CpuSet) -> CpuChoice {
        let topology = self.inputs.topology;
        let (needed, mask, runs_on, pages) = (group.cpus_needed(), group.mask(), group.runs_on(), group.pages());
        let available = &(&self.idle | &(&runs_on - &self.occupied)) - &self.taken;
        let has_room = |cpus: &CpuSet| (cpus & &available).len() >= needed;
        let has_cores = |cpus: &CpuSet| {
            let whole_cores = cpus - &topology.widened_to(Level::Core, &(cpus - &available));
            topology.without_smt(&whole_cores).len() >= needed
        };
        let cpus_of = |nodes: &NodeSet| &topology.online_of_nodes(&topology.near_nodes(nodes)) & open;

        // Threads move much faster than pages, so they go to the pages if there is room. Under a bind policy they
        // must, because new pages would go to the old node again.
        let home = cpus_of(&pages.home().into_iter().collect());
        let node = match (group.wants(&PlacementGoal::NearMemory), &group.goals[..]) {
            (true, _) if !home.is_empty() && (has_room(&home) || pages.has_policy("bind")) => home,
            (true, _) | (_, [PlacementGoal::OwnCores]) => cpus_of(&topology.nodes_of(&runs_on)),
            _ => CpuSet::default(),
        };
        let wants_own_l3 = group.wants(&PlacementGoal::OwnL3);
        let is_widened = node.is_empty() && !wants_own_l3 && !group.wants(&PlacementGoal::NearMemory);
        let extra = group
            .goals
            .iter()
            .filter_map(|goal| if let PlacementGoal::AlsoOn(cpus) = goal { Some(cpus) } else { None });
        let mut cpus = &CpuSet::union_of(extra.chain(is_widened.then_some(&mask))) & open;

        let mut l3s = self.l3s_by_distance(if node.is_empty() { &runs_on } else { &node }, open);
        l3s.retain(|(_, l3)| l3.intersects(&available) || (is_widened && l3.intersects(&mask)));
        l3s.sort_by_cached_key(|(distance, l3)| {
            let is_shared = wants_own_l3 && !self.is_unused(l3);
            (is_shared, !l3.intersects(if is_widened { &mask } else { &node }), *distance, (l3 - &available).len())
        });
        let wants_cores = group.wants(&PlacementGoal::OwnCores);
        for (_, l3) in &l3s {
            let is_near = l3.is_subset(&cpus_of(&topology.nodes_of(&cpus)));
            if has_room(&cpus) && !(wants_cores && is_near && !has_cores(&cpus)) {
                break;
            }
            // The scheduler might then put all threads on the new node, and leave the pages on the old one.
            let leaves_pages = !is_near && pages.sum(|_| true).own >= NOTABLE_BYTES && has_room(l3);
            cpus = if leaves_pages && !pages.has_policy("bind") { l3.clone() } else { &cpus | l3 };
        }
        let is_on_node = cpus.is_subset(&node) && !wants_own_l3;
        CpuChoice { cpus, node: if is_on_node { node } else { CpuSet::default() } }
    }
}
