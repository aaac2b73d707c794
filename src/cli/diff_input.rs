//! Opens a side of `diff`, whose kind is told from its content.

use std::fs::File;
use std::io::{self, Read, Seek};
use std::os::fd::AsRawFd;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail, ensure};
use rustix::fs::{MemfdFlags, memfd_create};
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::machine;
use super::replay::{self, NO_SAMPLE};
use crate::compare::SavedSnapshot;
use crate::compare::saved_bench::Bench;
use crate::record::{OpenError, Recording};
use crate::sysfs::SysrootError;

/// No JSON that epyctop prints is longer.
const MAX_JSON_BYTES: u64 = 256 << 20;
const MAX_PIPED_MIB: u64 = 512;
const HEAD_BYTES: u64 = 4096;
const JSON_KINDS: &str = "the JSON of a snapshot or of bench";

pub enum Input {
    Recording(Box<Recording>),
    Bench(Box<Bench>),
    Host(Box<SavedSnapshot>),
}

/// The fields that tell the two kinds of JSON apart.
#[derive(Deserialize)]
struct JsonKind {
    bandwidth: Option<IgnoredAny>,
    topology: Option<IgnoredAny>,
}

impl Input {
    pub fn open(path: &Path) -> Result<Self> {
        let mut file = replay::open_input(path)?;
        let metadata = file.metadata()?;
        if metadata.is_dir() {
            return match Recording::open_folder(path) {
                Err(OpenError::NoHistory) => Self::of_sysroot(path),
                history => Ok(Self::Recording(history?.into())),
            };
        }
        if !metadata.is_file() {
            file = copy_to_memory(file)?;
        }
        match Recording::open(file.try_clone()?) {
            Err(OpenError::NotARecording | OpenError::Archived) => {}
            Err(OpenError::Empty) => bail!("it is empty; save it again"),
            recording => return Ok(Self::Recording(recording?.into())),
        }
        if text_of(&file, HEAD_BYTES)?.trim_start().starts_with('{') {
            Self::of_json(&text_of(&file, MAX_JSON_BYTES)?)
        } else if metadata.is_file() && path.as_os_str() != "-" {
            Self::of_sysroot(path)
        } else {
            Self::of_sysroot(format!("/proc/self/fd/{}", file.as_raw_fd()).as_ref())
        }
    }

    fn of_json(text: &str) -> Result<Self> {
        let input = serde_json::from_str(text).and_then(|kind| match kind {
            JsonKind { bandwidth: Some(_), .. } => serde_json::from_str(text).map(Self::Bench).map(Some),
            JsonKind { topology: Some(_), .. } => serde_json::from_str(text).map(Self::Host).map(Some),
            _ => Ok(None),
        });
        let input = input.map_err(|error| anyhow!("it cannot be read as {JSON_KINDS} ({error}); save it again"))?;
        input.with_context(|| format!("it is not {JSON_KINDS}; save one with epyctop --snapshot --format json"))
    }

    fn of_sysroot(path: &Path) -> Result<Self> {
        let (sample, _) = machine::read_sysroot(path).map_err(|error| match error.downcast_ref() {
            Some(SysrootError::OtherKind(kind)) => {
                anyhow!("it seems to be {kind}, and is neither a recording nor {JSON_KINDS} nor an input of --sysroot")
            }
            _ => error,
        })?;
        Ok(Self::Host(Box::new(SavedSnapshot::of(&Arc::new(sample)))))
    }

    /// A recording stands for its host as it was at the end.
    pub fn into_host(self) -> Result<SavedSnapshot> {
        match self {
            Self::Host(snapshot) => Ok(*snapshot),
            Self::Recording(mut recording) => {
                Ok(SavedSnapshot::of(&recording.read_near(u32::MAX).context(NO_SAMPLE)?.1))
            }
            Self::Bench(_) => bail!("only one of the files is a result of bench; give two of one kind"),
        }
    }
}

/// A pipe can be read only once, and each kind of input is tried in turn.
fn copy_to_memory(pipe: File) -> Result<File> {
    let mut copy = File::from(memfd_create("input", MemfdFlags::CLOEXEC)?);
    let length = io::copy(&mut pipe.take(MAX_PIPED_MIB << 20), &mut copy)?;
    ensure!(length < MAX_PIPED_MIB << 20, OpenError::TooLargeForMemory(MAX_PIPED_MIB));
    copy.rewind()?;
    Ok(copy)
}

/// A byte order mark may say that it is UTF-16, as PowerShell saves it.
fn text_of(mut file: &File, limit: u64) -> io::Result<String> {
    let mut bytes = Vec::new();
    file.rewind()?;
    file.take(limit).read_to_end(&mut bytes)?;
    Ok(encoding_rs::UTF_8.decode(&bytes).0.into_owned())
}
