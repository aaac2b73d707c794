//! `epyctop plan vm`

mod existing;
mod file;
mod flags;
mod output;

use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};

use self::existing::{ExistingConfig, ExistingGuest};
use self::flags::{GuestFormat, Vm};
use self::output::{Destination, PlanOutput};
use super::machine::{self, Machine};
use super::output::{print, print_message};
use crate::collect::{self, Collector};
use crate::feed;
use crate::ids::{CpuSet, NodeSet};
use crate::model::{Figures, GuestFigures};
use crate::sample::{Encryption, Sample};
use crate::sysfs::SysFs;
use crate::text::count;
use crate::topology::Topology;
use crate::topology::reserved::{self, LIBVIRT_SLICE, PROXMOX_SLICE};
use crate::vm::proxmox::{MAX_HUGE_PAGE_NODE, ProxmoxError};
use crate::vm::xl;
use crate::vm::{self, GuestNeeds, GuestOptions, GuestRequest, PlanningHost, RunningGuest, XenMachine};

/// Plan a placement, and change nothing
#[derive(Debug, clap::Subcommand)]
pub enum Plan {
    Vm(Vm),
}

pub fn run(Plan::Vm(vm): &Plan, machine: &Machine) -> Result<()> {
    ensure!(
        vm.into.is_none() || vm.count == 1,
        "--into takes one guest, as copies would share its disks; leave out --count"
    );
    let context = || format!("--into {}", vm.into.as_deref().unwrap_or(Path::new("")).display());
    let existing = vm.into.as_deref().map(ExistingGuest::read).transpose().with_context(context)?;
    let needs = existing.as_ref().map(ExistingGuest::needs).cloned().unwrap_or_default();
    let mut request = request(vm, &needs).with_context(context)?;
    let has_snp = vm.encryption().or(needs.encryption) == Some(Encryption::SevSnp);
    ensure!(
        !has_snp || !(vm.hugepages || needs.pages.is_some()),
        "an SEV-SNP guest cannot use huge pages, which would take its memory a second time; {}",
        if vm.hugepages { "leave out --hugepages" } else { "remove them from its configuration" }
    );
    let destination = match vm.output_file().filter(|path| !file::is_stdout(path)) {
        Some(path) if existing.as_ref().is_some_and(|guest| guest.is_at(path)) => Destination::InPlace(path),
        Some(path) => Destination::File(path),
        None => Destination::Stdout,
    };
    let (figures, files) = match machine.stored_sample()? {
        Some((sample, files)) => (Figures::between(None, &sample), files),
        None => {
            let collector = Collector::without_counters(collect::live_topology())?;
            (feed::guests_now(collector, needs.name.as_deref()), Some(SysFs::live()))
        }
    };
    let sample = &figures.sample;
    let is_live = *machine == Machine::Live;
    let xen = sample.system.xen();
    let config = existing.as_ref().map(|guest| &guest.config);
    let format = output::format(vm, config, xen.is_some())?;
    request.page_bytes = request.page_bytes.or_else(|| Some(needs.pages?.bytes(request.bytes, sample, files.as_ref())));
    let mut notes = Vec::from_iter(check_encryption(vm.encryption(), vm.count, sample)?);

    if let Some(error) = xen.and_then(|xen| xen.error.as_ref()) {
        bail!("{error}");
    }
    let xen = xen.map(XenMachine::of);
    ensure!(
        xen.is_none() || vm.near.is_empty(),
        "dom0 does not see the nodes of devices; look at xl info -n, and give --on node:N"
    );
    let mut host = xen
        .as_ref()
        .map_or_else(|| kvm_host(&figures, needs.name.as_deref(), &mut notes), |xen| xen.planning_host(&vm.name));
    if let Some(selector) = &vm.on {
        host.allowed =
            machine::select(selector, host.topology, files.as_ref(), &sample.system.device_cpus()).context("--on")?;
    }
    // These also explain why a guest does not fit.
    let mut limit_notes = Vec::new();
    if let Some((slice, cpus)) = slice_limit(format, &needs, host.topology, files.as_ref()) {
        ensure!(
            cpus.intersects(&host.allowed),
            "the guest's cgroup, {slice}, can use only CPU {cpus}; choose among those"
        );
        limit_notes.push(format!("the guest's cgroup, {slice}, can use only CPU {cpus}"));
        (host.allowed, host.reachable) = (&host.allowed & &cpus, cpus);
    }
    if format == GuestFormat::Proxmox && request.page_bytes.is_some() {
        let topology = host.topology;
        let memory_node = |cpu| topology.memory_node_for(topology.node_of(cpu)?);
        let low = CpuSet::from_iter(host.allowed.iter().filter(|&cpu| memory_node(cpu) <= Some(MAX_HUGE_PAGE_NODE)));
        ensure!(!low.is_empty(), ProxmoxError::HighNode);
        if low != host.allowed {
            limit_notes.push(format!("Proxmox takes huge pages only from nodes 0-{MAX_HUGE_PAGE_NODE}"));
        }
        host.allowed = low;
    }
    let places = vm::locate_devices(&vm.near, &needs.devices, sample, files.as_ref(), is_live)?;
    notes.extend(places.notes);
    // Each node takes at least one core.
    let threads = host.topology.threads_per_core().unwrap_or(1);
    let is_paired = !vm.no_smt && vm.overcommit.is_none() && request.vcpus.is_multiple_of(threads);
    let cores = if is_paired { request.vcpus / threads } else { request.vcpus };
    let wanted = NodeSet::from_iter(places.nodes.values().copied());
    host.device_nodes = (&wanted & &host.topology.memory_nodes_for(&host.allowed)).iter().take(cores).collect();
    let unserved = &wanted - &host.device_nodes;
    if !unserved.is_empty() {
        notes.push(format!("warning: the guest gets no core on node {unserved}, where a device is"));
    }

    let plans = vm::plan(request, &host).inspect_err(|_| limit_notes.iter().for_each(|note| print_message(note)))?;
    let name = needs.name.as_ref().unwrap_or(&vm.name);
    let names = Vec::from_iter(
        (1..=vm.count).map(|number| if vm.count == 1 { name.clone() } else { format!("{name}-{number}") }),
    );
    let options = GuestOptions {
        encryption: vm.encryption(),
        hugepages: vm.hugepages,
        iothreads: vm.iothreads,
        device_nodes: places.nodes,
    };
    let output = match (config, format) {
        (Some(ExistingConfig::Libvirt(domain)), _) => {
            output::libvirt(&plans, &names, Some(domain), &options, is_live, destination).with_context(context)?
        }
        (Some(ExistingConfig::Proxmox(config)), _) => {
            let vmid =
                existing.as_ref().and_then(|guest| guest.vmid).or_else(|| existing::vmid_of_file(vm.output_file()?));
            output::proxmox(&plans, name, Some((config, vmid)), &options, destination).with_context(context)?
        }
        (None, GuestFormat::Libvirt) => output::libvirt(&plans, &names, None, &options, is_live, destination)?,
        (None, GuestFormat::Proxmox) => output::proxmox(&plans, name, None, &options, destination)?,
        (None, GuestFormat::Xl) => {
            let numbering = if xen.is_some() { xl::Numbering::new() } else { vm::xen_numbers(host.topology) };
            let bytes = host.memory.iter().map(|node| node.total_bytes).fold(0, u64::saturating_add);
            let advice = xl::dom0_advice(&vm::kept_cpus(&host, request), bytes, &numbering);
            output::xen(&plans, &names, &numbering, advice, destination)
        }
    };
    let explanation = vm::explain(request, &host, &plans, &names, figures.host().kernel.as_deref());
    deliver(output, [explanation, limit_notes, notes].concat(), existing.as_ref(), destination)
}

