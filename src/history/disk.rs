//! Every write to a history. The tests put a disk here that fills up, or that stops as a killed process does.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

/// Of a file system, in bytes.
#[derive(Clone, Copy, Debug)]
pub struct Space {
    /// Without the blocks that are reserved for root.
    pub available: u64,
    pub total: u64,
}

pub trait Disk {
    fn space(&self, folder: &Path) -> io::Result<Space>;
    /// A new file that only its owner can read.
    fn create(&self, path: &Path) -> io::Result<File>;
    fn append(&self, file: &mut File, bytes: &[u8]) -> io::Result<()>;
    fn sync(&self, file: &File) -> io::Result<()>;
    fn rename(&self, from: &Path, to: &Path) -> io::Result<()>;
    /// A file that is gone already is no error.
    fn remove(&self, path: &Path) -> io::Result<()>;
}

pub struct LiveDisk;

impl Disk for LiveDisk {
    fn space(&self, folder: &Path) -> io::Result<Space> {
        let stats = rustix::fs::statvfs(folder)?;
        let bytes = |blocks: u64| blocks.saturating_mul(stats.f_frsize);
        Ok(Space { available: bytes(stats.f_bavail), total: bytes(stats.f_blocks) })
    }

    fn create(&self, path: &Path) -> io::Result<File> {
        File::options().write(true).create_new(true).mode(0o600).open(path)
    }

    fn append(&self, file: &mut File, bytes: &[u8]) -> io::Result<()> {
        file.write_all(bytes)
    }

    fn sync(&self, file: &File) -> io::Result<()> {
        file.sync_data()
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        fs::rename(from, to)
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        match fs::remove_file(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            result => result,
        }
    }
}
