//! What describes the hardware and the workloads of a host: SMBIOS, `pci.ids`, cgroup files, zones and environments.

use std::sync::Arc;

use epyctop::internals::collect::process::zones::Zones;
use epyctop::internals::collect::readers::devices::pci_ids::PciDatabase;
use epyctop::internals::collect::readers::platform::smbios;
use epyctop::internals::collect::workload::{CgroupFiles, rank};
use epyctop::internals::model::{Figures, hardware_summary};
use epyctop::internals::sample::Platform;
use epyctop::internals::sysfs::SysFs;

use super::proc_files::MACHINE;

pub fn smbios_seeds() -> Vec<Vec<u8>> {
    let slot = |strings: &[u8]| {
        let mut fields = [0; 0x28];
        fields[..2].copy_from_slice(&[17, 0x28]);
        fields[0x0c..0x12].copy_from_slice(&[0, 0x40, 0, 0, 1, 2]);
        fields[0x20..0x22].copy_from_slice(&6000u16.to_le_bytes());
        [&fields[..], strings].concat()
    };
    vec![[slot(b"DIMM 0\0P0 CHANNEL A\0\0"), slot(b"CPU2_DIMM_B1\0NODE 2\0\0"), vec![127, 4, 1, 1]].concat()]
}

/// With the names of the slots, from which sockets and channels are read.
pub fn smbios(input: &[u8]) -> bool {
    let slots = smbios::dimm_slots(&SysFs::of([("sys/firmware/dmi/tables/DMI", input)]));
    let (is_accepted, mut sample) = (!slots.is_empty(), MACHINE.clone());
    sample.system.platform = Some(Arc::new(Platform { slots, ..Platform::default() }));
    let described = hardware_summary::dimms(&Figures::between(None, &Arc::new(sample)));
    assert!(described.iter().all(|(_, text)| !text.contains(char::is_control)), "{described:?}");
    is_accepted
}

pub fn text_seeds() -> Vec<Vec<u8>> {
    let seeds = [
        "anon N0=4096 N1=8192\nshmem N0=0 N1=4096\nusage_usec 9\nnr_periods 4\nnr_throttled 1\nsome avg10=0.00 total=7",
        "hierarchical_anon=3 N0=1 N1=2\ntotal_rss 4096\ntotal_shmem 8192",
        "#\n15b3  Mellanox\n\t101d  ConnectX-6\n",
        "Node 1, zone   Normal\n  spanned  512\n  start_pfn:  256\n",
        "A=b\0OMPI_COMM_WORLD_RANK=3\0OMPI_COMM_WORLD_LOCAL_RANK=1\0",
    ];
    seeds.map(Vec::from).into()
}

/// The input stands for every file at once.
pub fn texts(input: &[u8]) -> bool {
    let has_memory = ["cgroup.controllers", "memory/v1"].map(|marker| {
        let names = ["cpu.stat", "cpu.max", "cpu.pressure", "cpuacct.usage", "memory.numa_stat", "memory.stat"];
        let paths =
            ["a", "memory/a", "cpuacct/a"].into_iter().flat_map(|folder| names.map(|name| format!("{folder}/{name}")));
        let files = CgroupFiles::new(SysFs::of(
            paths.chain([marker.into()]).map(|path| (format!("sys/fs/cgroup/{path}"), input)),
        ));
        let (_, _, memory) = (files.usage("/a", None), files.quota("/a"), files.memory("/a"));
        memory.inspect(|memory| assert!(memory.shared.iter().all(|(node, bytes)| memory.own[node] >= *bytes))).is_some()
    });
    let text = String::from_utf8_lossy(input);
    let has_name = PciDatabase::new(text.to_string()).look_up(0x15b3, 0x101d) != "15b3:101d";
    let (node, rank) = (Zones::parse(&text).node_of(300), rank::parse(input));
    has_memory.contains(&true) || has_name || node.is_some() || rank.is_some()
}
