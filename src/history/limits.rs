//! How long and how large a history may be. The limits are stored with it, so that a mistyped flag deletes nothing.

use std::path::Path;
use std::time::Duration;
use std::{fs, io};

use serde::{Deserialize, Serialize};

use super::error::HistoryError;

pub const FILE_NAME: &str = "limits.json";
/// A reader indexes all of a history.
pub const MAX_KEEP: Duration = Duration::from_hours(1000 * 24);
/// A key frame of a large host takes some hundred KiB.
pub const MIN_BYTES: u64 = 4 << 20;
const DEFAULT_BYTES: u64 = 2 << 30;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Limits {
    /// Of recorded time.
    pub keep_seconds: u64,
    pub max_bytes: u64,
}

/// The limits of the command line.
#[derive(Clone, Copy, Debug)]
pub struct LimitRequest {
    pub keep: Duration,
    /// Without it, the stored size stays.
    pub max_bytes: Option<u64>,
    pub may_lower: bool,
}

impl Limits {
    /// None for a new history.
    pub fn stored_in(folder: &Path) -> io::Result<Option<Self>> {
        match fs::read(folder.join(FILE_NAME)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            bytes => Ok(Some(serde_json::from_slice(&bytes?)?)),
        }
    }

    pub fn keep(self) -> Duration {
        Duration::from_secs(self.keep_seconds)
    }
}

impl LimitRequest {
    pub fn resolve(self, stored: Option<Limits>) -> Result<Limits, HistoryError> {
        let max_bytes = self.max_bytes.or(stored.map(|stored| stored.max_bytes)).unwrap_or(DEFAULT_BYTES);
        let limits = Limits { keep_seconds: self.keep.as_secs(), max_bytes };
        match stored {
            Some(stored)
                if !self.may_lower && (limits.keep_seconds < stored.keep_seconds || max_bytes < stored.max_bytes) =>
            {
                Err(HistoryError::LowerLimits { keep: stored.keep(), max_bytes: stored.max_bytes })
            }
            _ => Ok(limits),
        }
    }
}
