//! Test cases for the rules on the placement of processes.

use super::RuleTest;
use super::test_host::{ALL, TestHost, in_a_guest, keep_busy};
use crate::ids::CpuId;
use crate::sample::CpusetLimit;
use crate::testing::cpus;

/// The first process gets CPUs 0-1 from its parent cgroup.
fn limit_by_parent(host: &mut TestHost, is_v1: bool) {
    let limit = |path: &str, list| CpusetLimit { path: path.into(), is_v1, cpus: cpus(list) };
    let process = &mut host.procs[0];
    (process.cpuset, process.cgroup) = (Some("0-1"), "/db.slice/pg.service");
    process.cpuset_limits =
        vec![limit("/db.slice", "0-1"), limit("/db.slice/pg.service", if is_v1 { "0-1" } else { ALL })];
}

pub const RULE_TESTS: &[RuleTest] = &[
    RuleTest {
        rule: "remote-memory",
        setup: |h| h.run(&[0, 1], "0-3").pages = vec![(0, 20), (1, 380)],
        fires: ["warn", "db 100 runs on node 0, but 95% of its own 400 MiB is on node 1", "epyctop pin 100 node:1"],
        variants: &[
            (|h| keep_busy(h, "8-15,24-31"), ["warn", "95%", "epyctop pin 100 node:0 --migrate"]),
            (|h| h.inventory.nohz_full = cpus("12-15,28-31"), ["warn", "95%", "epyctop pin 100 ccd:2"]),
            (
                |h| {
                    h.node_per_l3(12);
                    h.procs[0].pages = vec![(2, 400)];
                },
                ["note", "is on node 2", "epyctop pin 100 node:2"],
            ),
            (|h| h.procs[0].cpuset = Some("0-3"), ["warn", "95%", "epyctop pin 100 0-3 --migrate"]),
            (|h| h.procs[0].pages[0].1 = 300, ["warn", "56%", "epyctop pin 100 node:1 --migrate"]),
            (
                |h| h.inventory.cpus.iter_mut().for_each(|cpu| cpu.package.as_mut().unwrap().leader = CpuId(0)),
                ["note", "95%", "epyctop pin 100 node:1"],
            ),
        ],
        silent_when: &[
            |h| h.procs[0].policy = "interleave:0-1",
            |h| {
                h.node_per_l3(11);
                h.procs[0].pages = vec![(2, 400)];
            },
            |h| h.procs[0].pages = vec![(2, 400)],
            |h| h.inventory.nodes[0].has_memory = false,
            |h| h.procs[0].guest = Some(Default::default()),
            |h| h.procs[0].pages = vec![(1, 63)],
            |h| h.procs[0].pages = vec![(0, 200), (1, 200)],
            |h| h.procs[0].threads[1].cpu = 8,
            |h| h.load(40),
        ],
    },
    RuleTest {
        rule: "single-cpu-binding",
        setup: |h| _ = h.run(&[1, 1, 1, 1], "1"),
        fires: ["warn", "db 100 has 4 busy threads bound to CPU 1, so each gets 25%", "epyctop pin 100 ccd:0"],
        variants: &[
            (
                |h| (h.procs[0].threads[3].cpu, h.procs[0].threads[3].mask) = (9, "9"),
                ["warn", "3 busy", "for tid in 100 101 102; do epyctop pin 100 ccd:0 --tid $tid; done"],
            ),
            (|h| keep_busy(h, "0,2-3,16-19"), ["warn", "4 busy", "epyctop pin 100 ccd:1"]),
        ],
        silent_when: &[
            |h| h.procs[0].threads.iter_mut().zip(["0", "1", "2", "3"]).for_each(|(thread, mask)| thread.mask = mask),
            |h| h.procs[0].is_kernel_thread = true,
            |h| h.procs[0].cpuset = Some("1"),
            |h| h.load(20),
        ],
    },
    RuleTest {
        rule: "oversubscribed-cpus",
        setup: |h| _ = h.run(&[0, 0, 1, 1, 1], "0-1"),
        fires: ["warn", "5 busy threads of db 100 compete for CPUs 0-1", "epyctop pin 100 ccd:0"],
        variants: &[
            (
                |h| _ = h.run(&[0, 0, 0, 1], "0-1"),
                ["warn", "9 busy threads of db 100 and db 200", "epyctop pin 100 ccd:0 && epyctop pin 200 ccd:1"],
            ),
            (
                |h| {
                    h.run(&[0, 0, 0, 0, 1, 1, 1, 1], "0-1");
                    h.procs.iter_mut().for_each(|it| (it.cpuset, it.cgroup) = (Some("0-1"), "/jobs"));
                    h.procs[1].cgroup = "/other";
                },
                [
                    "warn",
                    "of cgroup /other and cgroup /jobs compete for CPUs 0-1 at 100% load, with 30 other CPUs idle. They \
                     wait 75% and 60% of their time",
                    "echo 0-3,16-19 > /sys/fs/cgroup/other/cpuset.cpus && \
                     echo 4-7,20-23 > /sys/fs/cgroup/jobs/cpuset.cpus && epyctop pin cgroup:/jobs ccd:1",
                ],
            ),
            (
                |h| (h.procs[0].cpuset, h.procs[0].cgroup) = (Some("0-1"), "/jobs/a b"),
                ["note", "The cpuset allows no more", "echo 0-3,16-19 > '/sys/fs/cgroup/jobs/a b/cpuset.cpus'"],
            ),
            (
                |h| limit_by_parent(h, false),
                ["note", "cpuset", "systemctl set-property -- db.slice AllowedCPUs=0-3,16-19"],
            ),
            (
                |h| limit_by_parent(h, true),
                [
                    "note",
                    "cpuset",
                    "echo 0-3,16-19 > /sys/fs/cgroup/cpuset/db.slice/cpuset.cpus && \
                     echo 0-3,16-19 > /sys/fs/cgroup/cpuset/db.slice/pg.service/cpuset.cpus",
                ],
            ),
        ],
        silent_when: &[
            |h| keep_busy(h, "2-29"),
            |h| h.inventory.nohz_full = cpus("2-31"),
            |h| h.inventory.partitioned = cpus("2-31"),
            |h| h.load(30),
            |h| h.procs[0].threads.iter_mut().for_each(|thread| (thread.cpu, thread.mask) = (0, "0")),
            |h| h.procs[0].threads.iter_mut().for_each(|thread| thread.mask = ALL),
        ],
    },
    RuleTest {
        rule: "smt-contention",
        setup: |h| _ = h.run(&[2, 18], ALL),
        fires: ["note", "core 2 are 100% busy, with 7 cores idle on node 0", "epyctop pin 100 node:0 --spread"],
        variants: &[],
        silent_when: &[
            |h| h.inventory.online = cpus("0-15"),
            |h| keep_busy(h, "0-1,3-7"),
            |h| h.procs[0].guest = Some(Default::default()),
            in_a_guest,
        ],
    },
];
