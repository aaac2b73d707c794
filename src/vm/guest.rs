//! What a plan is made from, and what it holds.

use std::collections::BTreeMap;

use super::huge_pages::HugePages;
use super::units::GIB;
use crate::ids::{CpuSet, IdSet, NodeId, NodeSet};
use crate::sample::{Encryption, NodeMemory, NodePages};
use crate::text::{size, size_flag};
use crate::topology::{Grouping, Level, Topology};

/// Without `--security-info` the dump lacks the console's password, and defining it would remove that.
pub const DUMP_COMMAND: &str = "virsh dumpxml --inactive --security-info";

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct GuestRequest {
    pub vcpus: usize,
    /// Memory per guest.
    pub bytes: u64,
    pub count: usize,
    /// The cores that are left to the host in each node or L3.
    pub reserved_cores: usize,
    pub reserved_per: Grouping,
    /// One vCPU on each core, whose other threads stay idle.
    pub no_smt: bool,
    /// Over as many L3s as possible.
    pub is_spread: bool,
    /// The most vCPUs for each CPU, if guests are bound to nodes and share their CPUs.
    pub overcommit: Option<f64>,
    /// The size of the hugetlb pages that back it, if any do.
    pub page_bytes: Option<u64>,
}

impl GuestRequest {
    /// One pinned guest on ordinary pages, for which the host keeps no core.
    pub fn new(vcpus: usize, bytes: u64) -> Self {
        Self {
            vcpus,
            bytes,
            count: 1,
            reserved_cores: 0,
            reserved_per: Grouping::Node,
            no_smt: false,
            is_spread: false,
            overcommit: None,
            page_bytes: None,
        }
    }
}

/// The host to plan for, with the guests that already run on it.
pub struct PlanningHost<'a> {
    pub topology: &'a Topology,
    pub memory: &'a [NodeMemory],
    pub running_guests: Vec<RunningGuest>,
    /// The mask of each vCPU of all running guests but the replaced one, whether it is confined or not.
    pub vcpu_masks: Vec<CpuSet>,
    /// The running guest that is being planned again. Its cores and its memory are free for the plan.
    pub replaced: Option<RunningGuest>,
    /// The CPUs that the guests may get.
    pub allowed: CpuSet,
    /// The CPUs of the guests' cgroup, which also limit their emulators.
    pub reachable: CpuSet,
    /// The nodes that each guest must have a part on, as its devices are there.
    pub device_nodes: NodeSet,
}

impl<'a> PlanningHost<'a> {
    /// Without guests or limits.
    pub fn idle(topology: &'a Topology, memory: &'a [NodeMemory]) -> Self {
        let (running_guests, vcpu_masks, replaced, device_nodes) = Default::default();
        let (allowed, reachable) = (topology.online().clone(), topology.online().clone());
        Self { topology, memory, running_guests, vcpu_masks, replaced, allowed, reachable, device_nodes }
    }

    /// The CPUs that running guests keep. Overcommitted guests share all but those of pinned vCPUs.
    pub(super) fn taken_cpus(&self, request: GuestRequest) -> CpuSet {
        if request.overcommit.is_some() {
            return CpuSet::union_of(self.vcpu_masks.iter().filter(|mask| self.is_pin(mask)));
        }
        CpuSet::union_of(self.running_guests.iter().map(|guest| &guest.cpus))
    }

    pub(super) fn is_pin(&self, mask: &CpuSet) -> bool {
        let first = CpuSet::from_iter(mask.first());
        mask.is_subset(&self.topology.widened_to(Level::Core, &first))
    }

    /// The running vCPUs on each node that are not pinned. One that may run on several counts evenly on them.
    pub(super) fn floating_vcpus(&self) -> BTreeMap<NodeId, f64> {
        let mut vcpus = BTreeMap::new();
        for mask in self.vcpu_masks.iter().filter(|mask| !self.is_pin(mask)) {
            let nodes = self.topology.memory_nodes_for(mask);
            nodes.iter().for_each(|node| *vcpus.entry(node).or_default() += 1.0 / nodes.len() as f64);
        }
        vcpus
    }
}

