//! Test cases for the rules on guests.

use super::RuleTest;
use super::test_host::{ALL, GIB, TestHost};
use crate::ids::NodeId;
use crate::sample::Guest;
use crate::sample::VmEvent::SwapOuts;

fn shape(host: &mut TestHost) -> &mut Guest {
    host.procs[0].guest.as_mut().unwrap()
}

fn wait(host: &mut TestHost, waits_pct: u64) {
    host.procs.iter_mut().flat_map(|process| &mut process.threads).for_each(|vcpu| vcpu.waits_pct = waits_pct);
}

const PLAN_2_VCPUS: &str = "epyctop plan vm --vcpus 2 --memory 2G";
const PLAN_3_VCPUS: &str = "epyctop plan vm --vcpus 3 --memory 2G";

pub const RULE_TESTS: &[RuleTest] = &[
    RuleTest {
        rule: "vcpu-unpinned",
        setup: |h| _ = h.guest("web", &[ALL, ALL, "3"]),
        fires: ["note", "web has 2 busy vCPUs that can move across 2 nodes", PLAN_3_VCPUS],
        variants: &[(TestHost::one_node, ["note", "across 4 L3s", PLAN_3_VCPUS])],
        silent_when: &[
            |h| h.load(5),
            |h| h.procs[0].threads.iter_mut().for_each(|vcpu| vcpu.mask = "0-7"),
            |h| {
                h.one_node();
                h.guest("db", &[ALL; 30]);
            },
        ],
    },
    RuleTest {
        rule: "vm-remote-device",
        setup: |h| {
            h.guest("web", &["0", "16"]);
            // This is another function of the host's card.
            shape(h).devices = vec!["0000:c1:00.1".into()];
            h.devices[0].node = Some(NodeId(1));
        },
        fires: [
            "warn",
            "web is pinned to node 0, but its device 0000:c1:00.1 is on node 1",
            "epyctop plan vm --vcpus 2 --memory 2G --near 0000:c1:00.1",
        ],
        variants: &[],
        silent_when: &[
            |h| h.procs[0].threads[1].mask = "8",
            |h| h.devices[0].node = None,
            |h| shape(h).devices.clear(),
        ],
    },
    RuleTest {
        rule: "vm-shared-core",
        setup: |h| {
            h.guest("web", &["0"]);
            h.guest("db", &["16", "2"]);
        },
        fires: ["warn", "Guests db and web are both pinned to core 0.", "epyctop pin 200 1 --tid 200"],
        variants: &[
            (
                |h| h.procs[1].threads[1].mask = "0,16",
                ["warn", "to core 0.", "for pin in 200:1 201:17; do epyctop pin 200 ${pin#*:} --tid ${pin%:*}; done"],
            ),
            (
                |h| {
                    h.procs[1].threads[0].mask = "3";
                    h.guest("mail", &["16", "19"]);
                },
                [
                    "warn",
                    "Guest mail shares cores 0,3 with guests db, web.",
                    "for pin in 300:1 301:4; do epyctop pin 300 ${pin#*:} --tid ${pin%:*}; done",
                ],
            ),
        ],
        silent_when: &[
            |h| h.procs[1].threads[0].mask = "18",
            |h| h.procs[1].threads[0].mask = ALL,
            |h| h.procs[1].guest = None,
        ],
    },
    RuleTest {
        rule: "vm-split-memory",
        setup: |h| h.guest("web", &["0", "16"]).pages = vec![(0, 1536), (1, 512)],
        fires: ["warn", "pinned to node 0, but 25% of its 2 GiB is on node 1", "migratepages 100 1 0"],
        variants: &[(
            |h| h.procs[0].threads[1].mask = "8",
            ["note", "sees one node, but 25% of its 2 GiB is on node 1", PLAN_2_VCPUS],
        )],
        silent_when: &[
            |h| (h.procs[0].threads[1].mask, shape(h).cells) = ("8", 2),
            |h| h.procs[0].pages = vec![(0, 256), (1, 56)],
        ],
    },
    RuleTest {
        rule: "vm-sibling-mismatch",
        setup: |h| _ = h.guest("web", &["0", "1", "16", "17"]),
        fires: [
            "warn",
            "vCPUs 0 and 1 as SMT siblings, but they are pinned to CPUs 0 and 1",
            "for pin in 101:16 102:1; do epyctop pin 100 ${pin#*:} --tid ${pin%:*}; done",
        ],
        variants: &[(|h| h.procs[0].threads.truncate(2), ["warn", "1 of its 1 core", PLAN_2_VCPUS])],
        silent_when: &[
            |h| shape(h).threads_per_core = Some(1),
            |h| h.procs[0].threads.iter_mut().for_each(|vcpu| vcpu.mask = ALL),
            |h| h.procs[0].threads.swap(1, 2),
        ],
    },
    RuleTest {
        rule: "vm-shared-l3",
        setup: |h| {
            h.guest("db", &["0", "16"]);
            h.guest("web", &["1", "17"]);
        },
        fires: ["note", "db, web share the L3 of CCX 0, while CCX 1 is idle", PLAN_2_VCPUS],
        variants: &[],
        silent_when: &[
            |h| ["2", "3", "8"].into_iter().for_each(|cpu| _ = h.guest("more", &[cpu])),
            |h| _ = h.run(&[4], ALL),
            |h| h.load(5),
        ],
    },
    RuleTest {
        rule: "vm-overcommit",
        setup: |h| {
            h.guest("web", &[ALL; 20]);
            h.guest("db", &[ALL; 20]);
            wait(h, 30);
        },
        fires: ["note", "40 vCPUs share 32 CPUs and wait 30%", "epyctop plan vm --vcpus 20 --memory 2G --count 2"],
        variants: &[
            (
                |h| shape(h).memory_bytes = Some(200 * GIB),
                [
                    "warn",
                    "20 vCPUs and 200 GiB, on a host with 32 CPUs and 192 GiB",
                    "epyctop plan vm --vcpus 20 --memory 200G",
                ],
            ),
            (
                |h| {
                    wait(h, 0);
                    shape(h).memory_bytes = Some(191 * GIB);
                    h.events = vec![(SwapOuts, 80)];
                },
                ["note", "swaps out 80 pages/s", "epyctop plan vm --vcpus 20 --memory 191G --count 2"],
            ),
            (
                |h| {
                    wait(h, 0);
                    h.procs[0].pages = vec![(0, 185 * 1024)];
                },
                [
                    "note",
                    "leave the host only 5 GiB of its 192 GiB",
                    "epyctop plan vm --vcpus 20 --memory 2G --count 2",
                ],
            ),
        ],
        silent_when: &[
            |h| h.load(20),
            |h| {
                wait(h, 5);
                shape(h).memory_bytes = Some(191 * GIB);
            },
        ],
    },
    RuleTest {
        rule: "vm-no-hugepages",
        setup: |h| {
            h.guest("web", &["0"]);
            shape(h).memory_bytes = Some(8 * GIB);
        },
        fires: ["note", "has 8 GiB without hugetlb pages", "epyctop plan vm --vcpus 1 --memory 8G --hugepages"],
        variants: &[],
        silent_when: &[
            |h| h.guest("db", &["1"]).guest.as_mut().unwrap().memory_bytes = Some(190 * GIB),
            |h| h.procs[0].is_huge = true,
            |h| h.load(5),
        ],
    },
    RuleTest {
        rule: "ksm",
        setup: |h| {
            h.guest("web", &["0"]);
            h.tuning.ksm_sharing = Some(7000);
        },
        fires: ["note", "merged 7000 pages while pinned guest web", "echo 2 > /sys/kernel/mm/ksm/run"],
        variants: &[(
            |h| h.run(&[9], ALL).name = Some("ksmtuned"),
            ["note", "ksmtuned starts it again", "systemctl disable --now ksmtuned && echo 2 > /sys/kernel/mm/ksm/run"],
        )],
        silent_when: &[|h| h.procs.clear(), |h| h.procs[0].is_huge = true, |h| h.procs[0].threads[0].mask = ALL],
    },
];
