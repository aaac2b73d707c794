//! `epyctop diff` of two hosts, and of two results of `bench`.

use std::fs;
use std::path::Path;

use insta::assert_snapshot;
use serde_json::{Value, json as value};
use tempfile::TempDir;

use crate::support::{assert_error, epyctop, fixture, json, machine, screen, stdout, unpacked};

fn write(root: &Path, path: &str, content: impl AsRef<[u8]>) -> String {
    fs::create_dir_all(root.join(path).parent().unwrap()).unwrap();
    fs::write(root.join(path), content).unwrap();
    root.join(path).display().to_string()
}

/// As a sos report has it, and with a NIC and a GPU. Each card has an address, a width and a speed.
fn host(bios: &str, boot_line: &str, dimm_speed: &str, cards: [(&str, u32, &str); 2]) -> TempDir {
    let folder = unpacked("7302p-l3-offline");
    let dimms = fs::read_to_string(fixture("outputs/dmidecode.txt")).unwrap().replace("4400", dimm_speed);
    write(folder.path(), "sos_commands/hardware/dmidecode", dimms);
    write(folder.path(), "sys/devices/virtual/dmi/id/bios_version", bios);
    write(folder.path(), "proc/cmdline", boot_line);
    for ((address, width, speed), class) in cards.into_iter().zip(["0x020000", "0x030200"]) {
        let files = [
            ("class", class),
            ("vendor", "0xfffe"),
            ("device", &class[..6]),
            ("max_link_width", "16"),
            ("max_link_speed", "16.0 GT/s PCIe"),
            ("current_link_width", &width.to_string()),
            ("current_link_speed", &format!("{speed} GT/s PCIe")),
        ];
        for (name, text) in files {
            write(folder.path(), &format!("sys/bus/pci/devices/0000:{address}/{name}"), text);
        }
    }
    folder
}

fn settings(diff: &Value) -> Vec<String> {
    let line = |it: &Value| ["name", "before", "after"].map(|field| it[field].as_str().unwrap()).join(" | ");
    diff["settings"].as_array().unwrap().iter().map(line).collect()
}

#[test]
fn two_hosts_differ_alike_as_folders_archives_and_snapshots() {
    let trusted = host("2.1", "ro iommu=pt", "3200", [("41:00.0", 16, "16.0"), ("81:00.0", 16, "16.0")]);
    // Its NIC is in another slot with half of the lanes, and its GPU is idle.
    let new = host("2.4", "iommu=pt idle=poll", "2666", [("c1:00.0", 8, "16.0"), ("81:00.0", 16, "2.5")]);
    let [before, after] = [&trusted, &new].map(|folder| folder.path().to_str().unwrap());
    let diff = json(&["diff", before, after]);
    let changed = settings(&diff);
    let expected =
        ["dimm-speed | 3200 MT/s | 2666 MT/s", "bios | 2.1 | 2.4", "boot-options | iommu=pt | iommu=pt idle=poll"];
    assert!(changed.len() == 4 && changed[..3] == expected, "{changed:?}");
    assert!(changed[3].starts_with("pcie 0000:41:00.0") && changed[3].ends_with("Gen4 x16 | Gen4 x8"), "{changed:?}");
    assert!(diff["findings_new"].to_string().contains("pcie-degraded"), "{diff}");
    let text = stdout(&["diff", before, after]);
    assert!(
        text.contains("\nDIMM speed: 3200 MT/s → 2666 MT/s\nBIOS: 2.1 → 2.4\nboot-options: now with idle=poll\n"),
        "{text}"
    );

    let (files, mut archive) = (tempfile::tempdir().unwrap(), tar::Builder::new(Vec::new()));
    archive.follow_symlinks(false);
    archive.append_dir_all("sosreport-new", after).unwrap();
    let archive = write(files.path(), "sos.tar", archive.into_inner().unwrap());
    let [old_json, new_json] = [before, after].map(|path| json(&["--sysroot", path]).to_string());
    let utf16 = Vec::from_iter(format!("\u{feff}{new_json}").encode_utf16().flat_map(u16::to_le_bytes));
    let [old_file, new_file] = [write(files.path(), "a", &old_json), write(files.path(), "b", utf16)];
    for pair in [[before, &archive], [&old_file, &new_file], [&old_file, after]] {
        assert_eq!(json(&["diff", pair[0], pair[1]]), diff, "{pair:?}");
    }
    for (input, other) in [(old_json.into_bytes(), before), (fs::read(&archive).unwrap(), after)] {
        let piped = epyctop(&["diff", "-", other]).write_stdin(input).assert().success();
        assert!(piped.get_output().stdout.starts_with(b"The two sides agree in the "));
    }
}

#[test]
fn smt_and_nps_lead() {
    let [before, after] = ["2x7742-nps4", "9555-cxl-nosmt"].map(|name| format!("fixtures/machines/{name}.tar.zst"));
    assert_snapshot!("hosts", stdout(&["diff", &before, &after]));
}

