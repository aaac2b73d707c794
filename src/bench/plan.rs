//! Decides which tests to run, on which CPUs and with how much memory. Nothing is allocated here.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::distance::Distance;
use super::error::BenchError;
use super::resources::BenchResources;
use crate::compare::saved_bench::CACHE_NOTE;
use crate::ids::{CpuId, CpuSet, NodeId, NodeSet};
use crate::text::{size, size_flag};
use crate::topology::{Grouping, Level, Part, Topology};

/// STREAM's rule: each array is at least this many times the cache.
const L3_MULTIPLE: u64 = 4;
const ASSUMED_L3_BYTES: u64 = 64 << 20;
const PAGE_BYTES: u64 = 4096;
/// Read moves one array, Copy two and Triad three.
pub(super) const ARRAYS_MOVED: [u64; 3] = [1, 2, 3];
const ARRAYS: u64 = 3;
/// For each node, to round its arrays up to huge pages, and for the stacks and page tables.
const OVERHEAD_BYTES: u64 = 8 << 20;
/// The passes of all kernels share this much time. On a large machine their least number takes longer.
const PASS_BUDGET: Duration = Duration::from_secs(8);
const MAX_KERNEL_TIME: Duration = Duration::from_millis(150);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum TestKind {
    Bandwidth,
    Latency,
    Cores,
}

#[derive(Clone, Debug, Default)]
pub struct BenchOptions {
    /// Empty means all.
    pub kinds: BTreeSet<TestKind>,
    /// The size of each array, over all threads of a test.
    pub array_bytes: Option<u64>,
    pub is_full: bool,
}

/// What a bandwidth test loads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    Core,
    /// A CCX, a socket or the machine. Each thread uses the memory nearest to it.
    Part(Part),
    Node {
        cpus: NodeId,
        memory: NodeId,
    },
}

/// A thread, and the node of its part of the arrays.
pub type ThreadPlace = (CpuId, NodeId);

#[derive(Clone, Debug, PartialEq)]
pub struct BandwidthTest {
    pub scope: Scope,
    /// The sets of threads to try, from the fewest to one on each core.
    pub teams: Vec<Vec<ThreadPlace>>,
    pub array_bytes: u64,
    /// At least two.
    pub min_passes: usize,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct LatencyTest {
    pub cpu: CpuId,
    pub cpu_node: NodeId,
    pub memory_node: NodeId,
}

#[derive(Debug, Default)]
pub struct BenchPlan {
    pub bandwidth: Vec<BandwidthTest>,
    pub latency: Vec<LatencyTest>,
    pub core_pairs: Vec<[CpuId; 2]>,
    /// The size of each of a node's three arrays, which all tests share.
    pub array_bytes: BTreeMap<NodeId, u64>,
    /// The size of the chain of pointers, which is a power of two.
    pub chain_bytes: u64,
    /// One thread for each usable core.
    pub cores: CpuSet,
    pub notes: Vec<String>,
}

impl Scope {
    pub fn keyword(self) -> &'static str {
        match self {
            Self::Core => "core",
            Self::Part(part) => part.level().keyword(),
            Self::Node { .. } => "node",
        }
    }

    pub fn is_remote(self) -> bool {
        matches!(self, Self::Node { cpus, memory } if cpus != memory)
    }

    /// Of the CCX or the socket, or of the node whose CPUs are used.
    pub fn number(self) -> Option<u32> {
        match self {
            Self::Core | Self::Part(Part::Machine) => None,
            Self::Part(part) => Some(part.number()),
            Self::Node { cpus, .. } => Some(cpus.0),
        }
    }

    pub fn label(self) -> String {
        match self {
            Self::Core => "One core".to_owned(),
            Self::Part(part) => part.to_string(),
            Self::Node { cpus, memory } if cpus == memory => format!("Node {cpus}"),
            Self::Node { cpus, memory } => format!("Node {cpus} to {memory}"),
        }
    }
}

