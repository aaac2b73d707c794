//! Everything through which a change writes, so that tests can run every path without root, and make any write fail.

use std::io;
use std::path::Path;

use jiff::Timestamp;

use super::step_error::StepError;
use crate::collect::process::FindError;
use crate::ids::{CpuSet, Pid, ProcessId, Tid};
use crate::sample::cgroup_lineage;
use crate::sysfs::{CPU_DIR, SysFs};
use crate::text::Text;

pub trait Host: Send + Sync {
    /// The folder below which all files are read: `/`, or a test's own.
    fn root(&self) -> &Path;
    fn is_root(&self) -> bool;
    fn now(&self) -> Timestamp;

    fn write_kernel_file(&self, path: &Path, value: &str) -> io::Result<()>;
    /// Leaves either the old text or the new after a crash, and returns when the new one is on the disk.
    fn replace_file(&self, path: &Path, text: &str, mode: u32) -> io::Result<()>;
    /// A file that does not exist is no error.
    fn remove_file(&self, path: &Path) -> io::Result<()>;
    /// Returns what it prints.
    fn systemctl(&self, arguments: &[&str]) -> Result<String, StepError>;

    /// Every process, with its parent.
    fn processes(&self) -> Vec<(ProcessId, Pid)>;
    /// The cgroups that a process has threads in, in all hierarchies.
    fn cgroups(&self, pid: Pid) -> Vec<String>;
    /// `None` if the process has ended.
    fn open(&self, process: ProcessId) -> Result<Option<Box<dyn Threads + '_>>, FindError>;

    fn files(&self) -> SysFs {
        SysFs::at(self.root())
    }

    /// `name` is `online` or `possible`.
    fn cpu_list(&self, name: &str) -> Option<CpuSet> {
        self.files().parse(&format!("{CPU_DIR}/{name}"))
    }

    /// Fails as writing this file would. The file, and even its folder, need not exist yet.
    fn check_writable(&self, path: &Path) -> io::Result<()> {
        let existing = path.ancestors().find(|path| path.exists()).unwrap_or(path);
        Ok(rustix::fs::access(existing, rustix::fs::Access::WRITE_OK)?)
    }
}

/// The threads of one process. Once that has ended every read fails, also if its pid is in use again.
pub trait Threads {
    fn name(&self) -> Text;
    fn is_kernel_thread(&self) -> bool;
    /// False for a zombie.
    fn is_alive(&self) -> bool;
    /// Confirm each with [`Self::status`] just before changing it.
    fn tids(&self) -> Vec<Tid>;
    fn status(&self, tid: Tid) -> Option<ThreadStatus>;
    /// The online CPUs of its mask.
    fn mask(&self, tid: Tid) -> io::Result<CpuSet>;
    /// The offline ones too.
    fn full_mask(&self, tid: Tid) -> Option<CpuSet>;
    fn cpuset(&self, tid: Tid) -> Option<CpuSet>;
    fn cgroups(&self, tid: Tid) -> Vec<String>;
    /// The kernel may narrow the mask silently, so read it back.
    fn set_mask(&self, tid: Tid, mask: &CpuSet) -> io::Result<()>;
}

pub struct ThreadStatus {
    pub name: Text,
    pub started: u64,
    pub flags: u32,
}

/// Whether one of these cgroups is `root` or below it.
pub fn is_in_cgroup(paths: &[String], root: &str) -> bool {
    root == "/" || paths.iter().flat_map(|path| cgroup_lineage(path)).any(|ancestor| ancestor == root)
}
