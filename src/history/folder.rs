//! The files of the history that is being kept. Every write first makes room, so the limits hold at all times.

use std::collections::VecDeque;
use std::fs::{self, File, TryLockError};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use jiff::Timestamp;

use super::disk::Disk;
use super::error::HistoryError;
use super::limits::{self, LimitRequest, Limits};
use super::thinning::{self, EventTimes, Thinning};
use crate::record::{Frame, Header, HistoryFile, OpenError, file_end, file_start};
use crate::sys::private_folder;

/// A file that will replace another is written under this name.
const SCRATCH_NAME: &str = ".epyctop-scratch";
const BLOCK_BYTES: u64 = 4096;
/// For the limits, and for the folder's own blocks.
const FIXED_BYTES: u64 = 4 * BLOCK_BYTES;
const ENTRY_BYTES: u64 = 128;
/// A file system's last 5% stay free, or this much if that is less.
const MAX_RESERVED_BYTES: u64 = 1 << 30;
/// The age at which samples are thinned.
const FULL_DETAIL_MS: u64 = 24 * 3_600_000;
/// More than a file can hold, for one that cannot be read.
const FILE_SAMPLES: u32 = 4096;
const FILE_MS: u64 = 2 * 3_600_000;
/// No run has a longer interval.
const MAX_INTERVAL_MS: u64 = 120_000;

struct StoredFile {
    file: HistoryFile,
    bytes: u64,
    /// The monotonic time of its last sample.
    last_ms: u64,
    /// The time that its samples cover. Ages are sums of these, so that no gap counts.
    recorded_ms: u64,
    events: EventTimes,
    /// Once it is thinned, the size of the samples that are kept only for being near an event.
    detail_bytes: Option<u64>,
}

impl StoredFile {
    /// `previous_ms` is the time of the last sample before it.
    fn new(file: HistoryFile, previous_ms: u64) -> Self {
        Self { file, bytes: 0, last_ms: previous_ms, recorded_ms: 0, events: EventTimes::default(), detail_bytes: None }
    }

    fn add(&mut self, header: &Header, is_first: bool) {
        let interval_ms = header.monotonic_ms.saturating_sub(self.last_ms);
        // What lies before a file may be missing, or from another history.
        if !is_first || (!header.follows_gap() && self.last_ms > 0 && interval_ms <= MAX_INTERVAL_MS) {
            self.recorded_ms += interval_ms;
        }
        self.last_ms += interval_ms;
        self.events.add(header);
    }
}

/// A file that is being written.
struct Draft {
    file: File,
    headers: Vec<Header>,
}

pub struct HistoryFolder {
    path: PathBuf,
    disk: Box<dyn Disk>,
    /// The folder itself, which is locked. The kernel unlocks it when this process ends.
    lock: File,
    pub limits: Limits,
    are_limits_stored: bool,
    /// The oldest first.
    files: VecDeque<StoredFile>,
    /// The last of `files`, while it is open.
    current: Option<Draft>,
    scratch_bytes: u64,
    /// The lowest number that no sample has had.
    pub next_sequence: u32,
}

impl HistoryFolder {
    pub fn open(path: &Path, request: LimitRequest, disk: Box<dyn Disk>) -> Result<Self, HistoryError> {
        // A link may lead to another disk.
        let path = fs::canonicalize(path).unwrap_or_else(|_| path.to_owned());
        let lock = lock(&path)?;
        let stored = match Limits::stored_in(&path) {
            Err(error) if !request.may_lower => return Err(HistoryError::UnreadableLimits(error)),
            stored => stored.unwrap_or_default(),
        };
        let limits = request.resolve(stored)?;
        let mut folder = Self {
            path,
            disk,
            lock,
            limits,
            are_limits_stored: stored == Some(limits),
            files: VecDeque::new(),
            current: None,
            scratch_bytes: 0,
            next_sequence: 0,
        };
        for file in HistoryFile::all_in(&folder.path).map_err(HistoryError::Folder)? {
            folder.add_existing(file)?;
        }
        // On a full disk, the first sample tries again.
        let _ = folder.disk.remove(&folder.scratch_path()).and_then(|()| folder.store_limits());
        Ok(folder)
    }

    fn add_existing(&mut self, file: HistoryFile) -> Result<(), HistoryError> {
        let mut last = file.first;
        let mut stored = StoredFile::new(file, self.end_ms());
        match stored.file.frames() {
            Ok(found) => {
                for (index, (header, _)) in found.frames.iter().enumerate() {
                    last = header.sequence;
                    stored.add(header, index == 0);
                }
            }
            Err(error @ OpenError::Newer(_)) => return Err(HistoryError::File(error)),
            Err(_) => {
                (last, stored.last_ms) = (last.saturating_add(FILE_SAMPLES), stored.last_ms.saturating_add(FILE_MS))
            }
        }
        self.next_sequence = self.next_sequence.max(last.saturating_add(1));
        stored.bytes = fs::metadata(&stored.file.path).map_or(0, |metadata| metadata.len());
        self.files.push_back(stored);
        Ok(())
    }

