//! The global flags and the list of commands. The doc comments here are the help text.

use std::path::PathBuf;

use clap::error::{ContextKind, ContextValue, ErrorKind};
use clap::parser::ValueSource;
use clap::{CommandFactory, FromArgMatches, Parser};

use super::balance::Balance;
use super::bench::Bench;
use super::check::Check;
use super::completion::Completions;
use super::cpus::Cpus;
use super::diff::DiffArgs;
use super::export::Export;
use super::flags::{ANOTHER_MACHINE, TimeFlags, ViewFlags};
use super::machine::Machine;
use super::overview;
use super::pin::Pin;
use super::plan::Plan;
use super::record::Record;
use super::reference::Man;
use super::replay::Replay;
use super::run::Run;
use super::serve::Serve;
use super::snapshot::SnapshotFlags;
use super::stat::Stat;
use super::trial::Trial;
use super::tune::Tune;
use super::undo::Undo;
use super::why::Why;

/// Topology explorer and live monitor for AMD EPYC on Linux
#[derive(Debug, Parser)]
#[command(version, max_term_width = 100, args_override_self = true, after_help = AFTER_HELP)]
pub struct Args {
    #[command(subcommand)]
    pub command: Option<Command>,

    #[command(flatten)]
    pub view: ViewFlags,

    /// Read another machine's /sys and /proc from a folder, a tar or zip archive, or lstopo's XML
    #[arg(long, global = true, value_name = "DIR|FILE", help_heading = ANOTHER_MACHINE)]
    pub sysroot: Option<PathBuf>,

    /// Open a recording, the folder of a history, or - for standard input
    #[arg(long, global = true, value_name = "FILE", help_heading = ANOTHER_MACHINE)]
    pub replay: Option<PathBuf>,

    #[command(flatten)]
    pub times: TimeFlags,

    /// Turn off pinning and every other change
    #[arg(long, global = true)]
    pub read_only: bool,

    #[command(flatten)]
    pub snapshot: SnapshotFlags,
}

#[derive(Debug, clap::Subcommand)]
pub enum Command {
    Record(Record),
    Cpus(Cpus),
    Pin(Pin),
    Balance(Balance),
    Undo(Undo),
    Run(Run),
    Check(Check),
    Why(Why),
    Tune(Tune),
    Trial(Trial),
    Diff(DiffArgs),
    Export(Export),
    Bench(Bench),
    #[command(subcommand, arg_required_else_help = false)]
    Plan(Plan),
    Stat(Stat),
    Serve(Serve),
    Completions(Completions),
    Man(Man),
}

const AFTER_HELP: &str = "\
Selectors name CPUs: all, socket:1, node:2-3, ccd:0,4, ccx:7, core:12, cpu:0-7, 0-7,256-263, 0xff, isolated, self, \
dev:eth0 or cgroup:PATH. \
From left to right, + adds, ~ removes and & intersects.";

impl Args {
    pub fn machine(&self) -> Machine {
        match (&self.replay, &self.sysroot) {
            (None, Some(path)) => Machine::Sysroot(path.clone()),
            (None, None) if self.times == TimeFlags::default() => Machine::Live,
            (path, _) => Machine::Recording(Replay { path: path.clone(), times: self.times }),
        }
    }

    /// The command that was meant, even where its arguments are wrong.
    pub fn intended_command() -> Option<String> {
        Self::command().ignore_errors(true).try_get_matches().ok()?.subcommand_name().map(From::from)
    }

