//! Binds guests to nodes, whose CPUs they share.

use std::collections::BTreeMap;

use super::resources::Resources;
use crate::ids::{CpuSet, NodeId, NodeSet};
use crate::topology::Part;

#[derive(Clone, Copy)]
pub struct NodeDemand<'a> {
    pub vcpus: usize,
    pub bytes: u64,
    /// Its memory on each node is a multiple of this.
    pub page_bytes: u64,
    /// It gets a part on each of these.
    pub device_nodes: &'a NodeSet,
    /// The most vCPUs that all guests together may have for each CPU of a node.
    pub vcpus_per_cpu: f64,
}

/// A guest's part of one node.
pub struct NodeBinding {
    pub node: NodeId,
    pub cpus: CpuSet,
    pub vcpus: usize,
    pub bytes: u64,
}

struct Candidate {
    socket: Option<Part>,
    node: NodeId,
    cpus: CpuSet,
    /// The vCPUs that it has for each CPU so far.
    load: f64,
}

/// Takes the fewest nodes, in one socket if possible, and the least loaded among those. `bound` has the vCPUs on each
/// node, and gets this guest's too. Its memory is taken out of the resources. None if it does not fit.
pub fn bind_to_nodes(
    resources: &mut Resources<'_>,
    bound: &mut BTreeMap<NodeId, f64>,
    demand: NodeDemand<'_>,
) -> Option<Vec<NodeBinding>> {
    let mut candidates: BTreeMap<NodeId, Candidate> = BTreeMap::new();
    for l3 in resources.l3s.iter().filter(|l3| !l3.free_cpus.is_empty()) {
        let empty = Candidate { socket: l3.socket, node: l3.node, cpus: CpuSet::default(), load: 0.0 };
        let candidate = candidates.entry(l3.node).or_insert(empty);
        candidate.cpus = &candidate.cpus | &l3.free_cpus;
        candidate.load = bound.get(&l3.node).unwrap_or(&0.0) / candidate.cpus.len() as f64;
    }
    let mut candidates = Vec::from_iter(candidates.into_values());
    candidates.sort_by(|a, b| a.load.total_cmp(&b.load));
    candidates.sort_by_key(|candidate| !demand.device_nodes.contains(candidate.node));

    let mut counts = demand.device_nodes.len().max(1)..=candidates.len().min(demand.vcpus);
    let bindings = counts.find_map(|count| {
        let has_room = |candidate: &&Candidate| {
            let cpus = candidate.cpus.len() as f64;
            let vcpus = demand.vcpus.div_ceil(count) as f64;
            // A guest with more vCPUs than CPUs would wait for itself.
            vcpus <= cpus
                && (candidate.load * cpus + vcpus).round() <= demand.vcpus_per_cpu * cpus
                && resources.bytes.get(&candidate.node) >= Some(&(demand.bytes / count as u64))
        };
        let with_room = Vec::from_iter(candidates.iter().filter(has_room));
        let in_socket = |first: &&Candidate| with_room.iter().copied().filter(|it| it.socket == first.socket).collect();
        let mut choices = with_room.iter().map(in_socket).chain([with_room.clone()]);
        choices.find_map(|nodes: Vec<&Candidate>| bind(resources, nodes.get(..count)?, demand))
    })?;
    for binding in &bindings {
        *bound.entry(binding.node).or_default() += binding.vcpus as f64;
        resources.bytes.entry(binding.node).and_modify(|left| *left -= binding.bytes);
    }
    Some(bindings)
}

/// Divides the vCPUs evenly among the nodes.
fn bind(resources: &Resources<'_>, nodes: &[&Candidate], demand: NodeDemand<'_>) -> Option<Vec<NodeBinding>> {
    let cpus = BTreeMap::from_iter(nodes.iter().map(|candidate| (candidate.node, &candidate.cpus)));
    if !demand.device_nodes.iter().all(|node| cpus.contains_key(&node)) {
        return None;
    }
    let share = |(index, &node)| (node, (demand.vcpus + index) / nodes.len());
    let vcpus = BTreeMap::from_iter(cpus.keys().rev().enumerate().map(share));
    let bytes = resources.divide_memory(demand.bytes, demand.page_bytes, &vcpus)?;
    let binding = |(node, bytes)| NodeBinding { node, cpus: cpus[&node].clone(), vcpus: vcpus[&node], bytes };
    Some(bytes.into_iter().map(binding).collect())
}
