//! The command line: the arguments, and one file for each command.

mod args;
mod balance;
mod bench;
mod check;
mod check_recording;
mod child;
mod child_signals;
mod completion;
mod cpus;
mod diff;
mod diff_input;
mod export;
mod fix;
mod flags;
mod machine;
mod monitor;
mod output;
mod overview;
mod pin;
mod plan;
mod record;
mod record_events;
mod record_history;
mod reference;
mod replay;
mod run;
mod serve;
mod snapshot;
mod stat;
mod targets;
mod trial;
mod tune;
mod undo;
mod values;
mod why;

use std::env;
use std::io::{self, IsTerminal};
use std::process::ExitCode;

use anyhow::{Result, ensure};
use args::{Args, Command};
use clap::CommandFactory;
use machine::Machine;
use output::{is_closed_pipe, print, print_message};

use crate::change::Writer;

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
            print_message(&format!("{error:#}"));
            if Args::intended_command().as_deref() == Some("run") { run::FAILED } else { ERROR_STATUS }.into()
        }
    }
}

/// Returns the exit status.
fn dispatch(args: &Args) -> Result<u8> {
    let machine = &args.machine();
    let writer = &Writer::live(args.read_only);
    let live_only = |command: &str| {
        ensure!(
            *machine == Machine::Live,
            "{command} works on this machine only, and now; leave out --sysroot, --replay, --at, --since and --until"
        );
        Ok(())
    };
    let can_draw = io::stdout().is_terminal() && env::var_os("TERM").is_none_or(|term| term != "dumb");
    // Each of these flags implies `--snapshot`.
    let wants_snapshot = args.snapshot != snapshot::SnapshotFlags::default() || args.times.has_span();
    match &args.command {
        Some(Command::Pin(pin)) => return live_only("pin").and_then(|()| pin::run(pin, writer)),
        Some(Command::Undo(undo)) => return live_only("undo").and_then(|()| undo::run(undo, writer)),
        Some(Command::Run(run)) => return live_only("run").and_then(|()| run::run(run)),
        Some(Command::Stat(stat)) => return live_only("stat").map(|()| stat::run(stat.words.clone())),
        Some(Command::Bench(bench)) => return live_only("bench").and_then(|()| bench::run(bench, args.read_only)),
        Some(Command::Check(check)) => return check::run(check, machine, writer),
        Some(Command::Why(why)) => return why::run(why, machine),
        Some(Command::Balance(balance)) => return balance::run(balance, machine, writer),
        Some(Command::Tune(tune)) => return live_only("tune").and_then(|()| tune::run(tune, writer)),
        Some(Command::Record(record)) => return live_only("record").and_then(|()| record::run(record)),
        Some(Command::Trial(trial)) => live_only("trial").and_then(|()| trial::run(trial, writer))?,
        Some(Command::Diff(diff)) => diff::run(diff, machine)?,
        Some(Command::Export(export)) => export::run(export, machine)?,
        Some(Command::Serve(serve)) => live_only("serve").and_then(|()| serve::run(serve))?,
        Some(Command::Plan(plan)) => plan::run(plan, machine)?,
        Some(Command::Cpus(cpus)) => cpus::run(cpus, machine)?,
        Some(Command::Completions(completions)) => completion::run(completions, Args::command())?,
        Some(Command::Man(man)) => reference::man(man, Args::command())?,
        None if can_draw && !wants_snapshot => return monitor::run(&args.view, machine, args.read_only),
        None => snapshot::run(&args.snapshot, &args.view, machine)?,
    }
    Ok(0)
}
