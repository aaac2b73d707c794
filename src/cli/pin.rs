//! `epyctop pin`

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use anyhow::{Context, Result, bail, ensure};
use indicatif::{ProgressBar, ProgressStyle};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

use super::flags::{PlacementFlags, SelectorFlags, TextOrJson};
use super::values;
use crate::change::{self, ChangeControl, ChangeReport, Listings, MoveProgress, OptionStyle, PinPlan, PinRequest};
use crate::collect::process::ProcessFolder;
use crate::collect::{self, Collector};
use crate::feed;
use crate::ids::{Pid, ProcessId, Tid};
use crate::report::{json, pin as render};
use crate::sysfs::SysFs;
use crate::text::{locale_is_utf8, to_ascii};
use crate::topology::Topology;

const IN_PART: u8 = 1;

/// Pin running processes to the CPUs of a selector, move their pages there, or undo a pin
#[derive(Debug, clap::Args)]
pub struct Pin {
    /// One process or several
    #[arg(value_name = "PID[,PID]...", value_parser = values::pids)]
    pids: values::PidList,

    /// The CPUs, such as ccd:3, node:1 or 0-7
    #[arg(required_unless_present = "undo")]
    selector: Option<String>,

    /// Only one thread of each core
    #[arg(long)]
    no_smt: bool,

    /// Their descendants too
    #[arg(long)]
    children: bool,

    /// Only this thread
    #[arg(long, value_parser = values::count, conflicts_with = "children")]
    tid: Option<u32>,

    /// Then move their own pages to the nodes of those CPUs
    #[arg(long)]
    migrate: bool,

    /// Move even the pages that other processes map too
    #[arg(long, requires = "migrate")]
    shared: bool,

    /// Give each busy thread a core of its own, one CCX after another
    #[arg(long)]
    spread: bool,

    /// Show the plan and its warnings, and change nothing
    #[arg(long)]
    pub dry_run: bool,

    /// Allow pid 1 and kernel threads
    #[arg(long)]
    force: bool,

    /// Give each thread the mask that it had before the latest pin; pages stay where they are
    #[arg(long, conflicts_with_all = ["selector", "no_smt", "tid", "migrate", "spread", "dry_run"])]
    undo: bool,

    #[command(flatten)]
    placement_flags: PlacementFlags,

    /// The form of the report
    #[arg(long, ignore_case = true, default_value = "text")]
    format: TextOrJson,
}

pub fn run(args: &Pin) -> Result<u8> {
    let Some(selector) = args.selector.clone() else { return undo(args) };
    let processes: Vec<ProcessId> =
        args.pids.0.iter().map(|&pid| Ok(ProcessFolder::find(pid)?.id())).collect::<Result<_>>()?;
    ensure!(args.tid.is_none() || processes.len() == 1, "--tid names a thread of one process; give one pid");
    let topology = collect::live_topology();
    let cpus = SelectorFlags { selector, no_smt: args.no_smt }.resolve(&topology, Some(&SysFs::live()))?;
    let Pin { children, spread, migrate, shared, force, .. } = *args;
    let request = PinRequest { processes, thread: args.tid.map(Tid), cpus, children, spread, migrate, shared, force };

    let mut collector = Collector::without_counters(topology)?;
    collector.placement = args.placement_flags.placement;
    let figures = feed::inspect(collector, &request.processes, children);
    let plan = PinPlan::make(&request, &figures);
    let warnings = plan.warnings(&figures, OptionStyle::Flags);
    let preview = render::plan_text(&plan, &warnings, figures.topology());
    let report = match args.dry_run {
        true => change::check(&plan).map(|_| None)?,
        false => Some(apply(&plan, figures.topology())?),
    };
    let pids = args.pids.0.iter().map(Pid::to_string).collect::<Vec<_>>().join(",");
    let text = match &report {
        _ if args.format == TextOrJson::Json => json::pin(&plan, &warnings, &figures, report.as_ref())?,
        None => format!("{preview}\nNothing was changed: this is a dry run.\n"),
        Some(report) if report.changed_anything() => {
            format!("{preview}\n{}\nTo undo: epyctop pin {pids} --undo\n", render::report_text(report))
        }
        Some(report) => format!("{preview}\n{}", render::report_text(report)),
    };
    finish(&text, args.format, report.as_ref())
}

fn apply(plan: &PinPlan, topology: &Topology) -> Result<ChangeReport> {
    // A signal ends a move between two batches, and never a pin halfway through the threads.
    let cancel = Arc::new(AtomicBool::new(false));
    for signal in [SIGINT, SIGTERM] {
        signal_hook::flag::register(signal, Arc::clone(&cancel))?;
    }
    signal_hook::flag::register(SIGHUP, Arc::default())?;
    let style = ProgressStyle::with_template("Moving [{bar:30}] {binary_bytes} of {binary_total_bytes}; Ctrl-C stops")?;
    let bar = ProgressBar::no_length().with_style(style.progress_chars("=> "));
    let progress = &mut |MoveProgress { bytes, total_bytes }| {
        bar.update(|state| state.set_len(total_bytes));
        bar.set_position(bytes);
    };
    let report = change::apply(plan, topology, &mut ChangeControl { cancel: &cancel, progress });
    bar.finish_and_clear();
    report.context("nothing was changed")
}

fn undo(args: &Pin) -> Result<u8> {
    let (mut report, mut errors) = (ChangeReport::default(), Vec::new());
    let (listings, mut restored) = (Listings::default(), BTreeSet::new());
    for &pid in &args.pids.0 {
        // It may have been restored just now, as a child of an earlier one.
        if !restored.contains(&pid) {
            match ProcessFolder::find(pid)
                .map_err(From::from)
                .and_then(|folder| change::undo(folder.id(), None, args.children, &listings))
            {
                Ok(undone) => {
                    restored.extend(undone.processes.iter().map(|process| process.id.pid));
                    report.extend(undone);
                }
                Err(error) => errors.push(error.to_string()),
            }
        }
    }
    ensure!(!report.processes.is_empty(), "{}", errors.join("; "));
    let is_complete = errors.is_empty();
    report.notes.extend(errors.into_iter().chain(["Pages stay where they are.".to_owned()]));
    let text = match args.format {
        TextOrJson::Json => json::undo(&report)?,
        TextOrJson::Text => render::report_text(&report),
    };
    finish(&text, args.format, Some(&report)).map(|status| if is_complete { status } else { IN_PART })
}

/// The status tells what happened to the machine, even if nobody reads the report.
fn finish(text: &str, format: TextOrJson, report: Option<&ChangeReport>) -> Result<u8> {
    let text = if locale_is_utf8() || format == TextOrJson::Json { text.to_owned() } else { to_ascii(text) };
    if let Err(error) =
        super::print(&text).or_else(|error| if super::is_closed_pipe(&error) { Ok(()) } else { Err(error) })
    {
        super::tell(&format!("{error:#}"));
    }
    match report {
        Some(report) if !report.changed_anything() => bail!("nothing was changed: {}", report.summary()),
        Some(report) if !report.is_complete() => Ok(IN_PART),
        _ => Ok(0),
    }
}
