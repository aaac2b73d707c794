//! k10temp's sensors. hwmon numbers change from boot to boot, so each is found by its name and PCI address.

use std::ops::RangeInclusive;

use crate::collect::reader::{ReadContext, Reader};
use crate::sample::{MetricSources, Sample, SourceStatus, Temperature};
use crate::sysfs::SysFs;

const HWMON_DIR: &str = "sys/class/hwmon";
/// AMD's node 0 is this PCI device, and the others follow it.
const FIRST_NODE_DEVICE: u32 = 0x18;

/// In millidegrees. A register of all zeros or all ones gives -49, 0, 207 or 256 degrees.
const PLAUSIBLE: RangeInclusive<i32> = 1..=150_000;

pub struct TemperatureReader(Vec<SensorFile>);

struct SensorFile {
    path: String,
    chip: u32,
    ccd_slot: Option<u32>,
}

impl TemperatureReader {
    pub fn find(sysfs: &SysFs) -> Self {
        let folders = sysfs.list(HWMON_DIR).into_iter().map(|name| format!("{HWMON_DIR}/{name}"));
        let chips = folders.filter(|folder| sysfs.text(&format!("{folder}/name")).as_deref() == Some("k10temp"));
        let mut sensors: Vec<SensorFile> =
            chips.filter_map(|folder| sensors_of_chip(sysfs, &folder)).flatten().collect();
        sensors.sort_by_key(|sensor| (sensor.chip, sensor.ccd_slot));
        Self(sensors)
    }

    fn temperatures(&self, sysfs: &SysFs) -> Vec<Temperature> {
        let read = |&SensorFile { ref path, chip, ccd_slot }| {
            let millidegrees = sysfs.parse(path).filter(|value| PLAUSIBLE.contains(value))?;
            Some(Temperature { chip, ccd_slot, millidegrees })
        };
        self.0.iter().filter_map(read).collect()
    }
}

impl Reader for TemperatureReader {
    fn read(&mut self, context: &ReadContext<'_>, sample: &mut Sample) {
        sample.temperatures = self.temperatures(context.sysfs);
    }

    fn report_status(&self, context: &ReadContext<'_>, sources: &mut MetricSources) {
        let processor = context.topology.processor();
        sources.temperature = if !self.0.is_empty() {
            SourceStatus::using("k10temp")
        } else if context.access.is_none() {
            SourceStatus::missing("the sysroot holds no k10temp sensor", None)
        } else if processor.is_virtual() {
            SourceStatus::missing("this guest has no sensors", Some("run on its host"))
        } else {
            SourceStatus::missing("there is no k10temp sensor", processor.is_amd().then_some("run modprobe k10temp"))
        };
    }
}

fn sensors_of_chip(sysfs: &SysFs, folder: &str) -> Option<Vec<SensorFile>> {
    // A capture may lack the link to the device, which the path of the hwmon folder names too.
    let paths = [sysfs.link_target(&format!("{folder}/device")), sysfs.link_target(folder)];
    let chip = paths.iter().flatten().flat_map(|path| path.iter().rev()).find_map(|name| chip_at(name.to_str()?))?;
    let sensor = |name: &String| {
        let number: u32 = name.strip_prefix("temp")?.strip_suffix("_input")?.parse().ok()?;
        let ccd_slot = match sysfs.text(&format!("{folder}/temp{number}_label")).as_deref() {
            Some("Tctl") => None,
            // Older drivers label nothing where Tctl is the only sensor.
            None | Some("") if number == 1 => None,
            label => Some(label?.strip_prefix("Tccd")?.parse().ok()?),
        };
        Some(SensorFile { path: format!("{folder}/{name}"), chip, ccd_slot })
    };
    Some(sysfs.list(folder).iter().filter_map(sensor).collect())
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
        let sysfs = SysFs::of([
            (format!("{HWMON_DIR}/hwmon0"), format!("-> /{folder}")),
            (format!("{folder}/name"), "k10temp".into()),
            (format!("{folder}/temp1_input"), "57000".into()),
        ]);
        assert_eq!(
            TemperatureReader::find(&sysfs).temperatures(&sysfs),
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
        let sysfs = SysFs::of(files.map(|(path, content)| (format!("{HWMON_DIR}/{path}"), content)));
        let expected = [(None, 61250), (Some(3), 55000)];
        let expected = expected.map(|(ccd_slot, millidegrees)| Temperature { chip: 1, ccd_slot, millidegrees });
        assert_eq!(TemperatureReader::find(&sysfs).temperatures(&sysfs), expected);
    }
}
