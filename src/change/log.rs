//! The undo log: a file for each transaction, in folders that only this user can enter.

use std::collections::BTreeMap;
use std::fs::{self, File, TryLockError};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{io, thread};

use serde::Deserialize;

use super::balanced_list::balanced_list;
use super::change_id::ChangeId;
use super::control::{ChangeControl, Progress};
use super::error::ChangeError;
use super::host::Host;
use super::old_journals::OldJournals;
use super::step::Step;
use super::transaction::{FORMAT, Transaction, TransactionState};
use crate::collect::process::{ProcessFolder, pid_namespace};
use crate::collect::state::{BALANCED_FILE, BalancedList, log_folders, log_homes};
use crate::ids::Pid;
use crate::sys::private_folder;
use crate::text::Text;

/// How many of the latest transactions stay when they lapse, and how many pins of the same threads are kept apart.
const KEPT: usize = 32;
/// A shorter wait for the lock is not reported.
const QUIET_WAIT: Duration = Duration::from_millis(500);
const LOCK_TIMEOUT: Duration = Duration::from_secs(60);
const LAST_ID: &str = "last-id";

/// Each transaction, or why its file cannot be read.
pub type LogEntries = BTreeMap<ChangeId, Result<Transaction, UnreadableEntry>>;

#[derive(Debug, thiserror::Error)]
#[error("{} {reason}; epyctop undo --forget {id} drops it", .path.display())]
pub struct UnreadableEntry {
    id: ChangeId,
    path: PathBuf,
    reason: String,
}

pub struct Log<'a> {
    pub host: &'a dyn Host,
    /// Root has a second one, which ends with this boot, for when the disk is full or read-only. They are one log.
    folders: Vec<PathBuf>,
    /// Why a change that outlasts a reboot cannot be kept, if the first folder is missing.
    not_lasting: Option<io::Error>,
    lock_path: PathBuf,
    old_journals: OldJournals,
    boot: String,
    lock: Option<File>,
}

impl<'a> Log<'a> {
    pub fn open(host: &'a dyn Host) -> Result<Self, ChangeError> {
        let (homes, subfolder) = log_homes(host.root(), host.is_root());
        let boot_id = host.root().join("proc/sys/kernel/random/boot_id");
        let boot = fs::read_to_string(&boot_id).map_err(|error| log_error(&boot_id, error))?.trim().to_owned();
        let (mut folders, mut not_lasting) = (Vec::new(), None);
        for home in &homes {
            let folder = subfolder.map_or_else(|| home.clone(), |name| home.join(name));
            match private_folder::create(home).and_then(|()| private_folder::create(&folder)) {
                Ok(()) => folders.push(folder),
                Err(error) if folders.is_empty() => not_lasting = not_lasting.or(Some(with_path(&folder, error))),
                Err(_) => {}
            }
            if subfolder.is_none() && !folders.is_empty() {
                break;
            }
        }
        let Some(lock_path) = folders.last().map(|folder| folder.join("lock")) else {
            return Err(ChangeError::Log(not_lasting.unwrap_or_else(|| io::ErrorKind::NotFound.into())));
        };
        let old_journals = OldJournals::find(homes.iter().filter(|home| private_folder::check(home).is_ok()));
        Ok(Self { host, folders, not_lasting, lock_path, old_journals, boot, lock: None })
    }

