//! The elements that put a plan into a domain.

use std::collections::BTreeSet;

use roxmltree::Node;

use super::element::{Element, element, find, merged, named, own_children, updated};
use super::error::DomainError;
use super::existing::{self, attribute, devices, number};
use super::{buses, cells, sizes};
use crate::sample::Encryption;
use crate::vm::{GuestOptions, GuestPlan, GuestTopology};

const GIB: u64 = 1 << 30;
/// QEMU has a limit of its own, and this one only bounds the output.
const MAX_IOTHREADS: usize = 1024;

/// Adds a caution for each change that the user has to know of.
pub fn changes(
    root: Node<'_, '_>,
    plan: &GuestPlan,
    options: &GuestOptions,
    cautions: &mut Vec<String>,
) -> Result<Element, DomainError> {
    let (memory, address_bits) = sizes::memory(root, plan, cautions);
    let iothreads = iothread_ids(root, options);
    let before_os = [
        memory_backing(root, plan, options),
        Some(sizes::vcpu(root, plan)),
        options.iothreads.filter(|_| !iothreads.is_empty()).map(|_| updated("iothreads").text(iothreads.len())),
        Some(cputune(plan, &iothreads)),
        Some(cells::numatune(plan)),
    ];
    let ioapic = plan.needs_iommu().then(|| merged("features", [updated("ioapic").with("driver", "qemu")]));
    let mut devices = buses::attachments(root, plan, options, cautions)?;
    devices.extend(cells::memory_device_nodes(root, plan));
    if plan.needs_iommu() {
        devices.push(iommu(root));
    }
    let cpu = cpu(root, plan, address_bits, cautions);
    let mut domain = element("domain")
        .merging_without(if sizes::keeps_vcpus(root, plan) { &[] } else { &["vcpus"] })
        .children(memory.into_iter().chain(before_os.into_iter().flatten()).map(|it| it.before("os")))
        .children(ioapic.into_iter().chain([cpu]).map(|it| it.before("devices")));
    if let Some(encryption) = options.encryption {
        domain = domain.children(firmware(root, encryption, cautions));
        if encryption != Encryption::SevSnp {
            devices.extend(virtio_drivers(root));
        }
    }
    let security = options.encryption.filter(|&wanted| existing::encryption(root) != Some(wanted)).map(launch_security);
    Ok(domain.children((!devices.is_empty()).then(|| merged("devices", devices))).children(security))
}

/// The private memory of an SEV-SNP guest lies beside its backing, so locking that would take the guest's size twice.
fn memory_backing(root: Node<'_, '_>, plan: &GuestPlan, options: &GuestOptions) -> Option<Element> {
    if options.encryption == Some(Encryption::SevSnp) {
        return find(root, &["memoryBacking"]).map(|_| element("memoryBacking").merging_without(&["locked"]));
    }
    // A size for certain cells would leave out the plan's new cells, or name those that are gone.
    let mut old_pages = find(root, &["memoryBacking", "hugepages"]).into_iter().flat_map(|all| named(all, "page"));
    let is_by_cell = old_pages.any(|page| page.has_attribute("nodeset"));
    let mut children = Vec::new();
    if let Some(bytes) = plan.page_bytes
        && (options.hugepages || is_by_cell)
    {
        let (size, unit) = if bytes == GIB { (1, "GiB") } else { (2, "MiB") };
        let page = element("page").with("size", size).with("unit", unit);
        children.push(element("hugepages").merging_without(&["page"]).children([page]));
    }
    if options.hugepages {
        children.push(merged("nosharepages", []));
    }
    if options.hugepages || options.encryption.is_some() {
        children.push(merged("locked", []));
    }
    (!children.is_empty()).then(|| merged("memoryBacking", children))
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

/// A passed-through device works behind it only in caching mode.
fn iommu(root: Node<'_, '_>) -> Element {
    let driver = updated("driver").with("intremap", "on").with("eim", "on");
    let has_devices = existing::passed_devices(root).next().is_some();
    merged("iommu", [if has_devices { driver.with("caching_mode", "on") } else { driver }]).with("model", "intel")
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
        let driver = || updated("driver").with("iommu", "on");
        devices(root, name).filter(is_virtio).map(move |device| merged(name, [driver()]).in_place_of(device))
    })
}

fn cpu(root: Node<'_, '_>, plan: &GuestPlan, address_bits: Option<Element>, cautions: &mut Vec<String>) -> Element {
    let GuestTopology { sockets, dies, cores, threads } = plan.layout;
    let mut topology =
        updated("topology").with("sockets", sockets).with("dies", dies).with("cores", cores).with("threads", threads);
    if find(root, &["cpu", "topology"]).is_some_and(|old| old.has_attribute("clusters")) {
        topology = topology.with("clusters", 1);
    }
    let numa = cells::numa(root, plan);
    let cpu = element("cpu").merging_without(if numa.is_some() { &[] } else { &["numa"] });
    cpu.children([topology]).children(topoext(root, plan, cautions)).children(address_bits).children(numa)
}

/// A guest on AMD sees its threads and L3s only with this feature. It is added only to a CPU that follows the host's,
/// since another model was chosen to let the guest migrate. QEMU's EPYC models have it.
fn topoext(root: Node<'_, '_>, plan: &GuestPlan, cautions: &mut Vec<String>) -> Option<Element> {
    let cpu = find(root, &["cpu"]);
    let old = cpu.into_iter().flat_map(|cpu| named(cpu, "feature")).find(|it| it.attribute("name") == Some("topoext"));
    let follows_host = cpu.and_then(|cpu| cpu.attribute("mode")).is_some_and(|mode| mode != "custom");
    let is_on = match old {
        None if follows_host => return Some(element("feature").with("policy", "require").with("name", "topoext")),
        None => find(root, &["cpu", "model"]).and_then(|model| model.text()).is_some_and(|it| it.contains("EPYC")),
        Some(old) => !matches!(old.attribute("policy"), Some("disable" | "forbid")),
    };
    if !is_on && plan.layout.threads * plan.layout.dies > 1 {
        cautions.push("its CPU model was kept; without the feature topoext, it may see no SMT siblings or L3s".into());
    }
    None
}