    fn store_limits(&mut self) -> io::Result<()> {
        if self.are_limits_stored {
            return Ok(());
        }
        self.disk.remove(&self.scratch_path())?;
        let mut file = self.disk.create(&self.scratch_path())?;
        self.disk.append(&mut file, &serde_json::to_vec(&self.limits)?)?;
        self.disk.sync(&file)?;
        self.disk.rename(&self.scratch_path(), &self.path.join(limits::FILE_NAME))?;
        self.are_limits_stored = true;
        Ok(())
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The monotonic time of the last sample.
    pub fn end_ms(&self) -> u64 {
        self.files.back().map_or(0, |last| last.last_ms)
    }

    /// The size of the open file.
    pub fn current_bytes(&self) -> u64 {
        self.current.as_ref().and(self.files.back()).map_or(0, |last| last.bytes)
    }

    /// Whether someone has deleted or moved the open file, whose samples would then be lost.
    pub fn has_lost_current(&self) -> bool {
        self.current.as_ref().zip(self.files.back()).is_some_and(|(draft, last)| !is_at(&draft.file, &last.file.path))
    }

    /// Adds a frame to the open file, or starts a file with it. After an error no file is open.
    pub fn append(&mut self, frame: &Frame, time: Timestamp) -> Result<(), HistoryError> {
        self.next_sequence = frame.header.sequence.saturating_add(1);
        let is_first = self.current.is_none();
        let bytes = if is_first { [file_start(), frame.to_bytes()].concat() } else { frame.to_bytes() };
        let deletable = self.files.len() - usize::from(!is_first);
        let draft = self.current.take();
        self.make_room(bytes.len(), deletable)?;
        let mut draft = draft.map_or_else(|| self.start_file(frame.header.sequence, time), Ok)?;
        let written = self.disk.append(&mut draft.file, &bytes);
        if let Some(last) = self.files.back_mut() {
            last.bytes += bytes.len() as u64;
            if written.is_ok() {
                last.add(&frame.header, is_first);
            }
        }
        if let Err(error) = written {
            // Each attempt on a disk that stays full would leave a file without a sample.
            if is_first && self.files.back().is_some_and(|last| self.disk.remove(&last.file.path).is_ok()) {
                self.files.pop_back();
            }
            return Err(error.into());
        }
        draft.headers.push(frame.header);
        self.current = Some(draft);
        Ok(())
    }

    fn start_file(&mut self, first: u32, time: Timestamp) -> Result<Draft, HistoryError> {
        if !is_at(&self.lock, &self.path) {
            (self.lock, self.are_limits_stored) = (lock(&self.path)?, false);
        }
        self.store_limits()?;
        // Files that someone has deleted take no room.
        self.files.retain(|stored| stored.file.path.try_exists().unwrap_or(true));
        let name = HistoryFile::new(&self.path, first, time);
        let file = self.disk.create(&name.path)?;
        self.files.push_back(StoredFile::new(name, self.end_ms()));
        Ok(Draft { file, headers: Vec::new() })
    }

    /// Ends the open file with its index. Without that it is as complete, and only slower to open.
    pub fn close(&mut self) -> Result<(), HistoryError> {
        let Some(mut draft) = self.current.take() else { return Ok(()) };
        let end = file_end(&draft.headers)?;
        self.make_room(end.len(), self.files.len() - 1)?;
        if let Some(last) = self.files.back_mut() {
            last.bytes += end.len() as u64;
        }
        self.disk.append(&mut draft.file, &end)?;
        Ok(self.disk.sync(&draft.file)?)
    }

    /// Deletes the files that are too old.
    pub fn expire(&mut self) -> Result<(), HistoryError> {
        (0..self.older_than(self.limits.keep_seconds.saturating_mul(1000))).try_for_each(|_| self.delete_oldest())?;
        Ok(())
    }

    /// The number of files whose last sample has more than this recorded after it.
    fn older_than(&self, age_ms: u64) -> usize {
        let mut after_ms = 0u64;
        let makes_it_old = |file: &StoredFile| {
            after_ms = after_ms.saturating_add(file.recorded_ms);
            after_ms > age_ms
        };
        self.files.iter().rposition(makes_it_old).unwrap_or(0)
    }

    /// Rewrites at most one file, so that the next sample need not wait long.
    pub fn thin(&mut self) -> Result<(), HistoryError> {
        while let Some((index, keeps_detail)) = self.next_to_thin() {
            let neighbours = [index.checked_sub(1), Some(index + 1)].map(|index| Some(self.files.get(index?)?.events));
            let Ok(thinning) = Thinning::plan(&self.files[index].file, keeps_detail.then_some(neighbours)) else {
                // What cannot be read cannot be thinned. It stays until it expires.
                self.files[index].detail_bytes = Some(0);
                continue;
            };
            if !thinning.drops_any() {
                self.files[index].detail_bytes = Some(thinning.detail_bytes());
                continue;
            }
            let result = self.rewrite(index, thinning);
            if result.is_err() && self.disk.remove(&self.scratch_path()).is_err() {
                return result;
            }
            self.scratch_bytes = 0;
            return result;
        }
        Ok(())
    }

    /// A file, and whether it keeps its samples around events. Those may take a quarter of the space.
    fn next_to_thin(&self) -> Option<(usize, bool)> {
        let detail_bytes: u64 = self.files.iter().filter_map(|file| file.detail_bytes).sum();
        if detail_bytes > self.limits.max_bytes / 4 {
            return Some((self.files.iter().position(|file| file.detail_bytes > Some(0))?, false));
        }
        let mut due = self.files.range(..self.older_than(FULL_DETAIL_MS));
        Some((due.position(|file| file.detail_bytes.is_none())?, true))
    }

    /// The new file takes the place of the old in one step, so a kill leaves one or the other.
    fn rewrite(&mut self, index: usize, thinning: Thinning) -> Result<(), HistoryError> {
        // Older files may be deleted for room, so it is known by its distance from the end.
        let from_end = self.files.len() - index;
        self.disk.remove(&self.scratch_path())?;
        self.scratch_bytes = 0;
        self.make_room(0, index)?;
        let mut draft = Draft { file: self.disk.create(&self.scratch_path())?, headers: Vec::new() };
        let mut write = |folder: &mut Self, bytes: &[u8]| {
            folder.make_room(bytes.len(), folder.files.len() - from_end)?;
            folder.scratch_bytes += bytes.len() as u64;
            Ok::<_, HistoryError>(folder.disk.append(&mut draft.file, bytes)?)
        };
        write(self, &file_start())?;
        let mut kept = thinning.into_frames();
        for frame in &mut kept {
            let frame = frame?;
            write(self, &frame.to_bytes())?;
            draft.headers.push(frame.header);
        }
        write(self, &file_end(&draft.headers)?)?;
        self.disk.sync(&draft.file)?;
        let scratch = self.scratch_path();
        let index = self.files.len() - from_end;
        let stored = &mut self.files[index];
        // Without its lost samples, the file would no longer show that there is a gap.
        if kept.has_lost_any() {
            stored.detail_bytes = Some(0);
            return Ok(self.disk.remove(&scratch)?);
        }
        self.disk.rename(&scratch, &stored.file.path)?;
        (stored.bytes, stored.detail_bytes) = (self.scratch_bytes, Some(thinning::detail_bytes(&draft.headers)));
        Ok(())
    }

    /// Deletes as many of the first `deletable` files as it must. A full disk is not ours to cure, so it deletes none.
    fn make_room(&mut self, bytes: usize, mut deletable: usize) -> Result<(), HistoryError> {
        let needed = bytes as u64 + BLOCK_BYTES + ENTRY_BYTES;
        while self.used_bytes() + needed > self.limits.max_bytes {
            deletable = deletable.checked_sub(1).ok_or(HistoryError::NoRoom)?;
            self.delete_oldest()?;
        }
        let folder = self.path.ancestors().find(|path| path.exists()).unwrap_or(&self.path);
        let space = self.disk.space(folder)?;
        let reserved = (space.total / 20).min(MAX_RESERVED_BYTES);
        // Some file systems, such as ramfs, have no size.
        if space.total > 0 && space.available < reserved + needed {
            return Err(HistoryError::DiskFull { available: space.available, reserved });
        }
        Ok(())
    }

    fn used_bytes(&self) -> u64 {
        let sizes = self.files.iter().map(|file| file.bytes).chain([self.scratch_bytes]);
        FIXED_BYTES + sizes.map(|bytes| bytes.next_multiple_of(BLOCK_BYTES) + ENTRY_BYTES).sum::<u64>()
    }

    fn delete_oldest(&mut self) -> io::Result<()> {
        self.files.front().map_or(Ok(()), |oldest| self.disk.remove(&oldest.file.path))?;
        self.files.pop_front();
        Ok(())
    }

    fn scratch_path(&self) -> PathBuf {
        self.path.join(SCRATCH_NAME)
    }
}

fn lock(path: &Path) -> Result<File, HistoryError> {
    let folder = private_folder::create(path).and_then(|()| File::open(path)).map_err(HistoryError::Folder)?;
    match folder.try_lock() {
        Ok(()) => Ok(folder),
        Err(TryLockError::WouldBlock) => Err(HistoryError::InUse),
        Err(TryLockError::Error(error)) => Err(HistoryError::Folder(error)),
    }
}

/// Whether a path still leads to an open file or folder.
fn is_at(file: &File, path: &Path) -> bool {
    let identity = |metadata: io::Result<fs::Metadata>| metadata.ok().map(|it| (it.dev(), it.ino()));
    identity(fs::metadata(path)).is_some_and(|found| Some(found) == identity(file.metadata()))
}
