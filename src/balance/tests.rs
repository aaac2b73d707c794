//! Proposals for the rules' test host: two nodes of two L3s, each with four cores.

use std::collections::BTreeSet;

use super::*;
use crate::change::{PinRequest, find_target};
use crate::findings::tests::test_host::{ALL, GIB, TestHost, TestProcess};
use crate::ids::Pid;
use crate::model::{Figures, PeakDemands};
use crate::sample::CpusetLimit;
use crate::testing::cpus;

const CCD: [&str; 4] = ["0-3,16-19", "4-7,20-23", "8-11,24-27", "12-15,28-31"];

/// A free service with a busy thread on each of these CPUs, and a GiB on one node.
fn service<'a>(host: &'a mut TestHost, name: &str, on: &[u32], node: u32) -> &'a mut TestProcess {
    let process = host.run(on, ALL);
    process.cgroup = format!("/system.slice/{name}.service").leak();
    process.pages = vec![(node, 1024)];
    process
}

fn confine<'a>(process: &'a mut TestProcess, mask: &'static str) -> &'a mut TestProcess {
    process.threads.iter_mut().for_each(|thread| thread.mask = mask);
    process
}

fn present_peaks() -> Peaks {
    Peaks { demands: PeakDemands::default(), source: PeakSource::Watch(3.0) }
}

fn named(figures: &Figures, targets: &[&str]) -> Result<BalanceRequest, String> {
    let cgroups = |pid| Vec::from_iter(figures.sample.process(pid).and_then(|it| Some(it.cgroup()?.path.to_string())));
    let targets = Vec::from_iter(targets.iter().map(|target| find_target(target, figures, &cgroups).unwrap()));
    Ok(BalanceRequest {
        named: named_workloads(&targets, figures, &present_peaks(), None).map_err(|error| error.to_string())?,
        ..BalanceRequest::default()
    })
}

fn proposal(host: &TestHost, targets: &[&str]) -> Proposal {
    let figures = host.figures();
    propose(&figures, &present_peaks(), &named(&figures, targets).unwrap())
}

/// By name: where each goes if it changes, and the reason that it is given.
fn lines(proposal: &Proposal, host: &TestHost) -> Vec<String> {
    let figures = host.figures();
    let line = |it: &ProposedWorkload| {
        let place = it.pin.as_ref().map(|pin| format!(" {}", figures.topology().describe(&pin.cpus)));
        let reason = it.reason.as_ref().map(|reason| format!(" ({reason})"));
        format!("{}{}{}", it.name.trim_end_matches(".service"), place.unwrap_or_default(), reason.unwrap_or_default())
    };
    BTreeSet::from_iter(proposal.workloads.iter().map(line)).into_iter().collect()
}

fn outcome(host: &TestHost, targets: &[&str]) -> Vec<String> {
    lines(&proposal(host, targets), host)
}

fn apply(proposal: &Proposal, host: &mut TestHost) {
    for PinRequest { processes, cpus, migrate, .. } in proposal.workloads.iter().filter_map(|it| it.pin.as_ref()) {
        let (process, list) = (&mut host.procs[processes[0].pid.0 as usize / 100 - 1], &*cpus.to_string().leak());
        confine(process, list).balanced = Some(list);
        process
            .threads
            .iter_mut()
            .zip(cpus.iter().collect::<Vec<_>>().iter().cycle())
            .for_each(|(it, cpu)| it.cpu = cpu.0);
        if *migrate {
            process.pages = vec![(cpus.first().unwrap().0 / 8, 1024)];
        }
    }
}

fn three_services() -> TestHost {
    let mut host = TestHost::healthy();
    service(&mut host, "db", &[0, 1, 2], 1);
    service(&mut host, "api", &[8], 0);
    service(&mut host, "web", &[9], 1);
    host
}

#[test]
fn each_gets_twice_its_peak_in_l3s_of_its_own_and_a_second_proposal_changes_nothing() {
    let mut host = three_services();
    let first = proposal(&host, &[]);
    assert_eq!(lines(&first, &host), ["api CCD 0", "db socket 1", "web CCD 1"]);
    let moved = Vec::from_iter(first.workloads.iter().map(|it| (it.peak_cpus, it.bytes_to_move.unwrap())));
    assert_eq!(moved, [(3.0, 0), (1.0, 0), (1.0, GIB)]);
    let figures = [first.before, first.after].map(|it| (it.shared_l3s, it.local_pct.unwrap().value.round()));
    assert_eq!(figures, [(4, 33.0), (0, 100.0)]);
    assert_eq!(proposal(&host, &first.targets()), first);

    apply(&first, &mut host);
    assert!(!proposal(&host, &[]).has_changes() && !proposal(&host, &["unit:web"]).has_changes());
}