impl BandwidthTest {
    pub fn bytes_per_thread(&self, team: &[ThreadPlace]) -> u64 {
        self.array_bytes.div_ceil(team.len() as u64).next_multiple_of(PAGE_BYTES)
    }

    /// On a small machine, one CCX may be the node, the socket and the machine too.
    pub fn is_same_work(&self, other: &Self) -> bool {
        self.teams == other.teams && self.array_bytes == other.array_bytes
    }

    fn array_bytes_by_node(&self) -> impl Iterator<Item = (NodeId, u64)> {
        self.teams.iter().flat_map(|team| {
            let mut bytes = BTreeMap::new();
            team.iter().for_each(|&(_, node)| *bytes.entry(node).or_insert(0) += self.bytes_per_thread(team));
            bytes
        })
    }
}

impl BenchPlan {
    /// Without `--size`, the tests of a node that has too little free memory are left out. With it, that is an error.
    pub fn new(topology: &Topology, resources: &BenchResources, options: &BenchOptions) -> Result<Self, BenchError> {
        let planner = Planner { topology, resources, options, cores: topology.without_smt(&resources.cpus) };
        let mut plan = planner.plan();
        let needed = |array_bytes: u64| array_bytes * ARRAYS + OVERHEAD_BYTES;
        let too_large = |needed, place, limit| {
            let remedy = planner
                .largest_size()
                .map_or_else(|| "free some memory".to_owned(), |bytes| format!("--size {} fits", size_flag(bytes)));
            BenchError::TooLarge { needed: size(needed), place, limit, remedy }
        };
        for (node, bytes) in plan.array_bytes.clone() {
            let free = resources.free_bytes[&node];
            if needed(bytes) > free / 2 {
                let limit = format!("bench takes at most half of its {} free", size(free));
                let error = too_large(needed(bytes), format!("on node {node}"), limit);
                plan.leave_out(node);
                if options.array_bytes.is_some() || plan.array_bytes.is_empty() {
                    return Err(error);
                }
                plan.notes.push(format!("Node {node}'s memory was not tested: {error}."));
            }
        }
        let total: u64 = plan.array_bytes.values().copied().map(needed).sum();
        if let Some(room) = resources.cgroup_bytes.filter(|&room| total > cgroup_share(room)) {
            let limit = format!("this cgroup's memory limit leaves {}", size(room));
            return Err(too_large(total, "in all".to_owned(), limit));
        }
        Ok(plan)
    }

    fn leave_out(&mut self, node: NodeId) {
        self.array_bytes.remove(&node);
        self.bandwidth.retain(|test| test.array_bytes_by_node().all(|(own, _)| own != node));
        self.latency.retain(|test| test.memory_node != node);
    }

    pub fn distinct_bandwidth_tests(&self) -> impl Iterator<Item = &BandwidthTest> {
        let is_new = |&(index, test): &(usize, &BandwidthTest)| {
            !self.bandwidth[..index].iter().any(|other| other.is_same_work(test))
        };
        self.bandwidth.iter().enumerate().filter(is_new).map(|(_, test)| test)
    }

    /// How long each kernel is repeated with each team, beyond its least number of passes.
    pub fn kernel_time(&self) -> Duration {
        let kernels: usize = self.distinct_bandwidth_tests().map(|test| test.teams.len() * ARRAYS_MOVED.len()).sum();
        MAX_KERNEL_TIME.min(PASS_BUDGET / kernels.max(1) as u32)
    }
}

/// A margin remains for the other processes of the cgroup.
fn cgroup_share(room: u64) -> u64 {
    room - room / 5
}

struct Planner<'a> {
    topology: &'a Topology,
    resources: &'a BenchResources,
    options: &'a BenchOptions,
    cores: CpuSet,
}

