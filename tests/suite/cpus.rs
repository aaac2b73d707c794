//! `epyctop cpus`, against the tuning guides' figures and against hwloc.

use std::process::Command;

use epyctop::internals::ids::CpuSet;

use crate::support::{assert_error, machine, skip, stdout};

fn cpus(name: &str, arguments: &str) -> String {
    stdout(&[&["cpus", "--sysroot", &machine(name)], &arguments.split(' ').collect::<Vec<_>>()[..]].concat())
        .trim_end()
        .to_owned()
}

#[test]
fn a_2x9755_has_32_places_of_eight_cores() {
    let places: Vec<String> = (0..32).map(|ccx| format!("{{{}:8,{}:8}}", 8 * ccx, 256 + 8 * ccx)).collect();
    assert_eq!(cpus("2x9755", "all --per ccx --format omp"), places.join(","));
    assert_eq!(cpus("2x9755", "ccd:1"), "8-15,264-271");
}

#[test]
fn groups_takes_and_notations() {
    // Two cores to a CCX, siblings 16 apart, and CPUs 2-3, 18-19 and 21 offline.
    for (arguments, expected) in [
        ("all --per L3 --take 1", "0,4,6,8,10,12,14"),
        ("ccd:1 --per node", "4-5,20\n6-7,22-23"),
        ("ccd:2 --take 5", "8-11,24"),
        ("ccd:2~8 --no-smt", "9-11,24"),
        ("ccd:0 --format omp", "{0:1,16:1},{1:1,17:1}"),
        ("ccd:0 --format MASK", "0x30003"),
        ("ccd:0 --format kernel-mask", "00030003"),
    ] {
        assert_eq!(cpus("7302p-l3-offline", arguments), expected, "{arguments}");
    }
    assert_eq!(cpus("9555-cxl-nosmt", "ccd:0,4 --format kernel-mask"), "000000ff,000000ff");
    assert_error(&["--sysroot", &machine("9555-cxl-nosmt"), "cpus", "ccd:0", "--take", "9"], "take fewer");
    assert_error(&["--sysroot", &machine("9555-cxl-nosmt"), "cpus", "node:1"], "node 1 has no CPUs");
}

#[test]
fn lists_and_masks_agree_with_hwloc_calc() {
    if ["hwloc-calc", "python3"].iter().any(|tool| Command::new(tool).arg("--version").output().is_err()) {
        return skip("it needs hwloc-calc and python3");
    }
    // The packed machines lack the mask files that hwloc reads.
    let folder = tempfile::tempdir().unwrap();
    let root = folder.path().to_str().unwrap();
    let generator = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/machines/make-epyc");
    assert!(
        Command::new("python3")
            .args([generator, "7763", root, "--sockets", "2", "--nps", "2", "--no-smt"])
            .status()
            .unwrap()
            .success()
    );
    let hwloc = |arguments: &[&str]| {
        let output =
            Command::new("hwloc-calc").args(["--if", "fsroot", "--input", root]).args(arguments).output().unwrap();
        String::from_utf8(output.stdout).unwrap().trim().to_owned()
    };
    for (ours, theirs) in [
        ("socket:1", &["package:1"][..]),
        ("node:2+ccx:1", &["numa:2", "l3cache:1"]),
        ("socket:0~core:3", &["package:0", "~core:3"]),
    ] {
        let print = |format| stdout(&["cpus", ours, "--sysroot", root, "--format", format]).trim().to_owned();
        assert_eq!(print("mask"), hwloc(&[&["--taskset"], theirs].concat()));
        assert_eq!(
            print("list"),
            hwloc(&[&["--po", "--intersect", "pu"], theirs].concat()).parse::<CpuSet>().unwrap().to_string()
        );
    }
}
