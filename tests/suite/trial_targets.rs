//! `trial` with candidates that are more than CPUs, and on a running process.

use std::fs;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{Command, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json as value};

use crate::support::child::{Child, masks, two_cpus, wait_until};
use crate::support::{NO_HISTORY, assert_error, epyctop};

const PROGRAM: &str = env!("CARGO_BIN_EXE_epyctop");

/// With an undo log of its own.
fn command(state: &Path, arguments: &[&str]) -> Command {
    let mut command = Command::new(PROGRAM);
    command.env("EPYCTOP_STATE_DIR", state).env("EPYCTOP_HISTORY_DIR", NO_HISTORY).env("LC_ALL", "C.UTF-8");
    command.args(arguments).current_dir(state).stdin(Stdio::null());
    command
}

fn output(state: &Path, arguments: &[&str]) -> String {
    let output = command(state, arguments).output().unwrap();
    String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
}

fn logged_changes(state: &Path) -> usize {
    let list: Value = serde_json::from_str(&output(state, &["undo", "--list", "--format", "json"])).unwrap();
    list["changes"].as_array().unwrap().len()
}

#[test]
fn each_run_has_the_variables_and_the_policy_of_its_candidate() {
    let state = tempfile::tempdir().unwrap();
    let script = "echo \"$SCORE $(awk 'NR == 1 { print $2 }' /proc/self/numa_maps)\" >>log\n\techo score ${SCORE:-1}";
    let best = "Mem=interleave; env:SCORE=7 8";
    let arguments = ["trial", "current", best, "-n", "2", "--metric", r"score (\d+)", "--format", "json"];
    let result: Value =
        serde_json::from_str(&output(state.path(), &[&arguments[..], &["--", "sh", "-c", script]].concat())).unwrap();
    assert_eq!(result["best"], best);
    let seen = || {
        let log = fs::read_to_string(state.path().join("log")).unwrap();
        let mut lines = Vec::from_iter(log.lines().map(|line| line.split(':').next().unwrap().to_owned()));
        lines.sort();
        lines
    };
    assert_eq!(seen(), [[" default"; 3], ["7 8 interleave"; 3]].concat());
    let adopt = result["adopt"].as_str().unwrap().replace("epyctop", PROGRAM);
    assert!(
        Command::new("bash").args(["-c", &adopt]).current_dir(&state).output().unwrap().status.success(),
        "{adopt}"
    );
    assert_eq!(seen()[3..], ["7 8 interleave"; 4]);
}

#[test]
fn a_target_gets_each_candidate_and_its_client_none() {
    let Some((first, _)) = two_cpus() else { return };
    let (state, target) = (tempfile::tempdir().unwrap(), Child::parent());
    let (pid, child, before) = (target.pid().to_string(), target.children()[0], masks(target.pid()));
    let script = format!("grep -h Cpus_allowed_list /proc/{child}/status /proc/self/status | uniq | wc -l");
    let run = |format| {
        let arguments =
            ["trial", "current", &first.to_string(), "--target", &pid, "-n", "2", "--settle", "0", "--metric", r"\d"];
        let output =
            command(state.path(), &[&arguments[..], &["--format", format, "--", "sh", "-c", &script]].concat())
                .output();
        String::from_utf8(output.unwrap().stdout).unwrap()
    };
    let result: Value = serde_json::from_str(&run("json")).unwrap();
    assert_eq!([0, 1].map(|index| &result["placements"][index]["metric"]), [&value!([1.0, 1.0]), &value!([2.0, 2.0])]);
    assert!(result["adopt"].as_str().unwrap().starts_with(&format!("epyctop pin {pid} ")), "{result}");
    assert_eq!((masks(target.pid()), logged_changes(state.path())), (before, 0));
    let table = run("markdown");
    assert!(table.contains("| Candidate | CPUs |") && table.contains("```sh\nepyctop pin"), "{table}");
}

