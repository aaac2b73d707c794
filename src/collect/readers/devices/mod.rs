//! The PCI devices, with their names and links. No serial number or hardware address is read.

pub mod pci_ids;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use self::pci_ids::ModelNames;
use crate::collect::DataKind;
use crate::collect::access::CachedReading;
use crate::collect::reader::{ReadContext, Reader};
use crate::ids::{CpuSet, NodeId};
use crate::sample::{DeviceKind, LinkMode, PciDevice, PciLink, Sample, VirtualFunction};
use crate::sysfs::{PCI_DIR, SysFs};
use crate::text::Text;
use crate::topology::Topology;

/// The folders of links to devices, with the best known names first. `class/hwloc` comes from hwloc's XML.
const NAME_FOLDERS: [&str; 7] =
    ["class/net", "class/nvme", "block", "class/infiniband", "class/drm", "class/accel", "class/hwloc"];

/// Virtual functions do not count. A server has under a hundred.
const MAX_DEVICES: usize = 4096;

#[derive(Default)]
pub struct DeviceReader {
    devices: CachedReading<Vec<PciDevice>>,
    models: ModelNames,
}

impl Reader for DeviceReader {
    fn read(&mut self, context: &ReadContext<'_>, sample: &mut Sample) {
        if context.wants(DataKind::Devices) && sample.system.devices.is_none() {
            let devices = self.devices.get(|| read(context.sysfs, context.topology, &mut self.models));
            sample.system.devices = (!devices.is_empty()).then(|| Arc::clone(devices));
        }
    }

    fn on_hotplug(&mut self, _: &ReadContext<'_>) {
        self.devices.forget();
    }
}

fn read(sysfs: &SysFs, topology: &Topology, models: &mut ModelNames) -> Vec<PciDevice> {
    let bus = PciBus { sysfs, addresses: sysfs.list(PCI_DIR).into_iter().collect() };
    let mut names = bus.names();
    let mut devices: BTreeMap<&str, PciDevice> = BTreeMap::new();
    // A virtual function's address is above its parent's.
    for address in &bus.addresses {
        if devices.len() == MAX_DEVICES {
            break;
        }
        let Some(class) = bus.hex(address, "class").map(|class| (class >> 8) as u16) else { continue };
        if DeviceKind::of(class, 0).is_none() {
            continue;
        }
        let names = names.remove(address).unwrap_or_default();
        let driver = sysfs.link_name(&path(address, "driver")).map(Text::from);
        if let Some(parent) = sysfs.link_name(&path(address, "physfn")).and_then(|parent| devices.get_mut(&*parent)) {
            parent.virtual_functions.push(VirtualFunction { address: address.into(), names, driver });
            continue;
        }
        let [vendor, product] = ["vendor", "device"].map(|name| bus.hex(address, name).unwrap_or(0) as u16);
        let model = bus.own_model(address, &names).unwrap_or_else(|| models.get(vendor, product));
        let (node, cpus) = bus.locality(address, topology);
        let is_suspended =
            sysfs.text(&path(address, "power/runtime_status")).is_some_and(|it| it.starts_with("suspend"));
        let device = PciDevice {
            address: address.into(),
            names,
            class,
            vendor,
            model: Some(model),
            driver,
            node,
            cpus,
            links: if is_suspended { Vec::new() } else { bus.links(address) },
            link_megabytes_per_s: sysfs.parse(&path(address, "hwloc_link_megabytes")),
            is_suspended,
            virtual_functions: Vec::new(),
        };
        devices.insert(address, device);
    }
    devices.into_values().collect()
}

/// The other devices that must go to the same guest as this one. Bridges need not.
pub fn iommu_neighbours(sysfs: &SysFs, address: &str) -> Vec<String> {
    let is_bridge = |other: &str| sysfs.text(&path(other, "class")).is_some_and(|class| class.starts_with("0x0604"));
    let mut others = sysfs.list(&path(address, "iommu_group/devices"));
    others.retain(|other| other != address && !is_bridge(other));
    others.sort();
    others
}

fn path(address: &str, file: &str) -> String {
    format!("{PCI_DIR}/{address}/{file}")
}

