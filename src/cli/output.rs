//! Writes to standard output and standard error, without panicking if either is closed, and shows progress.

use std::io::{self, Write};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use anyhow::{Context, Result};
use indicatif::{ProgressBar, ProgressStyle};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

use super::flags::TextOrJson;
use crate::change::{ChangeControl, ChangeError, ChangeReport, Progress};
use crate::text::{Text, locale_is_utf8, to_ascii};

pub const DRY_RUN: &str = "Nothing was changed: this is a dry run.";

pub fn print(text: &str) -> Result<()> {
    let mut stdout = io::stdout().lock();
    stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()).context("cannot write the output")
}

/// Prints text for people, in ASCII if the locale has no UTF-8.
pub fn print_text(text: &str) -> Result<()> {
    if locale_is_utf8() { print(text) } else { print(&to_ascii(text)) }
}

/// Prints one line on stderr, even if a path or a name in it has control characters.
pub fn print_message(message: &str) {
    let _ = writeln!(io::stderr(), "epyctop: {}", Text::from(message));
}

pub fn is_closed_pipe(error: &anyhow::Error) -> bool {
    error.root_cause().downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
}

pub fn not_changed(error: ChangeError) -> anyhow::Error {
    anyhow::Error::msg(error.with_outcome())
}

/// Prints the report of a change. The status tells what happened to the machine, even if the report cannot be written.
pub fn print_report(text: &str, format: TextOrJson, report: &ChangeReport) -> u8 {
    print_regardless(text, format);
    u8::from(!report.is_complete())
}

/// A failure to print is reported, and stops nothing.
pub fn print_regardless(text: &str, format: TextOrJson) {
    if let Err(error) = if format == TextOrJson::Json { print(text) } else { print_text(text) }
        && !is_closed_pipe(&error)
    {
        print_message(&format!("{error:#}"));
    }
}

/// Reads the answer to a question that ends in `[y/N]`.
pub fn read_yes() -> io::Result<bool> {
    let mut answer = String::new();
    io::stdin().read_line(&mut answer)?;
    Ok(matches!(&*answer.trim().to_lowercase(), "y" | "yes"))
}

/// A flag that SIGINT and SIGTERM set from now on, in place of ending the process.
pub fn cancel_flag() -> io::Result<Arc<AtomicBool>> {
    let cancel = Arc::default();
    for signal in [SIGINT, SIGTERM] {
        signal_hook::flag::register(signal, Arc::clone(&cancel))?;
    }
    Ok(cancel)
}

/// Runs a change with a progress bar for moving pages. SIGINT and SIGTERM then cancel it between two steps, and SIGHUP
/// is ignored.
pub fn with_control<T>(change: impl FnOnce(&ChangeControl<'_>) -> T) -> Result<T> {
    let cancel = cancel_flag()?;
    signal_hook::flag::register(SIGHUP, Arc::default())?;
    let bar = progress_bar(None, "Moving [{bar:30}] {binary_bytes} of {binary_total_bytes}; Ctrl-C stops")?;
    let progress = &|progress| match progress {
        Progress::Moving { bytes, total_bytes } => {
            bar.update(|state| state.set_len(total_bytes));
            bar.set_position(bytes);
        }
        waiting => print_wait(waiting),
    };
    Ok(change(&ChangeControl { cancel: &cancel, progress }))
}

/// It hides itself where stderr is no terminal, and clears itself when it is dropped.
pub fn progress_bar(length: Option<u64>, template: &str) -> Result<ProgressBar> {
    let style = ProgressStyle::with_template(template)?.progress_chars("=> ");
    Ok(length.map_or_else(ProgressBar::no_length, ProgressBar::new).with_style(style))
}

/// A bar for reading this many samples.
pub fn reading_progress(samples: usize) -> Result<ProgressBar> {
    progress_bar(Some(samples as u64), "Reading [{bar:30}] {percent}%, {eta} left")
}

pub fn print_wait(progress: Progress) {
    if let Progress::Waiting(holder) = progress {
        print_message(&format!("waiting for {holder}, which has locked the undo log; Ctrl-C gives up"));
    }
}
