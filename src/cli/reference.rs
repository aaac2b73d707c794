//! `epyctop completions` and `epyctop man`. Both are made from the command line itself, as is `docs/commands.md`.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use clap::{Command, CommandFactory, ValueHint};
use clap_complete::Shell;

use super::args::Args;
use super::stat;

/// Print the script that completes epyctop's commands and flags in a shell
#[derive(Debug, clap::Args)]
pub struct Completions {
    /// The shell
    #[arg(ignore_case = true)]
    shell: Shell,
}

/// Write a man page for each command
#[derive(Debug, clap::Args)]
pub struct Man {
    /// Where they go, such as /usr/local/share/man/man1; it is created if need be
    #[arg(value_hint = ValueHint::DirPath)]
    folder: PathBuf,
}

const EXIT_STATUSES: &str = "\
    Exit status: 0 done; 1 done with something to report (check found a warning, or pin was applied in part); \
    2 an error. run passes on its command's status, and stat has turbostat's.";

/// With the flags of `stat`, which clap does not parse.
fn documented() -> Command {
    Args::command().disable_help_subcommand(true).mut_subcommand("stat", |_| stat::described())
}

pub fn completions(args: &Completions) -> Result<()> {
    // The generator panics where a write fails, as one into a closed pipe does.
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut documented(), "epyctop", &mut script);
    super::print(&String::from_utf8_lossy(&script))
}

pub fn man(args: &Man) -> Result<()> {
    let mut command = documented();
    let selectors = command.get_after_help().map(ToString::to_string).unwrap_or_default();
    command = command.after_long_help(format!("{selectors}\n\n{EXIT_STATUSES}"));
    command.build();
    let write = || {
        fs::create_dir_all(&args.folder)?;
        commands(&command).into_iter().try_for_each(|command| write_page(command, &args.folder))
    };
    write().with_context(|| format!("cannot write into {}; name another folder", args.folder.display()))
}

fn write_page(command: &Command, folder: &Path) -> std::io::Result<()> {
    let page = clap_mangen::Man::new(command.clone()).source(concat!("epyctop ", env!("CARGO_PKG_VERSION")));
    page.generate_to(folder).map(drop)
}

/// Itself, and all below it.
fn commands(command: &Command) -> Vec<&Command> {
    [command].into_iter().chain(command.get_subcommands().flat_map(commands)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{assert_generated, markdown_table};

    fn row(flag: &clap::Arg) -> [String; 2] {
        let takes_value = flag.get_action().takes_values();
        let choices = Vec::from_iter(flag.get_possible_values().iter().map(|value| value.get_name().to_owned()));
        let value = match flag.get_value_names() {
            _ if !choices.is_empty() => Some(choices.join("|")),
            names => names.and_then(<[_]>::first).map(ToString::to_string),
        };
        let names =
            [flag.get_short().map(|letter| format!("-{letter},")), flag.get_long().map(|name| format!("--{name}"))];
        let words = Vec::from_iter(names.into_iter().chain([value.filter(|_| takes_value)]).flatten());
        let default = flag.get_default_values().first().filter(|_| takes_value);
        let default = default.map(|value| format!(" [default: {}]", value.display())).unwrap_or_default();
        [format!("`{}`", words.join(" ")), format!("{}{default}", flag.get_help().unwrap())]
    }

    #[test]
    fn the_manual_lists_every_command_and_flag() {
        let mut root = documented();
        root.build();
        let section = |command: &Command| {
            let is_own = |flag: &&clap::Arg| {
                !["help", "version"].contains(&flag.get_id().as_str())
                    && (!flag.is_global_set() || command.get_name() == "epyctop")
            };
            let table = markdown_table(["Argument", "Meaning"], command.get_arguments().filter(is_own).map(row));
            let name = command.get_bin_name().unwrap_or("epyctop");
            format!("## `{name}`\n\n{}.\n\n{table}", command.get_about().unwrap())
        };
        let sections = commands(&root).into_iter().filter(|command| command.get_name() != "plan").map(section);
        assert_generated("commands.md", "", &Vec::from_iter(sections).join("\n"));
    }
}
