//! The old values from before each change, on disk, so that a later run can undo it. There is a file for each pinned
//! process, and one for each change of settings or of a unit, in a folder that only this user can enter.

use std::collections::BTreeSet;
use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{env, thread};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::control::{ChangeControl, Progress};
use super::error::ChangeError;
use super::masks::SavedMasks;
use super::setting::{SavedSetting, Setting};
use super::unit::SavedUnit;
use crate::collect::process::{FindError, ProcessFolder, pid_namespace};
use crate::ids::{CpuSet, Pid, ProcessId};
use crate::sys;
use crate::text::Text;

/// Limits the file of a process that a script pins in a loop. The first pin is always kept, and a fix drops none.
const MAX_ENTRIES: usize = 32;
/// A shorter wait for the lock is not reported.
const QUIET_WAIT: Duration = Duration::from_millis(500);
const LOCK_TIMEOUT: Duration = Duration::from_secs(60);
/// The endings of the files in the lasting folder.
const UNIT: &str = ".unit";
const LASTING_SETTINGS: &str = ".boot-settings";

/// Identifies one command's changes: its Unix time in microseconds.
pub type BatchId = i64;

/// One pin of one process.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct JournalEntry {
    pub batch: BatchId,
    pub cpus: CpuSet,
    pub masks: SavedMasks,
    /// Whether its descendants were pinned too.
    pub children: bool,
    /// The descendants that it had then, pinned or not.
    pub descendants: Vec<ProcessId>,
    /// Whether busy threads got one CPU each. Format 1 does not say.
    #[serde(default)]
    pub spread: Option<bool>,
    /// The name of the workload that it was pinned with.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub workload: Option<Text>,
    /// Shared by the changes of one fix, which are undone together.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub group: Option<BatchId>,
}

pub struct Journal {
    folder: PathBuf,
    /// For changes that outlast a reboot. It is created when the first is made, and only root can make one.
    lasting_folder: Option<PathBuf>,
    boot: String,
    /// Another pid namespace may share the folder, and its pids mean other processes.
    namespace: u64,
    lock: Option<File>,
    /// The group of the changes that are about to be made.
    pub group: Option<BatchId>,
}

impl Journal {
    /// `XDG_RUNTIME_DIR` is not used: it is removed at logout, and differs between a shell, cron and sudo.
    pub fn open(root: &Path, group: Option<BatchId>) -> Result<Self, ChangeError> {
        let uid = sys::effective_uid();
        let chosen = env::var_os("EPYCTOP_STATE_DIR").filter(|folder| !folder.is_empty());
        let lasting_folder =
            chosen.as_ref().map(PathBuf::from).or_else(|| (uid == 0).then(|| root.join("var/lib/epyctop")));
        let folders = match chosen {
            Some(chosen) => vec![chosen.into()],
            None => {
                let defaults = ["run/epyctop".into(), format!("tmp/epyctop-{uid}"), format!("dev/shm/epyctop-{uid}")];
                Vec::from_iter(defaults[usize::from(uid != 0)..].iter().map(|folder| root.join(folder)))
            }
        };
        let boot_id = root.join("proc/sys/kernel/random/boot_id");
        let boot = fs::read_to_string(&boot_id).map_err(|error| error_at(&boot_id, error))?.trim().to_owned();
        let mut failure = ChangeError::Journal(io::ErrorKind::NotFound.into());
        for folder in folders {
            match create_private(&folder) {
                Ok(()) => {
                    return Ok(Self { folder, lasting_folder, boot, namespace: pid_namespace(), lock: None, group });
                }
                Err(error) => failure = error_at(&folder, error),
            }
        }
        Err(failure)
    }

    /// Makes other runs wait until this is dropped.
    pub fn locked(mut self, control: &ChangeControl<'_>) -> Result<Self, ChangeError> {
        let path = self.folder.join("lock");
        let lock = File::options().create(true).append(true).mode(0o600).open(&path);
        let lock = self.lock.insert(lock.map_err(|error| error_at(&path, error))?);
        let start = Instant::now();
        let mut has_reported = false;
        while let Err(error) = lock.try_lock() {
            if let TryLockError::Error(error) = error {
                return Err(error_at(&path, error));
            }
            if !has_reported && start.elapsed() > QUIET_WAIT {
                (control.progress)(Progress::Waiting(holder(lock)));
                has_reported = true;
            }
            thread::sleep(Duration::from_millis(10));
            if control.is_cancelled() || start.elapsed() > LOCK_TIMEOUT {
                return Err(ChangeError::Locked(holder(lock)));
            }
        }
        Ok(self)
    }

