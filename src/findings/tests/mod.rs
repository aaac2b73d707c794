//! Tests each rule on a host that violates it, and on variations of that host where it must not fire.

mod decisions;
mod of_contention;
mod of_guests;
mod of_hardware;
mod of_irqs;
mod of_memory;
mod of_placement;
mod of_platform;
mod of_power;
mod of_traffic;
mod of_workloads;
mod remedies;
pub mod test_host;

use std::collections::BTreeSet;

use self::test_host::{ALL, TestHost, in_a_guest};
use super::table::Rule;
use super::{CheckReport, RULES};
use crate::testing::{assert_generated, markdown_table};

type Change = fn(&mut TestHost);

struct RuleTest {
    rule: &'static str,
    setup: Change,
    /// The expected level, part of the message, and the exact remedy.
    fires: [&'static str; 3],
    /// Further changes, each with its expected finding.
    variants: &'static [(Change, [&'static str; 3])],
    silent_when: &'static [Change],
}

fn cases() -> impl Iterator<Item = &'static RuleTest> {
    [
        of_contention::RULE_TESTS,
        of_guests::RULE_TESTS,
        of_hardware::RULE_TESTS,
        of_irqs::RULE_TESTS,
        of_memory::RULE_TESTS,
        of_placement::RULE_TESTS,
        of_platform::RULE_TESTS,
        of_power::RULE_TESTS,
        of_traffic::RULE_TESTS,
        of_workloads::RULE_TESTS,
    ]
    .into_iter()
    .flatten()
}

/// The rule's findings after the setup and `change`. Fails if it was skipped, so an empty result means that it passed.
fn findings_of(case: &RuleTest, change: Change) -> Vec<[String; 3]> {
    let mut host = TestHost::healthy();
    (case.setup)(&mut host);
    change(&mut host);
    let CheckReport { findings, skipped, .. } = CheckReport::of(&host.figures());
    assert!(!skipped.iter().any(|(_, rules)| rules.contains(&case.rule)), "{}: {skipped:?}", case.rule);
    let own = findings.into_iter().filter(|finding| finding.rule.id == case.rule).map(|finding| finding.evidence);
    // Where the remedy moves only pages, the cases name the pin. `decisions.rs` tests the other.
    own.map(|it| [it.level.name().to_owned(), it.message, it.alternative.unwrap_or(it.remedy).command]).collect()
}

#[test]
fn every_rule_has_a_case_that_fires_and_one_that_is_silent() {
    let covered: BTreeSet<&str> = cases().filter(|case| !case.silent_when.is_empty()).map(|case| case.rule).collect();
    assert_eq!(covered, RULES.iter().map(|rule| rule.id).collect());
}

#[test]
fn a_guest_on_dense_turin_may_see_32_cpus_in_an_l3_of_an_older_model() {
    let fires = |name: &str| {
        let mut host = TestHost::healthy();
        let processor = &mut host.inventory.processor;
        (processor.name, processor.model) = (Some(name.into()), 0x11);
        in_a_guest(&mut host);
        let first = host.inventory.cpus[0].clone();
        for cpu in &mut host.inventory.cpus {
            (cpu.package, cpu.die, cpu.l3) = (first.package, first.die, first.l3);
        }
        CheckReport::of(&host.figures()).findings.iter().any(|finding| finding.rule.id == "guest-topology")
    };
    assert_eq!(["AMD EPYC-Genoa Processor", "AMD EPYC 9654 96-Core Processor"].map(fires), [false, true]);
}

