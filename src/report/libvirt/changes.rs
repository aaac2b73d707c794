//! The elements that put a plan into a domain.

use std::collections::BTreeSet;

use roxmltree::Node;

use super::buses;
use super::element::{Element, element, find, merged, named, own_children};
use super::error::DomainError;
use super::existing::{self, attribute, devices, number};
use crate::sample::Encryption;
use crate::text::size;
use crate::vm::{GuestNode, GuestOptions, GuestPlan, GuestTopology, address_bits_for};

const GIB: u64 = 1 << 30;
/// QEMU has a limit of its own, and this one only bounds the output.
const MAX_IOTHREADS: usize = 1024;

fn kib(name: &'static str, bytes: u64) -> Element {
    element(name).with("unit", "KiB").text(bytes.div_ceil(1024))
}

/// Adds a caution for each change beyond the plan.
pub fn changes(
    root: Node<'_, '_>,
    plan: &GuestPlan,
    options: &GuestOptions,
    cautions: &mut Vec<String>,
) -> Result<Element, DomainError> {
    let plugged = existing::plugged_bytes(root);
    let total = plan.bytes().saturating_add(plugged);
    if plugged > 0 {
        cautions
            .push(format!("its memory devices were kept; their {} come on top of the planned memory", size(plugged)));
    }
    let (max_memory, max_bytes) = max_memory(root, total, cautions);
    let iothreads = iothread_ids(root, options);
    let before_os = [
        max_memory,
        Some(kib("memory", total)),
        Some(kib("currentMemory", total)),
        memory_limits(root, total, cautions),
        memory_backing(plan, options),
        Some(element("vcpu").with("placement", "static").text(plan.pins.len())),
        options.iothreads.filter(|_| !iothreads.is_empty()).map(|_| element("iothreads").text(iothreads.len())),
        Some(cputune(plan, &iothreads)),
        Some(numatune(plan)),
    ];
    let ioapic = plan.needs_iommu().then(|| merged("features", [element("ioapic").with("driver", "qemu")]));
    let mut devices = buses::attachments(root, plan, options)?;
    devices.extend(memory_device_nodes(root, plan));
    devices.extend(plan.needs_iommu().then(|| iommu(root)));
    let mut domain = element("domain")
        .merging_without(&["vcpus"])
        .children(before_os.into_iter().flatten().map(|it| it.before("os")))
        .children(ioapic.into_iter().chain([cpu(plan, root, max_bytes)]).map(|it| it.before("devices")));
    if let Some(encryption) = options.encryption {
        domain = domain.children(firmware(root, encryption, cautions));
        devices.extend(virtio_drivers(root).filter(|_| encryption != Encryption::SevSnp));
    }
    let security = options.encryption.filter(|&wanted| existing::encryption(root) != Some(wanted)).map(launch_security);
    Ok(domain.children((!devices.is_empty()).then(|| merged("devices", devices))).children(security))
}

/// A raised `<maxMemory>` if the present one leaves no room, and the most memory that the guest can then have.
fn max_memory(root: Node<'_, '_>, total: u64, cautions: &mut Vec<String>) -> (Option<Element>, u64) {
    let Some(old) = find(root, &["maxMemory"]) else { return (None, total) };
    if let Some(bytes) = existing::bytes(old).filter(|&bytes| bytes > total) {
        return (None, bytes);
    }
    let bytes = total.saturating_mul(2);
    cautions.push(format!("<maxMemory> left no room, and was raised to {}", size(bytes)));
    let slots = attribute(old, "slots").into_iter();
    (Some(slots.fold(kib("maxMemory", bytes), |new, slots| new.with("slots", slots))), bytes)
}

/// QEMU is killed if it passes a hard limit, and needs some memory of its own.
fn memory_limits(root: Node<'_, '_>, total: u64, cautions: &mut Vec<String>) -> Option<Element> {
    let limit = |name| existing::bytes(find(root, &["memtune", name])?);
    let is_enough = |&bytes: &u64| bytes >= total.saturating_add(GIB / 4 + total / 256);
    let wanted = limit("hard_limit").filter(is_enough).unwrap_or(total.saturating_add(GIB + total / 32));
    let mut raised = Vec::new();
    for name in ["hard_limit", "swap_hard_limit"] {
        if limit(name).is_some_and(|bytes| !is_enough(&bytes) || bytes < wanted) {
            cautions.push(format!("<{name}> was too small for the guest, and was raised to {}", size(wanted)));
            raised.push(kib(name, wanted));
        }
    }
    (!raised.is_empty()).then(|| merged("memtune", raised))
}

