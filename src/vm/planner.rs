//! Allocates cores and memory to the requested guests, or says why they do not fit.

use super::free_resources::FreeResources;
use super::shape::GuestShape;
use super::{GIB, GuestPlan, GuestRequest, MIB, PlanError, PlanningHost};
use crate::text::{count, size, size_flag};
use crate::topology::Topology;

pub fn plan(request: GuestRequest, host: &PlanningHost<'_>) -> Result<Vec<GuestPlan>, PlanError> {
    if request.hugepages && !request.bytes.is_multiple_of(GIB) {
        return Err(PlanError::NotWholePages(request.bytes.div_ceil(GIB)));
    }
    let resources = FreeResources::of(host, request.reserved_cores)?;
    allocate(request, resources.clone(), host.topology)
        .ok_or_else(|| PlanError::NoRoom(no_room_message(request, &resources, host)))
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
        Some(GuestShape::best(cores, request, &resources)?.take(threads, request.hugepages, &mut resources, topology))
    };
    (0..request.count).map(next).collect()
}

/// Says what does not fit, and the largest size that would.
fn no_room_message(request: GuestRequest, resources: &FreeResources, host: &PlanningHost<'_>) -> String {
    let fits = |request| allocate(request, resources.clone(), host.topology).is_some();
    let unit = if request.hugepages || request.bytes > GIB { GIB } else { MIB };
    let max_vcpus = |bytes| {
        let limit = request.vcpus.min(resources.free_cores() / request.count * resources.threads_per_core);
        (1..=limit).rev().find(|&vcpus| fits(GuestRequest { vcpus, bytes, ..request }))
    };
    let max_bytes = |vcpus| {
        let limit = request.bytes.min(resources.free_bytes() / request.count as u64) / unit;
        (1..=limit).rev().map(|units| units * unit).find(|&bytes| fits(GuestRequest { vcpus, bytes, ..request }))
    };
    // With huge pages each cell needs at least one page, so the minimum is one page per node.
    let least = if request.hugepages { GIB * host.memory.len() as u64 } else { 64 * MIB }.min(request.bytes);
    let largest = max_vcpus(request.bytes)
        .map(|vcpus| (vcpus, request.bytes))
        .or_else(|| max_vcpus(least).and_then(|vcpus| Some((vcpus, max_bytes(vcpus)?))));
    let suggestion = match largest {
        Some((vcpus, bytes)) => format!("the largest size that fits is --vcpus {vcpus} --memory {}", size_flag(bytes)),
        None if request.count > 1 => "give a lower --count".to_owned(),
        None => "no smaller guest fits either".to_owned(),
    };
    let unreserved = FreeResources::of(host, 0).ok().and_then(|resources| allocate(request, resources, host.topology));
    format!(
        "{} of {} and {} cannot fit into the {} and {} that are free for guests; {suggestion}{}",
        count(request.count, "guest"),
        count(request.vcpus, "vCPU"),
        size(request.bytes),
        count(resources.free_cores(), "core"),
        size(resources.free_bytes()),
        if unreserved.is_some() { ", or add --reserve-cores 0" } else { "" },
    )
}
