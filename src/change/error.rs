//! Why a change was not made.

use std::io;

use super::change_id::ChangeId;
use super::results::ChangeReport;
use super::step_error::StepError;
use crate::collect::SourceError;
use crate::collect::process::FindError;
use crate::ids::{Pid, Tid};

#[derive(Debug, thiserror::Error)]
pub enum ChangeError {
    #[error(transparent)]
    Process(#[from] FindError),
    #[error("process {1} has no thread {0}; /proc/{1}/task lists its threads")]
    NoThread(Tid, Pid),
    /// A step could not be prepared.
    #[error(transparent)]
    Step(#[from] StepError),
    #[error(transparent)]
    Source(#[from] SourceError),
    #[error("{0}")]
    Refused(String),
    /// A step failed, and all steps were restored. The report has what the kernel answered.
    #[error("{0}")]
    Failed(StepError, Box<ChangeReport>),
    /// The only error after which something has changed.
    #[error("{reason}; taking back the rest failed too ({second_reason}), so run epyctop undo {id}")]
    NotRestored { reason: StepError, second_reason: String, id: ChangeId },
    #[error("there is no change {0}, or it has been undone; epyctop undo --list shows the others")]
    NotLogged(ChangeId),
    #[error("--read-only turns pinning off, and every other change; leave it out")]
    ReadOnly,
    #[error("cannot use the undo log: {0}; EPYCTOP_STATE_DIR chooses another folder")]
    Log(io::Error),
    #[error("{0} has locked the undo log; let it finish, or end it")]
    Locked(String),
}

impl ChangeError {
    /// The reason, after what it means for the machine.
    pub fn with_outcome(&self) -> String {
        match self {
            Self::NotRestored { .. } => self.to_string(),
            _ => format!("nothing was changed: {self}"),
        }
    }
}
