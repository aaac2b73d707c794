//! Sysroot archives. Each tar header has a checksum, so an input that starts with `=` is a listing instead, from which
//! the archive is made here: a line for each file, as `=PATH CONTENT`, with `~` for `sys/devices/system/`
//! and `|` for a line break.

use std::io::Write;
use std::sync::Arc;

use epyctop::internals::collect::sysroot_sample;
use epyctop::internals::feed::Player;
use epyctop::internals::sample::Sample;
use epyctop::internals::sysfs::SysFs;
use epyctop::internals::topology::selector;

use super::outputs;

const LISTING: &[u8] = include_bytes!("../seeds/machine.txt");

pub fn seeds() -> Vec<Vec<u8>> {
    let few_files = packed(&LISTING.split_inclusive(|&byte| byte == b'\n').take(6).collect::<Vec<_>>().concat());
    vec![LISTING.to_vec(), zstd::encode_all(&packed(LISTING)[..], 1).unwrap(), few_files]
}

/// The same function runs them, as a sysroot is told by its content.
pub fn hwloc_seeds() -> Vec<Vec<u8>> {
    vec![include_bytes!("../seeds/hwloc.xml").to_vec()]
}

/// A PCI device, EDAC, SEV and the load, before the rest of the machine.
pub fn hardware_seeds() -> Vec<Vec<u8>> {
    vec![[include_bytes!("../seeds/hardware.txt"), LISTING].concat()]
}

pub fn run(input: &[u8]) -> bool {
    let Some(source) = open(&if input.starts_with(b"=") { packed(input) } else { input.to_vec() }) else {
        return false;
    };
    let Ok(sample) = sysroot_sample(&source) else { return false };
    if let Ok(cpus) =
        selector::select("dev:eth0 + cgroup:db.slice", &sample.topology, Some(&source), &sample.system.device_cpus())
    {
        assert!(cpus.is_subset(sample.topology.online()));
    }
    outputs::exercise(Player::live(Arc::new(sample)), input.len());
    true
}

/// Two sockets with a core of two threads each.
pub fn small_source() -> SysFs {
    open(&packed(LISTING)).unwrap()
}

pub fn small_machine() -> Sample {
    sysroot_sample(&small_source()).unwrap()
}

fn open(archive: &[u8]) -> Option<SysFs> {
    let mut file = tempfile::NamedTempFile::new().unwrap();
    file.write_all(archive).unwrap();
    SysFs::sysroot(file.path()).ok()
}

pub fn packed(listing: &[u8]) -> Vec<u8> {
    let (mut builder, listing) = (tar::Builder::new(Vec::new()), String::from_utf8_lossy(listing));
    for (path, content) in listing.lines().filter_map(|line| line.strip_prefix('=')?.split_once(' ')) {
        let (path, mut header) = (path.replace('~', "sys/devices/system/"), tar::Header::new_gnu());
        let target = content.strip_prefix("-> ");
        header.set_entry_type(if target.is_some() { tar::EntryType::Symlink } else { tar::EntryType::Regular });
        header.set_size(if target.is_some() { 0 } else { content.len() as u64 });
        // A path that tar refuses is one file fewer.
        let _ = match target {
            Some(target) => builder.append_link(&mut header, path, target),
            None => builder.append_data(&mut header, path, content.replace('|', "\n").as_bytes()),
        };
    }
    builder.into_inner().unwrap()
}
