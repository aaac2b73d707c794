//! Opens the machine that the flags name: this one, a sysroot, or a recording or the history.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use indicatif::ProgressBar;

use super::flags::{CounterSourceArgs, SamplingFlags, SelectorFlags, TimeFlags};
use super::output::{print_message, reading_progress};
use super::replay::{NO_INTERVAL, Replay};
use crate::collect::process::ProcessFolder;
use crate::collect::{self, Collector, CounterChoice, CounterOptions, Request};
use crate::compare::RecordingSummary;
use crate::feed::{ReplayTime, steps_of};
use crate::history;
use crate::ids::{CpuSet, Pid, ProcessId};
use crate::model::PeakDemands;
use crate::record::Recording;
use crate::sample::{Redactor, Sample};
use crate::sys::affinity;
use crate::sysfs::{CPU_DIR, SysFs};
use crate::topology::locality::DeviceCpus;
use crate::topology::{Topology, selector};

/// A week has a host's busiest day in it.
const PEAK_SPAN: Duration = Duration::from_hours(7 * 24);

/// What `--sysroot`, `--replay` and the flags for times select.
#[derive(Clone, PartialEq)]
pub enum Machine {
    Live,
    Sysroot(PathBuf),
    Recording(Replay),
}

impl Machine {
    /// The one sample of another machine, with its files if it has any. `None` for this machine.
    pub fn stored_sample(&self) -> Result<Option<(Arc<Sample>, Option<SysFs>)>> {
        Ok(match self {
            Self::Live => None,
            Self::Recording(replay) => Some((replay.last_sample(&mut replay.open()?)?.1, None)),
            Self::Sysroot(path) => {
                let (sample, files) = open_sysroot(path)?;
                sample.host.caveats.iter().for_each(|caveat| print_message(&format!("warning: {caveat}")));
                Some((Arc::new(sample), Some(files)))
            }
        })
    }

    /// The samples of a recording's span in steps, or else of so many intervals up to its moment. None for other machines.
    pub fn recorded_samples(
        &self,
        intervals: Option<u32>,
    ) -> Result<Option<impl Iterator<Item = Arc<Sample>> + use<>>> {
        let Self::Recording(replay) = self else { return Ok(None) };
        let (replay, mut recording) = (replay.clone(), replay.open()?);
        let sequences = replay.chosen(&mut recording, intervals)?;
        let steps = steps_of(&recording, &sequences);
        let mut steps = reading_progress(steps.len())?.wrap_iter(steps.into_iter());
        let next = move || {
            let sample = steps.find_map(|step| recording.read(step));
            if sample.is_none() {
                replay.warn_of_losses(&recording);
            }
            sample
        };
        Ok(Some(std::iter::from_fn(next).fuse()))
    }

    /// For a command that takes a recording as its argument too.
    pub fn replay_with(&self, command: &str, file: Option<&Path>) -> Result<Replay> {
        let replay = match self {
            Self::Live => Some(Replay { path: None, times: TimeFlags::default() }),
            Self::Recording(replay) if replay.path.is_none() || file.is_none() => Some(replay.clone()),
            Self::Recording(_) | Self::Sysroot(_) => None,
        };
        let replay = replay
            .with_context(|| format!("{command} takes its files as arguments; leave out --sysroot and --replay"))?;
        Ok(Replay { path: file.map(Path::to_owned).or(replay.path), ..replay })
    }
}

/// The peaks of demand in a recording's span, or else in the week up to its moment. For this machine they are from the
/// last week of its history, and None without one.
pub fn recorded_peaks(machine: &Machine, shows_progress: bool) -> Result<Option<PeakDemands>> {
    let (mut recording, sequences) = match machine {
        Machine::Sysroot(_) => return Ok(None),
        Machine::Live => {
            let times = TimeFlags { since: Some(ReplayTime::Ago(PEAK_SPAN)), ..TimeFlags::default() };
            let replay = Replay { path: None, times };
            let Ok(mut recording) = replay.open() else { return Ok(None) };
            let Ok(sequences) = replay.span(&mut recording) else { return Ok(None) };
            (recording, sequences)
        }
        Machine::Recording(replay) => {
            let mut recording = replay.open()?;
            let ((end, _), mut sequences) = (replay.last_sample(&mut recording)?, replay.span(&mut recording)?);
            if !replay.times.has_span() {
                let ms_of = |sequence| recording.header(sequence).map_or(0, |header| header.monotonic_ms);
                let start_ms = ms_of(end).saturating_sub(PEAK_SPAN.as_millis() as u64);
                sequences.retain(|&sequence| sequence <= end && ms_of(sequence) >= start_ms);
            }
            (recording, sequences)
        }
    };
    let progress = if shows_progress { reading_progress(sequences.len())? } else { ProgressBar::hidden() };
    Ok(Some(history::peaks_of(&mut recording, &sequences, |done| progress.set_position(done as u64))))
}

