//! The ranks that EDAC lists, with their counts of ECC errors. Any user can read them.

use crate::ids::IdSet;
use crate::sample::MemoryRank;
use crate::sysfs::SysFs;

const EDAC_DIR: &str = "sys/devices/system/edac/mc";

pub fn ranks(sysfs: &SysFs) -> Vec<MemoryRank> {
    let mut ranks = Vec::new();
    for controller in sysfs.numbered::<u32>(EDAC_DIR, "mc").iter() {
        let folder = format!("{EDAC_DIR}/mc{controller}");
        for prefix in ["rank", "dimm"] {
            let numbers: IdSet<u32> = sysfs.numbered(&folder, prefix);
            ranks.extend(numbers.iter().map(|number| rank(sysfs, controller, &format!("{folder}/{prefix}{number}"))));
        }
        let [corrected, uncorrected] = ["ce", "ue"].map(|kind| sysfs.parse(&format!("{folder}/{kind}_noinfo_count")));
        if corrected.max(uncorrected) > Some(0) {
            let label = format!("mc#{controller}").into();
            ranks.push(MemoryRank { controller, label, corrected, uncorrected, ..MemoryRank::default() });
        }
    }
    ranks
}

fn rank(sysfs: &SysFs, controller: u32, folder: &str) -> MemoryRank {
    let number = |file| sysfs.parse::<u64>(&format!("{folder}/{file}"));
    // Such as `csrow 0 channel 3`.
    let location = sysfs.text(&format!("{folder}/dimm_location")).unwrap_or_default();
    let layer = |name| location.split(' ').skip_while(|&word| word != name).nth(1)?.parse().ok();
    MemoryRank {
        controller,
        channel: layer("channel"),
        chip_select: layer("csrow"),
        label: sysfs.text(&format!("{folder}/dimm_label")).unwrap_or_default().into(),
        bytes: number("size").and_then(|mib| mib.checked_mul(1 << 20)),
        corrected: number("dimm_ce_count"),
        uncorrected: number("dimm_ue_count"),
    }
}
