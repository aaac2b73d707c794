//! DIMMs against `dmidecode` on the same table, and devices in sysroots and recordings.

use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};

use crate::support::{assert_error, json, screen, skip, stdout, unpacked};

const SERIAL: &str = "80CE0123ABCD4567";

/// An SMBIOS 3.3 memory device.
fn memory_device(handle: u16, [locator, bank]: &[String; 2], mib: u32, mts: u32) -> Vec<u8> {
    let mut fields = vec![0; 0x5c];
    let mut put = |offset: usize, bytes: &[u8]| fields[offset..][..bytes.len()].copy_from_slice(bytes);
    put(0, &[17, 0x5c]);
    put(2, &handle.to_le_bytes());
    put(0x0c, &(mib.min(0x7fff) as u16).to_le_bytes());
    put(0x1c, &mib.to_le_bytes());
    put(0x10, &[1, 2, 0x22]);
    put(0x18, &[3]);
    for (offset, extended_offset, mts) in [(0x15, 0x54, mts + 800), (0x20, 0x58, mts)] {
        put(offset, &u16::try_from(mts).unwrap_or(0xffff).to_le_bytes());
        put(extended_offset, &mts.to_le_bytes());
    }
    [fields, format!("{locator}\0{bank}\0{SERIAL}\0\0").into_bytes()].concat()
}

/// Two sockets of twelve slots, of which the third of the second socket is empty.
fn table(spelling: fn(u8, u8, char) -> [String; 2], mts: u32) -> Vec<u8> {
    let slot = |index: u8| {
        let labels = spelling(index / 12, index % 12, char::from(b'A' + index % 12));
        memory_device(
            index.into(),
            &labels,
            if index == 14 {
                0
            } else if index < 12 {
                65_536
            } else {
                16_384
            },
            mts,
        )
    };
    (0..24).flat_map(slot).chain([127, 4, 99, 0, 0, 0]).collect()
}

fn write(root: &Path, path: &str, content: impl AsRef<[u8]>) {
    fs::create_dir_all(root.join(path).parent().unwrap()).unwrap();
    fs::write(root.join(path), content).unwrap();
}

/// The locator, bank, bytes and two speeds of each installed DIMM. None without dmidecode.
fn by_dmidecode(table: &[u8]) -> Option<Vec<Value>> {
    let mut entry_point =
        [b"_SM3_\0\x18\x03\x03\0\x01\0", &(table.len() as u32).to_le_bytes()[..], &32u64.to_le_bytes(), &[0; 8]]
            .concat();
    entry_point[5] = entry_point.iter().fold(0u8, |sum, byte| sum.wrapping_sub(*byte));
    let dump = tempfile::NamedTempFile::new().unwrap();
    fs::write(&dump, [&entry_point, table].concat()).unwrap();
    let output = Command::new("dmidecode").args(["--type", "17", "--from-dump"]).arg(dump.path()).output().ok()?;
    let dimm = |text: &str| {
        let field = |name| text.lines().find_map(|line| line.strip_prefix(&format!("\t{name}: ")));
        let number = |name| field(name)?.split(' ').next()?.parse::<u64>().ok();
        Some(json!([
            field("Locator"),
            field("Bank Locator"),
            number("Size")? << 30,
            number("Configured Memory Speed"),
            number("Speed")
        ]))
    };
    Some(String::from_utf8(output.stdout).unwrap().split("Memory Device").filter_map(dimm).collect())
}

#[test]
fn each_spelling_gives_dmidecodes_dimms_and_names_the_empty_channel() {
    type Spelling = fn(u8, u8, char) -> [String; 2];
    let spellings: [(Spelling, u32, Value, &str); 6] = [
        (|socket, _, letter| ["DIMM 0".into(), format!("P{socket} CHANNEL {letter}")], 4800, json!("D"), "C"),
        (
            |socket, number, letter| [format!("DIMM{letter}1"), format!("P{socket}_Node0_Channel{number}_Dimm0")],
            6000,
            json!("D"),
            "C",
        ),
        (|socket, _, letter| [format!("P{}-DIMM{letter}1", socket + 1), "BANK 0".into()], 70_000, json!("D"), "C"),
        (|socket, _, letter| [format!("CPU{}_DIMM_{letter}1", socket + 1), "NODE 1".into()], 4800, json!("D"), "C"),
        (
            |socket, number, _| [format!("PROC {} DIMM {}", socket + 1, number + 1), "Not Specified".into()],
            4800,
            Value::Null,
            "PROC 2 DIMM 3",
        ),
        (
            |socket, number, _| [format!("DIMM-1{}", char::from(b'A' + socket * 12 + number)), "NODE 1".into()],
            4800,
            json!("P"),
            "O",
        ),
    ];
    let machine = unpacked("2x9755");
    for (spelling, mts, channel, empty) in spellings {
        let Some(expected) = by_dmidecode(&table(spelling, mts)) else { return skip("it needs dmidecode") };
        write(machine.path(), "sys/firmware/dmi/tables/DMI", table(spelling, mts));
        let snapshot = json(&["--sysroot", machine.path().to_str().unwrap()]);
        let dimms = snapshot["dimms"].as_array().unwrap();
        let fields = |dimm: &Value| {
            Value::from_iter(["locator", "bank", "bytes", "mts", "rated_mts"].map(|name| dimm[name].clone()))
        };
        assert_eq!((expected.len(), Vec::from_iter(dimms.iter().map(fields))), (23, expected));
        assert_eq!((&dimms[14]["socket"], &dimms[14]["channel"]), (&json!(1), &channel));
        assert_eq!(snapshot["sockets"][1]["dram_peak_bytes_per_s"], 11.0 * f64::from(mts) * 8e6);
        let message = format!("Socket 1 has DIMMs in 11 of its 12 channels; {empty} is empty.");
        assert!(
            snapshot["findings"].as_array().unwrap().iter().any(|it| it["message"] == *message),
            "{}",
            snapshot["findings"]
        );
        assert!(!snapshot.to_string().contains(SERIAL));
    }
}