    fn pins_path(&self, process: ProcessId) -> PathBuf {
        self.folder.join(format!("{}_{}_{}_{}.undo", self.boot, self.namespace, process.pid, process.started))
    }

    fn settings_path(&self, batch: BatchId) -> PathBuf {
        self.folder.join(format!("{}_{batch}.settings", self.boot))
    }

    /// The latest is last.
    pub fn pins(&self, process: ProcessId) -> Result<Vec<JournalEntry>, ChangeError> {
        read(&self.pins_path(process))
    }

    pub fn push_pin(&self, process: ProcessId, entry: JournalEntry) -> Result<(), ChangeError> {
        let mut entries = self.pins(process)?;
        if entries.len() >= MAX_ENTRIES && entry.group.is_none() {
            entries.remove(1);
        }
        entries.push(entry);
        write(&self.pins_path(process), &entries)
    }

    /// Shortens the file in place, which works on a full disk. It ends the list first, so a kill does no harm.
    pub fn pop_pin(&self, process: ProcessId) -> Result<(), ChangeError> {
        let path = self.pins_path(process);
        let entries: Vec<Box<RawValue>> = read(&path)?;
        let pop = || match &entries[..] {
            [] | [_] => fs::remove_file(&path),
            [kept @ .., _] => {
                // Each entry follows one bracket or comma.
                let end = kept.iter().map(|entry| entry.get().len() as u64 + 1).sum();
                let file = File::options().write(true).open(&path)?;
                file.write_all_at(b"]", end).and_then(|()| file.set_len(end + 1))
            }
        };
        pop().map_err(|error| error_at(&path, error))
    }

    pub fn settings(&self, batch: BatchId) -> Result<Vec<SavedSetting>, ChangeError> {
        let lasting = self.read_lasting(batch, LASTING_SETTINGS)?;
        if lasting.is_empty() { read(&self.settings_path(batch)) } else { Ok(lasting) }
    }

    /// A batch that has written the boot file stays in the lasting folder until all of it is undone.
    pub fn save_settings(&self, batch: BatchId, settings: &[SavedSetting]) -> Result<(), ChangeError> {
        let is_lasting = settings.iter().any(|saved| saved.setting == Setting::BootFile)
            || !self.read_lasting::<SavedSetting>(batch, LASTING_SETTINGS)?.is_empty();
        if is_lasting {
            self.write_lasting(batch, LASTING_SETTINGS, settings)
        } else {
            write(&self.settings_path(batch), settings)
        }
    }

    /// The changes of units, of this boot and of earlier ones.
    pub fn unit_batches(&self) -> Result<Vec<BatchId>, ChangeError> {
        self.lasting_batches(UNIT)
    }

    pub fn unit(&self, batch: BatchId) -> Result<Option<SavedUnit>, ChangeError> {
        Ok(self.read_lasting(batch, UNIT)?.pop())
    }

    pub fn save_unit(&self, batch: BatchId, unit: Option<&SavedUnit>) -> Result<(), ChangeError> {
        self.write_lasting(batch, UNIT, unit.as_slice())
    }

    fn lasting_batches(&self, suffix: &str) -> Result<Vec<BatchId>, ChangeError> {
        let Some(folder) = self.lasting_folder.as_ref().filter(|folder| folder.exists()) else { return Ok(Vec::new()) };
        create_private(folder).map_err(|error| error_at(folder, error))?;
        Ok(names_in(folder)?.iter().filter_map(|name| name.strip_suffix(suffix)?.parse().ok()).collect())
    }

    fn read_lasting<T: DeserializeOwned>(&self, batch: BatchId, suffix: &str) -> Result<Vec<T>, ChangeError> {
        self.lasting_folder.as_ref().map_or(Ok(Vec::new()), |folder| read(&folder.join(format!("{batch}{suffix}"))))
    }

    /// Waits until the entries are on the disk, as the change itself will outlast a crash.
    fn write_lasting(&self, batch: BatchId, suffix: &str, entries: &[impl Serialize]) -> Result<(), ChangeError> {
        let folder =
            self.lasting_folder.as_ref().ok_or(ChangeError::Journal(io::ErrorKind::PermissionDenied.into()))?;
        create_private(folder).map_err(|error| error_at(folder, error))?;
        let path = folder.join(format!("{batch}{suffix}"));
        write(&path, entries)?;
        let mut written = entries.first().map(|_| &path).into_iter().chain([folder]);
        written.try_for_each(|path| {
            File::open(path).and_then(|file| file.sync_all()).map_err(|error| error_at(path, error))
        })
    }

