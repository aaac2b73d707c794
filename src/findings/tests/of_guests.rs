//! The trials of the rules on guests.

use super::RuleTest;
use super::world::{ALL, GIB, TestHost};
use crate::sample::Guest;
use crate::sample::VmEvent::SwapOuts;

fn shape(world: &mut TestHost) -> &mut Guest {
    world.actors[0].guest.as_mut().unwrap()
}

fn wait(world: &mut TestHost, waits_pct: u64) {
    world.actors.iter_mut().flat_map(|actor| &mut actor.threads).for_each(|vcpu| vcpu.waits_pct = waits_pct);
}

pub const RULE_TESTS: &[RuleTest] = &[
    RuleTest {
        rule: "vcpu-unpinned",
        spoil: |w| _ = w.guest("web", &[ALL, ALL, "3"]),
        fires: [
            "note",
            "guest web has 2 busy vCPUs free to drift over 2 nodes",
            "epyctop plan vm --vcpus 3 --memory 2G",
        ],
        variants: &[(TestHost::one_node, ["note", "over 4 L3s", "epyctop plan vm --vcpus 3 --memory 2G"])],
        silent_when: &[
            |w| w.load(5),
            |w| w.actors[0].threads.iter_mut().for_each(|vcpu| vcpu.mask = "0-7"),
            |w| {
                w.one_node();
                w.guest("db", &[ALL; 30]);
            },
        ],
    },
    RuleTest {
        rule: "vm-shared-core",
        spoil: |w| {
            w.guest("web", &["0"]);
            w.guest("db", &["16", "2"]);
        },
        fires: ["warn", "guest db has vCPU 0 pinned to core 0, as has guest web", "epyctop pin 200 1 --tid 200"],
        variants: &[(
            |w| w.actors[1].threads[1].mask = "0,16",
            ["warn", "vCPU 0-1", "for pin in 200:1 201:17; do epyctop pin 200 ${pin#*:} --tid ${pin%:*}; done"],
        )],
        silent_when: &[
            |w| w.actors[1].threads[0].mask = "18",
            |w| w.actors[1].threads[0].mask = ALL,
            |w| w.actors[1].guest = None,
        ],
    },
    RuleTest {
        rule: "vm-split-memory",
        spoil: |w| w.guest("web", &["0", "16"]).pages = vec![(0, 1536), (1, 512)],
        fires: ["warn", "pinned to node 0, but 25% of its 2 GiB lies on node 1", "migratepages 100 1 0"],
        variants: &[(
            |w| w.actors[0].threads[1].mask = "8",
            ["note", "sees one node, but 25% of its 2 GiB lies on node 1", "epyctop plan vm --vcpus 2 --memory 2G"],
        )],
        silent_when: &[
            |w| (w.actors[0].threads[1].mask, shape(w).cells) = ("8", 2),
            |w| w.actors[0].pages = vec![(0, 256), (1, 56)],
        ],
    },
    RuleTest {
        rule: "vm-sibling-mismatch",
        spoil: |w| _ = w.guest("web", &["0", "1", "16", "17"]),
        fires: [
            "warn",
            "vCPU 0 and 1 for siblings, but they are on CPU 0 and 1",
            "for pin in 101:16 102:1; do epyctop pin 100 ${pin#*:} --tid ${pin%:*}; done",
        ],
        variants: &[(
            |w| w.actors[0].threads.truncate(2),
            ["warn", "1 of its 1 core", "epyctop plan vm --vcpus 2 --memory 2G"],
        )],
        silent_when: &[
            |w| shape(w).threads_per_core = Some(1),
            |w| w.actors[0].threads.iter_mut().for_each(|vcpu| vcpu.mask = ALL),
            |w| w.actors[0].threads.swap(1, 2),
        ],
    },
    RuleTest {
        rule: "vm-shared-l3",
        spoil: |w| {
            w.guest("db", &["0", "16"]);
            w.guest("web", &["1", "17"]);
        },
        fires: ["note", "db, web share the L3 of CCX 0, while CCX 1 is idle", "epyctop plan vm --vcpus 2 --memory 2G"],
        variants: &[],
        silent_when: &[
            |w| ["2", "3", "8"].into_iter().for_each(|cpu| _ = w.guest("more", &[cpu])),
            |w| _ = w.run(&[4], ALL),
            |w| w.load(5),
        ],
    },
    RuleTest {
        rule: "vm-overcommit",
        spoil: |w| {
            w.guest("web", &[ALL; 20]);
            w.guest("db", &[ALL; 20]);
            wait(w, 30);
        },
        fires: ["note", "40 vCPUs share 32 CPUs, and wait for 30%", "epyctop plan vm --vcpus 20 --memory 2G --count 2"],
        variants: &[
            (
                |w| shape(w).memory_bytes = Some(200 * GIB),
                ["warn", "20 vCPUs and 200 GiB, on 32 CPUs and 192 GiB", "epyctop plan vm --vcpus 20 --memory 200G"],
            ),
            (
                |w| {
                    wait(w, 0);
                    shape(w).memory_bytes = Some(191 * GIB);
                    w.events = vec![(SwapOuts, 80)];
                },
                ["note", "80 pages/s go to swap", "epyctop plan vm --vcpus 20 --memory 191G --count 2"],
            ),
            (
                |w| {
                    wait(w, 0);
                    w.actors[0].pages = vec![(0, 185 * 1024)];
                },
                ["note", "leave the host 5 GiB of its 192 GiB", "epyctop plan vm --vcpus 20 --memory 2G --count 2"],
            ),
        ],
        silent_when: &[
            |w| w.load(20),
            |w| {
                wait(w, 5);
                shape(w).memory_bytes = Some(191 * GIB);
            },
        ],
    },
    RuleTest {
        rule: "vm-no-hugepages",
        spoil: |w| {
            w.guest("web", &["0"]);
            shape(w).memory_bytes = Some(8 * GIB);
        },
        fires: ["note", "none of its 8 GiB is hugetlb", "epyctop plan vm --vcpus 1 --memory 8G --hugepages"],
        variants: &[],
        silent_when: &[
            |w| w.guest("db", &["1"]).guest.as_mut().unwrap().memory_bytes = Some(190 * GIB),
            |w| w.actors[0].is_huge = true,
            |w| w.load(5),
        ],
    },
    RuleTest {
        rule: "ksm",
        spoil: |w| {
            w.guest("web", &["0"]);
            w.tuning.ksm_sharing = Some(7000);
        },
        fires: ["note", "merged 7000 pages, while the pinned guest web", "echo 2 > /sys/kernel/mm/ksm/run"],
        variants: &[],
        silent_when: &[|w| w.actors.clear(), |w| w.actors[0].is_huge = true, |w| w.actors[0].threads[0].mask = ALL],
    },
];
