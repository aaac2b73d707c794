//! Why a step cannot be prepared, applied or restored.

use std::io;

#[derive(Debug, thiserror::Error)]
pub enum StepError {
    /// The path has no leading slash.
    #[error("/{path}: {}", describe_open_error(.error))]
    File { path: String, error: io::Error },
    #[error("{label}: {reason}")]
    Setting { label: String, reason: String },
    #[error("cannot run systemctl: {0}")]
    NoSystemctl(io::Error),
    #[error("systemctl {command} failed: {message}")]
    Systemctl { command: String, message: String },
    #[error("{0} is not permitted; run as root")]
    NeedsRoot(String),
    /// It is known to fail or to do harm, and nothing was written.
    #[error("{0}")]
    Refused(String),
    /// What was read back is not what was written.
    #[error("{0}")]
    NotApplied(String),
}

impl StepError {
    pub fn of_file(path: &str, error: io::Error) -> Self {
        Self::File { path: path.to_owned(), error }
    }
}

/// Why a file cannot be opened for writing, with the way out.
pub fn describe_open_error(error: &io::Error) -> String {
    match error.kind() {
        io::ErrorKind::PermissionDenied => "not permitted; run as root".to_owned(),
        io::ErrorKind::ReadOnlyFilesystem => {
            "its file system is read-only; remount it or, in a container, run on the host".to_owned()
        }
        _ => error.to_string(),
    }
}
