//! Each node's memory.

use crate::sample::NodeMemory;
use crate::source::{NODE_DIR, Source};
use crate::topology::Topology;

pub fn read(source: &Source, topology: &Topology) -> Vec<NodeMemory> {
    let read_node = |node| {
        let meminfo = source.text(&format!("{NODE_DIR}/node{node}/meminfo"))?;
        Some(NodeMemory { node, total_bytes: bytes(&meminfo, "MemTotal:")?, free_bytes: bytes(&meminfo, "MemFree:") })
    };
    topology.nodes().iter().filter_map(|node| read_node(node.id)).collect()
}

/// From a row such as `Node 0 MemTotal: 123 kB`.
fn bytes(meminfo: &str, key: &str) -> Option<u64> {
    meminfo.split_ascii_whitespace().skip_while(|&word| word != key).nth(1)?.parse::<u64>().ok()?.checked_mul(1024)
}
