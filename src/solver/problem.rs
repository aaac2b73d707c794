//! The demands and the resources as numbers, so that the search needs no set arithmetic.

use std::collections::{BTreeMap, HashMap};
use std::mem::discriminant;
use std::rc::Rc;

use super::demand::{Demand, Size};
use super::resources::{L3, Resources};
use crate::ids::{CpuSet, NodeId, NodeSet};

/// Sizes are counted in thousandths of a CPU, a core or an L3.
pub const UNIT: u64 = 1000;
/// No machine has more CPUs, and larger sizes could overflow a cost.
const MAX_SIZE: f64 = 65_536.0;
pub const LOCAL_DISTANCE: u32 = 10;
/// The distance between two sockets. It also stands for a distance that is unknown.
pub const FAR_DISTANCE: u32 = 32;

pub struct Problem<'a> {
    pub resources: &'a Resources<'a>,
    pub domains: Vec<Domain>,
    /// For each L3.
    pub domain_of: Vec<usize>,
    /// For each L3.
    pub is_in_partly_used_ccd: Vec<bool>,
    pub items: Vec<Item<'a>>,
}

/// Nodes that share their memory channels. Unless each L3 is a node, that is one node.
pub struct Domain {
    pub nodes: NodeSet,
    /// The node of its first L3.
    pub node: NodeId,
    pub spare_bytes: u64,
}

/// One demand. Its lists of L3s hold indexes, in ascending order.
pub struct Item<'a> {
    pub demand: &'a Demand,
    pub size: u64,
    /// For each L3.
    pub capacities: Rc<[Capacity]>,
    /// The size, or all that it is allowed if that is less.
    pub least_size: u64,
    pub kept: Vec<usize>,
    /// The L3s that give it exactly the CPUs that it has.
    pub present: Option<Vec<usize>>,
    /// For each L3, how far it is from where the demand is now: 0 for the same L3, then its node, its socket, or neither.
    pub steps_away: Vec<u8>,
    /// For each domain.
    pub bytes: Vec<u64>,
    pub all_bytes: u64,
}

/// What one L3 offers to a demand, in the unit of its size.
#[derive(Clone, Copy)]
pub struct Capacity {
    /// All that it is allowed, free or not.
    pub allowed: u64,
    pub free: u64,
    /// What is free for a demand that is allowed all of the L3.
    pub all_free: u64,
}

impl Capacity {
    fn of(l3: &L3, size: Size, allowed: &CpuSet) -> Self {
        let counts = match size {
            Size::Cpus(_) => [(&l3.cpus & allowed).len(), (&l3.free_cpus & allowed).len(), l3.free_cpus.len()],
            Size::Cores(_) => {
                let free = l3.free_cores.iter().filter(|core| core.intersects(allowed)).count();
                [l3.cores_among(allowed), free, l3.free_cores.len()]
            }
            Size::L3s(_) => [l3.cpus.intersects(allowed).into(), l3.free_cpus.intersects(allowed).into(), 1],
        };
        let [allowed, free, all_free] = counts.map(|count| count as u64 * UNIT);
        Self { allowed, free, all_free }
    }
}

impl<'a> Problem<'a> {
    pub fn new(resources: &'a Resources<'a>, demands: &'a [Demand]) -> Self {
        let (mut domains, mut indexes) = (Vec::new(), BTreeMap::new());
        let domain_of = |l3: &L3| {
            *indexes.entry(resources.local_nodes(l3)).or_insert_with_key(|nodes| {
                let spare = nodes.iter().filter_map(|node| resources.bytes.get(&node).copied());
                let spare_bytes = spare.reduce(u64::saturating_add).unwrap_or(u64::MAX);
                domains.push(Domain { nodes: nodes.clone(), node: l3.node, spare_bytes });
                domains.len() - 1
            })
        };
        let domain_of = resources.l3s.iter().map(domain_of).collect();
        let partly_used = resources.partly_used_ccds();
        let is_in_partly_used_ccd = resources.l3s.iter().map(|l3| partly_used.contains(&l3.ccd)).collect();
        let mut problem = Self { resources, domains, domain_of, is_in_partly_used_ccd, items: Vec::new() };

        // Most demands are allowed the same CPUs.
        let mut known: HashMap<_, Rc<[Capacity]>> = HashMap::new();
        for demand in demands {
            let of_l3s = || resources.l3s.iter().map(|l3| Capacity::of(l3, demand.size, &demand.allowed)).collect();
            let capacities = known.entry((discriminant(&demand.size), &demand.allowed)).or_insert_with(of_l3s);
            problem.items.push(problem.item(demand, Rc::clone(capacities)));
        }
        problem
    }

