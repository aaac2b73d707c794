//! A machine's files in memory, as read from an archive. Nothing is unpacked to disk.

mod entries;
pub mod tar_file;
pub mod zip_file;

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use super::files::{FileSource, join};

const MAX_LINKS: usize = 40;

pub enum ArchiveEntry {
    File(Box<[u8]>),
    Folder,
    Symlink(String),
    /// The target is relative to the top of the archive.
    Hardlink(String),
}

impl ArchiveEntry {
    fn bytes(&self) -> usize {
        match self {
            Self::File(content) => content.len(),
            Self::Folder => 0,
            Self::Symlink(target) | Self::Hardlink(target) => target.len(),
        }
    }
}

/// What an archive contains.
pub enum ArchiveContent {
    Machine(Archive),
    /// No machine, but one nested archive: its name and its bytes.
    Archive(String, Vec<u8>),
}

pub struct Archive {
    entries: BTreeMap<String, ArchiveEntry>,
    /// The folder that contains `sys`, or empty if `sys` is at the top.
    root: String,
    caveats: Vec<String>,
}

impl Archive {
    pub fn new(entries: BTreeMap<String, ArchiveEntry>, caveats: Vec<String>) -> Self {
        Self { entries, root: String::new(), caveats }
    }

    #[cfg(any(test, feature = "internals"))]
    pub fn of<P: Into<String>, C: Into<Vec<u8>>>(files: impl IntoIterator<Item = (P, C)>) -> Self {
        let entry = |content: Vec<u8>| match content.strip_prefix(b"-> ") {
            Some(target) => ArchiveEntry::Symlink(String::from_utf8_lossy(target).into()),
            None => ArchiveEntry::File(content.into()),
        };
        let entries = files.into_iter().map(|(path, content)| (path.into(), entry(content.into()))).collect();
        Self::new(entries, Vec::new())
    }

    /// Resolves links as the captured machine would, without ever leaving the archive.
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
                Some(ArchiveEntry::Symlink(target)) if target.starts_with('/') => (self.root.as_str(), target),
                Some(ArchiveEntry::Symlink(target)) => (parent(&resolved), target),
                Some(ArchiveEntry::Hardlink(target)) => ("", target),
                _ => continue,
            };
            links += 1;
            if links > MAX_LINKS {
                return None;
            }
            resolved = start.to_owned();
            pending.extend(target.rsplit('/'));
        }
        Some(resolved)
    }
}

impl FileSource for Archive {
    fn caveats(&self) -> &[String] {
        &self.caveats
    }

    fn bytes(&self, path: &str) -> Option<Vec<u8>> {
        match self.entries.get(&self.resolve(path)?)? {
            ArchiveEntry::File(content) => Some(content.to_vec()),
            _ => None,
        }
    }

    fn list(&self, folder: &str) -> Vec<String> {
        let Some(prefix) = self.resolve(folder).map(|folder| join(&folder, "")) else { return Vec::new() };
        // Some archivers omit folder entries, so derive the names from all paths below the folder.
        let below = self.entries.range(prefix.clone()..).map_while(|(path, _)| path.strip_prefix(&prefix));
        let names: BTreeSet<&str> = below.filter_map(|rest| rest.split('/').next()).collect();
        names.into_iter().map(From::from).collect()
    }

    fn link_target(&self, path: &str) -> Option<PathBuf> {
        let (folder, name) = path.rsplit_once('/')?;
        match self.entries.get(&join(&self.resolve(folder)?, name))? {
            ArchiveEntry::Symlink(target) => Some(target.into()),
            _ => None,
        }
    }
}

fn parent(path: &str) -> &str {
    path.rsplit_once('/').map_or("", |(parent, _)| parent)
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;
    use std::io::{self, Read};

    use proptest::prelude::*;
    use tar::EntryType;

    use super::tar_file::{CountingReader, read_tar};
    use super::*;
    use crate::sysfs::SysrootError;
    use crate::testing::seeded;

    const ONLINE: &str = "sys/devices/system/cpu/cpu0/online";

    fn read(input: impl Read) -> Result<Archive, SysrootError> {
        let packed = Cell::new(0);
        let ArchiveContent::Machine(machine) = read_tar(CountingReader { input, total: &packed }, &packed)? else {
            panic!("it holds no machine")
        };
        Ok(machine)
    }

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
        let archive = read(&pack(&[(&online, "1\0\0")], &links)[..]).unwrap();
        for path in ["sys/relative/cpu0/online", "sys/absolute/cpu0/online", "sys/hard"] {
            assert_eq!(archive.bytes(path), Some(b"1".to_vec()), "{path}");
        }
        assert_eq!((archive.bytes("sys/outside"), archive.bytes("sys/loop")), (None, None));
        assert_eq!(archive.list("sys/relative"), ["cpu0"]);
    }

    #[test]
    fn two_machines_side_by_side_are_refused_and_one_inside_another_is_not() {
        let both = |first: &str, second: &str| {
            read(&pack(&[(&format!("{first}/{ONLINE}"), "1"), (&format!("{second}/{ONLINE}"), "0")], &[])[..])
        };
        assert!(matches!(both("a", "b"), Err(SysrootError::SeveralMachines(..))));
        assert_eq!(both("a", "a/var/container").unwrap().bytes(ONLINE), Some(b"1".to_vec()));
    }

    #[test]
    fn an_oversized_file_or_name_is_refused_before_it_is_read() {
        let endless = |kind| read(header(kind, 1 << 40).as_bytes().chain(io::repeat(b'a')));
        assert!(matches!(endless(EntryType::Regular), Err(SysrootError::TooLarge(_))));
        assert!(matches!(endless(EntryType::GNULongName), Err(SysrootError::Damaged(_))));
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn an_archive_cut_before_its_end_marker_is_refused(length in prop_oneof![0..2560usize, Just(1024), Just(2048)]) {
            let whole = pack(&[(ONLINE, "1"), ("proc/cpuinfo", "processor: 0")], &[]);
            prop_assert!(read(&whole[..length]).is_err());
        }
    }
}