struct PciBus<'a> {
    sysfs: &'a SysFs,
    addresses: BTreeSet<String>,
}

impl PciBus<'_> {
    fn hex(&self, address: &str, file: &str) -> Option<u32> {
        u32::from_str_radix(self.sysfs.text(&path(address, file))?.strip_prefix("0x")?, 16).ok()
    }

    /// The PCI functions in the target of a link, from the device up to the root port.
    fn functions_above(&self, link: &str) -> Vec<&String> {
        let target = self.sysfs.link_target(link).unwrap_or_default();
        target.iter().rev().filter_map(|name| self.addresses.get(name.to_str()?)).collect()
    }

    /// By address.
    fn names(&self) -> BTreeMap<&String, Vec<Text>> {
        let mut names: BTreeMap<&String, Vec<Text>> = BTreeMap::new();
        for folder in NAME_FOLDERS {
            let mut entries = self.sysfs.list(&format!("sys/{folder}"));
            // `card0-VGA-1` is a connector.
            entries.retain(|name| !(folder == "class/drm" && name.contains('-')));
            entries.sort_by(|a, b| (a.len(), a).cmp(&(b.len(), b)));
            for name in entries {
                if let Some(&address) = self.functions_above(&format!("sys/{folder}/{name}")).first() {
                    let own = names.entry(address).or_default();
                    own.extend(multipath_namespace(&name).into_iter().chain([name]).map(Text::from));
                }
            }
        }
        names
    }

    /// A drive names its model, where the PCI database knows only its controller.
    fn own_model(&self, address: &str, names: &[Text]) -> Option<Text> {
        let of_drive = names.first().map(|name| format!("nvme/{name}/model"));
        let mut files = of_drive.into_iter().chain(["hwloc_model".to_owned()]);
        files.find_map(|file| self.sysfs.filled_text(&path(address, &file))).map(Text::from)
    }

    fn locality(&self, address: &str, topology: &Topology) -> (Option<NodeId>, Option<CpuSet>) {
        let cpus = self.sysfs.list_or_mask(&path(address, "local_cpulist"), &path(address, "local_cpus"));
        let only_node = || Some(topology.nodes_of(cpus.as_ref()?)).filter(|nodes| nodes.len() == 1)?.first();
        (self.sysfs.parse(&path(address, "numa_node")).map(NodeId).or_else(only_node), cpus)
    }

    /// Each link joins a function to the port above it. The two ports of a switch have no link between them.
    fn links(&self, address: &String) -> Vec<PciLink> {
        let mut functions = self.functions_above(&format!("{PCI_DIR}/{address}"));
        if functions.is_empty() {
            functions.push(address);
        }
        let link = |ends: &[&String]| {
            let (current, card) = (self.link_mode(ends[0], "current")?, self.link_mode(ends[0], "max")?);
            let slot = ends.get(1).and_then(|port| self.link_mode(port, "max"));
            Some(PciLink { address: ends[0].into(), current, card, slot })
        };
        functions.chunks(2).map_while(link).collect()
    }

    /// The speed reads `8 GT/s`, `16.0 GT/s PCIe` or `Unknown`. A function without a link has the width 0 or 255.
    fn link_mode(&self, address: &str, which: &str) -> Option<LinkMode> {
        let speed = self.sysfs.text(&path(address, &format!("{which}_link_speed")))?;
        let gts = speed.split(' ').next()?.parse().ok().filter(|gts: &f64| (1.0..1000.0).contains(gts))?;
        let width = self.sysfs.parse(&path(address, &format!("{which}_link_width")))?;
        (1..=32).contains(&width).then_some(LinkMode { mts: (gts * 1000.0) as u32, width })
    }
}

/// `nvme1n2` for `nvme1c3n2`. With multipath, only the hidden path to a namespace lies under its controller.
fn multipath_namespace(name: &str) -> Option<String> {
    let (subsystem, rest) = name.strip_prefix("nvme")?.split_once('c')?;
    Some(format!("nvme{subsystem}n{}", rest.split_once('n')?.1))
}
