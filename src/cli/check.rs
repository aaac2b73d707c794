//! `epyctop check`

use std::time::Duration;

use anyhow::{Context, Result};

use super::flags::{CounterSourceArgs, TextOrJson};
use super::machine::{Machine, NO_SAMPLE};
use super::output::print;
use super::{machine, values};
use crate::collect::CounterChoice;
use crate::collect::Request;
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

    /// Number of intervals to sample; rules on rates need 2 seconds [default: 3]
    #[arg(short = 'n', long, value_name = "N", value_parser = values::count)]
    intervals: Option<u32>,

    /// uncore adds L3, DRAM, links and limits; all adds remote fills
    #[arg(long, value_name = "SET", ignore_case = true, default_value = "uncore")]
    counters: CounterChoice,

    /// Also exit with 1 if a rule could not be evaluated
    #[arg(long)]
    strict: bool,
    /// Add the command line, which may hold secrets, of each finding's process
    #[arg(long)]
    commands: bool,

    /// Output format
    #[arg(long, ignore_case = true, default_value = "text")]
    format: TextOrJson,
}

pub fn run(check: &Check, machine: &Machine) -> Result<u8> {
    let check_report = CheckReport::of(&figures(check, machine)?);
    let text = match check.format {
        TextOrJson::Json => report::json::check(&check_report)?,
        TextOrJson::Text => report::check_text(&check_report),
    };
    let has_failed = check_report.count(Severity::Warn) > 0 || (check.strict && check_report.lacks_required_rule());
    print(&text).map(|()| if has_failed { SOMETHING_TO_REPORT } else { 0 })
}

fn figures(check: &Check, machine: &Machine) -> Result<Figures> {
    let figures = if let Machine::Recording { path, at } = machine {
        let mut recording = machine::open_recording(path)?;
        let (end, _) = machine::sample_at(&mut recording, *at)?;
        let intervals = check.intervals.or(recording.options().intervals).unwrap_or(machine::DEFAULT_INTERVALS);
        let samples = machine::samples_up_to(&mut recording, end, intervals);
        let figures =
            Figures::over(samples.map(|sample| if check.commands { sample } else { sample.without_commands() }));
        machine::warn_of_losses(path, recording.losses());
        figures
    } else if let Some((sample, _)) = machine.stored_sample()? {
        Figures::over([sample])
    } else {
        let mut collector = machine::open_collector(&CounterSourceArgs::default(), check.counters)?;
        collector.request = Request::default().with_commands(check.commands);
        let intervals = check.intervals.unwrap_or(machine::DEFAULT_INTERVALS);
        Figures::over(SampleSeries::new(collector, check.interval, intervals, [].into()))
    };
    figures.context(NO_SAMPLE)
}
