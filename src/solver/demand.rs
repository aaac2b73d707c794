//! What a workload asks of the solver.

use std::collections::BTreeMap;

use crate::ids::{CpuSet, NodeId, NodeSet};

/// How much a workload needs. Workloads that share an L3 may each need a fraction of a core.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Size {
    Cpus(f64),
    Cores(f64),
    L3s(usize),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Demand {
    pub size: Size,
    /// It gets no other CPUs.
    pub allowed: CpuSet,
    /// It gets at least the L3s of these CPUs.
    pub kept: CpuSet,
    /// Where it is. Empty if no place counts as staying.
    pub now: CpuSet,
    /// Its own bytes on each node.
    pub memory: BTreeMap<NodeId, u64>,
    /// Whether its pages go with it. Otherwise it is drawn to them.
    pub moves_pages: bool,
    pub device_nodes: NodeSet,
    pub needs_own_l3s: bool,
    /// Nodes that share their memory channels count as one.
    pub needs_one_node: bool,
    /// It gets either all that it needs or nothing. Otherwise it gets the best that there is.
    pub is_optional: bool,
}

impl Demand {
    pub fn new(size: Size, allowed: CpuSet) -> Self {
        Self {
            size,
            allowed,
            kept: CpuSet::default(),
            now: CpuSet::default(),
            memory: BTreeMap::new(),
            moves_pages: false,
            device_nodes: NodeSet::default(),
            needs_own_l3s: false,
            needs_one_node: false,
            is_optional: false,
        }
    }
}
