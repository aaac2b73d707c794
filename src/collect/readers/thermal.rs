//! k10temp's sensors. hwmon numbers change from boot to boot, so each is found by its name and PCI address.

use std::ops::RangeInclusive;

use crate::sample::{SourceStatus, Temperature};
use crate::sysfs::SysFs;
use crate::topology::Processor;

const HWMON_DIR: &str = "sys/class/hwmon";
/// AMD's node 0 is this PCI device, and the others follow it.
const FIRST_NODE_DEVICE: u32 = 0x18;

/// In millidegrees. A register of all zeros or all ones gives -49, 0, 207 or 256 degrees.
const PLAUSIBLE: RangeInclusive<i32> = 1..=150_000;

pub struct TemperatureReader(Vec<Sensor>);

struct Sensor {
    path: String,
    chip: u32,
    ccd_slot: Option<u32>,
}

impl TemperatureReader {
    pub fn find(source: &SysFs) -> Self {
        let folders = source.list(HWMON_DIR).into_iter().map(|name| format!("{HWMON_DIR}/{name}"));
        let chips = folders.filter(|folder| source.text(&format!("{folder}/name")).as_deref() == Some("k10temp"));
        let mut sensors: Vec<Sensor> = chips.filter_map(|folder| sensors_of_chip(source, &folder)).flatten().collect();
        sensors.sort_by_key(|sensor| (sensor.chip, sensor.ccd_slot));
        Self(sensors)
    }

    pub fn read(&self, source: &SysFs) -> Vec<Temperature> {
        let read = |&Sensor { ref path, chip, ccd_slot }| {
            Some(Temperature {
                chip,
                ccd_slot,
                millidegrees: source.parse(path).filter(|value| PLAUSIBLE.contains(value))?,
            })
        };
        self.0.iter().filter_map(read).collect()
    }

    pub fn origin(&self, processor: &Processor) -> SourceStatus {
        match () {
            () if !self.0.is_empty() => SourceStatus::using("k10temp"),
            () if processor.is_virtual() => SourceStatus::missing("this guest has no sensors", Some("run on its host")),
            () => SourceStatus::missing(
                "there is no k10temp sensor",
                processor.is_amd().then_some("run modprobe k10temp"),
            ),
        }
    }
}

fn sensors_of_chip(source: &SysFs, folder: &str) -> Option<Vec<Sensor>> {
    // A capture may lack the link to the device, which the path of the hwmon folder names too.
    let paths = [source.link_target(&format!("{folder}/device")), source.link_target(folder)];
    let chip = paths.iter().flatten().flat_map(|path| path.iter().rev()).find_map(|name| chip_at(name.to_str()?))?;
    let sensor = |name: &String| {
        let number: u32 = name.strip_prefix("temp")?.strip_suffix("_input")?.parse().ok()?;
        let ccd_slot = match source.text(&format!("{folder}/temp{number}_label")).as_deref() {
            Some("Tctl") => None,
            // Older drivers label nothing where Tctl is the only sensor.
            None | Some("") if number == 1 => None,
            label => Some(label?.strip_prefix("Tccd")?.parse().ok()?),
        };
        Some(Sensor { path: format!("{folder}/{name}"), chip, ccd_slot })
    };
    Some(source.list(folder).iter().filter_map(sensor).collect())
}

/// From a PCI address such as `0000:00:19.3`.
fn chip_at(address: &str) -> Option<u32> {
    let (device, _function) = address.rsplit_once(':')?.1.split_once('.')?;
    u32::from_str_radix(device, 16).ok()?.checked_sub(FIRST_NODE_DEVICE)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sensor_without_a_label_or_a_link_to_its_device_is_the_sockets() {
        let folder = "sys/devices/pci0000:00/0000:00:19.3/hwmon/hwmon0";
        let source = SysFs::of([
            (format!("{HWMON_DIR}/hwmon0"), format!("-> /{folder}")),
            (format!("{folder}/name"), "k10temp".into()),
            (format!("{folder}/temp1_input"), "57000".into()),
        ]);
        assert_eq!(
            TemperatureReader::find(&source).read(&source),
            [Temperature { chip: 1, ccd_slot: None, millidegrees: 57_000 }]
        );
    }

    #[test]
    fn sensors_are_tied_to_their_chip_not_to_their_hwmon_number() {
        let files = [
            ("hwmon0/name", "nvme"),
            ("hwmon0/temp1_label", "Tctl"),
            ("hwmon1/name", "k10temp"),
            ("hwmon1/device", "-> ../../../0000:00:19.3"),
            ("hwmon1/temp1_label", "Tctl"),
            ("hwmon1/temp1_input", "61250"),
            ("hwmon1/temp2_label", "Tdie"),
            ("hwmon1/temp2_input", "1"),
            ("hwmon1/temp5_label", "Tccd3"),
            ("hwmon1/temp5_input", "55000"),
            ("hwmon1/temp6_label", "Tccd4"),
            ("hwmon1/temp6_input", "206875"),
        ];
        let source = SysFs::of(files.map(|(path, content)| (format!("{HWMON_DIR}/{path}"), content)));
        let expected = [(None, 61250), (Some(3), 55000)];
        let expected = expected.map(|(ccd_slot, millidegrees)| Temperature { chip: 1, ccd_slot, millidegrees });
        assert_eq!(TemperatureReader::find(&source).read(&source), expected);
    }
}
