//! The files of a history. Their samples are numbered and timed in one series, so together they are one recording.

use std::fs::{self, File};
use std::io;
use std::ops::RangeInclusive;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use jiff::Timestamp;

use super::frame::Header;
use super::scan::{self, RecordingBytes};
use super::{Marks, OpenError, index};

const NAME_TIME: &str = "%Y%m%dT%H%M%SZ";

/// A file of a history. Its name has the number of its first sample, and for people that sample's time.
#[derive(Clone, Debug)]
pub struct HistoryFile {
    pub path: PathBuf,
    pub first: u32,
}

/// The samples of one file.
pub struct FileFrames {
    /// Each header, and the offset of its payload.
    pub frames: Vec<(Header, u64)>,
    /// A last frame that is cut short is no damage: the recorder was killed, or is writing it.
    pub is_damaged: bool,
}

impl HistoryFile {
    pub fn new(folder: &Path, first: u32, time: Timestamp) -> Self {
        Self { path: folder.join(format!("{first:010}-{}.etop", time.strftime(NAME_TIME))), first }
    }

    /// The oldest first. Links, and files with other names, are not part of the history.
    pub fn all_in(folder: &Path) -> io::Result<Vec<Self>> {
        let first_of = |name: &str| {
            let (number, time) = name.strip_suffix(".etop")?.split_once('-')?;
            let is_ours = number.len() == 10 && jiff::civil::DateTime::strptime(NAME_TIME, time).is_ok();
            if is_ours { number.parse().ok() } else { None }
        };
        let mut files = Vec::new();
        for entry in fs::read_dir(folder)? {
            let entry = entry?;
            if let Some(first) = entry.file_name().to_str().and_then(first_of)
                && entry.file_type().is_ok_and(|kind| kind.is_file())
            {
                files.push(Self { path: entry.path(), first });
            }
        }
        files.sort_by(|a, b| (a.first, &a.path).cmp(&(b.first, &b.path)));
        Ok(files)
    }

    pub fn frames(&self) -> Result<FileFrames, OpenError> {
        self.frames_in(&OpenFile::open(&self.path)?.bytes)
    }

    fn frames_in(&self, bytes: &RecordingBytes) -> Result<FileFrames, OpenError> {
        let mut found = match index::read(bytes) {
            Some(frames) => FileFrames { frames, is_damaged: false },
            None => match scan::scan(bytes) {
                Ok(scanned) => FileFrames { is_damaged: scanned.log.has_damage(), frames: scanned.frames },
                Err(OpenError::Empty | OpenError::NoReadableSample(_)) => {
                    FileFrames { frames: Vec::new(), is_damaged: false }
                }
                Err(error) => return Err(error),
            },
        };
        // A file that was renamed, or is from another history, would disturb the order of the samples.
        if found.frames.first().is_some_and(|(header, _)| header.sequence < self.first) {
            found = FileFrames { frames: Vec::new(), is_damaged: true };
        }
        Ok(found)
    }

    fn name(&self) -> String {
        self.path.file_name().unwrap_or_default().display().to_string()
    }
}

struct OpenFile {
    bytes: RecordingBytes,
    inode: u64,
}

impl OpenFile {
    fn open(path: &Path) -> io::Result<Self> {
        let file = File::open(path)?;
        let metadata = file.metadata()?;
        Ok(Self { inode: metadata.ino(), bytes: RecordingBytes::File(file, metadata.len()) })
    }
}

#[derive(Clone)]
struct IndexedFile {
    file: HistoryFile,
    sequences: RangeInclusive<u32>,
    inode: u64,
    length: u64,
}

/// Reads a folder with one descriptor, while the recorder may thin and delete its files.
#[derive(Clone, Default)]
pub struct FolderReader {
    files: Vec<IndexedFile>,
    open: Option<(usize, Arc<OpenFile>)>,
    /// The samples that each damaged file may have held, and what is wrong with it.
    pub damage: Vec<(RangeInclusive<u32>, String)>,
}

/// The frames that now stand for some sequence numbers. There are none if their file is gone.
pub struct Replacement {
    pub sequences: RangeInclusive<u32>,
    pub frames: Vec<(Header, u64)>,
}

