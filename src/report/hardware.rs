//! A snapshot's sections on the platform, the DIMMs and the devices.

use super::document::{Block, Table};
use crate::model::{Figures, hardware_summary};
use crate::sample::PciDevice;
use crate::text::{Text, count, or_absent, shorten};
use crate::topology::Generation;

/// These keep a ticket short. JSON has all.
const MAX_DEVICE_ROWS: usize = 32;
const MAX_NAMES: usize = 2;
const MAX_MODEL_CELLS: usize = 36;

/// For the section on the host. A fact that is unknown is None.
pub fn platform_facts(figures: &Figures) -> [(&'static str, Option<String>); 7] {
    let platform = figures.sample.system.platform.as_deref();
    let processor = figures.topology().processor();
    let list = |items: Option<&Vec<Text>>, separator| Some(items?.join(separator)).filter(|list| !list.is_empty());
    [
        ("BIOS", platform.and_then(|platform| Some(platform.bios.as_ref()?.to_string()))),
        ("Microcode", processor.microcode.as_ref().map(Text::to_string)),
        ("Boot options", list(platform.and_then(|platform| platform.boot_options.as_ref()), " ")),
        ("Not mitigated", list(platform.and_then(|platform| platform.mitigations_off.as_ref()), ", ")),
        ("Hypervisor", platform.and_then(|platform| Some(platform.hypervisor.as_ref()?.to_string()))),
        ("Encryption", hardware_summary::sev(figures)),
        ("Compile with", Generation::of(processor).map(|generation| format!("-march={}", generation.march))),
    ]
}

fn labelled(headings: [&str; 2], lines: &[(String, String)]) -> Table {
    Table::default().left(headings[0], lines, |line| line.0.clone()).left(headings[1], lines, |line| line.1.clone())
}

pub fn dimms(figures: &Figures) -> Vec<Block> {
    labelled(["Part", "Installed, by channel"], &hardware_summary::dimms(figures)).section("DIMMs", None)
}

pub fn xen(figures: &Figures) -> Vec<Block> {
    let lines = figures.sample.system.xen().map(hardware_summary::xen).unwrap_or_default();
    labelled(["Part or domain", "As Xen sees it"], &lines).section("Xen", None)
}

pub fn devices(figures: &Figures) -> Vec<Block> {
    let mut devices = Vec::from_iter(figures.sample.system.devices());
    // A board has many SATA controllers without a disk.
    devices.retain(|device| !device.is_unused_controller());
    devices.sort_by_key(|device| (device.node.is_none(), device.node));
    let unlisted = devices.split_off(MAX_DEVICE_ROWS.min(devices.len())).len();
    let text = |text: &Option<Text>| text.as_deref().unwrap_or_default().to_owned();
    let table = Table::default()
        .left("Node", &devices, |device| or_absent(device.node))
        .left("Address", &devices, |device| device.address.trim_start_matches("0000:").to_owned())
        .left("Kind", &devices, |device| device.kind().label().to_owned())
        .left("Names", &devices, |device| names(device))
        .left("Link", &devices, |device| hardware_summary::link(device))
        .left("Card max", &devices, |device| hardware_summary::max_link(device))
        .left("Driver", &devices, |device| text(&device.driver))
        .left("Model", &devices, |device| shorten(&text(&device.model), MAX_MODEL_CELLS));
    table.section("Devices", (unlisted > 0).then(|| format!("And {unlisted} more; --format json lists all.")))
}

fn names(device: &PciDevice) -> String {
    let mut names = Vec::from_iter(device.names.iter().take(MAX_NAMES).map(Text::to_string));
    if device.names.len() > MAX_NAMES {
        names.push(format!("+{}", device.names.len() - MAX_NAMES));
    }
    if !device.virtual_functions.is_empty() {
        names.push(format!("({})", count(device.virtual_functions.len(), "VF")));
    }
    names.join(" ")
}
