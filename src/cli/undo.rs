//! `epyctop undo` and `epyctop pin --undo`. A signal may end either at any point, and then it can be run again.

use std::sync::atomic::AtomicBool;

use anyhow::{Result, bail, ensure};

use super::flags::TextOrJson;
use super::output::{print, print_message, print_report, print_wait};
use super::values::{self, PinTarget};
use crate::change::{self, ChangeControl, ChangeId, ChangeReport, UndoTarget, Writer};
use crate::collect::{self, Collector};
use crate::feed;
use crate::report::json;
use crate::report::pin::{list_text, report_text};

const NOTHING_TO_UNDO: &str = "This user has no change to undo.";

static NEVER_CANCELLED: AtomicBool = AtomicBool::new(false);
const CONTROL: ChangeControl<'static> = ChangeControl { cancel: &NEVER_CANCELLED, progress: &print_wait };

/// Undo the latest change of any kind, one change by its id, or the latest change of a workload
#[derive(Debug, clap::Args)]
pub struct Undo {
    /// An id from --list, such as c17, or a target as for pin
    #[arg(value_name = "ID|TARGET", value_parser = values::target, conflicts_with = "all")]
    which: Option<PinTarget>,

    /// List the changes that can be undone, the latest first, and change nothing
    #[arg(long)]
    list: bool,

    /// Show what would be undone, and change nothing
    #[arg(long)]
    dry_run: bool,

    /// Undo all changes, the latest first
    #[arg(long)]
    all: bool,

    /// Drop the change with this id from the log, and restore nothing
    #[arg(long, requires = "which", conflicts_with_all = ["list", "dry_run"])]
    forget: bool,

    /// Output format
    #[arg(long, ignore_case = true, default_value = "text")]
    format: TextOrJson,
}

pub fn run(args: &Undo, writer: &Writer) -> Result<u8> {
    let id = match &args.which {
        Some(PinTarget::Workload(word)) => word.parse::<ChangeId>().ok(),
        _ => None,
    };
    if args.forget {
        let Some(id) = id else { bail!("--forget takes an id, such as c17; epyctop undo --list shows them") };
        writer.forget(id, &CONTROL)?;
        let notes = vec![format!("Change {id} is dropped from the log. What it has changed stays as it is.")];
        return finish(&ChangeReport { notes, ..ChangeReport::default() }, args.format);
    }
    let target = match (id, &args.which) {
        (Some(id), _) => UndoTarget::Change(id),
        (None, Some(named)) if !args.list && !args.dry_run => return of_target(named, false, args.format, writer),
        (None, Some(named)) => resolve(named, false)?,
        (None, None) if args.all || args.list => UndoTarget::All,
        (None, None) => UndoTarget::Latest,
    };
    if args.list || args.dry_run {
        return list(&target, args.format, writer);
    }
    let mut report = writer.undo(&target, &CONTROL)?;
    if report == ChangeReport::default() {
        report.notes.push(NOTHING_TO_UNDO.to_owned());
    }
    finish(&report, args.format)
}

fn list(target: &UndoTarget, format: TextOrJson, writer: &Writer) -> Result<u8> {
    let (changes, ChangeReport { errors, notes, .. }) = writer.logged_changes(target, &CONTROL)?;
    errors.iter().chain(&notes).for_each(|message| print_message(message));
    let text = match format {
        TextOrJson::Json => json::undo_list(&changes)?,
        TextOrJson::Text if changes.is_empty() && errors.is_empty() && notes.is_empty() => {
            format!("{NOTHING_TO_UNDO}\n")
        }
        TextOrJson::Text => list_text(&changes),
    };
    print(&text).map(|()| u8::from(!errors.is_empty()))
}

/// Undoes the latest change of processes or of a workload.
pub fn of_target(named: &PinTarget, children: bool, format: TextOrJson, writer: &Writer) -> Result<u8> {
    let target = resolve(named, children)?;
    let report = writer.undo(&target, &CONTROL)?;
    if let (UndoTarget::Workload(_), PinTarget::Workload(name)) = (&target, named) {
        ensure!(report != ChangeReport::default(), "this user has no pin of {name} to undo; see epyctop undo --list");
        return finish(&report, format);
    }
    ensure!(!report.processes.is_empty(), "{}", report.summary());
    let status = finish(&report, format)?;
    ensure!(report.has_any_mask(), "nothing was changed: {}", report.summary());
    Ok(status)
}

fn resolve(named: &PinTarget, children: bool) -> Result<UndoTarget> {
    let name = match named {
        PinTarget::Pids(pids) => return Ok(UndoTarget::Processes { pids: pids.clone(), children }),
        PinTarget::Workload(name) => name,
    };
    let figures = feed::workloads_now(&mut Collector::without_counters(collect::live_topology())?);
    match change::find_target(name, &figures, &change::cgroups_of) {
        Ok(found) => Ok(match found.workload {
            Some(workload) => UndoTarget::Workload(workload),
            None => UndoTarget::Processes { pids: found.processes.iter().map(|id| id.pid).collect(), children },
        }),
        // What was persisted stays while the unit is stopped.
        Err(error) => Ok(UndoTarget::Workload(change::stopped_unit(name).ok_or(error)?)),
    }
}

fn finish(report: &ChangeReport, format: TextOrJson) -> Result<u8> {
    let text = if format == TextOrJson::Json { json::undo(report)? } else { report_text(report) };
    Ok(print_report(&text, format, report))
}
