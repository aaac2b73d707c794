//! Test cases for the rules on memory.

use super::RuleTest;
use super::test_host::{ALL, GIB, TestHost, in_a_guest};
use crate::ids::CpuId;
use crate::sample::VmEvent::*;
use crate::sample::{LimitedCgroup, MemoryLimit, Pressure};

fn fill_node_0(host: &mut TestHost) {
    host.memory[0].free_bytes = Some(GIB);
}

fn limit_memory(host: &mut TestHost, hits: u64, some: u32) {
    (host.events, host.pressure) = (Vec::new(), Some(Pressure { some: 20, full: 0 }));
    let pressure = Some(Pressure { some, full: 0 });
    host.limited_cgroups = vec![LimitedCgroup { path: "/db.slice".into(), is_v1: false, hits, pressure, limit: None }];
}

fn limit_to_a_gib(host: &mut TestHost, path: &str, is_high: bool) {
    limit_memory(host, 800, 3100);
    let cgroup = &mut host.limited_cgroups[0];
    (cgroup.path, cgroup.limit) = (path.into(), Some(MemoryLimit { bytes: GIB, is_high }));
}

/// Six channels on each socket do not divide among four nodes.
fn siena_at_nps4(host: &mut TestHost) {
    host.node_per_l3(12);
    host.inventory.cpus.iter_mut().for_each(|cpu| cpu.package.as_mut().unwrap().leader = CpuId(0));
    (host.inventory.processor.model, host.inventory.processor.name) = (0xa0, Some("AMD EPYC 8534P".into()));
    host.tuning.filled_channels = Some(6);
}

fn four_channel_rome(host: &mut TestHost) {
    let processor = &mut host.inventory.processor;
    (processor.family, processor.model, processor.name) = (0x17, 0x31, Some("AMD EPYC 7252 8-Core Processor".into()));
}

const INTERLEAVE: &str = "numactl --interleave=0,1 COMMAND";
const LIST_LARGEST: &str = "ps -eo pid,rss,cgroup,comm --sort=-rss | head";
const LIST_DIMMS: &str = "dmidecode --type 17 | grep -E 'Size|Locator'";

