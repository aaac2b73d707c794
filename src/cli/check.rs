//! `epyctop check`

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};

use super::args::Args;
use super::flags::{ClockFlags, TextOrJson};
use super::machine::Machine;
use super::{machine, values};
use crate::feed::SampleSeries;
use crate::findings::{CheckReport, Severity};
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
    let check_report = CheckReport::of(&figures(check, args)?);
    let text = match check.format {
        TextOrJson::Json => report::json::check(&check_report)?,
        TextOrJson::Text => report::check_text(&check_report),
    };
    let has_failed = check_report.count(Severity::Warn) > 0 || (check.strict && !check_report.unjudged.is_empty());
    super::print(&text).map(|()| if has_failed { SOMETHING_TO_REPORT } else { 0 })
}

fn figures(check: &Check, args: &Args) -> Result<Figures> {
    let figures = match args.machine() {
        Machine::Recording(path) => {
            let mut recording = machine::open_recording(path)?;
            let (end, _) = machine::sample_at(&mut recording, args.at)?;
            let intervals = check.intervals.or(recording.notes().intervals).unwrap_or(machine::DEFAULT_INTERVALS);
            let figures = Figures::over(machine::samples_up_to(&mut recording, end, intervals));
            machine::warn_of_losses(path, recording.losses());
            figures
        }
        Machine::Sysroot(path) => Figures::over([Arc::new(machine::open_sysroot_and_warn(path)?.0)]),
        Machine::Live => {
            let collector = machine::open_collector(&ClockFlags::default())?;
            let intervals = check.intervals.unwrap_or(machine::DEFAULT_INTERVALS);
            Figures::over(SampleSeries::new(collector, check.interval, intervals, [].into()))
        }
    };
    figures.context("no sample is whole")
}
