//! Opens the machine that the flags name: this one, or a sysroot.

use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};

use super::args::Sampling;
use crate::collect::process::ProcessFolder;
use crate::collect::{self, Collector};
use crate::ids::{CpuSet, ProcessId};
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

pub fn find_processes(sampling: &Sampling) -> Result<Vec<ProcessId>> {
    sampling.pid.iter().map(|&pid| Ok(ProcessFolder::find(pid)?.id())).collect()
}
