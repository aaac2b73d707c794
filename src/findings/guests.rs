//! Rules on guests' size and memory.

use super::inputs::{NO_FINDINGS, NOTABLE_BYTES, RuleInputs, at_most_one, placement_of, required};
use super::remedy::{domain, plan_command};
use super::{Evidence, RuleResult, Severity, SkipReason};
use crate::ids::NodeSet;
use crate::model::GuestFigures;
use crate::sample::VmEvent;
use crate::text::{per_second, size};

fn total(bytes: impl Iterator<Item = u64>) -> u64 {
    bytes.fold(0, u64::saturating_add)
}

fn host_bytes(inputs: &RuleInputs<'_>) -> Result<u64, SkipReason> {
    let bytes = inputs.figures.sample.memory_bytes();
    required(Some(bytes).filter(|&bytes| bytes > 0), "the nodes' meminfo")
}

pub fn vm_split_memory(inputs: &RuleInputs<'_>) -> RuleResult {
    if inputs.has_one_node()? {
        return NO_FINDINGS;
    }
    inputs.each_guest(|guest| {
        let placement = placement_of(guest.subject)?;
        let own = placement.sum(|_| true).own;
        let near =
            inputs.topology.local_nodes_for(&guest.allowed().unwrap_or_else(|| inputs.topology.online().clone()));
        let home = inputs.topology.near_nodes(&placement.home().into_iter().collect());
        // QEMU's own pages lie anywhere, and are a few dozen MiB.
        let outside = |nodes: &NodeSet| {
            let bytes = placement.sum(|node| !nodes.contains(node)).own;
            let remote =
                placement.nodes.iter().filter(|(node, pages)| !nodes.contains(**node) && pages.own > bytes / 20);
            let share = format!("{:.0}% of its {}", bytes as f64 / own as f64 * 100.0, size(own));
            (bytes > (own / 10).max(NOTABLE_BYTES)).then(|| (share, remote.map(|(&node, _)| node).collect::<NodeSet>()))
        };
        let is_pinned = near != inputs.topology.local_nodes_for(inputs.topology.online());
        if let Some((share, far)) = outside(&near).filter(|_| is_pinned) {
            let message = format!("guest {} is pinned to node {near}, but {share} lies on node {far}", guest.name());
            let remedy = match domain(guest) {
                Some(domain) => format!("virsh numatune {domain} --mode strict --nodeset {near} --config"),
                None => format!("migratepages {} {far} {near}", guest.pid()),
            };
            return Ok(Some(Evidence::new(Severity::Warn, message, remedy)));
        }
        Ok(outside(&home).filter(|_| guest.shape.cells < 2).map(|(share, far)| {
            let message =
                format!("guest {} sees one node, but {share} lies on node {far} and not on {home}", guest.name());
            Evidence::note(message, plan_command(guest))
        }))
    })
}

pub fn vm_overcommit(inputs: &RuleInputs<'_>) -> RuleResult {
    let guests = inputs.guests()?;
    let Some(largest) = guests.iter().max_by_key(|guest| guest.memory_bytes()) else { return NO_FINDINGS };
    let (cpus, bytes) = (inputs.topology.online().len(), host_bytes(inputs)?);
    let too_large = |guest: &GuestFigures<'_>| {
        let (vcpus, memory) = (guest.vcpus.len(), guest.memory_bytes());
        let message = format!(
            "guest {} has {vcpus} vCPUs and {}, on {cpus} CPUs and {}",
            guest.name(),
            size(memory),
            size(bytes)
        );
        let evidence =
            Evidence { pid: Some(guest.pid()), ..Evidence::new(Severity::Warn, message, plan_command(guest)) };
        (vcpus > cpus || memory > bytes).then_some(evidence)
    };
    let oversized: Vec<Evidence> = guests.iter().filter_map(too_large).collect();
    if !oversized.is_empty() {
        return Ok(oversized);
    }
    let message = overcommit_message(guests, cpus, bytes, inputs)?;
    at_most_one(
        message.map(|message| Evidence::note(message, format!("{} --count {}", plan_command(largest), guests.len()))),
    )
}

/// How the guests together are too much for the host, if they are.
fn overcommit_message(
    guests: &[GuestFigures<'_>],
    cpus: usize,
    bytes: u64,
    inputs: &RuleInputs<'_>,
) -> Result<Option<String>, SkipReason> {
    let vcpus: usize = guests.iter().map(|guest| guest.vcpus.len()).sum();
    if vcpus > cpus {
        inputs.require_rates()?;
        let waits =
            guests.iter().flat_map(|guest| guest.vcpus.iter().filter_map(|(_, vcpu)| guest.subject.wait_pct(vcpu.tid)));
        let wait_pct = required(waits.reduce(|sum, wait| sum + wait), "the vCPUs' schedstat")? / vcpus as f64;
        if wait_pct >= 10.0 {
            return Ok(Some(format!("{vcpus} vCPUs share {cpus} CPUs, and wait for {wait_pct:.0}% of the time")));
        }
    }
    let configured = total(guests.iter().map(GuestFigures::memory_bytes));
    if configured > bytes && inputs.rate(VmEvent::SwapOuts)? > 0.0 {
        let swapped = per_second(inputs.figures.event_rate(VmEvent::SwapOuts));
        return Ok(Some(format!(
            "guests have {} of {}, and {swapped} pages/s go to swap",
            size(configured),
            size(bytes)
        )));
    }
    let left = bytes.saturating_sub(total(guests.iter().map(|guest| guest.subject.process.resident_bytes)));
    Ok((left < bytes / 20).then(|| format!("guests leave the host {} of its {}", size(left), size(bytes))))
}

pub fn vm_no_hugepages(inputs: &RuleInputs<'_>) -> RuleResult {
    let configured = total(inputs.guests()?.iter().map(GuestFigures::memory_bytes));
    if configured < 4 << 30 || configured > host_bytes(inputs)? {
        return NO_FINDINGS;
    }
    inputs.require_rates()?;
    inputs.each_guest(|guest| {
        if guest.memory_bytes() < 4 << 30 || !guest.is_busy() {
            return Ok(None);
        }
        Ok((placement_of(guest.subject)?.sum(|_| true).huge == 0).then(|| {
            let message =
                format!("guest {} is busy, and none of its {} is hugetlb", guest.name(), size(guest.memory_bytes()));
            Evidence::note(message, format!("{} --hugepages", plan_command(guest)))
        }))
    })
}

pub fn ksm(inputs: &RuleInputs<'_>) -> RuleResult {
    let guests = inputs.guests()?;
    if guests.is_empty() {
        return NO_FINDINGS;
    }
    let sharing = required(inputs.tuning()?.ksm_sharing, "/sys/kernel/mm/ksm")?;
    if sharing == 0 {
        return NO_FINDINGS;
    }
    inputs.require_rates()?;
    let is_affected = |guest: &&GuestFigures<'_>| {
        !guest.confined_to.is_empty() && guest.is_busy() && guest.has_huge_pages() != Some(true)
    };
    at_most_one(guests.iter().find(is_affected).map(|guest| {
        let message = format!("KSM has merged {sharing} pages, while the pinned guest {} is busy", guest.name());
        // 0 would stop it and leave the pages merged.
        Evidence { pid: Some(guest.pid()), ..Evidence::note(message, "echo 2 > /sys/kernel/mm/ksm/run") }
    }))
}
