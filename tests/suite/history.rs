//! The history, from the command line and on a terminal, and recordings that come through a pipe.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::time::Duration;

use epyctop::internals::history::{HistoryWriter, LimitRequest, LiveDisk};
use epyctop::internals::record::Recording;
use epyctop::internals::sample::{Run, Sample};
use insta::assert_snapshot;
use jiff::Timestamp;
use serde_json::Value;

use crate::support::child::{Child, wait_until};
use crate::support::pty::Pty;
use crate::support::screen::recording;
use crate::support::{assert_error, epyctop, json, stdout};

const PROGRAM: &str = env!("CARGO_BIN_EXE_epyctop");

struct History(tempfile::TempDir);

impl History {
    /// The modelled minute, which is cured at 30 s, from this time on. The host is then off for an hour, and from
    /// its 51st second on it has been rebooted.
    fn modelled(start: Timestamp) -> Self {
        let (history, mut source) = (Self(tempfile::tempdir().unwrap()), open(&recording("9754")));
        let limits = LimitRequest { keep: Duration::from_hours(24), max_bytes: None, may_lower: false };
        let mut writer =
            HistoryWriter::open(history.path(), limits, Duration::from_secs(1), Box::new(LiveDisk)).unwrap();
        for second in 0..=60 {
            let boot = u64::from(second > 50);
            let time = Some(start + Duration::from_secs(u64::from(second) + boot * 3600));
            let run = Run { boot: Some(boot), number: 0 };
            assert!(
                writer
                    .add(Arc::new(Sample { time, run, ..Sample::clone(&source.read(second).unwrap()) }), Vec::new())
                    .is_none()
            );
        }
        writer.finish().unwrap();
        history
    }

    fn path(&self) -> &Path {
        self.0.path()
    }

