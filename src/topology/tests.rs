//! Tests of the tree on small machines. `tests/suite/sysroot.rs` checks models of full-size EPYCs.

use super::*;
use crate::sysfs::SysFs;
use crate::testing::{Sketch, cpus};

fn groups(topology: &Topology, level: Level) -> Vec<String> {
    topology.parts(level).map(|part| topology.cpus_of(part).to_string()).collect()
}

const PER_L3: [&str; 4] = ["0-3,16-19", "4-7,20-23", "8-11,24-27", "12-15,28-31"];
const PER_SOCKET: [&str; 2] = ["0-7,16-23", "8-15,24-31"];

#[test]
fn cpuid_comes_before_dies_and_dies_before_the_generation() {
    let sketch = Sketch { l3s_per_die: 1, ..Sketch::default() };
    let by_cpuid = Topology::new(Inventory::discover(&sketch.sysfs(), Some(5)));
    assert_eq!(
        (by_cpuid.ccd_source(), groups(&by_cpuid, Level::Ccd)),
        (Some("cpuid"), PER_SOCKET.map(From::from).into())
    );
    assert_eq!(sketch.topology().ccd_source(), Some("die_cpus_list"));
    assert_eq!(Sketch::default().topology().ccd_source(), Some("l3"));
}

#[test]
fn a_rule_that_splits_an_l3_is_skipped() {
    let topology = Topology::new(Inventory::discover(&Sketch::default().sysfs(), Some(2)));
    assert_eq!(topology.ccd_source(), Some("l3"));
    assert_eq!(groups(&topology, Level::Ccd), PER_L3);
}

#[test]
fn bergamo_pairs_its_ccxs_by_apic_id() {
    let topology = Sketch { model: 0xa0, ..Sketch::default() }.topology();
    assert_eq!(groups(&topology, Level::Ccd), PER_SOCKET);
    assert_eq!(groups(&topology, Level::Ccx), PER_L3);
    assert_eq!(topology.l3_bytes(Level::Ccd.part(0)), Some(64 << 20));
}

#[test]
fn no_ccd_is_invented_for_guests_or_other_processors() {
    for sketch in [
        Sketch { flags: "hypervisor", ..Sketch::default() },
        Sketch { vendor: "GenuineIntel", l3s_per_die: 1, ..Sketch::default() },
        Sketch { family: 0x15, l3s_per_die: 1, ..Sketch::default() },
    ] {
        let topology = sketch.topology();
        assert_eq!((topology.count(Level::Ccd), topology.numa_mode()), (0, None));
        assert_eq!(topology.children(Level::Socket.part(1)), [Level::Ccx.part(2), Level::Ccx.part(3)]);
    }
}

#[test]
fn an_unknown_zen_generation_uses_only_sysfs_data() {
    let later = |l3s_per_die| Sketch { family: 0x1b, l3s_per_die, ..Sketch::default() }.topology();
    assert_eq!([1, 2].map(|l3s| later(l3s).count(Level::Ccd)), [4, 0]);
    assert_eq!(later(1).numa_mode().unwrap().to_string(), "NPS1");
    assert_eq!(Generation::channels_per_socket(later(1).processor()), None);
}

/// The ranges are those of `bsp_init_amd` in Linux 6.12.
#[test]
fn every_model_that_the_kernel_knows_has_a_generation() {
    let ranges = [(0x17, "0-127,144-145,160-175"), (0x19, "0-175"), (0x1a, "0-47,64-175,192-239")];
    for (family, models) in ranges {
        for CpuId(model) in cpus(models).iter() {
            let processor = Processor { vendor: "AuthenticAMD".into(), family, model, ..Processor::default() };
            assert!(Generation::of(&processor).is_some(), "{family:#x} {model:#x}");
        }
    }
}

#[test]
fn channels_follow_the_product_line() {
    for (name, family, model, generation, channels) in [
        ("AMD EPYC 7A53 64-Core Processor", 25, 48, "Trento", Some(8)),
        ("AMD EPYC 4245P 6-Core Processor", 26, 68, "Grado", Some(2)),
        ("AMD EPYC 4564P 16-Core Processor", 25, 97, "Raphael", Some(2)),
        ("AMD EPYC 8534P 64-Core Processor", 25, 160, "Bergamo/Siena", Some(6)),
        ("AMD EPYC Embedded 8224P 24-Core Processor", 25, 160, "Bergamo/Siena", Some(6)),
        ("AMD EPYC 9754 128-Core Processor", 25, 160, "Bergamo/Siena", Some(12)),
        ("AMD EPYC 7252 8-Core Processor", 23, 49, "Rome", Some(4)),
        ("AMD EPYC 3251 8-Core Processor", 23, 1, "Naples", None),
        ("AMD Instinct MI300A Accelerator", 25, 144, "MI300", None),
    ] {
        let processor =
            Processor { vendor: "AuthenticAMD".into(), name: Some(name.into()), family, model, ..Processor::default() };
        let found = (Generation::of_server(&processor).unwrap().name, Generation::channels_per_socket(&processor));
        assert_eq!(found, (generation, channels), "{name}");
    }
}

