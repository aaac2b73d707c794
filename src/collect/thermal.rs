//! k10temp's sensors. hwmon numbers change from boot to boot, so each is found by its name and PCI address.

use crate::sample::{Origin, Temperature};
use crate::source::Source;
use crate::topology::Processor;

const HWMON_DIR: &str = "sys/class/hwmon";
/// AMD's node 0 is this PCI device, and the others follow it.
const FIRST_NODE_DEVICE: u32 = 0x18;

pub struct Sensors(Vec<Sensor>);

struct Sensor {
    path: String,
    chip: u32,
    ccd_slot: Option<u32>,
}

impl Sensors {
    pub fn find(source: &Source) -> Self {
        let folders = source.list(HWMON_DIR).into_iter().map(|name| format!("{HWMON_DIR}/{name}"));
        let chips = folders.filter(|folder| source.text(&format!("{folder}/name")).as_deref() == Some("k10temp"));
        let mut sensors: Vec<Sensor> = chips.filter_map(|folder| sensors_of_chip(source, &folder)).flatten().collect();
        sensors.sort_by_key(|sensor| (sensor.chip, sensor.ccd_slot));
        Self(sensors)
    }

    pub fn read(&self, source: &Source) -> Vec<Temperature> {
        let read = |&Sensor { ref path, chip, ccd_slot }| {
            Some(Temperature { chip, ccd_slot, millidegrees: source.parse(path)? })
        };
        self.0.iter().filter_map(read).collect()
    }

    pub fn origin(&self, processor: &Processor) -> Origin {
        match () {
            () if !self.0.is_empty() => Origin::using("k10temp"),
            () if processor.is_virtual() => Origin::missing("this guest has no sensors", Some("run on its host")),
            () => Origin::missing("there is no k10temp sensor", processor.is_amd().then_some("run modprobe k10temp")),
        }
    }
}

fn sensors_of_chip(source: &Source, folder: &str) -> Option<Vec<Sensor>> {
    let address = source.link_name(&format!("{folder}/device"))?;
    let (device, _function) = address.rsplit(':').next()?.split_once('.')?;
    let chip = u32::from_str_radix(device, 16).ok()?.checked_sub(FIRST_NODE_DEVICE)?;
    let sensor = |name: &String| {
        let stem = name.strip_suffix("_label")?;
        let label = source.text(&format!("{folder}/{name}"))?;
        let ccd_slot = if label == "Tctl" { None } else { Some(label.strip_prefix("Tccd")?.parse().ok()?) };
        Some(Sensor { path: format!("{folder}/{stem}_input"), chip, ccd_slot })
    };
    Some(source.list(folder).iter().filter_map(sensor).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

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
        ];
        let source = Source::of(files.map(|(path, content)| (format!("{HWMON_DIR}/{path}"), content)));
        let expected = [(None, 61250), (Some(3), 55000)];
        let expected = expected.map(|(ccd_slot, millidegrees)| Temperature { chip: 1, ccd_slot, millidegrees });
        assert_eq!(Sensors::find(&source).read(&source), expected);
    }
}
