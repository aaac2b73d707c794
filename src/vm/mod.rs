//! Plans guests: whole cores, few nodes, and a topology that tells the guest the truth. It changes nothing.

mod explain;
mod free_resources;
mod shape;
#[cfg(test)]
mod tests;

pub use explain::explain;

use self::free_resources::FreeResources;
use self::shape::CellChoice;
use crate::ids::{CpuId, CpuSet, IdSet, NodeId, NodeSet};
use crate::sample::NodeMemory;
use crate::text::{count, size, size_flag};
use crate::topology::Topology;

const MIB: u64 = 1 << 20;
const GIB: u64 = 1 << 30;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct GuestRequest {
    pub vcpus: usize,
    /// Of each guest.
    pub bytes: u64,
    pub count: usize,
    /// On each node, for the host.
    pub reserved_cores: usize,
    pub hugepages: bool,
}

/// The host, and what it has given away already.
pub struct PlanningHost<'a> {
    pub topology: &'a Topology,
    pub memory: &'a [NodeMemory],
    pub tenants: Vec<RunningGuest>,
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
    /// One for each of the host's nodes that it has.
    pub cells: Vec<GuestNode>,
    pub emulator: CpuSet,
    pub hugepages: bool,
}

/// As libvirt counts: dies in a socket, cores in a die, threads in a core.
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
    /// The host's, to each cell in order. Empty where the host has none.
    pub distances: Vec<u32>,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum PlanError {
    #[error("this machine reveals no {0}, so there is nothing to plan by")]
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

    /// Beyond this the guest needs x2APIC ids, and so interrupt remapping. QEMU rounds each level up to a power of
    /// two in those ids, so a guest can pass the limit with far fewer than 256 vCPUs.
    pub fn needs_iommu(&self) -> bool {
        let GuestTopology { sockets, dies, cores, threads } = self.layout;
        let levels = [sockets, dies, cores, threads].into_iter();
        levels.fold(0, |highest, parts| highest * parts.next_power_of_two() + parts - 1) >= 255
    }
}

pub fn plan(request: GuestRequest, site: &PlanningHost<'_>) -> Result<Vec<GuestPlan>, PlanError> {
    if request.hugepages && !request.bytes.is_multiple_of(GIB) {
        return Err(PlanError::NotWholePages(request.bytes.div_ceil(GIB)));
    }
    let resources = FreeResources::of(site, request.reserved_cores)?;
    allocate(request, resources.clone(), site.topology)
        .ok_or_else(|| PlanError::NoRoom(refusal(request, &resources, site)))
}

fn allocate(request: GuestRequest, mut resources: FreeResources, topology: &Topology) -> Option<Vec<GuestPlan>> {
    // Pairs of vCPUs are the threads of a core. An odd number cannot be shown as pairs, so each gets a core.
    let threads = if request.vcpus.is_multiple_of(resources.threads_per_core) { resources.threads_per_core } else { 1 };
    let cores = request.vcpus / threads;
    let has_room = cores.checked_mul(request.count)? <= resources.free_cores()
        && request.bytes.checked_mul(request.count as u64)? <= resources.free_bytes();
    let mut next = || {
        Some(CellChoice::best(cores, request, &resources)?.take(threads, request.hugepages, &mut resources, topology))
    };
    has_room.then(|| (0..request.count).map(|_| next()).collect())?
}

/// Says what does not fit, and the largest size that would.
fn refusal(request: GuestRequest, resources: &FreeResources, site: &PlanningHost<'_>) -> String {
    let fits = |request| allocate(request, resources.clone(), site.topology).is_some();
    let unit = if request.hugepages || request.bytes > GIB { GIB } else { MIB };
    let most_vcpus = |bytes| {
        let limit = request.vcpus.min(resources.free_cores() / request.count * resources.threads_per_core);
        (1..=limit).rev().find(|&vcpus| fits(GuestRequest { vcpus, bytes, ..request }))
    };
    let most_bytes = |vcpus| {
        let limit = request.bytes.min(resources.free_bytes() / request.count as u64) / unit;
        (1..=limit).rev().map(|units| units * unit).find(|&bytes| fits(GuestRequest { vcpus, bytes, ..request }))
    };
    // With huge pages each cell needs a whole one, so the least memory that could do is one for each node.
    let least = if request.hugepages { GIB * site.memory.len() as u64 } else { 64 * MIB }.min(request.bytes);
    let largest = most_vcpus(request.bytes)
        .map(|vcpus| (vcpus, request.bytes))
        .or_else(|| most_vcpus(least).and_then(|vcpus| Some((vcpus, most_bytes(vcpus)?))));
    let way_out = match largest {
        Some((vcpus, bytes)) => format!("the largest that would is --vcpus {vcpus} --memory {}", size_flag(bytes)),
        None if request.count > 1 => "give a lower --count".to_owned(),
        None => "no guest would".to_owned(),
    };
    let unreserved = FreeResources::of(site, 0).ok().and_then(|resources| allocate(request, resources, site.topology));
    format!(
        "{} of {} and {} cannot fit into the {} and {} that are free for guests; {way_out}{}",
        count(request.count, "guest"),
        count(request.vcpus, "vCPU"),
        size(request.bytes),
        count(resources.free_cores(), "core"),
        size(resources.free_bytes()),
        if unreserved.is_some() { ", or add --reserve-cores 0" } else { "" },
    )
}
