//! Modelled machines against the answers that their generator wrote down, in every kind of container.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::io::{self, Read, Write};

use epyctop::internals::ids::{CpuId, CpuSet};
use serde_json::Value;

use crate::support::{assert_error, json, machine, stdout};

const SMALL: &str = "7302p-l3-offline";

fn tar_of(name: &str) -> Vec<u8> {
    zstd::decode_all(fs::File::open(machine(name)).unwrap()).unwrap()
}

fn assert_topology(name: &str, ccd_source: &str, numa_mode: &str) {
    let mut archive = tar::Archive::new(zstd::Decoder::new(fs::File::open(machine(name)).unwrap()).unwrap());
    let expected: Value = serde_json::from_reader(archive.entries().unwrap().next().unwrap().unwrap()).unwrap();
    let document = json(&["--sysroot", &machine(name)]);
    let groups = |field: &str| -> BTreeSet<String> {
        let mut groups: BTreeMap<u64, Vec<CpuId>> = BTreeMap::new();
        for cpu in document["cpus"].as_array().unwrap().iter().filter(|cpu| cpu["online"] == true) {
            groups.entry(cpu[field].as_u64().unwrap()).or_default().push(CpuId(cpu["cpu"].as_u64().unwrap() as u32));
        }
        groups.into_values().map(|cpus| CpuSet::from_iter(cpus).to_string()).collect()
    };
    for (key, field) in [("sockets", "socket"), ("ccds", "ccd"), ("l3", "ccx"), ("cores", "core")] {
        assert_eq!(groups(field), serde_json::from_value(expected["."][key].clone()).unwrap(), "{name}: {key}");
    }
    assert_eq!(
        (document["topology"]["ccd_source"].as_str(), document["topology"]["numa_mode"].as_str()),
        (Some(ccd_source), Some(numa_mode))
    );
}

#[test]
fn turin_is_read_from_its_dies() {
    assert_topology("2x9965", "die_cpus_list", "NPS1");
    assert_topology("9555-cxl-nosmt", "die_cpus_list", "NPS1");
}

#[test]
fn rome_is_read_from_its_core_ids() {
    assert_topology("2x7742-nps4", "core_id", "NPS4");
    assert_topology(SMALL, "core_id", "L3 as NUMA");
}

#[test]
fn bergamo_on_an_old_kernel_is_read_from_its_apic_ids() {
    assert_topology("9754", "apicid", "NPS2");
}

/// In two streams, as parallel compressors write them.
fn compressed(tar: &[u8], compress: impl Fn(&[u8]) -> Vec<u8>) -> Vec<u8> {
    tar.chunks(tar.len() / 2 + 1).flat_map(compress).collect()
}

fn drained(mut encoder: impl Read) -> Vec<u8> {
    let mut bytes = Vec::new();
    encoder.read_to_end(&mut bytes).unwrap();
    bytes
}

fn xz(bytes: &[u8]) -> Vec<u8> {
    let mut writer = lzma_rust2::XzWriter::new(Vec::new(), lzma_rust2::XzOptions::with_preset(0)).unwrap();
    writer.write_all(bytes).unwrap();
    writer.finish().unwrap()
}

/// As `zstd --long=31` writes to a pipe.
fn with_a_window_of_2_gib(bytes: &[u8]) -> Vec<u8> {
    let mut packed = zstd::encode_all(bytes, 1).unwrap();
    assert_eq!(packed[4] & 0x20, 0, "the frame has a window descriptor");
    packed[5] = (31 - 10) << 3;
    packed
}

fn zipped(tar: &[u8]) -> Vec<u8> {
    let (mut zip, options) =
        (zip::ZipWriter::new(io::Cursor::new(Vec::new())), zip::write::SimpleFileOptions::default());
    for mut entry in tar::Archive::new(tar).entries().unwrap().map(Result::unwrap) {
        let path = format!("host/{}", entry.path().unwrap().display());
        if let Some(target) = entry.link_name().unwrap() {
            zip.add_symlink(path, target.display(), options).unwrap();
        } else if entry.header().entry_type().is_file() {
            zip.start_file(path, options).unwrap();
            io::copy(&mut entry, &mut zip).unwrap();
        }
    }
    zip.finish().unwrap().into_inner()
}

fn wrapped(files: &[(&str, &[u8])]) -> Vec<u8> {
    let mut builder = tar::Builder::new(Vec::new());
    for (path, content) in files {
        let mut header = tar::Header::new_gnu();
        header.set_size(content.len() as u64);
        builder.append_data(&mut header, path, *content).unwrap();
    }
    builder.into_inner().unwrap()
}

#[test]
fn an_archive_of_several_hosts_archives_names_them() {
    let (file, inner) = (tempfile::NamedTempFile::new().unwrap(), fs::read(machine(SMALL)).unwrap());
    fs::write(&file, wrapped(&[("all/a.tar.zst", &inner), ("all/b.tar.zst", &inner)])).unwrap();
    assert_error(&["--sysroot", file.path().to_str().unwrap()], "all/a.tar.zst and all/b.tar.zst");
}

#[test]
fn every_container_gives_the_same_report() {
    let (folder, tar) = (tempfile::tempdir().unwrap(), tar_of(SMALL));
    let inner = folder.path().join("unpacked/sosreport-db07");
    tar::Archive::new(&tar[..]).unpack(&inner).unwrap();
    let mut with_top = tar::Builder::new(Vec::new());
    with_top.follow_symlinks(false);
    with_top.append_dir_all("./sosreport-db07", &inner).unwrap();
    let archives = [
        ("plain", tar.clone()),
        ("top-folder", with_top.into_inner().unwrap()),
        ("gzip", compressed(&tar, |part| drained(flate2::read::GzEncoder::new(part, flate2::Compression::fast())))),
        ("bzip2", compressed(&tar, |part| drained(bzip2::read::BzEncoder::new(part, bzip2::Compression::fast())))),
        ("zstd-long", with_a_window_of_2_gib(&tar)),
        ("zip", zipped(&tar)),
        ("nested", wrapped(&[("sos-collector/sosreport-db07.tar.zst", &zstd::encode_all(&tar[..], 1).unwrap())])),
        ("xz", compressed(&tar, xz)),
        ("zstd", compressed(&tar, |part| zstd::encode_all(part, 1).unwrap())),
    ];
    let report = |name: &str| stdout(&["--sysroot", folder.path().join(name).to_str().unwrap(), "--format", "json"]);
    let expected = report("unpacked/sosreport-db07");
    assert!(expected.contains("model-7302p"));
    for name in ["unpacked", ".", "unpacked/sosreport-db07/sys", "unpacked/sosreport-db07/sys/devices/system/cpu"] {
        assert_eq!(report(name), expected, "{name}");
    }
    for (name, bytes) in archives {
        fs::write(folder.path().join(name), &bytes).unwrap();
        assert_eq!(report(name), expected, "{name}");
        fs::write(folder.path().join(name), &bytes[..bytes.len() * 2 / 3 - 1]).unwrap();
        assert_error(&["--sysroot", folder.path().join(name).to_str().unwrap()], "truncated");
    }
}
