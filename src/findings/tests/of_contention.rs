//! Test cases for the rules on who suffers, and the order in which `why` gives them.

use super::RuleTest;
use super::test_host::{ALL, TestHost, TestProcess, TestThread};
use crate::collect::SourceError;
use crate::findings::{CheckReport, Explainer, Explanation, Probes, WhyTarget};
use crate::ids::Pid;
use crate::model::{CpuRunners, CpuUser, Figures, SwitchTotals};
use crate::sample::{CpuQuota, LimitCause};

const DB: &str = "/system.slice/db.service";
const BACKUP: &str = "/system.slice/backup.service";
const FIRST_L3: &str = "0-3,16-19";

fn share(process: &mut TestProcess, runs_pct: u64) {
    process.threads.iter_mut().for_each(|thread| (thread.runs_pct, thread.waits_pct) = (runs_pct, 100 - runs_pct));
}

/// A service on its L3 gets 40% of CPU 0, and an unpinned one the rest.
fn behind_a_neighbour(host: &mut TestHost) {
    host.run(&[0], FIRST_L3).cgroup = DB;
    host.run(&[0], ALL).cgroup = BACKUP;
    share(&mut host.procs[0], 40);
    (host.procs[1].threads[0].runs_pct, host.procs[1].threads[0].waits_pct) = (60, 0);
}

fn fill_the_host(host: &mut TestHost) {
    host.procs[0].threads[0].mask = ALL;
    host.run(&Vec::from_iter(1..32), ALL);
}

pub const RULE_TESTS: &[RuleTest] = &[
    RuleTest {
        rule: "cpu-contention",
        setup: behind_a_neighbour,
        fires: [
            "warn",
            "db.service waits for a CPU 60% of its time, behind backup.service, with 24 CPUs idle that it may not use",
            "epyctop pin unit:backup.service ccd:1-3",
        ],
        variants: &[
            (fill_the_host, ["warn", "and no CPU is idle", "systemctl set-property -- db.service CPUWeight=1000"]),
            (
                |h| {
                    fill_the_host(h);
                    h.procs[1].cgroup = "/";
                },
                ["warn", "behind db,", "epyctop pin 200 1-15,17-31"],
            ),
            (
                |h| (h.procs[0].threads[0].mask, h.procs[1].threads[0].mask) = ("0", "0,8"),
                ["warn", "backup.service", "epyctop pin unit:db.service ccd:1"],
            ),
            (|h| h.procs[0].has_low_weight = true, ["note", "60%", "epyctop pin unit:backup.service ccd:1-3"]),
            (|h| h.procs[0].is_niced = true, ["note", "60%", "epyctop pin unit:backup.service ccd:1-3"]),
            (
                |h| {
                    h.procs.clear();
                    h.run(&Vec::from_iter((0..32).chain(0..32)), ALL);
                },
                ["note", "50% of its time, behind its own threads", "epyctop why"],
            ),
        ],
        silent_when: &[
            |h| share(&mut h.procs[0], 80),
            |h| h.procs[1].threads[0].runs_pct = 10,
            |h| (h.procs[0].is_kernel_thread, h.procs[0].cgroup) = (true, "/"),
            |h| h.procs.iter_mut().for_each(|process| process.threads[0].mask = "0"),
            |h| h.quotas = vec![quota(600_000)],
        ],
    },
    RuleTest {
        rule: "io-stall",
        setup: |h| {
            let process = h.run(&[0], ALL);
            (process.cgroup, process.io_stall_pct, process.io_mib_per_second) = (DB, 80, 10);
        },
        fires: ["note", "db.service waits for a disk 80% of the time, and moves 10 MiB/s", "iostat -dxy 2 1"],
        variants: &[
            (
                |h| {
                    let process = h.run(&[1], ALL);
                    (process.cgroup, process.io_mib_per_second) = (BACKUP, 400);
                },
                ["note", "backup.service moves 400 MiB/s", "iostat -dxy 2 1"],
            ),
            (
                |h| h.procs[0].io_limit = Some("8:0 rbps=1000 wiops=5"),
                ["warn", "8:0 rbps=1000", "systemctl set-property -- db.service IOReadBandwidthMax= IOWriteIOPSMax="],
            ),
            (
                |h| (h.procs[0].io_limit, h.procs[0].cgroup) = (Some("8:0 rbps=1000"), "/batch"),
                ["warn", "Its io.max", "echo '8:0 rbps=max' > /sys/fs/cgroup/batch/io.max"],
            ),
        ],
        silent_when: &[|h| h.procs[0].io_stall_pct = 15, |h| h.procs[0].memory_stall_pct = 70],
    },
    RuleTest {
        rule: "one-sided-memory",
        setup: |h| h.run(&[0, 8, 9, 10], ALL).pages = vec![(0, 400)],
        fires: ["warn", "is on node 0. Its Local% is 25, and would be 100 there", "epyctop pin 100 node:0"],
        variants: &[
            (|h| h.procs[0].threads[1].cpu = 1, ["note", "Its Local% is 50", "epyctop pin 100 node:0"]),
            (
                |h| _ = h.run(&Vec::from_iter((1..8).chain(16..24)), ALL),
                ["warn", "runs on nodes 0-1", "numactl --interleave=0-1 COMMAND"],
            ),
        ],
        silent_when: &[
            |h| h.procs[0].pages = vec![(0, 200), (1, 200)],
            |h| h.procs[0].pages = vec![(1, 400)],
            |h| h.procs[0].pages = vec![(0, 60)],
            |h| h.procs[0].policy = "bind:0",
            |h| h.procs[0].threads[0].cpu = 11,
        ],
    },
];

