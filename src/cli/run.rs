//! `epyctop run`

use std::env;
use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use super::child;
use super::flags::SelectorFlags;
use super::output::print_message;
use crate::change::part_for;
use crate::collect;
use crate::collect::workload::rank::{Environment, LocalRank};
use crate::ids::CpuSet;
use crate::report::{self, CpuNotation};
use crate::sys::memory::{self, Policy};
use crate::topology::{Grouping, Level, Topology};

/// As `env` does it, so that epyctop's own failures can be told from the command's.
pub const FAILED: u8 = 125;

/// Start a command on the CPUs of a selector
#[derive(Debug, clap::Args)]
pub struct Run {
    #[command(flatten)]
    selection: SelectorFlags,

    /// One OpenMP place for each socket, node, ccd, ccx, core or cpu; under mpirun or srun, one such part for each rank
    #[arg(long, value_name = "LEVEL")]
    per: Option<Grouping>,
    /// Its memory policy, over the nodes of those CPUs [default: inherited]
    #[arg(long, value_name = "POLICY", ignore_case = true)]
    mem_policy: Option<Policy>,

    /// The command and its arguments, after --
    #[arg(required = true, trailing_var_arg = true, value_hint = clap::ValueHint::CommandWithArguments)]
    command: Vec<OsString>,
}

/// Returns only if the command could not be started.
pub fn run(args: &Run) -> Result<u8> {
    let topology = collect::live_topology();
    let cpus = child::bind(&args.selection.resolve_live(&topology)?)?;
    let (cpus, variables) = match args.per {
        Some(per) => divide(&cpus, per, &topology)?,
        None => (cpus, Vec::new()),
    };
    if let Some(policy) = args.mem_policy {
        let nodes = topology.memory_nodes_for(&cpus);
        ensure!(!nodes.is_empty(), "/sys shows no NUMA node for CPU {cpus}; leave out --mem-policy");
        memory::set_policy(policy, &nodes)
            .with_context(|| format!("cannot set that policy on node {nodes}; see cpuset.mems"))?;
    }
    let (program, arguments) = args.command.split_first().context("give a command after --")?;
    let error = Command::new(program)
        .args(arguments)
        .envs(variables.into_iter().filter(|(name, _)| env::var_os(name).is_none()))
        .exec();
    Ok(child::report_start_failure(program, &error))
}

/// The command's CPUs, and OpenMP's variables for them. A rank is bound to its own part, with a thread on each core.
fn divide(cpus: &CpuSet, per: Grouping, topology: &Topology) -> Result<(CpuSet, Vec<(&'static str, String)>)> {
    let split = |cpus: &CpuSet, per| topology.split(cpus, per);
    let parts = split(cpus, per)?;
    let environment = Environment(|name: &str| env::var(name).ok());
    let (own, places, binding) = match environment.local_rank() {
        None => (cpus.clone(), parts, "spread"),
        Some(LocalRank { index, count }) => {
            let part = count
                .map_or_else(|| parts.get(index.checked_rem(parts.len())?), |count| part_for(index, count, &parts));
            let part = part.context("the selector has no part for this rank")?;
            let sharers_below =
                |end, count| (0..end).filter(|&other| part_for(other, count, &parts) == Some(part)).count();
            let sharers = count.map_or(1, |count| sharers_below(count, count));
            if sharers > 1 {
                let cure = count
                    .filter(|_| environment.is_slurm_task())
                    .and_then(|ranks| srun_flag(ranks, cpus, per, topology));
                let cure = cure.map(|flag| format!("; for one each, give srun {flag}")).unwrap_or_default();
                print_message(&format!("warning: {sharers} ranks share the {} of CPU {part}{cure}", per.noun()));
            }
            let own = child::bind(part)?;
            let cores = split(&own, Grouping::Level(Level::Core)).unwrap_or_else(|_| vec![own.clone()]);
            // Ranks that share a part divide its cores.
            let position = count.map_or(0, |count| sharers_below(index, count));
            let share = cores.chunks((cores.len() / sharers).max(1)).cycle().nth(position).unwrap_or_default().to_vec();
            (own, share, "close")
        }
    };
    let list = report::cpus(&places, CpuNotation::Omp, cpus).trim_end().to_owned();
    let threads = places.len().to_string();
    Ok((own, vec![("OMP_PLACES", list), ("OMP_PROC_BIND", binding.to_owned()), ("OMP_NUM_THREADS", threads)]))
}

/// A step gets one CPU for each task unless it asks for more. None if more CPUs would not help.
fn srun_flag(ranks: usize, cpus: &CpuSet, per: Grouping, topology: &Topology) -> Option<String> {
    let parts = topology.split(topology.online(), per).ok()?;
    let size = parts.iter().map(CpuSet::len).max()?;
    (ranks <= parts.len() && cpus.len() < ranks * size).then(|| format!("--cpus-per-task={size}"))
}