fn memory_backing(plan: &GuestPlan, options: &GuestOptions) -> Option<Element> {
    let page = |(size, unit)| element("hugepages").children([element("page").with("size", size).with("unit", unit)]);
    let children = match (plan.page_bytes, options.encryption) {
        (Some(GIB), _) => vec![page((1, "GiB")), element("nosharepages"), element("locked")],
        (Some(_), Some(_)) => vec![page((2, "MiB")), element("locked")],
        (Some(_), None) => vec![page((2, "MiB"))],
        (None, Some(_)) => vec![element("locked")],
        (None, None) => return None,
    };
    Some(merged("memoryBacking", children))
}

/// libvirt gives the threads that `<iothreadids>` does not list the lowest free ids.
fn iothread_ids(root: Node<'_, '_>, options: &GuestOptions) -> BTreeSet<u32> {
    let listed = find(root, &["iothreadids"]).into_iter().flat_map(|ids| named(ids, "iothread"));
    let mut ids = BTreeSet::from_iter(listed.filter_map(|thread| attribute(thread, "id")));
    let count = options.iothreads.or_else(|| number(find(root, &["iothreads"])?.text()?)).unwrap_or(0);
    // A disk or a controller may name its thread.
    let drivers =
        find(root, &["devices"]).into_iter().flat_map(own_children).filter_map(|device| find(device, &["driver"]));
    let used = drivers.filter_map(|driver| attribute(driver, "iothread")).filter(|id| !ids.contains(id)).max();
    for id in (1..).take(MAX_IOTHREADS) {
        if ids.len() >= count as usize && used.is_none_or(|used| id > used || options.iothreads.is_none()) {
            break;
        }
        ids.insert(id);
    }
    ids
}

fn cputune(plan: &GuestPlan, iothreads: &BTreeSet<u32>) -> Element {
    let vcpus =
        plan.pins.iter().enumerate().map(|(vcpu, cpu)| element("vcpupin").with("vcpu", vcpu).with("cpuset", cpu));
    let iothreads =
        iothreads.iter().map(|id| element("iothreadpin").with("iothread", id).with("cpuset", &plan.emulator));
    let cputune = element("cputune").merging_without(&["vcpupin", "emulatorpin", "iothreadpin"]);
    cputune.children(vcpus).children([element("emulatorpin").with("cpuset", &plan.emulator)]).children(iothreads)
}

/// Moves a memory device whose cell no longer exists.
fn memory_device_nodes<'a>(root: Node<'a, '_>, plan: &'a GuestPlan) -> Vec<Element> {
    let cell = |device| number(find(device, &["target", "node"])?.text()?);
    let stranded =
        devices(root, "memory").filter(|&device| cell(device).is_some_and(|cell| cell as usize >= plan.cells.len()));
    stranded.map(|device| merged("memory", [merged("target", [element("node").text(0)])]).in_place_of(device)).collect()
}

/// A passed-through device works behind it only in caching mode.
fn iommu(root: Node<'_, '_>) -> Element {
    let driver = merged("driver", []).overriding().with("intremap", "on").with("eim", "on");
    let has_devices = existing::passed_devices(root).next().is_some();
    merged("iommu", [if has_devices { driver.with("caching_mode", "on") } else { driver }]).with("model", "intel")
}

fn address_bits(root: Node<'_, '_>, max_bytes: u64) -> Option<Element> {
    let bits = address_bits_for(max_bytes)?;
    let is_enough = |old: Node<'_, '_>| match old.attribute("mode") {
        Some("passthrough") => attribute(old, "limit").is_none_or(|limit| limit >= bits),
        _ => attribute(old, "bits") >= Some(bits),
    };
    (!find(root, &["cpu", "maxphysaddr"]).is_some_and(is_enough))
        .then(|| element("maxphysaddr").with("mode", "emulate").with("bits", bits))
}

/// The policies forbid debugging and, below SNP, sharing the key. libvirt takes the position of the C-bit from the host.
fn launch_security(encryption: Encryption) -> Element {
    let (kind, policy) = match encryption {
        Encryption::Sev => ("sev", "0x0003"),
        Encryption::SevEs => ("sev", "0x0007"),
        Encryption::SevSnp => ("sev-snp", "0x00030000"),
    };
    element("launchSecurity").with("type", kind).children([element("policy").text(policy)])
}