/// On the service, and throttled for so long in each second.
fn quota(throttled_us: u64) -> CpuQuota {
    let (path, throttled_us) = (DB.into(), Some(throttled_us));
    CpuQuota {
        path,
        quota_us: 20_000,
        period_us: 100_000,
        periods: 10,
        throttled_periods: 10,
        throttled_us,
        ..CpuQuota::default()
    }
}

/// Of the first process's workload.
fn explain(host: &TestHost, switches: Option<SwitchTotals>) -> Explanation {
    let figures = host.figures();
    let probes = Probes { switches: switches.ok_or_else(|| SourceError::new("", None)), ..Probes::missing("") };
    let target = WhyTarget::of_workload(figures.workload_of(Pid(100)).unwrap());
    Explainer::new(&figures, &CheckReport::of(&figures)).explain(&target, &probes).unwrap()
}

fn causes(host: &TestHost) -> Vec<&'static str> {
    explain(host, None).causes.iter().map(|cause| cause.rule.id).collect()
}

/// In hundredths of a CPU, with `~` for an estimate.
fn time(why: &Explanation) -> [String; 2] {
    [why.time.waiting, why.time.throttled].map(|cpus| cpus.unwrap().times(100.0).with_decimals(0))
}

#[test]
fn measured_causes_come_by_their_time_and_before_the_others() {
    let mut host = TestHost::healthy();
    behind_a_neighbour(&mut host);
    host.procs[0].pages = vec![(1, 400)];
    host.limits[0].cause_bits = Some(LimitCause::Power.bit());
    host.procs[0].io_stall_pct = 30;
    assert_eq!(causes(&host), ["cpu-contention", "io-stall", "remote-memory", "power-limited"]);
    host.procs[0].io_stall_pct = 90;
    assert_eq!(causes(&host)[..2], ["io-stall", "cpu-contention"]);
}

#[test]
fn light_threads_behind_an_oversubscribed_neighbour_are_named_too() {
    let mut host = TestHost::healthy();
    let light = host.run(&[0, 1], "0-1");
    light.cgroup = DB;
    light.threads.iter_mut().for_each(|thread| (thread.runs_pct, thread.waits_pct) = (10, 20));
    let heavy = host.run(&[0, 0, 1, 1], "0-1");
    heavy.cgroup = BACKUP;
    share(heavy, 45);
    let why = explain(&host, None);
    assert!(why.causes[0].evidence.message.starts_with("db.service waits for a CPU 67% of its time, behind backup"));
}

