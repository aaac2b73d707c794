//! Reads the NUMA nodes from sysfs.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::ids::{CpuSet, NodeId, NodeSet};
use crate::sysfs::{CPU_DIR, NODE_DIR, SysFs};

/// The kernel's own limit.
pub const MAX_NODES: usize = 1024;

/// A NUMA node.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Node {
    pub id: NodeId,
    /// Includes offline CPUs. Empty for a memory-only node, such as CXL.
    pub cpus: CpuSet,
    pub has_memory: bool,
    pub distances: BTreeMap<NodeId, u32>,
}

pub fn read_all(sysfs: &SysFs, present: &CpuSet, online: &CpuSet) -> Vec<Node> {
    let with_memory = sysfs.parse::<NodeSet>(&format!("{NODE_DIR}/has_memory")).filter(|nodes| !nodes.is_empty());
    let ids = &sysfs.numbered(NODE_DIR, "node") | &sysfs.parse(&format!("{NODE_DIR}/online")).unwrap_or_default();
    let lists: Vec<(NodeId, Option<CpuSet>)> =
        ids.iter().take(MAX_NODES).map(|id| (id, read_cpus(sysfs, id))).collect();
    // An offline CPU leaves its node's `cpulist` but keeps its `nodeN` link. The links also replace a missing list.
    let unlisted = if lists.iter().all(|(_, cpus)| cpus.is_some()) {
        present - online
    } else {
        present - &CpuSet::union_of(lists.iter().filter_map(|(_, cpus)| cpus.as_ref()))
    };
    let linked_nodes: Vec<_> =
        unlisted.iter().map(|cpu| (cpu, sysfs.numbered(&format!("{CPU_DIR}/cpu{cpu}"), "node").first())).collect();
    let read = |(id, listed): (NodeId, Option<CpuSet>)| {
        let folder = format!("{NODE_DIR}/node{id}");
        let linked = linked_nodes.iter().filter(|(_, node)| *node == Some(id)).map(|&(cpu, _)| cpu).collect();
        let row = sysfs.text(&format!("{folder}/distance")).unwrap_or_default();
        let row: Vec<u32> = row.split_whitespace().map_while(|distance| distance.parse().ok()).collect();
        // The distances are unlabelled, so they can only be matched to the nodes if there is one per node.
        let distances = if row.len() == ids.len() { ids.iter().zip(row).collect() } else { BTreeMap::new() };
        let has_memory =
            with_memory.as_ref().map_or_else(|| !has_no_memory(sysfs, &folder), |nodes| nodes.contains(id));
        Node { id, cpus: &listed.unwrap_or_default() | &linked, has_memory, distances }
    };
    lists.into_iter().map(read).collect()
}

fn read_cpus(sysfs: &SysFs, id: NodeId) -> Option<CpuSet> {
    sysfs.list_or_mask(&format!("{NODE_DIR}/node{id}/cpulist"), &format!("{NODE_DIR}/node{id}/cpumap"))
}

fn has_no_memory(sysfs: &SysFs, folder: &str) -> bool {
    let meminfo = sysfs.text(&format!("{folder}/meminfo")).unwrap_or_default();
    meminfo.split_ascii_whitespace().skip_while(|&word| word != "MemTotal:").nth(1) == Some("0")
}
