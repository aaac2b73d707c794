//! `epyctop pin`

use std::sync::Arc;

use anyhow::{Result, ensure};

use super::flags::{PlacementFlags, SelectorFlags, TextOrJson};
use super::output::{DRY_RUN, not_changed, print_report, with_control};
use super::values::PinTarget;
use super::{undo, values};
use crate::change::{self, ChangeError, OptionStyle, PinPlan, PinRequest, PlannedChange, Writer};
use crate::collect::process::ProcessFolder;
use crate::collect::{self, Collector, DataKind};
use crate::feed;
use crate::ids::{CpuSet, Tid};
use crate::report::json;
use crate::report::pin::{plan_text, report_text};
use crate::topology::{Grouping, Topology};

/// Pin processes or a workload to the CPUs of a selector, move their pages there, or undo a pin
#[derive(Debug, clap::Args)]
pub struct Pin {
    /// PID[,PID]..., unit:NAME, container:ID, pod:UID, job:ID, mpi:PID, guest:NAME, cgroup:PATH, name:COMMAND, or a name
    #[arg(value_parser = values::target)]
    target: PinTarget,
    /// The CPUs, such as ccd:3, node:1 or 0-7
    #[arg(required_unless_present_any = ["undo", "migrate"])]
    selector: Option<String>,

    /// Only one thread of each core
    #[arg(long, requires = "selector")]
    no_smt: bool,

    /// Pin their descendants too
    #[arg(long)]
    children: bool,

    /// Pin only this thread
    #[arg(long, value_parser = values::count, conflicts_with = "children", requires = "selector")]
    tid: Option<u32>,

    /// Then move their own pages to the nodes of those CPUs; without SELECTOR, to where they run, and keep the masks
    #[arg(long)]
    migrate: bool,

    /// Move whole segments of shared memory too, which other processes may map
    #[arg(long, requires = "migrate")]
    shared: bool,

    /// Give each busy thread a core of its own, one CCX after another
    #[arg(long, requires = "selector")]
    spread: bool,

    /// Give each process or rank one socket, node, ccd, ccx, core or cpu of those CPUs
    #[arg(long, value_name = "LEVEL", conflicts_with_all = ["spread", "tid"], requires = "selector")]
    per: Option<Grouping>,
    /// Set the systemd unit's AllowedCPUs too, so that the pin outlasts a restart
    #[arg(long, conflicts_with = "tid", requires = "selector")]
    persist: bool,
    /// Set its AllowedMemoryNodes too; a strict binding can end in an OOM kill
    #[arg(long, requires = "persist")]
    bind_memory: bool,
    /// Keep all other workloads off those CPUs too, with a cpuset partition
    #[arg(long, conflicts_with_all = ["tid", "children"], requires = "selector")]
    exclusive: bool,
    /// Show the plan and its warnings, and change nothing
    #[arg(long)]
    dry_run: bool,

    /// Allow pid 1, kernel threads and the root slice
    #[arg(long)]
    force: bool,

    /// The same as epyctop undo TARGET: give each thread the mask that it had before the latest pin
    #[arg(long, conflicts_with_all = ["selector", "no_smt", "tid", "migrate", "spread", "per", "persist", "exclusive", "dry_run"])]
    undo: bool,

    #[command(flatten)]
    placement_flags: PlacementFlags,

    /// Output format
    #[arg(long, ignore_case = true, default_value = "text")]
    format: TextOrJson,
}

