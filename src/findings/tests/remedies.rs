//! Applies all remedies of a modelled incident, and checks the host again.

use std::collections::BTreeSet;

use proptest::prelude::*;

use super::test_host::{ALL, TestHost, TestThread};
use crate::change::{Change, PinRequest};
use crate::findings::{CheckReport, Finding, Severity};
use crate::ids::{CpuId, CpuSet};
use crate::testing::{cpus, seeded};
use crate::topology::{Level, Topology};

const MASKS: [&str; 8] = ["0", "9", "0-1", "0,16", "0-3,16-19", "8-11,24-27", "0-7,16-23", ALL];
const UNITS: [&str; 3] = ["/system.slice/a.service", "/system.slice/b.service", "/system.slice/c.service"];

#[derive(Clone, Copy, Debug)]
enum Kind {
    Process,
    Unit,
    MpiJob,
}

#[derive(Clone, Debug)]
struct ModelledWorkload {
    kind: Kind,
    /// The busy threads of each process.
    threads: Vec<usize>,
    mask: &'static str,
    node: u32,
    mib: u64,
}

fn any_workload() -> impl Strategy<Value = ModelledWorkload> {
    let kinds = prop::sample::select(&[Kind::Process, Kind::Unit, Kind::MpiJob]);
    let threads = prop::collection::vec(1..=2usize, 1..=2);
    (kinds, threads, prop::sample::select(&MASKS), 0..2u32, prop_oneof![Just(10), Just(400u64)])
        .prop_map(|(kind, threads, mask, node, mib)| ModelledWorkload { kind, threads, mask, node, mib })
}

fn host_with(workloads: &[ModelledWorkload]) -> TestHost {
    let mut host = TestHost::healthy();
    let first_job = workloads.iter().position(|workload| matches!(workload.kind, Kind::MpiJob));
    for (index, workload) in workloads.iter().enumerate() {
        for (rank, &threads) in (0..).zip(&workload.threads) {
            let process = host.run(&vec![0; threads], workload.mask);
            process.pages = vec![(workload.node, workload.mib)];
            match workload.kind {
                Kind::MpiJob if first_job == Some(index) => process.rank = Some(rank),
                Kind::Process => {}
                _ => process.cgroup = UNITS[index],
            }
        }
    }
    schedule(&mut host);
    host
}

/// As the kernel does: a thread takes the emptiest CPU and core of its mask, and otherwise stays on its node.
fn schedule(host: &mut TestHost) {
    let topology = Topology::new(host.inventory.clone());
    let mut threads = Vec::from_iter(host.procs.iter_mut().flat_map(|process| &mut process.threads));
    threads.sort_by_key(|thread| cpus(thread.mask).len());
    let mut load = [0; 32];
    for thread in &mut threads {
        let (old, on) = (CpuId(thread.cpu), |cpu: CpuId| load[cpu.0 as usize]);
        let cost = |&cpu: &CpuId| (on(cpu), on(CpuId(cpu.0 ^ 16)), topology.node_of(cpu) != topology.node_of(old));
        thread.cpu = cpus(thread.mask).iter().min_by_key(cost).unwrap().0;
        load[thread.cpu as usize] += 1;
    }
    for thread in threads {
        thread.runs_pct = 100 / load[thread.cpu as usize];
        thread.waits_pct = 100 - thread.runs_pct;
    }
}

