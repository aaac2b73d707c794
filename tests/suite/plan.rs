//! `epyctop plan vm`. Each domain here is put before libvirt's schema and its parser.

use std::fs;
use std::process::Command;

use insta::assert_snapshot;

use crate::support::{assert_error, epyctop, json, machine, screen, skip, unpacked};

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
  <os><type arch="x86_64" machine="pc-q35-8.2">hvm</type></os>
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
    let (xml, explanation) = run(name, flags, input);
    xml.split_inclusive("</domain>").filter(|domain| !domain.trim().is_empty()).for_each(assert_libvirt_takes);
    (xml, explanation)
}

/// On a modelled machine or, for a name that ends in `-modelled`, on its recording, which has devices.
fn run(name: &str, flags: &str, input: &[u8]) -> (String, String) {
    let host = name
        .strip_suffix("-modelled")
        .map_or_else(|| ["--sysroot".into(), machine(name)], |name| ["--replay".into(), screen::recording(name)]);
    let mut command = epyctop(&[&host[0], &host[1], "plan", "vm"]);
    let output = command.args(flags.split(' ')).write_stdin(input).assert().success().get_output().clone();
    (String::from_utf8(output.stdout).unwrap(), String::from_utf8(output.stderr).unwrap())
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
    assert!(explanation.contains("hugepagesz=1G hugepages=672\n"), "{explanation}");
    assert_snapshot!("plan_512_vcpus", abridged(&xml));
}

