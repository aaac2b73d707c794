//! `epyctop stat` on this machine: its streams, signals and statuses. The lab holds its table beside turbostat's.

use std::io::{BufRead, BufReader, Write};
use std::process::{Command, Stdio};

use crate::support::epyctop;

/// The status, standard output and standard error.
fn stat(arguments: &[&str]) -> (i32, String, String) {
    let output = epyctop(&[&["stat"], arguments].concat()).output().unwrap();
    (
        output.status.code().unwrap(),
        String::from_utf8(output.stdout).unwrap(),
        String::from_utf8(output.stderr).unwrap(),
    )
}

#[test]
fn under_the_name_turbostat_it_prints_a_table_for_each_interval_and_nothing_else() {
    let folder = tempfile::tempdir().unwrap();
    let link = folder.path().join("turbostat");
    std::os::unix::fs::symlink(env!("CARGO_BIN_EXE_epyctop"), &link).unwrap();
    let output =
        Command::new(link).args(["-q", "-i", "0.05", "-n", "2", "--show", "CPU,Busy%,CoreTmp"]).output().unwrap();
    let text = String::from_utf8(output.stdout).unwrap();
    let tables: Vec<&str> = text.split("CPU\tBusy%\n").skip(1).collect();
    let online: epyctop::internals::ids::CpuSet =
        std::fs::read_to_string("/sys/devices/system/cpu/online").unwrap().parse().unwrap();
    assert!(tables.iter().all(|table| table.starts_with("-\t") && table.lines().count() == 1 + online.len()), "{text}");
    assert_eq!((tables.len(), output.status.code(), &output.stderr[..]), (2, Some(0), &b""[..]));
}

#[test]
fn a_summary_has_its_header_once_or_as_asked() {
    let headers = |more: &[&str]| {
        stat(&[&["-qS", "-i", "0.02", "-n", "5", "-s", "Busy%"], more].concat()).1.matches("Busy%").count()
    };
    assert_eq!((headers(&[]), headers(&["-N", "2"])), (1, 3));
}

#[test]
fn a_command_keeps_its_streams_its_limit_and_its_status() {
    let script = r#"ulimit -Sn 100; exec "$0" stat -q -s CPU sh -c 'ulimit -Sn; exit 3'"#;
    let output = Command::new("sh").args(["-c", script, env!("CARGO_BIN_EXE_epyctop")]).output().unwrap();
    assert_eq!((output.status.code(), &output.stdout[..]), (Some(3), &b"100\n"[..]));
    assert!(String::from_utf8(output.stderr).unwrap().contains(" sec\nCPU\n-\n"));
    // The interrupt goes to epyctop, which waits on.
    assert_eq!(stat(&["sh", "-c", "kill -INT $PPID; kill -KILL $$"]).0, 9);
    assert_eq!(stat(&["/no/such/program"]).0, 2);
}

#[test]
fn out_takes_the_preamble_and_the_tables() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, "stale ".repeat(9000)).unwrap();
    assert_eq!(
        stat(&["-o", file.path().to_str().unwrap(), "-i", "0.01", "-n", "1"]),
        (0, String::new(), String::new())
    );
    let text = std::fs::read_to_string(&file).unwrap();
    assert!(text.starts_with("turbostat version 2022.10.04") && text.contains("\tBusy%") && !text.contains("stale"));
}

#[test]
fn statuses_are_turbostats() {
    let lines =
        ["--version", "--list", "--help", "--cpu 60000", "-o /no/such/file", "-i 0.0001", "--cpu 2-1", "--show Bogus"];
    assert_eq!(lines.map(|line| stat(&Vec::from_iter(line.split(' '))).0), [0, 0, 1, 1, 1, 2, 255, 234]);
    assert!(stat(&["--list"]).1.starts_with("usec,Time_Of_Day_Seconds,"));
}

#[test]
fn a_newline_or_sigusr1_ends_an_interval_and_q_or_sigint_the_run() {
    for ends_by_signal in [false, true] {
        let mut command = Command::new(env!("CARGO_BIN_EXE_epyctop"));
        let mut child = command
            .args(["stat", "-qSi", "3600", "-s", "usec"])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let (mut input, mut lines) =
            (child.stdin.take().unwrap(), BufReader::new(child.stdout.take().unwrap()).lines());
        let signal = |name| {
            assert!(
                Command::new("sh").args(["-c", &format!("kill -{name} {}", child.id())]).status().unwrap().success()
            )
        };
        writeln!(input).unwrap();
        assert_eq!(lines.by_ref().take(2).count(), 2);
        signal("USR1");
        assert!(lines.next().is_some());
        if ends_by_signal {
            drop(input);
            signal("INT");
        } else {
            writeln!(input, "q").unwrap();
        }
        assert_eq!((lines.count(), child.wait().unwrap().code()), (1, Some(0)));
    }
}
