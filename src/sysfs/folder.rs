//! A machine's files as a folder: `/` for the live host, or an unpacked capture.

use std::fs::{self, File};
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use super::cgroup_name;
use super::error::{SysrootError, single_candidate};
use super::files::{CPU_DIR, FileSource, MAX_PROC_FILE_BYTES, MAX_SYS_FILE_BYTES, join};
use super::kind::is_named_like_an_archive;

/// How many levels below the given folder are searched for a machine.
const MAX_DEPTH: usize = 4;
/// The limit on entries searched per level, in case the given folder is huge, such as a home folder.
const MAX_ENTRIES: usize = 20_000;

pub struct Folder {
    root: PathBuf,
    /// Normally `root/sys`, but a copy of `/sys` may have any name.
    sys: PathBuf,
}

/// What the search of a folder found.
pub enum FolderContent {
    Machine(Folder),
    /// An archive's path, relative to the searched folder.
    Archive(String),
}

/// Finds a machine's root at `path` or above it, or else the only machine or archive below it.
pub fn find_machine(path: &Path) -> Result<FolderContent, SysrootError> {
    let holds_machine = |folder: &Path| folder.join(CPU_DIR).is_dir();
    if holds_machine(path) {
        return Ok(FolderContent::Machine(Folder::at(path.to_owned())));
    }
    let path = path.canonicalize().map_err(SysrootError::Unreadable)?;
    let mut trees = path.ancestors().filter(|folder| folder.ends_with("sys") || folder.ends_with("proc"));
    if let Some(root) = trees.find_map(|tree| tree.parent().filter(|root| holds_machine(root))) {
        return Ok(FolderContent::Machine(Folder::at(root.to_owned())));
    }
    if path.join("devices/system/cpu").is_dir() {
        return Ok(FolderContent::Machine(Folder { root: path.clone(), sys: path }));
    }
    if fs::read_dir(&path).map_err(SysrootError::Unreadable)?.next().is_none() {
        return Err(SysrootError::Empty);
    }
    let outer = Folder::at(path.clone());
    let mut level = vec![String::new()];
    let mut archives = Vec::new();
    for _ in 0..MAX_DEPTH {
        let below = |folder: &String| outer.list(folder).iter().map(|name| join(folder, name)).collect::<Vec<_>>();
        level = level.iter().flat_map(below).filter(|name| name != "__MACOSX").take(MAX_ENTRIES).collect();
        let machines: Vec<String> = level.iter().filter(|name| holds_machine(&path.join(name))).cloned().collect();
        if !machines.is_empty() {
            return Ok(FolderContent::Machine(Folder::at(path.join(single_candidate(machines)?))));
        }
        archives.extend(level.iter().filter(|name| is_named_like_an_archive(name)).cloned());
    }
    single_candidate(archives).map(FolderContent::Archive)
}

impl Folder {
    pub fn at(root: PathBuf) -> Self {
        Self { sys: root.join("sys"), root }
    }

    fn locate(&self, path: &str) -> PathBuf {
        path.strip_prefix("sys/")
            .map_or_else(|| self.root.join(path), |rest| self.sys.join(cgroup_name::raw_path(rest)))
    }
}

impl FileSource for Folder {
    fn bytes(&self, path: &str) -> Option<Vec<u8>> {
        // Without `O_NONBLOCK`, opening a FIFO would block forever.
        let file = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(self.locate(path)).ok()?;
        let mut head = [0; 1024];
        let length = (&file).read(&mut head).ok()?;
        let mut bytes = head[..length].to_vec();
        // In sysfs a short read means end of file, which saves a second read on thousands of files. Not so in procfs.
        let is_in_sys = path.starts_with("sys/");
        let largest = if is_in_sys { MAX_SYS_FILE_BYTES } else { MAX_PROC_FILE_BYTES };
        if length == head.len() || !is_in_sys {
            bytes.reserve(16 << 10);
            file.take(largest).read_to_end(&mut bytes).ok()?;
        }
        // Reject an oversized file, because a truncated list would look complete.
        (bytes.len() as u64 <= largest).then_some(bytes)
    }

    fn list(&self, folder: &str) -> Vec<String> {
        let entries = fs::read_dir(self.locate(folder)).into_iter().flatten().flatten();
        if folder.starts_with("sys/fs/cgroup") {
            return entries.map(|entry| cgroup_name::escape(entry.file_name().as_bytes())).collect();
        }
        entries.filter_map(|entry| entry.file_name().into_string().ok()).collect()
    }

    fn is_read_only(&self, path: &str) -> bool {
        let is_live = self.root == Path::new("/");
        is_live && fs::metadata(self.locate(path)).is_ok_and(|file| file.permissions().readonly())
    }

    fn inode(&self, path: &str) -> Option<u64> {
        Some(fs::metadata(self.locate(path)).ok()?.ino())
    }

    fn link_target(&self, path: &str) -> Option<PathBuf> {
        fs::read_link(self.locate(path)).ok()
    }
}
