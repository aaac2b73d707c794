//! Opens a recording or the host's history, and chooses the samples that `--at`, `--since` and `--until` mean.

use std::fs::File;
use std::io::{self, IsTerminal};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::sync::{Arc, mpsc};
use std::thread;

use anyhow::{Context, Result, bail, ensure};

use super::flags::TimeFlags;
use super::output::print_message;
use crate::feed::{ReplayTime, TimeFinder};
use crate::record::{OpenError, Recording};
use crate::sample::Sample;
use crate::text::shell_word;
use crate::{history, sys};

/// For a snapshot and for `check`.
pub const DEFAULT_INTERVALS: u32 = 3;
pub const NO_SAMPLE: &str = "the recording has no readable sample";
pub const NO_INTERVAL: &str = "it has only one readable sample, and figures need two; record for longer";
/// A moment of a history is as many intervals as cover this, since one may be a minute long.
const MOMENT_MS: u64 = 2500;

/// A recording, and the time in it.
#[derive(Clone, Debug, PartialEq)]
pub struct Replay {
    /// None for this host's history.
    pub path: Option<PathBuf>,
    pub times: TimeFlags,
}

impl Replay {
    pub fn open(&self) -> Result<Recording> {
        match &self.path {
            Some(path) => open_path(path).with_context(|| format!("--replay {}", path.display())),
            None => open_history(),
        }
    }

    pub fn name(&self) -> String {
        self.path.as_ref().map_or_else(|| "the history".to_owned(), |path| path.display().to_string())
    }

    /// The start of a command that opens the same recording.
    pub fn command(&self) -> String {
        self.path
            .as_ref()
            .map_or_else(|| "epyctop".to_owned(), |_| format!("epyctop --replay {}", shell_word(&self.name())))
    }

    /// The sample of `--at`, or else the last of the span, and its number.
    pub fn last_sample(&self, recording: &mut Recording) -> Result<(u32, Arc<Sample>)> {
        let wanted = match self.times.at {
            Some(at) => find_time(recording, at)?,
            None if self.times.has_span() => self.span(recording)?.last().copied().unwrap_or_default(),
            None => u32::MAX,
        };
        recording.read_near(recording.with_a_rate(wanted)).context(NO_SAMPLE)
    }

    /// The samples from `--since` to `--until`.
    pub fn span(&self, recording: &mut Recording) -> Result<Vec<u32>> {
        let TimeFlags { since, until, .. } = self.times;
        if !self.times.has_span() {
            return Ok(recording.last_up_to(u32::MAX, usize::MAX));
        }
        let flags = match (since, until) {
            (Some(_), Some(_)) => "--since and --until",
            (Some(_), None) => "--since",
            (None, _) => "--until",
        };
        let range = TimeFinder::of(recording).span(since, until).context(flags)?;
        recording.ignore_damage_outside(&range);
        Ok(recording.within(&range).map(|header| header.sequence).collect())
    }

    /// The samples of so many intervals up to [`Self::last_sample`].
    pub fn moment(&self, recording: &mut Recording, intervals: Option<u32>) -> Result<Vec<u32>> {
        let (end, _) = self.last_sample(recording)?;
        let intervals = match intervals {
            Some(intervals) => intervals as usize,
            None if recording.is_history() => {
                let end_ms = recording.header(end).map_or(0, |header| header.monotonic_ms);
                let headers = recording.up_to(end).rev();
                headers.take_while(|header| !header.follows_gap() && end_ms - header.monotonic_ms < MOMENT_MS).count()
            }
            None => DEFAULT_INTERVALS as usize,
        };
        Ok(recording.last_up_to(end, intervals.saturating_add(1)))
    }

    /// The span if one is given, and else the moment.
    pub fn chosen(&self, recording: &mut Recording, intervals: Option<u32>) -> Result<Vec<u32>> {
        if self.times.has_span() {
            return self.span(recording);
        }
        let sequences = self.moment(recording, intervals)?;
        if let (Some(&first), Some(&last)) = (sequences.first(), sequences.last()) {
            recording.ignore_damage_outside(&(first..=last));
        }
        Ok(sequences)
    }

    pub fn warn_of_losses(&self, recording: &Recording) {
        warn_of_losses(&self.name(), recording.losses());
    }
}

/// A file, a history's folder, or standard input for `-`.
pub fn open_path(path: &Path) -> Result<Recording> {
    let input = open_input(path)?;
    Ok(if input.metadata()?.is_dir() { Recording::open_folder(path)? } else { Recording::open(input)? })
}

/// A file, or standard input for `-`.
pub fn open_input(path: &Path) -> Result<File> {
    if path.as_os_str() != "-" {
        return Ok(File::open(path).map_err(OpenError::from)?);
    }
    ensure!(!io::stdin().is_terminal(), "standard input is a terminal; pipe a recording in, or name it");
    Ok(io::stdin().as_fd().try_clone_to_owned()?.into())
}

/// Whether it can be read only once, and may not have ended.
pub fn is_pipe(path: &Path) -> bool {
    let metadata =
        if path.as_os_str() == "-" { open_input(path).ok().map(|it| it.metadata()) } else { Some(path.metadata()) };
    metadata.and_then(Result::ok).is_some_and(|metadata| !metadata.is_file() && !metadata.is_dir())
}

fn open_history() -> Result<Recording> {
    let folder = history::default_folder().context("this user has no home folder; set EPYCTOP_HISTORY_DIR")?;
    match Recording::open_own_history(&folder) {
        Err(OpenError::NoHistory) => {}
        Err(OpenError::Unreadable(error)) if error.kind() == io::ErrorKind::NotFound => {}
        Err(OpenError::Unreadable(error)) => bail!("the history in {} cannot be read: {error}", folder.display()),
        opened => return opened.with_context(|| format!("the history in {}", folder.display())),
    }
    let of_root = if sys::effective_uid() == 0 { "" } else { "the service's history needs sudo; " };
    bail!(
        "there is no history in {}; {of_root}to keep one from now on, run systemctl enable --now epyctop-history, \
         or epyctop record --keep 30d; --replay opens a recording",
        folder.display()
    )
}

/// The number of the sample at the time of `--at`.
pub fn find_time(recording: &Recording, at: ReplayTime) -> Result<u32> {
    TimeFinder::of(recording).find(at).context("--at")
}

/// Gives `consume` the readable ones of these samples. Decoding takes about as long as using them, so it has a thread.
pub fn read_ahead<T>(
    recording: &mut Recording,
    sequences: &[u32],
    read: fn(&mut Recording, u32) -> Option<Arc<Sample>>,
    consume: impl FnOnce(mpsc::IntoIter<Arc<Sample>>) -> T,
) -> io::Result<T> {
    thread::scope(|threads| {
        let (sender, samples) = mpsc::sync_channel(4);
        let decode =
            move || sequences.iter().filter_map(|&it| read(recording, it)).try_for_each(|it| sender.send(it)).is_ok();
        thread::Builder::new().spawn_scoped(threads, decode)?;
        Ok(consume(samples.into_iter()))
    })
}

pub fn warn_of_losses(name: &str, losses: Option<String>) {
    if let Some(losses) = losses {
        print_message(&format!("warning: {name} is incomplete: {losses}"));
    }
}
