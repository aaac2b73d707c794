//! Each of turbostat's flags, described once. The parser, the help, the man page and the completions read this table.

use clap::{Arg, ArgAction, Command, ValueHint};

#[derive(Clone, Copy)]
pub struct FlagDefinition {
    pub letter: char,
    pub name: &'static str,
    /// The name of its value, if it takes one.
    pub value: Option<&'static str>,
    /// Empty for one that is refused, or does nothing.
    help: &'static str,
}

const fn switch(letter: char, name: &'static str, help: &'static str) -> FlagDefinition {
    FlagDefinition { letter, name, value: None, help }
}

const fn option(letter: char, name: &'static str, value: &'static str, help: &'static str) -> FlagDefinition {
    FlagDefinition { letter, name, value: Some(value), help }
}

pub const FLAGS: [FlagDefinition; 22] = [
    option('i', "interval", "SEC", "Seconds between tables [default: 5]"),
    option('n', "num_iterations", "N", "Stop after N tables"),
    option('N', "header_iterations", "N", "With -S, repeat the header after N tables"),
    option('s', "show", "LIST", "Only these columns or groups: all, topology, frequency, idle, power, other"),
    option('H', "hide", "LIST", "Without these"),
    option('e', "enable", "LIST", "With these too; CCD and CCX are shown only when named"),
    option('c', "cpu", "SET", "Only the rows of core, package or CPUs such as 1,8..11,20-23"),
    switch('S', "Summary", "Only the summary row"),
    switch('J', "Joules", "Joules in place of watts"),
    option('o', "out", "FILE", "Write to this file, which is truncated"),
    switch('q', "quiet", "Leave out the preamble"),
    switch('d', "debug", "Add the columns usec, Time_Of_Day_Seconds, APIC and X2APIC"),
    switch('l', "list", "List the columns"),
    switch('M', "no-msr", "Use no MSR device"),
    switch('P', "no-perf", "Use no perf event"),
    switch('v', "version", "Print version"),
    switch('h', "help", "Print help"),
    option('a', "add", "COUNTER", ""),
    switch('D', "Dump", ""),
    switch('f', "force", ""),
    switch('I', "IPC", ""),
    option('T', "TCC", "DEGREES", ""),
];

/// Ours. It has no letter and answers to its whole name only, so that turbostat's prefixes keep their meaning.
pub const CLOCK: FlagDefinition = option('\0', "clock", "SOURCE", "Force perf, msr, rdpru or proc");

/// For people to read, and never for parsing.
pub fn described() -> Command {
    let argument = |flag: &FlagDefinition| {
        let letter = Some(flag.letter).filter(char::is_ascii_alphabetic);
        let named = Arg::new(flag.name).short(letter).long(flag.name).help(flag.help);
        match flag.value {
            Some(value @ "FILE") => named.value_name(value).value_hint(ValueHint::FilePath),
            Some(value) => named.value_name(value),
            None => named.action(ArgAction::SetTrue),
        }
    };
    let command = Arg::new("command").value_name("COMMAND").num_args(1..).trailing_var_arg(true);
    Command::new("stat")
        .bin_name("epyctop stat")
        .about("Print turbostat's table; it takes turbostat's flags")
        .after_help("Under the name turbostat, epyctop is this command.")
        .disable_help_flag(true)
        .max_term_width(100)
        .args([CLOCK].iter().chain(&FLAGS).filter(|flag| !flag.help.is_empty()).map(argument))
        .arg(command.value_hint(ValueHint::CommandWithArguments).help("Print one table, when this command ends"))
}
