//! Every form of selector, and every error, on the small machine.

use proptest::prelude::*;

use super::*;
use crate::testing::{Sketch, seeded};

/// Sixteen cores in four CCDs, siblings 16 apart, a node for each socket and node 2 without CPUs.
fn select_text(selector: &str) -> String {
    let extra = &[
        ("proc/self/status", "Name:\tepyctop\nCpus_allowed_list:\t4-7\n"),
        ("sys/class/net/enP4s0", "-> ../../devices/pci0/0000:41:00.0/net/enP4s0"),
        ("sys/class/net/lo", "-> ../../devices/virtual/net/lo"),
        ("sys/class/block/nvme1n2", "-> ../../devices/virtual/nvme-subsystem/nvme1n2"),
        ("sys/class/nvme/nvme1", "-> ../../devices/pci0/0000:41:00.0/nvme/nvme1"),
        ("sys/bus/pci/devices/0000:41:00.0", "-> ../../../devices/pci0/0000:41:00.0"),
        ("sys/devices/pci0/0000:41:00.0/local_cpulist", "8-11"),
        ("sys/fs/cgroup/system.slice/cpuset.cpus.effective", "4-7"),
        ("sys/fs/cgroup/system.slice/My DB.service/cgroup.procs", ""),
    ];
    let sketch = Sketch { offline: "31", extra, ..Sketch::default() };
    select(selector, &sketch.topology(), Some(&sketch.sysfs()), &Vec::new())
        .map_or_else(|error| error.to_string(), |cpus| cpus.to_string())
}

#[test]
fn every_form_selects_the_expected_cpus() {
    for (selector, cpus) in [
        ("all", "0-30"),
        ("socket:0", "0-7,16-23"),
        ("Package 1", "8-15,24-30"),
        ("NUMA:0", "0-7,16-23"),
        ("node:0,2", "0-7,16-23"),
        ("ccd1", "4-7,20-23"),
        (" Die : 0 , 2 ", "0-3,8-11,16-19,24-27"),
        ("L3 1", "4-7,20-23"),
        ("l3:1", "4-7,20-23"),
        ("cores=2–3", "2-3,18-19"),
        ("cpu:0-2", "0-2"),
        ("0 1 2", "0-2"),
        ("0xF0", "4-7"),
        ("0x00000000,,0x000000f0", "4-7"),
        ("00000000,00000010\n", "4"),
        ("0-7:2,9", "0,2,4,6,9"),
        ("0-7,^3,9", "0-2,4-7,9"),
        ("8..11", "8-11"),
        // The kernel's forms, from Documentation/admin-guide/kernel-parameters.rst.
        ("28-N", "28-30"),
        ("0,N,4", "0,4"),
        ("0-15:2/4", "0-1,4-5,8-9,12-13"),
        ("3-N:1/10", "3,13,23"),
        ("all:1/16", "0,16"),
        ("ccd:N", "12-15,28-30"),
        ("ccd:0,N & 0-15", "0-3,12-15"),
        ("Self ~ 5", "4,6-7"),
        ("0x1\n0X00000002\n", "0-1"),
        ("\u{feff}\"NUMANode:0 & 0-3\"\r\n", "0-3"),
        ("dev:enP4s0 ~ 9", "8,10-11"),
        ("DEV : enp4s0", "8-11"),
        ("dev:41:00.0", "8-11"),
        ("dev:/dev/nvme1n2", "8-11"),
        ("cgroup:/sys/fs/cgroup/system.slice/", "4-7"),
        ("0 + cgroup:My DB.service", "0,4-7"),
        ("ccd:0 + ccd:1 ~ core:0 & 0-15", "1-7"),
        ("socket:0 ~ core:0,core:1", "2-7,18-23"),
        ("core 0 core 1", "0-1,16-17"),
    ] {
        assert_eq!(select_text(selector), cpus, "{selector}");
    }
}

#[test]
fn errors_explain_the_problem() {
    for (selector, error) in [
        ("ccd:3-5", "there is no CCD 4-5; this machine has CCD 0-3"),
        ("0x100000000", "there is no CPU 32; this machine has CPU 0-31"),
        ("ccd", "specify a CCD number from 0-3"),
        ("0-15:5/4", "'0-15:5/4' is not a range with a stride, such as 0-15:2 or 0-15:2/4"),
        ("node:2", "node 2 has no CPUs; the nodes with CPUs are 0-1"),
        ("31", "CPU 31 is offline; the online CPUs are 0-30"),
        ("0-4294967295", "ids cannot exceed 65535"),
        ("ccd:0&ccd:1", "it matches no CPU"),
        ("dev:eth9", "there is no device 'eth9'"),
        ("dev:lo", "'lo' is not a PCI device"),
        ("cgroup:/system.slice/typo", "there is no cgroup '/system.slice/typo'"),
        ("ccd:0+", "specify CPUs"),
        ("0010", "'0010' could be a mask or a list"),
        ("010", "'010' could be a mask or a list"),
        ("0xff,8", "'0xff,8' is not a hexadecimal mask"),
        ("ccd:0,^3", "'^3' excludes nothing"),
        ("package:1.core:2", "'1.core:2' contains a second level"),
        ("0-7:0", "'0-7:0' is not a range with a stride"),
        ("0:8", "'0:8' is not a range with a stride"),
        ("chiplet:1", "'chiplet:1' is not a selector"),
    ] {
        assert!(select_text(selector).starts_with(error), "{selector}: {}", select_text(selector));
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn any_text_gives_online_cpus_or_an_error(selector in "(ccd|l3|node|all|0x|é|[0-9,:+~& -]){0,8}") {
        let topology = Sketch { offline: "3", ..Sketch::default() }.topology();
        if let Ok(cpus) = select(&selector, &topology, None, &Vec::new()) {
            prop_assert!(!cpus.is_empty() && cpus.is_subset(topology.online()));
        }
    }

    #[test]
    fn a_description_selects_what_it_describes(cores in prop::collection::btree_set(0..4u32, 1..4), odd in 0..40u32) {
        let topology = Sketch::default().topology();
        let whole = cores.iter().flat_map(|&ccd| topology.cpus_of(Level::Ccd.part(ccd)).iter());
        let cpus: CpuSet = whole.filter(|cpu| cpu.0 != odd).collect();
        prop_assert_eq!(select(&topology.describe(&cpus), &topology, None, &Vec::new()), Ok(cpus));
    }
}
