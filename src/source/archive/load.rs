//! Reads the entries of an archive that matter, within limits that no file can talk it out of.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::io::{self, BufReader, Read};

use tar::EntryType;

use super::Entry;
use crate::source::decompress::{decompress, peek};
use crate::source::{LARGEST_IN_PROC, LARGEST_IN_SYS, SysrootError};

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

pub(super) fn load(input: impl Read) -> Result<BTreeMap<String, Entry>, SysrootError> {
    let packed = Cell::new(0);
    let input = Counted { input, total: &packed };
    let (head, stream) = decompress(input).and_then(|stream| peek(stream, BLOCK)).map_err(SysrootError::Damaged)?;
    if head.iter().all(|&byte| byte == 0) {
        return Err(SysrootError::Empty);
    }
    if !is_tar_header(&head) {
        return Err(SysrootError::NotAnArchive);
    }
    read_entries(BufReader::with_capacity(1 << 16, stream), &packed)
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
