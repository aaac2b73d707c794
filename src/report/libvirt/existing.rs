//! Reads what an existing domain needs: its sizes, its devices and its encryption.

use roxmltree::Node;

use super::element::{find, named, own_children};
use crate::sample::Encryption;
use crate::sysfs::parse_number;
use crate::vm::GuestNeeds;

/// Without a `<page>`, libvirt takes the host's default size, which is usually this.
const DEFAULT_PAGE_BYTES: u64 = 2 << 20;
const MAX_BYTES: u64 = 1 << 50;

pub fn needs(root: Node<'_, '_>) -> GuestNeeds {
    let page_bytes = find(root, &["memoryBacking", "hugepages"]).map(|hugepages| {
        let sizes = named(hugepages, "page").filter_map(|page| scaled(page.attribute("size")?, page));
        if sizes.max() >= Some(1 << 30) { 1 << 30 } else { DEFAULT_PAGE_BYTES }
    });
    let cells = find(root, &["cpu", "numa"]).into_iter().flat_map(|numa| named(numa, "cell"));
    let of_cells = cells.filter_map(|cell| scaled(cell.attribute("memory")?, cell)).reduce(u64::saturating_add);
    let at_boot = || Some(bytes(find(root, &["memory"])?)?.saturating_sub(plugged_bytes(root)));
    let interfaces = devices(root, "interface").filter(|it| it.attribute("type") == Some("direct"));
    let macvtaps =
        interfaces.filter_map(|it| find(it, &["source"]).filter(|it| it.attribute("mode") == Some("passthrough")));
    let names = macvtaps.filter_map(|source| source.attribute("dev")).map(String::from);
    GuestNeeds {
        name: find(root, &["name"]).and_then(|name| name.text()).map(|name| name.trim().to_owned()),
        vcpus: find(root, &["vcpu"]).and_then(|vcpu| number(vcpu.text()?)).filter(|&vcpus| vcpus > 0),
        bytes: of_cells
            .or_else(at_boot)
            .filter(|bytes| (1..=MAX_BYTES).contains(bytes))
            .map(|it| it.next_multiple_of(1 << 20)),
        page_bytes,
        encryption: encryption(root),
        devices: passed_devices(root).map(|(_, address)| address).chain(names).collect(),
    }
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

/// Each PCI `<hostdev>` and SR-IOV interface, with its address on the host.
pub fn passed_devices<'a, 'input>(root: Node<'a, 'input>) -> impl Iterator<Item = (Node<'a, 'input>, String)> {
    let is_passed = |device: &Node<'_, '_>| {
        matches!(
            (device.tag_name().name(), device.attribute("type")),
            ("hostdev", Some("pci")) | ("interface", Some("hostdev"))
        )
    };
    find(root, &["devices"]).into_iter().flat_map(own_children).filter(is_passed).filter_map(|device| {
        let address =
            find(device, &["source", "address"]).filter(|it| it.attribute("type").is_none_or(|kind| kind == "pci"))?;
        let [domain, bus, slot, function] =
            ["domain", "bus", "slot", "function"].map(|name| attribute(address, name).unwrap_or(0));
        Some((device, format!("{domain:04x}:{bus:02x}:{slot:02x}.{function:x}")))
    })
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
