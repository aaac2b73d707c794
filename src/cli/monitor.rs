//! `epyctop`, on a terminal.

use anyhow::{Context, Result};
use jiff::tz::TimeZone;

use super::args::Args;
use super::machine;
use crate::collect::process::foreign_proc;
use crate::sample::Redactor;
use crate::tui::{self, Settings, Supply, Theme};

pub fn run(args: &Args) -> Result<()> {
    let process = machine::find_processes(&args.sampling)?.first().copied();
    let (supply, read_only) = match &args.sysroot {
        Some(path) => (Supply::Still(machine::open_sysroot(path)?), Some("a sysroot is another machine's files")),
        None => {
            let collector = Box::new(machine::open_collector(&args.sampling)?);
            let read_only = args.read_only.then_some("epyctop was started with --read-only").or_else(foreign_proc);
            (Supply::Live { collector, interval: args.sampling.interval }, read_only)
        }
    };
    let settings =
        Settings { theme: Theme::from_environment(args.ascii), zone: TimeZone::system(), read_only, process };
    tui::run(supply, settings, args.redact.then(Redactor::default))
        .context("cannot run the live view; --snapshot needs no terminal")
}
