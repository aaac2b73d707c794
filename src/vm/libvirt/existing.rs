//! Reads what an existing domain needs: its sizes, its devices and its encryption.

use roxmltree::Node;

use super::element::{find, named, own_children};
use crate::sample::Encryption;
use crate::sysfs::parse_number;
use crate::vm::{GuestNeeds, HugePages, QemuArguments};

const MAX_BYTES: u64 = 1 << 50;
const QEMU_NAMESPACE: &str = "http://libvirt.org/schemas/domain/qemu/1.0";

pub fn needs(root: Node<'_, '_>) -> GuestNeeds {
    let passed = passed_devices(root).map(|(_, name)| name);
    GuestNeeds {
        name: find(root, &["name"]).and_then(|name| name.text()).map(|name| name.trim().to_owned()),
        vcpus: vcpus(root),
        bytes: planned_bytes(root),
        pages: pages(root),
        encryption: encryption(root),
        devices: passed.chain(backing_devices(root)).chain(qemu_arguments(root).devices).collect(),
        slice: slice(root),
    }
}

pub fn vcpus(root: Node<'_, '_>) -> Option<u32> {
    number(find(root, &["vcpu"])?.text()?).filter(|&vcpus| vcpus > 0)
}

/// In the order of their ids.
pub fn cells<'a, 'input>(root: Node<'a, 'input>) -> Vec<Node<'a, 'input>> {
    let mut cells = Vec::from_iter(find(root, &["cpu", "numa"]).into_iter().flat_map(|numa| named(numa, "cell")));
    cells.sort_by_key(|&cell| attribute(cell, "id"));
    cells
}

pub fn cell_bytes(cell: Node<'_, '_>) -> Option<u64> {
    scaled(cell.attribute("memory")?, cell)
}

/// The memory without that of memory devices.
pub fn boot_bytes(root: Node<'_, '_>) -> Option<u64> {
    let of_cells = cells(root).into_iter().filter_map(cell_bytes).reduce(u64::saturating_add);
    let of_domain = || Some(bytes(find(root, &["memory"])?)?.saturating_sub(plugged_bytes(root)));
    of_cells.or_else(of_domain).filter(|bytes| (1..=MAX_BYTES).contains(bytes))
}

/// That in whole MiB, as QEMU gets it.
pub fn planned_bytes(root: Node<'_, '_>) -> Option<u64> {
    boot_bytes(root).map(|bytes| bytes.next_multiple_of(1 << 20))
}

pub fn pages(root: Node<'_, '_>) -> Option<HugePages> {
    let pages = named(find(root, &["memoryBacking", "hugepages"])?, "page");
    let largest = pages.filter_map(|page| scaled(page.attribute("size")?, page)).max();
    Some(
        largest
            .map_or(HugePages::HostDefault, |bytes| HugePages::Bytes(if bytes >= 1 << 30 { 1 << 30 } else { 2 << 20 })),
    )
}

/// systemd's cgroup for the domain's partition: `/machine/web` is `machine.slice/machine-web.slice`.
fn slice(root: Node<'_, '_>) -> Option<String> {
    let partition = find(root, &["resource", "partition"])?.text()?.trim().trim_matches('/');
    let escaped = |name: &str| name.trim_end_matches(".partition").replace('-', r"\x2d");
    let names = Vec::from_iter(partition.split('/').take(16).map(escaped));
    Some(Vec::from_iter((1..=names.len()).map(|depth| format!("{}.slice", names[..depth].join("-")))).join("/"))
}

pub fn qemu_arguments(root: Node<'_, '_>) -> QemuArguments {
    let lines = root.children().filter(|child| child.has_tag_name((QEMU_NAMESPACE, "commandline")));
    let words = lines.flat_map(|line| line.children()).filter(|child| child.has_tag_name("arg"));
    QemuArguments::parse(&Vec::from_iter(words.filter_map(|word| word.attribute("value"))))
}

