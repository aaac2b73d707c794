//! Finds the best shape for one guest, and removes its cores from the free resources.
//!
//! QEMU gives each die one L3, and all dies the same size. So a guest is made of equal dies, each within one L3 of
//! the host, and the search is over their size and over the sockets that hold them.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::free_resources::{FreeL3, FreeResources, MemorySource};
use super::{GuestNode, GuestPlan, GuestRequest, GuestTopology, MIB};
use crate::ids::{CpuId, CpuSet, NodeId};
use crate::topology::{Part, Topology};

/// The part of a node that lies in one socket.
type NodeInSocket = (Option<Part>, NodeId);

/// A guest's die size, and the number of dies and bytes that it gets on each host node.
pub struct GuestShape {
    cores_per_die: usize,
    dies: BTreeMap<NodeInSocket, usize>,
    /// Guest sockets: one per host socket used if all have equally many dies, and otherwise one in total.
    sockets: usize,
    bytes: BTreeMap<NodeId, u64>,
}

impl GuestShape {
    /// Prefers the fewest sockets, then equal sockets, then the fewest nodes, then the largest dies.
    pub fn best(cores: usize, request: GuestRequest, resources: &FreeResources) -> Option<Self> {
        let mut free: BTreeMap<Option<Part>, usize> = BTreeMap::new();
        resources.l3s.iter().for_each(|l3| *free.entry(l3.socket).or_default() += l3.free.len());
        let mut sockets: Vec<Option<Part>> = free.keys().copied().collect();
        let is_required = |socket: &Option<Part>| {
            resources.l3s.iter().any(|l3| l3.socket == *socket && resources.required.contains(l3.node))
        };
        sockets.sort_by_key(|socket| Reverse((is_required(socket), free[socket])));
        let widest = resources.l3s.iter().map(|l3| l3.free.len()).max()?;
        let sizes = || (1..=widest.min(cores)).rev().filter(|&size| cores.is_multiple_of(size));
        (1..=sockets.len()).flat_map(|spanned| [(spanned, true), (spanned, false)]).find_map(|(spanned, is_even)| {
            let shapes = sizes().flat_map(|size| {
                let search = ShapeSearch { resources, request, cores_per_die: size, dies: cores / size };
                sockets.windows(spanned).filter_map(move |sockets| search.on(sockets, is_even))
            });
            shapes.min_by_key(|shape| shape.dies.len())
        })
    }

    pub fn take(
        self,
        threads: usize,
        page_bytes: Option<u64>,
        free: &mut FreeResources,
        topology: &Topology,
    ) -> GuestPlan {
        let mut pins: Vec<CpuId> = Vec::new();
        let mut siblings = Vec::new();
        let mut vcpus: BTreeMap<NodeId, Vec<u32>> = BTreeMap::new();
        for (&pool, &dies) in &self.dies {
            for core in take_cores(free, pool, dies, self.cores_per_die) {
                vcpus.entry(pool.1).or_default().extend((pins.len() as u32..).take(threads));
                pins.extend(core.iter().take(threads));
                siblings.extend(core.iter().skip(threads));
            }
        }
        let mut nodes: Vec<NodeId> = vcpus.keys().copied().collect();
        nodes.sort_by_key(|node| vcpus[node][0]);
        let cell = |&node: &NodeId| {
            let distance = |other| topology.node(node)?.distances.get(other).copied();
            let distances = nodes.iter().map(distance).collect::<Option<_>>().unwrap_or_default();
            GuestNode { node, vcpus: vcpus[&node].iter().copied().collect(), bytes: self.bytes[&node], distances }
        };
        let cells: Vec<GuestNode> = nodes.iter().map(cell).collect();
        for cell in &cells {
            free.bytes.entry(cell.node).and_modify(|left| *left -= cell.bytes);
        }
        let own: CpuSet = pins.iter().copied().collect();
        let reserved = &free.for_emulators & &topology.online_of_nodes(&topology.nodes_of(&own));
        let emulator =
            [reserved, siblings.into_iter().collect()].into_iter().find(|cpus| !cpus.is_empty()).unwrap_or(own);
        let dies = self.dies.values().sum::<usize>() / self.sockets;
        let layout = GuestTopology { sockets: self.sockets, dies, cores: self.cores_per_die, threads };
        GuestPlan { pins, layout, cells, emulator, page_bytes, needs_pool: free.source == MemorySource::FuturePool }
    }
}

/// The search for a shape with a fixed number and size of dies.
#[derive(Clone, Copy)]
struct ShapeSearch<'a> {
    resources: &'a FreeResources,
    request: GuestRequest,
    cores_per_die: usize,
    dies: usize,
}

