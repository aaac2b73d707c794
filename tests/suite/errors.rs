//! Bad input gets one line that names the cause, and status 2.

use std::fs;

use crate::support::{assert_error, machine};

#[test]
fn a_sysroot_that_is_none() {
    let folder = tempfile::tempdir().unwrap();
    let path = |name: &str| folder.path().join(name).display().to_string();
    fs::write(path("empty file"), "").unwrap();
    fs::write(path("notes.txt"), "some notes\n".repeat(100)).unwrap();
    for name in ["empty folder", "photos/holiday", "hollow/sys/devices/system/cpu/cpu0"] {
        fs::create_dir_all(path(name)).unwrap();
    }
    let mut foreign = tar::Builder::new(fs::File::create(path("foreign.tar")).unwrap());
    foreign.append_path_with_name(path("notes.txt"), "notes.txt").and_then(|()| foreign.finish()).unwrap();
    for (name, words) in [
        ("missing\nname", "No such file"),
        ("empty file", "it is empty"),
        ("empty folder", "it is empty"),
        ("notes.txt", "not a tar archive"),
        ("foreign.tar", "holds no sys/devices/system/cpu"),
        ("photos", "holds no sys/devices/system/cpu"),
        ("hollow", "cpuN/topology"),
    ] {
        assert_error(&["--snapshot", "--sysroot", &path(name)], words);
    }
}

#[test]
fn a_pid_that_is_none() {
    assert_error(&["--pid", "4194305"], "there is no process 4194305");
    assert_error(&["--pid", "0"], "there is no process 0");
    assert_error(&["--pid", "postgres"], "give the number of a process");
    let thread = std::thread::spawn(|| {
        let tid = fs::read_link("/proc/thread-self").unwrap();
        assert_error(
            &["--pid", tid.file_name().unwrap().to_str().unwrap()],
            &format!("a thread of process {}", std::process::id()),
        );
    });
    thread.join().unwrap();
}

#[test]
fn a_bad_flag() {
    assert_error(&["--snapshto"], "a similar argument exists: '--snapshot'");
    assert_error(&["host.etop"], "--replay");
    assert_error(&["--redact", "check"], "check takes no --redact");
    assert_error(&["-n", "2", "check"], "put that command's flags after it");
    assert_error(&["pin", "100", "200", "ccd:0"], "join pids by commas");
    assert_error(&["--format", "yaml"], "text, markdown, json");
    assert_error(&["-i", "0"], "at least 0.01 seconds");
    assert_error(&["-i", "-1"], "give seconds");
    assert_error(&["-n", "0"], "invalid value '0'");
    assert_error(&["--depth", "rack"], "socket, ccd, ccx, core or cpu");
    assert_error(&["--skip-cpus", "cpu:60000"], "there is no CPU 60000");
    assert_error(&["--sysroot", &machine("9754"), "--pid", "1"], "cannot be used with");
}

#[test]
fn a_forced_clock_that_cannot_be_used() {
    assert_error(&["--clock", "perf", "--skip-cpus", "all"], "cannot use --clock perf");
}
