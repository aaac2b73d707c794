//! Opens a capture in any supported format.

use std::fs::{self, File};
use std::io::{Cursor, Read, Seek};
use std::path::Path;

use super::archive::{Content, tar_file, zip_file};
use super::decompress::{decompress, peek};
use super::files::Files;
use super::folder::{self, Found};
use super::kind::{self, HEAD_BYTES, Kind};
use super::{SysrootError, hwloc};

pub fn open(path: &Path) -> Result<Box<dyn Files>, SysrootError> {
    if !fs::metadata(path).map_err(SysrootError::Unreadable)?.is_dir() {
        return open_file(File::open(path).map_err(SysrootError::Unreadable)?);
    }
    match folder::find_machine(path)? {
        Found::Machine(folder) => Ok(Box::new(folder)),
        Found::Archive(name) => {
            let files = File::open(path.join(&name)).map_err(SysrootError::Unreadable).and_then(open_file);
            files.map_err(|error| SysrootError::Within(name, Box::new(error)))
        }
    }
}

/// Unpacks at most one level of nesting. `sos collect` wraps a host's archive in another, but no tool wraps it twice.
fn open_file(file: File) -> Result<Box<dyn Files>, SysrootError> {
    match read(file)? {
        Content::Machine(machine) => Ok(Box::new(machine)),
        Content::Archive(name, bytes) => match read(Cursor::new(bytes)) {
            Ok(Content::Machine(machine)) => Ok(Box::new(machine)),
            Ok(Content::Archive(..)) => Err(SysrootError::Nested(name)),
            Err(error) => Err(SysrootError::Within(name, Box::new(error))),
        },
    }
}

/// Detects the format and reads the file. Only zip needs to seek, so the other formats can come from a pipe.
fn read(mut input: impl Read + Seek) -> Result<Content, SysrootError> {
    let packed = tar_file::PackedBytes::default();
    let stream = decompress(packed.count(&mut input)).and_then(|stream| peek(stream, HEAD_BYTES));
    let (head, stream) = stream.map_err(SysrootError::of_unpacking)?;
    match kind::recognise(&head)? {
        Kind::Tar => tar_file::read_tar(stream, &packed),
        Kind::Hwloc => hwloc::read(stream).map(Content::Machine),
        Kind::Zip => {
            drop(stream);
            zip_file::read_zip(input)
        }
    }
}
