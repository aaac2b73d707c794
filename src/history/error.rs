//! Why a history cannot be kept.

use std::io;
use std::time::Duration;

use crate::record::OpenError;
use crate::text::{approximate_duration, size};

#[derive(Debug, thiserror::Error)]
pub enum HistoryError {
    #[error("{0}; set EPYCTOP_HISTORY_DIR to a folder that only this user can write to")]
    Folder(io::Error),
    #[error("another recorder keeps this history, such as epyctop-history.service; stop that one first")]
    InUse,
    #[error("its limits.json cannot be read ({0}); add --force to replace it")]
    UnreadableLimits(io::Error),
    #[error(
        "it is kept for {} within {}, and lower limits delete its oldest part; give those again, or add --force",
        approximate_duration(*keep), size(*max_bytes)
    )]
    LowerLimits { keep: Duration, max_bytes: u64 },
    #[error("one of its files cannot be used: {0}")]
    File(OpenError),
    #[error("the file system has only {} free, and {} stay free", size(*available), size(*reserved))]
    DiskFull { available: u64, reserved: u64 },
    #[error("--max-size is too small for this host's samples")]
    NoRoom,
    #[error("cannot write: {0}")]
    Write(#[from] io::Error),
}
