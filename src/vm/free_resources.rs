//! The cores and the memory that are still available for guests.

use std::collections::BTreeMap;

use super::units::GIB;
use super::{GuestRequest, PlanError, PlanningHost, RunningGuest};
use crate::ids::CpuSet;
use crate::sample::NodeMemory;
use crate::solver::Resources;
use crate::topology::{Grouping, Level};

/// The host keeps 5% of each node's memory.
const HOST_SHARE_DIVISOR: u64 = 20;
/// Of the free memory, 1% of the node stays for the kernel's watermarks, page tables and QEMU itself.
const MARGIN_DIVISOR: u64 = 100;

/// Where a guest's memory comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MemorySource {
    /// Free memory, and the file cache that the kernel would drop.
    Ordinary,
    /// The free pages of this size.
    Pool(u64),
    /// What a pool could take at the next boot.
    FuturePool,
}

#[derive(Clone)]
pub struct FreeResources<'a> {
    /// Of each core, only the CPUs that the guests may get.
    pub free: Resources<'a>,
    /// The cores that the host keeps.
    pub reserved: CpuSet,
    pub threads_per_core: usize,
    pub source: MemorySource,
}

impl<'a> FreeResources<'a> {
    pub fn of(host: &PlanningHost<'a>, request: GuestRequest, source: MemorySource) -> Result<Self, PlanError> {
        let topology = host.topology;
        let threads_per_core =
            topology.threads_per_core().filter(|&threads| threads > 0).ok_or(PlanError::Unknown("cores"))?;
        let has_memory = |node| topology.memory_node_for(node).is_some();
        let with_memory =
            topology.online_of_nodes(&topology.nodes().iter().map(|it| it.id).filter(|&it| has_memory(it)).collect());
        let mut free = Resources::new(topology);
        free.bytes = BTreeMap::from_iter(host.memory.iter().map(|it| (it.node, free_bytes(it, host, source))));
        if !topology.memory_nodes_for(&with_memory).iter().any(|node| free.bytes.contains_key(&node)) {
            return Err(PlanError::Unknown("node with CPUs and memory"));
        }
        let reserved = kept_cpus(host, request);
        free.take(&host.taken_cpus(request));
        free.narrow_cores(|core| {
            let is_whole = core.len() >= threads_per_core && core.is_subset(&host.reachable);
            (is_whole && core.is_subset(&with_memory) && !core.intersects(&reserved)).then(|| core & &host.allowed)
        });
        Ok(Self { free, reserved, threads_per_core, source }.with_cores(|_| true))
    }

    /// Only some of the cores, and the memory of their nodes.
    pub fn with_cores(mut self, is_wanted: impl Fn(&CpuSet) -> bool) -> Self {
        self.free.narrow_cores(|core| is_wanted(core).then(|| core.clone()));
        let nodes = self.free.nodes();
        self.free.bytes.retain(|&node, _| nodes.contains(node));
        self
    }

    pub fn free_cores(&self) -> usize {
        self.free.free_cores().count()
    }

    /// Whether `--on` has only some threads of a free core.
    pub fn has_partial_cores(&self) -> bool {
        self.free.free_cores().any(|core| core.len() < self.threads_per_core)
    }

    pub fn free_bytes(&self) -> u64 {
        self.free.bytes.values().copied().fold(0, u64::saturating_add)
    }
}

fn free_bytes(memory: &NodeMemory, host: &PlanningHost<'_>, source: MemorySource) -> u64 {
    // A running guest counts evenly on the nodes that it is pinned to.
    let of_guests = |bytes: fn(&RunningGuest) -> u64| {
        let share = |guest: &RunningGuest| {
            let nodes = host.topology.memory_nodes_for(&guest.cpus);
            if nodes.contains(memory.node) { bytes(guest) / nodes.len() as u64 } else { 0 }
        };
        host.running_guests.iter().map(share).fold(0, u64::saturating_add)
    };
    let released = host.replaced.as_ref().and_then(|guest| guest.pages.get(&memory.node)).copied().unwrap_or_default();
    let for_guests = memory.total_bytes - memory.total_bytes / HOST_SHARE_DIVISOR;
    let (pools, free_gigantic) = (memory.huge_bytes.unwrap_or(0), memory.free_gigantic_bytes.unwrap_or(0));
    match (source, memory.free_bytes) {
        (MemorySource::Pool(GIB), _) => free_gigantic.saturating_add(released.gigantic),
        (MemorySource::Pool(_), _) => memory
            .free_huge_bytes
            .saturating_sub(free_gigantic)
            .saturating_add(released.huge.saturating_sub(released.gigantic)),
        (MemorySource::FuturePool, _) => {
            let pooled_and_used = pools.saturating_sub(memory.free_huge_bytes).saturating_sub(released.huge);
            for_guests.saturating_sub(of_guests(|guest| guest.bytes).max(pooled_and_used))
        }
        (MemorySource::Ordinary, None) => {
            for_guests.saturating_sub(pools).saturating_sub(of_guests(|guest| guest.bytes))
        }
        (MemorySource::Ordinary, Some(free)) => {
            // Where a capture tells neither, all its file pages might be shared memory.
            let cache = memory.active_file_bytes.or(memory.shmem_bytes).and(memory.cache_bytes());
            let cache = cache.unwrap_or(memory.inactive_file_bytes);
            let available =
                [cache, released.own.saturating_sub(released.huge)].into_iter().fold(free, u64::saturating_add);
            let promised = of_guests(|guest| guest.untouched_bytes).saturating_add(memory.total_bytes / MARGIN_DIVISOR);
            available.saturating_sub(promised).min(for_guests.saturating_sub(pools))
        }
    }
}

/// The cores to leave to the host: the first of each node or L3 that no guest uses, preferring those that an emulator can
/// use and that the plan has no special use for.
pub fn kept_cpus(host: &PlanningHost<'_>, request: GuestRequest) -> CpuSet {
    let topology = host.topology;
    let taken = host.taken_cpus(request);
    let of_group = |cpus: &CpuSet| {
        let numbers = topology.numbers_of(Level::Core, &(cpus & topology.online()));
        let mut cores: Vec<CpuSet> = numbers.iter().map(|core| topology.online_in(Level::Core.part(core))).collect();
        cores.retain(|core| !core.intersects(&taken));
        let is_own = |core: &CpuSet| host.replaced.as_ref().is_some_and(|guest| guest.cpus.intersects(core));
        cores.sort_by_key(|core| {
            let is_isolated = core.intersects(&topology.reserved());
            (!core.intersects(&host.reachable), is_isolated, is_own(core), core.intersects(&host.allowed))
        });
        CpuSet::union_of(cores.iter().take(request.reserved_cores))
    };
    let kept: Vec<CpuSet> = match request.reserved_per {
        Grouping::Node => topology.nodes().iter().map(|node| of_group(&node.cpus)).collect(),
        Grouping::Level(level) => topology.parts(level).map(|part| of_group(topology.cpus_of(part))).collect(),
    };
    CpuSet::union_of(&kept)
}