#[test]
fn a_released_snapshot_agrees_with_its_recording_and_what_it_lacks_is_unknown() {
    let [snapshot, recording] =
        ["json", "etop"].map(|it| fixture(&format!("format-1-hardware.{it}")).display().to_string());
    let diff = json(&["diff", &snapshot, &recording]);
    let unknown = diff["settings_not_compared"].as_array().unwrap();
    assert_eq!(settings(&diff), [""; 0]);
    assert!(
        unknown.contains(&value!("thp")) && !unknown.contains(&value!("smt")) && !unknown.contains(&value!("dimms"))
    );
}

#[test]
fn other_files_are_refused_by_what_they_are() {
    let (folder, host) = (tempfile::tempdir().unwrap(), machine("9754"));
    for (content, words) in [
        ("", "it is empty"),
        ("{\"schema\":1,\"findings\":[]}", "it is not the JSON of a snapshot"),
        ("{\"topology\":{},\"cp", "save it again"),
        ("Architecture: x86_64", "the output of lscpu"),
    ] {
        assert_error(&["diff", &write(folder.path(), "file", content), &host], words);
    }
    assert_error(&["diff", &host, &screen::recording("9754"), "--at", "5s"], "--at divides one recording");
}

/// Two nodes of eight cores, with 200 GB/s to their own memory.
fn bench(remote: f64, array_bytes: u64, change: impl Fn(&mut Value)) -> Value {
    let row = |(cpus, memory): (u32, u32)| {
        let rate = if cpus == memory { 200e9 } else { remote };
        let mut row = value!({"cpus": Vec::from_iter(cpus * 8..cpus * 8 + 8), "mean_bytes_per_s": {},
                              "read_bytes_per_s": rate, "copy_bytes_per_s": rate, "triad_bytes_per_s": rate});
        row["tried"] = value!([row]);
        let part = value!({"scope": "node", "number": cpus, "memory_nodes": [memory], "array_bytes": array_bytes});
        row.as_object_mut().unwrap().extend(part.as_object().unwrap().clone());
        row
    };
    let mut result = value!({
        "host": {"name": "db", "cpu_model": "9354", "uptime_s": remote as u64}, "kernel": "avx2", "complete": true,
        "busy_host": false, "bandwidth": ([(0, 0), (0, 1), (1, 0), (1, 1)].map(row)), "latency": [], "core_to_core": [],
        "findings": [],
    });
    change(&mut result);
    result
}

fn diff_of(before: &Value, after: &Value) -> (Value, String) {
    let folder = tempfile::tempdir().unwrap();
    let [before, after] = [("a", before), ("b", after)].map(|(name, it)| write(folder.path(), name, it.to_string()));
    (json(&["diff", &before, &after]), stdout(&["diff", &before, &after]))
}

#[test]
fn bandwidth_between_nodes_is_a_figure_of_its_own() {
    for (name, parts) in [("db", &["node:0 to node:1", "node:1 to node:0"][..]), ("other", &["node to remote memory"])]
    {
        let (diff, _) =
            diff_of(&bench(120e9, 1 << 30, |_| {}), &bench(40e9, 1 << 30, |it| it["host"]["name"] = name.into()));
        let changes = diff["changes"].as_array().unwrap().iter();
        let changed = changes.filter(|it| it["significant"] == true && it["metric"] == "read_bytes_per_s");
        let changed = Vec::from_iter(changed.map(|it| value!([it["part"], it["before"], it["after"]])));
        assert_eq!(changed, Vec::from_iter(parts.iter().map(|part| value!([part, 120e9, 40e9]))));
        assert_eq!(settings(&diff), [""; 0], "the uptime is no setting");
    }
}

#[test]
fn unlike_runs_are_not_compared_and_what_a_run_did_not_test_has_not_gone() {
    let finding = |id| value!({"id": id, "level": "warn", "message": "It is slow."});
    let before = bench(120e9, 1 << 30, |it| it["findings"] = value!([finding("slow-node"), finding("slow-dimms")]));
    let fewer_threads = |it: &mut Value| {
        it["bandwidth"].as_array_mut().unwrap().iter_mut().for_each(|row| row["tried"][0]["cpus"] = value!([0]));
    };
    for (after, reason, gone) in [
        (bench(40e9, 1 << 29, |_| {}), "arrays of different sizes", 1),
        (bench(40e9, 1 << 30, fewer_threads), "different numbers of threads", 1),
        (bench(40e9, 1 << 30, |it| it["bandwidth"] = value!([])), "not measured after", 0),
    ] {
        let (diff, text) = diff_of(&before, &after);
        assert!(diff["changes"] == value!([]) && diff["not_compared"].as_array().unwrap().len() == 12, "{diff}");
        assert!(text.starts_with("No figure could be compared") && text.contains(reason), "{text}");
        assert_eq!(diff["findings_gone"].as_array().unwrap().len(), gone, "{text}");
        assert!(text.contains("Found before, and not checked after: slow-dimms"), "{text}");
    }
    let cured = bench(120e9, 1 << 30, |it| it["judged"] = value!(["slow-dimms"]));
    assert_eq!(diff_of(&before, &cured).0["findings_gone"].as_array().unwrap().len(), 2);
    // Another processor has another L3, and so other arrays by default.
    let other_model = bench(120e9, 1 << 29, |it| it["host"]["cpu_model"] = "9124".into());
    assert_eq!(diff_of(&before, &other_model).0["not_compared"], value!([]));
}
