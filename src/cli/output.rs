//! Writes to standard output and standard error, without panicking if either is closed, and shows progress.

use std::io::{self, Write};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use anyhow::{Context, Result};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

use super::flags::TextOrJson;
use crate::change::{ChangeControl, ChangeReport, Progress};
use crate::text::{Text, locale_is_utf8, to_ascii};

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

/// Runs a change with a progress bar for moving pages. SIGINT and SIGTERM then cancel it between two steps, and SIGHUP
/// is ignored.
pub fn with_control<T>(change: impl FnOnce(&ChangeControl<'_>) -> T) -> Result<T> {
    let cancel = Arc::new(AtomicBool::new(false));
    for signal in [SIGINT, SIGTERM] {
        signal_hook::flag::register(signal, Arc::clone(&cancel))?;
    }
    signal_hook::flag::register(SIGHUP, Arc::default())?;
    let style = ProgressStyle::with_template("Moving [{bar:30}] {binary_bytes} of {binary_total_bytes}; Ctrl-C stops")?;
    let bar = ProgressBar::no_length().with_style(style.progress_chars("=> "));
    let progress = &|progress| match progress {
        Progress::Moving { bytes, total_bytes } => {
            bar.update(|state| state.set_len(total_bytes));
            bar.set_position(bytes);
        }
        waiting => print_wait(waiting),
    };
    let result = change(&ChangeControl { cancel: &cancel, progress });
    bar.finish_and_clear();
    Ok(result)
}

/// A bar for reading this many samples. It hides itself where stderr is no terminal.
pub fn reading_progress(samples: usize) -> Result<ProgressBar> {
    let style = ProgressStyle::with_template("Reading [{bar:30}] {percent}%, {eta} left")?.progress_chars("=> ");
    Ok(ProgressBar::new(samples as u64).with_style(style).with_finish(ProgressFinish::AndClear))
}

pub fn print_wait(progress: Progress) {
    if let Progress::Waiting(holder) = progress {
        print_message(&format!("waiting for {holder}, which has locked the undo journal; Ctrl-C gives up"));
    }
}
