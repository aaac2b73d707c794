//! `epyctop check`, on recordings, on sysroots and on this machine. The lab checks it on real misplacement.

use std::process::Command;

use insta::assert_snapshot;
use serde_json::Value;

use crate::support::{assert_error, epyctop, fixture, json, machine, screen, stdout};

fn check(arguments: &[&str]) -> (i32, String) {
    let output = epyctop(&[&["check"], arguments].concat()).output().unwrap();
    (output.status.code().unwrap(), String::from_utf8(output.stdout).unwrap())
}

fn ids(list: &Value) -> Vec<&str> {
    list.as_array().unwrap().iter().map(|item| item["id"].as_str().unwrap()).collect()
}

#[test]
fn the_story_has_warnings_until_its_cure_and_the_snapshot_has_the_same() {
    let file = screen::recording("2x9755");
    let (status, text) = check(&["--replay", &file, "--at", "20s"]);
    assert_eq!(status, 1);
    assert_snapshot!("check_text", text);
    let at =
        |time| serde_json::from_str::<Value>(&check(&["--replay", &file, "--at", time, "--format", "JSON"]).1).unwrap();
    assert_eq!(at("20s")["findings"], json(&["--replay", &file, "--at", "20s"])["findings"]);
    assert_eq!(ids(&at("end")["findings"]), ["vm-shared-core"]);
}

#[test]
fn every_modelled_recording_shows_guests_interrupts_and_findings() {
    for machine in ["2x9755", "2x9965", "2x7742-nps4", "9754"] {
        let document = json(&["--replay", &screen::recording(machine), "--at", "20s"]);
        let card = document["irqs"].as_array().unwrap().iter().find(|irq| irq["name"] == "eth0-TxRx-0").unwrap();
        assert!((card["per_s"].as_f64().unwrap() - 7400.0).abs() < 400.0, "{card}");
        assert_eq!(
            (&document["vms"][0]["name"], &document["vms"][0]["vcpus"][3]["tid"]),
            (&"build".into(), &3964.into())
        );
        assert!(ids(&document["findings"]).contains(&"irq-remote"), "{machine}");
    }
}

#[test]
fn redaction_reaches_guests_and_their_remedies() {
    let text = stdout(&["--replay", &screen::recording("2x9755"), "--at", "20s", "--redact", "--format", "json"]);
    assert!(text.contains("vm-shared-core") && text.contains("guest-1"));
    assert!(!["build", "web-1", "mysqld"].iter().any(|name| text.contains(name)), "{text}");
}

#[test]
fn a_sysroot_is_checked_by_the_rules_that_need_only_files() {
    let rome = machine("2x7742-nps4");
    let document = json(&["check", "--sysroot", &rome]);
    assert_eq!(ids(&document["findings"]), ["old-kernel"]);
    let skipped = ids(&document["not_judged"]);
    assert!(skipped.contains(&"remote-memory") && !skipped.contains(&"cstate-siblings"));
    assert_eq!((check(&["--sysroot", &rome]).0, check(&["--sysroot", &rome, "--strict"]).0), (0, 1));
}

#[test]
fn a_recording_from_before_the_rules_says_what_it_lacks() {
    let (_, text) = check(&["--replay", fixture("format-1-emulated.etop").to_str().unwrap()]);
    assert!(text.contains("the settings were not collected"), "{text}");
}

#[test]
fn rules_on_rates_are_skipped_if_the_interval_is_too_short() {
    let (status, text) = check(&["-i", "0.05", "-n", "1", "--strict"]);
    assert!(status == 1 && text.contains("Skipped") && text.contains("2 seconds"), "{text}");
}

#[test]
fn a_wrapped_remedy_is_the_same_command() {
    let command = r"printf '%s\n' 'a  b' 'it'\''s  so' one two 'three four five six' seven";
    let run = |script: &str| Command::new("sh").args(["-c", script]).output().unwrap().stdout;
    for width in [0, 12, 30] {
        let lines = epyctop::internals::text::wrap_command(command, width);
        assert!(lines.len() > 2);
        assert_eq!(run(&lines.join("\n")), run(command));
    }
}

#[test]
fn rules_can_be_chosen_or_ignored_and_the_output_says_so() {
    let rome = screen::recording("2x7742-nps4");
    let at_incident = |flags: &[&str]| check(&[&["--replay", &rome, "--at", "20s"], flags].concat());
    let (status, text) = at_incident(&["--ignore", "Remote_Memory, oversubscribed-cpus", "--ignore", "vm-shared-core"]);
    assert!(
        status == 0 && text.contains("Ignored: remote-memory, oversubscribed-cpus") && !text.contains("runs on node"),
        "{text}"
    );
    let document: Value =
        serde_json::from_str(&at_incident(&["--only", "irq-remote", "--dry-run", "--format", "json"]).1).unwrap();
    assert_eq!([ids(&document["findings"]), ids(&document["fix"]["remedies"])], [["irq-remote"]; 2]);
    assert_snapshot!("fix_preview", at_incident(&["--fix", "--dry-run"]).1);
    assert_error(&["check", "--only", "remote-memry"], "the closest is remote-memory");
    assert_error(&["check", "--replay", &rome, "--fix", "--yes"], "this machine only");
    assert_error(&["--read-only", "check", "--fix", "--yes"], "--read-only");
}

#[test]
fn a_named_rule_that_was_skipped_is_no_pass_and_nor_is_checking_nothing() {
    let rome = machine("2x7742-nps4");
    let status = |flags: &[&str]| check(&[&["--sysroot", &rome], flags].concat()).0;
    assert_eq!(status(&["--only", "cstate-siblings"]), 0);
    assert_eq!(status(&["--only", "cstate-siblings,cgroup-throttled"]), 1);
    assert_eq!(status(&["--only", "cstate-siblings", "--ignore", "cstate-siblings"]), 1);
}

#[test]
fn a_recording_is_checked_whole_unless_a_span_is_given() {
    let rome = screen::recording("2x7742-nps4");
    let run = |flags: &[&str]| check(&[&["--replay", &rome, "--only", "remote-memory"], flags].concat());
    // The memory is remote until the cure at 30 s.
    let (status, text) = run(&[]);
    let words = Vec::from_iter(text.split_whitespace()).join(" ");
    assert!(status == 1 && words.contains("between 0:00 and 0:30") && words.contains("1 warning"), "{text}");
    assert_eq!([run(&["--at", "end"]).0, run(&["-n", "10"]).0], [0, 0]);
    let mut piped = epyctop(&["check", "--replay", "-", "--only", "remote-memory"]);
    piped.pipe_stdin(&rome).unwrap().assert().code(1).stdout(text);
}
