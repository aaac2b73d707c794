//! Recording and replay, from the command line and on a terminal.

use std::fs;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use epyctop::internals::feed::{Player, Seek};
use epyctop::internals::record::Recording;
use insta::assert_snapshot;
use serde_json::Value;

use crate::support::child::{Child, wait_until};
use crate::support::pty::Pty;
use crate::support::screen::{player, recording};
use crate::support::{assert_error, epyctop, fixture, json, machine, stdout};

struct Scratch(tempfile::TempDir);

impl Scratch {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn path(&self, name: &str) -> String {
        self.0.path().join(name).display().to_string()
    }
}

fn samples_in(path: &str) -> usize {
    fs::File::open(path)
        .ok()
        .and_then(|file| Recording::open(file).ok())
        .map_or(0, |recording| recording.headers().len())
}

fn mode_of(path: &str) -> u32 {
    fs::metadata(path).unwrap().permissions().mode() & 0o777
}

#[test]
fn a_saved_snapshot_replays_to_the_same_document() {
    let (scratch, child) = (Scratch::new(), Child::busy("recorded"));
    let (file, pid) = (scratch.path("saved.etop"), child.pid().to_string());
    for (format, more) in [("json", "--read-only"), ("text", "--depth=socket"), ("markdown", "--redact")] {
        let live = stdout(&[
            "--snapshot",
            "--format",
            format,
            "-i",
            "0.05",
            "-n",
            "5",
            "--pid",
            &pid,
            more,
            "--save",
            &file,
            "--force",
        ]);
        assert_eq!(stdout(&["--replay", &file, "--snapshot", "--format", format]), live);
    }
    assert_eq!(json(&["--replay", &file, "-n", "2"])["intervals"], 2);
}

#[test]
fn a_saved_sysroot_replays_too() {
    let scratch = Scratch::new();
    let report = stdout(&["--sysroot", &machine("7302p-l3-offline"), "--save", &scratch.path("machine.etop")]);
    assert_eq!(stdout(&["--replay", &scratch.path("machine.etop")]), report);
}

#[test]
fn a_recording_of_format_1_still_opens_whole() {
    let file = fixture("format-1-emulated.etop").display().to_string();
    let output = epyctop(&["--replay", &file, "-n", "1000", "--depth", "ccd"])
        .assert()
        .success()
        .stderr("")
        .get_output()
        .clone();
    assert_snapshot!("format_1", String::from_utf8(output.stdout).unwrap());
    let online = |at| json(&["--replay", &file, "--at", at, "-n", "1"])["cpus"][5]["online"].as_bool().unwrap();
    assert_eq!(["start", "9s", "end"].map(online), [true, false, true]);
}

#[test]
fn record_stops_by_count_or_time_and_keeps_what_a_report_needs() {
    let (scratch, child) = (Scratch::new(), Child::asleep(b"asked-for"));
    let file = scratch.path("new.etop");
    epyctop(&["record", &file, "-i", "0.1", "-n", "4", "--pid", &child.pid().to_string()])
        .assert()
        .success()
        .stdout("")
        .stderr("");
    assert_eq!((samples_in(&file), mode_of(&file)), (5, 0o600));
    let document = json(&["--replay", &file]);
    let asked = document["processes"].as_array().unwrap().iter().find(|process| process["pid"] == child.pid()).unwrap();
    assert_eq!(asked["threads"][0]["name"], "asked-for");

    let piped =
        epyctop(&["record", "-", "-i", "1h", "--duration", "100ms"]).assert().success().get_output().stdout.clone();
    let report = epyctop(&["--replay", "-", "--format", "json"])
        .write_stdin(piped)
        .assert()
        .success()
        .get_output()
        .stdout
        .clone();
    assert_eq!(serde_json::from_slice::<Value>(&report).unwrap()["intervals"], 1);
}

#[test]
fn a_file_is_replaced_only_by_force_and_then_made_private() {
    let scratch = Scratch::new();
    let file = scratch.path("precious");
    fs::write(&file, "precious").unwrap();
    std::os::unix::fs::symlink(&file, scratch.path("link")).unwrap();
    assert_error(&["record", &file, "-n", "1"], "add --force");
    assert_error(&["--save", &file], "add --force");
    assert_error(&["record", &scratch.path("link"), "--force"], "a link");
    assert_error(&["record", &file, "--force", "--pid", "4194305"], "no process");
    assert_eq!(fs::read_to_string(&file).unwrap(), "precious");
    stdout(&["record", &file, "--force", "-i", "0.01", "-n", "1"]);
    assert_error(&["--replay", &file, "--save", &file, "--force"], "name another file");
    assert_eq!((samples_in(&file), mode_of(&file)), (2, 0o600));
}

