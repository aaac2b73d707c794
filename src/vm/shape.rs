//! Asks the solver for the cores or the nodes of each guest, and makes its plan from them.

use std::collections::BTreeMap;

use super::free_resources::{FreeResources, MemorySource};
use super::units::MIB;
use super::{GuestNode, GuestPlan, GuestRequest, GuestTopology, PlanningHost};
use crate::ids::{CpuSet, NodeId};
use crate::solver::{self, DieDemand, DiePlacement, NodeBinding, NodeDemand};
use crate::topology::{Grouping, Topology};

/// None unless all guests fit.
pub fn allocate(
    request: GuestRequest,
    resources: &FreeResources<'_>,
    host: &PlanningHost<'_>,
) -> Option<Vec<GuestPlan>> {
    if request.bytes.checked_mul(request.count as u64)? > resources.free_bytes() {
        return None;
    }
    if let Some(ratio) = request.overcommit {
        return bind_to_nodes(request, ratio, resources.clone(), host);
    }
    let threads = resources.threads_per_core;
    // With an odd count, each vCPU gets a whole core.
    if request.no_smt || !request.vcpus.is_multiple_of(threads) {
        return pin_to_cores(request, 1, resources.clone(), host);
    }
    let paired = pin_to_cores(request, threads, resources.clone().with_cores(|core| core.len() >= threads), host);
    if paired.is_none() && resources.has_partial_cores() {
        return pin_to_cores(request, 1, resources.clone(), host);
    }
    paired
}

/// The memory of a guest's node is a multiple of this.
fn page_bytes(request: GuestRequest) -> u64 {
    request.page_bytes.unwrap_or(MIB << u8::from(request.bytes.is_multiple_of(2 * MIB)))
}

/// Each core serves `threads` vCPUs.
fn pin_to_cores(
    request: GuestRequest,
    threads: usize,
    mut resources: FreeResources<'_>,
    host: &PlanningHost<'_>,
) -> Option<Vec<GuestPlan>> {
    let demand = DieDemand {
        cores: request.vcpus / threads,
        bytes: request.bytes,
        page_bytes: page_bytes(request),
        device_nodes: &host.device_nodes,
        is_spread: request.is_spread,
    };
    if demand.cores.checked_mul(request.count)? > resources.free_cores() {
        return None;
    }
    let next = |_| {
        let DiePlacement { cores, cores_per_die, sockets, bytes } = solver::place_dies(&mut resources.free, demand)?;
        let vcpus =
            cores.iter().flat_map(|(node, core)| core.iter().take(threads).map(|cpu| (*node, CpuSet::single(cpu))));
        let siblings = cores.iter().flat_map(|(_, core)| core.iter().skip(threads)).collect();
        let layout =
            GuestTopology { sockets, dies: cores.len() / cores_per_die / sockets, cores: cores_per_die, threads };
        Some(GuestParts { vcpus: vcpus.collect(), siblings, bytes, layout }.into_plan(request, &resources, host))
    };
    (0..request.count).map(next).collect()
}

fn bind_to_nodes(
    request: GuestRequest,
    vcpus_per_cpu: f64,
    mut resources: FreeResources<'_>,
    host: &PlanningHost<'_>,
) -> Option<Vec<GuestPlan>> {
    let cpus: usize = resources.free.free_cores().map(CpuSet::len).sum();
    if request.vcpus.checked_mul(request.count)? as f64 > vcpus_per_cpu * cpus as f64 {
        return None;
    }
    let demand = NodeDemand {
        vcpus: request.vcpus,
        bytes: request.bytes,
        page_bytes: page_bytes(request),
        device_nodes: &host.device_nodes,
        vcpus_per_cpu,
    };
    let mut bound = host.floating_vcpus();
    let next = |_| {
        let bindings = solver::bind_to_nodes(&mut resources.free, &mut bound, demand)?;
        let sockets = if request.vcpus.is_multiple_of(bindings.len()) { bindings.len() } else { 1 };
        let vcpus = |binding: &NodeBinding| vec![(binding.node, binding.cpus.clone()); binding.vcpus];
        let parts = GuestParts {
            vcpus: bindings.iter().flat_map(vcpus).collect(),
            siblings: CpuSet::default(),
            bytes: bindings.iter().map(|binding| (binding.node, binding.bytes)).collect(),
            // Its vCPUs move between cores, so siblings and L3s would mislead the guest.
            layout: GuestTopology { sockets, dies: 1, cores: request.vcpus / sockets, threads: 1 },
        };
        Some(parts.into_plan(request, &resources, host))
    };
    (0..request.count).map(next).collect()
}

struct GuestParts {
    /// The node and the CPUs of each.
    vcpus: Vec<(NodeId, CpuSet)>,
    /// The CPUs of its cores that no vCPU has.
    siblings: CpuSet,
    bytes: BTreeMap<NodeId, u64>,
    layout: GuestTopology,
}

impl GuestParts {
    fn into_plan(self, request: GuestRequest, resources: &FreeResources<'_>, host: &PlanningHost<'_>) -> GuestPlan {
        GuestPlan {
            cells: self.cells(host.topology),
            emulator: self.emulator(request, &(&resources.reserved & &host.reachable), host.topology),
            pins: self.vcpus.into_iter().map(|(_, cpus)| cpus).collect(),
            layout: self.layout,
            page_bytes: request.page_bytes,
            needs_pool: resources.source == MemorySource::FuturePool,
        }
    }

    fn cells(&self, topology: &Topology) -> Vec<GuestNode> {
        let mut nodes = Vec::from_iter(self.bytes.keys().copied());
        nodes.sort_by_cached_key(|node| self.vcpus.iter().position(|(own, _)| own == node));
        let cell = |&node: &NodeId| {
            let distance = |other| topology.node(node)?.distances.get(other).copied();
            let distances = nodes.iter().map(distance).collect::<Option<_>>().unwrap_or_default();
            let vcpus = (0..).zip(&self.vcpus).filter(|(_, (own, _))| *own == node).map(|(vcpu, _)| vcpu).collect();
            GuestNode { node, vcpus, bytes: self.bytes[&node], distances }
        };
        nodes.iter().map(cell).collect()
    }

    /// The host's cores beside it, or else its spare siblings, or else its own CPUs. A lone vCPU's sibling comes first.
    fn emulator(&self, request: GuestRequest, reserved: &CpuSet, topology: &Topology) -> CpuSet {
        let own = CpuSet::union_of(self.vcpus.iter().map(|(_, cpus)| cpus));
        let beside = match request.reserved_per {
            Grouping::Level(level) => reserved & &topology.widened_to(level, &own),
            Grouping::Node => reserved & &topology.online_of_nodes(&topology.nodes_of(&own)),
        };
        let siblings = if request.no_smt { CpuSet::default() } else { self.siblings.clone() };
        let choices = if request.vcpus == 1 { [siblings, beside] } else { [beside, siblings] };
        choices.into_iter().find(|cpus| !cpus.is_empty()).unwrap_or(own)
    }
}
