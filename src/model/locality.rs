//! Compares where something runs with where its pages are. It serves processes and workloads alike.

use std::collections::BTreeMap;

use crate::ids::{CpuId, CpuSet, NodeId, NodeSet};
use crate::sample::{NodePages, Placement};
use crate::topology::Topology;

/// A process or workload on one node: its share of run time beside its pages.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct NodeShare {
    pub node: NodeId,
    pub runs_pct: f64,
    pub pages: NodePages,
    /// Of all its own pages.
    pub own_pct: Option<f64>,
}

/// A share for every node with one of the weighted CPUs, or with pages.
pub fn node_shares(weights: &[(CpuId, f64)], placement: Option<&Placement>, topology: &Topology) -> Vec<NodeShare> {
    let all_weight: f64 = weights.iter().map(|(_, weight)| weight).sum();
    let mut runs: BTreeMap<NodeId, f64> = BTreeMap::new();
    for (node, weight) in weights.iter().filter_map(|&(cpu, weight)| Some((topology.node_of(cpu)?, weight))) {
        *runs.entry(node).or_default() += weight / all_weight * 100.0;
    }
    let no_pages = BTreeMap::new();
    let pages = placement.map_or(&no_pages, |placement| &placement.nodes);
    let all_own: f64 = pages.values().map(|pages| pages.own as f64).sum();
    let share = |node| {
        let pages = pages.get(&node).copied().unwrap_or_default();
        let own_pct = (all_own > 0.0).then(|| pages.own as f64 / all_own * 100.0);
        NodeShare { node, runs_pct: runs.get(&node).copied().unwrap_or(0.0), pages, own_pct }
    };
    runs.keys().chain(pages.keys()).copied().collect::<NodeSet>().iter().map(share).collect()
}

/// The sum over nodes of the share of run time there times the share of own pages there or on an equally near node.
pub fn local_pct(shares: &[NodeShare], topology: &Topology) -> Option<f64> {
    let near_pct = |node| {
        let near = topology.near_nodes(&NodeSet::single(node));
        shares.iter().filter(|share| near.contains(share.node)).map(|share| share.own_pct).sum::<Option<f64>>()
    };
    let products = shares.iter().map(|share| Some(share.runs_pct * near_pct(share.node)? / 100.0));
    if shares.iter().any(|share| share.runs_pct > 0.0) { products.sum() } else { None }
}

/// The Local% of something that runs evenly on these CPUs.
pub fn even_local_pct(cpus: &CpuSet, pages: &Placement, topology: &Topology) -> Option<f64> {
    local_pct(&node_shares(&Vec::from_iter(cpus.iter().map(|cpu| (cpu, 1.0))), Some(pages), topology), topology)
}
