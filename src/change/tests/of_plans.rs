//! Plans, warnings and suggestions, on the small machine: four CCDs of four cores, and a node for each socket.

use std::sync::Arc;

use crate::change::*;
use crate::ids::{CpuId, NodeId, Pid, ProcessId, Tid};
use crate::model::Figures;
use crate::sample::{
    Cgroup, CgroupOwner, CpuSample, Host, NodeMemory, NodePages, Pages, Placement, Process, ProcessDetail, Sample,
    Thread, Ticks, Workload,
};
use crate::testing::{Sketch, cpus};

const MIB: u64 = 1 << 20;

/// A process whose busy threads have run for a second, each on one CPU of `runs_on`. Its pages are on node 1.
#[derive(Clone)]
struct TestProcess {
    pid: u32,
    parent: u32,
    runs_on: &'static [u32],
    allowed: &'static str,
    cpuset: &'static str,
    own_mib: u64,
    shared_mib: u64,
    policy: &'static str,
}

const DATABASE: TestProcess = TestProcess {
    pid: 100,
    parent: 0,
    runs_on: &[0, 1, 2],
    allowed: "0-31",
    cpuset: "0-31",
    own_mib: 400,
    shared_mib: 0,
    policy: "default",
};

fn id(pid: u32) -> ProcessId {
    ProcessId { pid: Pid(pid), started: 0 }
}

fn figures(processes: &[TestProcess]) -> Figures {
    let extra = &[("sys/devices/system/cpu/isolated", "15,31")];
    let blank = Sample::blank(
        Arc::new(Host { numa_balancing: true, ..Host::default() }),
        Arc::new(Sketch { extra, ..Sketch::default() }.topology()),
    );
    let sample = |second: u64| {
        let process = |process: &TestProcess| {
            let allowed = Some(cpus(process.allowed));
            let thread = |(tid, &cpu)| Thread {
                tid: Tid(tid),
                cpu: CpuId(cpu),
                cpu_ms: second * 1000,
                allowed: allowed.clone(),
                ..Thread::default()
            };
            let threads: Vec<Thread> = (process.pid..).zip(process.runs_on).map(thread).collect();
            let pages = NodePages {
                private: process.own_mib * MIB,
                own: process.own_mib * MIB,
                shared: process.shared_mib * MIB,
                ..NodePages::default()
            };
            let placement = Placement {
                nodes: [(NodeId(1), pages)].into(),
                policy: Some(process.policy.into()),
                ..Placement::default()
            };
            let cgroup = Some(Cgroup { path: "/".into(), cpus: Some(cpus(process.cpuset)), limits: Vec::new() });
            Arc::new(Process {
                id: id(process.pid),
                parent: Pid(process.parent),
                name: "db".into(),
                cpu_ms: second * 1000 * threads.len() as u64,
                thread_count: threads.len() as u32,
                detail: Some(Arc::new(ProcessDetail { threads, cgroup, ..ProcessDetail::default() })),
                pages: Some(Arc::new(Pages::Located(placement))),
                ..Process::default()
            })
        };
        let cpu = |cpu: CpuId| {
            let busy = second * 100 * u64::from(processes.iter().any(|process| process.runs_on.contains(&cpu.0)));
            CpuSample { cpu, ticks: Some(Ticks { busy, idle: second * 100 - busy }), ..CpuSample::default() }
        };
        let memory = |node| NodeMemory {
            node: NodeId(node),
            total_bytes: 3200 * MIB,
            free_bytes: Some(600 * MIB),
            inactive_file_bytes: 100 * MIB,
            ..NodeMemory::default()
        };
        let (at_ns, cpus) = (second * 1_000_000_000, blank.topology.online().iter().map(cpu).collect());
        Arc::new(Sample {
            at_ns,
            scanned_ns: at_ns,
            cpus,
            memory: [0, 1].map(memory).into(),
            processes: processes.iter().map(process).collect(),
            ..blank.clone()
        })
    };
    Figures::between(Some(&sample(0)), &sample(1))
}

