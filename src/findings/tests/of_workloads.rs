//! Test cases for the rules on units, containers and jobs.

use super::RuleTest;
use super::test_host::{ALL, TestHost};
use crate::sample::CpuQuota;

const UNIT: &str = "/system.slice/db.service";
const FIRST_L3: &str = "0-3,16-19";

/// A fifth of a CPU, used up in nine of ten periods.
fn quota_at(path: &str) -> CpuQuota {
    let path = path.into();
    CpuQuota { path, quota_us: 20_000, period_us: 100_000, periods: 10, throttled_periods: 9, ..CpuQuota::default() }
}

fn move_with_quota(host: &mut TestHost, cgroup: &'static str) {
    (host.procs[0].cgroup, host.quotas) = (cgroup, vec![quota_at(cgroup)]);
}

fn in_a_slurm_job(host: &mut TestHost, cpuset: &'static str) {
    for process in &mut host.procs {
        (process.cgroup, process.cpuset) = ("/slurm/uid_1/job_4711/step_0", Some(cpuset));
    }
}

fn place(host: &mut TestHost, process: usize, cpu: u32, mask: &'static str) {
    let thread = &mut host.procs[process].threads[0];
    (thread.cpu, thread.mask) = (cpu, mask);
}

fn on_cores_of_their_own(host: &mut TestHost) {
    place(host, 0, 0, "0");
    place(host, 1, 1, "1");
}

pub const RULE_TESTS: &[RuleTest] = &[
    RuleTest {
        rule: "cgroup-throttled",
        setup: |h| {
            h.run(&[0, 1], ALL);
            h.load(10);
            move_with_quota(h, UNIT);
        },
        fires: [
            "warn",
            "db.service was throttled in 27 of 30 periods, by its quota of 20%",
            "systemctl set-property -- db.service CPUQuota=300%",
        ],
        variants: &[
            (
                |h| h.quotas = vec![quota_at("/system.slice")],
                ["warn", "by the quota of /system.slice", "systemctl set-property -- system.slice CPUQuota=300%"],
            ),
            (
                |h| move_with_quota(h, "/batch"),
                ["warn", "cgroup /batch", "echo 300000 100000 > /sys/fs/cgroup/batch/cpu.max"],
            ),
            (
                |h| {
                    move_with_quota(h, "/batch");
                    h.quotas[0].is_v1 = true;
                },
                ["warn", "cgroup /batch", "echo 300000 > /sys/fs/cgroup/cpu/batch/cpu.cfs_quota_us"],
            ),
            (
                |h| move_with_quota(h, "/docker/0123456789abcdef"),
                ["warn", "container 0123456789ab", "docker update --cpus 3 0123456789ab"],
            ),
        ],
        silent_when: &[
            |h| h.quotas[0].throttled_periods = 2,
            |h| (h.quotas[0].periods, h.quotas[0].throttled_periods) = (0, 0),
            |h| h.quotas[0].period_us = 1000,
        ],
    },
    RuleTest {
        rule: "outgrown-placement",
        setup: |h| {
            let process = h.run(&[0, 0, 1], FIRST_L3);
            (process.cgroup, process.balanced) = (UNIT, Some(FIRST_L3));
        },
        fires: [
            "warn",
            "db.service runs on 2.0 CPUs and waits for 1.0 more, in the 8 CPUs that balance gave it",
            "epyctop check unit:db.service --only outgrown-placement --fix",
        ],
        variants: &[
            (
                |h| _ = h.run(&[4], "4"),
                ["warn", "better left free", "epyctop check unit:db.service --only outgrown-placement --fix"],
            ),
            (
                |h| h.procs[0].cgroup = "/",
                ["warn", "room to grow on 0-7,16-23", "epyctop check 100 --only outgrown-placement --fix"],
            ),
        ],
        silent_when: &[
            |h| h.load(100),
            |h| h.procs[0].balanced = None,
            |h| h.procs[0].balanced = Some("4-7,20-23"),
            |h| h.procs[0].threads.truncate(2),
        ],
    },
    RuleTest {
        rule: "rank-overlap",
        setup: |h| (0..2).for_each(|rank| h.run(&[rank], FIRST_L3).rank = Some(rank)),
        fires: ["warn", "share the L3 of CCX 0, with 3 other L3s empty", "epyctop pin mpi:99 node:0 --per ccx"],
        variants: &[
            (
                |h| in_a_slurm_job(h, "0-7,16-23"),
                ["warn", "Ranks 0-1 of job 4711", "epyctop pin job:4711 node:0 --per ccx"],
            ),
            (on_cores_of_their_own, ["note", "share the L3 of CCX 0", "epyctop pin mpi:99 node:0 --per ccx"]),
        ],
        silent_when: &[
            |h| place(h, 1, 4, "4-7,20-23"),
            |h| {
                on_cores_of_their_own(h);
                h.load(10);
            },
            |h| (0..2).for_each(|rank| place(h, rank, rank as u32, ALL)),
            |h| in_a_slurm_job(h, FIRST_L3),
            |h| _ = h.run(&[4, 8, 12], ALL),
        ],
    },
    RuleTest {
        rule: "shared-l3",
        setup: |h| {
            h.run(&[0, 1], FIRST_L3).cgroup = UNIT;
            h.run(&[2], FIRST_L3).cgroup = "/system.slice/web.service";
        },
        fires: ["note", "db.service, web.service share the L3 of CCX 0", "epyctop pin unit:web.service ccd:1"],
        variants: &[],
        silent_when: &[
            |h| h.procs[1].cgroup = UNIT,
            |h| h.procs.iter_mut().for_each(|process| process.balanced = Some(FIRST_L3)),
            |h| place(h, 1, 2, ALL),
            |h| place(h, 1, 2, "0-7"),
            |h| h.procs[1].threads[0].runs_pct = 5,
            |h| _ = h.run(&[4, 8, 12], ALL),
        ],
    },
    RuleTest {
        rule: "remote-memory",
        setup: |h| {
            for cpu in 0..3 {
                let backend = h.run(&[cpu], "0-7");
                (backend.cgroup, backend.pages) = (UNIT, vec![(1, 100)]);
            }
        },
        fires: [
            "warn",
            "db.service runs on node 0, but 100% of its own 300 MiB is on node 1",
            "epyctop pin unit:db.service node:1",
        ],
        variants: &[(
            |h| h.procs.iter_mut().for_each(|backend| backend.pages = vec![(1, 30)]),
            ["warn", "its own 90 MiB", "epyctop pin unit:db.service node:1"],
        )],
        silent_when: &[|h| h.procs.iter_mut().for_each(|backend| backend.pages = vec![(0, 100)])],
    },
];