    fn item(&self, demand: &'a Demand, capacities: Rc<[Capacity]>) -> Item<'a> {
        let l3s = &self.resources.l3s;
        let size = match demand.size {
            Size::Cpus(count) | Size::Cores(count) => count,
            Size::L3s(count) => count as f64,
        };
        let size = ((size.min(MAX_SIZE) * UNIT as f64).round() as u64).max(1);
        let holding = |cpus: &CpuSet| Vec::from_iter((0..l3s.len()).filter(|&l3| l3s[l3].cpus.intersects(cpus)));
        let now = holding(&demand.now);
        let steps_to = |from: usize, to: usize| {
            u8::from(from != to)
                + u8::from(self.domain_of[from] != self.domain_of[to])
                + u8::from(l3s[from].socket != l3s[to].socket)
        };
        let steps_away = (0..l3s.len()).map(|l3| now.iter().map(|&from| steps_to(from, l3)).min().unwrap_or(1));
        let bytes_in = |domain: &Domain| {
            domain.nodes.iter().filter_map(|node| demand.memory.get(&node).copied()).fold(0, u64::saturating_add)
        };
        let is_exact = !now.is_empty()
            && now.iter().all(|&l3| capacities[l3].allowed > 0)
            && self.cpus(demand, &now) == demand.now;
        Item {
            demand,
            size,
            least_size: size.min(capacities.iter().map(|capacity| capacity.allowed).sum()),
            kept: holding(&(&demand.kept & &demand.allowed)),
            steps_away: steps_away.collect(),
            present: is_exact.then_some(now),
            bytes: self.domains.iter().map(bytes_in).collect(),
            all_bytes: demand.memory.values().copied().fold(0, u64::saturating_add),
            capacities,
        }
    }

    pub fn cpus(&self, demand: &Demand, l3s: &[usize]) -> CpuSet {
        &CpuSet::union_of(l3s.iter().map(|&l3| &self.resources.l3s[l3].cpus)) & &demand.allowed
    }

    /// The domains of some L3s, each once.
    pub fn domains_of(&self, l3s: &[usize]) -> Vec<usize> {
        let mut domains = Vec::from_iter(l3s.iter().map(|&l3| self.domain_of[l3]));
        domains.sort_unstable();
        domains.dedup();
        domains
    }

    pub fn distance(&self, domain: usize, node: NodeId) -> u32 {
        let from = &self.domains[domain];
        if from.nodes.contains(node) {
            return LOCAL_DISTANCE;
        }
        let distance = self.resources.topology.node(from.node).and_then(|from| from.distances.get(&node));
        distance.map_or(FAR_DISTANCE, |&distance| distance.clamp(LOCAL_DISTANCE + 1, u8::MAX.into()))
    }

    /// Whether these L3s meet the constraints that do not depend on other demands.
    pub fn is_valid(&self, item: &Item<'_>, l3s: &[usize]) -> bool {
        let Some(&first) = l3s.first() else { return item.demand.is_optional || item.least_size == 0 };
        l3s.iter().map(|&l3| item.capacities[l3].allowed).sum::<u64>() >= item.least_size
            && l3s.iter().all(|&l3| item.capacities[l3].allowed > 0)
            && item.kept.iter().all(|l3| l3s.binary_search(l3).is_ok())
            && (!item.demand.needs_one_node || l3s.iter().all(|&l3| self.domain_of[l3] == self.domain_of[first]))
    }
}

impl Item<'_> {
    /// The bytes that would have to move to these domains.
    pub fn bytes_outside(&self, domains: &[usize]) -> u64 {
        domains.iter().fold(self.all_bytes, |rest, &domain| rest.saturating_sub(self.bytes[domain]))
    }
}
