//! The commands that run another: `trial`, and `record -- COMMAND`.

use std::fs;
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, Stdio};

use rustix::process::{Pid, Signal, kill_process};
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
    let is_random_first = on_one[2];
    assert_eq!(on_one, [true, false, is_random_first, !is_random_first, !is_random_first, is_random_first]);
    let text = run(&["--lower-is-better"]);
    let verdict = format!("'{one}' has the lowest metric. To adopt it:\n  epyctop run {one} -- sh -c");
    assert!(text.contains("+100.0% ± 0.0") && text.contains(&verdict), "{text}");
}

#[test]
fn a_metric_is_converted_to_one_unit_and_a_time_is_better_if_lower() {
    let Some((first, last)) = two_cpus() else { return };
    let (first, last) = (first.to_string(), last.to_string());
    let script = format!("[ $({OWN_MASK}) = {first} ] && echo took 1,2s || echo took 950ms");
    let run = |flags: &[&str]| {
        let own = ["trial", &first, &last, "-n", "2", "--metric", r"took (\S+)", "--format", "json"];
        serde_json::from_str::<Value>(&stdout(&[&own, flags, &["--", "sh", "-c", &script]].concat())).unwrap()
    };
    let result = run(&[]);
    assert_eq!([&result["best"], &result["metric_unit"]], [&*last, "s"]);
    assert!((result["placements"][1]["mean_metric"].as_f64().unwrap() - 0.95).abs() < 1e-9, "{result}");
    assert_eq!(run(&["--higher-is-better"])["best"], first);
    assert_error(&["trial", "self", "self", "--metric", r"\S+", "--", "echo", "1,250"], "add --decimal");
    let text = stdout(&["trial", "self", "self", "--metric", r"\S+", "--decimal", "Comma", "--", "echo", "1,250ms"]);
    assert!(text.contains("1.250 ± 0.000 ms"), "{text}");
}

#[test]
fn each_run_reads_the_whole_input_and_a_pipe_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("input"), "skipped\nkept\n").unwrap();
    let run = |script: &str| {
        let script = format!("trial() {{ \"$0\" trial self self -n 1 -- sh -c 'cat >>log'; }}; {script}");
        Command::new("sh").args(["-c", &script, env!("CARGO_BIN_EXE_epyctop")]).current_dir(&folder).output().unwrap()
    };
    assert!(run("{ read -r line; trial; } <input").status.success());
    assert_eq!(fs::read_to_string(folder.path().join("log")).unwrap(), "kept\n".repeat(4));
    let piped = run("{ cat input; touch written; } | { until [ -e written ]; do sleep 0.1; done; trial; }");
    assert!(piped.status.code() == Some(2) && String::from_utf8_lossy(&piped.stderr).contains("<FILE"), "{piped:?}");
}

#[test]
fn a_signal_ends_the_processes_of_the_run_and_no_others() {
    let folder = tempfile::tempdir().unwrap();
    // One worker has left the session and lost its parent, and another ignores SIGTERM.
    let run =
        "(setsid sleep 600 & echo $! >pids); (trap '' TERM; touch ready; exec sleep 600) & echo $! $$ >>pids; wait";
    let script = "sleep 600 & echo $! >other; exec \"$0\" trial self self -- sh -c \"$1\"";
    let mut shell = Command::new("sh");
    shell.args(["-c", script, env!("CARGO_BIN_EXE_epyctop"), run]).current_dir(&folder).stdin(Stdio::null());
    let mut trial = shell.spawn().unwrap();
    let pids = |name: &str| {
        let text = fs::read_to_string(folder.path().join(name)).unwrap_or_default();
        Vec::from_iter(text.split_whitespace().map(|pid| pid.parse::<i32>().unwrap()))
    };
    wait_until("the workers", || pids("pids").len() == 3 && folder.path().join("ready").exists());
    kill_process(Pid::from_child(&trial), Signal::TERM).unwrap();
    assert_eq!(trial.wait().unwrap().signal(), Some(libc::SIGTERM));
    let mut left = [pids("other"), pids("pids")].concat();
    left.retain(|pid| fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|stat| !stat.contains(") Z")));
    left.iter().for_each(|&pid| kill_process(Pid::from_raw(pid).unwrap(), Signal::KILL).unwrap());
    assert_eq!(left, pids("other"));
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
    kill_process(Pid::from_child(&recorder), Signal::TERM).unwrap();
    assert_eq!(recorder.wait().unwrap().code(), Some(9));
}
