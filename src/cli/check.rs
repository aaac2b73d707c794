//! `epyctop check`

use std::cell::Cell;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use super::fix::Fix;
use super::flags::{CounterSourceArgs, TextOrJson};
use super::machine::Machine;
use super::output::print;
use super::replay::{DEFAULT_INTERVALS, NO_SAMPLE};
use super::targets::find_targets;
use super::values::PinTarget;
use super::{check_recording, machine, values};
use crate::change::{PinRequest, Writer};
use crate::collect::{CounterChoice, Request};
use crate::feed::SampleSeries;
use crate::findings::{CheckReport, FixPlan, Named, RuleChoice, Severity};
use crate::model::Figures;
use crate::record::Recording;
use crate::report::{self, json};

const SOMETHING_TO_REPORT: u8 = 1;

/// Check the host against the tuning rules, and name a remedy for each finding
#[derive(Debug, clap::Args)]
pub struct Check {
    /// Leave out the findings about other workloads, and let --yes decide about these; as for pin
    #[arg(value_name = "TARGET", value_parser = values::target)]
    targets: Vec<PinTarget>,

    /// Seconds between samples
    #[arg(short, long, value_name = "SEC", default_value = "1", value_parser = values::interval, allow_negative_numbers = true)]
    interval: Duration,

    /// Number of intervals to sample; rules on rates need 2 seconds [default: 3, or all of a recording]
    #[arg(short = 'n', long, value_name = "N", value_parser = values::count)]
    intervals: Option<u32>,

    /// uncore adds L3, DRAM, links and limits; all adds remote fills
    #[arg(long, value_name = "SET", ignore_case = true, default_value = "uncore")]
    counters: CounterChoice,

    /// Also exit with 1 if a rule could not be evaluated, as for one that --only names
    #[arg(long)]
    strict: bool,
    /// Add the command line, which may hold secrets, of each finding's process
    #[arg(long)]
    commands: bool,

    /// Preview the remedies of the warnings, ask, apply them, and check again; one undo takes them back
    #[arg(long)]
    fix: bool,

    /// Apply without asking the safe ones, and the decisions about each TARGET and the settings of --only
    #[arg(short, long, requires = "fix")]
    yes: bool,

    /// Only preview them
    #[arg(long)]
    dry_run: bool,

    /// Check only these rules; --fix then applies the remedies of their notes too
    #[arg(long, value_name = "RULE,...", value_parser = values::rules)]
    only: Vec<values::RuleList>,

    /// Leave these rules out
    #[arg(long, value_name = "RULE,...", value_parser = values::rules)]
    ignore: Vec<values::RuleList>,

    /// Output format
    #[arg(long, ignore_case = true, default_value = "text")]
    format: TextOrJson,
}

impl Check {
    fn report(&self, figures: &Figures, named: &Named) -> CheckReport {
        let choice = RuleChoice { only: self.only.concat(), ignored: self.ignore.concat() };
        let mut report = CheckReport::of_chosen(figures, &choice);
        if !self.targets.is_empty() {
            report.retain_about(&named.processes);
        }
        report
    }

    fn named(&self, targets: impl IntoIterator<Item = PinRequest>) -> Named {
        let mut named = Named { has_rules: !self.only.is_empty(), ..Named::default() };
        targets.into_iter().for_each(|target| named.add(target));
        named
    }

    fn status(&self, report: &CheckReport) -> u8 {
        let lacks_named_rule = !self.only.is_empty() && !report.skipped.is_empty();
        let is_incomplete = report.checked() == 0 || lacks_named_rule || (self.strict && report.lacks_required_rule());
        let has_failed = report.count(Severity::Warn) > 0 || is_incomplete;
        if has_failed { SOMETHING_TO_REPORT } else { 0 }
    }
}