#[test]
fn force_keeps_the_old_file_until_the_new_one_has_a_sample() {
    let folder = tempfile::tempdir().unwrap();
    // One block of 512 bytes holds the start of a recording, and no sample.
    for script in [
        "exec \"$0\" record old --force -- ./mistyped",
        "ulimit -f 0; exec \"$0\" record old --force -n 1",
        "ulimit -f 1; exec \"$0\" record old --force -n 1",
        "trap '' XFSZ; ulimit -f 1; exec \"$0\" --save old --force -n 1",
    ] {
        fs::write(folder.path().join("old"), "precious").unwrap();
        let mut shell = Command::new("sh");
        let output = shell.args(["-c", script, env!("CARGO_BIN_EXE_epyctop")]).current_dir(&folder).output().unwrap();
        let message = String::from_utf8_lossy(&output.stderr);
        assert!(message.contains("stays as it was") || message.contains("cannot run"), "{script}: {message}");
        assert_eq!(fs::read_to_string(folder.path().join("old")).unwrap(), "precious", "{script}");
        assert_eq!(fs::read_dir(&folder).unwrap().count(), 1, "{script} left a file behind");
    }
}

#[test]
fn every_way_of_stopping_leaves_the_samples_so_far() {
    for (signal, code) in [("INT", Some(0)), ("TERM", Some(0)), ("KILL", None)] {
        let scratch = Scratch::new();
        let file = scratch.path("stopped.etop");
        let mut recorder =
            Command::new(env!("CARGO_BIN_EXE_epyctop")).args(["record", &file, "-i", "0.02"]).spawn().unwrap();
        wait_until("four samples", || samples_in(&file) >= 4);
        Command::new("sh").args(["-c", &format!("kill -{signal} {}", recorder.id())]).status().unwrap();
        assert_eq!(recorder.wait().unwrap().code(), code);
        assert_eq!(json(&["--replay", &file])["intervals"], 3);
    }
}

#[test]
fn a_disk_that_fills_up_is_an_error_and_keeps_the_whole_frames() {
    let scratch = Scratch::new();
    let file = scratch.path("full.etop");
    stdout(&["record", &file, "-i", "0.01", "-n", "3"]);
    let script = format!(
        "ulimit -f {}; exec \"$0\" record \"$1\" --force -i 0.01",
        fs::metadata(&file).unwrap().len() / 256 + 1
    );
    let output = Command::new("sh")
        .args(["-c", &script, env!("CARGO_BIN_EXE_epyctop"), &file])
        .stderr(Stdio::piped())
        .output()
        .unwrap();
    let message = String::from_utf8(output.stderr).unwrap();
    assert_eq!(output.status.code(), Some(2));
    assert!(
        samples_in(&file) > 1 && message.contains(&format!("it keeps the {} samples before", samples_in(&file))),
        "{message}"
    );
}

#[test]
fn redaction_reaches_the_file_itself() {
    let (scratch, child) = (Scratch::new(), Child::busy("secret-project"));
    let names = |more: &str| {
        stdout(&[
            "record",
            &scratch.path("r.etop"),
            "-f",
            "-i",
            "0.05",
            "-n",
            "2",
            "--pid",
            &child.pid().to_string(),
            more,
        ]);
        let mut recording = Recording::open(fs::File::open(scratch.path("r.etop")).unwrap()).unwrap();
        (0..3).map(|sample| format!("{:?}", recording.read(sample).unwrap())).collect::<String>()
    };
    let plain = names("--clock=auto");
    assert!(plain.contains("secret-project") && !plain.contains("while :"), "it holds names and no command lines");
    assert!(!names("--redact").contains("secret"));
}

#[test]
fn a_damaged_file_replays_what_is_whole_and_says_what_was_lost() {
    let (scratch, mut bytes) = (Scratch::new(), fs::read(recording("9754")).unwrap());
    let frames: Vec<usize> = (0..bytes.len()).filter(|&at| bytes[at..].starts_with(b"\xe9frm")).collect();
    bytes[frames[10] + 100] ^= 1;
    bytes.truncate(frames[50] + 100);
    fs::write(scratch.path("hurt.etop"), bytes).unwrap();
    let output = epyctop(&["--replay", &scratch.path("hurt.etop")]).assert().success().get_output().clone();
    assert_eq!(String::from_utf8(output.stdout).unwrap(), stdout(&["--replay", &recording("9754"), "--at", "49s"]));
    let warning = String::from_utf8(output.stderr).unwrap();
    assert!(warning.contains("lost sample 10, which is damaged; lost sample 50, which is cut short"), "{warning}");
    Pty::start(&["--replay", &scratch.path("hurt.etop")]).see("Incomplete recording: lost sample 10");
}

