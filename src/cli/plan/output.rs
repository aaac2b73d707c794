//! The configuration that a plan goes into: a new one in some format, or the file of `--into`.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;
use std::process::Command;

use anyhow::{Result, bail, ensure};

use super::flags::{GuestFormat, Vm};
use crate::report::libvirt::{Domain, q35_alias};
use crate::report::proxmox::{self, ProxmoxConfig};
use crate::report::xl;
use crate::vm::{GuestConfig, GuestNeeds, GuestOptions, GuestPlan};

/// A domain of 768 vCPUs and a hundred devices has about 100 KiB.
const MAX_FILE_BYTES: u64 = 4 << 20;

pub enum ExistingGuest {
    Libvirt(Domain),
    /// With the VMID, if the file's name tells it.
    Proxmox(ProxmoxConfig, Option<u32>),
}

impl ExistingGuest {
    pub fn read(path: &Path) -> Result<Self> {
        let input: Box<dyn Read> =
            if path.as_os_str() == "-" { Box::new(io::stdin()) } else { Box::new(File::open(path)?) };
        let mut bytes = Vec::new();
        input.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)?;
        ensure!(
            bytes.len() as u64 <= MAX_FILE_BYTES,
            "it is longer than 4 MiB; give the output of virsh dumpxml --inactive"
        );
        // This follows a byte order mark: PowerShell saves what ssh prints as UTF-16.
        let (text, _, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
        ensure!(!is_malformed, "it is not UTF-8; give the output of virsh dumpxml --inactive");
        if text.trim_start_matches('\u{feff}').trim_start().starts_with('<') {
            return Ok(Self::Libvirt(Domain::parse(&text)?));
        }
        Ok(Self::Proxmox(ProxmoxConfig::parse(&text)?, path.file_stem().and_then(|stem| vmid(stem.to_str()?))))
    }

    pub fn needs(&self) -> &GuestNeeds {
        match self {
            Self::Libvirt(domain) => &domain.needs,
            Self::Proxmox(config, _) => &config.needs,
        }
    }
}

fn vmid(text: &str) -> Option<u32> {
    text.parse().ok().filter(|id| (100..=999_999_999).contains(id))
}

/// The format to print, unless the flags ask for something that it cannot hold.
pub fn format(vm: &Vm, existing: Option<&ExistingGuest>, is_dom0: bool) -> Result<GuestFormat> {
    let format = match (existing, vm.format) {
        (Some(ExistingGuest::Libvirt(_)), None | Some(GuestFormat::Libvirt)) => GuestFormat::Libvirt,
        (Some(ExistingGuest::Proxmox(..)), None | Some(GuestFormat::Proxmox)) => GuestFormat::Proxmox,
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
) -> Result<PlanOutput> {
    let machine_types = (is_live && plans.iter().any(GuestPlan::needs_iommu)).then(installed_machine_types).flatten();
    let q35 = machine_types.as_deref().and_then(q35_alias);
    let config = |(plan, name): (&GuestPlan, &String)| existing.unwrap_or(&Domain::bare(name)).with(plan, options, q35);
    let advice = match existing {
        Some(_) => {
            "to apply it, save the output as FILE and run virsh define FILE; then shut the guest down and start it"
        }
        None => "to use it, save each domain as a FILE, add its disks and networks, and run virsh define FILE",
    };
    let configs = plans.iter().zip(names).map(config).collect::<Result<_, _>>()?;
    Ok(PlanOutput { configs, advice: vec![advice.to_owned()], script: String::new() })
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
) -> Result<PlanOutput> {
    let first_id = existing.map_or(vmid(name), |(_, vmid)| vmid);
    // Without a VMID, the script takes one for each guest as its arguments.
    let id =
        |index: u32| first_id.map_or_else(|| format!("${{{}:?VMID}}", index + 1), |first| (first + index).to_string());
    let (mut configs, mut script) = (Vec::new(), String::new());
    for (index, plan) in (0..).zip(plans) {
        configs.push(match existing {
            Some((config, _)) => config.with(plan, options)?,
            None => proxmox::commands(plan, options, &id(index))?,
        });
        script.extend(existing.map(|(config, _)| config.hook_commands(plan, &id(index))));
    }
    let storage = "the storage local must allow snippets, for the hook script that pins each vCPU";
    let how = match (existing, first_id) {
        (Some(_), _) => {
            "to apply it, shut the guest down, save the output as its file in /etc/pve/qemu-server, and run this:"
        }
        (None, Some(_)) => "to apply it, run the output as root; then shut the guest down and start it",
        (None, None) => {
            "to apply it, save the output as FILE and run sh FILE VMID as root; then shut the guest down and start it"
        }
    };
    Ok(PlanOutput { configs, advice: vec![proxmox::NO_TOPOLOGY.into(), storage.into(), how.into()], script })
}

pub fn xen(plans: &[GuestPlan], names: &[String], numbering: &xl::Numbering, dom0_advice: String) -> PlanOutput {
    let config = |(plan, name): (&GuestPlan, &String)| GuestConfig {
        text: xl::config(plan, name, numbering),
        cautions: Vec::new(),
    };
    let numbers = match numbering.is_empty() {
        true => "Xen does not tell which cores share an L3, so the plan takes neighbouring cores",
        false => "the output has Xen's CPU numbers, in which siblings are neighbours; compare them with xl info -n",
    };
    let how = "to use it, save each domain as a FILE, add its disks and networks, and run xl create FILE";
    PlanOutput {
        configs: plans.iter().zip(names).map(config).collect(),
        advice: vec![numbers.into(), dom0_advice, how.into()],
        script: String::new(),
    }
}
