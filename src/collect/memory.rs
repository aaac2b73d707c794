//! Each node's memory.

use crate::ids::NodeId;
use crate::sample::NodeMemory;
use crate::source::{NODE_DIR, Source};
use crate::topology::Topology;

pub fn read(source: &Source, topology: &Topology) -> Vec<NodeMemory> {
    topology.nodes().iter().filter_map(|node| node_memory(source, node.id)).collect()
}

pub fn node_memory(source: &Source, node: NodeId) -> Option<NodeMemory> {
    let (meminfo, pools) =
        (source.text(&format!("{NODE_DIR}/node{node}/meminfo"))?, format!("{NODE_DIR}/node{node}/hugepages"));
    let free_in = |pool: &String| {
        let kib: u64 = pool.strip_prefix("hugepages-")?.strip_suffix("kB")?.parse().ok()?;
        kib.checked_mul(1024)?.checked_mul(source.parse(&format!("{pools}/{pool}/free_hugepages"))?)
    };
    Some(NodeMemory {
        node,
        total_bytes: bytes(&meminfo, "MemTotal:")?,
        free_bytes: bytes(&meminfo, "MemFree:"),
        inactive_file_bytes: bytes(&meminfo, "Inactive(file):").unwrap_or(0),
        free_huge_bytes: source.list(&pools).iter().filter_map(free_in).fold(0, u64::saturating_add),
    })
}

/// From a row such as `Node 0 MemTotal: 123 kB`.
fn bytes(meminfo: &str, key: &str) -> Option<u64> {
    meminfo.split_ascii_whitespace().skip_while(|&word| word != key).nth(1)?.parse::<u64>().ok()?.checked_mul(1024)
}