/// The frames of a folder, in order.
#[derive(Default)]
pub struct FolderFrames {
    pub frames: Vec<(Header, u64)>,
    /// The samples that follow a missing file or a damaged stretch.
    pub after_losses: Vec<u32>,
}

impl FolderReader {
    pub fn open(folder: &Path) -> Result<(Self, FolderFrames), OpenError> {
        let files = HistoryFile::all_in(folder)?;
        let mut reader = Self::default();
        let mut all = FolderFrames::default();
        for (index, file) in files.iter().enumerate() {
            let next = files.get(index + 1).map_or(u32::MAX, |next| next.first);
            let problem = match reader.add(file, &mut all) {
                Ok(None) => continue,
                Ok(Some(problem)) => problem.to_owned(),
                Err(OpenError::Unreadable(error)) if error.kind() == io::ErrorKind::NotFound => continue,
                Err(OpenError::Unreadable(error)) if error.kind() == io::ErrorKind::PermissionDenied => {
                    return Err(error.into());
                }
                Err(OpenError::Unreadable(error)) => format!("cannot be read ({error})"),
                Err(error @ OpenError::Newer(_)) => return Err(error),
                Err(_) => "is damaged".to_owned(),
            };
            reader.damage.push((file.first.saturating_sub(1)..=next, format!("{} {problem}", file.name())));
        }
        if files.is_empty() { Err(OpenError::NoHistory) } else { Ok((reader, all)) }
    }

    /// Returns what is wrong with the file.
    fn add(&mut self, file: &HistoryFile, all: &mut FolderFrames) -> Result<Option<&'static str>, OpenError> {
        let open = OpenFile::open(&file.path)?;
        let FileFrames { frames, is_damaged } = file.frames_in(&open.bytes)?;
        let problem = is_damaged.then_some("is damaged");
        let Some((&(first, _), &(last, _))) = frames.first().zip(frames.last()) else { return Ok(problem) };
        if all.frames.last().is_some_and(|(before, _)| !first.can_follow(before)) {
            return Ok(Some("overlaps the file before it, and is left out"));
        }
        if all.frames.len() + frames.len() > scan::MAX_FRAMES {
            return Ok(Some("is past the limit of samples, and is left out"));
        }
        for (mut header, offset) in frames {
            // Thinning leaves holes in the numbers, but only within a file.
            let skips = all.frames.last().is_some_and(|(before, _)| before.sequence + 1 != header.sequence);
            if skips && (is_damaged || header.sequence == first.sequence) {
                header.marks |= Marks::GAP;
                all.after_losses.push(header.sequence);
            }
            all.frames.push((header, offset));
        }
        let sequences = first.sequence..=last.sequence;
        let length = open.bytes.length();
        self.files.push(IndexedFile { file: file.clone(), sequences, inode: open.inode, length });
        Ok(problem)
    }

    /// Opens the file of a sample, and tells if that file has been thinned or deleted since it was indexed.
    pub fn turn_to(&mut self, sequence: u32) -> Option<Replacement> {
        let index = self.files.partition_point(|file| *file.sequences.end() < sequence);
        if self.open.as_ref().is_some_and(|&(open, _)| open == index) {
            return None;
        }
        self.open = None;
        let known = self.files.get_mut(index)?;
        let sequences = known.sequences.clone();
        let open = match OpenFile::open(&known.file.path) {
            Ok(open) => open,
            Err(error) => {
                self.damage.push((sequences.clone(), format!("{} can no longer be read ({error})", known.file.name())));
                return Some(Replacement { sequences, frames: Vec::new() });
            }
        };
        let mut replacement = None;
        if open.inode != known.inode || open.bytes.length() < known.length {
            (known.inode, known.length) = (open.inode, open.bytes.length());
            let mut frames = known.file.frames_in(&open.bytes).map(|found| found.frames).unwrap_or_default();
            frames.retain(|(header, _)| sequences.contains(&header.sequence));
            replacement = Some(Replacement { sequences, frames });
        }
        self.open = Some((index, Arc::new(open)));
        replacement
    }

    /// The file that [`Self::turn_to`] has opened.
    pub fn bytes(&self) -> Option<&RecordingBytes> {
        self.open.as_ref().map(|(_, open)| &open.bytes)
    }
}