#[test]
fn a_recording_that_was_compressed_for_a_ticket_opens_as_it_is() {
    let scratch = Scratch::new();
    let mut gzip =
        flate2::write::GzEncoder::new(fs::File::create(scratch.path("r.gz")).unwrap(), flate2::Compression::fast());
    gzip.write_all(&fs::read(recording("9754")).unwrap()).and_then(|()| gzip.try_finish()).unwrap();
    assert_eq!(stdout(&["--replay", &scratch.path("r.gz")]), stdout(&["--replay", &recording("9754")]));
}

#[test]
fn what_cannot_be_replayed_gets_a_clear_error() {
    let (scratch, file) = (Scratch::new(), recording("9754"));
    let mut bytes = fs::read(&file).unwrap();
    fs::write(scratch.path("stub"), &bytes[..200]).unwrap();
    bytes[12] = 9;
    fs::write(scratch.path("newer"), bytes).unwrap();
    assert_error(&["--replay", &scratch.path("newer")], "format version 9");
    assert_error(&["--replay", &scratch.path("stub")], "no readable sample");
    assert_error(&["--replay", &scratch.path("missing")], "No such file");
    assert_error(&["--replay", &scratch.path("")], "a folder without a history");
    assert_error(&["--replay", &machine("9754")], "use --sysroot");
    assert_error(&["--sysroot", &file], "use --replay");
    assert_error(&["--replay", "/dev/zero"], "not an epyctop recording");
    assert_error(&["--replay", &file, "--at", "5m"], "runs for 1:00 from 14:02:00 to 14:03:00");
    assert_error(&["--replay", &file, "--pid", "7"], "no process 7");
    assert_error(&["--at", "5m"], "--replay opens a recording");
    assert_error(&["record", "-", "--replay", &file], "this machine only");
    assert_error(&["-n", "3", "record", "-"], "after it");
    assert_eq!(Pty::start(&["record", "-"]).see("this is a terminal").exit_code(), 2);
}

#[test]
fn a_replay_runs_at_its_speed_stops_at_the_end_and_starts_over() {
    let (mut player, start) = (player("9754"), Instant::now());
    let second = |player: &mut Player| {
        player.display_data().timeline.map(|timeline| (timeline.elapsed.as_secs(), timeline.speed)).unwrap()
    };
    [Seek::Faster, Seek::Faster, Seek::Toggle].into_iter().for_each(|seek| player.seek(seek, start).unwrap());
    assert_eq!(player.next_due(start), Some(Duration::from_millis(250)));
    assert!(!player.advance(start + Duration::from_millis(240)));
    assert!(player.advance(start + Duration::from_secs(2)));
    assert_eq!(second(&mut player), (28, Some(4.0)));
    player.advance(start + Duration::from_secs(99));
    assert_eq!((second(&mut player), player.next_due(start)), ((60, None), None));
    player.seek(Seek::Toggle, start).unwrap();
    assert_eq!(second(&mut player), (1, Some(4.0)));
}

#[test]
fn the_keys_and_the_mouse_walk_through_a_replay_and_pinning_is_off() {
    let mut pty = Pty::start(&["--replay", &recording("9754"), "--at", "14:02:10"]);
    pty.see("0:10 of 1:00")
        .press("..,")
        .see("0:11 of")
        .press("]")
        .see("14:02:21")
        .press("G")
        .see("1:00 of")
        .press("g")
        .see("0:01 of");
    pty.press("t-15s\r").see("0:45 of").press("\x1b[<0;10;23M").see("0:01 of");
    pty.press("3p").see("Pinning is off: this is a recording").press(">>>> ").see("1:00 of");
}

#[test]
fn the_live_view_steps_back_and_saves_its_history() {
    let scratch = Scratch::new();
    let mut pty = Pty::start_after(&format!("cd '{}'", scratch.path("")), &["-i", "0.25"]);
    pty.resize(200, 60).wait("four intervals", |pty| {
        pty.text()
            .lines()
            .any(|line| line.contains("▾ Machine") && line.matches(|cell| ('▁'..='▇').contains(&cell)).count() >= 4)
    });
    pty.press(" g").see("PAUSED").see_no("0:00 ago").press("w").see("Saved");
    let file = fs::read_dir(scratch.path("")).unwrap().next().unwrap().unwrap().path().display().to_string();
    assert!(samples_in(&file) >= 5 && mode_of(&file) == 0o600);
    assert_eq!(json(&["--replay", &file])["intervals"], 3);
    pty.press(" ").see("space pause").see_no("PAUSED");
}
