//! Turns the goals of the groups into demands, so that the solver chooses the CPUs of all remedies together.

use std::collections::BTreeSet;

use super::evidence::PlacementGoal;
use super::inputs::{NOTABLE_BYTES, RuleInputs};
use super::placement_group::PlacementGroup;
use super::remedy::usable_cpus;
use crate::change::{own_bytes_by_node, resources_without};
use crate::ids::CpuSet;
use crate::solver::{self, Demand, Size};
use crate::topology::Level;

/// The CPUs for each group, in order.
pub fn choose_cpus(groups: &[PlacementGroup<'_>], inputs: &RuleInputs<'_>) -> Vec<CpuSet> {
    let topology = inputs.topology;
    let leaving = BTreeSet::from_iter(groups.iter().flat_map(PlacementGroup::busy_threads).map(|thread| thread.tid));
    let runs_on = CpuSet::union_of(&Vec::from_iter(groups.iter().map(PlacementGroup::runs_on)));
    let demands = Vec::from_iter(groups.iter().map(|group| demand(group, groups, inputs)));
    let mut chosen = solver::place(&resources_without(inputs.figures, &leaving, &runs_on), &demands);

    let mut taken = CpuSet::union_of(&chosen);
    for ((group, demand), cpus) in groups.iter().zip(&demands).zip(&mut chosen) {
        // A group that only has to be on some node gets all of that, if no other group needs any of it.
        let node = &topology.online_of_nodes(&topology.near_nodes(&topology.nodes_of(cpus))) & &demand.allowed;
        if cpus.is_empty() {
            *cpus = group.mask();
        } else if wants_a_node(group) && !(&node - cpus).intersects(&taken) {
            taken = &taken | &node;
            *cpus = &*cpus | &node;
        }
    }
    chosen
}

fn wants_only_cores(group: &PlacementGroup<'_>) -> bool {
    group.goals[..] == [&PlacementGoal::OwnCores]
}

fn wants_a_node(group: &PlacementGroup<'_>) -> bool {
    let wants_l3s = group.wants(&PlacementGoal::OwnL3) || group.wants(&PlacementGoal::L3PerRank);
    (group.wants(&PlacementGoal::NearMemory) || wants_only_cores(group)) && !wants_l3s
}

fn demand(group: &PlacementGroup<'_>, all: &[PlacementGroup<'_>], inputs: &RuleInputs<'_>) -> Demand {
    let (pages, mask) = (group.pages(), group.mask());
    let has_ranks = group.wants(&PlacementGoal::L3PerRank);
    let allowed = allowed_cpus(group, inputs);
    let size = if has_ranks {
        Size::L3s(group.workload.map_or(group.processes.len(), |job| job.ranks().len()))
    } else if group.wants(&PlacementGoal::OwnCores) {
        // Cores are not worth leaving its node for, or driving another group off it.
        let near = &inputs.topology.online_of_nodes(&inputs.topology.nodes_of(&group.runs_on())) & &allowed;
        let needed = group.cpus_needed();
        let on_node = all.iter().filter(|other| other.runs_on().intersects(&near));
        let needed_by_all: usize = on_node.map(PlacementGroup::cpus_needed).sum();
        if inputs.topology.without_smt(&near).len() >= needed_by_all.max(needed) && wants_only_cores(group) {
            Size::Cores(needed as f64)
        } else {
            Size::Cpus(needed as f64)
        }
    } else {
        Size::Cpus(group.cpus_needed() as f64)
    };
    let also_on = group.goals.iter().filter_map(|goal| match goal {
        PlacementGoal::AlsoOn(cpus) => Some(cpus),
        _ => None,
    });
    // Threads move much faster than pages, so they go to the pages if there is room.
    let follows_pages = group.wants(&PlacementGoal::NearMemory) || pages.sum(|_| true).own >= NOTABLE_BYTES;
    Demand {
        kept: CpuSet::union_of(also_on),
        now: if mask.len() * 2 <= inputs.topology.online().len() { mask } else { group.runs_on() },
        memory: own_bytes_by_node([&pages]),
        moves_pages: has_ranks || !follows_pages,
        needs_own_l3s: group.wants(&PlacementGoal::OwnL3),
        ..Demand::new(size, allowed)
    }
}

/// Its cpuset's CPUs, unless the cpuset is what keeps it from its goal, and of those the ones that can meet the goal.
fn allowed_cpus(group: &PlacementGroup<'_>, inputs: &RuleInputs<'_>) -> CpuSet {
    let topology = inputs.topology;
    let within = usable_cpus(group.processes[0], inputs);
    let lacks_l3 = group.wants(&PlacementGoal::OwnL3) && inputs.idle_l3s(&inputs.idle, &within).is_empty();
    let usable = if lacks_l3 || group.wants(&PlacementGoal::WiderCpuset) { topology.unreserved() } else { within };
    let of_nodes = |nodes| topology.online_of_nodes(&topology.near_nodes(&nodes));
    let pages = group.pages();
    let useful = if group.wants(&PlacementGoal::L3PerRank) {
        let idle = CpuSet::union_of(&inputs.idle_l3s(&inputs.idle, &usable));
        &idle | &topology.widened_to(Level::Ccx, &group.mask())
    } else if group.wants(&PlacementGoal::NearMemory) && pages.has_policy("bind") {
        // New pages would go to the old node again.
        of_nodes(pages.home().into_iter().collect())
    } else if wants_only_cores(group) {
        of_nodes(topology.nodes_of(&group.runs_on()))
    } else {
        return usable;
    };
    if useful.intersects(&usable) { &useful & &usable } else { usable }
}
