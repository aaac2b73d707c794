//! Writes to standard output and standard error, without panicking if either is closed.

use std::io::{self, Write};

use anyhow::{Context, Result};

use super::flags::TextOrJson;
use crate::change::{ChangeReport, Progress};
use crate::text::{Text, locale_is_utf8, to_ascii};

pub fn print(text: &str) -> Result<()> {
    let mut stdout = io::stdout().lock();
    stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()).context("cannot write the output")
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
    let text = if locale_is_utf8() || format == TextOrJson::Json { text.to_owned() } else { to_ascii(text) };
    if let Err(error) = print(&text)
        && !is_closed_pipe(&error)
    {
        print_message(&format!("{error:#}"));
    }
    u8::from(!report.is_complete())
}

pub fn print_wait(progress: Progress) {
    if let Progress::Waiting(holder) = progress {
        print_message(&format!("waiting for {holder}, which has locked the undo journal; Ctrl-C gives up"));
    }
}
