//! The memory devices in dmidecode's output, which a sos report has in place of the SMBIOS table.

use std::collections::BTreeMap;

use super::smbios::MAX_SLOTS;
use crate::sample::DimmSlot;
use crate::sysfs::{SOS_DMIDECODE, SysFs};

/// Some boards list the BIOS's own chip.
const FLASH_TYPES: [&str; 5] = ["ROM", "Flash", "EEPROM", "FEPROM", "EPROM"];

pub fn dimm_slots(sysfs: &SysFs) -> Option<Vec<DimmSlot>> {
    parse(&sysfs.text(SOS_DMIDECODE)?)
}

/// None if it is damaged or cut, since a part of the DIMMs would look like empty channels.
fn parse(text: &str) -> Option<Vec<DimmSlot>> {
    let mut slots = Vec::new();
    for record in text.split("\nHandle ").filter(|it| it.lines().nth(1).map(str::trim) == Some("Memory Device")) {
        let fields = record.lines().filter_map(|line| line.split_once(':'));
        let fields = BTreeMap::from_iter(fields.map(|(name, value)| (name.trim(), value.trim())));
        if !FLASH_TYPES.contains(fields.get("Type")?) {
            slots.push(dimm_slot(&fields)?);
        }
    }
    (text.contains("\nEnd Of Table") && slots.len() <= MAX_SLOTS).then_some(slots)
}

fn dimm_slot(fields: &BTreeMap<&str, &str>) -> Option<DimmSlot> {
    let bytes = match *fields.get("Size")? {
        "No Module Installed" => Some(0),
        "Unknown" => None,
        // Its kB, MB and GB are binary.
        size => {
            let (number, unit) = size.split_once(' ')?;
            let power = "KMGT".find(unit.chars().next()?.to_ascii_uppercase())?;
            Some(number.parse::<u64>().ok()?.checked_mul(1024 << (10 * power))?)
        }
    };
    // Older versions write MHz for the same number.
    let speed = |name| fields.get(name)?.split(' ').next()?.parse().ok().filter(|&mts| mts > 0 && bytes != Some(0));
    let string = |name| fields.get(name).map(|&text| if text == "Not Specified" { "" } else { text }.into());
    let mts = speed("Configured Memory Speed").or(speed("Configured Clock Speed"));
    Some(DimmSlot { locator: string("Locator")?, bank: string("Bank Locator")?, bytes, mts, rated_mts: speed("Speed") })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    /// What dmidecode 3.4 printed for a made-up table.
    const OUTPUT: &str = include_str!("../../../../fixtures/outputs/dmidecode.txt");

    #[test]
    fn dimms_and_empty_slots_are_read_in_old_and_new_spellings() {
        let slot = |bank: &str, bytes, mts, rated_mts| DimmSlot {
            locator: "DIMM 0".into(),
            bank: bank.into(),
            bytes: Some(bytes),
            mts,
            rated_mts,
        };
        let expected = vec![
            slot("P0 CHANNEL A", 64 << 30, Some(4400), Some(4800)),
            slot("P0 CHANNEL B", 16 << 30, Some(4400), Some(4800)),
            slot("P0 CHANNEL C", 0, None, None),
        ];
        let old = OUTPUT.replace("Memory Speed", "Clock Speed").replace("MT/s", "MHz").replace("16 GB", "16384 MB");
        for text in [OUTPUT, &old, &OUTPUT.replace(" GB", " GiB").replace('\n', "\r\n")] {
            assert_eq!(parse(text).as_ref(), Some(&expected), "{text}");
        }
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn a_cut_output_gives_every_slot_or_none(length in 0..OUTPUT.len()) {
            prop_assert!(parse(&OUTPUT[..length]).is_none_or(|slots| slots.len() == 3));
        }
    }
}
