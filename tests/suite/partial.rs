//! Captures that lack files. What the rest allows is rebuilt, and what is missing is said.

use std::fs;
use std::path::Path;

use serde_json::Value;

use crate::support::{epyctop, groups, json, machine, unpacked};

const CPUS: &str = "sys/devices/system/cpu";

fn snapshot(folder: &Path) -> Value {
    json(&["--sysroot", folder.to_str().unwrap()])
}

fn caveats(snapshot: &Value) -> String {
    snapshot["host"]["caveats"].to_string()
}

/// As sos 4.12 does: the first 64 in the order of their names.
fn keep_64_cpu_folders(folder: &Path) {
    let names = fs::read_dir(folder.join(CPUS)).unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap());
    let mut names: Vec<String> = names.filter(|name| name.trim_start_matches("cpu").parse::<u32>().is_ok()).collect();
    names.sort();
    names[64..].iter().for_each(|name| fs::remove_dir_all(folder.join(CPUS).join(name)).unwrap());
}

#[test]
fn sixty_four_cpu_folders_give_the_whole_machine() {
    for name in ["2x9755", "2x7742-nps4", "9754"] {
        let (folder, whole) = (unpacked(name), json(&["--sysroot", &machine(name)]));
        keep_64_cpu_folders(folder.path());
        let partial = snapshot(folder.path());
        assert!(groups(&partial) == groups(&whole), "{name}");
        assert_eq!(
            (&partial["topology"], &partial["sockets"][0]["l3_bytes"]),
            (&whole["topology"], &whole["sockets"][0]["l3_bytes"])
        );
        assert!(caveats(&partial).contains("rebuilt from proc/cpuinfo") && caveats(&whole) == "[]", "{name}");
    }
}

#[test]
fn what_cannot_be_rebuilt_is_said_by_every_command() {
    let folder = unpacked("9754");
    keep_64_cpu_folders(folder.path());
    fs::write(folder.path().join("proc/cpuinfo"), "").unwrap();
    let said = caveats(&snapshot(folder.path()));
    assert!(said.contains("proc/cpuinfo is empty") && said.contains("counts are too low"), "{said}");
    for command in [&["cpus", "socket:0"][..], &["plan", "vm", "--vcpus", "2", "--memory", "1G"], &["check"]] {
        let output = epyctop(&[&["--sysroot", folder.path().to_str().unwrap()], command].concat()).output().unwrap();
        assert!(String::from_utf8(output.stderr).unwrap().contains("warning: the capture is partial"), "{command:?}");
    }
}

#[test]
fn an_empty_boot_line_is_not_taken_for_one_without_options() {
    let folder = unpacked("7302p-l3-offline");
    let is_checked = || !snapshot(folder.path())["not_judged"].to_string().contains("mitigations-off");
    fs::write(folder.path().join("proc/cmdline"), "ro").unwrap();
    assert!(is_checked());
    fs::write(folder.path().join("proc/cmdline"), "").unwrap();
    assert!(!is_checked());
}

#[test]
fn a_missing_node_is_rebuilt_from_the_links_of_its_cpus() {
    let (folder, whole) = (unpacked("9754"), json(&["--sysroot", &machine("9754")]));
    fs::remove_dir_all(folder.path().join("sys/devices/system/node/node1")).unwrap();
    let cpus = whole["nodes"][1]["cpus"].as_array().unwrap();
    for cpu in cpus {
        _ = fs::remove_file(folder.path().join(format!("{CPUS}/cpu{cpu}/node1")));
    }
    let unlinked = snapshot(folder.path());
    assert!(caveats(&unlinked).contains("no node lists 128 CPUs") && unlinked["topology"]["numa_mode"].is_null());
    for cpu in cpus {
        std::os::unix::fs::symlink("../../node/node1", folder.path().join(format!("{CPUS}/cpu{cpu}/node1"))).unwrap();
    }
    let linked = snapshot(folder.path());
    assert!(groups(&linked) == groups(&whole) && caveats(&linked).contains("the size of node 1"));
}

#[test]
fn rows_of_proc_stat_for_other_cpus_get_a_caveat() {
    let folder = unpacked("9754");
    fs::write(folder.path().join("proc/stat"), "cpu  2 0 0 2\ncpu0 1 0 0 1\ncpu1 1 0 0 1\n").unwrap();
    assert!(caveats(&snapshot(folder.path())).contains("rows for 2 CPUs (0-1), but /sys shows 256 CPUs"));
}
