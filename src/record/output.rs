//! Where a recording is written: a new private file, or standard output. Nothing is buffered, so that every frame
//! that was written survives `kill -9`. An old file is replaced only once the new one holds a sample.

use std::fs::{self, File};
use std::io::{self, IsTerminal, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::{FileTypeExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::process;

use super::{Frame, file_start};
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
    #[error("cannot be replaced, and stays as it was")]
    Replace(#[source] io::Error),
}

pub struct Output {
    file: File,
    /// The regular file that was created for it.
    created: Option<PathBuf>,
    /// The old file, until the created one has taken its place.
    replaced: Option<PathBuf>,
    pub samples: usize,
    pub bytes: u64,
}

impl Output {
    /// `-` is standard output.
    pub fn create(path: &Path, force: bool) -> Result<Self, OutputError> {
        let mut output = Self::open(path, force)?;
        if output.file.is_terminal() {
            return Err(OutputError::Terminal);
        }
        let start = file_start();
        let error = if output.replaced.is_some() { OutputError::Replace } else { OutputError::Create };
        output.file.write_all(&start).map_err(error)?;
        output.bytes = start.len() as u64;
        Ok(output)
    }

    fn open(path: &Path, force: bool) -> Result<Self, OutputError> {
        let new = |file, created, replaced| Self { file, created, replaced, samples: 0, bytes: 0 };
        if path.as_os_str() == "-" {
            let stdout = io::stdout().as_fd().try_clone_to_owned().map_err(OutputError::Create)?;
            return Ok(new(stdout.into(), None, None));
        }
        if fs::metadata(path).is_ok_and(|target| target.file_type().is_fifo() || target.file_type().is_char_device()) {
            return Ok(new(File::options().write(true).open(path).map_err(OutputError::Create)?, None, None));
        }
        match fs::symlink_metadata(path) {
            Ok(existing) if !existing.is_file() => Err(OutputError::NotAFile),
            // Writing into the old file would also keep its owner and its mode.
            Ok(_) if force => {
                let unique = jiff::Timestamp::now().as_nanosecond();
                let beside = path.with_file_name(format!(".epyctop-{}-{unique}", process::id()));
                let file = create_private(&beside).map_err(OutputError::Replace)?;
                Ok(new(file, Some(beside), Some(path.to_owned())))
            }
            _ => match create_private(path) {
                Ok(file) => Ok(new(file, Some(path.to_owned()), None)),
                Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Err(OutputError::Exists),
                Err(error) => Err(OutputError::Create(error)),
            },
        }
    }

    pub fn write(&mut self, frame: &Frame) -> Result<(), OutputError> {
        let written = frame.write_to(&mut self.file);
        let bytes = match (&self.created, &self.replaced) {
            (Some(created), Some(replaced)) => {
                let bytes = written.map_err(OutputError::Replace)?;
                self.file.sync_data().and_then(|()| fs::rename(created, replaced)).map_err(OutputError::Replace)?;
                self.created = self.replaced.take();
                bytes
            }
            _ => written.map_err(|error| OutputError::Write(self.samples, error))?,
        };
        self.bytes += bytes as u64;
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
        if let (Some(path), 0) = (&self.created, self.samples) {
            let _ = fs::remove_file(path);
        }
    }
}

fn create_private(path: &Path) -> io::Result<File> {
    File::options().write(true).create_new(true).mode(0o600).open(path)
}
