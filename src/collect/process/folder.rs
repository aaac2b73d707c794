//! An open `/proc/PID` folder. It always refers to the same process: once that has exited, every read fails.

use std::fs::{self, File};
use std::io::{Read, Take};

use procfs::process::{MountInfos, Process, Stat};
use procfs::{FromBufRead, FromRead, ProcError, ProcResult};

use super::cgroup::CgroupList;
use super::maps::{self, Region};
use super::{MappedFiles, Pagemap, cgroup, hidden_processes, waits};
use crate::ids::{CpuSet, NodeSet, Pid, ProcessId, Tid};
use crate::sample::Cgroup;
use crate::sysfs::SysFs;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum FindError {
    #[error("there is no process {0}; ps -e lists the visible ones")]
    Missing(Pid),
    #[error("{0} is a thread of process {1}; give {1}")]
    Thread(Pid, Pid),
    #[error("process {0} has ended")]
    Ended(Pid),
    #[error("there is no process {0} visible here: {1}")]
    Hidden(Pid, &'static str),
    #[error("cannot read /proc/{0}: {1}")]
    Unreadable(Pid, String),
}

pub struct ProcessFolder {
    pid: Pid,
    folder: Process,
    /// As it was when the folder was opened.
    pub stat: Stat,
}

impl ProcessFolder {
    /// Opens whichever process has this pid now.
    pub fn open(pid: Pid) -> Option<Self> {
        Self::try_open(pid).ok()
    }

    fn try_open(pid: Pid) -> Result<Self, FindError> {
        let folder = Process::new(pid.0.try_into().unwrap_or(i32::MAX));
        folder.and_then(|folder| Ok(Self { pid, stat: parse(&folder, "stat")?, folder })).map_err(|error| match error {
            ProcError::Io(error, _) if error.raw_os_error() != Some(libc::ESRCH) => {
                FindError::Unreadable(pid, error.to_string())
            }
            _ => FindError::Ended(pid),
        })
    }

    /// Like [`Self::open`], but `stat` has only the main thread's CPU time. This saves the kernel two passes over
    /// threads.
    pub fn open_without_totals(pid: Pid) -> Option<Self> {
        let folder = Process::new(pid.0.try_into().ok()?).ok()?;
        Some(Self { pid, stat: parse(&folder, &format!("task/{pid}/stat")).ok()?, folder })
    }

    /// Opens a pid given by the user, with an error that explains why it is not a visible process.
    pub fn find(pid: Pid) -> Result<Self, FindError> {
        let missing = || hidden_processes().map_or(FindError::Missing(pid), |reason| FindError::Hidden(pid, reason));
        let folder = Self::open(pid).ok_or_else(missing)?;
        match folder.status_field("status", "Tgid:").and_then(|leader| leader.parse().ok()).map(Pid) {
            Some(leader) if leader != pid => Err(FindError::Thread(pid, leader)),
            _ => Ok(folder),
        }
    }

    /// Opens exactly this process, and fails if its pid has been reused.
    pub fn reopen(id: ProcessId) -> Result<Self, FindError> {
        Some(Self::try_open(id.pid)?).filter(|folder| folder.id() == id).ok_or(FindError::Ended(id.pid))
    }

    pub fn id(&self) -> ProcessId {
        ProcessId { pid: self.pid, started: self.stat.starttime }
    }

    pub fn uid(&self) -> Option<u32> {
        self.folder.uid().ok()
    }

    pub fn is_kernel_thread(&self) -> bool {
        const PF_KTHREAD: u32 = 0x0020_0000;
        self.stat.flags & PF_KTHREAD != 0
    }

    pub fn parent(&self) -> Pid {
        Pid(self.stat.ppid.unsigned_abs())
    }

    /// A running thread through which the process's memory can be read. A main thread that has exited has no access.
    pub fn live_thread(&self) -> Option<Tid> {
        let is_alive = |&tid: &Tid| self.thread_stat(tid).is_some_and(|stat| !matches!(stat.state, 'Z' | 'X'));
        Some(self.pid.main_thread()).filter(is_alive).or_else(|| self.tids().into_iter().find(is_alive))
    }

    pub fn hugetlb_bytes(&self, tid: Tid) -> Option<u64> {
        self.status_bytes(tid, "HugetlbPages:")
    }

    /// Resident memory including hugetlb. It uses `status`, which is more exact than `stat` on recent kernels.
    pub fn resident_bytes(&self, tid: Tid) -> Option<u64> {
        self.status_bytes(tid, "VmRSS:")?.checked_add(self.hugetlb_bytes(tid).unwrap_or(0))
    }

    pub fn memory_nodes(&self) -> Option<NodeSet> {
        self.status_field("status", "Mems_allowed_list:")?.parse().ok()
    }

    pub fn regions(&self, tid: Tid) -> Option<Vec<Region>> {
        Some(maps::parse(&self.text(&format!("task/{tid}/maps"))?, &self.files(tid)))
    }

    pub fn pagemap(&self, tid: Tid) -> Option<Pagemap> {
        self.file(&format!("task/{tid}/pagemap")).ok().map(Pagemap)
    }

    pub(super) fn files(&self, tid: Tid) -> MappedFiles {
        let mounts = self
            .text(&format!("task/{tid}/mountinfo"))
            .and_then(|text| MountInfos::from_buf_read(text.as_bytes()).ok());
        let folders = |kind: &str| {
            let of_kind =
                mounts.iter().flatten().filter(|mount| mount.fs_type == kind && mount.mount_point.parent().is_some());
            of_kind.map(|mount| format!("{}/", mount.mount_point.display())).collect()
        };
        MappedFiles {
            executable: self.folder.exe().ok().map(|path| path.to_string_lossy().into_owned()),
            memory_folders: folders("tmpfs"),
            huge_folders: folders("hugetlbfs"),
            has_hugetlb: self.hugetlb_bytes(tid) > Some(0),
        }
    }

    /// The thread ids, listed by path. The pid may have been reused, so confirm each with [`Self::thread_stat`].
    pub fn tids(&self) -> Vec<Tid> {
        numbers_in(&format!("/proc/{}/task", self.pid)).into_iter().map(Tid).collect()
    }

    pub fn thread_stat(&self, tid: Tid) -> Option<Stat> {
        parse(&self.folder, &format!("task/{tid}/stat")).ok()
    }

    pub fn thread_name(&self, tid: Tid) -> Option<String> {
        Some(self.text(&format!("task/{tid}/comm"))?.trim_end().to_owned())
    }

    /// The time that the thread has spent waiting on a run queue, if the kernel tracks it.
    pub fn thread_wait_ms(&self, tid: Tid) -> Option<u64> {
        waits::wait_ms(&parse(&self.folder, &format!("task/{tid}/schedstat")).ok()?)
    }

    /// Reading this waits for the process's mmap lock, so use it only for guests.
    pub fn command_line(&self) -> Option<String> {
        self.text("cmdline")
    }

    /// The thread's full affinity mask. `sched_getaffinity` omits the offline CPUs in it.
    pub fn thread_mask(&self, tid: Tid) -> Option<CpuSet> {
        self.status_field(&format!("task/{tid}/status"), "Cpus_allowed_list:")?.parse().ok()
    }

    /// Threads of one process can be in different cgroups, as a guest's vCPUs are.
    pub fn cgroup(&self, tid: Tid) -> Option<Cgroup> {
        cgroup::describe(&self.bytes(&format!("task/{tid}/cgroup"))?, &SysFs::live())
    }

    pub fn thread_cgroups(&self, tid: Tid) -> CgroupList {
        CgroupList::parse(&self.bytes(&format!("task/{tid}/cgroup")).unwrap_or_default())
    }

    pub(super) fn file(&self, name: &str) -> ProcResult<File> {
        self.folder.open_relative(name)
    }

    /// Reads a file lossily. The procfs crate rejects invalid UTF-8, which any process can put into its name.
    fn bytes(&self, name: &str) -> Option<Vec<u8>> {
        let mut bytes = Vec::with_capacity(4096);
        open_stream(&self.folder, name).ok()?.read_to_end(&mut bytes).ok()?;
        Some(bytes)
    }

    fn text(&self, name: &str) -> Option<String> {
        Some(String::from_utf8_lossy(&self.bytes(name)?).into_owned())
    }

    fn status_bytes(&self, tid: Tid, key: &str) -> Option<u64> {
        let field = self.status_field(&format!("task/{tid}/status"), key)?;
        field.trim_end_matches(" kB").parse::<u64>().ok()?.checked_mul(1024)
    }

    fn status_field(&self, file: &str, key: &str) -> Option<String> {
        Some(self.text(file)?.lines().find_map(|line| line.strip_prefix(key))?.trim().to_owned())
    }
}

/// Reading a bare `File` to its end first asks for its size and position: two system calls that tell nothing in `/proc`.
fn open_stream(folder: &Process, name: &str) -> ProcResult<Take<File>> {
    Ok(folder.open_relative(name)?.take(u64::MAX))
}

fn parse<T: FromRead>(folder: &Process, name: &str) -> ProcResult<T> {
    T::from_read(open_stream(folder, name)?)
}

/// The numeric entry names of a folder, in ascending order.
pub fn numbers_in(folder: &str) -> Vec<u32> {
    let entries = fs::read_dir(folder).into_iter().flatten().map_while(Result::ok);
    let mut numbers: Vec<u32> = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect();
    numbers.sort_unstable();
    numbers.dedup();
    numbers
}
