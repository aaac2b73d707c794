//! The L3s of a host, what is free in each, and the memory that its nodes have to spare.

use std::collections::{BTreeMap, BTreeSet};

use crate::ids::{CpuId, CpuSet, NodeId, NodeSet};
use crate::topology::{Level, Part, Topology};

/// Other work from this load on a CPU shares its L3.
const SHARES_L3_PCT: f64 = 10.0;
/// Other work from this load on a CPU leaves no room for a busy thread.
const TAKES_CPU_PCT: f64 = 50.0;

#[derive(Clone, Debug)]
pub struct Resources<'a> {
    pub(super) topology: &'a Topology,
    /// Sorted by socket, node and number.
    pub(super) l3s: Vec<L3>,
    /// What may be allocated on each node, or moved there. [`super::place`] sets no limit for a node without an entry.
    pub bytes: BTreeMap<NodeId, u64>,
}

/// The part of an L3 that takes its memory from one node. A machine that reports no L3s has one for each node.
#[derive(Clone, Debug, Default)]
pub(super) struct L3 {
    pub socket: Option<Part>,
    pub ccd: Option<Part>,
    pub node: NodeId,
    pub cpus: CpuSet,
    pub cores: Vec<CpuSet>,
    pub free_cpus: CpuSet,
    /// The CPUs that can be had of each core on which nothing else runs.
    pub free_cores: Vec<CpuSet>,
    /// Whether another workload uses it.
    pub is_shared: bool,
    /// The mean load of other work.
    pub load_pct: f64,
}

impl<'a> Resources<'a> {
    /// With all online CPUs free.
    pub fn new(topology: &'a Topology) -> Self {
        let mut l3s: BTreeMap<_, L3> = BTreeMap::new();
        for cpu in topology.online().iter() {
            let [socket, ccd, ccx, core] =
                [Level::Socket, Level::Ccd, Level::Ccx, Level::Core].map(|level| topology.containing(cpu, level));
            let core = core.map_or_else(|| CpuSet::single(cpu), |core| topology.online_in(core));
            if core.first() == Some(cpu) {
                let node = topology.node_of(cpu).and_then(|node| topology.memory_node_for(node)).unwrap_or_default();
                let empty = || L3 { socket, ccd: ccd.or(ccx), node, ..L3::default() };
                l3s.entry((socket, node, ccd, ccx)).or_insert_with(empty).cores.push(core);
            }
        }
        let all_free = |l3: L3| {
            let cpus = CpuSet::union_of(&l3.cores);
            L3 { free_cpus: cpus.clone(), free_cores: l3.cores.clone(), cpus, ..l3 }
        };
        Self { topology, l3s: l3s.into_values().map(all_free).collect(), bytes: BTreeMap::new() }
    }

    /// Takes these CPUs and their cores for other workloads, which so share their L3s.
    pub fn take(&mut self, cpus: &CpuSet) {
        for l3 in self.l3s.iter_mut().filter(|l3| l3.cpus.intersects(cpus)) {
            l3.is_shared = true;
            l3.free_cpus = &l3.free_cpus - cpus;
            l3.free_cores.retain(|core| !core.intersects(cpus));
        }
    }

    /// Notes the load of the work that stays where it is.
    pub fn add_load(&mut self, load_pct: impl Fn(CpuId) -> f64) {
        let mut taken = Vec::new();
        for l3 in &mut self.l3s {
            for cpu in l3.cpus.iter() {
                let pct = load_pct(cpu);
                l3.load_pct += pct / l3.cpus.len() as f64;
                l3.is_shared |= pct >= SHARES_L3_PCT;
                if pct >= TAKES_CPU_PCT {
                    taken.push(cpu);
                }
            }
        }
        self.take(&taken.into_iter().collect());
    }

    /// Leaves of each free core what `remainder` returns. An L3 that loses cores this way does not count as shared.
    pub fn narrow_cores(&mut self, remainder: impl Fn(&CpuSet) -> Option<CpuSet>) {
        for l3 in &mut self.l3s {
            l3.free_cores = l3.free_cores.iter().filter_map(&remainder).filter(|core| !core.is_empty()).collect();
            l3.free_cpus = CpuSet::union_of(&l3.free_cores);
        }
    }

    pub fn free_cores(&self) -> impl Iterator<Item = &CpuSet> {
        self.l3s.iter().flat_map(|l3| &l3.free_cores)
    }

    /// The nodes that supply memory to a free core.
    pub fn nodes(&self) -> NodeSet {
        self.l3s.iter().filter(|l3| !l3.free_cores.is_empty()).map(|l3| l3.node).collect()
    }

    /// The most cores, free or not, that one L3 has among these CPUs.
    pub fn cores_of_largest_l3(&self, cpus: &CpuSet) -> usize {
        self.l3s.iter().map(|l3| l3.cores_among(cpus)).max().unwrap_or(0)
    }

    /// The same for a node. Nodes that share their memory channels count as one.
    pub fn cores_of_largest_node(&self, cpus: &CpuSet) -> usize {
        let mut cores: BTreeMap<NodeSet, usize> = BTreeMap::new();
        for l3 in &self.l3s {
            *cores.entry(self.local_nodes(l3)).or_default() += l3.cores_among(cpus);
        }
        cores.into_values().max().unwrap_or(0)
    }

    /// Divides whole pages among some nodes in proportion to their weights. None unless each gets some and all fit.
    pub(super) fn divide_memory(
        &self,
        bytes: u64,
        page_bytes: u64,
        weights: &BTreeMap<NodeId, usize>,
    ) -> Option<BTreeMap<NodeId, u64>> {
        let mut pages_left = bytes / page_bytes;
        let mut weight_left = weights.values().sum::<usize>() as u64;
        let share = |(&node, &weight): (&NodeId, &usize)| {
            let pages = (pages_left * weight as u64).div_ceil(weight_left).min(self.bytes.get(&node)? / page_bytes);
            pages_left -= pages;
            weight_left -= weight as u64;
            (pages > 0).then_some((node, pages * page_bytes))
        };
        let shares = weights.iter().map(share).collect::<Option<_>>()?;
        (pages_left == 0).then_some(shares)
    }

    pub(super) fn local_nodes(&self, l3: &L3) -> NodeSet {
        self.topology.near_nodes(&NodeSet::single(l3.node))
    }

    /// The CCDs that lack a core. Every search takes them last, so that whole CCDs stay free.
    pub(super) fn partly_used_ccds(&self) -> BTreeSet<Option<Part>> {
        self.l3s.iter().filter(|l3| l3.free_cores.len() < l3.cores.len()).map(|l3| l3.ccd).collect()
    }
}

impl L3 {
    pub fn cores_among(&self, cpus: &CpuSet) -> usize {
        self.cores.iter().filter(|core| core.intersects(cpus)).count()
    }
}
