//! A machine's files as a folder: `/` for the live host, or an unpacked capture.

use std::fs::{self, File};
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::fs::{CWD, Mode, OFlags, openat};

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
    /// Of a capture. Thousands of files are opened below it, and looking up their paths is most of that cost.
    cpu_dir: Option<File>,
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
        return Ok(FolderContent::Machine(Folder::of_capture(path.to_owned())));
    }
    let path = path.canonicalize().map_err(SysrootError::Unreadable)?;
    let mut trees = path.ancestors().filter(|folder| folder.ends_with("sys") || folder.ends_with("proc"));
    if let Some(root) = trees.find_map(|tree| tree.parent().filter(|root| holds_machine(root))) {
        return Ok(FolderContent::Machine(Folder::of_capture(root.to_owned())));
    }
    if path.join("devices/system/cpu").is_dir() {
        return Ok(FolderContent::Machine(Folder { root: path.clone(), sys: path, cpu_dir: None }));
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
            return Ok(FolderContent::Machine(Folder::of_capture(path.join(single_candidate(machines)?))));
        }
        archives.extend(level.iter().filter(|name| is_named_like_an_archive(name)).cloned());
    }
    single_candidate(archives).map(FolderContent::Archive)
}

impl Folder {
    pub fn at(root: PathBuf) -> Self {
        Self { sys: root.join("sys"), root, cpu_dir: None }
    }

    fn of_capture(root: PathBuf) -> Self {
        Self { cpu_dir: File::open(root.join(CPU_DIR)).ok(), ..Self::at(root) }
    }

    fn open(&self, path: &str) -> Option<File> {
        // Without `NONBLOCK`, opening a FIFO would block forever.
        let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let below_cpus = path.strip_prefix(CPU_DIR).and_then(|rest| rest.strip_prefix('/'));
        let file = match (&self.cpu_dir, below_cpus) {
            (Some(folder), Some(rest)) => openat(folder, rest, flags, Mode::empty()),
            _ => openat(CWD, self.locate(path), flags, Mode::empty()),
        };
        file.ok().map(File::from)
    }

    fn locate(&self, path: &str) -> PathBuf {
        path.strip_prefix("sys/")
            .map_or_else(|| self.root.join(path), |rest| self.sys.join(cgroup_name::raw_path(rest)))
    }
}

impl FileSource for Folder {
    fn bytes(&self, path: &str) -> Option<Vec<u8>> {
        let file = self.open(path)?;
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