    /// The processes that have a pin to undo, whether they still run or not.
    pub fn processes(&self) -> Result<BTreeSet<ProcessId>, ChangeError> {
        let prefix = format!("{}_{}_", self.boot, self.namespace);
        let process = |name: &String| {
            let (pid, started) = name.strip_prefix(&prefix)?.strip_suffix(".undo")?.split_once('_')?;
            Some(ProcessId { pid: Pid(pid.parse().ok()?), started: started.parse().ok()? })
        };
        Ok(names_in(&self.folder)?.iter().filter_map(process).collect())
    }

    pub fn setting_batches(&self) -> Result<Vec<BatchId>, ChangeError> {
        let prefix = format!("{}_", self.boot);
        let batch = |name: &String| name.strip_prefix(&prefix)?.strip_suffix(".settings")?.parse().ok();
        Ok(names_in(&self.folder)?.iter().filter_map(batch).chain(self.lasting_batches(LASTING_SETTINGS)?).collect())
    }

    /// Removes the files of earlier boots and of processes that have ended. A file that stays does no harm.
    pub fn prune(&self) -> Result<(), ChangeError> {
        let is_old =
            |name: &String| (name.ends_with(".undo") || name.ends_with(".settings")) && !name.starts_with(&self.boot);
        let old = names_in(&self.folder)?.into_iter().filter(is_old).map(|name| self.folder.join(name));
        let ended =
            self.processes()?.into_iter().filter(|&id| matches!(ProcessFolder::reopen(id), Err(FindError::Ended(_))));
        old.chain(ended.map(|id| self.pins_path(id))).for_each(|path| drop(fs::remove_file(path)));
        Ok(())
    }
}

fn names_in(folder: &Path) -> Result<Vec<String>, ChangeError> {
    let list =
        || fs::read_dir(folder)?.map(|entry| Ok(entry?.file_name().display().to_string())).collect::<io::Result<_>>();
    list().map_err(|error| error_at(folder, error))
}

fn create_private(folder: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    // Whoever can write there chooses the values that an undo sets.
    let metadata = fs::symlink_metadata(folder)?;
    if !metadata.is_dir() || metadata.uid() != sys::effective_uid() || metadata.mode() & 0o022 != 0 {
        return Err(io::Error::other("it is not this user's own folder"));
    }
    Ok(())
}

/// Ignores what follows the list, which an interrupted [`Journal::pop_pin`] leaves behind.
fn read<T: DeserializeOwned>(path: &Path) -> Result<Vec<T>, ChangeError> {
    let bytes = match fs::read(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
        bytes => bytes.map_err(|error| error_at(path, error))?,
    };
    Vec::deserialize(&mut serde_json::Deserializer::from_slice(&bytes)).map_err(|error| {
        ChangeError::Refused(format!("{} is damaged ({error}); remove it, and undo by hand", path.display()))
    })
}

/// Replaces a file in one step, or removes it if there are no entries.
fn write(path: &Path, entries: &[impl Serialize]) -> Result<(), ChangeError> {
    let draft = path.with_file_name("draft");
    let write = || {
        if entries.is_empty() {
            return if path.exists() { fs::remove_file(path) } else { Ok(()) };
        }
        let mut file = File::options().write(true).create(true).truncate(true).mode(0o600).open(&draft)?;
        file.write_all(&serde_json::to_vec(entries)?).and_then(|()| fs::rename(&draft, path))
    };
    write().map_err(|error| error_at(path, error))
}

fn error_at(path: &Path, error: io::Error) -> ChangeError {
    ChangeError::Journal(io::Error::new(error.kind(), format!("{}: {error}", path.display())))
}

/// The process that has locked a file, according to `/proc/locks`.
fn holder(lock: &File) -> String {
    let describe = || {
        let inode = lock.metadata().ok()?.ino();
        let pid = procfs::locks().ok()?.into_iter().find(|lock| lock.inode == inode)?.pid?.unsigned_abs();
        let stat = ProcessFolder::open(Pid(pid))?.stat;
        Some(format!("{}{} {pid}", if stat.state == 'T' { "suspended " } else { "" }, Text::from(&stat.comm)))
    };
    describe().unwrap_or_else(|| "another process".to_owned())
}
