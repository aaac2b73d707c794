//! Explains a plan and what it requires of the host.

use std::collections::BTreeMap;

use super::free_resources::FreeResources;
use super::planner::last_source;
use super::shape::allocate;
use super::units::GIB;
use super::{GuestPlan, GuestRequest, GuestTopology, PlanningHost};
use crate::ids::{CpuSet, IdSet, NodeId};
use crate::sample::{NodeMemory, kernel_version};
use crate::text::{count, size};
use crate::topology::{Level, Topology};

/// One sentence per line. `names` has the guest's name for each plan, and `kernel` is the host's release.
pub fn explain(
    request: GuestRequest,
    host: &PlanningHost<'_>,
    plans: &[GuestPlan],
    names: &[String],
    kernel: Option<&str>,
) -> Vec<String> {
    let topology = host.topology;
    let Ok(resources) = FreeResources::of(host, request, last_source(request)) else {
        return Vec::new();
    };
    let mut lines = vec![match &resources.reserved {
        cpus if cpus.is_empty() => "no cores are reserved, so each emulator runs on its guest's cores".to_owned(),
        cpus => format!("reserved for the host and emulators: CPU {cpus} and 5% of each node's memory"),
    }];
    let taken = host.taken_cpus(request);
    for guest in host.running_guests.iter().filter(|guest| guest.cpus.intersects(&taken)) {
        lines.push(format!("guest {} keeps the cores of CPU {}", guest.name, &guest.cpus & &taken));
    }
    lines.extend(plans.iter().zip(names).map(|(plan, name)| format!("{name}: {}", placement(plan, topology))));
    let Some(first) = plans.first() else { return lines };
    let all = CpuSet::union_of(plans.iter().flat_map(|plan| &plan.pins));
    if let Some(guest) = host.replaced.as_ref().filter(|guest| !guest.cpus.is_empty()) {
        let verb = if all.is_subset(&topology.widened_to(Level::Core, &guest.cpus)) { "reuses" } else { "replaces" };
        lines.push(format!("guest {} is running; the plan {verb} its cores, CPU {}", guest.name, guest.cpus));
    }
    match &topology.reserved() & &host.reachable {
        isolated if isolated.is_empty() => {}
        isolated if all.is_subset(&isolated) => {
            lines.push("these CPUs are isolated, which suits a pinned guest".to_owned())
        }
        _ if request.is_spread || request.overcommit.is_some() => {}
        isolated => lines
            .push(format!("the plan does not fit into the isolated CPUs ({isolated}), or would take more nodes there")),
    }
    if request.overcommit.is_some() {
        lines.extend(node_loads(plans, host));
    } else {
        lines.extend(remarks_on_cores(request, plans, &resources, host));
    }
    if plans.iter().any(GuestPlan::needs_iommu) {
        lines.push("APIC ids reach 255: this needs q35, QEMU's I/O APIC and a virtual IOMMU, and rules out SEV".into());
    }
    match request.page_bytes {
        Some(page_bytes) if first.needs_pool => lines.extend(pool_advice(plans, page_bytes, host, kernel)),
        Some(_) => lines.push("its huge pages are free in the host's pool".to_owned()),
        None if host.memory.iter().any(|memory| memory.free_bytes.is_none()) => {
            lines.push(
                "note: this capture does not tell free memory, so check that the nodes have that much".to_owned(),
            );
        }
        None => {}
    }
    if topology.processor().is_virtual() {
        lines.push("this host is itself a guest, so its topology may not match the hardware".to_owned());
    }
    lines
}

