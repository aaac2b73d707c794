//! Ways to run epyctop, and things for it to look at.

pub mod child;
pub mod pty;
pub mod screen;

use std::path::{Path, PathBuf};

use assert_cmd::Command;
use serde_json::Value;

/// Keeps the tests' undo files apart from the user's own.
pub const STATE_DIR: &str = concat!(env!("CARGO_TARGET_TMPDIR"), "/undo");
/// No test writes there, so a test has a history only if it names one.
pub const NO_HISTORY: &str = concat!(env!("CARGO_TARGET_TMPDIR"), "/no-history");

pub fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("fixtures").join(name)
}

pub fn machine(name: &str) -> String {
    fixture(&format!("machines/{name}.tar.zst")).display().to_string()
}

/// A modelled machine as a folder that a test may change.
pub fn unpacked(name: &str) -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    tar::Archive::new(zstd::Decoder::new(std::fs::File::open(machine(name)).unwrap()).unwrap())
        .unpack(&folder)
        .unwrap();
    folder
}

/// The CPUs of each socket, CCD, CCX, core and node of a snapshot.
pub fn groups(snapshot: &Value) -> [Vec<Value>; 5] {
    ["sockets", "ccds", "ccxs", "cores", "nodes"]
        .map(|level| snapshot[level].as_array().unwrap().iter().map(|part| part["cpus"].clone()).collect())
}

pub fn epyctop(arguments: &[&str]) -> Command {
    let mut command = assert_cmd::cargo_bin_cmd!("epyctop");
    command.env("LC_ALL", "C.UTF-8").env("TZ", "UTC").env("EPYCTOP_STATE_DIR", STATE_DIR).args(arguments);
    command.env("EPYCTOP_HISTORY_DIR", NO_HISTORY);
    command
}

/// The output of a run that must succeed.
pub fn stdout(arguments: &[&str]) -> String {
    String::from_utf8(epyctop(arguments).assert().success().get_output().stdout.clone()).unwrap()
}

pub fn json(arguments: &[&str]) -> Value {
    serde_json::from_str(&stdout(&[arguments, &["--format", "json"]].concat())).unwrap()
}

/// Asserts status 2, no output, and one line on stderr that holds `words`.
#[track_caller]
pub fn assert_error(arguments: &[&str], words: &str) {
    let output = epyctop(arguments).assert().code(2).stdout("").get_output().clone();
    let message = String::from_utf8(output.stderr).unwrap();
    assert!(message.starts_with("epyctop: ") && message.contains(words), "{arguments:?}: {message}");
    assert_eq!(message.lines().count(), 1, "{message}");
}

/// Says so on the real stderr, which the test harness does not capture. CI allows no skip.
pub fn skip(reason: &str) {
    assert!(std::env::var_os("EPYCTOP_FORBID_SKIPS").is_none(), "this test cannot run: {reason}");
    let line = format!("skipped {}: {reason}\n", std::thread::current().name().unwrap_or("a test"));
    std::io::Write::write_all(&mut std::io::stderr(), line.as_bytes()).unwrap();
}

/// The same cases on every run.
pub fn seeded(cases: u32) -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(9755);
    proptest::test_runner::Config { cases, rng_seed, failure_persistence: None, ..Default::default() }
}
