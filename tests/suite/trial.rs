//! The commands that run another: `trial`, and `record -- COMMAND`.

use std::fs;
use std::process::Command;

use serde_json::{Value, json as value};

use crate::support::child::{two_cpus, wait_until};
use crate::support::{assert_error, epyctop, json, stdout};

const OWN_MASK: &str = "sed -n 's/Cpus_allowed_list:\\s*//p' /proc/self/status";

#[test]
fn placements_take_turns_after_a_warm_up_and_the_metric_decides() {
    let Some((first, last)) = two_cpus() else { return };
    let (log, one, both) = (tempfile::NamedTempFile::new().unwrap(), first.to_string(), format!("{first},{last}"));
    let script = format!("{OWN_MASK} >>{}; echo early 0; echo \"score: $(nproc)000\" >&2", log.path().display());
    let run = |flags: &[&str]| {
        stdout(
            &[&["trial", &one, &both, "-n", "2", "--metric", r"score: (\d+)"], flags, &["--", "sh", "-c", &script]]
                .concat(),
        )
    };
    let result: Value = serde_json::from_str(&run(&["--format", "json"])).unwrap();
    assert_eq!((&result["best"], &result["placements"][1]["metric"]), (&value!(both), &value!([2000.0, 2000.0])));
    let on_one = Vec::from_iter(fs::read_to_string(log.path()).unwrap().lines().map(|mask| mask == one));
    assert_eq!(on_one, [true, false, false, true, true, false]);
    assert!(run(&["--lower-is-better"]).contains(&format!("  {one} has the lowest metric:\n    0.50 ± 0.00 times")));
}

#[test]
fn a_failing_command_stops_a_trial_with_its_output() {
    let output = epyctop(&["trial", "self", "self", "--", "sh", "-c", "echo out; echo err >&2; exit 3"])
        .assert()
        .code(2)
        .stdout("");
    assert_eq!(
        String::from_utf8_lossy(&output.get_output().stderr),
        "out\nerr\nepyctop: the trial stopped at self: the command failed with exit status: 3\n"
    );
    assert_error(&["trial", "self", "self", "--metric", "tps", "--", "true"], "captured no number");
    assert_error(&["trial", "self", "self", "--", "/nonexistent"], "cannot run /nonexistent");
    assert_error(&["trial", "self", "--", "true"], "two or more");
    assert_error(&["trial", "self", "self", "--metric", "(", "--", "true"], "--metric");
}

#[test]
fn a_recording_follows_its_command_and_passes_on_its_status() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("run.etop").display().to_string();
    let record = |script: &str| epyctop(&["record", &file, "-f", "-i", "0.1", "--", "sh", "-c", script]).assert();
    let output = record("echo $$; sleep 0.5; exit 7").code(7).get_output().stdout.clone();
    let snapshot = json(&["--replay", &file, "-n", "all"]);
    let followed = snapshot["processes"].as_array().unwrap().iter().find(|it| it.get("threads").is_some()).unwrap();
    assert_eq!(followed["pid"].to_string(), String::from_utf8_lossy(&output).trim());
    record("kill -KILL $$").code(137);
    assert!(json(&["--replay", &file])["intervals"].as_u64() >= Some(1), "even the shortest command has an interval");
    epyctop(&["record", &file, "-f", "--", "/nonexistent"]).assert().code(127);
    assert_error(&["record", "-", "--", "true"], "name a file");
}

#[test]
fn a_signal_to_the_recorder_reaches_the_command() {
    let folder = tempfile::tempdir().unwrap();
    let script = "trap 'exit 9' TERM; touch ready; while :; do sleep 0.1; done";
    let mut recorder = Command::new(env!("CARGO_BIN_EXE_epyctop"));
    let mut recorder =
        recorder.args(["record", "run.etop", "--", "sh", "-c", script]).current_dir(&folder).spawn().unwrap();
    wait_until("the command", || folder.path().join("ready").exists());
    rustix::process::kill_process(rustix::process::Pid::from_child(&recorder), rustix::process::Signal::TERM).unwrap();
    assert_eq!(recorder.wait().unwrap().code(), Some(9));
}
