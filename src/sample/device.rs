//! The PCI devices that work is placed near: NICs, GPUs, drives and their controllers.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::ids::{CpuSet, NodeId};
use crate::text::Text;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct PciDevice {
    pub address: Text,
    /// Its interfaces, disks and so on, the best known first.
    pub names: Vec<Text>,
    /// The PCI class and subclass.
    pub class: u16,
    pub vendor: u16,
    pub model: Option<Text>,
    pub driver: Option<Text>,
    pub node: Option<NodeId>,
    pub cpus: Option<CpuSet>,
    /// Its own link, and then that of each switch above it. Empty while it is suspended, as a read would wake it.
    pub links: Vec<PciLink>,
    /// hwloc's XML gives this in place of a speed and a width.
    pub link_megabytes_per_s: Option<u32>,
    pub is_suspended: bool,
    pub virtual_functions: Vec<VirtualFunction>,
}

/// An SR-IOV function, which shares its parent's link and node.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct VirtualFunction {
    pub address: Text,
    pub names: Vec<Text>,
    pub driver: Option<Text>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct PciLink {
    /// The function at its lower end.
    pub address: Text,
    pub current: LinkMode,
    /// The most that each end supports.
    pub card: LinkMode,
    pub slot: Option<LinkMode>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct LinkMode {
    /// Megatransfers per second on each lane.
    pub mts: u32,
    pub width: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub enum DeviceKind {
    Nic,
    Gpu,
    Nvme,
    Storage,
    Other,
}

impl DeviceKind {
    /// None for bridges, USB and the processor's own functions.
    pub fn of(class: u16, vendor: u16) -> Option<Self> {
        const GPU_VENDORS: [u16; 2] = [0x1002, 0x10de];
        Some(match class {
            0x0108 => Self::Nvme,
            // Mass storage, and Fibre Channel.
            0x0100..=0x01ff | 0x0c04 => Self::Storage,
            // Network, and InfiniBand's older class.
            0x0200..=0x02ff | 0x0c06 => Self::Nic,
            0x0300..=0x03ff => Self::Gpu,
            0x1200..=0x12ff if GPU_VENDORS.contains(&vendor) => Self::Gpu,
            // CXL memory, co-processors and accelerators.
            0x0502 | 0x0b40 | 0x1200..=0x12ff => Self::Other,
            _ => return None,
        })
    }

    pub fn label(self) -> &'static str {
        match self {
            Self::Nic => "NIC",
            Self::Gpu => "GPU",
            Self::Nvme => "NVMe",
            Self::Storage => "storage",
            Self::Other => "other",
        }
    }
}

impl PciDevice {
    pub fn kind(&self) -> DeviceKind {
        DeviceKind::of(self.class, self.vendor).unwrap_or(DeviceKind::Other)
    }

    pub fn name(&self) -> &str {
        self.names.first().unwrap_or(&self.address)
    }

    /// Whether it is a SATA controller without a disk.
    pub fn is_unused_controller(&self) -> bool {
        self.class == 0x0106 && self.names.is_empty()
    }

    /// Every name and address of the device and of its virtual functions.
    pub fn all_names(&self) -> impl Iterator<Item = &Text> {
        let of_functions = self.virtual_functions.iter().flat_map(|it| it.names.iter().chain([&it.address]));
        self.names.iter().chain([&self.address]).chain(of_functions)
    }

    /// The first link on its path that is slower or narrower than both of its ends allow.
    pub fn degraded_link(&self) -> Option<&PciLink> {
        // An idle GPU lowers its speed. At the lowest speed, amdgpu turns lanes off too.
        let saves_power = self.kind() == DeviceKind::Gpu;
        let drops_lanes = self.driver.as_deref() == Some("amdgpu");
        self.links.iter().find(|link| {
            let (current, best) = (link.current, link.best());
            let is_narrow = current.width < best.width && !(drops_lanes && current.mts == LinkMode::LOWEST_MTS);
            is_narrow || (current.mts < best.mts && !saves_power)
        })
    }
}

impl PciLink {
    /// The most that both ends support.
    pub fn best(&self) -> LinkMode {
        let slot = self.slot.unwrap_or(self.card);
        LinkMode { mts: self.card.mts.min(slot.mts), width: self.card.width.min(slot.width) }
    }
}

impl LinkMode {
    const LOWEST_MTS: u32 = 2500;

    pub fn gts(self) -> f64 {
        f64::from(self.mts) / 1000.0
    }
}

/// `Gen4 x16`.
impl fmt::Display for LinkMode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match [Self::LOWEST_MTS, 5000, 8000, 16_000, 32_000, 64_000].iter().position(|&mts| mts == self.mts) {
            Some(index) => write!(f, "Gen{} x{}", index + 1, self.width),
            None => write!(f, "{} GT/s x{}", self.gts(), self.width),
        }
    }
}

/// `0000:c1:00.0` for that or for `C1:00.0`. None for anything else.
pub fn full_pci_address(text: &str) -> Option<String> {
    let numbers =
        text.split([':', '.']).map(|number| u32::from_str_radix(number, 16).ok()).collect::<Option<Vec<_>>>()?;
    match numbers[..] {
        _ if !text.contains('.') => None,
        [bus, slot, function] => Some(format!("0000:{bus:02x}:{slot:02x}.{function:x}")),
        [domain, bus, slot, function] => Some(format!("{domain:04x}:{bus:02x}:{slot:02x}.{function:x}")),
        _ => None,
    }
}