fn to(list: &str) -> PinRequest {
    PinRequest { processes: vec![id(100)], cpus: cpus(list), ..PinRequest::default() }
}

fn migrating(list: &str) -> PinRequest {
    PinRequest { migrate: true, ..to(list) }
}

fn warnings(request: &PinRequest, processes: &[TestProcess]) -> Vec<String> {
    let figures = figures(processes);
    PinPlan::make(request, &figures)
        .warnings(&figures, OptionStyle::Flags)
        .into_iter()
        .map(|warnings| warnings.message)
        .collect()
}

#[test]
fn a_sound_plan_gets_no_warning() {
    assert_eq!(warnings(&to("8-11"), &[DATABASE]), [""; 0]);
    assert_eq!(warnings(&migrating("0-3"), &[DATABASE]), [""; 0]);
}

#[test]
fn the_three_ways_that_binding_goes_wrong_are_each_named() {
    assert_eq!(warnings(&to("0-3"), &[DATABASE]), ["400 MiB of its memory would be left remote; add --migrate"]);
    assert_eq!(warnings(&to("8"), &[DATABASE]), ["3 busy threads would take turns on one CPU; choose its whole CCX"]);
    assert_eq!(warnings(&to("8-9"), &[DATABASE]), ["3 busy threads would queue on 2 CPUs; choose more CPUs"]);
}

#[test]
fn a_pin_that_the_units_cpuset_narrows_names_the_flag_that_widens_it() {
    let unit = Workload::from(&CgroupOwner::of("/system.slice/db.service").unwrap());
    let request = PinRequest { workload: Some(Arc::new(unit)), ..to("8-11") };
    let expected = [
        "its cpuset allows only 8, so CPU 9-11 will be left out; add --persist, which replaces the unit's AllowedCPUs",
        "3 busy threads would take turns on one CPU",
    ];
    assert_eq!(warnings(&request, &[TestProcess { allowed: "8", cpuset: "8", ..DATABASE }])[..2], expected);
}

#[test]
fn isolated_cpus_cpusets_and_pinned_neighbours_are_named() {
    assert_eq!(
        warnings(&to("12-15"), &[DATABASE]),
        ["CPU 15 is isolated: the scheduler will not balance threads there"]
    );
    let confined = TestProcess { allowed: "0-10", cpuset: "0-10", ..DATABASE };
    assert_eq!(warnings(&to("8-11"), &[confined]), ["its cpuset allows only 0-10, so CPU 11 will be left out"]);
    let neighbour = |allowed| [DATABASE, TestProcess { pid: 200, runs_on: &[9], allowed, ..DATABASE }];
    assert_eq!(warnings(&to("8-11"), &neighbour("9")), ["db 200 is pinned and busy on CPU 9"]);
    assert_eq!(warnings(&to("8-11"), &neighbour("0-31")), [""; 0]);
}

#[test]
fn what_would_undo_a_move_is_named() {
    let bound = TestProcess { policy: "bind=static:1", ..DATABASE };
    assert!(
        warnings(&migrating("0-3"), std::slice::from_ref(&bound))[0]
            .starts_with("its policy bind=static:1 will put new pages on node 1")
    );
    assert_eq!(warnings(&migrating("8-11"), &[bound]), [""; 0]);
    assert!(
        warnings(&PinRequest { thread: Some(Tid(101)), ..migrating("0-3") }, &[DATABASE])[0]
            .starts_with("NUMA balancing")
    );
}

