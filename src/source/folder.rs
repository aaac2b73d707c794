//! A machine's files as a folder: `/` for the live host, or an unpacked capture.

use std::fs::{self, File};
use std::io::Read;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use super::{CPU_DIR, Files, LARGEST_IN_PROC, LARGEST_IN_SYS, SysrootError, only_machine};

pub struct Folder {
    root: PathBuf,
}

impl Folder {
    pub fn at(root: PathBuf) -> Self {
        Self { root }
    }

    /// Takes `path` itself, or the one folder in it that holds a machine.
    pub fn find_machine(path: &Path) -> Result<Self, SysrootError> {
        let outer = Self::at(path.to_owned());
        if path.join(CPU_DIR).is_dir() {
            return Ok(outer);
        }
        if fs::read_dir(path).map_err(SysrootError::Unreadable)?.next().is_none() {
            return Err(SysrootError::Empty);
        }
        let mut names = outer.list("");
        names.retain(|name| path.join(name).join(CPU_DIR).is_dir());
        Ok(Self::at(path.join(only_machine(names)?)))
    }
}

impl Files for Folder {
    fn read(&self, path: &str) -> Option<Vec<u8>> {
        // Without the flag, a pipe in a file's place would block for ever.
        let file = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(self.root.join(path)).ok()?;
        let mut head = [0; 1024];
        let length = (&file).read(&mut head).ok()?;
        let mut bytes = head[..length].to_vec();
        // In sysfs a short read is the end, which spares thousands of files a second one. In procfs it need not be.
        let is_in_sys = path.starts_with("sys/");
        let largest = if is_in_sys { LARGEST_IN_SYS } else { LARGEST_IN_PROC };
        if length == head.len() || !is_in_sys {
            bytes.reserve(16 << 10);
            file.take(largest).read_to_end(&mut bytes).ok()?;
        }
        // Part of a list would pass for the whole.
        (bytes.len() as u64 <= largest).then_some(bytes)
    }

    fn list(&self, folder: &str) -> Vec<String> {
        let entries = fs::read_dir(self.root.join(folder)).into_iter().flatten().flatten();
        entries.filter_map(|entry| entry.file_name().into_string().ok()).collect()
    }

    fn is_read_only(&self, path: &str) -> bool {
        let is_live = self.root == Path::new("/");
        is_live && fs::metadata(self.root.join(path)).is_ok_and(|file| file.permissions().readonly())
    }

    fn link_target(&self, path: &str) -> Option<PathBuf> {
        fs::read_link(self.root.join(path)).ok()
    }
}
