//! A machine's files as a tar archive, read into memory and never unpacked to disk.

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, BufReader, Read};
use std::path::PathBuf;

use tar::EntryType;

use super::decompress::{decompress, peek};
use super::{CPU_DIR, Files, LARGEST_IN_PROC, LARGEST_IN_SYS, SysrootError, only_machine};

const BLOCK: u64 = 512;
/// A sos report, logs included, rarely unpacks to more than 2 GiB.
const MOST_UNPACKED: (u64, &str) = (8 << 30, "8 GiB");
/// The files of 768 CPUs take about 15 MB.
const MOST_KEPT: (u64, &str) = (384 << 20, "384 MiB under sys/ and proc/");
/// Captures compress by up to 300 to 1. Past the first 128 MiB, more than this is a run of zeros that would take minutes.
const HIGHEST_RATIO: (u64, &str) = (1000, "1000 times its own size");
const ANY_RATIO_UP_TO: u64 = 128 << 20;
/// What an entry costs in the map beside its path and content.
const ENTRY_OVERHEAD: u64 = 128;
/// The most that may lie between two entries: headers, long names and padding.
const MOST_HEADERS: u64 = 1 << 20;
const STEP: u64 = 1 << 20;
const MOST_LINKS: usize = 40;

enum Entry {
    File(Box<[u8]>),
    Folder,
    Symlink(String),
    /// Names its target from the top of the archive.
    Hardlink(String),
}

pub struct Archive {
    entries: BTreeMap<String, Entry>,
    /// The folder that holds `sys`; empty for the top.
    root: String,
}

impl Archive {
    pub fn read(input: impl Read) -> Result<Self, SysrootError> {
        let packed = Cell::new(0);
        let input = Counted { input, total: &packed };
        let (head, stream) = decompress(input).and_then(|stream| peek(stream, BLOCK)).map_err(SysrootError::Damaged)?;
        if head.iter().all(|&byte| byte == 0) {
            return Err(SysrootError::Empty);
        }
        if !is_tar_header(&head) {
            return Err(SysrootError::NotAnArchive);
        }
        let entries = read_entries(BufReader::with_capacity(1 << 16, stream), &packed)?;
        let roots: BTreeSet<&str> = entries.keys().filter_map(|path| machine_root(path)).collect();
        // A sos report may hold a container's copy of /sys further down.
        let depth = |root: &str| root.split_terminator('/').count();
        let top = roots.iter().map(|root| depth(root)).min();
        let root = only_machine(roots.into_iter().filter(|root| Some(depth(root)) == top).map(From::from).collect())?;
        Ok(Self { entries, root })
    }

    #[cfg(any(test, feature = "internals"))]
    pub fn of<P: Into<String>, C: Into<Vec<u8>>>(files: impl IntoIterator<Item = (P, C)>) -> Self {
        let entry = |content: Vec<u8>| match content.strip_prefix(b"-> ") {
            Some(target) => Entry::Symlink(String::from_utf8_lossy(target).into()),
            None => Entry::File(content.into()),
        };
        let entries = files.into_iter().map(|(path, content)| (path.into(), entry(content.into()))).collect();
        Self { entries, root: String::new() }
    }

    /// Follows links as the machine itself would have, and never out of the archive.
    fn resolve(&self, path: &str) -> Option<String> {
        let mut pending: Vec<&str> = path.rsplit('/').collect();
        let mut resolved = self.root.clone();
        let mut links = 0;
        while let Some(name) = pending.pop() {
            match name {
                "" | "." => continue,
                ".." => resolved.truncate(parent(&resolved).len().max(self.root.len())),
                _ => resolved = join(&resolved, name),
            }
            let (start, target) = match self.entries.get(&resolved) {
                Some(Entry::Symlink(target)) if target.starts_with('/') => (self.root.as_str(), target),
                Some(Entry::Symlink(target)) => (parent(&resolved), target),
                Some(Entry::Hardlink(target)) => ("", target),
                _ => continue,
            };
            links += 1;
            if links > MOST_LINKS {
                return None;
            }
            resolved = start.to_owned();
            pending.extend(target.rsplit('/'));
        }
        Some(resolved)
    }
}

impl Files for Archive {
    fn read(&self, path: &str) -> Option<Vec<u8>> {
        match self.entries.get(&self.resolve(path)?)? {
            Entry::File(content) => Some(content.to_vec()),
            _ => None,
        }
    }

