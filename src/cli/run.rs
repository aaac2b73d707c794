//! `epyctop run`

use std::ffi::OsString;
use std::io;
use std::os::unix::process::CommandExt;
use std::process::{self, Command};

use anyhow::{Context, Result, ensure};

use super::flags::SelectorFlags;
use super::output::print_message;
use crate::collect;
use crate::ids::Tid;
use crate::sys::affinity;
use crate::sys::memory::{self, Policy};
use crate::sysfs::SysFs;

/// As `env` does it, so that epyctop's own failures can be told from the command's.
pub const FAILED: u8 = 125;
const NOT_EXECUTABLE: u8 = 126;
const NOT_FOUND: u8 = 127;

/// Start a command on the CPUs of a selector
#[derive(Debug, clap::Args)]
pub struct Run {
    #[command(flatten)]
    selection: SelectorFlags,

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
    let wanted = args.selection.resolve(&topology, Some(&SysFs::live()))?;
    let this_thread = Tid(process::id());
    let cpus = affinity::set(this_thread, &wanted).and_then(|()| affinity::get(this_thread));
    let cpus = cpus.with_context(|| format!("cannot run on CPU {wanted}; choose CPUs within this shell's cpuset"))?;
    if cpus != wanted {
        print_message(&format!("warning: the cpuset narrowed CPU {wanted} to {cpus}"));
    }
    if let Some(policy) = args.mem_policy {
        let nodes = topology.memory_nodes_for(&cpus);
        ensure!(!nodes.is_empty(), "/sys shows no NUMA node for CPU {cpus}; leave out --mem-policy");
        memory::set_policy(policy, &nodes)
            .with_context(|| format!("cannot set that policy on node {nodes}; see cpuset.mems"))?;
    }
    let (program, arguments) = args.command.split_first().context("give a command after --")?;
    let error = Command::new(program).args(arguments).exec();
    print_message(&format!("cannot run {}: {error}", program.display()));
    Ok(if error.kind() == io::ErrorKind::NotFound { NOT_FOUND } else { NOT_EXECUTABLE })
}
