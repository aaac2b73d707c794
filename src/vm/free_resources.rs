//! The cores and the memory that are still available for guests.

use std::collections::BTreeMap;

use super::{PlanError, PlanningHost};
use crate::ids::{CpuSet, NodeId};
use crate::topology::{Level, Part};

/// The host keeps 5% of each node's memory.
const HOST_SHARE_DIVISOR: u64 = 20;

#[derive(Clone)]
pub struct FreeResources {
    /// Sorted by socket, node and number.
    pub l3s: Vec<FreeL3>,
    pub bytes: BTreeMap<NodeId, u64>,
    /// The cores that the host keeps.
    pub reserved: CpuSet,
    pub threads_per_core: usize,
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
    pub fn of(host: &PlanningHost<'_>, reserved_cores: usize) -> Result<Self, PlanError> {
        let topology = host.topology;
        let threads_per_core =
            topology.threads_per_core().filter(|&threads| threads > 0).ok_or(PlanError::Unknown("cores"))?;
        let taken = CpuSet::union_of(host.running_guests.iter().map(|guest| &guest.cpus));
        let reserved = reserved(host, &taken, reserved_cores);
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
            if cpus.intersects(&taken) || cpus.intersects(&reserved) || cpus.len() < threads_per_core {
                l3.is_partly_used = true;
            } else {
                l3.free.push(cpus);
            }
        }
        let for_guests = |total: u64| total - total / HOST_SHARE_DIVISOR;
        let mut bytes: BTreeMap<NodeId, u64> =
            host.memory.iter().map(|memory| (memory.node, for_guests(memory.total_bytes))).collect();
        bytes.retain(|node, _| l3s.values().any(|l3| l3.node == *node));
        for guest in &host.running_guests {
            let nodes = topology.memory_nodes_for(&guest.cpus);
            for (_, left) in bytes.iter_mut().filter(|(node, _)| nodes.contains(**node)) {
                *left = left.saturating_sub(guest.bytes / nodes.len() as u64);
            }
        }
        if bytes.is_empty() {
            return Err(PlanError::Unknown("node with CPUs and memory"));
        }
        Ok(Self { l3s: l3s.into_values().collect(), bytes, reserved, threads_per_core })
    }

    pub fn free_cores(&self) -> usize {
        self.l3s.iter().map(|l3| l3.free.len()).sum()
    }

    pub fn free_bytes(&self) -> u64 {
        self.bytes.values().copied().fold(0, u64::saturating_add)
    }
}

/// The cores to leave to the host: the first `per_node` of each node that no guest uses, preferring non-isolated ones.
fn reserved(host: &PlanningHost<'_>, taken: &CpuSet, per_node: usize) -> CpuSet {
    let topology = host.topology;
    let of_node = |cpus: &CpuSet| {
        let numbers = topology.numbers_of(Level::Core, &(cpus & topology.online()));
        let mut cores: Vec<CpuSet> = numbers.iter().map(|core| topology.online_in(Level::Core.part(core))).collect();
        cores.retain(|core| !core.intersects(taken));
        cores.sort_by_key(|core| core.intersects(&topology.reserved()));
        CpuSet::union_of(cores.iter().take(per_node))
    };
    CpuSet::union_of(&topology.nodes().iter().map(|node| of_node(&node.cpus)).collect::<Vec<_>>())
}