#[test]
fn each_way_of_ending_puts_the_target_back() {
    let Some((first, last)) = two_cpus() else { return };
    let target = Child::asleep(b"tried");
    let (pid, before) = (target.pid().to_string(), masks(target.pid()));
    let (first, last) = (first.to_string(), last.to_string());
    let start = |state: &Path| {
        let script = "touch ready; until [ -e go ]; do sleep 0.05; done; [ ! -e fail ]";
        let arguments = ["trial", &first, &last, "--target", &pid, "--settle", "0", "--", "sh", "-c", script];
        let trial = command(state, &arguments).stderr(Stdio::piped()).spawn().unwrap();
        wait_until("the first run", || state.join("ready").exists());
        assert_eq!(
            (Vec::from_iter(masks(target.pid()).into_values()), logged_changes(state)),
            (vec![first.clone()], 1)
        );
        trial
    };
    let go = |state: &Path| fs::write(state.join("go"), "").unwrap();
    for signal in [Signal::INT, Signal::TERM, Signal::HUP, Signal::KILL] {
        let state = tempfile::tempdir().unwrap();
        let mut trial = start(state.path());
        kill_process(Pid::from_child(&trial), signal).unwrap();
        assert_eq!(trial.wait().unwrap().signal(), Some(signal.as_raw()));
        if signal == Signal::KILL {
            go(state.path());
            assert!(command(state.path(), &["undo"]).output().unwrap().status.success());
        }
        assert_eq!((masks(target.pid()), logged_changes(state.path())), (before.clone(), 0), "{signal:?}");
    }
    let interventions: [(&[&str], &str); 3] = [
        (&["cpus", "all"], "is put back"),
        (&["undo"], "someone has undone c1"),
        (&["pin", &pid, &last], "run epyctop undo c1"),
    ];
    for (arguments, words) in interventions {
        let state = tempfile::tempdir().unwrap();
        let trial = start(state.path());
        assert!(command(state.path(), arguments).output().unwrap().status.success());
        if arguments[0] == "cpus" {
            fs::write(state.path().join("fail"), "").unwrap();
        }
        go(state.path());
        let ended = trial.wait_with_output().unwrap();
        let message = String::from_utf8(ended.stderr).unwrap();
        assert!(ended.status.code() == Some(2) && message.contains(words), "{message}");
        if arguments[0] == "pin" {
            assert_eq!(Vec::from_iter(masks(target.pid()).into_values()), [&*last]);
            output(state.path(), &["undo", "--all"]);
        }
        assert_eq!((masks(target.pid()), logged_changes(state.path())), (before.clone(), 0), "{arguments:?}");
    }
}

#[test]
fn a_mask_that_someone_sets_during_a_run_of_current_stops_the_trial_and_stays() {
    let Some((first, last)) = two_cpus() else { return };
    let (state, target) = (tempfile::tempdir().unwrap(), Child::asleep(b"tried"));
    let (pid, first, last) = (target.pid().to_string(), first.to_string(), last.to_string());
    let message = output(
        state.path(),
        &["trial", "current", &first, "--target", &pid, "--settle", "0", "--", "taskset", "-cp", &last, &pid],
    );
    assert!(message.contains(&format!("something else has changed the CPUs of tried {pid}")), "{message}");
    assert_eq!((Vec::from_iter(masks(target.pid()).into_values()), logged_changes(state.path())), (vec![last], 0));
}

#[test]
fn a_wrong_candidate_is_refused_before_anything_runs() {
    let (folder, target) = (tempfile::tempdir().unwrap(), Child::asleep(b"untouched"));
    let (ran, pid, own) = (folder.path().join("ran"), target.pid().to_string(), std::process::id().to_string());
    for (candidate, flags, words) in [
        ("self; governer=performance", &[][..], "no setting 'governer'"),
        ("governer=performance", &[], "no setting 'governer'"),
        ("ccd=9999", &[], "9999"),
        ("curent", &[], "'curent'"),
        ("mem=everywhere", &[], "'everywhere' is no memory policy"),
        ("balanced", &[], "name one with --target"),
        ("env:A=1", &["--target", &pid], "'env:A' cannot be given to a running process"),
        ("mem=bind", &["--target", &pid], "'mem=bind' cannot be given to a running process"),
        ("self", &["--target", "unit:there-is-none"], "there-is-none"),
        ("self", &["--target", &own], "epyctop and its command are part of"),
        ("self", &["--target", &pid, "--read-only"], "--read-only"),
        ("self", &["--migrate"], "--target"),
    ] {
        assert_error(
            &[&["trial", "current", candidate], flags, &["--", "touch", ran.to_str().unwrap()]].concat(),
            words,
        );
    }
    epyctop(&["trial", "current", "current", "-n", "1", "--read-only", "--", "true"]).assert().success();
    assert!(!ran.exists());
}
