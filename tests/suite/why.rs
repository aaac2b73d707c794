//! `why` on real processes, on recordings and on the screen. The lab has the scenes that need cgroups and counters.

use std::process::Command;

use serde_json::Value;

use crate::support::child::{Child, two_cpus};
use crate::support::screen::Screen;
use crate::support::{assert_error, epyctop, fixture, json, machine, stdout};

fn recording() -> String {
    fixture("2x9755-modelled.etop").display().to_string()
}

fn pin(child: &Child, cpu: impl ToString) {
    assert!(
        Command::new("taskset")
            .args(["-pc", &cpu.to_string(), &child.pid().to_string()])
            .output()
            .unwrap()
            .status
            .success()
    );
}

fn number(value: &Value) -> f64 {
    value.as_f64().unwrap()
}

/// Other tests may take the CPU too, so this asserts only what holds under any load.
#[test]
fn a_thread_among_three_of_another_program_waits_behind_that_program() {
    let Some((_, cpu)) = two_cpus() else { return };
    let children = ["victim-5b2e", "hog-5b2e", "hog-5b2e", "hog-5b2e"].map(Child::busy);
    children.iter().for_each(|child| pin(child, cpu));
    let why = json(&["why", "name:victim-5b2e", "--duration", "2"]);
    let (running, waiting) = (number(&why["cpus"]["running"]), number(&why["cpus"]["waiting"]));
    assert!(running < 0.35 && (0.8..1.2).contains(&(running + waiting)), "{why}");
    let neighbours = why["waited_behind"].as_array().unwrap();
    let hog = neighbours.iter().find(|neighbour| neighbour["workload"] == "hog-5b2e").unwrap();
    assert!(number(&hog["share_pct"]) / 100.0 * waiting > 2.0 * running, "{why}");
}

#[test]
fn a_sleeping_process_has_no_cause_and_gets_no_advice() {
    let child = Child::asleep(b"asleep-5b2e");
    let text = stdout(&["why", &child.pid().to_string(), "--duration", "2s"]);
    assert!(text.contains("wanted 0.00 CPUs") && text.contains("holds it back. It sleeps"), "{text}");
    assert!(!text.contains("\n1."), "{text}");
}

#[test]
fn a_command_keeps_its_status_and_its_output_stays_out_of_the_json() {
    let script = "echo noise; (i=0; while [ $i -lt 100000 ]; do i=$((i + 1)); done); exit 7";
    let output = epyctop(&["why", "--format", "json", "--", "sh", "-c", script]).assert().code(7).get_output().clone();
    let why: Value = serde_json::from_slice(&output.stdout).unwrap();
    assert_eq!((&output.stderr[..], &why["workload"]), (&b"noise\n"[..], &Value::from("sh")));
    assert!(number(&why["cpus"]["running"]) > 0.0, "the time of its child counts: {why}");
    epyctop(&["why", "--", "no-such-5b2e"]).assert().code(127);
}

#[test]
fn what_cannot_be_answered_says_why() {
    assert_error(&["why", "unit:no-such-5b2e"], "no running process matches");
    assert_error(&["why", "--duration", "1"], "at least 2 seconds");
    assert_error(&["why", "host.etop"], "give --replay host.etop");
    assert_error(&["why", "--sysroot", &machine("9754")], "a sysroot has no processes");
    assert_error(&["why", "--replay", &recording(), "--duration", "5"], "--since");
    assert_error(&["why", "--replay", &recording(), "--", "true"], "a command runs now");
    assert_error(&["why", "--replay", &recording(), "unit:mysql"], "near matches: unit:mysqld.service");
}

#[test]
fn a_recording_gives_the_incident_and_then_its_cure() {
    let why = |arguments: &[&str]| stdout(&[&["why", "--replay", &recording()], arguments].concat());
    let [slow, list, guest] =
        [&["unit:mysqld"][..], &[], &["guest:web-3"]].map(|it| why(&[it, &["--at", "20s"]].concat()));
    for text in [&slow, &list, &guest] {
        assert!(text.lines().count() < 24 && text.lines().all(|line| line.chars().count() <= 80), "{text}");
    }
    assert!(guest.contains("Its vCPUs"), "{guest}");
    insta::assert_snapshot!("slow", slow);
    insta::assert_snapshot!("list", list);
    insta::assert_snapshot!("markdown", why(&["unit:mysqld", "--at", "20s", "--format", "markdown"]));
    assert_eq!(json(&["why", "mysqld", "--replay", &recording(), "--at", "50s"])["causes"], serde_json::json!([]));
}

#[test]
fn one_key_explains_the_selected_workload_and_another_goes_back() {
    insta::assert_snapshot!("screen", Screen::of("2x9755", 80, 24).press("3e").text());
    let list = Screen::of("2x9755", 80, 24).press("3").text();
    assert_eq!(Screen::of("2x9755", 80, 24).press("3ee").text(), list);
}

#[test]
fn the_list_of_a_span_has_a_workload_that_ended_within_it() {
    let history = fixture("format-1-history").display().to_string();
    let list = stdout(&["why", "--replay", &history, "--since", "start"]);
    assert!(list.lines().any(|line| line.contains("nightly.service*") && line.contains("cgroup-throttled")), "{list}");
}
