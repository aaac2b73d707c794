//! Inputs far past real use get an error, with no more than 1 GiB of address space.

use std::fs::{self, File};
use std::io::Write;
use std::path::Path;
use std::process::Command;

use crate::fuzz::targets::{archive, recording};
use crate::support::fixture;

/// The status, and what stderr says.
fn within_a_gibibyte(arguments: &[&str], file: Option<&Path>) -> (i32, String) {
    let mut command = Command::new("sh");
    command.args(["-c", "ulimit -v 1048576; exec \"$@\" >/dev/null", "sh", env!("CARGO_BIN_EXE_epyctop")]);
    let output = command.args(arguments).args(file).output().unwrap();
    (output.status.code().unwrap_or(-1), String::from_utf8(output.stderr).unwrap())
}

#[track_caller]
fn assert_refused(arguments: &[&str], content: &[u8], words: &str) {
    let mut file = tempfile::NamedTempFile::new().unwrap();
    file.write_all(content).unwrap();
    let (status, message) = within_a_gibibyte(arguments, Some(file.path()));
    assert!(status == 2 && message.contains(words), "{status}: {message}");
}

fn packed(bytes: &[u8]) -> Vec<u8> {
    zstd::encode_all(bytes, 1).unwrap()
}

/// zstd streams may simply follow each other, so a huge file costs nothing to make.
fn member(path: &str, mebibytes: usize) -> Vec<u8> {
    let mut header = tar::Header::new_gnu();
    header.set_path(path).unwrap();
    header.set_size((mebibytes as u64) << 20);
    header.set_cksum();
    [packed(header.as_bytes()), packed(&[b'a'; 1 << 20]).repeat(mebibytes)].concat()
}

#[test]
fn lists_of_cpus() {
    for (arguments, status) in [
        (&["cpus", "0-4294967295"][..], 2),
        (&["cpus", "ccd:0-4294967295:2"], 2),
        (&["pin", "1", "node:0-99999999999999999999", "--dry-run"], 2),
        (&["--skip-cpus", "0-4294967295"], 2),
        (&["run", "0-4294967295", "--", "true"], 125),
    ] {
        let (own, message) = within_a_gibibyte(arguments, None);
        assert!(own == status && message.contains("ids cannot exceed 65535"), "{arguments:?}: {message}");
    }
}

#[test]
fn archives() {
    assert_refused(&["--sysroot"], &member("var/log/huge", 9 << 10), "more than 8 GiB");
    assert_refused(&["--sysroot"], &member("var/log/zeros", 7 << 10), "1000 times its own size");
    let machine = |more: &str| archive::packed(format!("=~cpu/cpu0/topology/physical_package_id 0\n{more}").as_bytes());
    assert_refused(&["--sysroot"], &machine("=~cpu/online 0-4294967295"), "CPU or node lists are invalid");
    assert_refused(&["--sysroot"], &machine("=~node/online 0,70000"), "CPU or node lists are invalid");
    let nodes: String = (0..1024).map(|node| format!("=~node/node{node}/cpulist 0-65535\n")).collect();
    assert_refused(&["--sysroot"], &machine(&nodes), "CPU or node lists are invalid");
}

#[test]
fn json_that_a_few_masks_would_blow_up() {
    let irqs = || 0..800;
    let lines: String = irqs().map(|irq| format!("|{irq}: 1 1-edge eth0")).collect();
    let masks: String = irqs().map(|irq| format!("=proc/irq/{irq}/smp_affinity_list 0-65535\n")).collect();
    let listing = format!("=~cpu/cpu0/topology/physical_package_id 0\n=proc/interrupts CPU0{lines}\n{masks}");
    assert_refused(&["--format", "json", "--sysroot"], &archive::packed(listing.as_bytes()), "longer than 256 MiB");
}

#[test]
fn recordings() {
    let whole = fs::read(fixture("format-1-emulated.etop")).unwrap();
    let endless = [packed(&whole), packed(&[0; 1 << 20]).repeat(2 << 10)].concat();
    assert_refused(&["--replay"], &endless, "at most 512 MiB");

    // A key frame whose first section is a map with a list of 900,000 empty maps.
    let section = [&b"\x01\xab\xf7\x36\xa1\x64host\x9a\x00\x0d\xbb\xa0"[..], &[0xa0; 900_000]].concat();
    let frame = [&[1][..], &[0; 25], &section].concat();
    assert_refused(&["--replay"], &recording::sealed(&frame), "524,288");
}

#[test]
fn a_recording_with_a_terabyte_of_nothing_after_it_opens() {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::copy(fixture("format-1-emulated.etop"), file.path()).unwrap();
    File::options().write(true).open(file.path()).unwrap().set_len(1 << 40).unwrap();
    let (status, message) = within_a_gibibyte(&["--replay"], Some(file.path()));
    assert!(status == 0 && message.contains("belong to no frame"), "{message}");
}

#[test]
fn a_domain() {
    let plan = ["plan", "vm", "--vcpus", "1", "--memory", "1G", "--into"];
    assert_refused(&plan, &vec![b' '; 5 << 20], "longer than 4 MiB");
    assert_refused(&plan, "<domain>".repeat(400_000).as_bytes(), "limit");
    let attributes = |name: &str| (0..20_000).map(|number| format!(" {name}{number}='u'")).collect::<String>();
    let namespaces = format!("<domain><a{}>{}</a></domain>", attributes("xmlns:a"), "<b xmlns:z='q'/>".repeat(40_000));
    assert_refused(&plan, namespaces.as_bytes(), "256 namespaces");
    assert_refused(&plan, format!("<domain{}/>", attributes("a")).as_bytes(), "256 attributes");
}
