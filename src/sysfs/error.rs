//! Errors from opening a sysroot. Each message says what to do next.

use std::io;

use super::files::CPU_DIR;
use crate::ids::HIGHEST_ID;

const ACCEPTED_INPUTS: &str = "give a folder or a tar or zip archive that holds sys/ and proc/, or the XML of lstopo";

#[derive(Debug, thiserror::Error)]
pub enum SysrootError {
    #[error("{0}; {ACCEPTED_INPUTS}")]
    Unreadable(io::Error),
    #[error("it is empty; {ACCEPTED_INPUTS}")]
    Empty,
    #[error("it seems to be {0}, and is not a tar archive, a zip archive or hwloc's XML; {ACCEPTED_INPUTS}")]
    OtherKind(String),
    #[error("it is an epyctop recording; use --replay")]
    Recording,
    #[error("the archive is truncated or damaged ({0}); copy it again")]
    Damaged(io::Error),
    #[error("epyctop cannot unpack the archive ({0}); unpack it yourself and give the folder")]
    Unsupported(String),
    #[error("the archive unpacks to more than {0}; unpack it yourself and give the folder")]
    TooLarge(&'static str),
    #[error("it holds no {CPU_DIR}; capture the machine with hwloc-gather-topology or sos report")]
    NoMachine,
    #[error("it holds several machines ({0} and {1}); unpack it if it is an archive, and give one of them")]
    SeveralMachines(String, String),
    #[error("it holds another archive, {0}; unpack it and give that one")]
    Nested(String),
    #[error("in {0}: {1}")]
    Within(String, Box<Self>),
    #[error("hwloc's XML is truncated or damaged ({0}); copy it again, or regenerate it with lstopo FILE.xml")]
    BrokenXml(String),
    #[error("the XML is too large, with more than {0}; regenerate it with lstopo --no-io FILE.xml")]
    XmlTooLarge(&'static str),
    #[error("its CPU or node lists are invalid (too long, or ids above {HIGHEST_ID}); capture it again")]
    Implausible,
}

impl SysrootError {
    /// Classifies a decompressor's error: the archive may be intact and only need more memory for its window.
    pub(super) fn from_decompression(error: io::Error) -> Self {
        if error.kind() == io::ErrorKind::OutOfMemory || error.to_string().contains("memory") {
            Self::Unsupported(error.to_string())
        } else {
            Self::Damaged(error)
        }
    }
}

/// Returns the only candidate folder or file, or an error if there are none or several.
pub fn single_candidate(mut names: Vec<String>) -> Result<String, SysrootError> {
    names.sort();
    match &names[..] {
        [] => Err(SysrootError::NoMachine),
        [only] => Ok(only.clone()),
        [one, other, ..] => Err(SysrootError::SeveralMachines(one.clone(), other.clone())),
    }
}
