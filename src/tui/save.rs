//! Writes the recent samples to a file, so that an incident can be kept after it happened.

use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, ensure};
use jiff::ZonedDateTime;

use crate::record::{Frame, Output, OutputError};
use crate::text::count;

/// Saves to the current directory, or else the temporary one. Returns a message for the user.
pub fn save(frames: &[Frame], host: Option<&str>) -> anyhow::Result<String> {
    ensure!(!frames.is_empty(), "There is no sample to save yet");
    let is_safe = |character: &char| character.is_ascii_alphanumeric() || matches!(character, '-' | '.');
    let host: String = host.unwrap_or("host").chars().filter(is_safe).take(32).collect();
    let stem = format!("epyctop-{host}-{}", ZonedDateTime::now().strftime("%Y%m%d-%H%M%S"));
    let path = write(Path::new(""), &stem, frames).or_else(|_| write(&env::temp_dir(), &stem, frames));
    let path = path.with_context(|| format!("Cannot save here or in {}", env::temp_dir().display()))?;
    Ok(format!("Saved {} to {}", count(frames.len(), "sample"), path.display()))
}

fn write(folder: &Path, stem: &str, frames: &[Frame]) -> Result<PathBuf, OutputError> {
    let mut names = [format!("{stem}.etop")].into_iter().chain((2..100).map(|number| format!("{stem}-{number}.etop")));
    let (path, mut output) = loop {
        let path = folder.join(names.next().ok_or(OutputError::Exists)?);
        match Output::create(&path, false) {
            Err(OutputError::Exists) => {}
            created => break (path, created?),
        }
    };
    let written = frames.iter().try_for_each(|frame| output.write(frame)).and_then(|()| output.finish());
    // The samples are still in memory, so a partial copy is of no use.
    written.inspect_err(|_| drop(fs::remove_file(&path))).map(|()| path)
}