fn apply(pin: &PinRequest, host: &mut TestHost) {
    let topology = Topology::new(host.inventory.clone());
    let parts = pin.per.map_or_else(|| vec![pin.cpus.clone()], |per| topology.split(&pin.cpus, per).unwrap());
    let cores = topology.split(&pin.cpus, crate::topology::Grouping::Level(Level::Core)).unwrap();
    let mut cores = cores.iter().cycle().map(|core| CpuSet::from_iter(core.first()));
    for (id, part) in pin.processes.iter().zip(parts.iter().cycle()) {
        let process = &mut host.procs[id.pid.0 as usize / 100 - 1];
        let is_pinned = |(tid, _): &(u32, &mut TestThread)| pin.thread.is_none_or(|only| only.0 == *tid);
        for (_, thread) in (id.pid.0..).zip(&mut process.threads).filter(is_pinned) {
            thread.mask = if pin.spread { cores.next().unwrap() } else { part.clone() }.to_string().leak();
        }
        let nodes = topology.nodes_of(part);
        for (node, _) in
            process.pages.iter_mut().filter(|(node, _)| pin.migrate && !nodes.iter().any(|near| near.0 == *node))
        {
            *node = nodes.first().unwrap().0;
        }
    }
}

fn summary(findings: &[Finding]) -> Vec<String> {
    let line = |it: &Finding| format!("{}: {} {}", it.rule.id, it.evidence.message, it.evidence.remedy.command);
    findings.iter().map(line).collect()
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 300, ..seeded() })]

    #[test]
    fn the_pins_in_their_order_remove_their_findings_and_add_no_warning(
        workloads in prop::collection::vec(any_workload(), 1..=3),
    ) {
        let mut host = host_with(&workloads);
        let before = CheckReport::of(&host.figures()).findings;
        prop_assume!(!before.is_empty());
        let mut pins: Vec<&PinRequest> = Vec::new();
        for finding in &before {
            let remedy = finding.evidence.alternative.as_ref().unwrap_or(&finding.evidence.remedy);
            prop_assert!(!remedy.changes.is_empty(), "{:#?}", summary(&before));
            for change in &remedy.changes {
                let Change::Pin(pin) = change else { panic!("{change:?}") };
                apply(pin, &mut host);
                pins.extend((!pins.contains(&pin)).then_some(pin));
            }
        }
        let pinned = Vec::from_iter(pins.iter().flat_map(|pin| pin.processes.iter().map(|id| (id, pin.thread))));
        prop_assert_eq!(BTreeSet::from_iter(&pinned).len(), pinned.len(), "two remedies for one process: {:#?}", summary(&before));

        schedule(&mut host);
        let figures = host.figures();
        let mut after = CheckReport::of(&figures).findings;
        let subject = |finding: &Finding| (finding.rule.id, finding.evidence.pid.map(|pid| figures.workload_of(pid).unwrap().key()));
        let was_found = |finding: &Finding| before.iter().any(|old| subject(old) == subject(finding));
        after.retain(|finding| finding.evidence.level == Severity::Warn || was_found(finding));
        prop_assert!(after.is_empty(), "before: {:#?}\nafter: {:#?}", summary(&before), summary(&after));
    }
}

#[test]
fn two_workloads_are_not_sent_to_the_same_idle_l3() {
    let mut host = TestHost::healthy();
    for (cpu, unit) in (0..).zip(UNITS) {
        host.run(&[cpu], "0-3").cgroup = unit;
    }
    let findings = CheckReport::of(&host.figures()).findings;
    let remedies = Vec::from_iter(findings.iter().map(|finding| &finding.evidence.remedy.command));
    assert_eq!(remedies, ["epyctop pin unit:b.service ccd:1 && epyctop pin unit:c.service ccd:2"]);
}

#[test]
fn a_placement_that_was_outgrown_has_one_finding_and_a_safe_remedy() {
    let mut host = TestHost::healthy();
    let process = host.run(&[0, 0, 1, 1, 2, 3, 16, 17, 18, 19], "0-3,16-19");
    (process.cgroup, process.balanced) = (UNITS[0], Some("0-3,16-19"));
    let mut findings = CheckReport::of(&host.figures()).findings;
    findings.retain(|finding| finding.evidence.level == Severity::Warn);
    let [finding] = &findings[..] else { panic!("{:#?}", summary(&findings)) };
    assert_eq!((finding.rule.id, finding.evidence.remedy.is_decision()), ("outgrown-placement", false));
}
