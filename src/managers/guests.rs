//! The managers of QEMU guests: libvirt and Proxmox.

use super::advice::{Advice, PinChange, QuotaChange};
use super::cgroup::{CgroupName, is_number, last_name};
use super::files::ManagerFiles;
use super::managed::Managed;
use crate::text::shell_loop;

/// From `machine-qemu\x2d3\x2dweb.scope` or, without systemd, `qemu-3-web.libvirt-qemu`.
pub fn libvirt_guest(&CgroupName { name, .. }: &CgroupName<'_>) -> Option<String> {
    let scope = name.strip_prefix("machine-").and_then(|rest| rest.strip_suffix(".scope"));
    let machine = scope.or(name.strip_suffix(".libvirt-qemu"))?.replace(r"\x2d", "-");
    Some(machine.strip_prefix("qemu-")?.split_once('-')?.1.to_owned())
}

/// A running domain has a status file. Only a defined one also has a file in `/etc`.
pub fn look_up_libvirt(files: &ManagerFiles<'_>, guest: &mut Managed) -> bool {
    let file = format!("{}.xml", guest.name);
    if !files.has_entry("run/libvirt/qemu", &file) {
        return false;
    }
    let Some(status) = files.sysfs.text(&format!("run/libvirt/qemu/{file}")) else { return false };
    let Ok(status) = roxmltree::Document::parse(&status) else { return false };
    let threads = status.descendants().filter(|element| element.has_tag_name("iothread"));
    let mut ids = Vec::from_iter(threads.filter_map(|thread| thread.attribute("id")?.parse().ok()));
    if ids.is_empty() {
        let count = status.descendants().find(|element| element.has_tag_name("iothreads"));
        ids.extend(1..=count.and_then(|count| count.text()?.parse::<u8>().ok()).map_or(0, u32::from));
    }
    ids.sort_unstable();
    ids.dedup();
    guest.details.io_threads = ids;
    guest.details.is_transient = !files.has_entry("etc/libvirt/qemu", &file);
    true
}

/// libvirt refuses `--config` for a domain that was created and not defined.
fn virsh(guest: &Managed, command: impl Fn(&str) -> String, element: &str) -> Advice {
    if guest.details.is_transient {
        Advice::until_restart(command("--live"), format!("set {element} in the XML that it is created from"))
    } else {
        Advice::kept(command("--live --config"))
    }
}

pub fn pin_libvirt(guest: &Managed, pin: &PinChange) -> Advice {
    let (name, cpus) = (guest.word(), &pin.cpus);
    let io_threads = match &pin.thread {
        Some(thread) => Vec::from_iter(thread.strip_prefix("IO iothread").and_then(|id| id.parse().ok())),
        None => guest.details.io_threads.clone(),
    };
    let has_emulator = pin.thread.is_none() || (pin.vcpus.is_empty() && io_threads.is_empty());
    let command = |scope: &str| {
        let each = |kind: &str, ids: &[u32]| {
            let ids = Vec::from_iter(ids.iter().map(u32::to_string));
            (!ids.is_empty())
                .then(|| shell_loop(kind, &ids, |id| format!("virsh {kind}pin {name} {id} {cpus} {scope}")))
        };
        let emulator = has_emulator.then(|| format!("virsh emulatorpin {name} {cpus} {scope}"));
        Vec::from_iter([emulator, each("iothread", &io_threads), each("vcpu", &pin.vcpus)].into_iter().flatten())
            .join(" && ")
    };
    virsh(guest, command, "the pins of <cputune>")
}

pub fn raise_libvirt(guest: &Managed, quota: &QuotaChange<'_>) -> Option<Advice> {
    let cgroup = last_name(quota.below);
    let kind = ["emulator", "iothread", "vcpu"].into_iter().find(|kind| cgroup.starts_with(kind)).unwrap_or("global");
    let element = if kind == "vcpu" { "<quota>".to_owned() } else { format!("<{kind}_quota>") };
    let command = |scope: &str| format!("virsh schedinfo {} --set {kind}_quota=-1 {scope}", guest.word());
    Some(virsh(guest, command, &format!("{element} to -1")))
}

pub fn proxmox_guest(&CgroupName { parent, name, .. }: &CgroupName<'_>) -> Option<String> {
    name.strip_suffix(".scope").filter(|id| parent == "/qemu.slice" && is_number(id)).map(String::from)
}

/// The scope is made anew at each start, so none of its properties lasts.
pub fn pin_proxmox(guest: &Managed, pin: &PinChange) -> Advice {
    match pin.thread {
        Some(_) => Advice::edit("give it the hook script of epyctop plan vm --format proxmox".to_owned()),
        None => Advice::later("from its next start", format!("qm set {} --affinity {}", guest.id, pin.cpus)),
    }
}

pub fn raise_proxmox(guest: &Managed, quota: &QuotaChange<'_>) -> Option<Advice> {
    quota.below.is_empty().then(|| Advice::kept(format!("qm set {} --cpulimit {}", guest.id, quota.cpus)))
}
