//! The memory devices (type 17) of the SMBIOS table. Serial numbers and asset tags are never taken from it.

use crate::ids::IdSet;
use crate::sample::DimmSlot;
use crate::sysfs::SysFs;
use crate::text::Text;

const DMI_DIR: &str = "sys/firmware/dmi";
const MEMORY_DEVICE: u8 = 17;
const END_OF_TABLE: u8 = 127;
const HEADER_BYTES: usize = 4;
/// An eight-socket machine has 128.
pub const MAX_SLOTS: usize = 1024;

/// `entries` needs the dmi_sysfs module. The whole table is always there, but fewer captures have it.
pub fn dimm_slots(sysfs: &SysFs) -> Vec<DimmSlot> {
    if let Some((slots, true)) = sysfs.bytes(&format!("{DMI_DIR}/tables/DMI")).and_then(parse) {
        return slots;
    }
    let numbers: IdSet<u32> = sysfs.numbered(&format!("{DMI_DIR}/entries"), "17-");
    let entry = |number| {
        let raw = sysfs.bytes(&format!("{DMI_DIR}/entries/17-{number}/raw")).filter(|raw| !raw.is_empty())?;
        Some(parse(raw)?.0)
    };
    numbers.iter().take(MAX_SLOTS).map(entry).collect::<Option<Vec<_>>>().unwrap_or_default().concat()
}

/// The slots, and whether the end marker follows them. None if it is damaged, since a part of the DIMMs would look like empty channels.
fn parse(mut table: Vec<u8>) -> Option<(Vec<DimmSlot>, bool)> {
    // An archive drops the NUL bytes that end a file.
    table.extend([0, 0]);
    let (mut rest, mut slots) = (&table[..], Vec::new());
    while let [kind, length, _, ..] = *rest
        && kind != END_OF_TABLE
        && rest.iter().any(|&byte| byte != 0)
    {
        let fields = rest.split_off(..usize::from(length)).filter(|fields| fields.len() >= HEADER_BYTES)?;
        let strings = rest.split_off(..rest.windows(2).position(|pair| pair == [0, 0])? + 2)?;
        let structure = Structure { fields, strings };
        if kind == MEMORY_DEVICE && !structure.is_flash() {
            slots.push(structure.dimm_slot()?);
        }
    }
    (slots.len() <= MAX_SLOTS).then_some((slots, rest.first() == Some(&END_OF_TABLE)))
}

struct Structure<'a> {
    /// Older versions of SMBIOS have fewer.
    fields: &'a [u8],
    strings: &'a [u8],
}

impl Structure<'_> {
    fn word(&self, offset: usize) -> Option<u16> {
        Some(u16::from_le_bytes(*self.fields.get(offset..)?.first_chunk()?))
    }

    /// The highest bit of each such field is reserved.
    fn extended(&self, offset: usize) -> Option<u32> {
        Some(u32::from_le_bytes(*self.fields.get(offset..)?.first_chunk()?) & 0x7fff_ffff)
    }

    /// Strings are numbered from 1, and 0 means none.
    fn string(&self, offset: usize) -> Option<Text> {
        let index = self.fields.get(offset)?.checked_sub(1);
        let bytes = index.and_then(|index| self.strings.split(|&byte| byte == 0).nth(index.into()));
        Some(String::from_utf8_lossy(bytes.unwrap_or_default()).trim().into())
    }

    /// Some boards list the BIOS's own chip: ROM, Flash, EEPROM, FEPROM or EPROM.
    fn is_flash(&self) -> bool {
        matches!(self.fields.get(0x12), Some(0x08..=0x0c))
    }

    fn speed(&self, offset: usize, extended_offset: usize) -> Option<u32> {
        let mts = match self.word(offset)? {
            0xffff => self.extended(extended_offset)?,
            mts => mts.into(),
        };
        (mts > 0 && self.word(0x0c) != Some(0)).then_some(mts)
    }

    fn dimm_slot(&self) -> Option<DimmSlot> {
        let bytes = match self.word(0x0c)? {
            0xffff => None,
            0x7fff => Some(u64::from(self.extended(0x1c).unwrap_or(0x7fff)) << 20),
            kib @ 0x8000.. => Some(u64::from(kib & 0x7fff) << 10),
            mib => Some(u64::from(mib) << 20),
        };
        let (mts, rated_mts) = (self.speed(0x20, 0x58), self.speed(0x15, 0x54));
        Some(DimmSlot { locator: self.string(0x10)?, bank: self.string(0x11)?, bytes, mts, rated_mts })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    fn entry() -> Vec<u8> {
        let mut fields = [0; 0x28];
        fields[..2].copy_from_slice(&[MEMORY_DEVICE, 0x28]);
        fields[0x0c..0x12].copy_from_slice(&[0, 0x40, 0, 0, 1, 2]);
        [&fields[..], b"DIMM 0\0P0 CHANNEL A\0\0"].concat()
    }

    #[test]
    fn one_damaged_entry_gives_no_slots_at_all() {
        let read = |second: Vec<u8>| {
            let path = |number| format!("{DMI_DIR}/entries/17-{number}/raw");
            dimm_slots(&SysFs::of([(path(0), entry()), (path(1), second)])).len()
        };
        assert_eq!([entry(), entry()[..20].to_vec(), vec![MEMORY_DEVICE, 2, 1, 1], Vec::new()].map(read), [2, 0, 0, 0]);
    }

    #[test]
    fn a_table_that_is_cut_anywhere_gives_no_slots() {
        let table = [entry().repeat(2), vec![END_OF_TABLE, 4, 1, 1]].concat();
        let read = |length: usize| dimm_slots(&SysFs::of([(format!("{DMI_DIR}/tables/DMI"), &table[..length])])).len();
        assert_eq!((read(table.len()), (0..=table.len() - 4).map(read).max()), (2, Some(0)));
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn damage_after_an_entry_gives_that_entry_or_nothing(
            changes in prop::collection::vec((61..183usize, any::<u8>()), 0..6),
            length in 61..=183usize,
        ) {
            let mut table = entry().repeat(3);
            changes.into_iter().for_each(|(index, byte)| table[index] = byte);
            table.truncate(length);
            if let Some((slots, _)) = parse(table) {
                prop_assert_eq!((&*slots[0].bank, slots[0].bytes), ("P0 CHANNEL A", Some(16 << 30)));
            }
        }
    }
}
