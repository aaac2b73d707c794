//! The masks from before each pin, on disk, so that a later run can undo it. There is one file for each process,
//! named by boot, pid namespace, pid and start time, in a folder that only this user can enter.

use std::collections::BTreeSet;
use std::env;
use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::masks::SavedMasks;
use crate::collect::process::{ProcessFolder, pid_namespace};
use crate::ids::{CpuSet, Pid, ProcessId};
use crate::sys;
use crate::sysfs::SysFs;

/// A script that pins in a loop must not grow a file without end. The first pin is always kept.
const MAX_ENTRIES: usize = 32;

/// One pin of one process.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct JournalEntry {
    /// The same for all processes that were pinned together.
    pub batch: i64,
    pub cpus: CpuSet,
    pub masks: SavedMasks,
    /// Whether its descendants were pinned along.
    pub children: bool,
    /// The descendants that there were then, pinned along or not.
    pub descendants: Vec<ProcessId>,
}

/// Other runs wait for as long as this is open.
pub struct Journal {
    folder: PathBuf,
    boot: String,
    /// Another namespace may share the folder, and its pids mean other processes.
    namespace: u64,
    _lock: File,
}

/// `XDG_RUNTIME_DIR` will not do: it goes at logout, and differs between a shell, cron and sudo.
fn candidates() -> Vec<PathBuf> {
    if let Some(chosen) = env::var_os("EPYCTOP_STATE_DIR").filter(|folder| !folder.is_empty()) {
        return vec![chosen.into()];
    }
    let uid = sys::effective_uid();
    let of_anyone = ["/tmp", "/dev/shm"].map(|parent| format!("{parent}/epyctop-{uid}").into());
    (uid == 0).then(|| "/run/epyctop".into()).into_iter().chain(of_anyone).collect()
}

impl Journal {
    pub fn open() -> io::Result<Self> {
        let mut failure = io::Error::from(io::ErrorKind::NotFound);
        for folder in candidates() {
            match Self::open_in(folder.clone()) {
                Ok(journal) => return Ok(journal),
                Err(error) => failure = io::Error::new(error.kind(), format!("{}: {error}", folder.display())),
            }
        }
        Err(failure)
    }

    fn open_in(folder: PathBuf) -> io::Result<Self> {
        DirBuilder::new().recursive(true).mode(0o700).create(&folder)?;
        // Whoever can write there chooses the masks that an undo sets.
        let metadata = fs::symlink_metadata(&folder)?;
        if !metadata.is_dir() || metadata.uid() != sys::effective_uid() || metadata.mode() & 0o022 != 0 {
            return Err(io::Error::other("it is not this user's own folder"));
        }
        let lock = File::options().create(true).append(true).mode(0o600).open(folder.join("lock"))?;
        lock.lock()?;
        let boot = SysFs::live()
            .text("proc/sys/kernel/random/boot_id")
            .ok_or_else(|| io::Error::other("there is no boot_id"))?;
        Ok(Self { folder, boot, namespace: pid_namespace(), _lock: lock })
    }

    fn path(&self, process: ProcessId) -> PathBuf {
        self.folder.join(format!("{}_{}_{}_{}.undo", self.boot, self.namespace, process.pid, process.started))
    }

    /// The latest last.
    pub fn entries(&self, process: ProcessId) -> io::Result<Vec<JournalEntry>> {
        match fs::read(self.path(process)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
            bytes => serde_json::from_slice(&bytes?).map_err(|error| {
                io::Error::other(format!("{} is damaged ({error}); remove it", self.path(process).display()))
            }),
        }
    }

    pub fn push(&self, process: ProcessId, entry: JournalEntry) -> io::Result<()> {
        let mut entries = self.entries(process)?;
        if entries.len() >= MAX_ENTRIES {
            entries.remove(1);
        }
        entries.push(entry);
        self.write(process, &entries)
    }

    pub fn pop(&self, process: ProcessId) -> io::Result<()> {
        let mut entries = self.entries(process)?;
        entries.pop();
        self.write(process, &entries)
    }

    /// The old file stays whole until the new one is.
    fn write(&self, process: ProcessId, entries: &[JournalEntry]) -> io::Result<()> {
        if entries.is_empty() {
            return fs::remove_file(self.path(process));
        }
        let draft = self.folder.join("draft");
        File::options()
            .write(true)
            .create(true)
            .truncate(true)
            .mode(0o600)
            .open(&draft)?
            .write_all(&serde_json::to_vec(entries)?)?;
        fs::rename(draft, self.path(process))
    }

    /// Every file but those of other namespaces, with its process if that was of this boot.
    fn files(&self) -> impl Iterator<Item = (PathBuf, Option<ProcessId>)> + '_ {
        let names = fs::read_dir(&self.folder)
            .into_iter()
            .flatten()
            .flatten()
            .filter_map(|entry| entry.file_name().into_string().ok());
        names.filter_map(|name| {
            let [boot, namespace, pid, started] = name.strip_suffix(".undo")?.split('_').collect::<Vec<_>>()[..] else {
                return None;
            };
            let process = ProcessId { pid: Pid(pid.parse().ok()?), started: started.parse().ok()? };
            let is_ours = boot != self.boot || namespace.parse() == Ok(self.namespace);
            is_ours.then(|| (self.folder.join(&name), (boot == self.boot).then_some(process)))
        })
    }

    /// Those of this boot that have a pin to undo, whether they still run or not.
    pub fn processes(&self) -> BTreeSet<ProcessId> {
        self.files().filter_map(|(_, process)| process).collect()
    }

    /// Removes the files of processes that have ended. One that will not go does no harm.
    pub fn prune(&self) {
        for (path, _) in self.files().filter(|(_, process)| process.is_none_or(|id| ProcessFolder::reopen(id).is_err()))
        {
            let _ = fs::remove_file(path);
        }
    }
}
