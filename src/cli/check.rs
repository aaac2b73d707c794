//! `epyctop check`

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};

use super::args::Args;
use super::flags::{Counting, TextOrJson};
use super::machine::Machine;
use super::{machine, values};
use crate::feed::Survey;
use crate::findings::{Severity, Verdict};
use crate::model::Figures;
use crate::report;

const SOMETHING_TO_REPORT: u8 = 1;

/// Check the host against the tuning rules, and name a remedy for each finding
#[derive(Debug, clap::Args)]
pub struct Check {
    /// Seconds between samples
    #[arg(short, long, value_name = "SEC", default_value = "1", value_parser = values::interval, allow_negative_numbers = true)]
    interval: Duration,

    /// Judge over so many intervals; rules on rates need 2 seconds [default: 3]
    #[arg(short = 'n', long, value_name = "N", value_parser = values::count)]
    intervals: Option<u32>,

    /// Exit with 1 also if a rule could not be judged
    #[arg(long)]
    strict: bool,

    /// The form of the report
    #[arg(long, ignore_case = true, default_value = "text")]
    format: TextOrJson,
}

pub fn run(check: &Check, args: &Args) -> Result<u8> {
    let verdict = Verdict::of(&figures(check, args)?);
    let text = match check.format {
        TextOrJson::Json => report::json::check(&verdict)?,
        TextOrJson::Text => report::check_text(&verdict),
    };
    let has_news = verdict.count(Severity::Warn) > 0 || (check.strict && !verdict.unjudged.is_empty());
    super::print(&text).map(|()| if has_news { SOMETHING_TO_REPORT } else { 0 })
}

fn figures(check: &Check, args: &Args) -> Result<Figures> {
    let figures = match args.machine() {
        Machine::Recording(path) => {
            let mut tape = machine::open_recording(path)?;
            let (end, _) = machine::sample_at(&mut tape, args.at)?;
            let intervals = check.intervals.or(tape.notes().intervals).unwrap_or(machine::DEFAULT_INTERVALS);
            let figures = Figures::over(machine::samples_up_to(&mut tape, end, intervals));
            machine::tell_losses(path, tape.losses());
            figures
        }
        Machine::Sysroot(path) => Figures::over([Arc::new(machine::open_sysroot_and_warn(path)?.0)]),
        Machine::Live => {
            let collector = machine::open_collector(&Counting::default())?;
            let intervals = check.intervals.unwrap_or(machine::DEFAULT_INTERVALS);
            Figures::over(Survey::new(collector, check.interval, intervals, [].into()))
        }
    };
    figures.context("no sample is whole")
}