    fn list(&self, folder: &str) -> Vec<String> {
        let Some(prefix) = self.resolve(folder).map(|folder| join(&folder, "")) else { return Vec::new() };
        // Some archivers leave out the entries of folders, so take the names from all that lies below.
        let below = self.entries.range(prefix.clone()..).map_while(|(path, _)| path.strip_prefix(&prefix));
        let names: BTreeSet<&str> = below.filter_map(|rest| rest.split('/').next()).collect();
        names.into_iter().map(From::from).collect()
    }

    fn link_target(&self, path: &str) -> Option<PathBuf> {
        let (folder, name) = path.rsplit_once('/')?;
        match self.entries.get(&join(&self.resolve(folder)?, name))? {
            Entry::Symlink(target) => Some(target.into()),
            _ => None,
        }
    }
}

fn parent(path: &str) -> &str {
    path.rsplit_once('/').map_or("", |(parent, _)| parent)
}

fn join(folder: &str, name: &str) -> String {
    if folder.is_empty() { name.to_owned() } else { [folder, name].join("/") }
}

fn machine_root(path: &str) -> Option<&str> {
    let (before, after) = path.split_once(CPU_DIR)?;
    let root = if before.is_empty() { before } else { before.strip_suffix('/')? };
    // macOS keeps its own notes on each file in a copy of the tree.
    (after.starts_with("/cpu") && !root.starts_with("__MACOSX")).then_some(root)
}

/// Old archives have no magic number, but every header holds the sum of its own bytes.
fn is_tar_header(block: &[u8]) -> bool {
    if block.len() as u64 != BLOCK {
        return false;
    }
    let mut header = tar::Header::from_byte_slice(block).clone();
    let stated = header.cksum().ok();
    header.set_cksum();
    stated == header.cksum().ok()
}

fn normalise(path: &[u8]) -> String {
    let path = String::from_utf8_lossy(path);
    path.split('/').filter(|name| !matches!(*name, "" | ".")).collect::<Vec<_>>().join("/")
}

/// Leaves out the logs and the per-process files that make up most of a sos report.
fn is_wanted(path: &str, size: u64) -> bool {
    let mut names = path.split('/').skip_while(|name| !matches!(*name, "sys" | "proc"));
    match (names.next(), names.next()) {
        (Some("proc"), Some(name)) => name.parse::<u32>().is_err() && size <= LARGEST_IN_PROC,
        (Some(_), _) => size <= LARGEST_IN_SYS,
        (None, _) => path.ends_with("etc/hostname") && size <= LARGEST_IN_SYS,
    }
}

/// Hands out only as many bytes as the reader's owner has allowed, and treats the end of input as a cut.
/// The tar crate would otherwise take a name of any length into memory, and a missing end marker for an end.
struct Metered<'a, R> {
    input: R,
    allowance: &'a Cell<u64>,
}

impl<R: Read> Read for Metered<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.input.read(buffer)?;
        if length == 0 && !buffer.is_empty() {
            return Err(io::Error::new(io::ErrorKind::UnexpectedEof, "it has no end marker"));
        }
        let left = self.allowance.get().checked_sub(length as u64);
        self.allowance.set(left.ok_or_else(|| io::Error::other("an entry's header is longer than 1 MiB"))?);
        Ok(length)
    }
}

struct Counted<'a, R> {
    input: R,
    total: &'a Cell<u64>,
}

impl<R: Read> Read for Counted<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.input.read(buffer).inspect(|&length| self.total.update(|total| total + length as u64))
    }
}

/// `packed` counts the bytes that `input` has been made from so far.
fn read_entries(input: impl Read, packed: &Cell<u64>) -> Result<BTreeMap<String, Entry>, SysrootError> {
    let allowance = Cell::new(MOST_HEADERS);
    let mut archive = tar::Archive::new(Metered { input, allowance: &allowance });
    let mut entries = BTreeMap::new();
    let (mut unpacked, mut kept) = (0, 0);
    for entry in archive.entries().map_err(SysrootError::Damaged)? {
        let mut entry = entry.map_err(SysrootError::Damaged)?;
        let (path, size) = (normalise(&entry.path_bytes()), entry.size());
        charge(&mut unpacked, size.saturating_add(BLOCK + path.len() as u64), MOST_UNPACKED)?;
        let wanted = is_wanted(&path, size);
        allowance.set(size + MOST_HEADERS);
        let mut content = Vec::new();
        // In steps, so that the ratio is watched within a long entry too.
        for left in (0..=size).rev().step_by(STEP as usize) {
            if unpacked - left > ANY_RATIO_UP_TO.max(packed.get().saturating_mul(HIGHEST_RATIO.0)) {
                return Err(SysrootError::TooLarge(HIGHEST_RATIO.1));
            }
            let mut step = entry.by_ref().take(STEP);
            let read = if wanted {
                step.read_to_end(&mut content).map(drop)
            } else {
                io::copy(&mut step, &mut io::sink()).map(drop)
            };
            read.map_err(SysrootError::Damaged)?;
        }
        allowance.set(MOST_HEADERS);
        if !wanted {
            continue;
        }
        // Sysfs overstates its sizes, and tar fills the difference with NUL bytes.
        content.truncate(content.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1));
        let target = entry.link_name_bytes().unwrap_or_default();
        charge(&mut kept, ENTRY_OVERHEAD + (path.len() + content.len() + target.len()) as u64, MOST_KEPT)?;
        let kind = match entry.header().entry_type() {
            EntryType::Directory => Entry::Folder,
            EntryType::Symlink => Entry::Symlink(String::from_utf8_lossy(&target).into()),
            EntryType::Link => Entry::Hardlink(normalise(&target)),
            _ => Entry::File(content.into()),
        };
        entries.insert(path, kind);
    }
    // A compressor's checksum comes after the end marker.
    io::copy(&mut archive.into_inner().input.take(MOST_HEADERS), &mut io::sink()).map_err(SysrootError::Damaged)?;
    Ok(entries)
}

