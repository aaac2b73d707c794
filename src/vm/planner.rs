//! Allocates cores and memory to the requested guests, or says why they do not fit.

use super::free_resources::{FreeResources, MemorySource};
use super::shape::GuestShape;
use super::{GIB, GuestPlan, GuestRequest, MIB, PlanError, PlanningHost};
use crate::ids::CpuSet;
use crate::text::{count, size, size_flag};
use crate::topology::Topology;

pub fn plan(request: GuestRequest, host: &PlanningHost<'_>) -> Result<Vec<GuestPlan>, PlanError> {
    if let Some(page_bytes) = request.page_bytes.filter(|&page| !request.bytes.is_multiple_of(page)) {
        return Err(PlanError::NotWholePages { page_bytes, next_bytes: request.bytes.next_multiple_of(page_bytes) });
    }
    let of_pool =
        request.page_bytes.map(|page| FreeResources::of(host, request.reserved_cores, MemorySource::Pool(page)));
    let resources = FreeResources::of(host, request.reserved_cores, last_source(request))?;
    let plans = of_pool.transpose()?.and_then(|pool| allocate_preferring(request, &pool, host));
    let plans = plans.or_else(|| allocate_preferring(request, &resources, host));
    plans.ok_or_else(|| PlanError::NoRoom(no_room_message(request, &resources, host)))
}

/// Where the memory comes from if no pool has it.
pub fn last_source(request: GuestRequest) -> MemorySource {
    if request.page_bytes.is_some() { MemorySource::FuturePool } else { MemorySource::Ordinary }
}

/// Keeps a running guest's own cores unless others give it fewer nodes or L3s, and else takes isolated ones unless
/// others give it fewer nodes.
fn allocate_preferring(
    request: GuestRequest,
    resources: &FreeResources,
    host: &PlanningHost<'_>,
) -> Option<Vec<GuestPlan>> {
    let topology = host.topology;
    let on = |cpus: &CpuSet| allocate(request, resources.clone().within(cpus), topology);
    let nodes = |plans: &[GuestPlan]| plans.iter().map(|plan| plan.cells.len()).sum::<usize>();
    let l3s = |plans: &[GuestPlan]| plans.iter().map(|plan| plan.l3s(topology).len()).sum::<usize>();
    let any = on(topology.online())?;
    let own = host
        .replaced
        .as_ref()
        .and_then(|guest| on(&guest.cpus))
        .filter(|own| nodes(own) <= nodes(&any) && l3s(own) <= l3s(&any));
    let isolated = || on(&topology.reserved()).filter(|isolated| nodes(isolated) <= nodes(&any));
    Some(own.or_else(isolated).unwrap_or(any))
}

pub fn allocate(request: GuestRequest, mut resources: FreeResources, topology: &Topology) -> Option<Vec<GuestPlan>> {
    // Each pair of vCPUs gets the two threads of a core. With an odd count, each vCPU gets a whole core.
    let threads = if request.vcpus.is_multiple_of(resources.threads_per_core) { resources.threads_per_core } else { 1 };
    let cores = request.vcpus / threads;
    if cores.checked_mul(request.count)? > resources.free_cores()
        || request.bytes.checked_mul(request.count as u64)? > resources.free_bytes()
    {
        return None;
    }
    let next = |_| {
        Some(GuestShape::best(cores, request, &resources)?.take(threads, request.page_bytes, &mut resources, topology))
    };
    (0..request.count).map(next).collect()
}

/// Says what does not fit, and the largest size that would.
fn no_room_message(request: GuestRequest, resources: &FreeResources, host: &PlanningHost<'_>) -> String {
    let fits = |request| allocate(request, resources.clone(), host.topology).is_some();
    let unit = if request.bytes > GIB { GIB } else { request.page_bytes.unwrap_or(MIB) };
    let max_vcpus = |bytes| {
        let limit = request.vcpus.min(resources.free_cores() / request.count * resources.threads_per_core);
        (1..=limit).rev().find(|&vcpus| fits(GuestRequest { vcpus, bytes, ..request }))
    };
    let max_bytes = |vcpus| {
        let limit = request.bytes.min(resources.free_bytes() / request.count as u64) / unit;
        (1..=limit).rev().map(|units| units * unit).find(|&bytes| fits(GuestRequest { vcpus, bytes, ..request }))
    };
    // With huge pages each cell needs at least one page, so the minimum is one page per node.
    let least = request.page_bytes.map_or(64 * MIB, |page| page * host.memory.len() as u64).min(request.bytes);
    let largest = max_vcpus(request.bytes)
        .map(|vcpus| (vcpus, request.bytes))
        .or_else(|| max_vcpus(least).and_then(|vcpus| Some((vcpus, max_bytes(vcpus)?))));
    let suggestion = match largest {
        Some((vcpus, bytes)) => format!("the largest size that fits is --vcpus {vcpus} --memory {}", size_flag(bytes)),
        None if request.count > 1 => "give a lower --count".to_owned(),
        None => "no smaller guest fits either".to_owned(),
    };
    let place = match &host.device_nodes {
        nodes if nodes.is_empty() => String::new(),
        nodes => format!(", with a part next to its devices on node {nodes} (--on chooses another place)"),
    };
    let unreserved = FreeResources::of(host, 0, resources.source)
        .ok()
        .and_then(|resources| allocate(request, resources, host.topology));
    format!(
        "{} of {} and {} cannot fit into the {} and {} that are free for guests{place}; {suggestion}{}",
        count(request.count, "guest"),
        count(request.vcpus, "vCPU"),
        size(request.bytes),
        count(resources.free_cores(), "core"),
        size(resources.free_bytes()),
        if unreserved.is_some() { ", or add --reserve-cores 0" } else { "" },
    )
}