#[test]
fn an_l3_across_sockets_counts_once() {
    let mut inventory = Sketch { flags: "hypervisor", ..Sketch::default() }.topology().inventory().clone();
    let only = inventory.cpus[0].l3;
    inventory.cpus.iter_mut().for_each(|facts| facts.l3 = only);
    let topology = Topology::new(inventory);
    assert_eq!([Part::Machine, Level::Socket.part(1)].map(|part| topology.l3_bytes(part)), [Some(32 << 20); 2]);
}

#[test]
fn reserved_cpus_are_those_of_all_three_kinds() {
    let extra = &[
        ("sys/devices/system/cpu/isolated", "1"),
        ("sys/devices/system/cpu/nohz_full", "2"),
        ("sys/fs/cgroup/cpuset.cpus.isolated", "3"),
    ];
    assert_eq!(Sketch { extra, ..Sketch::default() }.topology().unreserved(), cpus("0,4-31"));
}

#[test]
fn an_amd_guests_dies_are_ccds() {
    let topology = Sketch { flags: "hypervisor", l3s_per_die: 1, ..Sketch::default() }.topology();
    assert_eq!(groups(&topology, Level::Ccd), PER_L3);
}

#[test]
fn parts_keep_their_numbers_across_hotplug() {
    let with_offline = |offline| Sketch { offline, ..Sketch::default() }.sysfs();
    let mut inventory = Inventory::discover(&with_offline("4-7,20-23,16"), None);
    inventory.refresh(&with_offline("8-11,24-27"));
    let topology = Topology::new(inventory);
    assert_eq!(groups(&topology, Level::Ccd), [PER_L3[0], PER_L3[2], PER_L3[3], PER_L3[1]]);
    assert_eq!(topology.cpus_of(Level::Core.part(0)), &cpus("0,16"));
    assert_eq!(topology.offline(), cpus("8-11,24-27"));
}

#[test]
fn a_cpu_whose_files_have_not_appeared_yet_is_not_placed() {
    let mut inventory = Inventory::discover(&Sketch { offline: "5", ..Sketch::default() }.sysfs(), None);
    let extra = &[("sys/devices/system/cpu/online", "0-31")];
    inventory.refresh(&Sketch { offline: "5", extra, ..Sketch::default() }.sysfs());
    assert!(!inventory.online.contains(CpuId(5)));
    inventory.refresh(&Sketch::default().sysfs());
    assert_eq!(Topology::new(inventory).containing(CpuId(5), Level::Ccd), Some(Level::Ccd.part(1)));
}

#[test]
fn a_node_without_memory_uses_the_nearest_node_with_memory() {
    let extra = &[("sys/devices/system/node/has_memory", "0,2")];
    let topology = Sketch { extra, ..Sketch::default() }.topology();
    assert_eq!(topology.memory_node_for(NodeId(1)), Some(NodeId(0)));
    assert_eq!(topology.memory_node_for(NodeId(2)), Some(NodeId(2)));
}

#[test]
fn under_lxcfs_nothing_is_taken_from_the_renumbered_files() {
    let extra = &[
        ("proc/self/mountinfo", "1 2 0:3 /proc/stat /proc/stat rw - fuse.lxcfs lxcfs rw"),
        ("sys/devices/system/cpu/online", "0-1"),
    ];
    let topology = Sketch { extra, ..Sketch::default() }.topology();
    assert_eq!((topology.online(), topology.apic_id(Part::Cpu(CpuId(1)))), (&cpus("0-31"), None));
}

#[test]
fn without_sysfs_the_cpus_are_direct_children_of_the_machine() {
    let topology =
        Topology::new(Inventory::discover(&SysFs::of([("proc/cpuinfo", "processor: 0\nprocessor: 2")]), None));
    assert_eq!(topology.children(Part::Machine), [Part::Cpu(CpuId(0)), Part::Cpu(CpuId(2))]);
}

#[test]
fn sets_are_described_by_the_largest_parts_that_match_exactly() {
    let topology = Sketch::default().topology();
    for (list, words) in [("0-31", "all"), ("8-15,24-31", "socket 1"), ("4-11,20-27", "CCD 1-2"), ("4-7", "4-7")] {
        assert_eq!(topology.describe(&cpus(list)), words);
    }
}

#[test]
fn the_numa_mode_is_reported_only_when_it_is_certain() {
    let mode = |extra| Sketch { extra, ..Sketch::default() }.topology().numa_mode().map(|mode| mode.to_string());
    assert_eq!(mode(&[]).unwrap(), "NPS1");
    assert_eq!(mode(&[("proc/cmdline", "ro numa=off")]), None);
    const SPLIT: [(&str, &str); 2] =
        [("sys/devices/system/node/node0/cpulist", PER_L3[0]), ("sys/devices/system/node/node2/cpulist", PER_L3[1])];
    assert_eq!(mode(&[SPLIT[0], SPLIT[1], ("sys/devices/system/node/node0/distance", "10 32 12")]).unwrap(), "NPS2");
    assert_eq!(
        mode(&[SPLIT[0], SPLIT[1], ("sys/devices/system/node/node0/distance", "10 32 11")]).unwrap(),
        "L3 as NUMA"
    );
}