#[test]
fn empty_slots_are_listed_by_number_and_those_of_an_empty_socket_are_not() {
    for (name, label, empty) in [
        (
            "2x9755",
            (|index| format!("{}{}", ["A", "B"][index / 12], index % 12 + 1)) as fn(usize) -> String,
            "A9, A10, A11",
        ),
        ("9555-cxl-nosmt", |index| format!("DIMM-1{}", char::from(b'A' + index as u8)), "I, J, K"),
    ] {
        let is_filled = |index| index < 8 || index == 11 || (index > 11 && name == "2x9755");
        let slot = |index| {
            memory_device(index as u16, &[label(index), "NODE".into()], if is_filled(index) { 16_384 } else { 0 }, 4800)
        };
        let machine = unpacked(name);
        write(
            machine.path(),
            "sys/firmware/dmi/tables/DMI",
            Vec::from_iter((0..24).flat_map(slot).chain([127, 4, 99, 0, 0, 0])),
        );
        let text = stdout(&["--sysroot", machine.path().to_str().unwrap(), "--snapshot"]);
        let text = Vec::from_iter(text.split_whitespace()).join(" ");
        // Nine channels of 4800 MT/s and 8 bytes.
        assert!(text.contains(&format!("empty: {empty}; peak 346 GB/s")), "{text}");
    }
}

#[test]
fn edac_alone_gives_dimms_and_its_errors_go_to_a_slot_only_by_its_label() {
    let machine = unpacked("2x9755");
    let rank = |number: u8, label: &str, errors: u8| {
        let files = [
            ("dimm_location", format!("csrow {number} channel 3 ")),
            ("size", "32768".into()),
            ("dimm_label", label.into()),
            ("dimm_ce_count", errors.to_string()),
        ];
        files.iter().for_each(|(name, text)| {
            write(machine.path(), &format!("sys/devices/system/edac/mc/mc1/rank{number}/{name}"), text)
        });
    };
    let dimms = || json(&["--sysroot", machine.path().to_str().unwrap()])["dimms"].take();
    rank(0, "mc#1csrow#0channel#3", 0);
    rank(1, "mc#1csrow#1channel#3", 7);
    let expected = json!([{"socket": 1, "channel": "3", "locator": "mc1 channel 3 DIMM 0", "bank": "", "bytes": 64u64 << 30, "mts": null, "rated_mts": null, "corrected_errors": 7}]);
    assert_eq!(dimms(), expected);
    write(
        machine.path(),
        "sys/firmware/dmi/tables/DMI",
        table(|socket, _, letter| ["DIMM 0".into(), format!("P{socket} CHANNEL {letter}")], 4800),
    );
    assert_eq!(dimms()[13]["corrected_errors"], Value::Null);
    rank(1, "P1 CHANNEL B DIMM 0", 7);
    let dimms = dimms();
    assert_eq!([&dimms[12]["corrected_errors"], &dimms[13]["corrected_errors"]], [0, 7]);
}

#[test]
fn no_hardware_id_is_read_and_redaction_replaces_a_name_that_holds_one() {
    let (machine, card) = (unpacked("9754"), "sys/bus/pci/devices/0000:41:00.0");
    let files = [
        ("class", "0x020000"),
        ("local_cpulist", "0-3"),
        ("serial_number", SERIAL),
        ("net/enx0c42a1b2c3d4/address", "0c:42:a1:b2:c3:d4"),
    ];
    files.iter().for_each(|(name, text)| write(machine.path(), &format!("{card}/{name}"), text));
    write(machine.path(), "proc/interrupts", "CPU0\n40: 9 PCI-MSI 1-edge enx0c42a1b2c3d4-TxRx-0\n");
    write(machine.path(), "proc/cmdline", "root=UUID=5ec2e7 ip=10.0.0.9 iommu=pt");
    write(machine.path(), "sys/class/net/README", "");
    std::os::unix::fs::symlink(
        "../../bus/pci/devices/0000:41:00.0/net/enx0c42a1b2c3d4",
        machine.path().join("sys/class/net/enx0c42a1b2c3d4"),
    )
    .unwrap();
    let sysroot = ["--sysroot", machine.path().to_str().unwrap()];
    let [plain, redacted] = [json(&sysroot), json(&[&sysroot[..], &["--redact"]].concat())];
    assert_eq!(
        (&plain["devices"][0]["names"], &plain["host"]["boot_options"]),
        (&json!(["enx0c42a1b2c3d4"]), &json!(["iommu=pt"]))
    );
    assert!([SERIAL, "0c:42", "5ec2e7", "10.0.0.9"].iter().all(|secret| !plain.to_string().contains(secret)));
    assert_eq!([&redacted["devices"][0]["names"][0], &redacted["irqs"][0]["name"]], ["nic-1", "nic-1-TxRx-0"]);
    assert!(!redacted.to_string().contains("0c42a1"));
}

#[test]
fn dev_takes_every_name_in_a_recording() {
    let recording = screen::recording("2x9755");
    for name in ["eth0", "MLX5_0", "eth0v1", "c1:00.3", "/dev/dri/renderD128", "0000:81:00.0"] {
        assert_eq!(stdout(&["--replay", &recording, "cpus", &format!("dev:{name}")]), "128-255,384-511\n", "{name}");
    }
    assert_error(&["--replay", &recording, "cpus", "dev:eth9"], "there is no device 'eth9'");
}
