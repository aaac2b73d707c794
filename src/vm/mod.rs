//! Plans guests on whole cores and few nodes, with a virtual topology that matches the host. It changes nothing.

mod explain;
mod free_resources;
mod planner;
mod shape;
#[cfg(test)]
mod tests;

pub use explain::explain;
pub use planner::plan;

use crate::ids::{CpuId, CpuSet, IdSet, NodeId, NodeSet};
use crate::sample::NodeMemory;
use crate::topology::Topology;

const MIB: u64 = 1 << 20;
const GIB: u64 = 1 << 30;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct GuestRequest {
    pub vcpus: usize,
    /// Memory per guest.
    pub bytes: u64,
    pub count: usize,
    /// Cores per node that are left to the host.
    pub reserved_cores: usize,
    pub hugepages: bool,
}

/// The host to plan for, with the guests that already run on it.
pub struct PlanningHost<'a> {
    pub topology: &'a Topology,
    pub memory: &'a [NodeMemory],
    pub running_guests: Vec<RunningGuest>,
}

/// A guest that is pinned and running.
pub struct RunningGuest {
    pub name: String,
    pub cpus: CpuSet,
    pub bytes: u64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GuestPlan {
    /// The host's CPU for each vCPU.
    pub pins: Vec<CpuId>,
    pub layout: GuestTopology,
    /// One NUMA cell for each host node that the guest uses.
    pub cells: Vec<GuestNode>,
    pub emulator: CpuSet,
    pub hugepages: bool,
}

/// A guest's CPU topology, as libvirt counts it: dies per socket, cores per die and threads per core.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct GuestTopology {
    pub sockets: usize,
    pub dies: usize,
    pub cores: usize,
    pub threads: usize,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GuestNode {
    pub node: NodeId,
    pub vcpus: IdSet<u32>,
    pub bytes: u64,
    /// The host's NUMA distance to each cell, in order. Empty if the host reports none.
    pub distances: Vec<u32>,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum PlanError {
    #[error("cannot plan a guest: this machine reports no {0}")]
    Unknown(&'static str),
    #[error("with --hugepages the memory must be a whole number of GiB; give {0}G")]
    NotWholePages(u64),
    #[error("{0}")]
    NoRoom(String),
}

impl GuestPlan {
    pub fn bytes(&self) -> u64 {
        self.cells.iter().map(|cell| cell.bytes).sum()
    }

    pub fn cpus(&self) -> CpuSet {
        self.pins.iter().copied().collect()
    }

    pub fn nodes(&self) -> NodeSet {
        self.cells.iter().map(|cell| cell.node).collect()
    }

    /// Whether APIC ids reach 255, which requires x2APIC and interrupt remapping. QEMU rounds each level up to a power
    /// of two in those ids, so a guest can pass the limit with far fewer than 256 vCPUs.
    pub fn needs_iommu(&self) -> bool {
        let GuestTopology { sockets, dies, cores, threads } = self.layout;
        let levels = [sockets, dies, cores, threads].into_iter();
        levels.fold(0, |highest, parts| highest * parts.next_power_of_two() + parts - 1) >= 255
    }
}
