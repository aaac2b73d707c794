//! Queries about NUMA nodes, and the firmware setting that is inferred from them.

use std::collections::HashMap;
use std::fmt;

use super::{Generation, Level, Node, Topology};
use crate::ids::{CpuSet, NodeId, NodeSet};

/// Firmware reports a distance of 11 or 12 within a socket, and at least 20 between sockets.
const OTHER_SOCKET_DISTANCE: u32 = 20;
/// The distance between nodes that L3 as NUMA split from one. With four L3s, only this distinguishes it from NPS4.
const SAME_DOMAIN_DISTANCE: u32 = 11;

/// An EPYC's NUMA setting in the firmware. No file reports it, so it is inferred from the nodes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NumaMode {
    /// Nodes per socket. 0 means one node for both sockets.
    Nps(usize),
    NodePerL3,
    /// Naples, which has no NPS setting.
    NodePerDie,
}

impl fmt::Display for NumaMode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Nps(nodes) => write!(f, "NPS{nodes}"),
            Self::NodePerL3 => f.write_str("L3 as NUMA"),
            Self::NodePerDie => f.write_str("node per die"),
        }
    }
}

impl Topology {
    pub fn nodes(&self) -> &[Node] {
        &self.inventory.nodes
    }

    pub fn node(&self, id: NodeId) -> Option<&Node> {
        self.nodes().iter().find(|node| node.id == id)
    }

    pub fn nodes_of(&self, cpus: &CpuSet) -> NodeSet {
        self.nodes().iter().filter(|node| node.cpus.intersects(cpus)).map(|node| node.id).collect()
    }

    pub fn online_of_nodes(&self, nodes: &NodeSet) -> CpuSet {
        &CpuSet::union_of(nodes.iter().filter_map(|id| Some(&self.node(id)?.cpus))) & self.online()
    }

    /// The node that a node's CPUs allocate from: itself or, if it has no memory, the nearest one that does.
    pub fn memory_node_for(&self, id: NodeId) -> Option<NodeId> {
        let node = self.node(id)?;
        if node.has_memory {
            return Some(id);
        }
        let candidates = self.nodes().iter().filter(|other| other.has_memory);
        candidates.filter_map(|other| Some((*node.distances.get(&other.id)?, other.id))).min().map(|(_, id)| id)
    }

    pub fn memory_nodes_for(&self, cpus: &CpuSet) -> NodeSet {
        self.nodes_of(cpus).iter().filter_map(|node| self.memory_node_for(node)).collect()
    }

    /// These nodes plus those that share their memory channels. Pages on any of them are equally close.
    pub fn near_nodes(&self, nodes: &NodeSet) -> NodeSet {
        NodeSet::union_of(nodes.iter().filter_map(|node| self.memory_domains.get(&node)).chain([nodes]))
    }

    /// The nodes whose memory is local to some CPUs.
    pub fn local_nodes_for(&self, cpus: &CpuSet) -> NodeSet {
        self.near_nodes(&self.memory_nodes_for(cpus))
    }

    /// Groups nodes by memory channels. L3 as NUMA splits a node's CPUs, but its memory stays interleaved as before.
    pub(super) fn find_memory_domains(&self) -> HashMap<NodeId, NodeSet> {
        if self.numa_mode() != Some(NumaMode::NodePerL3) {
            return HashMap::new();
        }
        let with_memory: NodeSet = self.nodes().iter().filter(|node| node.has_memory).map(|node| node.id).collect();
        let domain = |node: &Node| {
            let near = node.distances.iter().filter(|&(_, &distance)| distance <= SAME_DOMAIN_DISTANCE);
            (node.id, &near.map(|(&id, _)| id).collect() & &with_memory)
        };
        self.nodes().iter().map(domain).collect()
    }

    /// The online CPUs that are in no node, as in a capture that lacks some nodes' files.
    pub fn cpus_without_node(&self) -> CpuSet {
        self.online() - &CpuSet::union_of(self.nodes().iter().map(|node| &node.cpus))
    }

    /// The inferred NUMA setting. `None` on other processors, and in a guest, whose nodes do not reflect the firmware.
    pub fn numa_mode(&self) -> Option<NumaMode> {
        let processor = self.processor();
        let is_from_firmware = !processor.is_virtual() && !self.inventory.numa_overridden;
        if !(processor.is_server_zen() && is_from_firmware && self.cpus_without_node().is_empty()) {
            return None;
        }
        let is_naples = Generation::of(processor).is_some_and(Generation::is_naples);
        let socket = self.cpus_of(self.parts(Level::Socket).next()?);
        let home = self.nodes().iter().find(|node| node.cpus.intersects(socket))?;
        // A node whose CPUs are all offline is not in the tree, but its distance shows which socket it is in.
        let placed = self.placed();
        let is_near =
            |node: &Node| home.distances.get(&node.id).is_some_and(|&distance| distance < OTHER_SOCKET_DISTANCE);
        let is_all_offline = |node: &Node| !node.cpus.is_empty() && !node.cpus.intersects(&placed);
        let in_socket = |node: &&Node| node.cpus.intersects(socket) || (is_all_offline(node) && is_near(node));
        let has_split_node = home.distances.values().any(|&distance| distance == SAME_DOMAIN_DISTANCE);
        let spanned = |level| self.parts(level).filter(|&part| self.cpus_of(part).intersects(&home.cpus)).count();
        match self.nodes().iter().filter(in_socket).count() {
            _ if spanned(Level::Socket) > 1 => Some(NumaMode::Nps(0)),
            4 if is_naples => Some(NumaMode::NodePerDie),
            _ if is_naples => None,
            _ if spanned(Level::Ccx) == 1 && has_split_node => Some(NumaMode::NodePerL3),
            nodes @ (1 | 2 | 4) => Some(NumaMode::Nps(nodes)),
            _ => (spanned(Level::Ccx) == 1).then_some(NumaMode::NodePerL3),
        }
    }
}
