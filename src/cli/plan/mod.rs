//! `epyctop plan vm`

mod flags;
mod output;

use std::io::{self, Write};
use std::path::Path;

use anyhow::{Context, Error, Result, bail, ensure};

use self::flags::{GuestFormat, Vm};
use self::output::ExistingGuest;
use super::machine::{self, Machine};
use super::output::{print, print_message};
use crate::collect::{self, Collector};
use crate::feed;
use crate::ids::NodeSet;
use crate::model::{Figures, GuestFigures};
use crate::report::xl;
use crate::sample::{Encryption, Sample};
use crate::sysfs::SysFs;
use crate::text::count;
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
    let request = request(vm, &needs).with_context(context)?;
    let (figures, files) = match machine.stored_sample()? {
        Some((sample, files)) => (Figures::between(None, &sample), files),
        None => {
            let collector = Collector::without_counters(collect::live_topology())?;
            (feed::guests_now(collector, needs.name.as_deref()), Some(SysFs::live()))
        }
    };
    let (sample, is_live) = (&figures.sample, *machine == Machine::Live);
    let xen = sample.system.xen();
    let format = output::format(vm, existing.as_ref(), xen.is_some())?;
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
    let places = vm::locate_devices(&vm.near, &needs.devices, sample, files.as_ref(), is_live).map_err(Error::msg)?;
    notes.extend(places.notes);
    // Each node takes at least one core.
    let cores = request.vcpus
        / host.topology.threads_per_core().filter(|&threads| request.vcpus.is_multiple_of(threads)).unwrap_or(1);
    let wanted = NodeSet::from_iter(places.nodes.values().copied());
    host.device_nodes = (&wanted & &host.topology.memory_nodes_for(&host.allowed)).iter().take(cores).collect();
    let unserved = &wanted - &host.device_nodes;
    if !unserved.is_empty() {
        notes.push(format!("warning: the guest gets no core on node {unserved}, where a device is"));
    }

    let plans = vm::plan(request, &host)?;
    let name = needs.name.as_ref().unwrap_or(&vm.name);
    let names = Vec::from_iter(
        (1..=vm.count).map(|number| if vm.count == 1 { name.clone() } else { format!("{name}-{number}") }),
    );
    let options = GuestOptions { encryption: vm.encryption(), iothreads: vm.iothreads, device_nodes: places.nodes };
    let output = match (&existing, format) {
        (Some(ExistingGuest::Libvirt(domain)), _) => {
            output::libvirt(&plans, &names, Some(domain), &options, is_live).with_context(context)?
        }
        (Some(ExistingGuest::Proxmox(config, vmid)), _) => {
            output::proxmox(&plans, name, Some((config, *vmid)), &options).with_context(context)?
        }
        (None, GuestFormat::Libvirt) => output::libvirt(&plans, &names, None, &options, is_live)?,
        (None, GuestFormat::Proxmox) => output::proxmox(&plans, name, None, &options)?,
        (None, GuestFormat::Xl) => {
            let numbering = if xen.is_some() { xl::Numbering::new() } else { vm::xen_numbers(host.topology) };
            let bytes = host.memory.iter().map(|node| node.total_bytes).fold(0, u64::saturating_add);
            let advice = xl::dom0_advice(&vm::kept_cpus(&host, request.reserved_cores), bytes, &numbering);
            output::xen(&plans, &names, &numbering, advice)
        }
    };
    let cautions =
        output.configs.iter().flat_map(|config| &config.cautions).map(|caution| format!("warning: {caution}"));
    let mut lines = vm::explain(request, &host, &plans, &names, figures.host().kernel.as_deref());
    lines.extend(notes.into_iter().chain(cautions).chain(output.advice));
    lines.dedup();
    lines.iter().for_each(|line| print_message(line));
    let _ = io::stderr().write_all(output.script.as_bytes());
    print(&String::from_iter(output.configs.into_iter().map(|config| config.text)))
}

/// The flags override the file.
fn request(vm: &Vm, needs: &GuestNeeds) -> Result<GuestRequest> {
    Ok(GuestRequest {
        vcpus: vm.vcpus.or(needs.vcpus).context("it does not tell its number of vCPUs; give --vcpus")? as usize,
        bytes: vm.memory.or(needs.bytes).context("it does not tell its memory; give --memory")?,
        count: vm.count as usize,
        reserved_cores: vm.reserve_cores as usize,
        page_bytes: if vm.hugepages { Some(1 << 30) } else { needs.page_bytes },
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
        replaced: own.first().map(running),
        ..PlanningHost::idle(figures.topology(), &figures.sample.memory)
    }
}
