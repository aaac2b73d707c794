//! hwloc's XML, as `lstopo` writes it for modelled machines, against the files that it was made from.

use std::fs;
use std::path::Path;
use std::process::Command;

use crate::support::{assert_error, groups, json, skip, stdout};

/// Version 2, with a GPU's memory beside node 1, and without the CPUs 2 and 3 of another job.
const SMALL: &str = include_str!("../fuzz/seeds/hwloc.xml");

fn with_file<T>(content: impl AsRef<[u8]>, work: impl FnOnce(&str) -> T) -> T {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, content).unwrap();
    work(file.path().to_str().unwrap())
}

#[test]
fn both_versions_give_the_machine_that_lstopo_read() {
    if ["lstopo-no-graphics", "python3"].iter().any(|tool| Command::new(tool).arg("--version").output().is_err()) {
        return skip("it needs lstopo-no-graphics and python3");
    }
    let make = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/machines/make-epyc");
    for model in ["7742 --nps 4", "9754 --kernel 5.14 --nps 2", "9555 --sockets 2 --cxl"] {
        let scratch = tempfile::tempdir().unwrap();
        let [folder, xml] = ["machine", "machine.xml"].map(|name| scratch.path().join(name).display().to_string());
        assert!(Command::new(&make).args(model.split(' ')).arg(&folder).status().unwrap().success());
        let files = json(&["--sysroot", &folder]);
        for version in ["0", "1"] {
            let mut lstopo = Command::new("lstopo-no-graphics");
            lstopo.args(["--force", "--input", &folder, "--export-xml-flags", version, &xml]);
            assert!(lstopo.output().unwrap().status.success());
            let read = json(&["--sysroot", &xml]);
            assert!(groups(&read) == groups(&files), "{model}, flags {version}");
            for field in ["total_bytes", "distances"] {
                assert_eq!(read["nodes"][0][field], files["nodes"][0][field], "{model}, flags {version}");
            }
            assert_eq!(read["topology"]["numa_mode"], files["topology"]["numa_mode"]);
            assert_eq!(read["sockets"][0]["l3_bytes"], files["sockets"][0]["l3_bytes"]);
            let plan = |sysroot| stdout(&["--sysroot", sysroot, "plan", "vm", "--vcpus", "32", "--memory", "8G"]);
            assert_eq!(plan(&xml), plan(&folder));
        }
    }
}

#[test]
fn devices_special_memory_and_missing_cpus() {
    with_file(SMALL, |path| {
        let snapshot = json(&["--sysroot", path]);
        assert_eq!(groups(&snapshot)[4], [vec![], vec![0, 1], vec![4, 5]].map(serde_json::Value::from));
        assert_eq!(snapshot["nodes"][1]["huge_bytes"], 4 << 20);
        assert!(snapshot["host"]["caveats"][0].as_str().unwrap().contains("lists 4 of 6 CPUs"));
        assert_eq!(
            ["dev:eth0", "dev:41:00.0"].map(|device| stdout(&["--sysroot", path, "cpus", device])),
            ["4-5\n"; 2]
        );
    });
}

#[test]
fn a_guest_is_told_by_its_product_and_gets_no_finding_on_flags_that_the_file_lacks() {
    with_file(SMALL.replace("Model 7", "Virtual Machine"), |path| {
        let snapshot = json(&["--sysroot", path]);
        assert!(snapshot["host"]["virtual"] == true && groups(&snapshot)[1].is_empty());
        assert!(!snapshot["findings"].to_string().contains("topoext"));
    });
}

#[test]
fn a_file_that_was_saved_on_windows_or_compressed_reads_the_same() {
    let report = |content: &[u8]| with_file(content, |path| stdout(&["--sysroot", path]));
    let expected = report(SMALL.as_bytes());
    assert_eq!(report(format!("\u{feff}\r\n{}", SMALL.replace('\n', "\r\n")).as_bytes()), expected);
    let units = Vec::from_iter(format!("\u{feff}{}", SMALL.replace('\n', "\r\n")).encode_utf16());
    for to_bytes in [u16::to_le_bytes, u16::to_be_bytes] {
        assert_eq!(report(&Vec::from_iter(units.iter().copied().flat_map(to_bytes))), expected);
    }
    assert_eq!(report(format!("{SMALL}root@host:~# ").as_bytes()), expected);
    assert_eq!(report(&zstd::encode_all(SMALL.as_bytes(), 1).unwrap()), expected);
}

#[test]
fn a_broken_or_huge_file_is_refused() {
    let within = |content: String| format!("<topology>{content}</topology>");
    for (content, words) in [
        (SMALL[..SMALL.len() / 2].to_owned(), "truncated or damaged"),
        (SMALL.replace("</topology>", ""), "it ends before </topology>"),
        (SMALL.replace(r#""PU" os_index="5""#, r#""PU" os_index="4""#), "it has PU 4 twice"),
        (SMALL.replace(r#""PU" os_index="5""#, r#""PU" os_index="70000""#), "CPU or node lists are invalid"),
        (within(String::new()), "it has no PU"),
        (within("<object>".repeat(100)), "more than 64 levels"),
        (within("<object/>".repeat(200_001)), "more than 200,000 objects"),
        (within("<a/>".repeat(1_000_000)), "more than 1,000,000 tags"),
        (format!("<!DOCTYPE topology [<!ENTITY a 'b'>]>{}", within("&a;".into())), "truncated or damaged"),
        (within(" ".repeat(33 << 20)), "more than 32 MiB"),
    ] {
        with_file(content, |path| assert_error(&["--sysroot", path], words));
    }
}

#[test]
fn a_file_of_another_kind_is_named() {
    for (content, words) in [
        (&b"<?xml version='1.0'?>\n<domain type='kvm'/>"[..], "seems to be a libvirt domain"),
        (b"<!DOCTYPE html>\n<html lang='en'>", "seems to be a web page"),
        (b"<capabilities/>", "XML with the root <capabilities>"),
        (b"Architecture:  x86_64\n", "the output of lscpu"),
        (b"\xff\xfe{\0}\0", "seems to be JSON"),
        (b"Machine (252GB total)\n  Package L#0\n", "lstopo's text"),
        (b"{\"schema\":1}", "seems to be JSON"),
        (b"%PDF-1.7\n", "application/pdf"),
        (b"7z\xbc\xaf\x27\x1c\0\x04", "application/x-7z-compressed"),
        (b"\x89EPYCTOP\r\n\x1a\n\x01\0", "use --replay"),
    ] {
        with_file(content, |path| assert_error(&["--sysroot", path], words));
    }
}