/// A file is written first, so that nothing is reported as changed if that fails.
fn deliver(
    output: PlanOutput,
    mut lines: Vec<String>,
    existing: Option<&ExistingGuest>,
    destination: Destination<'_>,
) -> Result<()> {
    let text = String::from_iter(output.configs.iter().map(|config| &*config.text));
    if let Destination::File(path) | Destination::InPlace(path) = destination {
        existing::check_output(path, existing, matches!(destination, Destination::InPlace(_)))
            .and_then(|()| file::write(path, &text))
            .with_context(|| format!("--output {}", path.display()))?;
    }
    for config in output.configs {
        if existing.is_some() && config.changes.is_empty() {
            lines.push("changed nothing: it has this plan already".to_owned());
        } else if existing.is_some() {
            lines.extend(config.changes);
        }
        lines.extend(config.cautions.iter().map(|caution| format!("warning: {caution}")));
    }
    let is_printed = matches!(destination, Destination::Stdout);
    let is_public = file::metadata_of(io::stdout()).is_some_and(|file| file.is_file() && file.mode() & 0o004 != 0);
    if is_printed && is_public && text.contains(" passwd=") {
        lines.push(
            "warning: the output has a password, and others may read its file; --output makes a private one".into(),
        );
    }
    lines.extend(output.advice);
    lines.dedup();
    lines.iter().for_each(|line| print_message(line));
    let _ = io::stderr().write_all(output.script.as_bytes());
    if is_printed { print(&text) } else { Ok(()) }
}

