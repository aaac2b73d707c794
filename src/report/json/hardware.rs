//! The JSON of devices and DIMMs.

use serde::Serialize;

use super::{Cpus, list};
use crate::ids::NodeId;
use crate::model::{self, Dimms, Figures};
use crate::sample::{DeviceKind, PciDevice, VirtualFunction};
use crate::text::Text;

#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct HardwareFields<'a> {
    devices: Option<Vec<DeviceFields<'a>>>,
    dimms: Option<Vec<Dimm>>,
    empty_dimm_slots: Option<Vec<Dimm>>,
}

#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
struct DeviceFields<'a> {
    address: &'a Text,
    names: &'a [Text],
    kind: DeviceKind,
    model: &'a Option<Text>,
    driver: &'a Option<Text>,
    node: Option<NodeId>,
    cpus: Option<Cpus>,
    link_gts: Option<f64>,
    link_width: Option<u32>,
    max_link_gts: Option<f64>,
    max_link_width: Option<u32>,
    slot_link_gts: Option<f64>,
    slot_link_width: Option<u32>,
    link_bytes_per_s: Option<u64>,
    suspended: bool,
    virtual_functions: &'a [VirtualFunction],
}

#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
struct Dimm {
    socket: Option<u32>,
    channel: Option<String>,
    locator: Text,
    bank: Text,
    bytes: Option<u64>,
    mts: Option<u32>,
    rated_mts: Option<u32>,
    corrected_errors: Option<u64>,
}

impl<'a> HardwareFields<'a> {
    pub fn of(figures: &'a Figures) -> Self {
        let system = &figures.sample.system;
        let slots = Dimms::of(&figures.sample).all;
        let are_known = !slots.is_empty();
        let (empty, installed): (Vec<_>, Vec<_>) = slots.into_iter().partition(model::Dimm::is_empty);
        let knows_empty_slots = system.platform.as_ref().is_some_and(|platform| !platform.slots.is_empty());
        Self {
            devices: system.devices.as_ref().map(|devices| devices.iter().map(device).collect()),
            dimms: are_known.then(|| installed.into_iter().map(dimm).collect()),
            empty_dimm_slots: knows_empty_slots.then(|| empty.into_iter().map(dimm).collect()),
        }
    }
}

fn device(device: &PciDevice) -> DeviceFields<'_> {
    let link = device.links.first();
    let modes = [link.map(|link| link.current), link.map(|link| link.card), link.and_then(|link| link.slot)];
    let [(link_gts, link_width), (max_link_gts, max_link_width), (slot_link_gts, slot_link_width)] =
        modes.map(|mode| mode.map(|mode| (mode.gts(), mode.width)).unzip());
    DeviceFields {
        address: &device.address,
        names: &device.names,
        kind: device.kind(),
        model: &device.model,
        driver: &device.driver,
        node: device.node,
        cpus: device.cpus.as_ref().map(list),
        link_gts,
        link_width,
        max_link_gts,
        max_link_width,
        slot_link_gts,
        slot_link_width,
        link_bytes_per_s: device.link_megabytes_per_s.map(|megabytes| u64::from(megabytes) * 1_000_000),
        suspended: device.is_suspended,
        virtual_functions: &device.virtual_functions,
    }
}

fn dimm(model::Dimm { socket, channel, slot, corrected_errors }: model::Dimm) -> Dimm {
    let crate::sample::DimmSlot { locator, bank, bytes, mts, rated_mts } = slot;
    Dimm { socket, channel, locator, bank, bytes, mts, rated_mts, corrected_errors }
}
