//! `epyctop check`

use std::io::{self, IsTerminal, Write};
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use super::flags::{CounterSourceArgs, TextOrJson};
use super::machine::{Machine, NO_SAMPLE};
use super::output::{DRY_RUN, print, print_regardless, read_yes, with_control};
use super::{machine, values};
use crate::change::{ChangeReport, Writer};
use crate::collect::{CounterChoice, Request};
use crate::feed::{self, SampleSeries};
use crate::findings::{CheckReport, FixPlan, RuleChoice, Severity};
use crate::model::Figures;
use crate::report::fix::{outcome_text, preview_text};
use crate::report::pin::report_text;
use crate::report::{self, json};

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

    /// Preview the remedies of the warnings, ask, apply them, and check again; one undo takes them back
    #[arg(long)]
    fix: bool,

    /// Apply them without asking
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
    fn report(&self, figures: &Figures) -> CheckReport {
        CheckReport::of_chosen(figures, &RuleChoice { only: self.only.concat(), ignored: self.ignore.concat() })
    }

    fn status(&self, report: &CheckReport) -> u8 {
        let has_failed = report.count(Severity::Warn) > 0 || (self.strict && report.lacks_required_rule());
        if has_failed { SOMETHING_TO_REPORT } else { 0 }
    }
}

pub fn run(check: &Check, machine: &Machine, writer: &Writer) -> Result<u8> {
    if check.fix && !check.dry_run {
        ensure!(*machine == Machine::Live, "--fix works on this machine only; --dry-run previews another's remedies");
        writer.ensure_enabled()?;
    }
    let figures = figures(check, machine)?;
    let report = check.report(&figures);
    if check.fix || check.dry_run {
        let chosen = report.findings.iter().filter(|it| it.evidence.level == Severity::Warn || !check.only.is_empty());
        return fix(check, &FixPlan::of(chosen, &figures), &report, writer);
    }
    let text = match check.format {
        TextOrJson::Json => json::check(&report, None, None)?,
        TextOrJson::Text => report::check_text(&report),
    };
    print(&text).map(|()| check.status(&report))
}

/// The status is that of the last check, or 1 if a change was applied only in part.
fn fix(check: &Check, plan: &FixPlan, before: &CheckReport, writer: &Writer) -> Result<u8> {
    let say = |text: &str| {
        if check.format == TextOrJson::Text {
            print_regardless(text, TextOrJson::Text);
        }
    };
    let finish = |last_line: &str, report: &CheckReport, steps: Option<&[ChangeReport]>| {
        say(&format!("{}\n{last_line}\n", report::result_line(report)));
        if check.format == TextOrJson::Json {
            print_regardless(&json::check(report, Some(plan), steps)?, TextOrJson::Json);
        }
        Ok(check.status(report))
    };
    let preview = preview_text(plan);
    if !preview.is_empty() {
        say(&format!("{preview}\n"));
    }
    if plan.changes.is_empty() {
        let has_notes = check.only.is_empty() && before.count(Severity::Note) > 0;
        let hint = if has_notes { " --only RULE applies that of a note." } else { "" };
        return finish(&format!("Nothing was changed: there is no remedy to apply.{hint}"), before, None);
    }
    if check.dry_run {
        return finish(DRY_RUN, before, None);
    }
    if !check.yes && !confirm(if check.format == TextOrJson::Json { &preview } else { "" })? {
        return finish("Nothing was changed.", before, None);
    }

    let steps = with_control(|control| writer.fix(&plan.changes, feed::inspect_for, control))??;
    say(&String::from_iter(steps.iter().map(report_text)));
    say("\nChecking again…\n");
    let after = check.report(&figures(check, &Machine::Live)?);
    say(&format!("{}\n", outcome_text(plan, before, &after)));
    let has_changed = steps.iter().any(ChangeReport::changed_anything);
    let status =
        finish(if has_changed { "To undo: epyctop undo" } else { "Nothing was changed." }, &after, Some(&steps))?;
    Ok(if steps.iter().all(ChangeReport::is_complete) { status } else { SOMETHING_TO_REPORT })
}

/// Asks on standard error, after the part of the preview that standard output has not shown.
fn confirm(preview: &str) -> Result<bool> {
    ensure!(
        io::stdin().is_terminal(),
        "nothing was changed: there is no terminal to ask on; add --yes to apply the remedies"
    );
    write!(io::stderr(), "{preview}Apply these remedies? [y/N] ")?;
    Ok(read_yes()?)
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