pub fn run(check: &Check, machine: &Machine, writer: &Writer) -> Result<u8> {
    if check.fix && !check.dry_run {
        ensure!(*machine == Machine::Live, "--fix works on this machine only; --dry-run previews another's remedies");
        writer.ensure_enabled()?;
    }
    for target in &check.targets {
        if let PinTarget::Workload(word) = target {
            ensure!(!word.to_lowercase().ends_with(".etop"), "to read a recording, give --replay {word}");
        }
    }
    let replay = if let Machine::Recording(replay) = machine { Some(replay) } else { None };
    let has_span = replay.is_some_and(|replay| replay.times.has_span());
    ensure!(!has_span || check.intervals.is_none(), "-n cannot be used with --since or --until");
    let covers_span = replay.is_some_and(|it| it.times.at.is_none()) && check.intervals.is_none() && !check.dry_run;
    let mut recording = replay.map(|replay| replay.open()).transpose()?;
    let before = figures(check, machine, recording.as_mut(), covers_span)?;
    let (targets, missing): (Vec<_>, Vec<_>) =
        find_targets(&check.targets, &before, machine).into_iter().partition(Result::is_ok);
    let mut missing = missing.into_iter().find_map(Result::err);
    if !covers_span && let Some(error) = missing.take() {
        return Err(error);
    }
    let named = check.named(targets.into_iter().flatten());
    let mut report = check.report(&before, &named);
    // At another time a workload may have other processes, or not run.
    let has_seen_targets = Cell::new(false);
    let check_other = |figures: &Figures| {
        let targets = find_targets(&check.targets, figures, machine);
        has_seen_targets.set(has_seen_targets.get() || targets.iter().all(Result::is_ok));
        check.report(figures, &check.named(targets.into_iter().flatten()))
    };
    if check.fix || check.dry_run {
        let chosen = report.findings.iter().filter(|it| it.evidence.level == Severity::Warn || !check.only.is_empty());
        let check_again = || Ok(check_other(&figures(check, machine, None, false)?));
        let plan = FixPlan::of(chosen, &before);
        let named = check.yes.then_some(named);
        let fix = Fix { plan, named, dry_run: check.dry_run, format: check.format, writer };
        let (last, is_complete) = fix.run(report, check_again)?;
        return Ok(if is_complete { check.status(&last) } else { SOMETHING_TO_REPORT });
    }
    let (at_the_end, mut story) = (report.findings.clone(), None);
    if let Some((replay, mut recording)) = replay.zip(recording)
        && covers_span
    {
        let sequences = replay.span(&mut recording)?;
        let told = check_recording::add_earlier_findings(
            &mut report,
            &mut recording,
            &sequences,
            check.commands,
            check_other,
        )?;
        replay.warn_of_losses(&recording);
        if has_span || recording.is_history() {
            story = Some((report::story_text(&told, &recording.zone(), &replay.command()), told));
        }
    }
    if let Some(error) = missing
        && !has_seen_targets.get()
    {
        return Err(error);
    }
    let (story_text, story) = story.unzip();
    let text = match check.format {
        TextOrJson::Json => json::check(&report, story.as_ref(), None, None)?,
        TextOrJson::Text if story.is_some() => report::check_text_around(&report, &at_the_end, story_text),
        TextOrJson::Text => report::check_text(&report),
    };
    print(&text).map(|()| check.status(&report))
}

/// Of a recording's span, these are the figures at its end.
fn figures(check: &Check, machine: &Machine, recording: Option<&mut Recording>, covers_span: bool) -> Result<Figures> {
    let figures = if let (Machine::Recording(replay), Some(recording)) = (machine, recording) {
        let stored = if recording.is_history() { None } else { recording.options().intervals };
        let intervals = check.intervals.or(stored);
        let sequences =
            if covers_span { replay.moment(recording, intervals)? } else { replay.chosen(recording, intervals)? };
        let samples = sequences.into_iter().filter_map(|sequence| recording.read(sequence));
        let figures =
            Figures::over(samples.map(|sample| if check.commands { sample } else { sample.without_commands() }));
        if !covers_span {
            replay.warn_of_losses(recording);
        }
        figures
    } else if let Some((sample, _)) = machine.stored_sample()? {
        Figures::over([sample])
    } else {
        let mut collector = machine::open_collector(&CounterSourceArgs::default(), check.counters)?;
        collector.request = Request::default().with_commands(check.commands);
        let intervals = check.intervals.unwrap_or(DEFAULT_INTERVALS);
        Figures::over(SampleSeries::new(collector, check.interval, intervals, [].into()))
    };
    figures.context(NO_SAMPLE)
}