pub const RULE_TESTS: &[RuleTest] = &[
    RuleTest {
        rule: "node-pressure",
        setup: |h| {
            fill_node_0(h);
            h.spill = 4000;
        },
        fires: ["note", "Node 0 has 1.6% free memory, while node 1 has 75%. 4000 allocations/s", INTERLEAVE],
        variants: &[
            (
                |h| (h.spill, h.events) = (0, vec![(KswapdScans, 600), (DirectScans, 500)]),
                ["warn", "scans 1100 pages/s (500 in direct reclaim)", INTERLEAVE],
            ),
            (|h| h.run(&[0], "0-3").pages = vec![(0, 60_000)], ["note", "Node 0", "epyctop pin 100 all"]),
            // The private memory of an SEV-SNP guest counts as file pages, and cannot be dropped.
            (
                |h| (h.memory[0].file_bytes, h.memory[0].active_file_bytes) = (Some(50 * GIB), Some(GIB)),
                ["note", "Node 0 has 1.6% free", INTERLEAVE],
            ),
        ],
        silent_when: &[
            |h| h.spill = 0,
            |h| h.memory[0].file_bytes = Some(50 * GIB),
            |h| (h.memory[0].active_file_bytes, h.memory[0].inactive_file_bytes) = (Some(25 * GIB), 25 * GIB),
            |h| (h.memory[0].total_bytes, h.memory[0].free_bytes) = (0, Some(0)),
            |h| h.memory.iter_mut().for_each(|node| node.free_bytes = Some(GIB)),
        ],
    },
    RuleTest {
        rule: "memory-stall",
        setup: |h| (h.events, h.pressure) = (vec![(DirectScans, 2000)], Some(Pressure { some: 2400, full: 0 })),
        fires: ["warn", "2000 pages/s, and tasks stall on memory 24%", LIST_LARGEST],
        variants: &[
            (
                |h| {
                    h.pressure = None;
                    h.events.push((MajorFaults, 150));
                },
                ["warn", "150 major faults/s", LIST_LARGEST],
            ),
            (
                |h| limit_memory(h, 800, 3100),
                [
                    "warn",
                    "/db.slice hits its memory limit 800 times/s, and tasks stall on memory 31%",
                    "grep . /sys/fs/cgroup/db.slice/memory.{current,high,max}",
                ],
            ),
            (
                |h| limit_to_a_gib(h, "/db.slice", true),
                ["warn", "Its memory.high is 1 GiB", "systemctl set-property -- db.slice MemoryHigh=2G"],
            ),
            (
                |h| limit_to_a_gib(h, "/batch", false),
                ["warn", "Its memory.max is 1 GiB", "echo 2G > /sys/fs/cgroup/batch/memory.max"],
            ),
            (
                |h| limit_to_a_gib(h, "/docker/0123456789abcdef", false),
                ["warn", "1 GiB", "grep . /sys/fs/cgroup/docker/0123456789abcdef/memory.{current,high,max}"],
            ),
        ],
        silent_when: &[
            |h| limit_memory(h, 0, 3100),
            |h| limit_memory(h, 800, 200),
            |h| h.events = vec![(KswapdScans, 2000)],
            fill_node_0,
            |h| h.pressure = None,
        ],
    },
    RuleTest {
        rule: "zone-reclaim",
        setup: |h| h.tuning.zone_reclaim_mode = Some(1),
        fires: ["note", "vm.zone_reclaim_mode is 1", "sysctl vm.zone_reclaim_mode=0"],
        variants: &[(|h| h.events = vec![(DirectScans, 30)], ["warn", "30 pages/s", "sysctl vm.zone_reclaim_mode=0"])],
        silent_when: &[TestHost::one_node],
    },
    RuleTest {
        rule: "uneven-memory",
        setup: |h| h.memory[1].total_bytes = 32 * GIB,
        fires: ["note", "Node 1 has 32 GiB, but node 0 has 64 GiB", LIST_DIMMS],
        variants: &[
            (
                |h| {
                    (h.memory[1].total_bytes, h.tuning.filled_channels, h.platform.slots) =
                        (64 * GIB, Some(12), Vec::new())
                },
                ["note", "Only 12 of 16", LIST_DIMMS],
            ),
            (
                |h| h.platform.slots[10..12].iter_mut().for_each(|slot| slot.bytes = Some(0)),
                ["note", "Socket 1 has DIMMs in 6 of its 8 channels; C and D are empty", LIST_DIMMS],
            ),
            (
                |h| {
                    four_channel_rome(h);
                    h.platform.slots[..5].iter_mut().for_each(|slot| slot.bytes = Some(0));
                },
                ["note", "in 3 of its 8 channels, and this model needs 4; A, B, C, D and E are empty", LIST_DIMMS],
            ),
            (
                |h| {
                    four_channel_rome(h);
                    (h.memory[1].total_bytes, h.tuning.filled_channels) = (64 * GIB, Some(6));
                },
                ["note", "Only 6 of 16 memory channels have a DIMM, and this model needs 8.", LIST_DIMMS],
            ),
        ],
        silent_when: &[
            |h| (h.memory[1].total_bytes, h.memory[2].total_bytes) = (63 * GIB, GIB),
            in_a_guest,
            siena_at_nps4,
        ],
    },
    RuleTest {
        rule: "thp-off",
        setup: |h| (h.tuning.thp, h.run(&[0], ALL).pages) = (Some("never".into()), vec![(0, 2048)]),
        fires: ["note", "db 100 uses 2 GiB", "echo always > /sys/kernel/mm/transparent_hugepage/enabled"],
        variants: &[],
        silent_when: &[
            |h| h.tuning.thp = Some("madvise".into()),
            |h| h.guest("web", &["1"]).is_huge = true,
            |h| h.procs[0].is_huge = true,
        ],
    },
    RuleTest {
        rule: "thp-churn",
        setup: |h| h.events = vec![(ThpMappingSplits, 150), (ThpFaults, 120)],
        fires: [
            "note",
            "120 huge pages/s are allocated, and 150/s are split",
            "echo madvise > /sys/kernel/mm/transparent_hugepage/enabled",
        ],
        variants: &[],
        silent_when: &[|h| h.events.clear(), |h| h.events.truncate(1)],
    },
    RuleTest {
        rule: "numa-balancing",
        setup: |h| h.events = vec![(HintFaults, 2000), (LocalHintFaults, 1960)],
        fires: ["note", "2000 faults/s, 98% of them", "sysctl kernel.numa_balancing=0"],
        variants: &[
            (|h| h.tuning.memory_tiering = true, ["note", "2000 faults/s", "sysctl kernel.numa_balancing=2"]),
            (
                |h| {
                    h.events.pop();
                    h.run(&[0], "0-3");
                },
                ["note", "All busy threads are pinned", "sysctl kernel.numa_balancing=0"],
            ),
            (
                |h| (h.tuning.numa_balancing, h.run(&[0], ALL).pages) = (Some(false), vec![(1, 400)]),
                ["note", "unpinned db 100", "sysctl kernel.numa_balancing=1"],
            ),
        ],
        silent_when: &[
            |h| h.events.clear(),
            |h| _ = h.guest("web", &[ALL]),
            |h| {
                h.events.pop();
                h.run(&[0], ALL);
            },
            |h| (h.tuning.numa_balancing, h.run(&[0], "0-3").pages) = (Some(false), vec![(1, 400)]),
        ],
    },
];
