//! Gives a guest whole cores.
//!
//! QEMU gives each die one L3, and all dies the same size. So a guest is made of equal dies, each within one L3 of
//! the host, and the search is over their size and over the sockets that hold them.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::resources::{L3, Resources};
use crate::ids::{CpuSet, NodeId, NodeSet};
use crate::topology::Part;

#[derive(Clone, Copy)]
pub struct DieDemand<'a> {
    pub cores: usize,
    pub bytes: u64,
    /// Its memory on each node is a multiple of this.
    pub page_bytes: u64,
    /// It gets a part on each of these.
    pub device_nodes: &'a NodeSet,
    /// Over as many L3s as possible, and not as few.
    pub is_spread: bool,
}

pub struct DiePlacement {
    /// In the guest's order, each with its node.
    pub cores: Vec<(NodeId, CpuSet)>,
    pub cores_per_die: usize,
    /// The guest's sockets: one for each of the host's that it uses if all have equally many dies, and otherwise one.
    pub sockets: usize,
    pub bytes: BTreeMap<NodeId, u64>,
}

/// The part of a node that lies in one socket.
type NodeInSocket = (Option<Part>, NodeId);

/// A guest's die size, and the number of dies and bytes that it gets on each node.
struct Shape {
    cores_per_die: usize,
    dies: BTreeMap<NodeInSocket, usize>,
    sockets: usize,
    bytes: BTreeMap<NodeId, u64>,
}

/// The number of dies in each L3, by its index.
type DiesByL3 = BTreeMap<usize, usize>;

/// Takes the guest's cores and memory out of the resources. None if they do not fit.
pub fn place_dies(resources: &mut Resources<'_>, demand: DieDemand<'_>) -> Option<DiePlacement> {
    let (shape, dies) = if demand.is_spread {
        spread_shape(resources, demand)?
    } else {
        let shape = compact_shape(resources, demand)?;
        let dies = fill_l3s(resources, &shape);
        (shape, dies)
    };
    let mut cores = Vec::new();
    for (index, dies) in dies {
        let l3 = &resources.l3s[index];
        cores.extend(l3.free_cores.iter().take(dies * shape.cores_per_die).map(|core| (l3.node, core.clone())));
    }
    resources.take(&CpuSet::union_of(cores.iter().map(|(_, core)| core)));
    for (&node, bytes) in &shape.bytes {
        resources.bytes.entry(node).and_modify(|left| *left -= bytes);
    }
    Some(DiePlacement { cores, cores_per_die: shape.cores_per_die, sockets: shape.sockets, bytes: shape.bytes })
}

/// A search for each die size that divides the cores and fits into an L3, from the smallest.
fn searches<'a>(resources: &'a Resources<'a>, demand: DieDemand<'a>) -> Vec<ShapeSearch<'a>> {
    let widest = resources.l3s.iter().map(|l3| l3.free_cores.len()).max().unwrap_or(0);
    let sizes = (1..=widest.min(demand.cores)).filter(|&size| demand.cores.is_multiple_of(size));
    sizes.map(|size| ShapeSearch { resources, demand, cores_per_die: size, dies: demand.cores / size }).collect()
}

/// Prefers the fewest sockets, then equal sockets, then the fewest nodes, then the largest dies.
fn compact_shape(resources: &Resources<'_>, demand: DieDemand<'_>) -> Option<Shape> {
    let mut free: BTreeMap<Option<Part>, usize> = BTreeMap::new();
    resources.l3s.iter().for_each(|l3| *free.entry(l3.socket).or_default() += l3.free_cores.len());
    let mut sockets: Vec<Option<Part>> = free.keys().copied().collect();
    let is_required = |socket: &Option<Part>| {
        resources.l3s.iter().any(|l3| l3.socket == *socket && demand.device_nodes.contains(l3.node))
    };
    sockets.sort_by_key(|socket| Reverse((is_required(socket), free[socket])));
    let searches = searches(resources, demand);
    (1..=sockets.len()).flat_map(|spanned| [(spanned, true), (spanned, false)]).find_map(|(spanned, is_even)| {
        let shapes = searches
            .iter()
            .rev()
            .flat_map(|search| sockets.windows(spanned).filter_map(move |sockets| search.on(sockets, is_even)));
        shapes.min_by_key(|shape| shape.dies.len())
    })
}

/// Prefers the most dies that each have an L3 to themselves, and otherwise the most L3s with the largest dies.
fn spread_shape(resources: &Resources<'_>, demand: DieDemand<'_>) -> Option<(Shape, DiesByL3)> {
    let shapes = searches(resources, demand).into_iter().filter_map(ShapeSearch::in_turn);
    shapes.max_by_key(|(_, dies)| (dies.values().all(|&count| count == 1), dies.len()))
}

/// Prefers L3s that are not shared, and among them those in unused CCDs.
fn fill_l3s(resources: &Resources<'_>, shape: &Shape) -> DiesByL3 {
    let partly_used = resources.partly_used_ccds();
    let mut left = shape.dies.clone();
    let mut l3s = Vec::from_iter(resources.l3s.iter().enumerate());
    l3s.sort_by_key(|(_, l3)| (l3.is_shared, partly_used.contains(&l3.ccd), Reverse(l3.free_cores.len())));
    let fill = |(index, l3): (usize, &L3)| {
        let left = left.get_mut(&(l3.socket, l3.node))?;
        let dies = (l3.free_cores.len() / shape.cores_per_die).min(*left);
        *left -= dies;
        (dies > 0).then_some((index, dies))
    };
    l3s.into_iter().filter_map(fill).collect()
}

