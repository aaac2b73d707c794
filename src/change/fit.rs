//! Whether pages can go where they are meant to.

use super::plan::OwnMemory;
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

pub fn shortage(bytes: OwnMemory, with_shared: bool, nodes: &NodeSet, memory: &[NodeMemory]) -> Option<String> {
    let targets = || memory.iter().filter(|memory| nodes.contains(memory.node));
    let spare = targets().filter_map(spare_bytes).reduce(u64::saturating_add)?;
    let moving = bytes.to_move(with_shared);
    let gigantic = bytes.remote_gigantic.min(moving);
    let gigantic_pool = targets().filter_map(|memory| memory.free_gigantic_bytes).reduce(u64::saturating_add);
    if let Some(pool) = gigantic_pool.filter(|&pool| gigantic > pool) {
        return Some(format!(
            "{} in pages of 1 GiB would not fit: only a pool can supply those, and that of node {nodes} has {} free; \
             raise its nr_hugepages",
            size(gigantic),
            size(pool)
        ));
    }
    // Smaller hugetlb pages go into the target's pool first, and only the rest needs ordinary memory.
    let pools = targets().map(|memory| memory.free_huge_bytes).fold(0, u64::saturating_add);
    let pooled = bytes.remote_huge.saturating_sub(gigantic).min(pools.saturating_sub(gigantic_pool.unwrap_or(0)));
    let needed = (moving - gigantic).saturating_sub(pooled);
    (needed > spare).then(|| {
        format!("{} would not fit: node {nodes} has {} free to take; choose more nodes", size(needed), size(spare))
    })
}

/// The kernel refuses even root a node outside the process's `cpuset.mems`.
pub fn outside_cpuset(nodes: &NodeSet, allowed: &NodeSet, pid: Pid) -> Option<String> {
    (!nodes.intersects(allowed))
        .then(|| format!("the cpuset of {pid} allows memory only on node {allowed}; widen cpuset.mems"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ids::NodeId;

    const GIB: u64 = 1 << 30;

    #[test]
    fn pages_of_1_gib_need_a_pool_of_their_own_size() {
        let bytes = OwnMemory {
            own: 4 * GIB,
            remote: 4 * GIB,
            remote_huge: 4 * GIB,
            remote_gigantic: 4 * GIB,
            remote_shared: 0,
        };
        let fits = |free_gigantic_gib: u64| {
            let memory = NodeMemory {
                total_bytes: 64 * GIB,
                free_bytes: Some(40 * GIB),
                free_huge_bytes: 8 * GIB,
                free_gigantic_bytes: Some(free_gigantic_gib * GIB),
                ..NodeMemory::default()
            };
            shortage(bytes, false, &NodeSet::single(NodeId(0)), &[memory]).is_none()
        };
        assert_eq!([0, 3, 4].map(fits), [false, false, true]);
    }
}
