//! The errors of `stat`, whose exit statuses are turbostat's.

use std::io;

/// An exit status, and its message.
#[derive(Debug)]
pub struct StatError(pub u8, pub String);

impl From<io::Error> for StatError {
    fn from(error: io::Error) -> Self {
        if error.kind() == io::ErrorKind::BrokenPipe { Self(0, String::new()) } else { Self(1, error.to_string()) }
    }
}
