//! Where a recording is written: a new private file, or standard output. Nothing is buffered, so that every frame
//! that was written survives `kill -9`.

use std::fs::{self, File};
use std::io::{self, IsTerminal, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::{FileTypeExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use super::{Frame, MAGIC, VERSION};
use crate::text::count;

#[derive(Debug, thiserror::Error)]
pub enum OutputError {
    #[error("it exists; choose another name, or add --force to replace it")]
    Exists,
    #[error("it is a folder, a link or a disk; give the name of a file")]
    NotAFile,
    #[error("a recording is binary, and this is a terminal; redirect it into a file, and leave out ssh's -t")]
    Terminal,
    #[error("cannot be created")]
    Create(#[source] io::Error),
    #[error("cannot be written; it keeps the {} before", count(*.0, "sample"))]
    Write(usize, #[source] io::Error),
}

pub struct Output {
    file: File,
    /// The regular file that was created for it.
    path: Option<PathBuf>,
    pub samples: usize,
    pub bytes: u64,
}

impl Output {
    /// `-` is standard output.
    pub fn create(path: &Path, force: bool) -> Result<Self, OutputError> {
        let file = match path.as_os_str() == "-" {
            true => io::stdout().as_fd().try_clone_to_owned().map_err(OutputError::Create)?.into(),
            false => open(path, force)?,
        };
        if file.is_terminal() {
            return Err(OutputError::Terminal);
        }
        let start = [&MAGIC[..], &VERSION.to_le_bytes()].concat();
        let is_created = path.as_os_str() != "-" && fs::symlink_metadata(path).is_ok_and(|metadata| metadata.is_file());
        let mut output =
            Self { file, path: is_created.then(|| path.to_owned()), samples: 0, bytes: start.len() as u64 };
        output.file.write_all(&start).map_err(OutputError::Create)?;
        Ok(output)
    }

    pub fn write(&mut self, frame: &Frame) -> Result<(), OutputError> {
        self.bytes += frame.write_to(&mut self.file).map_err(|error| OutputError::Write(self.samples, error))? as u64;
        self.samples += 1;
        Ok(())
    }

    /// A network file system may report a full disk only now.
    pub fn finish(&mut self) -> Result<(), OutputError> {
        Frame::end().write_to(&mut self.file).map_err(|error| OutputError::Write(self.samples, error))?;
        let is_file = self.file.metadata().is_ok_and(|metadata| metadata.is_file());
        if is_file { self.file.sync_data().map_err(|error| OutputError::Write(self.samples, error)) } else { Ok(()) }
    }
}

/// A file without a sample cannot be replayed, and would be in the way of the next attempt.
impl Drop for Output {
    fn drop(&mut self) {
        if let (Some(path), 0) = (&self.path, self.samples) {
            let _ = fs::remove_file(path);
        }
    }
}

fn open(path: &Path, force: bool) -> Result<File, OutputError> {
    let is_stream =
        fs::metadata(path).is_ok_and(|target| target.file_type().is_fifo() || target.file_type().is_char_device());
    match fs::symlink_metadata(path) {
        _ if is_stream => return File::options().write(true).open(path).map_err(OutputError::Create),
        Ok(existing) if !existing.is_file() => return Err(OutputError::NotAFile),
        // Writing into the old file would keep its owner and its mode.
        Ok(_) if force => fs::remove_file(path).map_err(OutputError::Create)?,
        _ => {}
    }
    File::options().write(true).create_new(true).mode(0o600).open(path).map_err(|error| match error.kind() {
        io::ErrorKind::AlreadyExists => OutputError::Exists,
        _ => OutputError::Create(error),
    })
}
