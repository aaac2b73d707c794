//! The reasons behind a plan, and what the host needs for it, a sentence each.

use std::collections::BTreeMap;

use super::free_resources::FreeResources;
use super::planner::allocate;
use super::{GIB, GuestPlan, GuestRequest, GuestTopology, PlanningHost};
use crate::ids::{CpuSet, NodeId};
use crate::text::{count, size};
use crate::topology::{Level, Topology};

/// `names` go with `plans`.
pub fn explain(request: GuestRequest, host: &PlanningHost<'_>, plans: &[GuestPlan], names: &[String]) -> Vec<String> {
    let (topology, Ok(resources)) = (host.topology, FreeResources::of(host, request.reserved_cores)) else {
        return Vec::new();
    };
    let mut lines = vec![match resources.reserved.is_empty() {
        true => "the host keeps no core, so each emulator runs on its own guest's cores".to_owned(),
        false => format!("the host keeps CPU {} for itself and the emulators, and 5% of each node", resources.reserved),
    }];
    lines
        .extend(host.tenants.iter().map(|guest| format!("guest {} keeps the cores of CPU {}", guest.name, guest.cpus)));
    lines.extend(plans.iter().zip(names).map(|(plan, name)| format!("{name}: {}", placement(plan, topology))));
    let Some(first) = plans.first() else { return lines };
    if first.layout.threads < resources.threads_per_core && request.vcpus > 1 {
        lines.push("an odd number of vCPUs cannot be paired, so each takes a whole core".to_owned());
    }
    if plans.iter().any(|plan| !dies_match_l3s(plan, topology)) {
        let mirrors = |&vcpus: &usize| {
            let plans = allocate(GuestRequest { vcpus, ..request }, resources.clone(), topology);
            plans.is_some_and(|plans| plans.iter().all(|plan| dies_match_l3s(plan, topology)))
        };
        let better = (1..request.vcpus / resources.threads_per_core + 1)
            .rev()
            .map(|cores| cores * resources.threads_per_core)
            .find(mirrors);
        let better = better.map(|vcpus| format!("; with --vcpus {vcpus} they would match")).unwrap_or_default();
        lines.push(format!("dies must be equal, so the guest sees more and smaller L3s than it really has{better}"));
    }
    let l3s: usize = plans.iter().map(|plan| topology.numbers_of(Level::Ccx, &plan.cpus()).len()).sum();
    if l3s > topology.numbers_of(Level::Ccx, &CpuSet::from_iter(plans.iter().flat_map(|plan| plan.pins.clone()))).len()
    {
        lines.push("some guests share an L3, though none share a core".to_owned());
    }
    if plans.iter().any(GuestPlan::needs_iommu) {
        lines.push(
            "APIC ids reach 255, which takes q35, QEMU's I/O APIC and a virtual IOMMU, and rules out SEV".to_owned(),
        );
    }
    lines.extend(request.hugepages.then(|| format!("boot the host with: {}", kernel_options(plans, host))));
    lines.extend(topology.processor().is_virtual().then(|| "a hypervisor made up this host's topology".to_owned()));
    lines
}

fn dies_match_l3s(plan: &GuestPlan, topology: &Topology) -> bool {
    let l3s = topology.numbers_of(Level::Ccx, &plan.cpus()).len();
    l3s == 0 || l3s == plan.layout.sockets * plan.layout.dies
}

fn placement(plan: &GuestPlan, topology: &Topology) -> String {
    let GuestTopology { sockets, dies, cores, threads } = plan.layout;
    let cells = if plan.cells.len() > 1 { ", a cell on each" } else { "" };
    format!(
        "CPU {}; {} on node {}{cells}; it sees {} of {} of {} of {}",
        topology.describe_in_full(&plan.cpus()),
        size(plan.bytes()),
        plan.nodes(),
        count(sockets, "socket"),
        count(dies, "die"),
        count(cores, "core"),
        count(threads, "thread"),
    )
}

/// A plain count is spread evenly over the nodes. Linux 5.16 can take one for each node.
fn kernel_options(plans: &[GuestPlan], host: &PlanningHost<'_>) -> String {
    let with_memory = host.memory.iter().filter(|memory| memory.total_bytes > 0);
    let mut pages: BTreeMap<NodeId, u64> = with_memory.map(|memory| (memory.node, 0)).collect();
    for cell in plans.iter().flat_map(|plan| &plan.cells) {
        *pages.entry(cell.node).or_default() += cell.bytes / GIB;
    }
    let counts = match pages.values().min() == pages.values().max() {
        true => pages.values().sum::<u64>().to_string(),
        false => {
            let used = pages.iter().filter(|&(_, &pages)| pages > 0);
            used.map(|(node, pages)| format!("{node}:{pages}")).collect::<Vec<_>>().join(",")
        }
    };
    let others = if host.tenants.is_empty() { "" } else { "  (and add the pages of the guests that run)" };
    format!(
        "default_hugepagesz=1GB hugepagesz=1GB hugepages={counts} transparent_hugepage=never numa_balancing=disable{others}"
    )
}