fn remarks_on_cores(
    request: GuestRequest,
    plans: &[GuestPlan],
    resources: &FreeResources<'_>,
    host: &PlanningHost<'_>,
) -> Vec<String> {
    let (topology, mut lines) = (host.topology, Vec::new());
    if plans.iter().any(|plan| plan.layout.threads < resources.threads_per_core) && request.vcpus > 1 {
        lines.push(if request.no_smt {
            "each vCPU has a core to itself, and the SMT siblings get nothing of the guest".to_owned()
        } else if request.vcpus.is_multiple_of(resources.threads_per_core) {
            "--on has too few whole cores to pair the vCPUs, so each takes a core".to_owned()
        } else {
            "an odd number of vCPUs cannot be paired, so each takes a whole core".to_owned()
        });
    }
    if plans.iter().any(|plan| !dies_match_l3s(plan, topology)) {
        let mirrors = |&vcpus: &usize| {
            let plans = allocate(GuestRequest { vcpus, ..request }, resources, host);
            plans.is_some_and(|plans| plans.iter().all(|plan| dies_match_l3s(plan, topology)))
        };
        let step = if request.no_smt { 1 } else { resources.threads_per_core };
        let sizes = (1..=request.vcpus / step).map(|cores| cores * step);
        let better =
            sizes.rev().find(mirrors).map(|vcpus| format!("; --vcpus {vcpus} avoids this")).unwrap_or_default();
        lines.push(format!("dies must be equal in size, so the guest sees more and smaller L3s than it has{better}"));
    }
    let l3s: Vec<_> = plans.iter().map(|plan| plan.l3s(topology)).collect();
    if l3s.iter().map(IdSet::len).sum::<usize>() > IdSet::union_of(&l3s).len() {
        lines.push("some guests share an L3, though none share a core".to_owned());
    }
    lines
}

/// A line for each node that overcommitted guests are bound to.
fn node_loads(plans: &[GuestPlan], host: &PlanningHost<'_>) -> Vec<String> {
    let (mut vcpus, mut cpus) = (host.floating_vcpus(), BTreeMap::new());
    for plan in plans {
        for cell in &plan.cells {
            *vcpus.entry(cell.node).or_default() += cell.vcpus.len() as f64;
            cpus.extend(cell.vcpus.first().map(|vcpu| (cell.node, plan.pins[vcpu as usize].len())));
        }
    }
    let line = |(node, cpus): (NodeId, usize)| {
        let vcpus = count(vcpus[&node].round() as usize, "vCPU");
        format!("with the running guests, node {node} then has {vcpus} on {}", count(cpus, "CPU"))
    };
    cpus.into_iter().map(line).collect()
}

fn dies_match_l3s(plan: &GuestPlan, topology: &Topology) -> bool {
    let l3s = plan.l3s(topology).len();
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

/// How to reserve the huge pages. A single count is spread evenly over the nodes; counts per node need Linux 5.16.
fn pool_advice(plans: &[GuestPlan], page_bytes: u64, host: &PlanningHost<'_>, kernel: Option<&str>) -> [String; 2] {
    let with_memory = host.memory.iter().filter(|memory| memory.total_bytes > 0);
    let in_use =
        |memory: &NodeMemory| memory.huge_bytes.unwrap_or(0).saturating_sub(memory.free_huge_bytes) / page_bytes;
    let mut pages: BTreeMap<NodeId, u64> = with_memory.map(|memory| (memory.node, in_use(memory))).collect();
    for cell in plans.iter().flat_map(|plan| &plan.cells) {
        *pages.entry(cell.node).or_default() += cell.bytes / page_bytes;
    }
    let counts_by_node = kernel.and_then(kernel_version) >= Some((5, 16));
    let most = pages.values().copied().max().unwrap_or(0);
    let (counts, remark) = match pages.values().all(|&count| count == most) {
        true => (pages.values().sum::<u64>().to_string(), ""),
        false if counts_by_node => {
            let used = pages.iter().filter(|&(_, &pages)| pages > 0);
            (used.map(|(node, pages)| format!("{node}:{pages}")).collect::<Vec<_>>().join(","), "")
        }
        false => ((most * pages.len() as u64).to_string(), " (before Linux 5.16 every node gets an equal share)"),
    };
    // Proxmox reads the boot line too, and knows only these spellings.
    let page = if page_bytes == GIB { "1G" } else { "2M" };
    [
        format!("note: the pool is still to be reserved; boot the host with: default_hugepagesz={page} hugepagesz={page} hugepages={counts}{remark}"),
        "if the host runs only such guests, THP and NUMA balancing have nothing to do: epyctop tune thp=never numa-balancing=off".to_owned(),
    ]
}