#[test]
fn each_rule_fires_with_its_evidence_and_its_remedy() {
    let mut wrong = Vec::new();
    for case in cases() {
        for &(change, [level, words, remedy]) in [((|_| ()) as Change, case.fires)].iter().chain(case.variants) {
            let findings = findings_of(case, change);
            assert_eq!(findings.len(), 1, "{}: {findings:?}", case.rule);
            let [own_level, message, own_remedy] = &findings[0];
            if [own_level, own_remedy] != [level, remedy] {
                wrong.push(format!("{}: {own_level}, {own_remedy}; expected {level}, {remedy}", case.rule));
            }
            assert!(
                message.contains(words) && message.ends_with('.'),
                "{message:?} should be a sentence with {words:?}"
            );
        }
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
}

#[test]
fn each_rule_stays_silent_where_it_must() {
    for case in cases() {
        for (index, &change) in case.silent_when.iter().enumerate() {
            assert_eq!(findings_of(case, change), [[""; 3]; 0], "{}, case {index}", case.rule);
        }
    }
}

#[test]
fn a_healthy_machine_passes_every_rule() {
    assert_eq!(
        CheckReport::of(&TestHost::healthy().figures()).summary(),
        "no warnings, no notes; 44 of 44 rules checked"
    );
}

#[test]
fn a_rule_is_skipped_if_its_input_cannot_be_read() {
    let skip_reason = |rule, change: Change| {
        let mut host = TestHost::healthy();
        change(&mut host);
        let skipped = CheckReport::of(&host.figures()).skipped;
        skipped.into_iter().find(|(_, rules)| rules.contains(&rule)).map(|(reason, _)| reason).unwrap_or_default()
    };
    assert_eq!(
        skip_reason("zone-reclaim", |host| host.tuning.zone_reclaim_mode = None),
        "/proc/sys/vm/zone_reclaim_mode cannot be read"
    );
    let clock_for_speed: Change = |host| host.platform.slots.iter_mut().for_each(|slot| slot.mts = Some(1600));
    assert!(skip_reason("slow-dimms", clock_for_speed).contains("no plausible DIMM speeds"));
    assert_eq!(skip_reason("node-pressure", |host| host.seconds = 1), "rates need at least 2 seconds");
    let hide_pages: Change = |host| {
        let process = host.run(&[0], ALL);
        (process.pages, process.is_unreadable) = (vec![(1, 400)], true);
    };
    assert_eq!(skip_reason("remote-memory", hide_pages), "cannot locate the pages of db 100: denied");
    assert!(
        skip_reason("vm-sibling-mismatch", |host| host.guest("web", &[]).pages.clear()).contains("debug-threads=on")
    );
}

#[test]
fn with_hidden_processes_findings_are_kept_and_rules_without_any_are_skipped() {
    let mut host = TestHost::healthy();
    host.info.hidden_processes = Some("hidepid".into());
    host.run(&[1, 1], "1");
    let CheckReport { findings, skipped, .. } = CheckReport::of(&host.figures());
    let [(reason, rules)] = &skipped[..] else { panic!("{skipped:?}") };
    assert_eq!((findings[0].rule.id, &**reason), ("single-cpu-binding", "hidepid"));
    assert!(rules.contains(&"remote-memory") && rules.contains(&"vm-shared-core") && !rules.contains(&"zone-reclaim"));
}

#[test]
fn under_l3_as_numa_the_nodes_of_one_socket_are_local() {
    let local_pct = |distance| {
        let mut host = TestHost::healthy();
        host.node_per_l3(distance);
        host.run(&[0], ALL).pages = vec![(0, 100), (2, 200), (1, 100)];
        let figures = host.figures();
        figures.processes[0].local_pct(figures.topology()).unwrap().value
    };
    assert_eq!([11, 12].map(local_pct), [75.0, 25.0]);
}

#[test]
fn a_job_is_local_if_each_rank_is_near_its_own_pages() {
    let local_pct = |second_node| {
        let mut host = TestHost::healthy();
        for (rank, cpu, node) in [(0, 0, 0), (1, 8, second_node)] {
            let process = host.run(&[cpu], ALL);
            (process.rank, process.pages) = (Some(rank), vec![(node, 400)]);
        }
        let figures = host.figures();
        let job = figures.workloads().find(|workload| workload.members().len() == 2).unwrap();
        job.local_pct().unwrap().value
    };
    assert_eq!([1, 2].map(local_pct), [100.0, 50.0]);
}

#[test]
fn a_guests_name_stays_one_word_in_a_remedy() {
    let mut host = TestHost::healthy();
    host.guest("db", &["0"]);
    host.guest("-x'; reboot; '", &["16"]).cgroup = r"/machine.slice/machine-qemu\x2d3\x2dx.scope";
    let remedy = &CheckReport::of(&host.figures()).findings[0].evidence.remedy.command;
    assert_eq!(remedy, r"virsh vcpupin --domain '-x'\''; reboot; '\''' 0 1 --live --config");
}

#[test]
fn the_manual_lists_the_rules_of_the_table() {
    let row = |rule: &Rule| {
        [&format!("`{}`", rule.id), rule.fires_when, rule.why, &rule.advice.replace('<', "&lt;")].map(String::from)
    };
    let table = markdown_table(["Rule", "Fires when", "Why it matters", "Remedy"], RULES.iter().map(row));
    assert_generated("rules.md", "", &table);
}