    /// Makes other runs wait until this is dropped.
    pub fn locked(mut self, control: &ChangeControl<'_>) -> Result<Self, ChangeError> {
        let path = self.lock_path.clone();
        let lock = File::options().create(true).append(true).mode(0o600).open(&path);
        let lock = self.lock.insert(lock.map_err(|error| log_error(&path, error))?);
        let start = Instant::now();
        let mut has_reported = false;
        while let Err(error) = lock.try_lock() {
            if let TryLockError::Error(error) = error {
                return Err(log_error(&path, error));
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
        self.convert_old_journals().map(|()| self)
    }

    /// For reading, which needs the lock only to convert old journals.
    pub fn readable(self, control: &ChangeControl<'_>) -> Result<Self, ChangeError> {
        if self.old_journals.is_empty() { Ok(self) } else { self.locked(control) }
    }

    /// The old files go last, and a transaction that is already in the log is skipped, so a kill does no harm.
    fn convert_old_journals(&mut self) -> Result<(), ChangeError> {
        if self.old_journals.is_empty() {
            return Ok(());
        }
        let known = Vec::from_iter(self.read_all()?.into_values().flatten().map(|transaction| transaction.time));
        for transaction in self.old_journals.convert(&self.boot).into_iter().filter(|it| !known.contains(&it.time)) {
            self.add(transaction)?;
        }
        self.old_journals.converted().try_for_each(|path| self.host.remove_file(path).map_err(|it| log_error(path, it)))
    }

    /// A sentence for each old journal that could not be converted.
    pub fn damaged_old_journals(&self) -> &[String] {
        self.old_journals.errors()
    }

    /// The file of each transaction.
    fn paths(&self) -> Result<BTreeMap<ChangeId, PathBuf>, ChangeError> {
        paths_in(&self.folders)
    }

    fn path(&self, id: ChangeId) -> Result<PathBuf, ChangeError> {
        self.paths()?.remove(&id).ok_or(ChangeError::NotLogged(id))
    }

    fn read_all(&self) -> Result<LogEntries, ChangeError> {
        #[derive(Deserialize)]
        struct Version {
            format: u32,
        }
        let read = |(id, path): (ChangeId, PathBuf)| {
            let unreadable = |reason| UnreadableEntry { id, path: path.clone(), reason };
            let bytes = match fs::read(&path) {
                // Another run has undone it since the folder was listed.
                Err(error) if error.kind() == io::ErrorKind::NotFound => return None,
                Err(error) => return Some((id, Err(unreadable(format!("cannot be read ({error})"))))),
                Ok(bytes) => bytes,
            };
            let transaction = match serde_json::from_slice(&bytes) {
                Ok(Version { format }) if format > FORMAT => Err(unreadable("is from a later epyctop".to_owned())),
                _ => serde_json::from_slice(&bytes).map_err(|error| unreadable(format!("is damaged ({error})"))),
            };
            Some((id, transaction.map(|transaction| Transaction { id, ..transaction })))
        };
        Ok(self.paths()?.into_iter().filter_map(read).collect())
    }

    /// The transactions that this run can undo. Of an earlier boot, only the steps that outlast it are left.
    pub fn entries(&self) -> Result<LogEntries, ChangeError> {
        let mut entries = self.read_all()?;
        entries.retain(|_, entry| {
            let Ok(transaction) = entry else { return true };
            if transaction.boot != self.boot {
                transaction.steps.retain(|step| step.outlasts_reboot());
                return true;
            }
            transaction.pid_namespace == pid_namespace()
        });
        Ok(entries)
    }

    /// Writes a transaction under a new id. That is never given twice, so a command that names an undone change cannot
    /// undo another.
    fn add(&self, transaction: Transaction) -> Result<Transaction, ChangeError> {
        let is_lasting = transaction.steps.iter().any(|step| step.outlasts_reboot());
        if let Some(error) = self.not_lasting.as_ref()
            && is_lasting
        {
            return Err(ChangeError::Log(io::Error::new(error.kind(), error.to_string())));
        }
        let last_ids =
            self.folders.iter().filter_map(|folder| fs::read_to_string(folder.join(LAST_ID)).ok()?.parse().ok());
        let ChangeId(last) = self.paths()?.into_keys().chain(last_ids).max().unwrap_or_default();
        let id = last.checked_add(1).ok_or_else(|| ChangeError::Log(io::Error::other("no id is left")))?;
        let transaction = Transaction { id: ChangeId(id), ..transaction };
        let write_into = |folder: &PathBuf| {
            let counter = folder.join(LAST_ID);
            let id = transaction.id.to_string();
            self.host.replace_file(&counter, &id, 0o600).map_err(|error| log_error(&counter, error))?;
            self.write(&folder.join(format!("{id}.json")), &transaction)
        };
        let mut attempts = self.folders.iter().take(if is_lasting { 1 } else { usize::MAX }).map(write_into);
        if let Some(Err(error)) = attempts.next()
            && !attempts.any(|attempt| attempt.is_ok())
        {
            return Err(error);
        }
        Ok(transaction)
    }

    /// Writes a new transaction, which is on the disk when this returns.
    pub fn begin(&self, label: &str, steps: Vec<Step>, state: TransactionState) -> Result<Transaction, ChangeError> {
        // A log that stays long does no harm.
        let _ = self.prune();
        self.add(Transaction {
            format: FORMAT,
            id: ChangeId::default(),
            boot: self.boot.clone(),
            pid_namespace: pid_namespace(),
            time: self.host.now(),
            label: label.to_owned(),
            state,
            is_open: false,
            steps,
        })
    }

    fn write(&self, path: &Path, transaction: &Transaction) -> Result<(), ChangeError> {
        let write = || self.host.replace_file(path, &serde_json::to_string(transaction)?, 0o600);
        write().map_err(|error| log_error(path, error))
    }

    /// A transaction without steps is removed, which works on a full disk too.
    pub fn save(&self, transaction: &Transaction) -> Result<(), ChangeError> {
        if transaction.steps.is_empty() && !transaction.is_open {
            return self.remove(transaction.id);
        }
        self.write(&self.path(transaction.id)?, transaction)
    }

    pub fn remove(&self, id: ChangeId) -> Result<(), ChangeError> {
        let Some(path) = self.paths()?.remove(&id) else { return Ok(()) };
        self.host.remove_file(&path).map_err(|error| log_error(&path, error))
    }

    /// Brings the list of the placements of `balance` up to date, in every folder that can be written.
    pub fn list_balanced(&self) -> Result<(), ChangeError> {
        let list = balanced_list(self.entries()?.values().flatten());
        let text = serde_json::to_string(&list).map_err(|error| ChangeError::Log(error.into()))?;
        let update = |folder: &PathBuf| {
            let path = folder.join(BALANCED_FILE);
            let result = match fs::read_to_string(&path) {
                Ok(present) if present == text => Ok(()),
                Err(_) if list == BalancedList::default() => Ok(()),
                _ => self.host.replace_file(&path, &text, 0o600),
            };
            result.map_err(|error| log_error(&path, error))
        };
        // The last folder's list is the one that is read.
        Vec::from_iter(self.folders.iter().map(update)).pop().unwrap_or(Ok(()))
    }

    /// Limits the log of a script that pins in a loop. The first pin of the same threads always stays.
    fn prune(&self) -> Result<(), ChangeError> {
        let mut all = Vec::from_iter(self.entries()?.into_values().flatten());
        let older = all.len().saturating_sub(KEPT);
        for lapsed in all.extract_if(..older, |transaction| transaction.describe(self.host).is_none()) {
            self.remove(lapsed.id)?;
        }
        let Some(latest) = all.last().and_then(Transaction::only_pin).cloned() else { return Ok(()) };
        all.retain(|transaction| transaction.only_pin().is_some_and(|pin| pin.is_of_same_threads(&latest)));
        let is_full = all.len() >= KEPT;
        if let [first, second, ..] = &mut all[..]
            && is_full
            && let (Some(Step::Masks(pin)), Some(later)) = (first.steps.first_mut(), second.only_pin())
        {
            pin.absorb(later);
            self.save(first)?;
            self.remove(second.id)?;
        }
        Ok(())
    }
}

/// The file of each transaction. Unlike opening the log, this creates no folder.
pub fn existing_paths(host: &dyn Host) -> Result<BTreeMap<ChangeId, PathBuf>, ChangeError> {
    paths_in(&log_folders(host.root(), host.is_root()))
}

fn paths_in(folders: &[PathBuf]) -> Result<BTreeMap<ChangeId, PathBuf>, ChangeError> {
    let mut paths = BTreeMap::new();
    for folder in folders {
        let entries = fs::read_dir(folder).and_then(Iterator::collect::<io::Result<Vec<_>>>);
        for entry in entries.map_err(|error| log_error(folder, error))? {
            let id = entry.file_name().to_str().and_then(|name| name.strip_suffix(".json")?.parse().ok());
            paths.extend(id.map(|id: ChangeId| (id, entry.path())));
        }
    }
    Ok(paths)
}

fn with_path(path: &Path, error: io::Error) -> io::Error {
    io::Error::new(error.kind(), format!("{}: {error}", path.display()))
}

fn log_error(path: &Path, error: io::Error) -> ChangeError {
    ChangeError::Log(with_path(path, error))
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
