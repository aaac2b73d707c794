//! Why nothing was changed.

use std::io;

use crate::collect::process::FindError;
use crate::ids::{Pid, Tid};

#[derive(Debug, thiserror::Error)]
pub enum ChangeError {
    #[error(transparent)]
    Process(#[from] FindError),
    #[error("process {1} has no thread {0}; /proc/{1}/task lists its threads")]
    NoThread(Tid, Pid),
    #[error("{0}")]
    Refused(String),
    #[error("--read-only turns pinning off, and every other change; leave it out")]
    ReadOnly,
    #[error("cannot use the undo journal: {0}; EPYCTOP_STATE_DIR chooses another folder")]
    Journal(io::Error),
    #[error("{0} has locked the undo journal; let it finish, or end it")]
    Locked(String),
}
