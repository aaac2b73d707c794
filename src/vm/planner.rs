//! Allocates cores and memory to the requested guests, or says why they do not fit.

use super::free_resources::FreeResources;
use super::shape::CellChoice;
use super::{GIB, GuestPlan, GuestRequest, MIB, PlanError, PlanningHost};
use crate::text::{count, size, size_flag};
use crate::topology::Topology;

pub fn plan(request: GuestRequest, site: &PlanningHost<'_>) -> Result<Vec<GuestPlan>, PlanError> {
    if request.hugepages && !request.bytes.is_multiple_of(GIB) {
        return Err(PlanError::NotWholePages(request.bytes.div_ceil(GIB)));
    }
    let resources = FreeResources::of(site, request.reserved_cores)?;
    allocate(request, resources.clone(), site.topology)
        .ok_or_else(|| PlanError::NoRoom(refusal(request, &resources, site)))
}

pub fn allocate(request: GuestRequest, mut resources: FreeResources, topology: &Topology) -> Option<Vec<GuestPlan>> {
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
