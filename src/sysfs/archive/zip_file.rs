//! Reads a zip archive, which has its index at the end.

use std::io::{BufReader, Read, Seek, SeekFrom};

use zip::ZipArchive;
use zip::result::ZipError;

use super::entries::{EntryCollector, normalise};
use super::{ArchiveContent, ArchiveEntry};
use crate::sysfs::SysrootError;

pub fn read_zip(mut input: impl Read + Seek) -> Result<ArchiveContent, SysrootError> {
    let length = input.seek(SeekFrom::End(0));
    let length = length.map_err(|_| SysrootError::Unsupported("a zip archive cannot come from a pipe".into()))?;
    let mut archive = ZipArchive::new(BufReader::new(input)).map_err(convert_error)?;
    let mut entries = EntryCollector::default();
    for index in 0..archive.len() {
        let member = archive.by_index(index).map_err(convert_error)?;
        // Windows PowerShell writes backslashes.
        let name = String::from_utf8_lossy(member.name_raw()).replace('\\', "/");
        let is_folder = name.ends_with('/');
        let is_link = member.is_symlink();
        let entry = |content: Vec<u8>| match (is_folder, is_link) {
            (true, _) => ArchiveEntry::Folder,
            (_, true) => ArchiveEntry::Symlink(String::from_utf8_lossy(&content).into()),
            _ => ArchiveEntry::File(content.into()),
        };
        entries.add(normalise(name.as_bytes()), (member.size(), member), || length, entry)?;
    }
    entries.finish()
}

fn convert_error(error: ZipError) -> SysrootError {
    match error {
        ZipError::Io(_) | ZipError::InvalidArchive(_) => SysrootError::Damaged(error.into()),
        _ => SysrootError::Unsupported(error.to_string()),
    }
}
