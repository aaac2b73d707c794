//! How much memory a pin would move, and whether it fits on the new nodes.

use std::collections::BTreeMap;

use crate::ids::{NodeSet, Pid};
use crate::sample::{NodeMemory, Placement};
use crate::text::size;

/// The share of a node that a move leaves alone, so that it never pushes the node into reclaim of live data.
const RESERVE_DIVISOR: u64 = 32;

/// Where a process's pages are, and the nodes that they should be on.
pub type PlannedMove<'a> = (&'a Placement, &'a NodeSet);

/// Own bytes of a group of processes. What they share among them is counted once.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct OwnMemory {
    pub own: u64,
    /// The part of `own` outside the new nodes.
    pub remote: u64,
    /// The part of `remote` that other processes map too.
    pub remote_shared: u64,
    pub remote_huge: u64,
    /// The part of `remote_huge` in 1 GiB pages.
    pub remote_gigantic: u64,
    /// Shared memory whose node is unknown. It is not part of `own`.
    pub not_located: u64,
}

impl OwnMemory {
    pub fn of(moves: &[PlannedMove<'_>]) -> Option<Self> {
        let (mut sum, mut shared) = (Self::default(), 0);
        for (placement, near) in moves {
            let all = placement.sum(|_| true);
            let remote = placement.sum(|node| !near.contains(node));
            sum.own = sum.own.saturating_add(all.own.saturating_sub(all.shared));
            sum.remote = sum.remote.saturating_add(remote.own.saturating_sub(remote.shared));
            sum.remote_shared = sum.remote_shared.max(remote.shared);
            sum.remote_huge = sum.remote_huge.max(remote.huge);
            sum.remote_gigantic = sum.remote_gigantic.max(remote.gigantic);
            shared = shared.max(all.shared);
        }
        sum.own = sum.own.saturating_add(shared);
        sum.remote = sum.remote.saturating_add(sum.remote_shared);
        (!moves.is_empty()).then_some(sum)
    }

    pub fn to_move(self, with_shared: bool) -> u64 {
        if with_shared { self.remote } else { self.remote - self.remote_shared }
    }
}

/// What a move may fill: free memory and cold file cache, less the reserve.
pub fn spare_bytes(memory: &NodeMemory) -> Option<u64> {
    let available = memory.free_bytes?.saturating_add(memory.inactive_file_bytes);
    Some(available.saturating_sub(memory.total_bytes / RESERVE_DIVISOR))
}

/// Why the pages would not fit on their new nodes, if they would not.
pub fn shortage(moves: &[PlannedMove<'_>], with_shared: bool, memory: &[NodeMemory]) -> Option<String> {
    let mut by_target: BTreeMap<&NodeSet, Vec<PlannedMove<'_>>> = BTreeMap::new();
    moves.iter().for_each(|&planned| by_target.entry(planned.1).or_default().push(planned));
    by_target.into_iter().find_map(|(nodes, moves)| shortage_on(OwnMemory::of(&moves)?, with_shared, nodes, memory))
}

pub fn shortage_on(bytes: OwnMemory, with_shared: bool, nodes: &NodeSet, memory: &[NodeMemory]) -> Option<String> {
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
        format!("{} would not fit: node {nodes} has {} available; choose more nodes", size(needed), size(spare))
    })
}

/// The kernel refuses even root a node outside the process's `cpuset.mems`.
pub fn outside_cpuset(nodes: &NodeSet, allowed: &NodeSet, pid: Pid) -> Option<String> {
    (!nodes.intersects(allowed))
        .then(|| format!("the cpuset of {pid} allows memory only on node {allowed}; widen cpuset.mems, or for a unit add --persist --bind-memory"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ids::NodeId;

    const GIB: u64 = 1 << 30;

    #[test]
    fn pages_of_1_gib_need_a_pool_of_their_own_size() {
        let bytes =
            OwnMemory { remote: 4 * GIB, remote_huge: 4 * GIB, remote_gigantic: 4 * GIB, ..OwnMemory::default() };
        let fits = |free_gigantic_gib: u64| {
            let memory = NodeMemory {
                total_bytes: 64 * GIB,
                free_bytes: Some(40 * GIB),
                free_huge_bytes: 8 * GIB,
                free_gigantic_bytes: Some(free_gigantic_gib * GIB),
                ..NodeMemory::default()
            };
            shortage_on(bytes, false, &NodeSet::single(NodeId(0)), &[memory]).is_none()
        };
        assert_eq!([0, 3, 4].map(fits), [false, false, true]);
    }
}