impl ShapeSearch<'_> {
    fn on(self, sockets: &[Option<Part>], is_even: bool) -> Option<GuestShape> {
        let shares: Vec<&[Option<Part>]> = if is_even { sockets.chunks(1).collect() } else { vec![sockets] };
        if !self.dies.is_multiple_of(shares.len()) {
            return None;
        }
        let mut dies = BTreeMap::new();
        for share in &shares {
            dies.extend(self.spread(share, self.dies / shares.len())?);
        }
        let bytes = self.divide_memory(&dies)?;
        if !self.resources.required.iter().all(|node| bytes.contains_key(&node)) {
            return None;
        }
        Some(GuestShape { cores_per_die: self.cores_per_die, dies, sockets: shares.len(), bytes })
    }

    /// Spreads the dies as evenly as possible over the required nodes, and the fewest others that make enough cores and
    /// memory.
    fn spread(self, sockets: &[Option<Part>], dies: usize) -> Option<Vec<(NodeInSocket, usize)>> {
        let mut pools: BTreeMap<NodeInSocket, (usize, usize)> = BTreeMap::new();
        for l3 in self.resources.l3s.iter().filter(|l3| sockets.contains(&l3.socket)) {
            let (capacity, cores) = pools.entry((l3.socket, l3.node)).or_default();
            (*capacity, *cores) = (*capacity + l3.free.len() / self.cores_per_die, *cores + l3.free.len());
        }
        let capacity = |(pool, (capacity, cores)): (NodeInSocket, (usize, usize))| {
            let bytes = u128::from(self.resources.bytes.get(&pool.1).copied().unwrap_or(0));
            let by_memory = bytes * self.dies as u128 / u128::from(self.request.bytes);
            (pool, (capacity as u128).min(by_memory) as usize, cores)
        };
        let mut capacities: Vec<(NodeInSocket, usize, usize)> = pools.into_iter().map(capacity).collect();
        let is_required = |pool: NodeInSocket| self.resources.required.contains(pool.1);
        capacities.sort_by_key(|&(pool, capacity, cores)| Reverse((is_required(pool), capacity.min(dies), cores)));
        let required = capacities.iter().filter(|&&(pool, ..)| is_required(pool)).count();
        let needed = (required.max(1)..=capacities.len())
            .find(|&pools| capacities[..pools].iter().map(|(_, capacity, _)| capacity).sum::<usize>() >= dies)?;
        capacities[..needed].sort_by_key(|&(_, capacity, _)| Reverse(capacity.min(dies)));
        let mut left = dies;
        let share = |(index, &(pool, capacity, _)): (usize, &(NodeInSocket, usize, usize))| {
            let share = capacity.min(left.div_ceil(index + 1));
            left -= share;
            (pool, share)
        };
        // Smallest nodes first, so that the larger ones can take the remainder.
        Some(capacities[..needed].iter().enumerate().rev().map(share).filter(|&(_, share)| share > 0).collect())
    }

    /// Divides the memory among the nodes in proportion to their vCPUs, in multiples of the backing page size.
    fn divide_memory(self, dies: &BTreeMap<NodeInSocket, usize>) -> Option<BTreeMap<NodeId, u64>> {
        let GuestRequest { bytes, page_bytes, .. } = self.request;
        let unit = page_bytes.unwrap_or(MIB << u8::from(bytes.is_multiple_of(2 * MIB)));
        let mut by_node: BTreeMap<NodeId, u64> = BTreeMap::new();
        dies.iter().for_each(|(&(_, node), &dies)| *by_node.entry(node).or_default() += dies as u64);
        let (mut units_left, mut dies_left) = (bytes / unit, self.dies as u64);
        let share = |(node, dies): (NodeId, u64)| {
            let capacity = self.resources.bytes.get(&node)? / unit;
            let units = (units_left * dies).div_ceil(dies_left).min(capacity);
            (units_left, dies_left) = (units_left - units, dies_left - dies);
            (units > 0).then_some((node, units * unit))
        };
        let shares = by_node.into_iter().map(share).collect::<Option<_>>()?;
        (units_left == 0).then_some(shares)
    }
}

/// Takes the cores for `dies` dies. Prefers L3s without another guest, and among them those in unused CCDs.
fn take_cores(resources: &mut FreeResources, pool: NodeInSocket, mut dies: usize, cores_per_die: usize) -> Vec<CpuSet> {
    let partly_used: Vec<Option<Part>> = resources.l3s.iter().filter(|l3| l3.is_partly_used).map(|l3| l3.ccd).collect();
    let in_pool = resources.l3s.iter_mut().filter(|l3| (l3.socket, l3.node) == pool && l3.free.len() >= cores_per_die);
    let mut l3s: Vec<(usize, &mut FreeL3)> = in_pool.enumerate().collect();
    l3s.sort_by_key(|(_, l3)| (l3.has_guest, partly_used.contains(&l3.ccd), Reverse(l3.free.len())));
    let mut taken: BTreeMap<usize, Vec<CpuSet>> = BTreeMap::new();
    for (place, l3) in l3s {
        let here = dies.min(l3.free.len() / cores_per_die);
        if here > 0 {
            taken.insert(place, l3.free.drain(..here * cores_per_die).collect());
            (l3.has_guest, l3.is_partly_used, dies) = (true, true, dies - here);
        }
    }
    taken.into_values().flatten().collect()
}
