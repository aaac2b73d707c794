//! Each node's memory.

use crate::collect::reader::ReadContext;
use crate::ids::NodeId;
use crate::sample::{NodeMemory, Sample};
use crate::sysfs::{NODE_DIR, SysFs};

pub fn add_node_memory(context: &ReadContext<'_>, sample: &mut Sample) {
    sample.memory = context.topology.nodes().iter().filter_map(|node| node_memory(context.sysfs, node.id)).collect();
}

pub fn node_memory(sysfs: &SysFs, node: NodeId) -> Option<NodeMemory> {
    let meminfo = sysfs.text(&format!("{NODE_DIR}/node{node}/meminfo"))?;
    let pools = format!("{NODE_DIR}/node{node}/hugepages");
    let sizes = sysfs.list(&pools);
    let pooled = |file: &str| {
        let in_pool = |pool: &String| {
            let kib: u64 = pool.strip_prefix("hugepages-")?.strip_suffix("kB")?.parse().ok()?;
            kib.checked_mul(1024)?.checked_mul(sysfs.parse(&format!("{pools}/{pool}/{file}"))?)
        };
        sizes.iter().filter_map(in_pool).reduce(u64::saturating_add)
    };
    // A capture may lack the pools. `meminfo` counts only pages of the default size, and does not give that size.
    let has_no_pool = || value(&meminfo, "HugePages_Total:").filter(|&pages| pages == 0);
    let huge_bytes = pooled("nr_hugepages").or_else(has_no_pool);
    let free_gigantic_pages: u64 = match huge_bytes {
        Some(0) => 0,
        _ => sysfs.parse(&format!("{pools}/hugepages-1048576kB/free_hugepages")).unwrap_or(0),
    };
    Some(NodeMemory {
        node,
        total_bytes: bytes(&meminfo, "MemTotal:")?,
        free_bytes: bytes(&meminfo, "MemFree:"),
        inactive_file_bytes: bytes(&meminfo, "Inactive(file):").unwrap_or(0),
        active_file_bytes: bytes(&meminfo, "Active(file):"),
        free_huge_bytes: huge_bytes.filter(|&bytes| bytes > 0).and_then(|_| pooled("free_hugepages")).unwrap_or(0),
        free_gigantic_bytes: Some(free_gigantic_pages.saturating_mul(1 << 30)),
        huge_bytes,
        file_bytes: bytes(&meminfo, "FilePages:"),
        shmem_bytes: bytes(&meminfo, "Shmem:"),
        anon_bytes: bytes(&meminfo, "AnonPages:"),
    })
}

/// From a row such as `Node 0 MemTotal: 123 kB`.
pub fn bytes(meminfo: &str, key: &str) -> Option<u64> {
    value(meminfo, key)?.checked_mul(1024)
}

fn value(meminfo: &str, key: &str) -> Option<u64> {
    meminfo.split_ascii_whitespace().skip_while(|&word| word != key).nth(1)?.parse().ok()
}
