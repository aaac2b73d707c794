//! `epyctop trial`

use std::ffi::OsString;
use std::io::{self, Write};
use std::sync::Arc;
use std::sync::mpsc::RecvTimeoutError;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use indicatif::ProgressBar;
use regex_lite::{Regex, RegexBuilder};

use super::flags::{CounterSourceArgs, TextOrJson};
use super::output::{print, print_text, progress_bar};
use super::{child, machine, values};
use crate::collect::{self, Collector, CounterChoice, DataKind};
use crate::compare::{Goal, TrialPlacement, TrialRun, captured_figure};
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

    /// Compare the number that this captures from the output, in place of the time; the last match counts
    #[arg(long, value_name = "REGEX", value_parser = pattern)]
    metric: Option<Regex>,

    /// The lowest metric wins, as for a latency [default: the highest]
    #[arg(long, requires = "metric")]
    lower_is_better: bool,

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

    let (rounds, count) = (args.warmup as usize + args.runs as usize, placements.len());
    let progress =
        progress_bar(Some((rounds * count) as u64), "[{bar:24}] {pos} of {len} runs, {eta} left: {wide_msg}")?;
    // Each round starts one placement later, so that none always follows the same other.
    for (round, turn) in (0..rounds).flat_map(|round| (0..count).map(move |turn| (round, turn))) {
        let (placement, is_warmup) = (&mut placements[(round + turn) % count], round < args.warmup as usize);
        progress.set_message(format!("{}{}", placement.selector, if is_warmup { ", warming up" } else { "" }));
        let run = run_once(args, &placement.cpus, &mut collector, &progress);
        let run = run.with_context(|| format!("the trial stopped at {}", placement.selector))?;
        if !is_warmup {
            placement.runs.push(run);
        }
        progress.inc(1);
    }
    drop(progress);

    let goal = match (&args.metric, args.lower_is_better) {
        (None, _) => Goal::ShortestTime,
        (Some(_), false) => Goal::HighestMetric,
        (Some(_), true) => Goal::LowestMetric,
    };
    match args.format {
        TextOrJson::Json => print(&json::trial(&placements, goal)?),
        TextOrJson::Text => print_text(&report::trial_text(&placements, goal)),
    }
}

fn placement(selector: &str, topology: &Topology) -> Result<TrialPlacement> {
    let cpus = child::granted(&machine::select_live(selector, topology)?)?;
    Ok(TrialPlacement { selector: selector.trim().to_owned(), cpus, runs: Vec::new() })
}

fn run_once(args: &Trial, cpus: &CpuSet, collector: &mut Collector, progress: &ProgressBar) -> Result<TrialRun> {
    let mut sum = DeltaSum::with(None, Arc::new(collector.sample()));
    let running = child::CapturedRun::start(&args.command, cpus)?;
    let (status, seconds) = loop {
        let ended = running.end.recv_timeout(READ_INTERVAL);
        sum = DeltaSum::with(Some(sum), Arc::new(collector.sample()));
        if !matches!(ended, Err(RecvTimeoutError::Timeout)) {
            break ended??;
        }
    };
    let output = running.output();
    let metric = args.metric.as_ref().map(|pattern| captured_figure(pattern, &String::from_utf8_lossy(&output)));
    if !status.success() || metric == Some(None) {
        progress.finish_and_clear();
        let line_end: &[u8] = if output.last().is_none_or(|&last| last == b'\n') { b"" } else { b"\n" };
        let _ = io::stderr().write_all(&[&output, line_end].concat());
        ensure!(status.success(), "the command failed with {status}");
        bail!(
            "--metric captured no number from the command's output; put the number in a group, as in 'tps = ([0-9.]+)'"
        );
    }
    let figures = Figures::from(sum);
    let machine = figures.usage(Part::Machine);
    Ok(TrialRun {
        seconds,
        metric: metric.flatten(),
        joules: metric::WATTS.read(machine).ok().map(|watts| watts.times(seconds)),
        mhz: metric::BUSY_MHZ.read(&figures.usage_of(cpus)).ok(),
        dram_bytes_per_s: metric::DRAM.read(machine).ok(),
    })
}
