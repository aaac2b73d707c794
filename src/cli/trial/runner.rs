//! Runs the command once, and measures it.

use std::sync::mpsc::RecvTimeoutError;

use anyhow::{Result, anyhow, bail, ensure};
use indicatif::ProgressBar;

use super::flags::Trial;
use super::plan::PlannedCandidate;
use crate::change::PinRequest;
use crate::cli::child::{CapturedRun, RepeatedInput};
use crate::cli::child_signals::{POLL_INTERVAL, SignalGuard};
use crate::cli::flags::CounterSourceArgs;
use crate::cli::machine;
use crate::collect::{Collector, CounterChoice, DataKind};
use crate::compare::{PrintedMetric, TrialRun};
use crate::feed::RunWatch;

pub struct Runner<'a> {
    args: &'a Trial,
    collector: Collector,
    input: RepeatedInput,
    signals: &'a SignalGuard,
    /// The output of a run that has failed. A blocked terminal must not keep the host from being put back first.
    pub failed_output: Vec<u8>,
}

impl<'a> Runner<'a> {
    pub fn new(args: &'a Trial, has_target: bool, input: RepeatedInput, signals: &'a SignalGuard) -> Result<Self> {
        let mut collector = machine::open_collector(&CounterSourceArgs::default(), CounterChoice::Uncore)?;
        collector.request.kinds.insert(DataKind::Traffic);
        if has_target {
            collector.request.kinds.extend([DataKind::Guests, DataKind::Workloads]);
        }
        collector.warm_up();
        Ok(Self { args, collector, input, signals, failed_output: Vec::new() })
    }

    pub fn run(
        &mut self,
        candidate: &PlannedCandidate<'_>,
        target: Option<&PinRequest>,
        is_warmup: bool,
        progress: &ProgressBar,
    ) -> Result<(TrialRun, Option<PrintedMetric>)> {
        let Self { args, collector, input, signals, failed_output } = self;
        let (status, run, output) = signals.during(|| {
            let mut watch = RunWatch::start(collector, target, is_warmup);
            let running = CapturedRun::start(&args.command, &candidate.launch, input)?;
            loop {
                match running.end.recv_timeout(POLL_INTERVAL) {
                    _ if signals.has_signal() => {
                        progress.finish_and_clear();
                        bail!("it was interrupted");
                    }
                    Err(RecvTimeoutError::Timeout) => watch.read_if_due(),
                    ended => {
                        let (status, seconds) = ended??;
                        let run = TrialRun { seconds, metric: None, figures: watch.finish(&candidate.cpus, seconds) };
                        return Ok((status, run, running.output()));
                    }
                }
            }
        })?;
        input.rewind()?;
        let found = args.metric.as_ref().map(|pattern| PrintedMetric::find(pattern, &String::from_utf8_lossy(&output)));
        if !status.success() || matches!(found, Some(Err(_))) {
            progress.finish_and_clear();
            let line_end: &[u8] = if output.last().is_none_or(|&last| last == b'\n') { b"" } else { b"\n" };
            *failed_output = [&output, line_end].concat();
            ensure!(status.success(), "the command failed with {status}");
        }
        Ok((run, found.transpose().map_err(|error| anyhow!("--metric {error}"))?))
    }
}
