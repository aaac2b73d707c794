//! `epyctop trial`

use std::ffi::OsString;
use std::io::{self, Write};
use std::sync::Arc;
use std::sync::mpsc::RecvTimeoutError;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use indicatif::ProgressBar;
use regex_lite::{Regex, RegexBuilder};

use super::child::{CapturedRun, RepeatedInput};
use super::child_signals::{POLL_INTERVAL, SignalGuard};
use super::flags::{CounterSourceArgs, TextOrJson};
use super::output::{print, print_text, progress_bar};
use super::{child, machine, values};
use crate::collect::{self, Collector, CounterChoice, DataKind};
use crate::compare::{DecimalMark, Goal, MetricValues, PrintedMetric, TrialPlacement, TrialRun};
use crate::ids::CpuSet;
use crate::model::{DeltaSum, Figures, metric};
use crate::report::{self, json};
use crate::topology::{Part, Topology};

/// The counters are read this often during a run, so that none wraps.
const READ_INTERVAL: Duration = Duration::from_secs(5);

/// Run a command on several placements in turn, and name the best if the runs show one
#[derive(Debug, clap::Args)]
pub struct Trial {
    /// Two or more placements, such as ccd:0 ccd:0-1 node:0
    #[arg(required = true, value_name = "SELECTOR")]
    selectors: Vec<String>,

    /// Number of measured runs of each placement
    #[arg(short = 'n', long, value_name = "N", default_value = "5", value_parser = values::count)]
    runs: u32,

    /// Number of runs of each placement that come first and do not count
    #[arg(long, value_name = "N", default_value = "1")]
    warmup: u32,

    /// Compare the number that this captures from the output, with its unit, in place of the time; the last match counts
    #[arg(long, value_name = "REGEX", value_parser = pattern)]
    metric: Option<Regex>,

    /// The lowest metric wins [default: if its unit is one of time]
    #[arg(long, requires = "metric")]
    lower_is_better: bool,

    /// The highest metric wins, even if its unit is one of time
    #[arg(long, requires = "metric", conflicts_with = "lower_is_better")]
    higher_is_better: bool,

    /// The decimal mark of the metric [default: the one that fits the numbers]
    #[arg(long, value_name = "MARK", ignore_case = true, requires = "metric")]
    decimal: Option<DecimalMark>,

    /// Output format
    #[arg(long, ignore_case = true, default_value = "text")]
    format: TextOrJson,

    /// The command and its arguments, after --
    #[arg(last = true, required = true, value_hint = clap::ValueHint::CommandWithArguments)]
    command: Vec<OsString>,
}

fn pattern(text: &str) -> Result<Regex, regex_lite::Error> {
    RegexBuilder::new(text).multi_line(true).crlf(true).build()
}