/// A guest that is running.
#[derive(Clone, Debug, Default)]
pub struct RunningGuest {
    pub name: String,
    /// Those that it is pinned to.
    pub cpus: CpuSet,
    /// As configured.
    pub bytes: u64,
    /// The part of that which it has not touched yet, and so still counts as free.
    pub untouched_bytes: u64,
    /// Known only for the guest that is being planned again.
    pub pages: BTreeMap<NodeId, NodePages>,
}

/// What the configuration of an existing guest says that it needs.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct GuestNeeds {
    pub name: Option<String>,
    pub vcpus: Option<u32>,
    pub bytes: Option<u64>,
    pub pages: Option<HugePages>,
    pub encryption: Option<Encryption>,
    /// The PCI addresses, UUIDs or interfaces that are passed through to it. An address without a function means all.
    pub devices: Vec<String>,
    /// The cgroup that it starts in, if the configuration names one.
    pub slice: Option<String>,
}

/// What a guest's configuration holds besides its placement.
#[derive(Clone, Debug, Default)]
pub struct GuestOptions {
    pub encryption: Option<Encryption>,
    /// Whether pages of 1 GiB were asked for, and not just found in the configuration.
    pub hugepages: bool,
    pub iothreads: Option<u32>,
    /// The host's node for each device that is passed through.
    pub device_nodes: BTreeMap<String, NodeId>,
}

/// A guest's configuration with a plan in it.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct GuestConfig {
    pub text: String,
    /// A sentence for each difference from the configuration that the plan went into.
    pub changes: Vec<String>,
    /// What was changed beyond the plan, or kept although it may not suit the plan.
    pub cautions: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GuestPlan {
    /// The host's CPUs for each vCPU: one, or those of a node if the guest is overcommitted.
    pub pins: Vec<CpuSet>,
    pub layout: GuestTopology,
    /// One NUMA cell for each host node that the guest uses.
    pub cells: Vec<GuestNode>,
    /// For the emulator and the I/O threads.
    pub emulator: CpuSet,
    pub page_bytes: Option<u64>,
    /// Whether its hugetlb pages have still to be reserved.
    pub needs_pool: bool,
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
    #[error("the memory must be a whole number of huge pages of {}; give {}", size(*.page_bytes), size_flag(*.next_bytes))]
    NotWholePages { page_bytes: u64, next_bytes: u64 },
    #[error("{0}")]
    NoRoom(String),
}

impl GuestPlan {
    pub fn bytes(&self) -> u64 {
        self.cells.iter().map(|cell| cell.bytes).sum()
    }

    pub fn cpus(&self) -> CpuSet {
        CpuSet::union_of(&self.pins)
    }

    pub fn nodes(&self) -> NodeSet {
        self.cells.iter().map(|cell| cell.node).collect()
    }

    /// The numbers of the host's L3s that it uses.
    pub(super) fn l3s(&self, topology: &Topology) -> IdSet<u32> {
        topology.numbers_of(Level::Ccx, &self.cpus())
    }

    pub fn needs_iommu(&self) -> bool {
        self.layout.needs_iommu()
    }

    /// The index of the cell on a node of the host.
    pub fn cell_on(&self, node: NodeId) -> Option<usize> {
        self.cells.iter().position(|cell| cell.node == node)
    }
}

impl GuestTopology {
    /// Whether APIC ids reach 255, which requires x2APIC and interrupt remapping. QEMU rounds each level up to a power
    /// of two in those ids, so a guest can pass the limit with far fewer than 256 vCPUs.
    pub fn needs_iommu(self) -> bool {
        let levels = [self.sockets, self.dies, self.cores, self.threads].into_iter();
        levels.fold(0, |highest, parts| highest * parts.next_power_of_two() + parts - 1) >= 255
    }
}

/// The physical address bits that a guest with this much memory needs, if QEMU's default of 40 are too few. On AMD,
/// QEMU moves such a guest's memory above 1 TiB, and puts the windows of its devices behind that.
pub fn address_bits_for(bytes: u64) -> Option<u32> {
    (bytes >= 896 * GIB).then(|| (bytes.saturating_add(1536 * GIB) - 1).ilog2() + 1)
}