#[test]
fn guests_of_many_shapes_are_valid() {
    for (name, flags, domains) in [
        ("2x9755", "--vcpus 256 --memory 336GiB --count 2 --reserve-cores 0 --name a<b", 2),
        ("2x9965", "--vcpus 700 --memory 1.05t --iothreads 4", 1),
        ("2x9755", "--vcpus 128 --memory 8G --sev-es --hugepages", 1),
        ("2x7742-nps4", "--vcpus 96 --memory 100gb --hugepages", 1),
        ("9754", "--vcpus 7 --memory 513m --count 3", 3),
        ("7302p-l3-offline", "--vcpus 6 --memory 3G", 1),
        ("9555-cxl-nosmt", "--vcpus 1 --memory 1048576K", 1),
        ("2x7742-nps4", "--vcpus 128 --memory 256G --no-smt --reserve-cores 0", 1),
        ("2x9755", "--vcpus 448 --memory 690G --reserve-per CCX", 1),
        ("2x9755", "--vcpus 32 --memory 64G --spread --no-smt", 1),
        ("2x7742-nps4", "--vcpus 45 --memory 8G --overcommit 3:2 --count 2", 2),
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
    refuse("--vcpus 256 --memory 64G --sev", "an encrypted guest cannot have");
    refuse("--vcpus 130 --memory 64G --format xl", "at most 128");
    refuse("--vcpus 18 --memory 1G --on ccd:3", "--vcpus 16 --memory 1G");
    refuse("--vcpus 2 --memory 1G --sev-snp --hugepages", "leave out --hugepages");
    refuse("--vcpus 2 --memory 64", "with its unit");
    refuse("--vcpus 2 --memory 1500M --hugepages", "give 2G");
    refuse("--vcpus 2 --memory 1G --count 2 --into x.xml", "leave out --count");
    for (content, words) in [
        (EXISTING.replace("pc-q35-8.2", "pc-i440fx-7.2"), "need a q35 machine"),
        (EXISTING.replace("pc-q35-8.2", "pc-q35-7.2"), "at most 288 vCPUs; change it to pc-q35-8.1"),
        (EXISTING.replace("<devices>", "<devices><iommu model='virtio'/>"), "the domain has virtio"),
        (EXISTING.replace("<shares>", "<vcpusched vcpus='400' scheduler='batch'/><shares>"), "names a vCPU"),
        ("cores 4".to_owned(), "line 1 is neither"),
        (EXISTING.replace("<features/>", "<launchSecurity type='sev'/>"), "encrypted"),
        (EXISTING.replace("</domain>", ""), "not well-formed"),
        ("<network/>".to_owned(), "root element is <network>"),
        ("<domain>".repeat(200_000), "limit of 50,000 tags"),
        ("<domain>".repeat(40_000), "limit of 64 levels"),
    ] {
        let path = folder.path().join("domain.xml");
        fs::write(&path, content).unwrap();
        refuse(&format!("--vcpus 320 --memory 8G --into {}", path.display()), words);
    }
}

#[test]
fn a_domain_in_a_namespace_is_refused() {
    let mut command = epyctop(&["--sysroot", &machine("9754"), "plan", "vm", "--vcpus=2", "--memory=1G", "--into=-"]);
    let output = command.write_stdin("<domain xmlns='urn:other'/>").assert().code(2).get_output().clone();
    assert!(String::from_utf8_lossy(&output.stderr).contains("has an xmlns"));
}

const PASSTHROUGH: &str = include_str!("../fuzz/seeds/passthrough.xml");
const PROXMOX: &str = include_str!("../fuzz/seeds/proxmox.conf");

/// The address of a device on each socket of the modelled Turin.
fn a_device_on_each_node() -> [String; 2] {
    let snapshot = json(&["--replay", &screen::recording("2x9755")]);
    let on = |node: u32| snapshot["devices"].as_array().unwrap().iter().find(|it| it["node"] == node).unwrap();
    [0, 1].map(|node| on(node)["address"].as_str().unwrap().to_owned())
}

#[test]
fn devices_on_two_sockets_each_get_a_bus_on_their_node() {
    let [first, second] = a_device_on_each_node().map(|address| format!("bus='0x{}'", &address[5..7]));
    let domain = PASSTHROUGH.replace("bus='0x41'", "@").replace("bus='0xc1'", &first).replace('@', &second);
    let (xml, explanation) = plan_into("2x9755-modelled", "--into -", domain.as_bytes());
    assert_snapshot!("plan_passthrough", format!("{explanation}{xml}"));
    assert_eq!(plan_into("2x9755-modelled", "--into -", xml.as_bytes()).0, xml);
    let (on_one_node, warnings) = plan_into("2x9755-modelled", "--into - --on node:1", xml.as_bytes());
    assert!(!on_one_node.contains("<node>1") && warnings.contains("no core on node 0"), "{warnings}");
    let old_machine =
        domain.replace("pc-q35-8.2", "pc").replace("pcie-root-port", "pci-bridge").replace("pcie-root", "pci-root");
    assert!(plan_into("2x9755-modelled", "--into -", old_machine.as_bytes()).0.contains("pci-expander-bus"));
}

#[test]
fn what_would_stop_a_larger_guest_is_raised_or_merged() {
    let domain =
        PASSTHROUGH.replace("</devices>", "<iommu model='intel'><driver intremap='off' iotlb='on'/></iommu></devices>");
    let (xml, _) = plan_into("2x9755", "--into - --vcpus 320 --memory 1100G", domain.as_bytes());
    for line in [
        "<driver eim='on' caching_mode='on' intremap='on' iotlb='on'/>",
        "<maxMemory slots='4' unit='KiB'>2308964352</maxMemory>",
        "<hard_limit unit='KiB'>1191608320</hard_limit>",
        "<maxphysaddr mode='emulate' bits='42'/>",
    ] {
        assert!(xml.contains(line), "{line} in {}", abridged(&xml));
    }
}

#[test]
fn near_a_device_means_its_node_and_an_unknown_one_lists_the_candidates() {
    let [_, address] = a_device_on_each_node();
    let (xml, _) = plan("2x9755-modelled", &format!("--vcpus 4 --memory 4G --near {}", address[5..].to_uppercase()));
    assert!(xml.contains("<memory mode='strict' nodeset='1'/>"), "{xml}");
    let turin = screen::recording("2x9755");
    assert_error(&["--replay", &turin, "plan", "vm", "--vcpus=2", "--memory=1G", "--near=eth9"], &address);
}

#[test]
fn encryption_follows_what_the_host_offers_and_an_iommu_group_is_warned_of() {
    let host = unpacked("9555-cxl-nosmt");
    for (path, text) in [
        ("sys/module/kvm_amd/parameters/sev", "Y"),
        ("sys/module/kvm_amd/parameters/sev_es", "Y"),
        ("sys/fs/cgroup/misc.capacity", "sev 400\nsev_es 9"),
        ("sys/fs/cgroup/misc.current", "sev 1\nsev_es 9"),
        ("sys/bus/pci/devices/0000:41:00.0/local_cpulist", "0-3"),
        ("sys/bus/pci/devices/0000:41:00.0/iommu_group/devices/0000:41:00.1", ""),
        ("sys/bus/pci/devices/0000:41:00.0/iommu_group/devices/0000:c1:00.0", ""),
    ] {
        let path = host.path().join(path);
        fs::create_dir_all(path.parent().unwrap()).and_then(|()| fs::write(path, text)).unwrap();
    }
    let root = host.path().to_str().unwrap();
    assert_eq!(json(&["--sysroot", root])["host"]["sev"]["sev_guests_left"], 399);
    let arguments = |flag| ["--sysroot", root, "plan", "vm", "--into", "tests/fuzz/seeds/passthrough.xml", flag];
    assert_error(&arguments("--sev-snp"), "does not offer SEV-SNP");
    assert_error(&arguments("--sev-es"), "keys left for 0 guests");
    let output = epyctop(&arguments("--sev")).assert().success().get_output().clone();
    let (xml, warnings) = (String::from_utf8_lossy(&output.stdout), String::from_utf8_lossy(&output.stderr));
    assert_libvirt_takes(&xml);
    assert!(
        ["<policy>0x0003", "<locked/>", "<os firmware='efi'>", "<driver iommu='on' name="]
            .iter()
            .all(|it| xml.contains(it)),
        "{xml}"
    );
    assert!(warnings.contains("IOMMU group of 0000:41:00.0 also holds 0000:41:00.1;"), "{warnings}");
    // This libvirt is older than SNP, so that is checked by its words alone.
    let snp = run("2x9755", "--vcpus 2 --memory 1G --sev-snp", b"").0;
    assert!(snp.contains("<launchSecurity type='sev-snp'>") && snp.contains("<loader stateless='yes'/>"), "{snp}");
}

#[test]
fn a_proxmox_file_keeps_its_comments_and_snapshots_however_it_was_saved() {
    let [_, address] = a_device_on_each_node();
    let conf = PROXMOX.replace("0000:c1:00", address.trim_end_matches(".0")).replace(",memory\n", "\n");
    let (merged, explanation) = run("2x9755-modelled", "--into -", conf.as_bytes());
    assert_snapshot!("plan_proxmox_merged", format!("{explanation}{merged}"));
    let saved = format!("\u{feff}\r\n{}\r\n", conf.replace('\n', "\r\n"));
    assert_eq!(run("2x9755-modelled", "--into - --format proxmox", saved.as_bytes()).0, merged);
    assert_eq!(run("2x9755-modelled", "--into -", merged.as_bytes()).0, merged);
}

/// The patterns are those of the options in qemu-server's schema.
#[test]
fn the_qm_command_fits_proxmoxs_schema() {
    let script = run("2x7742-nps4", "--vcpus 96 --memory 100G --hugepages --sev --format proxmox --name 104", b"").0;
    let command = &script[script.find("qm set").unwrap()..script.find("mkdir").unwrap()];
    let words = Command::new("sh")
        .args(["-c", &format!("qm() {{ printf '%s\\n' \"$@\"; }}; {command}")])
        .output()
        .unwrap()
        .stdout;
    let words = Vec::from_iter(str::from_utf8(&words).unwrap().lines());
    assert_eq!(words[..2], ["set", "104"]);
    let ids = r"\d+(-\d+)?(;\d+(-\d+)?)*";
    for [flag, value] in words[2..].as_chunks().0 {
        let pattern = match flag.trim_start_matches("--") {
            "sockets" | "cores" | "memory" => r"[1-9]\d*",
            "keephugepages" | "numa" => "[01]",
            "affinity" => &ids.replace(';', ","),
            "numa0" | "numa1" | "numa2" | "numa3" => {
                &format!(r"cpus={ids},hostnodes={ids},memory=\d+,policy=(preferred|bind|interleave)")
            }
            "hugepages" => "any|2|1024",
            "amd-sev" => "type=(std|es|snp)(,no-debug=[01])?",
            "bios" => "seabios|ovmf",
            "delete" => r"vcpus(,numa[0-7])*",
            other => panic!("{other} is not in the schema"),
        };
        assert!(regex_lite::Regex::new(&format!("^({pattern})$")).unwrap().is_match(value), "{flag} {value}");
    }
    assert!(words.contains(&"cpus=72-95,hostnodes=3,memory=25600,policy=bind"), "{command}");
    assert!(script.contains("qm set 104 --hookscript local:snippets/epyctop-104.sh ;;"), "{script}");
}

#[test]
fn xl_gets_whole_cores_in_xens_numbers() {
    // Linux numbers these two cores 8 and 264, and 9 and 265. Four CCDs of 16 CPUs have lower APIC ids.
    let (config, advice) = run("2x9755", "--vcpus 4 --memory 8G --format xl", b"");
    assert!(config.contains(r#"cpus = ["64", "65", "66", "67"]"#), "{config}");
    assert!(
        advice.contains("dom0_mem=65536M,max:65536M dom0_max_vcpus=4")
            && advice.contains("xl vcpu-pin 0 all 0-1,256-257"),
        "{advice}"
    );
}