pub fn run(args: &Trial) -> Result<()> {
    ensure!(args.selectors.len() >= 2, "a trial compares placements; give two or more selectors before --");
    let topology = collect::live_topology();
    let mut placements =
        args.selectors.iter().map(|selector| placement(selector, &topology)).collect::<Result<Vec<_>>>()?;
    let mut collector = machine::open_collector(&CounterSourceArgs::default(), CounterChoice::Uncore)?;
    collector.request.kinds.remove(&DataKind::Processes);
    collector.request.kinds.insert(DataKind::Traffic);
    collector.warm_up();

    let mut runner = Runner { args, collector, input: RepeatedInput::of_stdin()?, signals: SignalGuard::install()? };
    runner.input.rewind()?;

    let (mut runs, mut printed, mut metric) = (Vec::new(), Vec::new(), MetricValues::default());
    let (rounds, count) = (args.warmup as usize + args.runs as usize, placements.len());
    let progress =
        progress_bar(Some((rounds * count) as u64), "[{bar:24}] {pos} of {len} runs, {eta} left: {wide_msg}")?;
    // Each round starts one placement later, so that none always follows the same other.
    for (round, turn) in (0..rounds).flat_map(|round| (0..count).map(move |turn| (round, turn))) {
        let (index, is_warmup) = ((round + turn) % count, round < args.warmup as usize);
        let TrialPlacement { selector, cpus, .. } = &placements[index];
        progress.set_message(format!("{selector}{}", if is_warmup { ", warming up" } else { "" }));
        let (run, number) = runner.run(cpus, &progress).with_context(|| format!("the trial stopped at {selector}"))?;
        runs.push((!is_warmup).then_some((index, run)));
        printed.extend(number);
        // After each round, so that an ambiguity does not cost the whole trial.
        if turn + 1 == count {
            metric = MetricValues::of(&printed, args.decimal).map_err(|error| anyhow!("--metric {error}"))?;
        }
        progress.inc(1);
    }
    drop(progress);
    for (position, (index, run)) in runs.into_iter().enumerate().filter_map(|(position, it)| Some((position, it?))) {
        placements[index].runs.push(TrialRun { metric: metric.values.get(position).copied(), ..run });
    }

    let goal = match args.metric {
        None => Goal::ShortestTime,
        Some(_) if args.lower_is_better || (metric.is_time && !args.higher_is_better) => Goal::LowestMetric,
        Some(_) => Goal::HighestMetric,
    };
    match args.format {
        TextOrJson::Json => print(&json::trial(&placements, goal, metric.unit.as_deref())?),
        TextOrJson::Text => print_text(&report::trial_text(&placements, goal, metric.unit.as_deref())),
    }
}

fn placement(selector: &str, topology: &Topology) -> Result<TrialPlacement> {
    let cpus = child::granted(&machine::select_live(selector, topology)?)?;
    Ok(TrialPlacement { selector: selector.trim().to_owned(), cpus, runs: Vec::new() })
}

struct Runner<'a> {
    args: &'a Trial,
    collector: Collector,
    input: RepeatedInput,
    signals: SignalGuard,
}

impl Runner<'_> {
    fn run(&mut self, cpus: &CpuSet, progress: &ProgressBar) -> Result<(TrialRun, Option<PrintedMetric>)> {
        let Self { args, collector, input, signals } = self;
        let (status, seconds, sum, output) = signals.during(|| {
            let mut sum = DeltaSum::with(None, Arc::new(collector.sample()));
            let (running, mut last_read) = (CapturedRun::start(&args.command, cpus, input)?, Instant::now());
            loop {
                let ended = running.end.recv_timeout(POLL_INTERVAL);
                if signals.has_signal() {
                    progress.finish_and_clear();
                    bail!("it was interrupted");
                }
                let has_ended = !matches!(ended, Err(RecvTimeoutError::Timeout));
                if has_ended || last_read.elapsed() >= READ_INTERVAL {
                    (sum, last_read) = (DeltaSum::with(Some(sum), Arc::new(collector.sample())), Instant::now());
                }
                if has_ended {
                    let (status, seconds) = ended??;
                    return Ok((status, seconds, sum, running.output()));
                }
            }
        })?;
        input.rewind()?;
        let found = args.metric.as_ref().map(|pattern| PrintedMetric::find(pattern, &String::from_utf8_lossy(&output)));
        if !status.success() || matches!(found, Some(Err(_))) {
            progress.finish_and_clear();
            let line_end: &[u8] = if output.last().is_none_or(|&last| last == b'\n') { b"" } else { b"\n" };
            let _ = io::stderr().write_all(&[&output, line_end].concat());
            ensure!(status.success(), "the command failed with {status}");
        }
        let figures = Figures::from(sum);
        let machine = figures.usage(Part::Machine);
        let run = TrialRun {
            seconds,
            metric: None,
            joules: metric::WATTS.read(machine).ok().map(|watts| watts.times(seconds)),
            mhz: metric::BUSY_MHZ.read(&figures.usage_of(cpus)).ok(),
            dram_bytes_per_s: metric::DRAM.read(machine).ok(),
        };
        Ok((run, found.transpose().map_err(|error| anyhow!("--metric {error}"))?))
    }
}