/// The cgroup that the guest starts in and its CPUs, unless it has all. Xen's guests are in none.
fn slice_limit(
    format: GuestFormat,
    needs: &GuestNeeds,
    topology: &Topology,
    files: Option<&SysFs>,
) -> Option<(String, CpuSet)> {
    let slice = match format {
        GuestFormat::Libvirt => needs.slice.as_deref().unwrap_or(LIBVIRT_SLICE),
        GuestFormat::Proxmox => PROXMOX_SLICE,
        GuestFormat::Xl => return None,
    };
    let cpus = match files {
        Some(files) => reserved::of_slice(files, slice)?,
        None => topology.inventory().guest_slices.get(slice.split('/').next()?)?.clone(),
    };
    (!topology.online().is_subset(&cpus)).then(|| (slice.to_owned(), cpus))
}

/// The flags override the file. The size of the file's huge pages depends on the host, and is left out.
fn request(vm: &Vm, needs: &GuestNeeds) -> Result<GuestRequest> {
    let vcpus = vm.vcpus.or(needs.vcpus).context("it does not tell its number of vCPUs; give --vcpus")?;
    let bytes = vm.memory.or(needs.bytes).context("it does not tell its memory; give --memory")?;
    Ok(GuestRequest {
        count: vm.count as usize,
        reserved_cores: vm.reserve_cores as usize,
        reserved_per: vm.reserve_per,
        no_smt: vm.no_smt,
        is_spread: vm.spread,
        overcommit: vm.overcommit,
        page_bytes: vm.hugepages.then_some(1 << 30),
        ..GuestRequest::new(vcpus as usize, bytes)
    })
}

/// Returns a warning if it is unknown whether the host can start such guests.
fn check_encryption(wanted: Option<Encryption>, guests: u32, sample: &Sample) -> Result<Option<String>> {
    let Some(kind) = wanted else { return Ok(None) };
    let name = kind.name();
    let Some(support) = sample.system.platform.as_ref().and_then(|platform| platform.sev.as_ref()) else {
        return Ok(Some(format!(
            "warning: kvm_amd is not shown as loaded, so it is unknown whether this host offers {name}"
        )));
    };
    ensure!(support.offers(kind), "this host does not offer {name}; enable it in the BIOS and in kvm_amd's parameters");
    if let Some(left) = support.guests_left(kind).filter(|&left| left < guests) {
        bail!(
            "this host has keys left for {} with {name}; stop one, or move the ASID limit in the BIOS",
            count(left as usize, "guest")
        );
    }
    Ok(None)
}

fn kvm_host<'a>(figures: &'a Figures, replaced: Option<&str>, notes: &mut Vec<String>) -> PlanningHost<'a> {
    let running = |guest: &GuestFigures<'_>| RunningGuest {
        name: guest.name().to_owned(),
        cpus: guest.confined_to.clone(),
        bytes: guest.memory_bytes(),
        // An encrypted guest has all its memory from the start, though not all is counted as resident.
        untouched_bytes: if guest.shape.encryption.is_some() {
            0
        } else {
            guest.memory_bytes().saturating_sub(guest.subject.process.resident_bytes)
        },
        pages: guest.subject.process.placement().map(|placement| placement.nodes.clone()).unwrap_or_default(),
    };
    let (own, others): (Vec<_>, Vec<_>) =
        figures.guests().into_iter().partition(|guest| Some(guest.name()) == replaced);
    for guest in others.iter().filter(|guest| guest.vcpus.is_empty()) {
        notes.push(format!("warning: guest {} names no vCPU thread, so its pins are not avoided", guest.name()));
    }
    PlanningHost {
        running_guests: others.iter().filter(|guest| !guest.confined_to.is_empty()).map(running).collect(),
        vcpu_masks: others.iter().flat_map(|guest| &guest.vcpus).filter_map(|(_, vcpu)| vcpu.allowed.clone()).collect(),
        replaced: own.first().map(running),
        ..PlanningHost::idle(figures.topology(), &figures.sample.memory)
    }
}
