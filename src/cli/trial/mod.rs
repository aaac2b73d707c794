//! `epyctop trial`

mod flags;
mod plan;
mod runner;
mod switcher;

use std::io::{self, IsTerminal, Write};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
pub use flags::Trial;
use plan::{TrialPlan, TrialTarget};
use runner::Runner;
use switcher::Switcher;

use super::child::RepeatedInput;
use super::child_signals::SignalGuard;
use super::output::{print, print_message, print_text, progress_bar, read_yes};
use crate::change::Writer;
use crate::change::tune::TuneTarget;
use crate::collect;
use crate::compare::{Goal, MetricValues, TrialResult, TrialRun, random_rounds};
use crate::report::{self, Format, json};
use crate::text::{approximate_duration, count};

/// A trial that ends sooner than this needs no forecast.
const MIN_FORECAST: Duration = Duration::from_secs(5);

pub fn run(args: &Trial, writer: &Writer) -> Result<()> {
    ensure!(args.candidates.len() >= 2, "a trial compares candidates; give two or more before --");
    let topology = collect::live_topology();
    let tune_target = TuneTarget::new(writer, &topology, None);
    let plan = TrialPlan::make(args, &tune_target)?;
    let mut input = RepeatedInput::of_stdin()?;
    input.rewind()?;
    confirm(args, &plan)?;

    let signals = SignalGuard::install()?;
    let mut runner = Runner::new(args, plan.target.is_some(), input, &signals)?;
    let result = Switcher::open(&plan, writer, &signals).and_then(|mut switcher| {
        let result = run_rounds(args, &plan, &mut switcher, &mut runner);
        switcher.close(result)
    });
    if let (true, Err(error)) = (signals.has_signal(), &result)
        && plan.changes_host()
    {
        print_message(&format!("{error:#}"));
    }
    signals.release();
    let _ = io::stderr().write_all(&runner.failed_output);
    match args.format {
        Format::Json => print(&json::trial(&result?)?),
        format => print_text(&report::trial_text(&result?, format == Format::Markdown)),
    }
}

/// Tells what will be changed and for how long, and asks if that is for the whole host.
fn confirm(args: &Trial, plan: &TrialPlan<'_>) -> Result<()> {
    let mut stderr = io::stderr();
    plan.warnings.iter().for_each(|warning| print_message(&format!("warning: {warning}")));
    let preview = plan.settings_preview();
    ensure!(
        preview.is_empty() || args.yes || io::stdin().is_terminal(),
        "nothing was run: these settings apply to the whole host, and there is no terminal to ask on; add --yes"
    );
    let runs = args.all_rounds() * plan.candidates.len();
    if !preview.is_empty() {
        let _ = writeln!(
            stderr,
            "{preview}These settings apply to the whole host during the trial, and are then put back."
        );
    }
    if plan.changes_host() {
        let pauses = approximate_duration(plan.settle.saturating_mul(runs as u32));
        print_message(&format!("the trial takes {} of the command, and {pauses} to settle", count(runs, "run")));
    } else if stderr.is_terminal() {
        print_message(&format!("the trial takes {} of the command", count(runs, "run")));
    }
    if !preview.is_empty() && !args.yes {
        write!(stderr, "Start the trial? [y/N] ")?;
        ensure!(read_yes()?, "nothing was run or changed");
    }
    Ok(())
}

fn run_rounds(
    args: &Trial,
    plan: &TrialPlan<'_>,
    switcher: &mut Switcher<'_>,
    runner: &mut Runner<'_>,
) -> Result<TrialResult> {
    let count = plan.candidates.len();
    let mut random = fastrand::Rng::new();
    let mut rounds = vec![Vec::from_iter(0..count); args.warmup as usize];
    rounds.extend(random_rounds(count, args.rounds as usize, &mut random));
    let progress =
        progress_bar(Some((rounds.len() * count) as u64), "[{bar:24}] {pos} of {len} runs, {eta} left: {wide_msg}")?;

    let mut runs = Vec::new();
    let mut printed = Vec::new();
    let mut metric = MetricValues::default();
    for (round, order) in rounds.iter().enumerate() {
        let is_warmup = round < args.warmup as usize;
        for &index in order {
            let candidate = &plan.candidates[index];
            progress.set_message(format!("{}{}", candidate.label(), if is_warmup { ", warming up" } else { "" }));
            let run =
                switcher.switch_to(candidate).and_then(|target| runner.run(candidate, target, is_warmup, &progress));
            let (run, number) = run.with_context(|| format!("the trial stopped at {}", candidate.label()))?;
            runs.push((index, run));
            printed.extend(number);
            progress.inc(1);
            if runs.len() == 1 {
                let first_run = progress.elapsed();
                progress.suspend(|| forecast(first_run, rounds.len() * count));
            }
        }
        // After each round, so that an ambiguity does not cost the whole trial.
        metric = MetricValues::of(&printed, args.decimal).map_err(|error| anyhow!("--metric {error}"))?;
    }

    let mut candidates = Vec::from_iter(plan.candidates.iter().map(|candidate| candidate.tried(args, plan)));
    let (warmups, measured) = runs.split_at(args.warmup as usize * count);
    for (position, &(index, mut run)) in (warmups.len()..).zip(measured) {
        // A command's pages are located only while it warms up.
        let warmup = warmups.iter().rfind(|&&(warmed, _)| warmed == index);
        run.figures.local_pct = run.figures.local_pct.or(warmup.and_then(|(_, run)| run.figures.local_pct));
        candidates[index].runs.push(TrialRun { metric: metric.values.get(position).copied(), ..run });
    }
    let goal = match args.metric {
        None => Goal::ShortestTime,
        Some(_) if args.lower_is_better || (metric.is_time && !args.higher_is_better) => Goal::LowestMetric,
        Some(_) => Goal::HighestMetric,
    };
    Ok(TrialResult { candidates, goal, metric_unit: metric.unit, target: plan.target.as_ref().map(TrialTarget::label) })
}

/// Only a run can tell how long a run takes, so this comes after the first, which is a warm-up.
fn forecast(first_run: Duration, runs: usize) {
    let rest = first_run.mul_f64((runs - 1) as f64);
    if rest >= MIN_FORECAST {
        let rest = approximate_duration(rest);
        let runs = count(runs - 1, "more run");
        print_message(&format!("the trial will take about {rest}, for {runs}; Ctrl-C ends it"));
    }
}
