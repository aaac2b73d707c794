//! Reads a tar archive as a stream.

use std::cell::Cell;
use std::io::{self, BufReader, Read};

use tar::EntryType;

use super::entries::{EntryCollector, normalise};
use super::{ArchiveContent, ArchiveEntry};
use crate::sysfs::SysrootError;

/// The limit on the bytes between two entries: headers, long names and padding.
const MAX_HEADERS: u64 = 1 << 20;

/// Adds the bytes that it reads to `total`.
pub struct CountingReader<'a, R> {
    pub input: R,
    pub total: &'a Cell<u64>,
}

impl<R: Read> Read for CountingReader<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.input.read(buffer).inspect(|&length| self.total.update(|total| total + length as u64))
    }
}

/// A reader that fails once its allowance of bytes is used up, and reports the end of input as truncation. The tar
/// crate would otherwise load a name of any length into memory, and accept an archive without an end marker.
struct LimitedReader<'a, R> {
    input: R,
    allowance: &'a Cell<u64>,
}

impl<R: Read> Read for LimitedReader<'_, R> {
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

/// Reads a tar archive from `input`, which is already decompressed. `packed` is how much of the compressed file has
/// been read.
pub fn read_tar(input: impl Read, packed: &Cell<u64>) -> Result<ArchiveContent, SysrootError> {
    let allowance = Cell::new(MAX_HEADERS);
    let input = BufReader::with_capacity(1 << 16, input);
    let mut archive = tar::Archive::new(LimitedReader { input, allowance: &allowance });
    let mut entries = EntryCollector::default();
    for member in archive.entries().map_err(SysrootError::from_decompression)? {
        let member = member.map_err(SysrootError::from_decompression)?;
        let path = normalise(&member.path_bytes());
        let size = member.size();
        let kind = member.header().entry_type();
        let target = member.link_name_bytes().unwrap_or_default().into_owned();
        let entry = |content: Vec<u8>| match kind {
            EntryType::Directory => ArchiveEntry::Folder,
            EntryType::Symlink => ArchiveEntry::Symlink(String::from_utf8_lossy(&target).into()),
            EntryType::Link => ArchiveEntry::Hardlink(normalise(&target)),
            _ => ArchiveEntry::File(content.into()),
        };
        allowance.set(size.saturating_add(MAX_HEADERS));
        entries.add(path, (size, member), || packed.get(), entry)?;
        allowance.set(MAX_HEADERS);
    }
    // Read past the end marker, so that the decompressor verifies its checksum.
    io::copy(&mut archive.into_inner().input.take(MAX_HEADERS), &mut io::sink()).map_err(SysrootError::Damaged)?;
    entries.finish()
}
