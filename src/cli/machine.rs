//! Opens the machine that the flags name: this one, a sysroot or a recording.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, IsTerminal};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, ensure};
use indicatif::ProgressBar;

use super::flags::{CounterSourceArgs, SamplingFlags, SelectorFlags};
use super::output::print_message;
use crate::collect::process::ProcessFolder;
use crate::collect::{self, Collector, CounterChoice, CounterOptions, Request};
use crate::compare::RecordingSummary;
use crate::feed::ReplayTime;
use crate::ids::{CpuSet, Pid, ProcessId};
use crate::record::{OpenError, Recording};
use crate::sample::{Redactor, Sample};
use crate::sys::affinity;
use crate::sysfs::{CPU_DIR, SysFs};
use crate::topology::locality::DeviceCpus;
use crate::topology::{Topology, selector};

/// For a snapshot and for `check`.
pub const DEFAULT_INTERVALS: u32 = 3;
pub const NO_SAMPLE: &str = "the recording has no readable sample";
pub const NO_INTERVAL: &str = "it has only one readable sample, and figures need two; record for longer";

/// What `--sysroot`, `--replay` and `--at` select.
#[derive(PartialEq)]
pub enum Machine {
    Live,
    Sysroot(PathBuf),
    Recording { path: PathBuf, at: Option<ReplayTime> },
}

impl Machine {
    /// The one sample of another machine, with its files if it has any. `None` for this machine.
    pub fn stored_sample(&self) -> Result<Option<(Arc<Sample>, Option<SysFs>)>> {
        Ok(match self {
            Self::Live => None,
            Self::Recording { path, at } => Some((sample_at(&mut open_recording(path)?, *at)?.1, None)),
            Self::Sysroot(path) => {
                let (sample, files) = open_sysroot(path)?;
                sample.host.caveats.iter().for_each(|caveat| print_message(&format!("warning: {caveat}")));
                Some((Arc::new(sample), Some(files)))
            }
        })
    }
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
    let (clock, counters) = (counter_args.clock, counter_args.counters.unwrap_or(default_counters));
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

/// The file of `--replay`.
pub fn open_recording(path: &Path) -> Result<Recording> {
    open_input(path).and_then(|file| Ok(Recording::open(file)?)).with_context(|| format!("--replay {}", path.display()))
}

/// A file, or standard input for `-`.
pub fn open_input(path: &Path) -> Result<File> {
    if path.as_os_str() != "-" {
        return Ok(File::open(path).map_err(OpenError::from)?);
    }
    ensure!(!io::stdin().is_terminal(), "standard input is a terminal; pipe a recording in, or name it");
    Ok(io::stdin().as_fd().try_clone_to_owned()?.into())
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

/// The number of the sample at the time of `--at`.
pub fn find_time(recording: &Recording, at: ReplayTime) -> Result<u32> {
    at.find_in(recording, &recording.options().zone()).map_err(anyhow::Error::msg).context("--at")
}

/// The sample of `--at`, or else the last, and its number.
pub fn sample_at(recording: &mut Recording, at: Option<ReplayTime>) -> Result<(u32, Arc<Sample>)> {
    let wanted = at.map_or(Ok(u32::MAX), |at| find_time(recording, at))?;
    recording.read_near(recording.with_a_rate(wanted)).context(NO_SAMPLE)
}

/// The readable samples of the `intervals` intervals that end at sample `end`.
pub fn samples_up_to(recording: &mut Recording, end: u32, intervals: u32) -> impl Iterator<Item = Arc<Sample>> {
    recording
        .last_up_to(end, (intervals as usize).saturating_add(1))
        .into_iter()
        .filter_map(|sequence| recording.read(sequence))
}

pub fn find_recorded(pid: Pid, sample: &Sample) -> Result<ProcessId> {
    let process = sample.process(pid).map(|process| process.id);
    process.with_context(|| format!("the recording has no process {pid} at that point; --at chooses another"))
}

pub fn warn_of_losses(path: &Path, losses: Option<String>) {
    if let Some(losses) = losses {
        print_message(&format!("warning: {} is incomplete: {losses}", path.display()));
    }
}