pub fn run(args: &Pin, writer: &Writer) -> Result<u8> {
    if args.undo {
        return undo::of_target(&args.target, args.children, args.format, writer);
    }
    let topology = collect::live_topology();
    let cpus = chosen_cpus(args, &topology)?;
    let (found, collector) = find_processes(args, topology)?;
    ensure!(args.tid.is_none() || found.processes.len() == 1, "--tid names a thread of one process; give one pid");
    let Pin { children, spread, per, persist, exclusive, bind_memory, migrate, shared, force, dry_run, .. } = *args;
    let thread = args.tid.map(Tid);
    let pages_only = args.selector.is_none();
    let request = PinRequest {
        thread,
        cpus,
        children,
        spread,
        per,
        persist,
        exclusive,
        bind_memory,
        migrate,
        pages_only,
        shared,
        force,
        ..found
    };
    let figures = feed::inspect(collector, &request.processes, children);
    let plan = Arc::new(PinPlan::make(&request, &figures));
    let warnings = plan.warnings(&figures, OptionStyle::Flags);
    let change = [PlannedChange::Pin(plan.clone(), figures.sample.topology.clone())];
    let report = if dry_run {
        writer.preview(&change)?.pop().unwrap_or_default()
    } else {
        match with_control(|control| writer.apply("pin", &change, control))? {
            Ok(mut reports) => reports.pop().unwrap_or_default(),
            // The report tells what each thread has answered.
            Err(ChangeError::Failed(_, report)) if !report.processes.is_empty() => *report,
            Err(error) => return Err(not_changed(error)),
        }
    };
    let text = if args.format == TextOrJson::Json {
        json::pin(&plan, &warnings, &report, dry_run)?
    } else {
        let is_by_pid = matches!(args.target, PinTarget::Pids(_)) && !pages_only;
        let last_line = match report.id {
            _ if dry_run => format!("{DRY_RUN}\n"),
            Some(_) if pages_only => String::new(),
            Some(_) if is_by_pid => format!("\nTo undo: epyctop pin {} --undo\n", request.pid_list()),
            Some(id) => format!("\nTo undo: epyctop undo {id}\n"),
            None if report.is_complete() => "Nothing was changed: it is placed like this already.\n".to_owned(),
            None => String::new(),
        };
        let result = match dry_run {
            true if report.is_complete() && !persist && !exclusive => String::new(),
            true => format!("The result would be:\n{}", report_text(&report)),
            false => report_text(&report),
        };
        format!("{}\n{result}{last_line}", plan_text(&plan, &warnings, figures.topology()))
    };
    let status = print_report(&text, args.format, &report);
    let verb = if dry_run { "would be" } else { "was" };
    ensure!(report.has_any_mask(), "nothing {verb} changed: {}", report.summary());
    Ok(status)
}

fn chosen_cpus(args: &Pin, topology: &Topology) -> Result<CpuSet> {
    let Some(selector) = args.selector.clone() else { return Ok(CpuSet::default()) };
    let may_be_pid = selector.parse::<u32>().is_ok() && !matches!(args.target, PinTarget::Pids(_));
    SelectorFlags { selector, no_smt: args.no_smt }
        .resolve_live(topology)
        .map_err(|error| if may_be_pid { anyhow::anyhow!("{error:#}; a pid comes before the selector") } else { error })
}

/// The target, and the collector that has found it.
fn find_processes(args: &Pin, topology: Topology) -> Result<(PinRequest, Collector)> {
    let mut collector = Collector::without_counters(topology)?;
    collector.placement = args.placement_flags.placement;
    if args.exclusive {
        collector.request.kinds.insert(DataKind::Interrupts);
    }
    Ok((find_target(&args.target, &mut collector)?, collector))
}

/// A request with only its processes filled in.
pub fn find_target(target: &PinTarget, collector: &mut Collector) -> Result<PinRequest> {
    Ok(match target {
        PinTarget::Pids(pids) => {
            let processes = pids.iter().map(|&pid| Ok(ProcessFolder::find(pid)?.id())).collect::<Result<_>>()?;
            // For the order of ranks, and for the advice of their manager.
            collector.request.kinds.extend([DataKind::Guests, DataKind::Workloads]);
            PinRequest { processes, ..PinRequest::default() }
        }
        PinTarget::Workload(name) => change::find_target(name, &feed::workloads_now(collector), &change::cgroups_of)?,
    })
}
