//! Allocates cores and memory to the requested guests, or says why they do not fit.

use super::free_resources::{FreeResources, MemorySource};
use super::shape::allocate;
use super::units::{GIB, MIB};
use super::{GuestPlan, GuestRequest, PlanError, PlanningHost};
use crate::ids::CpuSet;
use crate::text::{count, size, size_flag};
use crate::topology::Grouping;

pub fn plan(request: GuestRequest, host: &PlanningHost<'_>) -> Result<Vec<GuestPlan>, PlanError> {
    if let Some(page_bytes) = request.page_bytes.filter(|&page| !request.bytes.is_multiple_of(page)) {
        return Err(PlanError::NotWholePages { page_bytes, next_bytes: request.bytes.next_multiple_of(page_bytes) });
    }
    if matches!(request.reserved_per, Grouping::Level(level) if host.topology.count(level) == 0) {
        return Err(PlanError::Unknown("L3s, which --reserve-per ccx needs"));
    }
    let of_pool = request.page_bytes.map(|page| FreeResources::of(host, request, MemorySource::Pool(page)));
    let resources = FreeResources::of(host, request, last_source(request))?;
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
    resources: &FreeResources<'_>,
    host: &PlanningHost<'_>,
) -> Option<Vec<GuestPlan>> {
    let topology = host.topology;
    let on = |cpus: &CpuSet| allocate(request, &resources.clone().with_cores(|core| core.intersects(cpus)), host);
    let nodes = |plans: &[GuestPlan]| plans.iter().map(|plan| plan.cells.len()).sum::<usize>();
    let l3s = |plans: &[GuestPlan]| plans.iter().map(|plan| plan.l3s(topology).len()).sum::<usize>();
    let any = allocate(request, resources, host)?;
    if request.is_spread || request.overcommit.is_some() {
        return Some(any);
    }
    let own = host
        .replaced
        .as_ref()
        .and_then(|guest| on(&guest.cpus))
        .filter(|own| nodes(own) <= nodes(&any) && l3s(own) <= l3s(&any));
    let isolated = || on(&topology.reserved()).filter(|isolated| nodes(isolated) <= nodes(&any));
    Some(own.or_else(isolated).unwrap_or(any))
}

/// Says what does not fit, and the largest size that would.
fn no_room_message(request: GuestRequest, resources: &FreeResources<'_>, host: &PlanningHost<'_>) -> String {
    let fits = |request| allocate(request, resources, host).is_some();
    let unit = if request.bytes > GIB { GIB } else { request.page_bytes.unwrap_or(MIB) };
    let max_vcpus = |bytes| {
        let cpus = resources.free_cores() * resources.threads_per_core;
        let limit =
            request.vcpus.min(cpus).min((cpus as f64 * request.overcommit.unwrap_or(1.0)) as usize / request.count);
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
    let unreserved = FreeResources::of(host, GuestRequest { reserved_cores: 0, ..request }, resources.source)
        .ok()
        .and_then(|resources| allocate(request, &resources, host));
    let ratio = request.overcommit.map(|ratio| format!(" at {ratio} vCPUs for each CPU")).unwrap_or_default();
    format!(
        "{} of {} and {} cannot fit into the {} and {} that are free for guests{ratio}{place}; {suggestion}{}",
        count(request.count, "guest"),
        count(request.vcpus, "vCPU"),
        size(request.bytes),
        count(resources.free_cores(), "core"),
        size(resources.free_bytes()),
        if unreserved.is_some() { ", or add --reserve-cores 0" } else { "" },
    )
}
