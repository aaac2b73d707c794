//! Whether pages can go where they are meant to.

use super::plan::Bytes;
use crate::ids::{NodeSet, Pid};
use crate::sample::NodeMemory;
use crate::text::size;

/// The share of a node that a move leaves alone, so that it never pushes the node into reclaim of live data.
const RESERVE_DIVISOR: u64 = 32;

/// What a move may fill: free memory and cold file cache, less the reserve.
pub fn spare_bytes(memory: &NodeMemory) -> Option<u64> {
    Some(
        memory
            .free_bytes?
            .saturating_add(memory.inactive_file_bytes)
            .saturating_sub(memory.total_bytes / RESERVE_DIVISOR),
    )
}

pub fn shortage(bytes: Bytes, with_shared: bool, nodes: &NodeSet, memory: &[NodeMemory]) -> Option<String> {
    let targets = || memory.iter().filter(|memory| nodes.contains(memory.node));
    let spare = targets().filter_map(spare_bytes).reduce(u64::saturating_add)?;
    // hugetlb pages go into the target's pool first, and only the rest needs ordinary memory.
    let pooled = bytes.remote_huge.min(targets().map(|memory| memory.free_huge_bytes).fold(0, u64::saturating_add));
    let needed = bytes.to_move(with_shared).saturating_sub(pooled);
    (needed > spare).then(|| {
        format!("{} would not fit: node {nodes} has {} free to take; choose more nodes", size(needed), size(spare))
    })
}

/// The kernel refuses even root a node outside the process's `cpuset.mems`.
pub fn outside_cpuset(nodes: &NodeSet, allowed: &NodeSet, pid: Pid) -> Option<String> {
    (!nodes.intersects(allowed))
        .then(|| format!("the cpuset of {pid} allows memory only on node {allowed}; widen cpuset.mems"))
}
