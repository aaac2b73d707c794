//! Samples to and from checksummed, compressed frames. `docs/dev/recording-format.md` describes the format.
//!
//! A key frame stands alone, and every other frame needs only its key frame. So any sample is two frames away,
//! and damage to an ordinary frame costs that frame alone.

mod changes;
mod codec;
mod counters;
mod frame;
mod output;
mod recording;
mod scan;
mod section;
mod series;
#[cfg(test)]
mod tests;
mod varint;

use std::collections::BTreeSet;
use std::io;

pub use codec::Encoder;
pub use frame::{Frame, Header};
pub use output::{Output, OutputError};
pub use recording::Recording;
use serde::{Deserialize, Serialize};

use crate::ids::Pid;
use crate::text::Text;

/// As in PNG, the first byte and the line ends show whether the file was handled as text on its way.
const MAGIC: &[u8; 12] = b"\x89EPYCTOP\r\n\x1a\n";
/// Rises only with a change that older readers cannot skip.
const VERSION: u16 = 1;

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
}

impl RecordingOptions {
    /// For a recording that is made here and now.
    pub fn here(asked: BTreeSet<Pid>) -> Self {
        Self { asked, utc_offset_seconds: jiff::ZonedDateTime::now().offset().seconds(), ..Self::default() }
    }

    pub fn zone(&self) -> jiff::tz::TimeZone {
        jiff::tz::Offset::from_seconds(self.utc_offset_seconds).unwrap_or(jiff::tz::Offset::UTC).to_time_zone()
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
