//! `epyctop completions`. The scripts for bash, zsh and fish call it again for each word, so that they offer what this
//! host has.

use std::collections::BTreeSet;
use std::env;
use std::ffi::OsString;

use anyhow::Result;
use clap::{Arg, Command, ValueHint};
use clap_complete::Shell;
use clap_complete::engine::{self, ArgValueCandidates, CompletionCandidate};

use super::output::print;
use super::reference::documented;
use crate::change::Writer;
use crate::change::tune::TuneTarget;
use crate::collect::{self, Collector};
use crate::feed;
use crate::findings::RULES;
use crate::model::WorkloadFigures;
use crate::sample::WorkloadKind;
use crate::topology::Level;

/// Print the script that completes commands, flags, workloads, selectors and settings in a shell
#[derive(Debug, clap::Args)]
pub struct Completions {
    /// The shell
    #[arg(ignore_case = true)]
    shell: Shell,

    /// After --, a command line; print what its last word can be, as the script does
    #[arg(last = true)]
    words: Vec<OsString>,
}

pub fn run(args: &Completions, root: Command) -> Result<()> {
    let mut command = with_candidates(documented(root));
    if let Some(last) = args.words.len().checked_sub(1) {
        let found = engine::complete(&mut command, args.words.clone(), last, env::current_dir().ok().as_deref());
        return print(&String::from_iter(found.unwrap_or_default().iter().filter_map(line)));
    }
    match args.shell {
        Shell::Bash => print(include_str!("../../assets/completions/epyctop.bash")),
        Shell::Zsh => print(include_str!("../../assets/completions/epyctop.zsh")),
        Shell::Fish => print(include_str!("../../assets/completions/epyctop.fish")),
        shell => {
            // The generator panics where a write fails, as one into a closed pipe does.
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut command, "epyctop", &mut script);
            print(&String::from_utf8_lossy(&script))
        }
    }
}

/// The value and its help, with a tab between them. A name with a control character is left out.
fn line(candidate: &CompletionCandidate) -> Option<String> {
    let value = candidate.get_value().to_str().filter(|value| !value.contains(char::is_control))?;
    let help = candidate.get_help().map(ToString::to_string).unwrap_or_default();
    (!candidate.is_hide_set()).then(|| format!("{value}\t{}\n", help.lines().next().unwrap_or_default()))
}

/// The name of a value, such as SELECTOR, means the same in every command, and so decides what is offered.
fn with_candidates(command: Command) -> Command {
    let complete = |flag: Arg| {
        let values: fn() -> Vec<String> = match flag.get_value_names().and_then(<[_]>::first).map(|it| it.as_str()) {
            Some("TARGET" | "ID|TARGET") => targets,
            Some("SELECTOR") => selectors,
            Some("SETTING=VALUE") => settings,
            Some("CANDIDATE") => {
                || [vec!["current".to_owned(), "balanced".to_owned()], selectors(), settings()].concat()
            }
            Some("RULE,...") => || RULES.iter().map(|rule| rule.id.to_owned()).collect(),
            // Without a hint, shells complete any value as a file name.
            Some(_) if flag.get_value_hint() == ValueHint::Unknown && flag.get_action().takes_values() => {
                return flag.value_hint(ValueHint::Other);
            }
            _ => return flag,
        };
        flag.add(ArgValueCandidates::new(move || Vec::from_iter(values().into_iter().map(CompletionCandidate::new))))
    };
    command.mut_args(complete).mut_subcommands(with_candidates)
}

fn targets() -> Vec<String> {
    let Ok(mut collector) = Collector::without_counters(collect::live_topology()) else { return Vec::new() };
    let figures = feed::workloads_now(&mut collector);
    let target = |workload: WorkloadFigures<'_>| match (workload.kind(), workload.definition()) {
        (WorkloadKind::Kernel, _) => None,
        (_, Some(definition)) => Some(definition.target()),
        (WorkloadKind::Guest, None) => Some(format!("guest:{}", workload.main().process.known_as())),
        (_, None) => Some(format!("name:{}", workload.main().process.name)),
    };
    BTreeSet::from_iter(figures.workloads().filter_map(target)).into_iter().collect()
}

/// Cores and CPUs are too many to list.
fn selectors() -> Vec<String> {
    let topology = collect::live_topology();
    let mut selectors = Vec::from(["all", "isolated", "self"].map(String::from));
    let with_cpus = topology.nodes().iter().filter(|node| !node.cpus.is_empty());
    selectors.extend(with_cpus.map(|node| format!("node:{}", node.id)));
    for level in [Level::Socket, Level::Ccd, Level::Ccx] {
        let numbers = topology.numbers_of(level, topology.online());
        selectors.extend(numbers.iter().map(|number| format!("{}:{number}", level.keyword())));
    }
    selectors
}

fn settings() -> Vec<String> {
    let writer = Writer::live(true);
    let topology = collect::live_topology();
    let mut assignments = Vec::new();
    for state in TuneTarget::new(&writer, &topology, None).states().into_iter().filter(|it| it.reason.is_none()) {
        if state.choices.is_empty() {
            assignments.push(format!("{}=", state.name));
        }
        assignments.extend(state.choices.iter().map(|choice| format!("{}={choice}", state.name)));
    }
    assignments
}
