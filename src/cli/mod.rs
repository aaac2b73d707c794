//! The command line: arguments, and one small file for each command that wires the other modules together.

mod args;
mod check;
mod cpus;
mod flags;
mod machine;
mod monitor;
mod pin;
mod plan;
mod record;
mod reference;
mod run;
mod serve;
mod snapshot;
mod stat;
mod values;

use std::env;
use std::io::{self, IsTerminal, Write};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};

use crate::text::Text;
use args::{Args, Command};

const ERROR_STATUS: u8 = 2;

/// Runs epyctop with the arguments of this process, and returns its exit status.
pub fn run() -> ExitCode {
    if let Some(words) = stat::words() {
        return stat::run(words).into();
    }
    let result = match Args::parse_checked() {
        Ok(args) => dispatch(&args),
        Err(help) if !help.use_stderr() => print(&help.to_string()).map(|()| 0),
        Err(error) => Err(anyhow::Error::msg(args::one_line(&error))),
    };
    match result {
        Ok(status) => status.into(),
        Err(error) if is_closed_pipe(&error) => ExitCode::SUCCESS,
        Err(error) => {
            tell(&format!("{error:#}"));
            if Args::intended_command().as_deref() == Some("run") { run::FAILED } else { ERROR_STATUS }.into()
        }
    }
}

/// Returns the exit status.
fn dispatch(args: &Args) -> Result<u8> {
    let can_draw = io::stdout().is_terminal() && env::var_os("TERM").is_none_or(|term| term != "dumb");
    match &args.command {
        Some(Command::Pin(pin)) => {
            ensure!(!args.read_only || pin.dry_run, "--read-only turns pinning off; --dry-run shows the plan");
            return machine::ensure_live(args, "pin").and_then(|()| pin::run(pin));
        }
        Some(Command::Run(run)) => return machine::ensure_live(args, "run").and_then(|()| run::run(run)),
        Some(Command::Record(record)) => machine::ensure_live(args, "record").and_then(|()| record::run(record))?,
        Some(Command::Check(check)) => return check::run(check, args),
        Some(Command::Stat(stat)) => return machine::ensure_live(args, "stat").map(|()| stat::run(stat.words.clone())),
        Some(Command::Serve(serve)) => machine::ensure_live(args, "serve").and_then(|()| serve::run(serve))?,
        Some(Command::Plan(plan)) => plan::run(plan, args)?,
        Some(Command::Cpus(cpus)) => cpus::run(cpus, args)?,
        Some(Command::Completions(completions)) => reference::completions(completions)?,
        Some(Command::Man(man)) => reference::man(man)?,
        None if can_draw && !args.wants_snapshot() => monitor::run(args)?,
        None => snapshot::run(args)?,
    }
    Ok(0)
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