#[test]
fn a_peak_of_the_past_sizes_a_workload_that_is_idle_now() {
    let (mut host, mut peaks) = (three_services(), present_peaks());
    peaks.demands.add(&host.figures());
    host.load(0);
    assert_eq!(outcome(&host, &[]), [""; 0]);
    let proposal = propose(&host.figures(), &peaks, &BalanceRequest::default());
    assert_eq!(lines(&proposal, &host), ["api CCD 0", "db socket 1", "web CCD 1"]);
}

#[test]
fn waiting_threads_count_towards_the_size() {
    let mut host = TestHost::healthy();
    service(&mut host, "db", &[0, 0, 0], 0);
    assert_eq!(outcome(&host, &[]), ["db socket 0"]);
}

#[test]
fn what_someone_has_placed_stays_unless_it_is_named_and_others_keep_off_its_l3() {
    let mut host = TestHost::healthy();
    confine(service(&mut host, "pinned", &[0], 0), "0-1");
    service(&mut host, "web", &[9], 0);
    assert_eq!(outcome(&host, &[]), ["pinned (its affinity mask places it)", "web CCD 1"]);
    assert_eq!(outcome(&host, &["unit:pinned"]), ["pinned CCD 0"]);

    // A later pin has replaced what balance gave it.
    host.procs[0].balanced = Some(CCD[3]);
    assert_eq!(outcome(&host, &[])[0], "pinned (its affinity mask places it)");
    host.procs[1].policy = "interleave:0-1";
    assert_eq!(outcome(&host, &[])[1], "web (its memory policy places it)");
}

#[test]
fn threads_that_are_pinned_one_by_one_are_somebodys_choice() {
    let mut host = TestHost::healthy();
    service(&mut host, "dpdk", &[0, 1], 0).threads[1].mask = "1";
    assert_eq!(outcome(&host, &[]), ["dpdk (its affinity mask places it)"]);
}

#[test]
fn the_l3_of_an_idle_pinned_service_is_used_last() {
    let mut host = TestHost::healthy();
    confine(service(&mut host, "night", &[0], 0), CCD[0]).threads[0].runs_pct = 0;
    service(&mut host, "a", &[9], 0);
    assert_eq!(outcome(&host, &[]), ["a CCD 1"]);
    service(&mut host, "b", &[10, 11, 12], 1);
    service(&mut host, "c", &[13, 14], 0);
    assert_eq!(outcome(&host, &[]), ["a CCD 1", "b socket 1", "c CCD 0"]);
}

#[test]
fn only_persist_lets_a_named_unit_leave_its_cpuset() {
    let mut host = TestHost::healthy();
    let process = confine(service(&mut host, "db", &[0, 1], 0), "0-1");
    process.cpuset = Some("0-1");
    process.cpuset_limits = vec![CpusetLimit { path: process.cgroup.into(), is_v1: false, cpus: cpus("0-1") }];
    assert_eq!(outcome(&host, &[]), ["db (AllowedCPUs= places it)"]);
    assert_eq!(outcome(&host, &["unit:db"]), ["db (its cpuset has too few cores)"]);
    service(&mut host, "x", &[9], 1).cgroup = "/docker/0123456789abcdef";
    let figures = host.figures();
    let request = BalanceRequest { persist: true, ..named(&figures, &["unit:db", "container:0123"]).unwrap() };
    let [unit, container] = &propose(&figures, &present_peaks(), &request).workloads[..] else { panic!() };
    assert_eq!([unit, container].map(|it| it.pin.as_ref().unwrap().persist), [true, false]);
    assert_eq!((&unit.after, &unit.lasting_advice), (&cpus(CCD[0]), &None));
    assert!(
        container.lasting_advice.as_ref().unwrap().ends_with("docker update --cpuset-cpus 8-11,24-27 0123456789ab")
    );
}

#[test]
fn what_needs_more_than_a_node_stays_free_and_so_do_all_on_a_full_host() {
    let mut host = TestHost::healthy();
    service(&mut host, "big", &[0, 1, 2, 3, 4], 0);
    service(&mut host, "fat", &[5], 0).pages = vec![(0, 40_000), (1, 40_000)];
    service(&mut host, "web", &[9], 1);
    let free = ["big (it needs 10 cores, more than a node)", "fat (it needs more memory than a node)"];
    assert_eq!(outcome(&host, &[]), [free[0], free[1], "web CCD 2"]);
    service(&mut host, "x", &[10, 11, 12], 1);
    service(&mut host, "y", &[13, 14], 1);
    assert_eq!(outcome(&host, &[])[2..], ["web", "x", "y"].map(|it| format!("{it} (the host is too full for a gain)")));
}

#[test]
fn small_workloads_share_a_pool_once_the_l3s_run_out_and_stay_there() {
    let mut host = three_services();
    service(&mut host, "cron", &[10], 0);
    let first = proposal(&host, &[]);
    assert_eq!((first.after.shared_l3s, first.workloads.iter().filter(|it| it.pin.is_some()).count()), (1, 4));
    assert_eq!(first.workloads[0].after, &cpus(CCD[2]) | &cpus(CCD[3]));
    apply(&first, &mut host);
    for targets in [&[][..], &["unit:cron"], &["unit:api"], &["unit:web"]] {
        assert!(!proposal(&host, targets).has_changes(), "{targets:?}");
    }
}