/// Only UEFI can start an encrypted guest, and under SNP only one without stored variables.
fn firmware(root: Node<'_, '_>, encryption: Encryption, cautions: &mut Vec<String>) -> Option<Element> {
    let has_uefi = find(root, &["os", "loader"]).is_some()
        || find(root, &["os"]).is_some_and(|os| os.attribute("firmware") == Some("efi"));
    if !has_uefi && devices(root, "disk").next().is_some() {
        cautions.push(
            "an encrypted guest needs UEFI, so the firmware was changed; its disk must be able to boot that way"
                .to_owned(),
        );
    }
    let os = |dropped| element("os").merging_without(dropped).overriding().with("firmware", "efi");
    match encryption {
        Encryption::SevSnp if existing::encryption(root) != Some(encryption) => {
            cautions.push("SEV-SNP needs libvirt 10.5 and QEMU 9.1, and keeps no UEFI variables".to_owned());
            Some(os(&["nvram", "firmware"]).children([element("loader").with("stateless", "yes")]))
        }
        _ => (!has_uefi).then(|| os(&[])),
    }
}

/// A virtio device must use the guest's unencrypted buffers, which QEMU before 6.0 does only when told to.
fn virtio_drivers<'a, 'input>(root: Node<'a, 'input>) -> impl Iterator<Item = Element> {
    let is_virtio = |device: &Node<'_, '_>| {
        let of_child = |child, name| find(*device, &[child])?.attribute(name);
        let models = [device.attribute("model"), of_child("model", "type"), of_child("target", "bus")];
        models.iter().flatten().any(|model| model.starts_with("virtio"))
    };
    ["disk", "interface", "controller", "memballoon", "rng"].into_iter().flat_map(move |name| {
        let driver = || merged("driver", []).overriding().with("iommu", "on");
        devices(root, name).filter(is_virtio).map(move |device| merged(name, [driver()]).in_place_of(device))
    })
}

fn numatune(plan: &GuestPlan) -> Element {
    let memnode = |(id, cell): (usize, &GuestNode)| {
        element("memnode").with("cellid", id).with("mode", "strict").with("nodeset", cell.node)
    };
    let memory = element("memory").with("mode", "strict").with("nodeset", plan.nodes());
    let numatune = element("numatune").children([memory]);
    // A guest on one node has no cells for `memnode` to refer to.
    if plan.cells.len() > 1 { numatune.children(plan.cells.iter().enumerate().map(memnode)) } else { numatune }
}

fn cpu(plan: &GuestPlan, root: Node<'_, '_>, max_bytes: u64) -> Element {
    let GuestTopology { sockets, dies, cores, threads } = plan.layout;
    let topology =
        element("topology").with("sockets", sockets).with("dies", dies).with("cores", cores).with("threads", threads);
    let topoext = element("feature").with("policy", "require").with("name", "topoext");
    // vhost-user and virtiofs need the guest's memory to be shared.
    let access = find(root, &["cpu", "numa", "cell"]).and_then(|cell| cell.attribute("memAccess"));
    let cell = |(id, cell): (usize, &GuestNode)| {
        let siblings =
            cell.distances.iter().enumerate().map(|(id, value)| element("sibling").with("id", id).with("value", value));
        let kib = cell.bytes / 1024;
        let bare = element("cell").with("id", id).with("cpus", &cell.vcpus).with("memory", kib).with("unit", "KiB");
        let distances = (!cell.distances.is_empty()).then(|| element("distances").children(siblings));
        access.into_iter().fold(bare, |cell, access| cell.with("memAccess", access)).children(distances)
    };
    let has_cells =
        plan.cells.len() > 1 || access.is_some() || find(root, &["maxMemory"]).is_some() || buses::has_expanders(root);
    let numa = has_cells.then(|| element("numa").children(plan.cells.iter().enumerate().map(cell)));
    let cpu = element("cpu")
        .merging_without(&["numa"])
        .children([topology, topoext])
        .children(address_bits(root, max_bytes))
        .children(numa);
    if find(root, &["cpu", "model"]).is_some() { cpu } else { cpu.with("mode", "host-model") }
}
