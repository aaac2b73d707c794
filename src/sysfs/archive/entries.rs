//! Collects the relevant entries of an archive, with size limits that guard against decompression bombs.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Read};

use super::{Archive, ArchiveContent, ArchiveEntry};
use crate::sysfs::error::{SysrootError, single_candidate};
use crate::sysfs::files::{CPU_DIR, MAX_PROC_FILE_BYTES, MAX_SYS_FILE_BYTES, SOS_DMIDECODE};
use crate::sysfs::kind::is_named_like_an_archive;

/// A sos report, logs included, rarely unpacks to more than 2 GiB.
const MAX_UNPACKED: (u64, &str) = (8 << 30, "8 GiB");
/// The files of 768 CPUs take about 15 MB.
const MAX_KEPT: (u64, &str) = (384 << 20, "384 MiB under sys/ and proc/");
/// Captures compress by up to 300 to 1. After the first 128 MiB, a higher ratio means zeros that take minutes to
/// unpack.
const MAX_RATIO: (u64, &str) = (1000, "1000 times its own size");
const RATIO_CHECK_START: u64 = 128 << 20;
/// The size limit of a nested archive, which is held in memory.
const MAX_INNER_ARCHIVE: u64 = 256 << 20;
/// The overhead of an entry beyond its path and content: in the archive, and in the map of kept entries.
const HEADER_BYTES: u64 = 512;
const ENTRY_OVERHEAD: u64 = 128;
const CHUNK_BYTES: u64 = 1 << 20;

/// The entries kept so far, and the totals that are checked against the limits.
#[derive(Default)]
pub struct EntryCollector {
    kept: BTreeMap<String, ArchiveEntry>,
    unpacked_bytes: u64,
    kept_bytes: u64,
    has_machine: bool,
    /// The names of the first two nested archives seen before any machine's files, and the content of the first.
    inner_names: Vec<String>,
    inner_content: Option<Vec<u8>>,
}

pub fn normalise(path: &[u8]) -> String {
    let path = String::from_utf8_lossy(path);
    let path = path.split('/').filter(|name| !matches!(*name, "" | ".")).collect::<Vec<_>>().join("/");
    // `tar -C /sys .` writes paths without the `sys/` prefix.
    let is_in_sys = ["bus/", "class/", "devices/", "firmware/", "kernel/"].iter().any(|top| path.starts_with(top));
    if is_in_sys && !path.contains("/sys/") && !path.contains("/proc/") { format!("sys/{path}") } else { path }
}

/// Excludes the logs and the per-process files that make up most of a sos report.
fn is_wanted(path: &str, size: u64) -> bool {
    let mut names = path.split('/').skip_while(|name| !matches!(*name, "sys" | "proc"));
    match (names.next(), names.next()) {
        (Some("proc"), Some(name)) => name.parse::<u32>().is_err() && size <= MAX_PROC_FILE_BYTES,
        (Some(_), _) => size <= MAX_SYS_FILE_BYTES,
        (None, _) => ["etc/hostname", SOS_DMIDECODE].iter().any(|it| path.ends_with(it)) && size <= MAX_SYS_FILE_BYTES,
    }
}

impl EntryCollector {
    /// Reads one entry to its end. `packed_bytes` returns how much of the compressed file has been read so far, and
    /// `entry` builds the [`ArchiveEntry`] from the content.
    pub fn add(
        &mut self,
        path: String,
        (size, mut input): (u64, impl Read),
        packed_bytes: impl Fn() -> u64,
        entry: impl FnOnce(Vec<u8>) -> ArchiveEntry,
    ) -> Result<(), SysrootError> {
        add_within_limit(
            &mut self.unpacked_bytes,
            size.saturating_add(HEADER_BYTES + path.len() as u64),
            MAX_UNPACKED,
        )?;
        let is_wanted = is_wanted(&path, size);
        let is_inner = !self.has_machine && self.inner_names.len() < 2 && size > 0 && is_named_like_an_archive(&path);
        let holds_inner = is_inner && self.inner_names.is_empty() && size <= MAX_INNER_ARCHIVE;
        let mut content = Vec::new();
        // Read in chunks, so that the compression ratio is also checked during a long entry.
        for left in (0..=size).rev().step_by(CHUNK_BYTES as usize) {
            if self.unpacked_bytes - left > RATIO_CHECK_START.max(packed_bytes().saturating_mul(MAX_RATIO.0)) {
                return Err(SysrootError::TooLarge(MAX_RATIO.1));
            }
            let mut chunk = input.by_ref().take(CHUNK_BYTES);
            let read = if is_wanted || holds_inner {
                chunk.read_to_end(&mut content).map(drop)
            } else {
                io::copy(&mut chunk, &mut io::sink()).map(drop)
            };
            read.map_err(SysrootError::from_decompression)?;
        }
        if is_inner {
            self.inner_names.push(path);
            self.inner_content = holds_inner.then_some(content);
        } else if is_wanted {
            // Sysfs overstates its sizes, and tar fills the difference with NUL bytes.
            content.truncate(content.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1));
            let entry = entry(content);
            add_within_limit(&mut self.kept_bytes, ENTRY_OVERHEAD + (path.len() + entry.bytes()) as u64, MAX_KEPT)?;
            self.has_machine = self.has_machine || machine_root(&path).is_some();
            self.kept.insert(path, entry);
        }
        Ok(())
    }

    pub fn finish(self) -> Result<ArchiveContent, SysrootError> {
        if !self.has_machine {
            let name = single_candidate(self.inner_names)?;
            return match self.inner_content {
                Some(content) => Ok(ArchiveContent::Archive(name, content)),
                None => Err(SysrootError::Nested(name)),
            };
        }
        let roots: BTreeSet<&str> = self.kept.keys().filter_map(|path| machine_root(path)).collect();
        // A sos report may hold a container's copy of /sys further down.
        let depth = |root: &str| root.split_terminator('/').count();
        let top = roots.iter().map(|root| depth(root)).min();
        let root =
            single_candidate(roots.into_iter().filter(|root| Some(depth(root)) == top).map(From::from).collect())?;
        Ok(ArchiveContent::Machine(Archive { entries: self.kept, root, caveats: Vec::new() }))
    }
}

fn machine_root(path: &str) -> Option<&str> {
    let (before, after) = path.split_once(CPU_DIR)?;
    let root = if before.is_empty() { before } else { before.strip_suffix('/')? };
    // macOS stores each file's metadata in a parallel tree under `__MACOSX`.
    (after.starts_with("/cpu") && !root.starts_with("__MACOSX")).then_some(root)
}

fn add_within_limit(
    total: &mut u64,
    amount: u64,
    (limit, limit_text): (u64, &'static str),
) -> Result<(), SysrootError> {
    *total = total.saturating_add(amount);
    if *total > limit { Err(SysrootError::TooLarge(limit_text)) } else { Ok(()) }
}
