//! Compares the PCIe links of two hosts, device by device.

use serde::Deserialize;

use super::diff::SettingChanges;
use crate::sample::{DeviceKind, LinkMode, PciDevice};
use crate::text::Text;

const NO_DEVICE: &str = "no such device";

/// The fields of a snapshot's device that are compared.
#[derive(Clone, Debug, Deserialize)]
pub struct SavedDevice {
    address: Text,
    names: Vec<Text>,
    kind: DeviceKind,
    model: Option<Text>,
    driver: Option<Text>,
    link_gts: Option<f64>,
    link_width: Option<u32>,
    max_link_gts: Option<f64>,
    slot_link_gts: Option<f64>,
    link_bytes_per_s: Option<u64>,
}

impl From<&PciDevice> for SavedDevice {
    fn from(device: &PciDevice) -> Self {
        let link = device.links.first();
        Self {
            address: device.address.clone(),
            names: device.names.clone(),
            kind: device.kind(),
            model: device.model.clone(),
            driver: device.driver.clone(),
            link_gts: link.map(|link| link.current.gts()),
            link_width: link.map(|link| link.current.width),
            max_link_gts: link.map(|link| link.card.gts()),
            slot_link_gts: link.and_then(|link| link.slot).map(LinkMode::gts),
            link_bytes_per_s: device.link_megabytes_per_s.map(|megabytes| u64::from(megabytes) * 1_000_000),
        }
    }
}

impl SavedDevice {
    /// An idle GPU lowers its speed, so it has the speed that both ends support. An idle amdgpu turns lanes off too.
    fn mode(&self) -> Option<String> {
        let mode =
            |gts: f64| Some(LinkMode { mts: (gts * 1000.0).round() as u32, width: self.link_width? }.to_string());
        match self.kind {
            DeviceKind::Gpu if self.driver.as_deref() == Some("amdgpu") && self.link_gts <= Some(2.5) => None,
            DeviceKind::Gpu => mode(self.max_link_gts?.min(self.slot_link_gts.unwrap_or(f64::MAX))),
            _ => mode(self.link_gts?),
        }
    }

    /// hwloc's XML has only this.
    fn rate(&self) -> Option<String> {
        if self.kind == DeviceKind::Gpu {
            return None;
        }
        let bytes = self.link_bytes_per_s?;
        Some(format!("{:.1} GB/s", bytes as f64 / 1e9))
    }

    fn setting_name(&self) -> String {
        let name = self.names.first().or(self.model.as_ref()).map_or(self.kind.label(), |name| name);
        format!("pcie {} ({name})", self.address)
    }
}

impl SettingChanges {
    /// A capture without any device is taken to lack their files.
    pub(super) fn add_links(&mut self, before: &[SavedDevice], after: &[SavedDevice]) {
        if before.is_empty() || after.is_empty() {
            let list = if before.len() == after.len() { &mut self.absent } else { &mut self.unknown };
            return list.push("pcie".to_owned());
        }
        // Another host may have the same card in another slot, and may know another name for its model.
        let matchers: [fn(&SavedDevice, &SavedDevice) -> bool; 4] = [
            |a, b| a.address == b.address && a.model == b.model,
            |a, b| a.model.is_some() && a.model == b.model,
            |a, b| a.address == b.address,
            |a, b| a.names.iter().any(|name| b.names.contains(name)),
        ];
        // A SATA controller without a disk does not matter.
        let is_used = |it: &&SavedDevice| it.kind != DeviceKind::Storage || !it.names.is_empty();
        let [mut old, mut new] = [before, after].map(|all| Vec::from_iter(all.iter().filter(is_used)));
        for is_same in matchers {
            old.retain(|own| {
                let Some(index) = new.iter().position(|it| it.kind == own.kind && is_same(own, it)) else {
                    return true;
                };
                let other = new.remove(index);
                let links = [SavedDevice::mode, SavedDevice::rate].map(|link| (link(own), link(other)));
                match links.iter().find(|(old, new)| old.is_some() && new.is_some()) {
                    Some((old, new)) => self.add(&own.setting_name(), old.clone(), new.clone()),
                    None if links != [(None, None), (None, None)] => self.unknown.push(own.setting_name()),
                    None => {}
                }
                false
            });
        }
        let present = |it: &SavedDevice| Some(it.mode().or(it.rate()).unwrap_or_else(|| "present".to_owned()));
        for device in old {
            self.add(&device.setting_name(), present(device), Some(NO_DEVICE.to_owned()));
        }
        for device in new {
            self.add(&device.setting_name(), Some(NO_DEVICE.to_owned()), present(device));
        }
    }
}
