//! Opens a capture in any supported format.

use std::cell::Cell;
use std::fs::{self, File};
use std::io::{Cursor, Read, Seek};
use std::path::Path;
use std::sync::Arc;

use super::archive::{ArchiveContent, tar_file, zip_file};
use super::decompress::{decompress, peek};
use super::files::FileSource;
use super::folder::{self, FolderContent};
use super::kind::{self, HEAD_BYTES, SysrootFormat};
use super::{SysrootError, hwloc};

/// A file or a nested archive. As a trait object, both share one copy of the zip reader.
trait SeekableInput: Read + Seek {}
impl<T: Read + Seek> SeekableInput for T {}

pub fn open(path: &Path) -> Result<Arc<dyn FileSource>, SysrootError> {
    if !fs::metadata(path).map_err(SysrootError::Unreadable)?.is_dir() {
        return open_file(File::open(path).map_err(SysrootError::Unreadable)?);
    }
    match folder::find_machine(path)? {
        FolderContent::Machine(folder) => Ok(Arc::new(folder)),
        FolderContent::Archive(name) => {
            let files = File::open(path.join(&name)).map_err(SysrootError::Unreadable).and_then(open_file);
            files.map_err(|error| SysrootError::Within(name, Box::new(error)))
        }
    }
}

/// Unpacks at most one level of nesting. `sos collect` wraps a host's archive in another, but no tool wraps it twice.
fn open_file(mut file: File) -> Result<Arc<dyn FileSource>, SysrootError> {
    match read(&mut file)? {
        ArchiveContent::Machine(machine) => Ok(Arc::new(machine)),
        ArchiveContent::Archive(name, bytes) => match read(&mut Cursor::new(bytes)) {
            Ok(ArchiveContent::Machine(machine)) => Ok(Arc::new(machine)),
            Ok(ArchiveContent::Archive(..)) => Err(SysrootError::Nested(name)),
            Err(error) => Err(SysrootError::Within(name, Box::new(error))),
        },
    }
}

/// Detects the format and reads the file. Only zip needs to seek, so the other formats can come from a pipe.
fn read(input: &mut dyn SeekableInput) -> Result<ArchiveContent, SysrootError> {
    let packed = Cell::new(0);
    let counted = tar_file::CountingReader { input: &mut *input, total: &packed };
    let stream = decompress(counted).and_then(|stream| peek(stream, HEAD_BYTES));
    let (head, stream) = stream.map_err(SysrootError::from_decompression)?;
    match kind::recognise(&head)? {
        SysrootFormat::Tar => tar_file::read_tar(stream, &packed),
        SysrootFormat::Hwloc => hwloc::read(stream).map(ArchiveContent::Machine),
        SysrootFormat::Zip => {
            drop(stream);
            zip_file::read_zip(input)
        }
    }
}
