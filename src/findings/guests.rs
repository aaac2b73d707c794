//! Rules on guests' size, memory and devices.

use super::evidence::{Evidence, Remedy, RuleResult, SkipReason, numbered};
use super::inputs::{
    NO_FINDINGS, NOTABLE_BYTES, RuleInputs, at_most_one, collected, combine_results, placement_of, required,
};
use super::remedy::{domain, is_transient, plan_command};
use crate::ids::NodeSet;
use crate::model::GuestFigures;
use crate::sample::VmEvent;
use crate::sysfs::setting::Setting;
use crate::text::{per_second, shell_word, size};

fn total(bytes: impl Iterator<Item = u64>) -> u64 {
    bytes.fold(0, u64::saturating_add)
}

fn host_bytes(inputs: &RuleInputs<'_>) -> Result<u64, SkipReason> {
    let bytes = inputs.figures.sample.memory_bytes();
    required(Some(bytes).filter(|&bytes| bytes > 0), "the nodes' meminfo")
}

pub fn vm_split_memory(inputs: &RuleInputs<'_>) -> RuleResult {
    inputs.each_guest(|guest| {
        let placement = placement_of(guest.subject)?;
        let own = placement.sum(|_| true).own;
        let near =
            inputs.topology.local_nodes_for(&guest.allowed().unwrap_or_else(|| inputs.topology.online().clone()));
        let home = inputs.topology.near_nodes(&placement.home().into_iter().collect());
        // QEMU itself has a few dozen MiB, which may be on any node.
        let outside = |nodes: &NodeSet| {
            let bytes = placement.sum(|node| !nodes.contains(node)).own;
            let nodes =
                placement.nodes.iter().filter(|(node, pages)| !nodes.contains(**node) && pages.own > bytes / 20);
            let far: NodeSet = nodes.map(|(&node, _)| node).collect();
            let pct = bytes as f64 / own as f64 * 100.0;
            let share = format!("{pct:.0}% of its {} is on {}", size(own), numbered("node", &far));
            (bytes > (own / 10).max(NOTABLE_BYTES)).then_some((share, far))
        };
        let is_pinned = near != inputs.topology.local_nodes_for(inputs.topology.online());
        if is_pinned && let Some((share, far)) = outside(&near) {
            let message = format!("Guest {} is pinned to {}, but {share}.", guest.name(), numbered("node", &near));
            let remedy = match domain(guest).filter(|_| !is_transient(guest, inputs)) {
                Some(domain) => format!("virsh numatune {domain} --mode strict --nodeset {near} --config"),
                None if guest.shape.encryption.is_some() => plan_command(guest),
                None => format!("migratepages {} {far} {near}", guest.pid()),
            };
            return Ok(Some(Evidence::warn(message, remedy)));
        }
        if guest.shape.cells > 1 {
            return Ok(None);
        }
        Ok(outside(&home).map(|(share, _)| {
            let message = format!("Guest {} sees one node, but {share} instead of node {home}.", guest.name());
            Evidence::note(message, plan_command(guest))
        }))
    })
}

pub fn vm_remote_device(inputs: &RuleInputs<'_>) -> RuleResult {
    let system = &inputs.figures.sample.system;
    let topology = inputs.topology;
    let evaluate = |guest: &GuestFigures<'_>| {
        collected(system.devices.as_ref(), "the devices")?;
        let allowed = guest.allowed().unwrap_or_else(|| topology.online().clone());
        let own = topology.nodes_of(&allowed);
        let near = topology.near_nodes(&own);
        let mut devices =
            guest.shape.devices.iter().filter_map(|address| Some((address, system.device_at(address)?.node?)));
        let Some((address, node)) = devices.find(|&(_, node)| !near.contains(node)) else { return Ok(None) };
        let message = format!(
            "Guest {} is pinned to {}, but its device {address} is on node {node}.",
            guest.name(),
            numbered("node", &own)
        );
        let remedy = match domain(guest) {
            Some(domain) => {
                let file = shell_word(&format!("./{}.xml", guest.name().replace('/', "-")));
                format!("virsh dumpxml --inactive --security-info {domain} | epyctop plan vm --into - --output {file}")
            }
            None => format!("{} --near {}", plan_command(guest), shell_word(address)),
        };
        Ok(Some(Evidence::warn(message, remedy).about(guest.pid())))
    };
    combine_results(inputs.guests()?.iter().filter(|guest| !guest.shape.devices.is_empty()).map(evaluate))
}

pub fn vm_overcommit(inputs: &RuleInputs<'_>) -> RuleResult {
    let guests = inputs.guests()?;
    let Some(largest) = guests.iter().max_by_key(|guest| guest.memory_bytes()) else { return NO_FINDINGS };
    let cpus = inputs.topology.online().len();
    let bytes = host_bytes(inputs)?;
    let too_large = |guest: &GuestFigures<'_>| {
        let vcpus = guest.vcpus.len();
        let memory = guest.memory_bytes();
        let host = format!("{cpus} CPUs and {}", size(bytes));
        let message = format!("Guest {} has {vcpus} vCPUs and {}, on a host with {host}.", guest.name(), size(memory));
        let evidence = Evidence::warn(message, plan_command(guest)).about(guest.pid());
        (vcpus > cpus || memory > bytes).then_some(evidence)
    };
    let oversized: Vec<Evidence> = guests.iter().filter_map(too_large).collect();
    if !oversized.is_empty() {
        return Ok(oversized);
    }
    let Some(message) = overcommit_message(guests, cpus, bytes, inputs)? else { return NO_FINDINGS };
    Ok(vec![Evidence::note(message, format!("{} --count {}", plan_command(largest), guests.len()))])
}

/// Describes how the guests together overcommit the host, if they do.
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
            return Ok(Some(format!("{vcpus} vCPUs share {cpus} CPUs and wait {wait_pct:.0}% of the time.")));
        }
    }
    let configured = total(guests.iter().map(GuestFigures::memory_bytes));
    if configured > bytes && inputs.rate(VmEvent::SwapOuts)? > 0.0 {
        let swapped = per_second(inputs.figures.event_rate(VmEvent::SwapOuts));
        let [configured, host] = [configured, bytes].map(size);
        return Ok(Some(format!("Guests have {configured} on a host with {host}, which swaps out {swapped} pages/s.")));
    }
    let left = bytes.saturating_sub(total(guests.iter().map(|guest| guest.subject.process.resident_bytes)));
    Ok((left < bytes / 20).then(|| format!("Guests leave the host only {} of its {}.", size(left), size(bytes))))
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
        let message = format!("Busy guest {} has {} without hugetlb pages.", guest.name(), size(guest.memory_bytes()));
        let evidence = Evidence::note(message, format!("{} --hugepages", plan_command(guest)));
        Ok((placement_of(guest.subject)?.sum(|_| true).huge == 0).then_some(evidence))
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
        let message = format!("KSM has merged {sharing} pages while pinned guest {} is busy", guest.name());
        // Writing 0 would stop KSM but leave the pages merged.
        let unmerge = inputs.set(Setting::Ksm, 2);
        let evidence = if inputs.figures.sample.processes.iter().any(|process| &*process.name == "ksmtuned") {
            Evidence::note(
                format!("{message}, and ksmtuned starts it again whenever memory is short."),
                Remedy::from("systemctl disable --now ksmtuned").and(&unmerge),
            )
        } else {
            Evidence::note(format!("{message}."), unmerge)
        };
        evidence.about(guest.pid())
    }))
}