fn charge(total: &mut u64, amount: u64, (limit, words): (u64, &'static str)) -> Result<(), SysrootError> {
    *total = total.saturating_add(amount);
    if *total > limit { Err(SysrootError::TooLarge(words)) } else { Ok(()) }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    const ONLINE: &str = "sys/devices/system/cpu/cpu0/online";

    fn header(kind: EntryType, size: u64) -> tar::Header {
        let mut header = tar::Header::new_gnu();
        header.set_entry_type(kind);
        header.set_size(size);
        header.set_cksum();
        header
    }

    fn pack(files: &[(&str, &str)], links: &[(EntryType, &str, &str)]) -> Vec<u8> {
        let mut builder = tar::Builder::new(Vec::new());
        for (path, content) in files {
            builder
                .append_data(&mut header(EntryType::Regular, content.len() as u64), path, content.as_bytes())
                .unwrap();
        }
        for &(kind, path, target) in links {
            builder.append_link(&mut header(kind, 0), path, target).unwrap();
        }
        builder.into_inner().unwrap()
    }

    #[test]
    fn links_resolve_inside_the_archive_only() {
        let online = format!("a/b/{ONLINE}");
        let links = [
            (EntryType::Symlink, "a/b/sys/relative", "devices/system/../system/cpu"),
            (EntryType::Symlink, "a/b/sys/absolute", "/sys/devices/system/cpu"),
            (EntryType::Symlink, "a/b/sys/outside", "../../../../../proc/version"),
            (EntryType::Symlink, "a/b/sys/loop", "loop"),
            (EntryType::Link, "a/b/sys/hard", online.as_str()),
        ];
        let archive = Archive::read(&pack(&[(&online, "1\0\0")], &links)[..]).unwrap();
        for path in ["sys/relative/cpu0/online", "sys/absolute/cpu0/online", "sys/hard"] {
            assert_eq!(archive.read(path), Some(b"1".to_vec()), "{path}");
        }
        assert_eq!((archive.read("sys/outside"), archive.read("sys/loop")), (None, None));
        assert_eq!(archive.list("sys/relative"), ["cpu0"]);
    }

    #[test]
    fn two_machines_side_by_side_are_refused_and_one_inside_another_is_not() {
        let read = |first: &str, second: &str| {
            Archive::read(&pack(&[(&format!("{first}/{ONLINE}"), "1"), (&format!("{second}/{ONLINE}"), "0")], &[])[..])
        };
        assert!(matches!(read("a", "b"), Err(SysrootError::SeveralMachines(..))));
        assert_eq!(read("a", "a/var/container").unwrap().read(ONLINE), Some(b"1".to_vec()));
    }

    #[test]
    fn an_endless_file_or_name_is_refused_before_it_is_read() {
        let endless = |kind| Archive::read(header(kind, 1 << 40).as_bytes().chain(io::repeat(b'a')));
        assert!(matches!(endless(EntryType::Regular), Err(SysrootError::TooLarge(_))));
        assert!(matches!(endless(EntryType::GNULongName), Err(SysrootError::Damaged(_))));
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn an_archive_cut_before_its_end_marker_is_refused(length in prop_oneof![0..2560usize, Just(1024), Just(2048)]) {
            let whole = pack(&[(ONLINE, "1"), ("proc/cpuinfo", "processor: 0")], &[]);
            prop_assert!(Archive::read(&whole[..length]).is_err());
        }
    }
}