    /// The status and the output of a command that has this as the host's history.
    fn run(&self, arguments: &[&str]) -> (i32, String) {
        let output = epyctop(arguments).env("EPYCTOP_HISTORY_DIR", self.path()).output().unwrap();
        (output.status.code().unwrap(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
    }

    fn json(&self, arguments: &[&str]) -> Value {
        let (_, output) = self.run(&[arguments, &["--format", "json"]].concat());
        serde_json::from_str(&output).unwrap_or_else(|_| panic!("{output}"))
    }

    fn terminal(&self, arguments: &[&str]) -> Pty {
        Pty::start_after(&format!("export EPYCTOP_HISTORY_DIR='{}'", self.path().display()), arguments)
    }

    fn samples(&self) -> usize {
        Recording::open_folder(self.path()).map_or(0, |history| history.headers().len())
    }
}

fn open(path: &str) -> Recording {
    Recording::open(File::open(path).unwrap()).unwrap()
}

#[test]
fn a_load_that_has_ended_is_found_by_its_time_and_its_name() {
    let history = History(tempfile::tempdir().unwrap());
    let mut command = Command::new(PROGRAM);
    command
        .args(["record", "--keep", "30d", "-i", "1"])
        .env("EPYCTOP_HISTORY_DIR", history.path())
        .stderr(Stdio::null());
    let (load, mut recorder) = (Child::busy("night-job"), command.spawn().unwrap());
    wait_until("three samples", || history.samples() >= 3);
    let (time, samples) = (Timestamp::now() - Duration::from_millis(500), history.samples());
    drop(load);
    let (status, refusal) = history.run(&["record", "--keep", "30d"]);
    assert!(status == 2 && refusal.contains("another recorder"), "{refusal}");
    wait_until("two more samples", || history.samples() >= samples + 2);
    recorder.kill().and_then(|()| recorder.wait()).unwrap();

    let names = |at: &str| history.json(&["--at", at, "-n", "1"])["processes"].to_string();
    let first_end = Recording::open_folder(history.path()).unwrap().headers().nth(1).unwrap().unix_ms;
    assert!(first_end < time.as_millisecond());
    assert!(names(&Timestamp::from_millisecond(first_end).unwrap().to_string()).contains("night-job"));
    assert!(!names("end").contains("night-job"));
    let mut stored = Recording::open_folder(history.path()).unwrap();
    assert!(stored.read(1).unwrap().system.commands.is_none());

    let samples = history.samples();
    assert_eq!(history.run(&["record", "--keep", "30d", "-i", "1", "-n", "1"]).0, 0);
    assert_eq!(history.json(&["--since", "1h"])["intervals"], samples);
    assert!(history.run(&["record", "--keep", "3d"]).1.contains("add --force"));
}

#[test]
fn every_view_works_on_a_history() {
    let history = History::modelled("2026-01-05T14:02:00Z".parse().unwrap());
    let (folder, file) = (history.path().to_str().unwrap(), recording("9754"));
    let at = "2026-01-05 14:02:20";
    assert_eq!(history.json(&["--at", at]), json(&["--replay", &file, "--at", at]));
    assert_eq!(json(&["--replay", folder, "--at", "14:02:20"]), json(&["--replay", &file, "--at", at]));
    assert_eq!(history.run(&["cpus", "ccd:1", "--at", at]).1, stdout(&["cpus", "ccd:1", "--replay", &file]));
    let (status, check) = history.run(&["check", "--at", at]);
    assert!(status == 1 && check.contains("remote-memory"), "{check}");
    assert_eq!(history.run(&["check", "--at", "2026-01-05 14:02:45", "--only", "remote-memory"]).0, 0);
    let (_, diff) = history.run(&["diff", "--at", "2026-01-05 14:02:30"]);
    assert!(diff.contains("mysqld.service: Local% rose") && diff.contains("2026-01-05 14:02:00 to"), "{diff}");
    assert_eq!(stdout(&["diff", folder, "--at", "14:02:30"]), diff);

    let span = ["--since", "2026-01-05 14:02:48", "--until", "2026-01-05 15:02:53"];
    let (_, rows) = history.run(&[&["export", "--per", "machine"], &span[..]].concat());
    let times = Vec::from_iter(rows.lines().skip(1).map(|row| &row[11..19]));
    assert_eq!(times, ["14:02:49", "14:02:50", "15:02:52", "15:02:53"]);
    assert_eq!(history.json(&span)["intervals"], 4);
    assert!(
        history.run(&["--at", "2026-01-05 14:30"]).1.contains("nothing was recorded between 2026-01-05 14:02:50 and")
    );
}

#[test]
fn a_span_tells_its_story_and_so_does_the_file_that_is_cut_from_it() {
    let history = History::modelled("2026-01-05T14:02:00Z".parse().unwrap());
    let (status, story) =
        history.run(&["check", "--since", "2026-01-05", "--only", "remote-memory,oversubscribed-cpus"]);
    assert_eq!(status, 1);
    assert_snapshot!("story", story);

    let saved = tempfile::tempdir().unwrap();
    let saved = saved.path().join("ticket.etop").display().to_string();
    let report = history.json(&["--since", "2026-01-05 14:02:10", "--save", &saved, "--redact"]);
    assert_eq!(json(&["--replay", &saved]), report);
    assert!(
        !format!("{:?}", (0..51).map(|it| open(&saved).read(it).unwrap()).step_by(10).collect::<Vec<_>>())
            .contains("mysqld")
    );
    let kinds =
        |check: Value| Vec::from_iter(check["story"]["events"].as_array().unwrap().iter().map(|it| it["kind"].clone()));
    let of_history = kinds(history.json(&["check", "--since", "2026-01-05 14:02:10"]));
    assert!(of_history.contains(&"reboot".into()) && of_history.contains(&"gone".into()));
    assert_eq!(kinds(history.json(&["check", "--replay", &saved])), of_history);
}

#[test]
fn the_live_view_steps_into_the_history_and_one_key_returns() {
    let start = Timestamp::now() - Duration::from_hours(2);
    let history = History::modelled(start);
    let clock = |seconds| (start + Duration::from_secs(seconds)).strftime("%F %H:%M:%S").to_string();
    let mut pty = history.terminal(&["--at", &(start + Duration::from_secs(20)).to_string()]);
    pty.see(" PAST ").see(&clock(20)).see("model-").see("G now").see("✓").see("R");
    pty.press("3p").see("Pinning is off: the screen shows the past").press("u").see("Pinning is off");
    pty.press("n").see(&clock(41)).press("n").see(&clock(3652)).press(",").see(&clock(50));
    pty.press("G1").see_no("PAST").see_no("model-").see("space pause");
    pty.press("[[[[[[").see("model-").see(" PAST ").press("]]]]]]]]").see_no("model-");
    pty.press(&format!("t{}\r", start + Duration::from_secs(7))).see(&clock(7));
}

#[test]
fn what_cannot_be_done_with_a_history_gets_a_clear_error() {
    for arguments in
        [&["--at", "03:00"][..], &["check", "--since", "12h"], &["diff", "--at", "1h"], &["export", "--since", "1h"]]
    {
        assert_error(arguments, "systemctl enable --now epyctop-history");
    }
    assert_error(&["--at", "1h", "--since", "2h"], "--since cannot be used with --at");
    assert_error(&["--since", "2h", "-n", "3"], "-n cannot be used");
    assert_error(&["pin", "1", "0", "--at", "1h"], "this machine only");
    assert_error(&["check", "--fix", "--since", "1h"], "this machine only");
    assert_error(&["export"], "give --since");
    assert_error(&["record", "--keep", "30"], "with its unit");
    assert_error(&["record", "--keep", "1M"], "from 1h to 1000d");
    assert_error(&["record", "--keep", "1d", "--max-size", "1M"], "at least 4M");
    assert_error(&["record", "--keep", "1d", "-i", "0.1"], "every 1 to 60 seconds");
    assert_error(&["record", "--keep", "1d", "--redact"], "--redact");
    assert_error(&["record", "a.etop", "--keep", "1d"], "cannot be used with");
    assert_error(&["record", "a.etop", "--max-size", "1G"], "--max-size");
}

/// The modelled recording, and where each of its frames starts.
fn frames() -> (Vec<u8>, Vec<usize>) {
    let bytes = fs::read(recording("9754")).unwrap();
    let starts = (0..bytes.len()).filter(|&at| bytes[at..].starts_with(b"\xe9frm")).collect();
    (bytes, starts)
}

#[test]
fn export_gives_each_row_before_the_pipe_has_the_next_sample() {
    let (bytes, starts) = frames();
    let mut command = Command::new(PROGRAM);
    let mut export =
        command.args(["export", "-", "--per", "machine"]).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let (mut input, mut rows) = (export.stdin.take().unwrap(), BufReader::new(export.stdout.take().unwrap()).lines());
    input.write_all(&[b"Welcome to this host\n", &bytes[..starts[2]]].concat()).unwrap();
    let mut printed = Vec::from_iter(rows.by_ref().take(2).map(Result::unwrap));
    for frame in starts[2..=61].windows(2) {
        input.write_all(&bytes[frame[0]..frame[1]]).unwrap();
        printed.push(rows.next().unwrap().unwrap());
    }
    input.write_all(&bytes[starts[61]..]).unwrap();
    drop(input);
    assert!(export.wait().unwrap().success());
    assert_eq!(printed.join("\n") + "\n", stdout(&["export", &recording("9754"), "--per", "machine"]));
}

#[test]
fn a_damaged_pipe_gives_what_the_same_file_gives() {
    let (mut bytes, starts) = frames();
    bytes.truncate(starts[50] + 100);
    bytes[starts[30] + 7] ^= 1;
    bytes.remove(starts[10] + 100);
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, &bytes).unwrap();
    let of_file = epyctop(&["export", file.path().to_str().unwrap(), "--per", "machine"]).output().unwrap();
    let of_pipe = epyctop(&["export", "-", "--per", "machine"]).write_stdin(bytes).output().unwrap();
    assert!(of_pipe.status.success() && of_pipe.stdout == of_file.stdout && of_pipe.stdout.len() > 1000);
    let warning = String::from_utf8(of_pipe.stderr).unwrap();
    assert!(warning.contains("lost sample 10, which is damaged; lost sample 50, which is cut short"), "{warning}");
    assert!(warning.contains("bytes are damaged or belong to no frame"), "{warning}");
}

#[test]
fn the_screen_follows_a_pipe() {
    let (folder, (bytes, starts)) = (tempfile::tempdir().unwrap(), frames());
    let fifo = folder.path().join("pipe");
    assert!(Command::new("mkfifo").arg(&fifo).status().unwrap().success());
    let mut pty = Pty::start_after(&format!("exec <'{}'", fifo.display()), &["--replay", "-"]);
    let mut input = File::options().write(true).open(&fifo).unwrap();
    input.write_all(&bytes[..starts[6]]).unwrap();
    pty.see("0:05 of 0:05");
    input.write_all(&bytes[starts[6]..starts[8]]).unwrap();
    pty.see("0:07 of 0:07").press(",").see("PAUSED");
    input.write_all(&bytes[starts[8]..starts[10]]).unwrap();
    pty.see("0:06 of 0:09").press("G").see("0:09 of 0:09").see_no("PAUSED");
    drop(input);
    pty.see("The pipe has closed");
}
