//! Opens the machine that the flags name: this one, a sysroot or a recording.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, IsTerminal};
use std::os::fd::AsFd;
use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};

use super::args::{Args, Sampling};
use crate::collect::process::ProcessFolder;
use crate::collect::{self, Collector};
use crate::ids::{CpuSet, Pid, ProcessId};
use crate::record::Tape;
use crate::sample::Sample;
use crate::source::{CPU_DIR, Source};
use crate::topology::{Topology, selector};

pub fn open_sysroot(path: &Path) -> Result<Sample> {
    let open = || {
        let sample = collect::sysroot_sample(&Source::sysroot(path)?);
        let has_topology = sample.topology.inventory().cpus.iter().any(|facts| facts.package.is_some());
        ensure!(has_topology, "it has no {CPU_DIR}/cpuN/topology; capture the machine with hwloc-gather-topology");
        Ok(sample)
    };
    open().with_context(|| format!("--sysroot {}", path.display()))
}

pub fn open_collector(sampling: &Sampling) -> Result<Collector> {
    let topology = collect::live_topology();
    let skipped = match sampling.skip_cpus.as_deref() {
        None => topology.inventory().nohz_full.clone(),
        Some(none) if none.trim().eq_ignore_ascii_case("none") => CpuSet::default(),
        Some(selector) => select(selector, &topology).context("--skip-cpus")?,
    };
    Collector::open(topology, sampling.clock, skipped)
        .map_err(|obstacle| anyhow!("that --clock is out of reach: {obstacle}; --clock auto takes what works"))
}

/// The online CPUs that a selector names.
pub fn select(selector: &str, topology: &Topology) -> Result<CpuSet> {
    let cpus =
        selector::select(selector, topology).with_context(|| format!("'{}'", crate::text::shorten(selector, 60)))?;
    if let Some(warning) = topology.numbering_warning() {
        super::tell(&format!("warning: {warning}"));
    }
    Ok(cpus)
}

/// The processes of `--pid`, each of which must exist.
pub fn find_pids(sampling: &Sampling) -> Result<BTreeSet<Pid>> {
    sampling.pid.iter().map(|&pid| Ok(ProcessFolder::find(pid)?.id().pid)).collect()
}

pub fn ensure_live(args: &Args, command: &str) -> Result<()> {
    ensure!(
        args.sysroot.is_none() && args.replay.is_none(),
        "{command} works on this machine only; leave out --sysroot and --replay"
    );
    Ok(())
}

pub fn open_recording(path: &Path) -> Result<Tape> {
    let is_stdin = path.as_os_str() == "-";
    ensure!(
        !(is_stdin && io::stdin().is_terminal()),
        "--replay -: standard input is a terminal; pipe a recording in, or name it"
    );
    let file = if is_stdin { io::stdin().as_fd().try_clone_to_owned().map(File::from) } else { File::open(path) };
    file.map_err(From::from).and_then(Tape::open).with_context(|| format!("--replay {}", path.display()))
}

pub fn find_recorded(pid: Pid, sample: &Sample) -> Result<ProcessId> {
    let process = sample.process(pid).map(|process| process.id);
    process.with_context(|| format!("the recording has no process {pid} at that point; --at chooses another"))
}

pub fn tell_losses(path: &Path, losses: Option<String>) {
    if let Some(losses) = losses {
        super::tell(&format!("warning: {} is damaged: {losses}; the rest is whole", path.display()));
    }
}