#[test]
fn pages_go_only_where_they_fit_and_a_guests_fixed_pages_draw_it() {
    let mut host = three_services();
    host.memory[0].free_bytes = Some(2 * GIB);
    assert_eq!(
        outcome(&host, &[]).iter().filter(|line| line.contains("no node has the L3s and the memory")).count(),
        1
    );

    let mut host = TestHost::healthy();
    let guest = host.guest("gpu", &[ALL]);
    guest.pages = vec![(1, 2048)];
    guest.guest.as_mut().unwrap().devices = vec!["0000:c1:00.0".into()];
    assert_eq!(outcome(&host, &[]), ["guest gpu CCD 2"]);
    host.procs[0].pages = vec![(0, 1024), (1, 1024)];
    assert_eq!(outcome(&host, &[]), ["guest gpu (its pages are on several nodes, and cannot move)"]);
}

#[test]
fn reserved_and_exclusive_cpus_and_those_outside_the_selector_are_not_given_out() {
    let mut host = TestHost::healthy();
    host.inventory.exclusive = cpus(CCD[0]);
    let process = confine(service(&mut host, "web", &[9], 0), "4-15,20-31");
    process.cpuset = Some("4-15,20-31");
    assert_eq!(outcome(&host, &[]), ["web CCD 1"]);
    let within = |list| BalanceRequest { cpus: Some(cpus(list)), ..BalanceRequest::default() };
    let on = |list| lines(&propose(&host.figures(), &present_peaks(), &within(list)), &host);
    assert_eq!([on("12-14"), on("12")], [["web 12-14"], ["web (--cpus has too few cores in a node)"]]);
}

#[test]
fn an_earlier_placement_is_widened_or_freed_when_the_load_grows() {
    let grown = |threads: &[u32]| {
        let mut host = TestHost::healthy();
        confine(service(&mut host, "db", threads, 0), CCD[0]).balanced = Some(CCD[0]);
        let proposal = proposal(&host, &[]);
        (lines(&proposal, &host).remove(0), proposal.workloads[0].is_safe)
    };
    assert_eq!(grown(&[0, 1]), ("db (it is placed well)".into(), false));
    assert_eq!(grown(&[0, 1, 2]), ("db socket 0".into(), true));
    assert_eq!(grown(&[0, 1, 2, 3, 16]), ("db all (it needs 10 cores, more than a node)".into(), true));
}

#[test]
fn the_cpus_that_a_selector_left_out_stay_out_until_another_is_given() {
    let mut host = TestHost::healthy();
    let process = confine(service(&mut host, "db", &[0, 1, 2, 3, 16], 0), CCD[0]);
    (process.balanced, process.withheld) = (Some(CCD[0]), cpus("12-15,28-31"));
    let figures = host.figures();
    let pin_for = |list: Option<&str>| {
        let request = BalanceRequest { cpus: list.map(cpus), ..BalanceRequest::default() };
        let pin = propose(&figures, &present_peaks(), &request).workloads.remove(0).pin.unwrap();
        [pin.cpus, pin.withheld].map(|cpus| cpus.to_string())
    };
    assert_eq!(pin_for(None), ["0-11,16-27", "12-15,28-31"]);
    assert_eq!(pin_for(Some("0-14,16-30")), ["0-14,16-30", "15,31"]);
    let remedy = widen(&figures, named(&figures, &["unit:db"]).unwrap().named).into_values();
    assert_eq!(Vec::from_iter(remedy.map(|pin| pin.cpus.to_string())), ["0-11,16-27"]);
}

#[test]
fn a_slice_does_not_name_a_workload_that_someone_has_placed() {
    let mut host = TestHost::healthy();
    confine(service(&mut host, "pinned", &[0], 0), CCD[0]);
    service(&mut host, "web", &[9], 0);
    assert_eq!(outcome(&host, &["unit:system.slice"]), ["web CCD 1"]);
}

#[test]
fn a_slice_names_its_busy_workloads_and_a_part_of_one_is_refused() {
    let mut host = three_services();
    host.procs[1].threads[0].runs_pct = 0;
    service(&mut host, "db", &[3], 1).name = Some("helper");
    assert_eq!(outcome(&host, &["unit:system.slice"]), ["db socket 1", "web CCD 0"]);
    let error = named(&host.figures(), &["name:helper"]).unwrap_err();
    assert!(error.starts_with("name:helper is only a part of db.service") && error.contains("give unit:db.service"));
}

#[test]
fn the_process_that_asks_makes_no_workload_busy() {
    let host = three_services();
    let request = BalanceRequest { own_pid: Some(Pid(200)), ..BalanceRequest::default() };
    assert_eq!(lines(&propose(&host.figures(), &present_peaks(), &request), &host), ["db socket 1", "web CCD 0"]);
}
