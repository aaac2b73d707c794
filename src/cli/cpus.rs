//! `epyctop cpus`

use std::sync::Arc;

use anyhow::{Result, ensure};

use super::flags::SelectorFlags;
use super::machine::Machine;
use super::output::print;
use super::values;
use crate::ids::CpuSet;
use crate::report::{self, CpuNotation};
use crate::sample::System;
use crate::sysfs::SysFs;
use crate::topology::{Grouping, Level};

/// Print the CPUs of a selector, for taskset, OpenMP or an interrupt
#[derive(Debug, clap::Args)]
pub struct Cpus {
    #[command(flatten)]
    selection: SelectorFlags,

    /// Group them by socket, node, ccd, ccx, core or cpu: a line or an OpenMP place for each
    #[arg(long, value_name = "LEVEL")]
    per: Option<Grouping>,

    /// Take only N CPUs (from each group with --per), cores before SMT siblings, and print them as one set
    #[arg(long, value_name = "N", value_parser = values::count)]
    take: Option<u32>,

    /// mask is taskset's form, kernel-mask that of smp_affinity, and omp that of OMP_PLACES
    #[arg(long, ignore_case = true, default_value = "list")]
    format: CpuNotation,
}

pub fn run(cpus: &Cpus, machine: &Machine) -> Result<()> {
    let (topology, system, files) = match machine.stored_sample()? {
        Some((sample, files)) => (Arc::clone(&sample.topology), sample.system.clone(), files),
        None => (crate::collect::live_topology().into(), System::default(), Some(SysFs::live())),
    };
    let selected = cpus.selection.resolve(&topology, files.as_ref(), &system.device_cpus())?;
    let groups = |cpus: &CpuSet, per| topology.split(cpus, per);
    let mut sets = cpus.per.map_or_else(|| Ok(vec![selected.clone()]), |per| groups(&selected, per))?;
    if let Some(take) = cpus.take.map(|take| take as usize) {
        for set in &mut sets {
            ensure!(
                set.len() >= take,
                "--take {take}: {set} has only {}; take fewer",
                crate::text::count(set.len(), "CPU")
            );
            *set = topology.cores_first(set).into_iter().take(take).collect();
        }
    }
    let sets = match (cpus.format, cpus.per, cpus.take) {
        // As with OMP_PLACES=cores. One place for all would bind nothing.
        (CpuNotation::Omp, None, _) => groups(&CpuSet::union_of(&sets), Grouping::Level(Level::Core))?,
        (CpuNotation::Omp, ..) | (.., None) => sets,
        (.., Some(_)) => vec![CpuSet::union_of(&sets)],
    };
    print(&report::cpus(&sets, cpus.format, &topology.inventory().present))
}
