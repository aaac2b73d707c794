//! The command line: arguments, and one small file for each command that wires the other modules together.

mod args;
mod machine;
mod monitor;
mod record;
mod snapshot;
mod values;

use std::env;
use std::io::{self, IsTerminal, Write};
use std::process::ExitCode;

use anyhow::{Context, Result};

use crate::text::Text;
use args::{Args, Command};

const ERROR_STATUS: u8 = 2;

/// Runs epyctop with the arguments of this process, and returns its exit status.
pub fn run() -> ExitCode {
    let result = match Args::parse_checked() {
        Ok(args) => dispatch(&args),
        Err(help) if !help.use_stderr() => print(&help.to_string()),
        Err(error) => Err(anyhow::Error::msg(args::one_line(&error))),
    };
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) if is_closed_pipe(&error) => ExitCode::SUCCESS,
        Err(error) => {
            tell(&format!("{error:#}"));
            ExitCode::from(ERROR_STATUS)
        }
    }
}

fn dispatch(args: &Args) -> Result<()> {
    let can_draw = io::stdout().is_terminal() && env::var_os("TERM").is_none_or(|term| term != "dumb");
    match &args.command {
        Some(Command::Record(record)) => machine::ensure_live(args, "record").and_then(|()| record::run(record)),
        None if can_draw && !args.wants_snapshot() => monitor::run(args),
        None => snapshot::run(args),
    }
}

fn is_closed_pipe(error: &anyhow::Error) -> bool {
    error.root_cause().downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
}

/// Unlike `print!`, this does not panic on a closed pipe.
fn print(text: &str) -> Result<()> {
    let mut stdout = io::stdout().lock();
    stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()).context("cannot write the output")
}

/// One line on stderr, whatever a path or a name in it holds.
fn tell(message: &str) {
    // With stderr gone there is nobody left to tell.
    let _ = writeln!(io::stderr(), "epyctop: {}", Text::from(message));
}