#[test]
fn a_tree_around_shared_memory_is_proposed_whole_and_its_buffer_counted_once() {
    let parent = TestProcess { shared_mib: 390, runs_on: &[0], ..DATABASE };
    let tree = [
        parent.clone(),
        TestProcess { pid: 200, parent: 100, ..parent.clone() },
        TestProcess { pid: 300, parent: 200, ..parent },
    ];
    assert_eq!(
        warnings(&to("0-3"), &tree),
        ["400 MiB of its memory would be left remote; add --migrate --children --shared"]
    );
    assert_eq!(
        warnings(&migrating("0-3"), &tree),
        ["390 MiB is shared with other processes and would stay; add --children --shared"]
    );
    assert!(
        warnings(&PinRequest { processes: vec![id(300)], ..migrating("0-3") }, &tree)[0].contains("pin its parent 200")
    );

    let whole = PinRequest { children: true, shared: true, ..migrating("0-3") };
    let plan = PinPlan::make(&whole, &figures(&tree));
    assert_eq!((plan.members.len(), plan.bytes.unwrap().to_move(true), plan.refusal), (3, 420 * MIB, None));
    assert_eq!(warnings(&whole, &tree), [""; 0]);
}

#[test]
fn a_move_that_would_not_fit_and_pid_1_are_refused() {
    let refusal = |request: &PinRequest, process| PinPlan::make(request, &figures(&[process])).refusal;
    assert_eq!(refusal(&migrating("0-3"), TestProcess { own_mib: 600, ..DATABASE }), None);
    assert!(
        refusal(&migrating("0-3"), TestProcess { own_mib: 601, ..DATABASE })
            .unwrap()
            .starts_with("601 MiB would not fit: node 0 has 600 MiB")
    );
    let init = PinRequest { processes: vec![id(1)], ..to("0-3") };
    assert!(refusal(&init, TestProcess { pid: 1, ..DATABASE }).unwrap().ends_with("--force"));
    assert_eq!(refusal(&PinRequest { force: true, ..init }, TestProcess { pid: 1, ..DATABASE }), None);
}

#[test]
fn spreading_takes_the_ccxs_in_turn_and_siblings_last() {
    let crowd = TestProcess { runs_on: &[0; 7], ..DATABASE };
    let plan = PinPlan::make(&PinRequest { spread: true, ..to("0-1,4-5,16,20") }, &figures(&[crowd]));
    assert_eq!(
        plan.spread.values().map(|cpu| cpu.0).collect::<Vec<_>>(),
        [0, 4, 1, 5, 16, 20],
        "the seventh keeps all six"
    );
    let beside = [DATABASE, TestProcess { pid: 200, runs_on: &[16], allowed: "16", ..DATABASE }];
    let plan = PinPlan::make(&PinRequest { spread: true, ..to("0-1,16-17") }, &figures(&beside));
    assert_eq!(plan.spread.values().map(|cpu| cpu.0).collect::<Vec<_>>(), [1, 17, 0]);
}

#[test]
fn a_spread_that_moves_pages_keeps_each_process_on_one_node() {
    let processes = [100, 200].map(|pid| TestProcess { pid, ..DATABASE });
    let request = PinRequest { processes: vec![id(100), id(200)], spread: true, ..migrating("0-31") };
    let plan = PinPlan::make(&request, &figures(&processes));
    let nodes = Vec::from_iter(plan.members.iter().map(|member| member.nodes.to_string()));
    assert_eq!((nodes, plan.spread.len()), (vec!["1".to_owned(), "0".to_owned()], 6));
}

#[test]
fn the_suggestion_is_the_quietest_ccd_by_its_pages_and_grows_until_it_is_large_enough() {
    let suggestion = |processes: &[TestProcess]| suggest(&to(""), &figures(processes)).unwrap().to_string();
    assert_eq!(suggestion(&[DATABASE, TestProcess { pid: 200, runs_on: &[8, 9], ..DATABASE }]), "12-14,28-30");
    assert_eq!(
        suggestion(&[TestProcess { runs_on: &[8, 9, 10], ..DATABASE }]),
        "8-11,24-27",
        "its own load does not count"
    );
    assert_eq!(suggestion(&[TestProcess { runs_on: &[0, 1, 2, 3, 4], ..DATABASE }]), "8-14,24-30");
}
