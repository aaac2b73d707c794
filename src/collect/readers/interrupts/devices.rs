//! The PCI device behind each interrupt.

use std::collections::HashMap;

use crate::ids::{IdSet, IrqId, NodeId};
use crate::sample::Device;
use crate::sysfs::{PCI_DIR, SysFs};

/// The folders that hold the names by which operators know a device.
const CLASSES: [&str; 4] = ["net", "nvme", "block", "infiniband"];

/// Each interrupt's device, and the name of its driver.
pub fn by_irq(sysfs: &SysFs) -> HashMap<IrqId, (Device, String)> {
    let mut devices = HashMap::new();
    let mut wired: HashMap<IrqId, Vec<(Device, String)>> = HashMap::new();
    for address in sysfs.list(PCI_DIR) {
        let folder = format!("{PCI_DIR}/{address}");
        // Most functions of an EPYC have no driver, and so no interrupt.
        let Some(driver) = sysfs.link_name(&format!("{folder}/driver")) else { continue };
        let device = Device {
            name: known_name(sysfs, &folder).unwrap_or_else(|| driver.clone()).into(),
            address: address.into(),
            node: sysfs.parse(&format!("{folder}/numa_node")).map(NodeId),
        };
        let vectors: IdSet<IrqId> = sysfs.numbered(&format!("{folder}/msi_irqs"), "");
        devices.extend(vectors.iter().map(|irq| (irq, (device.clone(), driver.clone()))));
        if let Some(irq) = sysfs.parse(&format!("{folder}/irq")).filter(|&irq| irq != 0 && vectors.is_empty()) {
            wired.entry(IrqId(irq)).or_default().push((device, driver));
        }
    }
    // A legacy interrupt line that several devices share belongs to none of them.
    for (irq, sharers) in wired {
        if let Ok([only]) = <[_; 1]>::try_from(sharers) {
            devices.entry(irq).or_insert(only);
        }
    }
    devices
}

fn known_name(sysfs: &SysFs, folder: &str) -> Option<String> {
    let entries = sysfs.list(folder);
    if let Some(virtio) = entries.iter().find(|name| name.starts_with("virtio")) {
        let within = format!("{folder}/{virtio}");
        return first_of_a_class(sysfs, &within, &sysfs.list(&within)).or_else(|| Some(virtio.clone()));
    }
    first_of_a_class(sysfs, folder, &entries)
}

fn first_of_a_class(sysfs: &SysFs, folder: &str, entries: &[String]) -> Option<String> {
    let mut present = CLASSES.iter().filter(|class| entries.iter().any(|name| name == *class));
    present.find_map(|class| sysfs.list(&format!("{folder}/{class}")).into_iter().min())
}
