//! The cores and the memory that are still available for guests.

use std::collections::BTreeMap;

use super::{GIB, PlanError, PlanningHost, RunningGuest};
use crate::ids::{CpuSet, NodeId, NodeSet};
use crate::sample::NodeMemory;
use crate::topology::{Level, Part};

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
pub struct FreeResources {
    /// Sorted by socket, node and number.
    pub l3s: Vec<FreeL3>,
    pub bytes: BTreeMap<NodeId, u64>,
    /// The cores that the host keeps.
    pub reserved: CpuSet,
    /// Those of their CPUs that an emulator can use.
    pub for_emulators: CpuSet,
    pub threads_per_core: usize,
    /// The nodes that each guest must have a part on.
    pub required: NodeSet,
    pub source: MemorySource,
}

#[derive(Clone)]
pub struct FreeL3 {
    pub socket: Option<Part>,
    /// The node that supplies memory to its CPUs.
    pub node: NodeId,
    pub ccd: Option<Part>,
    /// The CPUs of each free core.
    pub free: Vec<CpuSet>,
    pub has_guest: bool,
    /// Whether any of its cores is unavailable.
    pub is_partly_used: bool,
}

impl FreeResources {
    pub fn of(host: &PlanningHost<'_>, reserved_cores: usize, source: MemorySource) -> Result<Self, PlanError> {
        let topology = host.topology;
        let threads_per_core =
            topology.threads_per_core().filter(|&threads| threads > 0).ok_or(PlanError::Unknown("cores"))?;
        let (taken, reserved) = (host.taken_cpus(), kept_cpus(host, reserved_cores));
        let mut l3s = BTreeMap::new();
        for cpus in topology.parts(Level::Core).map(|core| topology.online_in(core)) {
            let Some(cpu) = cpus.first() else { continue };
            let Some(node) = topology.node_of(cpu).and_then(|node| topology.memory_node_for(node)) else { continue };
            let [socket, ccd, ccx] =
                [Level::Socket, Level::Ccd, Level::Ccx].map(|level| topology.containing(cpu, level));
            let fresh =
                FreeL3 { socket, node, ccd: ccd.or(ccx), free: Vec::new(), has_guest: false, is_partly_used: false };
            let l3 = l3s.entry((socket, node, ccd, ccx)).or_insert(fresh);
            l3.has_guest |= cpus.intersects(&taken);
            let is_whole = cpus.len() >= threads_per_core && cpus.is_subset(&host.reachable);
            if cpus.intersects(&taken) || cpus.intersects(&reserved) || !is_whole {
                l3.is_partly_used = true;
            } else {
                l3.free.push(cpus);
            }
        }
        let mut bytes =
            BTreeMap::from_iter(host.memory.iter().map(|memory| (memory.node, free_bytes(memory, host, source))));
        bytes.retain(|node, _| l3s.values().any(|l3| l3.node == *node));
        if bytes.is_empty() {
            return Err(PlanError::Unknown("node with CPUs and memory"));
        }
        let (l3s, required) = (l3s.into_values().collect(), host.device_nodes.clone());
        let for_emulators = &reserved & &host.reachable;
        Ok(Self { l3s, bytes, reserved, for_emulators, threads_per_core, required, source }.within(&host.allowed))
    }

    /// Only the cores with one of these CPUs, and the memory of their nodes.
    pub fn within(mut self, cpus: &CpuSet) -> Self {
        for l3 in &mut self.l3s {
            let cores = l3.free.len();
            l3.free.retain(|core| core.intersects(cpus));
            l3.is_partly_used |= l3.free.len() < cores;
        }
        self.bytes.retain(|node, _| self.l3s.iter().any(|l3| l3.node == *node && !l3.free.is_empty()));
        self
    }

    pub fn free_cores(&self) -> usize {
        self.l3s.iter().map(|l3| l3.free.len()).sum()
    }

    pub fn free_bytes(&self) -> u64 {
        self.bytes.values().copied().fold(0, u64::saturating_add)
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

/// The cores to leave to the host: the first `per_node` of each node that no guest uses, preferring those that an
/// emulator can use and that the plan has no special use for.
pub fn kept_cpus(host: &PlanningHost<'_>, per_node: usize) -> CpuSet {
    let (topology, taken) = (host.topology, host.taken_cpus());
    let of_node = |cpus: &CpuSet| {
        let numbers = topology.numbers_of(Level::Core, &(cpus & topology.online()));
        let mut cores: Vec<CpuSet> = numbers.iter().map(|core| topology.online_in(Level::Core.part(core))).collect();
        cores.retain(|core| !core.intersects(&taken));
        let is_own = |core: &CpuSet| host.replaced.as_ref().is_some_and(|guest| guest.cpus.intersects(core));
        cores.sort_by_key(|core| {
            let is_isolated = core.intersects(&topology.reserved());
            (!core.intersects(&host.reachable), is_isolated, is_own(core), core.intersects(&host.allowed))
        });
        CpuSet::union_of(cores.iter().take(per_node))
    };
    CpuSet::union_of(&topology.nodes().iter().map(|node| of_node(&node.cpus)).collect::<Vec<_>>())
}