/// The search for a shape with a fixed number and size of dies.
#[derive(Clone, Copy)]
struct ShapeSearch<'a> {
    resources: &'a Resources<'a>,
    demand: DieDemand<'a>,
    cores_per_die: usize,
    dies: usize,
}

impl ShapeSearch<'_> {
    fn on(self, sockets: &[Option<Part>], is_even: bool) -> Option<Shape> {
        let shares: Vec<&[Option<Part>]> = if is_even { sockets.chunks(1).collect() } else { vec![sockets] };
        if !self.dies.is_multiple_of(shares.len()) {
            return None;
        }
        let mut dies = BTreeMap::new();
        for share in &shares {
            dies.extend(self.on_fewest_nodes(share, self.dies / shares.len())?);
        }
        self.shape(dies, shares.len())
    }

    /// Deals the dies out to the sockets, their nodes, their CCDs and their L3s in turn.
    fn in_turn(self) -> Option<(Shape, DiesByL3)> {
        let (mut by_l3, mut by_node) = (DiesByL3::new(), BTreeMap::<NodeInSocket, usize>::new());
        let mut by_part: BTreeMap<Option<Part>, usize> = BTreeMap::new();
        for _ in 0..self.dies {
            let in_l3 = |index| by_l3.get(&index).copied().unwrap_or(0);
            let in_node = |l3: &L3| by_node.get(&(l3.socket, l3.node)).copied().unwrap_or(0);
            let in_part = |part| by_part.get(&part).copied().unwrap_or(0);
            let with_room = self.resources.l3s.iter().enumerate().filter(|&(index, l3)| {
                in_l3(index) < l3.free_cores.len() / self.cores_per_die && in_node(l3) < self.dies_by_memory(l3.node)
            });
            let (index, l3) = with_room.min_by_key(|&(index, l3)| {
                let serves_device = in_node(l3) == 0 && self.demand.device_nodes.contains(l3.node);
                let counts = [in_l3(index), in_part(l3.socket), in_node(l3), in_part(l3.ccd)];
                (!serves_device, counts, l3.is_shared, Reverse(l3.free_cores.len()))
            })?;
            *by_l3.entry(index).or_default() += 1;
            *by_node.entry((l3.socket, l3.node)).or_default() += 1;
            for part in [l3.socket, l3.ccd] {
                *by_part.entry(part).or_default() += 1;
            }
        }
        let mut by_socket: BTreeMap<Option<Part>, usize> = BTreeMap::new();
        by_node.iter().for_each(|(&(socket, _), dies)| *by_socket.entry(socket).or_default() += dies);
        let is_even = by_socket.values().all(|dies| dies * by_socket.len() == self.dies);
        Some((self.shape(by_node, if is_even { by_socket.len() } else { 1 })?, by_l3))
    }

    fn shape(self, dies: BTreeMap<NodeInSocket, usize>, sockets: usize) -> Option<Shape> {
        let bytes = self.divide_memory(&dies)?;
        let serves_devices = self.demand.device_nodes.iter().all(|node| bytes.contains_key(&node));
        serves_devices.then_some(Shape { cores_per_die: self.cores_per_die, dies, sockets, bytes })
    }

    /// The most dies for which a node has the memory.
    fn dies_by_memory(self, node: NodeId) -> usize {
        let bytes = u128::from(self.resources.bytes.get(&node).copied().unwrap_or(0));
        (bytes * self.dies as u128 / u128::from(self.demand.bytes)).min(self.dies as u128) as usize
    }

    /// Divides the dies as evenly as possible among the devices' nodes, and the fewest others that make enough cores
    /// and memory.
    fn on_fewest_nodes(self, sockets: &[Option<Part>], dies: usize) -> Option<Vec<(NodeInSocket, usize)>> {
        let mut pools: BTreeMap<NodeInSocket, (usize, usize)> = BTreeMap::new();
        for l3 in self.resources.l3s.iter().filter(|l3| sockets.contains(&l3.socket)) {
            let (capacity, cores) = pools.entry((l3.socket, l3.node)).or_default();
            *capacity += l3.free_cores.len() / self.cores_per_die;
            *cores += l3.free_cores.len();
        }
        let capacity = |(pool, (capacity, cores)): (NodeInSocket, (usize, usize))| {
            (pool, capacity.min(self.dies_by_memory(pool.1)), cores)
        };
        let mut capacities: Vec<(NodeInSocket, usize, usize)> = pools.into_iter().map(capacity).collect();
        let is_required = |pool: NodeInSocket| self.demand.device_nodes.contains(pool.1);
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

    fn divide_memory(self, dies: &BTreeMap<NodeInSocket, usize>) -> Option<BTreeMap<NodeId, u64>> {
        let mut by_node: BTreeMap<NodeId, usize> = BTreeMap::new();
        dies.iter().for_each(|(&(_, node), &dies)| *by_node.entry(node).or_default() += dies);
        self.resources.divide_memory(self.demand.bytes, self.demand.page_bytes, &by_node)
    }
}
