//! `epyctop pin`

use anyhow::{Context, Result, ensure};

use super::flags::{PlacementFlags, SelectorFlags, TextOrJson};
use super::output::{DRY_RUN, print_report, with_control};
use super::values::PinTarget;
use super::{undo, values};
use crate::change::{self, OptionStyle, PinPlan, PinRequest, Writer};
use crate::collect::process::ProcessFolder;
use crate::collect::workload::cgroup_paths;
use crate::collect::{self, Collector, DataKind};
use crate::feed;
use crate::ids::Tid;
use crate::report::json;
use crate::report::pin::{plan_text, report_text};
use crate::sysfs::SysFs;
use crate::topology::{Grouping, Topology};

/// Pin processes or a workload to the CPUs of a selector, move their pages there, or undo a pin
#[derive(Debug, clap::Args)]
pub struct Pin {
    /// PID[,PID]..., unit:NAME, container:ID, pod:UID, job:ID, mpi:PID, guest:NAME, cgroup:PATH, name:COMMAND, or a name
    #[arg(value_parser = values::target)]
    target: PinTarget,
    /// The CPUs, such as ccd:3, node:1 or 0-7
    #[arg(required_unless_present = "undo")]
    selector: Option<String>,

    /// Only one thread of each core
    #[arg(long)]
    no_smt: bool,

    /// Pin their descendants too
    #[arg(long)]
    children: bool,

    /// Pin only this thread
    #[arg(long, value_parser = values::count, conflicts_with = "children")]
    tid: Option<u32>,

    /// Then move their own pages to the nodes of those CPUs
    #[arg(long)]
    migrate: bool,

    /// Move whole segments of shared memory too, which other processes may map
    #[arg(long, requires = "migrate")]
    shared: bool,

    /// Give each busy thread a core of its own, one CCX after another
    #[arg(long)]
    spread: bool,

    /// Give each process or rank one socket, node, ccd, ccx, core or cpu of those CPUs
    #[arg(long, value_name = "LEVEL", conflicts_with_all = ["spread", "tid"])]
    per: Option<Grouping>,
    /// Set the systemd unit's AllowedCPUs too, so that the pin outlasts a restart
    #[arg(long, conflicts_with = "tid")]
    persist: bool,
    /// Set its AllowedMemoryNodes too; a strict binding can end in an OOM kill
    #[arg(long, requires = "persist")]
    bind_memory: bool,
    /// Show the plan and its warnings, and change nothing
    #[arg(long)]
    dry_run: bool,

    /// Allow pid 1, kernel threads and the root slice
    #[arg(long)]
    force: bool,

    /// Give each thread the mask that it had before the latest pin; pages stay where they are
    #[arg(long, conflicts_with_all = ["selector", "no_smt", "tid", "migrate", "spread", "per", "persist", "dry_run"])]
    undo: bool,

    #[command(flatten)]
    placement_flags: PlacementFlags,

    /// Output format
    #[arg(long, ignore_case = true, default_value = "text")]
    format: TextOrJson,
}

pub fn run(args: &Pin, writer: &Writer) -> Result<u8> {
    let Some(selector) = args.selector.clone() else {
        return match &args.target {
            PinTarget::Pids(pids) => undo::processes(pids.clone(), args.children, args.format, writer),
            PinTarget::Workload(name) => {
                undo::workload(&find_processes(args, collect::live_topology())?.0, name, args.format, writer)
            }
        };
    };
    let topology = collect::live_topology();
    let is_number = selector.parse::<u32>().is_ok() && !matches!(args.target, PinTarget::Pids(_));
    let cpus =
        SelectorFlags { selector, no_smt: args.no_smt }.resolve_live(&topology).map_err(|error| match is_number {
            true => anyhow::anyhow!("{error:#}; a pid comes before the selector"),
            false => error,
        })?;
    let (found, collector) = find_processes(args, topology)?;
    ensure!(args.tid.is_none() || found.processes.len() == 1, "--tid names a thread of one process; give one pid");
    let Pin { children, spread, per, persist, bind_memory, migrate, shared, force, dry_run, .. } = *args;
    let thread = args.tid.map(Tid);
    let request =
        PinRequest { thread, cpus, children, spread, per, persist, bind_memory, migrate, shared, force, ..found };
    let figures = feed::inspect(collector, &request.processes, children);
    let plan = PinPlan::make(&request, &figures);
    let warnings = plan.warnings(&figures, OptionStyle::Flags);
    let report = if dry_run {
        change::predict(&plan)?
    } else {
        with_control(|control| writer.pin(&plan, figures.topology(), control))?.context("nothing was changed")?
    };
    let text = if args.format == TextOrJson::Json {
        json::pin(&plan, &warnings, &report, dry_run)?
    } else {
        let undo = match &args.target {
            PinTarget::Pids(_) => format!("pin {} --undo", request.pid_list()),
            PinTarget::Workload(_) => "undo".to_owned(),
        };
        let result = match dry_run {
            true if report.is_complete() && !persist => format!("{DRY_RUN}\n"),
            true => format!("The result would be:\n{}{DRY_RUN}\n", report_text(&report)),
            false if report.changed_anything() => {
                format!("{}\nTo undo: epyctop {undo}\n", report_text(&report))
            }
            false => report_text(&report),
        };
        format!("{}\n{result}", plan_text(&plan, &warnings, figures.topology()))
    };
    let status = print_report(&text, args.format, &report);
    let verb = if dry_run { "would be" } else { "was" };
    ensure!(report.changed_anything(), "nothing {verb} changed: {}", report.summary());
    Ok(status)
}

/// A request with only its processes filled in, and the collector that has found them.
fn find_processes(args: &Pin, topology: Topology) -> Result<(PinRequest, Collector)> {
    let mut collector = Collector::without_counters(topology)?;
    collector.placement = args.placement_flags.placement;
    let request = match &args.target {
        PinTarget::Pids(pids) => {
            let processes = pids.iter().map(|&pid| Ok(ProcessFolder::find(pid)?.id())).collect::<Result<_>>()?;
            // Ranks are dealt in their order.
            collector.request.kinds.extend(args.per.map(|_| DataKind::Workloads));
            PinRequest { processes, ..PinRequest::default() }
        }
        PinTarget::Workload(name) => {
            change::find_target(name, &feed::workloads_now(&mut collector), &|pid| cgroup_paths(&SysFs::live(), pid))?
        }
    };
    Ok((request, collector))
}