    /// Refuses flags that would be ignored. clap cannot, as some may be on either side of a subcommand.
    pub fn parse_checked() -> Result<Self, clap::Error> {
        let matches = Self::command().try_get_matches().map_err(|error| match error.kind() {
            // The overview replaces the list of commands. To hide them for parsing too would lose clap's suggestions.
            ErrorKind::DisplayHelp => {
                let root = Self::command().help_template(overview::help_template());
                root.mut_subcommands(|command| command.hide(true)).try_get_matches().err().unwrap_or(error)
            }
            _ => error,
        })?;
        let args = Self::from_arg_matches(&matches)?;
        let given = |id: &&str| matches.value_source(id) == Some(ValueSource::CommandLine);
        let flag = |id: &str| format!("--{}", id.replace('_', "-"));
        let clash = |with: &str, ids: &[&str]| {
            ids.iter().copied().find(given).map(|id| format!("{} cannot be used with {with}", flag(id)))
        };
        let problem = match &args {
            Self { sysroot: Some(_), .. } => {
                clash("--sysroot", &["replay", "pid", "clock", "skip_cpus", "at", "since", "until"])
            }
            Self { command: Some(Command::Diff(_)), .. } => None,
            Self { times, .. } if times.at.is_some() && times.has_span() => clash("--at", &["since", "until"]),
            Self { replay: Some(_), .. } => clash("--replay", &["clock", "skip_cpus"]),
            _ => None,
        };
        let misplaced = || {
            let (name, _) = matches.subcommand()?;
            let command = Self::command();
            let mut own = command.get_arguments().filter(|arg| !arg.is_global_set()).map(|arg| arg.get_id().as_str());
            let id = own.find(given)?;
            let takes_it = command.find_subcommand(name)?.get_arguments().any(|arg| arg.get_id() == id);
            Some(if takes_it {
                format!("{} comes before {name}; put that command's flags after it", flag(id))
            } else {
                format!("{name} takes no {}; leave it out", flag(id))
            })
        };
        match problem.or_else(misplaced) {
            Some(problem) => Err(clap::Error::raw(ErrorKind::ArgumentConflict, problem)),
            None => Ok(args),
        }
    }
}

/// clap's message and its tips, without the usage that follows them.
pub fn one_line(error: &clap::Error) -> String {
    if let Some(ContextValue::String(word)) = error.get(ContextKind::InvalidSubcommand)
        && let Some(command) = overview::meant_by(word)
    {
        return format!("there is no command '{word}'; try epyctop {command}");
    }
    let text = error.to_string();
    let lines =
        text.lines().map(str::trim).take_while(|line| !line.starts_with("Usage:") && !line.starts_with("For more"));
    let message = lines.filter(|line| !line.is_empty()).collect::<Vec<_>>().join(" ").replace(" tip:", ";");
    let hint = match error.kind() {
        ErrorKind::InvalidSubcommand if message.contains(['.', '/']) => "; open a file with --replay or --sysroot",
        ErrorKind::UnknownArgument if message.contains("'--json'") => "; use --format json",
        ErrorKind::UnknownArgument if message.contains("'-d'") => "; -i gives the seconds between samples",
        ErrorKind::UnknownArgument if message.contains(".etop'") => "; open a recording with --replay",
        ErrorKind::UnknownArgument if !message.contains("'-") => {
            "; join pids by commas, and quote a selector with spaces"
        }
        _ => "",
    };
    let command = Args::intended_command().map(|name| name + " ").unwrap_or_default();
    format!("{}{hint}; see epyctop {command}--help", message.trim_start_matches("error: "))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_flags_are_consistent() {
        Args::command().debug_assert();
    }

    #[test]
    fn the_help_has_a_valid_example_of_every_command() {
        let command = |example: &str| {
            let matches =
                Args::command().try_get_matches_from(["epyctop"].into_iter().chain(example.split_whitespace()));
            matches.unwrap().subcommand_name().map(String::from)
        };
        let mut shown = Vec::from_iter(overview::examples().filter(|it| !it.starts_with("help")).filter_map(command));
        let mut all = Vec::from_iter(Args::command().get_subcommands().map(|command| command.get_name().to_owned()));
        shown.sort();
        shown.dedup();
        all.sort();
        assert_eq!(shown, all);
    }
}
