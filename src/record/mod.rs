//! Samples to and from checksummed, compressed frames. `docs/dev/recording-format.md` describes the format.
//!
//! A key frame stands alone, and every other frame needs only its key frame. So any sample is two frames away,
//! and damage to an ordinary frame costs that frame alone.

mod changes;
mod codec;
mod counters;
mod folder;
mod frame;
mod index;
mod marks;
mod output;
mod process_counters;
mod recording;
mod scan;
mod section;
mod series;
mod stream;
#[cfg(test)]
mod tests;
mod varint;

use std::collections::BTreeSet;
use std::io;

pub use codec::Encoder;
pub use folder::HistoryFile;
pub use frame::{Frame, Header};
pub use index::file_end;
use jiff::tz::{Offset, TimeZone};
pub use marks::Marks;
pub use output::{Output, OutputError};
pub use recording::Recording;
pub use scan::{MAX_IN_MEMORY, ScanLog};
use serde::{Deserialize, Serialize};
pub use stream::FrameStream;

use crate::ids::Pid;
use crate::text::Text;

/// As in PNG, the first byte and the line ends show whether the file was handled as text on its way.
const MAGIC: &[u8; 12] = b"\x89EPYCTOP\r\n\x1a\n";
/// Rises only with a change that older readers cannot skip.
const VERSION: u16 = 2;

/// The bytes before the first frame.
pub fn file_start() -> Vec<u8> {
    [&MAGIC[..], &VERSION.to_le_bytes()].concat()
}

/// How a recording was asked for, so that a replay shows the same report.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct RecordingOptions {
    /// From `--pid`.
    pub asked: BTreeSet<Pid>,
    /// `-n` of the snapshot that saved it.
    pub intervals: Option<u32>,
    /// `--depth` of the snapshot that saved it.
    pub depth: Option<Text>,
    pub utc_offset_seconds: i32,
    /// The host's time zone, in a history, which can last through a change of the offset.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub zone_name: Option<Text>,
    /// It is a part of a history, so its samples have marks, and some may have been dropped on purpose.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_history: bool,
}

impl RecordingOptions {
    /// For a recording that is made here and now.
    pub fn here(asked: BTreeSet<Pid>) -> Self {
        Self { asked, utc_offset_seconds: jiff::ZonedDateTime::now().offset().seconds(), ..Self::default() }
    }

    pub fn zone(&self) -> TimeZone {
        let named = self.zone_name.as_ref().and_then(|name| TimeZone::get(name).ok());
        named.unwrap_or_else(|| Offset::from_seconds(self.utc_offset_seconds).unwrap_or(Offset::UTC).to_time_zone())
    }
}

#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    #[error("{0}; give a file from epyctop record, --save or the w key")]
    Unreadable(io::Error),
    #[error("it is empty; record it again")]
    Empty,
    #[error("it is not an epyctop recording; for an archive of /sys and /proc use --sysroot")]
    NotARecording,
    #[error("it is a folder without a history; give a recording, or a folder of epyctop record --keep")]
    NoHistory,
    #[error("it is a tar archive; unpack it and give the recording within")]
    Archived,
    #[error("it was changed as text on its way here; copy it as binary, and leave out ssh's -t")]
    ConvertedAsText,
    #[error("it has format version {0}, and this epyctop reads up to {VERSION}; use a newer epyctop")]
    Newer(u16),
    #[error("it has no readable sample ({0}); copy or record it again")]
    NoReadableSample(String),
    #[error("from a pipe or a compressed file at most {0} MiB are read; give the plain file")]
    TooLargeForMemory(u64),
}

impl From<io::Error> for OpenError {
    fn from(error: io::Error) -> Self {
        Self::Unreadable(error)
    }
}

/// Why a frame cannot be used.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, thiserror::Error)]
pub enum FrameError {
    #[error("damaged")]
    Damaged,
    #[error("larger than the limit of 64 MiB")]
    TooLong,
    #[error("compressed by more than the limit of 1000 to 1")]
    TooDense,
    #[error("past the limit of 524,288 processes, threads or other items")]
    TooManyItems,
    #[error("cut short")]
    Truncated,
    #[error("without its key frame")]
    Orphaned,
}