pub fn open_sysroot(path: &Path) -> Result<(Sample, SysFs)> {
    read_sysroot(path).with_context(|| format!("--sysroot {}", path.display()))
}

/// The same, with an error that does not name the path.
pub fn read_sysroot(path: &Path) -> Result<(Sample, SysFs)> {
    let source = SysFs::sysroot(path)?;
    let sample = collect::sysroot_sample(&source)?;
    ensure!(
        sample.topology.is_revealed(),
        "it has no {CPU_DIR}/cpuN/topology; capture the machine with hwloc-gather-topology"
    );
    Ok((sample, source))
}

impl SamplingFlags {
    pub fn open_collector(&self, default_counters: CounterChoice) -> Result<Collector> {
        let mut collector = open_collector(&self.counter_args, default_counters)?;
        collector.placement = self.placement_flags.placement;
        collector.request = Request::default().with_commands(self.commands);
        Ok(collector)
    }

    /// The processes of `--pid`, each of which must exist.
    pub fn find_pids(&self) -> Result<BTreeSet<Pid>> {
        self.pids().map(|pid| Ok(ProcessFolder::find(pid)?.id().pid)).collect()
    }
}

pub fn open_collector(counter_args: &CounterSourceArgs, default_counters: CounterChoice) -> Result<Collector> {
    let topology = collect::live_topology();
    let skipped = match counter_args.skip_cpus.as_deref() {
        None => topology.inventory().nohz_full.clone(),
        Some(none) if none.trim().eq_ignore_ascii_case("none") => CpuSet::default(),
        Some(selector) => select_live(selector, &topology).context("--skip-cpus")?,
    };
    avoid_cpus(&skipped);
    let clock = counter_args.clock;
    let counters = counter_args.counters.unwrap_or(default_counters);
    let options = CounterOptions { clock, counters, skipped, ..CounterOptions::default() };
    Collector::open(topology, options, Request::default())
        .map_err(|error| anyhow!("cannot use --clock {clock}: {error}; --clock auto finds a source that works"))
}

/// Running on a CPU disturbs it too. Threads that are started later inherit the mask.
fn avoid_cpus(skipped: &CpuSet) {
    let thread = affinity::this_thread();
    if let Ok(allowed) = affinity::get(thread)
        && allowed.intersects(skipped)
    {
        // The kernel refuses an empty mask, and then there is nowhere else to run.
        let _ = affinity::set(thread, &(&allowed - skipped));
    }
}

impl SelectorFlags {
    pub fn resolve(&self, topology: &Topology, files: Option<&SysFs>, devices: &DeviceCpus<'_>) -> Result<CpuSet> {
        let cpus = select(&self.selector, topology, files, devices)?;
        Ok(if self.no_smt { topology.without_smt(&cpus) } else { cpus })
    }

    pub fn resolve_live(&self, topology: &Topology) -> Result<CpuSet> {
        self.resolve(topology, Some(&SysFs::live()), &DeviceCpus::new())
    }
}

pub fn select_live(selector: &str, topology: &Topology) -> Result<CpuSet> {
    select(selector, topology, Some(&SysFs::live()), &DeviceCpus::new())
}

/// The online CPUs that a selector names.
pub fn select(selector: &str, topology: &Topology, files: Option<&SysFs>, devices: &DeviceCpus<'_>) -> Result<CpuSet> {
    let cpus = selector::select(selector, topology, files, devices)
        .with_context(|| format!("'{}'", crate::text::shorten(selector, 60)))?;
    if let Some(warning) = topology.numbering_warning() {
        print_message(&format!("warning: {warning}"));
    }
    Ok(cpus)
}

/// Summarizes the span that these samples cover, in steps.
pub fn summarize(
    recording: &mut Recording,
    steps: &[u32],
    blocks: usize,
    mut redactor: Option<Redactor>,
    progress: &ProgressBar,
) -> Result<RecordingSummary> {
    let samples = steps.iter().inspect(|_| progress.inc(1)).filter_map(|&step| recording.read(step));
    let samples = samples.map(|sample| Redactor::apply(redactor.as_mut(), sample));
    let summary = RecordingSummary::of(samples, steps.len().saturating_sub(1), blocks);
    summary.filter(|summary| summary.seconds() > 0.0).context(NO_INTERVAL)
}

pub fn find_recorded(pid: Pid, sample: &Sample) -> Result<ProcessId> {
    let process = sample.process(pid).map(|process| process.id);
    process.with_context(|| format!("the recording has no process {pid} at that point; --at chooses another"))
}