#[test]
fn trouble_elsewhere_or_while_it_sleeps_is_no_cause() {
    let mut host = TestHost::healthy();
    host.run(&[0], ALL).cgroup = DB;
    host.run(&[8, 8], "8").pages = vec![(0, 400)];
    host.limits[1].cause_bits = Some(LimitCause::Power.bit());
    let why = explain(&host, None);
    assert!(why.causes.is_empty() && why.unexplained.is_empty());
    assert!(
        ["a CPU quota", "waiting for a CPU", "a disk", "power or heat"].iter().all(|it| why.not_causes.contains(it))
    );
    host.limits[0].cause_bits = Some(LimitCause::Power.bit());
    assert_eq!(causes(&host), ["power-limited"]);
    host.load(0);
    assert_eq!(causes(&host), [""; 0]);
}

/// The kernel's figures are those that a real one gave: a wait of 3.8, and 0.8 s throttled.
#[test]
fn four_threads_on_one_throttled_cpu_are_throttled_four_times_as_long() {
    let mut host = TestHost::healthy();
    let process = host.run(&[0; 4], "0");
    (process.cgroup, process.cpuset) = (DB, Some("0"));
    share(process, 5);
    host.quotas = vec![quota(800_000)];
    assert_eq!(time(&explain(&host, None)), ["~60", "~320"]);
    let preempted_ns = [(CpuUser::Subject, 620)].into();
    let totals = SwitchTotals {
        watched_ns: 1000,
        ran_ns: 400,
        beside_idle_ns: 3180,
        preempted_ns,
        switches: 99,
        ..Default::default()
    };
    assert_eq!(time(&explain(&host, Some(totals))), ["62", "318"]);
}

#[test]
fn a_few_lost_records_make_estimates_and_many_are_not_used() {
    let mut host = TestHost::healthy();
    behind_a_neighbour(&mut host);
    let with_losses = |lost_records| {
        let preempted_ns = [(CpuUser::Process(Pid(200)), 400), (CpuUser::ChildrenOf(Pid(7)), 200)].into();
        let totals = SwitchTotals {
            watched_ns: 1000,
            ran_ns: 400,
            preempted_ns,
            switches: 50,
            lost_records,
            ..Default::default()
        };
        let why = explain(&host, Some(totals));
        let first = &why.waited_behind.neighbours[0];
        assert_eq!(first.name.as_deref(), Some("backup.service"));
        (first.pct.round(), why.waited_behind.is_estimate, why.l3_moves_per_second.map(|moves| moves.estimated))
    };
    assert_eq!(
        [0, 10, 200].map(with_losses),
        [(67.0, false, Some(false)), (67.0, true, Some(true)), (100.0, true, None)]
    );
}

#[test]
fn a_neighbour_of_two_pinned_workloads_is_kept_off_both() {
    let mut host = TestHost::healthy();
    behind_a_neighbour(&mut host);
    let second = host.run(&[4], "4-7,20-23");
    share(second, 40);
    let on_its_cpu = TestThread { cpu: 4, ..host.procs[1].threads[0] };
    host.procs[1].threads.push(on_its_cpu);
    let findings = CheckReport::of(&host.figures()).findings;
    let remedies = Vec::from_iter(findings.iter().map(|finding| &finding.evidence.remedy.command));
    assert_eq!(remedies, ["epyctop pin unit:backup.service node:1"; 2]);
}

#[test]
fn a_workloads_own_ended_processes_are_no_neighbour() {
    let mut host = TestHost::healthy();
    (0..2).for_each(|_| host.run(&[0], ALL).cgroup = DB);
    host.procs.iter_mut().for_each(|process| share(process, 50));
    let before = host.figures().sample;
    host.seconds += 1;
    let during = host.figures().sample;
    host.seconds += 1;
    host.procs.pop();
    let figures = Figures::over([before, during, host.figures().sample]).unwrap();
    let neighbours = CpuRunners::of(&figures).on_same_cpus(&[&figures.processes[0]], 2.0);
    assert_eq!(Vec::from_iter(neighbours.iter().map(|it| (it.name.as_deref(), it.pct))), [(None, 100.0)]);
}
