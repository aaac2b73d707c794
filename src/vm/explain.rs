//! Explains a plan and what it requires of the host.

use std::collections::BTreeMap;

use super::free_resources::FreeResources;
use super::planner::allocate;
use super::{GIB, GuestPlan, GuestRequest, GuestTopology, PlanningHost};
use crate::ids::{IdSet, NodeId};
use crate::text::{count, size};
use crate::topology::{Level, Topology};

/// One sentence per line. `names` has the guest's name for each plan.
pub fn explain(request: GuestRequest, host: &PlanningHost<'_>, plans: &[GuestPlan], names: &[String]) -> Vec<String> {
    let topology = host.topology;
    let Ok(resources) = FreeResources::of(host, request.reserved_cores) else { return Vec::new() };
    let mut lines = vec![match &resources.reserved {
        cpus if cpus.is_empty() => "no cores are reserved, so each emulator runs on its guest's cores".to_owned(),
        cpus => format!("reserved for the host and emulators: CPU {cpus} and 5% of each node's memory"),
    }];
    lines.extend(
        host.running_guests.iter().map(|guest| format!("guest {} keeps the cores of CPU {}", guest.name, guest.cpus)),
    );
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
        let sizes = (1..=request.vcpus / resources.threads_per_core).map(|cores| cores * resources.threads_per_core);
        let better =
            sizes.rev().find(mirrors).map(|vcpus| format!("; --vcpus {vcpus} avoids this")).unwrap_or_default();
        lines.push(format!("dies must be equal in size, so the guest sees more and smaller L3s than it has{better}"));
    }
    let l3s: Vec<_> = plans.iter().map(|plan| topology.numbers_of(Level::Ccx, &plan.cpus())).collect();
    if l3s.iter().map(IdSet::len).sum::<usize>() > IdSet::union_of(&l3s).len() {
        lines.push("some guests share an L3, though none share a core".to_owned());
    }
    if plans.iter().any(GuestPlan::needs_iommu) {
        lines.push("APIC ids reach 255: this needs q35, QEMU's I/O APIC and a virtual IOMMU, and rules out SEV".into());
    }
    if request.hugepages {
        lines.push(format!("boot the host with: {}", kernel_options(plans, host)));
    }
    if topology.processor().is_virtual() {
        lines.push("this host is itself a guest, so its topology may not match the hardware".to_owned());
    }
    lines
}

fn dies_match_l3s(plan: &GuestPlan, topology: &Topology) -> bool {
    let l3s = topology.numbers_of(Level::Ccx, &plan.cpus()).len();
    l3s == 0 || l3s == plan.layout.sockets * plan.layout.dies
}

fn placement(plan: &GuestPlan, topology: &Topology) -> String {
    let GuestTopology { sockets, dies, cores, threads } = plan.layout;
    let cells = if plan.cells.len() > 1 { ", one NUMA cell each" } else { "" };
    format!(
        "CPU {}; {} on node {}{cells}; topology: {} x {} x {} x {}",
        topology.describe_in_full(&plan.cpus()),
        size(plan.bytes()),
        plan.nodes(),
        count(sockets, "socket"),
        count(dies, "die"),
        count(cores, "core"),
        count(threads, "thread"),
    )
}

/// The kernel options that reserve the huge pages. A single count is spread evenly; counts per node need Linux 5.16.
fn kernel_options(plans: &[GuestPlan], host: &PlanningHost<'_>) -> String {
    let with_memory = host.memory.iter().filter(|memory| memory.total_bytes > 0);
    let mut pages: BTreeMap<NodeId, u64> = with_memory.map(|memory| (memory.node, 0)).collect();
    for cell in plans.iter().flat_map(|plan| &plan.cells) {
        *pages.entry(cell.node).or_default() += cell.bytes / GIB;
    }
    let counts = if pages.values().min() == pages.values().max() {
        pages.values().sum::<u64>().to_string()
    } else {
        let used = pages.iter().filter(|&(_, &pages)| pages > 0);
        used.map(|(node, pages)| format!("{node}:{pages}")).collect::<Vec<_>>().join(",")
    };
    let others = if host.running_guests.is_empty() { "" } else { "  (plus the pages of the running guests)" };
    format!(
        "default_hugepagesz=1GB hugepagesz=1GB hugepages={counts} transparent_hugepage=never numa_balancing=disable{others}"
    )
}