impl Planner<'_> {
    fn plan(&self) -> BenchPlan {
        let wants = |kind| self.options.kinds.is_empty() || self.options.kinds.contains(&kind);
        let mut plan =
            BenchPlan { cores: self.cores.clone(), notes: self.resources.notes.clone(), ..BenchPlan::default() };
        if wants(TestKind::Bandwidth) {
            plan.bandwidth = self.bandwidth_tests();
        }
        if wants(TestKind::Latency) {
            let test = |(cpu_node, cpus, memory_node): (_, CpuSet, _)| {
                Some(LatencyTest { cpu: quiet_cpu(&cpus)?, cpu_node, memory_node })
            };
            plan.latency = self.node_pairs().into_iter().filter_map(test).collect();
            let largest_l3 = self.ccxs(&self.cores).iter().map(|cpus| self.uncached_bytes(cpus)).max().unwrap_or(0);
            plan.chain_bytes =
                self.options.array_bytes.map_or(largest_l3.next_power_of_two(), |bytes| 1 << bytes.ilog2());
        }
        if wants(TestKind::Cores) {
            plan.core_pairs = self.core_pairs();
            if plan.core_pairs.is_empty() {
                plan.notes.push("The latency between cores was not tested, as that needs two cores.".to_owned());
            }
        }
        let of_latency = plan.latency.iter().map(|test| (test.memory_node, plan.chain_bytes));
        for (node, bytes) in plan.bandwidth.iter().flat_map(BandwidthTest::array_bytes_by_node).chain(of_latency) {
            plan.array_bytes.entry(node).and_modify(|most| *most = bytes.max(*most)).or_insert(bytes);
        }
        let uncached = self.uncached_bytes(&self.cores);
        if let Some(bytes) = self.options.array_bytes.filter(|&bytes| bytes < uncached && !plan.array_bytes.is_empty())
        {
            plan.notes.push(format!(
                "Arrays of {} are under {L3_MULTIPLE} times the L3 ({}), {CACHE_NOTE}",
                size(bytes),
                size(uncached / L3_MULTIPLE)
            ));
        }
        plan
    }

    /// The largest `--size` that fits everywhere. It allows for the rounding of each thread's part.
    fn largest_size(&self) -> Option<u64> {
        let free = &self.resources.free_bytes;
        let of_cgroup = self.resources.cgroup_bytes.map(|room| cgroup_share(room) / free.len() as u64);
        let each = free.values().map(|bytes| bytes / 2).chain(of_cgroup).min()?.checked_sub(OVERHEAD_BYTES)? / ARRAYS;
        Some(each.checked_sub(self.cores.len() as u64 * PAGE_BYTES)? >> 20 << 20).filter(|&bytes| bytes > 0)
    }

    /// The CPUs of each CCX, or all of them on a machine that shows no L3.
    fn ccxs(&self, cpus: &CpuSet) -> Vec<CpuSet> {
        self.topology.split(cpus, Grouping::Level(Level::Ccx)).unwrap_or_else(|_| vec![cpus.clone()])
    }

    fn uncached_bytes(&self, cpus: &CpuSet) -> u64 {
        let l3s = self.topology.numbers_of(Level::Ccx, cpus);
        let sizes = l3s.iter().filter_map(|number| self.topology.l3_bytes(Level::Ccx.part(number)));
        L3_MULTIPLE * Some(sizes.sum()).filter(|&bytes| bytes > 0).unwrap_or(ASSUMED_L3_BYTES)
    }

    fn nearest_memory(&self, cpu: CpuId) -> NodeId {
        let home = self.topology.node_of(cpu).and_then(|node| self.topology.node(node));
        let distance = |node: &NodeId| home.map(|home| (home.id != *node, home.distances.get(node)));
        self.resources.free_bytes.keys().copied().min_by_key(distance).unwrap_or_default()
    }

    /// Each node with its usable cores, and a node with memory.
    fn node_pairs(&self) -> Vec<(NodeId, CpuSet, NodeId)> {
        let mut cpu_nodes =
            Vec::from_iter(self.topology.nodes().iter().map(|node| (node.id, &node.cpus & &self.cores)));
        cpu_nodes.retain(|(_, cpus)| !cpus.is_empty());
        if cpu_nodes.is_empty() {
            cpu_nodes.push((NodeId(0), self.cores.clone()));
        }
        // Under L3 as NUMA, up to 32 nodes share a few sets of memory channels. The first node of each stands for them.
        let is_first = |node: NodeId, among: &NodeSet| {
            (&self.topology.near_nodes(&NodeSet::single(node)) & among).first() == Some(node)
        };
        let with_cpus: NodeSet = cpu_nodes.iter().map(|&(node, _)| node).collect();
        let with_memory: NodeSet = self.resources.free_bytes.keys().copied().collect();
        let pairs = cpu_nodes.iter().flat_map(|(from, cpus)| with_memory.iter().map(|to| (*from, cpus.clone(), to)));
        pairs
            .filter(|&(from, _, to)| {
                self.options.is_full || from == to || (is_first(from, &with_cpus) && is_first(to, &with_memory))
            })
            .collect()
    }

    fn bandwidth_test(&self, scope: Scope, cpus: &CpuSet) -> BandwidthTest {
        let place = |cpu| (cpu, if let Scope::Node { memory, .. } = scope { memory } else { self.nearest_memory(cpu) });
        let team = |per_ccx| {
            let chosen: CpuSet =
                self.ccxs(cpus).iter().flat_map(|ccx| ccx.iter().skip(ccx.len().saturating_sub(per_ccx))).collect();
            Vec::from_iter(chosen.iter().map(place))
        };
        // Most tests of a large machine are between two nodes, and the verdict does not rest on those.
        let (per_ccx, min_passes): (&[usize], _) =
            if scope.is_remote() && !self.options.is_full { (&[1, 4], 2) } else { (&[1, 2, usize::MAX], 3) };
        let mut teams = Vec::from_iter(per_ccx.iter().copied().map(team));
        teams.dedup();
        let array_bytes = self.options.array_bytes.unwrap_or_else(|| self.uncached_bytes(cpus));
        BandwidthTest { scope, teams, array_bytes, min_passes }
    }

    fn bandwidth_tests(&self) -> Vec<BandwidthTest> {
        let parts = |level| {
            self.topology.parts(level).map(|part| (Scope::Part(part), self.topology.cpus_of(part) & &self.cores))
        };
        let core = (Scope::Core, self.ccxs(&self.cores).first().and_then(quiet_cpu).into_iter().collect());
        let nodes =
            self.node_pairs().into_iter().map(|(from, cpus, memory)| (Scope::Node { cpus: from, memory }, cpus));
        let scopes = [core]
            .into_iter()
            .chain(parts(Level::Ccx))
            .chain(nodes)
            .chain(parts(Level::Socket))
            .chain(parts(Level::Machine));
        scopes.filter(|(_, cpus)| !cpus.is_empty()).map(|(scope, cpus)| self.bandwidth_test(scope, &cpus)).collect()
    }

    /// One pair for each distance or, in a full run, for each two CCXs.
    fn core_pairs(&self) -> Vec<[CpuId; 2]> {
        let ccxs = self.ccxs(&self.cores);
        let mut pairs = Vec::new();
        let mut seen = BTreeSet::new();
        for (index, first) in ccxs.iter().enumerate() {
            for second in &ccxs[index..] {
                let Some(b) = quiet_cpu(second) else { continue };
                let Some(a) = quiet_cpu(&(first - &CpuSet::single(b))) else { continue };
                if seen.insert(Distance::between(a, b, self.topology)) || self.options.is_full {
                    pairs.push([a, b]);
                }
            }
        }
        pairs
    }
}

/// The last, since the first CPUs tend to get the kernel's own work.
pub(super) fn quiet_cpu(cpus: &CpuSet) -> Option<CpuId> {
    cpus.iter().last()
}