pub fn has_own_devices(root: Node<'_, '_>) -> bool {
    let mut devices = find(root, &["devices"]).into_iter().flat_map(own_children);
    devices.any(|device| !matches!(device.tag_name().name(), "memballoon" | "iommu"))
}

pub fn encryption(root: Node<'_, '_>) -> Option<Encryption> {
    let security = find(root, &["launchSecurity"])?;
    let policy = find(security, &["policy"])
        .and_then(|it| u64::from_str_radix(it.text()?.trim().trim_start_matches("0x"), 16).ok());
    Some(if security.attribute("type") == Some("sev-snp") {
        Encryption::SevSnp
    } else {
        Encryption::of_sev_policy(policy.unwrap_or(0))
    })
}

pub fn devices<'a, 'input>(root: Node<'a, 'input>, name: &'static str) -> impl Iterator<Item = Node<'a, 'input>> {
    find(root, &["devices"]).into_iter().flat_map(move |devices| named(devices, name))
}

/// Each PCI `<hostdev>`, mediated device and SR-IOV interface, with its address or its UUID on the host.
pub fn passed_devices<'a, 'input>(root: Node<'a, 'input>) -> impl Iterator<Item = (Node<'a, 'input>, String)> {
    find(root, &["devices"]).into_iter().flat_map(own_children).filter_map(|device| {
        let name = match (device.tag_name().name(), device.attribute("type")?) {
            ("hostdev", "pci") | ("interface", "hostdev") => source_address(device)?,
            ("hostdev", "mdev") => find(device, &["source", "address"])?.attribute("uuid")?.trim().to_lowercase(),
            _ => return None,
        };
        Some((device, name))
    })
}

/// The host's devices that serve only this guest, behind a virtual one.
fn backing_devices(root: Node<'_, '_>) -> impl Iterator<Item = String> {
    find(root, &["devices"]).into_iter().flat_map(own_children).filter_map(|device| {
        let source = find(device, &["source"])?;
        match (device.tag_name().name(), device.attribute("type")?, source.attribute("mode")) {
            ("interface", "direct", Some("passthrough")) | ("interface", "vdpa", _) | ("disk", "vhostvdpa", _) => {
                source.attribute("dev").map(String::from)
            }
            ("disk", "nvme", _) => source_address(device),
            _ => None,
        }
    })
}

fn source_address(device: Node<'_, '_>) -> Option<String> {
    let address =
        find(device, &["source", "address"]).filter(|it| it.attribute("type").is_none_or(|kind| kind == "pci"))?;
    let [domain, bus, slot, function] =
        ["domain", "bus", "slot", "function"].map(|name| attribute(address, name).unwrap_or(0));
    Some(format!("{domain:04x}:{bus:02x}:{slot:02x}.{function:x}"))
}

/// The size of the DIMMs and other memory devices, which count in `<memory>` but in no cell.
pub fn plugged_bytes(root: Node<'_, '_>) -> u64 {
    devices(root, "memory").filter_map(|device| bytes(find(device, &["target", "size"])?)).fold(0, u64::saturating_add)
}

/// Decimal, or hexadecimal after `0x`.
pub fn number(text: &str) -> Option<u32> {
    parse_number(text.trim())?.try_into().ok()
}

pub fn attribute(node: Node<'_, '_>, name: &str) -> Option<u32> {
    number(node.attribute(name)?)
}

pub fn bytes(node: Node<'_, '_>) -> Option<u64> {
    scaled(node.text()?, node)
}

/// A number in the element's `unit`: KiB by default, `G` or `GiB` for powers of 1024, and `GB` for powers of 1000.
fn scaled(number: &str, node: Node<'_, '_>) -> Option<u64> {
    let unit = node.attribute("unit").unwrap_or("k").to_lowercase();
    let power = "bkmgtpe".find(unit.chars().next()?)?;
    let base: u64 = if unit.get(1..) == Some("b") { 1000 } else { 1024 };
    number.trim().parse::<u64>().ok()?.checked_mul(base.pow(power as u32))
}
