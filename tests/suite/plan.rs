//! `epyctop plan vm`. Each domain here is put before libvirt's schema and its parser.

use std::fs;
use std::process::Command;

use insta::assert_snapshot;

use crate::support::{assert_error, epyctop, machine, skip};

const EXISTING: &str = r#"<?xml version="1.0"?>
<!-- Written by hand -->
<domain type="kvm" xmlns:qemu="http://libvirt.org/schemas/domain/qemu/1.0">
  <name>db &amp; more</name>
  <memory unit="GiB">4</memory>
  <vcpu current="1">2</vcpu>
  <vcpus>
    <vcpu id="0" enabled="yes" hotpluggable="no"/>
    <vcpu id="1" enabled="no" hotpluggable="yes"/>
  </vcpus>
  <cputune>
    <shares>2048</shares>
    <vcpupin vcpu="1" cpuset="3"/>
  </cputune>
  <os><type arch="x86_64" machine="pc-q35-7.2">hvm</type></os>
  <features/>
  <cpu mode="host-passthrough">
    <feature policy="disable" name="topoext"/>
    <feature policy="require" name="invtsc"/>
    <topology sockets="2" cores="1" threads="1"/>
  </cpu>
  <devices>
    <!-- The only disk -->
    <disk type="file"><source file="/srv/db.img"/><target dev="vda"/></disk>
  </devices>
  <qemu:commandline><qemu:arg value="-no-hpet"/></qemu:commandline>
</domain>
"#;

/// The domains and the explanation.
fn plan_into(name: &str, flags: &str, input: &[u8]) -> (String, String) {
    let mut command = epyctop(&["--sysroot", &machine(name), "plan", "vm"]);
    let output = command.args(flags.split(' ')).write_stdin(input).assert().success().get_output().clone();
    let xml = String::from_utf8(output.stdout).unwrap();
    xml.split_inclusive("</domain>").filter(|domain| !domain.trim().is_empty()).for_each(assert_libvirt_takes);
    (xml, String::from_utf8(output.stderr).unwrap())
}

fn plan(name: &str, flags: &str) -> (String, String) {
    plan_into(name, flags, b"")
}

fn assert_libvirt_takes(domain: &str) {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, domain.trim_start()).unwrap();
    let path = file.path().to_str().unwrap();
    for command in [&["virt-xml-validate", path, "domain"][..], &["virsh", "-c", "test:///default", "define", path]] {
        let Ok(output) = Command::new(command[0]).args(&command[1..]).output() else {
            return skip("it needs libvirt-clients and libxml2-utils");
        };
        assert!(output.status.success(), "{}\n{domain}", String::from_utf8_lossy(&output.stderr));
    }
}

/// All but the first two pins.
fn abridged(xml: &str) -> String {
    let is_kept = |line: &&str| !line.contains("<vcpupin") || line.contains("vcpu='0'") || line.contains("vcpu='1'");
    xml.lines().filter(is_kept).flat_map(|line| [line, "\n"]).collect()
}

#[test]
fn the_guides_guest_of_512_vcpus() {
    let (xml, explanation) = plan("2x9755", "--vcpus 512 --memory 672G --reserve-cores 0 --hugepages");
    let pins = (0..512).map(|vcpu| format!("<vcpupin vcpu='{vcpu}' cpuset='{}'/>", vcpu / 2 + vcpu % 2 * 256));
    let others = [
        "<memory unit='KiB'>704643072</memory>",
        "<topology sockets='2' dies='16' cores='8' threads='2'/>",
        "<cell id='0' cpus='0-255' memory='352321536' unit='KiB'>",
        "<cell id='1' cpus='256-511' memory='352321536' unit='KiB'>",
        "<driver intremap='on' eim='on'/>",
    ];
    pins.chain(others.map(String::from)).for_each(|line| assert!(xml.contains(&line), "{line}"));
    assert!(explanation.contains("hugepagesz=1GB hugepages=672 "), "{explanation}");
    assert_snapshot!("plan_512_vcpus", abridged(&xml));
}

#[test]
fn guests_of_many_shapes_are_valid() {
    for (name, flags, domains) in [
        ("2x9755", "--vcpus 256 --memory 336GiB --count 2 --reserve-cores 0 --name a<b", 2),
        ("2x9965", "--vcpus 700 --memory 1.2t", 1),
        ("2x7742-nps4", "--vcpus 96 --memory 100gb --hugepages", 1),
        ("9754", "--vcpus 7 --memory 513m --count 3", 3),
        ("7302p-l3-offline", "--vcpus 6 --memory 3G", 1),
        ("9555-cxl-nosmt", "--vcpus 1 --memory 1048576K", 1),
    ] {
        assert_eq!(plan(name, flags).0.matches("<domain ").count(), domains);
    }
}

#[test]
fn a_merge_keeps_all_else_and_changes_nothing_the_second_time() {
    let flags = "--vcpus 320 --memory 64G --hugepages --into -";
    let (xml, _) = plan_into("2x9755", flags, EXISTING.as_bytes());
    assert_snapshot!("plan_merged", abridged(&xml));
    assert_eq!(plan_into("2x9755", flags, xml.as_bytes()).0, xml);
    let (smaller, _) = plan_into("2x9755", "--vcpus 2 --memory 1G --into -", xml.as_bytes());
    assert!(!smaller.contains("<cell") && !smaller.contains("<memnode") && smaller.matches("<vcpupin").count() == 2);
}

#[test]
fn a_domain_that_was_saved_on_windows_merges_alike() {
    let merge = |input: &[u8]| plan_into("9555-cxl-nosmt", "--vcpus 4 --memory 8G --into -", input).0;
    let saved = format!("\u{feff}{}", EXISTING.replace('\n', "\r\n"));
    let expected = merge(EXISTING.as_bytes()).replace('\n', "\r\n");
    assert_eq!(merge(saved.as_bytes()), expected);
    assert_eq!(merge(&saved.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>()), expected);
}

#[test]
fn what_cannot_be_planned_says_why() {
    let (folder, turin) = (tempfile::tempdir().unwrap(), machine("2x9755"));
    let refuse = |flags: &str, words| {
        assert_error(&[&["--sysroot", &turin, "plan", "vm"][..], &Vec::from_iter(flags.split(' '))].concat(), words)
    };
    refuse("--vcpus 600 --memory 64G", "--vcpus 508 --memory 64G");
    refuse("--vcpus 2 --memory 64", "with its unit");
    refuse("--vcpus 2 --memory 1500M --hugepages", "give 2G");
    refuse("--vcpus 2 --memory 1G --count 2 --into x.xml", "leave out --count");
    for (content, words) in [
        (EXISTING.replace("pc-q35-7.2", "pc-i440fx-7.2"), "need a q35 machine"),
        (EXISTING.replace("<features/>", "<launchSecurity type='sev'/>"), "encrypted"),
        (EXISTING.replace("</domain>", ""), "not well-formed"),
        ("<network/>".to_owned(), "root element is <network>"),
        ("<domain>".repeat(200_000), "not well-formed"),
    ] {
        let path = folder.path().join("domain.xml");
        fs::write(&path, content).unwrap();
        refuse(&format!("--vcpus 256 --memory 8G --into {}", path.display()), words);
    }
}

#[test]
fn a_domain_in_a_namespace_is_refused() {
    let mut command = epyctop(&["--sysroot", &machine("9754"), "plan", "vm", "--vcpus=2", "--memory=1G", "--into=-"]);
    let output = command.write_stdin("<domain xmlns='urn:other'/>").assert().code(2).get_output().clone();
    assert!(String::from_utf8_lossy(&output.stderr).contains("has an xmlns"));
}
