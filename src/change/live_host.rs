//! The machine that epyctop runs on.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use jiff::Timestamp;

use super::host::{Host, ThreadStatus, Threads};
use super::step_error::StepError;
use crate::collect::process::{FindError, ProcessFolder, all_processes};
use crate::collect::workload::cgroup_paths;
use crate::ids::{CpuSet, Pid, ProcessId, Tid};
use crate::sys::{self, affinity, descriptors};
use crate::sysfs::SysFs;
use crate::text::Text;

pub struct LiveHost {
    pub root: PathBuf,
}

/// The cgroups of a process. Those of its other threads are read only where they can differ from the main thread's.
pub fn cgroups_of(pid: Pid) -> Vec<String> {
    let files = SysFs::live();
    let paths = cgroup_paths(&files, pid);
    let kind_of = |path: &String| files.text(&format!("sys/fs/cgroup{path}/cgroup.type"));
    if !paths.last().and_then(kind_of).is_some_and(|kind| kind.ends_with("threaded")) {
        return paths;
    }
    let Some(folder) = ProcessFolder::open(pid) else { return paths };
    BTreeSet::from_iter(folder.tids().into_iter().flat_map(|tid| Threads::cgroups(&folder, tid))).into_iter().collect()
}

fn sync_folder_of(path: &Path) -> io::Result<()> {
    File::open(path.parent().unwrap_or(path))?.sync_all()
}

impl Host for LiveHost {
    fn root(&self) -> &Path {
        &self.root
    }

    fn is_root(&self) -> bool {
        sys::effective_uid() == 0
    }

    fn now(&self) -> Timestamp {
        Timestamp::now()
    }

    fn write_kernel_file(&self, path: &Path, value: &str) -> io::Result<()> {
        File::options().write(true).truncate(true).open(path)?.write_all(format!("{value}\n").as_bytes())
    }

    fn replace_file(&self, path: &Path, text: &str, mode: u32) -> io::Result<()> {
        let draft = path.with_extension("draft");
        fs::create_dir_all(path.parent().unwrap_or(path))?;
        let mut file = File::options().write(true).create(true).truncate(true).mode(mode).open(&draft)?;
        let written = file.write_all(text.as_bytes()).and_then(|()| file.sync_all());
        written.and_then(|()| fs::rename(&draft, path)).inspect_err(|_| drop(fs::remove_file(&draft)))?;
        sync_folder_of(path)
    }

    fn remove_file(&self, path: &Path) -> io::Result<()> {
        match fs::remove_file(path) {
            Err(_) if !path.exists() => Ok(()),
            removed => removed.and_then(|()| sync_folder_of(path)),
        }
    }

    fn systemctl(&self, arguments: &[&str]) -> Result<String, StepError> {
        let mut command = Command::new("systemctl");
        command.arg("--no-ask-password").args(arguments).stdin(Stdio::null());
        let output = descriptors::pass_on_inherited_limit(&mut command).output();
        let output = output.map_err(StepError::NoSystemctl)?;
        if !output.status.success() {
            let message = String::from_utf8_lossy(&output.stderr).trim().to_owned();
            return Err(StepError::Systemctl { command: arguments[0].to_owned(), message });
        }
        Ok(String::from_utf8_lossy(&output.stdout).into_owned())
    }

    fn processes(&self) -> Vec<(ProcessId, Pid)> {
        let others = all_processes().filter(|folder| folder.id().pid.0 != std::process::id());
        others.filter(|folder| !folder.is_kernel_thread()).map(|folder| (folder.id(), folder.parent())).collect()
    }

    fn cgroups(&self, pid: Pid) -> Vec<String> {
        cgroups_of(pid)
    }

    fn open(&self, process: ProcessId) -> Result<Option<Box<dyn Threads + '_>>, FindError> {
        match ProcessFolder::reopen(process) {
            Err(FindError::Ended(_)) => Ok(None),
            folder => Ok(Some(Box::new(folder?))),
        }
    }
}

impl Threads for ProcessFolder {
    fn name(&self) -> Text {
        (&self.stat.comm).into()
    }

    fn is_kernel_thread(&self) -> bool {
        ProcessFolder::is_kernel_thread(self)
    }

    fn is_alive(&self) -> bool {
        self.live_thread().is_some()
    }

    fn tids(&self) -> Vec<Tid> {
        ProcessFolder::tids(self)
    }

    fn status(&self, tid: Tid) -> Option<ThreadStatus> {
        let stat = self.thread_stat(tid)?;
        Some(ThreadStatus { name: (&stat.comm).into(), started: stat.starttime, flags: stat.flags })
    }

    fn mask(&self, tid: Tid) -> io::Result<CpuSet> {
        affinity::get(tid)
    }

    fn full_mask(&self, tid: Tid) -> Option<CpuSet> {
        self.thread_mask(tid)
    }

    fn cpuset(&self, tid: Tid) -> Option<CpuSet> {
        self.cgroup(tid)?.cpus
    }

    fn cgroups(&self, tid: Tid) -> Vec<String> {
        self.thread_cgroups(tid).0.into_iter().map(|group| group.pathname).collect()
    }

    fn set_mask(&self, tid: Tid, mask: &CpuSet) -> io::Result<()> {
        affinity::set(tid, mask)
    }
}
