//! The configuration that a plan goes into: a new one in some format, or the file of `--into`.

use std::path::Path;
use std::process::Command;

use anyhow::{Result, bail, ensure};

use super::existing::{ExistingConfig, vmid};
use super::flags::{GuestFormat, Vm};
use crate::text::shell_word;
use crate::vm::libvirt::{Domain, q35_alias};
use crate::vm::proxmox::{self, ProxmoxConfig, script};
use crate::vm::xl;
use crate::vm::{GuestConfig, GuestOptions, GuestPlan};

const RESTART: &str = "shut the guest down and start it";

/// Where the result goes.
#[derive(Clone, Copy)]
pub enum Destination<'a> {
    Stdout,
    File(&'a Path),
    /// The file of `--into`.
    InPlace(&'a Path),
}

impl Destination<'_> {
    /// As a word of the shell.
    fn file(self) -> Option<String> {
        match self {
            Self::Stdout => None,
            Self::File(path) | Self::InPlace(path) => Some(shell_word(&path.to_string_lossy())),
        }
    }

    /// How to use new domains. A file with several has to be split first.
    fn advice_for_new(self, domains: usize, command: &str) -> String {
        match self.file().filter(|_| domains == 1) {
            Some(file) => format!("to use it, add its disks and networks, and run {command} {file}"),
            None => {
                format!("to use it, save each domain as a FILE, add its disks and networks, and run {command} FILE")
            }
        }
    }
}

/// The format to print, unless the flags ask for something that it cannot hold.
pub fn format(vm: &Vm, existing: Option<&ExistingConfig>, is_dom0: bool) -> Result<GuestFormat> {
    let format = match (existing, vm.format) {
        (Some(ExistingConfig::Libvirt(_)), None | Some(GuestFormat::Libvirt)) => GuestFormat::Libvirt,
        (Some(ExistingConfig::Proxmox(_)), None | Some(GuestFormat::Proxmox)) => GuestFormat::Proxmox,
        (Some(_), Some(_)) => bail!("--into prints the format of its file; leave out --format"),
        (None, format) => format.unwrap_or(if is_dom0 { GuestFormat::Xl } else { GuestFormat::Libvirt }),
    };
    ensure!(
        !is_dom0 || format == GuestFormat::Xl,
        "this is Xen's dom0, which runs no KVM guests; use --format xl without --into"
    );
    ensure!(vm.iothreads.is_none() || format == GuestFormat::Libvirt, "--iothreads is for libvirt; leave it out");
    if format == GuestFormat::Xl {
        ensure!(vm.encryption().is_none(), "Xen has no SEV; leave that flag out");
        ensure!(!vm.hugepages, "Xen uses huge pages by itself; leave out --hugepages");
        ensure!(
            vm.vcpus <= Some(xl::MAX_VCPUS as u32),
            "Xen gives an HVM guest at most {} vCPUs; lower --vcpus",
            xl::MAX_VCPUS
        );
    }
    Ok(format)
}

/// What is printed for all the guests.
pub struct PlanOutput {
    pub configs: Vec<GuestConfig>,
    /// How to apply it.
    pub advice: Vec<String>,
    /// Commands to paste, which go to standard error as they are.
    pub script: String,
}

pub fn libvirt(
    plans: &[GuestPlan],
    names: &[String],
    existing: Option<&Domain>,
    options: &GuestOptions,
    is_live: bool,
    destination: Destination<'_>,
) -> Result<PlanOutput> {
    let machine_types = (is_live && plans.iter().any(GuestPlan::needs_iommu)).then(installed_machine_types).flatten();
    let q35 = machine_types.as_deref().and_then(q35_alias);
    let config = |(plan, name): (&GuestPlan, &String)| existing.unwrap_or(&Domain::bare(name)).with(plan, options, q35);
    let advice = match (existing, destination.file()) {
        (Some(_), Some(file)) => format!("to apply it, run virsh define {file}; then {RESTART}"),
        (Some(_), None) => format!("to apply it, add --output FILE and run virsh define FILE; then {RESTART}"),
        (None, _) => destination.advice_for_new(plans.len(), "virsh define"),
    };
    let configs = plans.iter().zip(names).map(config).collect::<Result<_, _>>()?;
    Ok(PlanOutput { configs, advice: vec![advice], script: String::new() })
}

fn installed_machine_types() -> Option<String> {
    let help = |program| Command::new(program).args(["-machine", "help"]).output().ok();
    let output = ["qemu-system-x86_64", "/usr/libexec/qemu-kvm"].into_iter().find_map(help)?;
    Some(String::from_utf8_lossy(&output.stdout).into_owned())
}

pub fn proxmox(
    plans: &[GuestPlan],
    name: &str,
    existing: Option<(&ProxmoxConfig, Option<u32>)>,
    options: &GuestOptions,
    destination: Destination<'_>,
) -> Result<PlanOutput> {
    let first_id = existing.map_or(vmid(name), |(_, vmid)| vmid);
    // Without a VMID, the script takes one for each guest as its arguments.
    let id =
        |index: u32| first_id.map_or_else(|| format!("${{{}:?VMID}}", index + 1), |first| (first + index).to_string());
    let (mut configs, mut commands) = (Vec::new(), String::new());
    for (index, plan) in (0..).zip(plans) {
        configs.push(match existing {
            Some((config, _)) => config.with(plan, options)?,
            None => script::commands(plan, options, &id(index))?,
        });
        commands.extend(existing.map(|(config, _)| script::hook_commands(config, plan, &id(index))));
    }
    let storage = "the storage local must allow snippets, for the hook script that pins each vCPU";
    let arguments = if first_id.is_some() { "" } else { " VMID" };
    let own_file = format!("/etc/pve/qemu-server/{}.conf", first_id.map_or("VMID".to_owned(), |id| id.to_string()));
    let how = match (existing, destination, destination.file()) {
        (Some(_), Destination::InPlace(_), _) => format!("to finish, run this, and then {RESTART}:"),
        (Some(_), _, Some(file)) => {
            format!("to apply it, shut the guest down, copy {file} to {own_file}, and run this:")
        }
        (Some(_), _, None) => format!("to apply it, shut the guest down, add --output {own_file}, and run this:"),
        (None, _, Some(file)) => format!("to apply it, run sh {file}{arguments} as root; then {RESTART}"),
        (None, _, None) => format!("to apply it, add --output FILE and run sh FILE{arguments} as root; then {RESTART}"),
    };
    let mut advice = vec![storage.into(), how];
    if !existing.is_some_and(|(config, _)| config.arguments.has_threads()) {
        advice.insert(0, proxmox::NO_TOPOLOGY.into());
    }
    Ok(PlanOutput { configs, advice, script: commands })
}

pub fn xen(
    plans: &[GuestPlan],
    names: &[String],
    numbering: &xl::Numbering,
    dom0_advice: String,
    destination: Destination<'_>,
) -> PlanOutput {
    let config = |(plan, name): (&GuestPlan, &String)| GuestConfig {
        text: xl::config(plan, name, numbering),
        ..GuestConfig::default()
    };
    let numbers = if numbering.is_empty() {
        "Xen does not tell which cores share an L3, so the plan takes neighbouring cores"
    } else {
        "the output has Xen's CPU numbers, in which siblings are neighbours; compare them with xl info -n"
    };
    PlanOutput {
        configs: plans.iter().zip(names).map(config).collect(),
        advice: vec![numbers.into(), dom0_advice, destination.advice_for_new(plans.len(), "xl create")],
        script: String::new(),
    }
}
