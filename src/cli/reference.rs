//! `epyctop man`. The pages are made from the command line itself, as is `docs/reference/commands.md`.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use clap::{Arg, Command, ValueHint};

use super::stat;

/// Write a man page for each command
#[derive(Debug, clap::Args)]
pub struct Man {
    /// The folder for the pages, such as /usr/local/share/man/man1; it is created if need be
    #[arg(value_hint = ValueHint::DirPath)]
    folder: PathBuf,
}

const DESCRIPTION: &str = "\
    epyctop shows the tree of sockets, CCDs, CCXs, cores and threads with live busy%, MHz and C-state residency, \
    shows where each process's pages lie, and re-pins it. Watching loads no module and writes no setting.\n\n\
    On a terminal it opens the live view, where ? lists the keys. Without one it prints a snapshot.";

/// In roff, for the first page.
const LAST_SECTIONS: &str = r#".SH "EXIT STATUS"
0 done; 1 done with something to report (check found a warning, or a change or an undo was applied in part); 2 an error.
run, record and why pass on their command's status, and stat has turbostat's.
.SH ENVIRONMENT
NO_COLOR turns colour off.
EPYCTOP_STATE_DIR names the folder of the undo log, in place of /var/lib/epyctop/changes or /tmp/epyctop\-UID.
EPYCTOP_HISTORY_DIR names the folder of the history, in place of /var/lib/epyctop/history.
.SH "SEE ALSO"
turbostat(8), numastat(8), taskset(1), lstopo(1).
The packages put the manual under /usr/share/doc/epyctop.
"#;

const SEE_ALSO: &str = ".SH \"SEE ALSO\"\nepyctop(1), for selectors and exit statuses.\n";

/// The commands that accept --sysroot and --replay. The others refuse them, so neither their man pages
/// nor their completions offer them.
const ANY_MACHINE_COMMANDS: [&str; 5] = ["cpus", "check", "why", "balance", "plan"];

/// With the flags of `stat`, which clap does not parse.
pub fn documented(root: Command) -> Command {
    let shared = shared_flags(&root);
    let with_flags = |command: Command| match command.get_name() {
        "stat" => stat::described().display_order(command.get_display_order()),
        "diff" => command.args(shared.iter().filter(|flag| flag.get_id() == "at")),
        "export" => command.args(shared.iter().filter(|flag| ["since", "until"].contains(&flag.get_id().as_str()))),
        name if ANY_MACHINE_COMMANDS.contains(&name) => add_flags_recursively(command, &shared),
        _ => command,
    };
    let root = root.disable_help_subcommand(true).long_about(DESCRIPTION);
    let mut root = root.mut_args(|flag| flag.global(false)).mut_subcommands(with_flags);
    root.build();
    root
}

/// The global flags, as flags of one command.
fn shared_flags(root: &Command) -> Vec<Arg> {
    root.get_arguments().filter(|flag| flag.is_global_set()).map(|flag| flag.clone().global(false)).collect()
}

fn add_flags_recursively(command: Command, flags: &[Arg]) -> Command {
    command.args(flags).mut_subcommands(|below| add_flags_recursively(below, flags))
}

pub fn man(args: &Man, root: Command) -> Result<()> {
    let command = documented(root);
    let write = || {
        fs::create_dir_all(&args.folder)?;
        commands(&command).into_iter().try_for_each(|command| write_page(command, &args.folder))
    };
    write().with_context(|| format!("cannot write into {}; name another folder", args.folder.display()))
}

fn write_page(command: &Command, folder: &Path) -> std::io::Result<()> {
    let page = clap_mangen::Man::new(command.clone()).source(concat!("epyctop ", env!("CARGO_PKG_VERSION")));
    let mut roff = Vec::new();
    page.render(&mut roff)?;
    // The generator's title for the text after the help.
    let roff = String::from_utf8_lossy(&roff).replace(".SH EXTRA", ".SH NOTES");
    let last_sections = if command.get_name() == "epyctop" { LAST_SECTIONS } else { SEE_ALSO };
    fs::write(folder.join(page.get_filename()), roff + last_sections)
}

/// A command and all its subcommands.
fn commands(command: &Command) -> Vec<&Command> {
    [command].into_iter().chain(command.get_subcommands().flat_map(commands)).collect()
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;
    use crate::cli::args::Args;
    use crate::testing::{assert_generated, markdown_table};

    fn row(flag: &Arg) -> [String; 2] {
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
    fn only_the_commands_that_take_another_machine_offer_it() {
        let root = documented(Args::command());
        let offers = |command: &&Command| command.get_arguments().any(|flag| flag.get_id() == "sysroot");
        let mut names = Vec::from_iter(commands(&root).into_iter().filter(offers).map(Command::get_name));
        names.sort_unstable();
        assert_eq!(names, ["balance", "check", "cpus", "epyctop", "plan", "vm", "why"]);
    }

    #[test]
    fn the_manual_lists_every_command_and_flag() {
        let (root, shared) = (documented(Args::command()), shared_flags(&Args::command()));
        let section = |command: &Command| {
            let is_own = |flag: &&Arg| {
                !["help", "version"].contains(&flag.get_id().as_str())
                    && (!shared.contains(flag) || command.get_name() == "epyctop")
            };
            let table = markdown_table(["Argument", "Meaning"], command.get_arguments().filter(is_own).map(row));
            let name = command.get_bin_name().unwrap_or("epyctop");
            format!("## `{name}`\n\n{}.\n\n{table}", command.get_about().unwrap())
        };
        let sections = commands(&root).into_iter().filter(|command| command.get_name() != "plan").map(section);
        assert_generated("commands.md", "", &Vec::from_iter(sections).join("\n"));
    }
}
