//! `epyctop undo` and `epyctop pin --undo`. A signal may end either at any point, and then it can be run again.

use std::sync::atomic::AtomicBool;

use anyhow::{Result, ensure};

use super::flags::TextOrJson;
use super::output::{print, print_message, print_report, print_wait};
use crate::change::{ChangeControl, ChangeReport, PinRequest, UndoTarget, Writer};
use crate::ids::Pid;
use crate::report::json;
use crate::report::pin::{list_text, report_text};

const NOTHING_TO_UNDO: &str = "This user has no change to undo.";

/// Undo the latest change of any kind, such as a pin or the move of an interrupt
#[derive(Debug, clap::Args)]
pub struct Undo {
    /// List the changes that can be undone, the latest first, and change nothing
    #[arg(long)]
    list: bool,

    /// Show what would be undone, and change nothing
    #[arg(long)]
    dry_run: bool,

    /// Undo all changes, the latest first
    #[arg(long)]
    all: bool,

    /// Output format
    #[arg(long, ignore_case = true, default_value = "text")]
    format: TextOrJson,
}

pub fn run(args: &Undo, writer: &Writer) -> Result<u8> {
    let target = if args.all || args.list { UndoTarget::All } else { UndoTarget::Latest };
    if args.list || args.dry_run {
        let (changes, errors) = writer.journalled_changes(&target)?;
        errors.iter().for_each(|error| print_message(error));
        let text = match args.format {
            TextOrJson::Json => json::undo_list(&changes)?,
            TextOrJson::Text if changes.is_empty() => format!("{NOTHING_TO_UNDO}\n"),
            TextOrJson::Text => list_text(&changes),
        };
        return print(&text).map(|()| u8::from(!errors.is_empty()));
    }
    let mut report = undo(&target, writer)?;
    if report == ChangeReport::default() {
        report.notes.push(NOTHING_TO_UNDO.to_owned());
    }
    finish(report, args.format)
}

pub fn processes(pids: Vec<Pid>, children: bool, format: TextOrJson, writer: &Writer) -> Result<u8> {
    let report = undo(&UndoTarget::Processes { pids, children }, writer)?;
    let (has_changed, summary) = (report.changed_anything(), report.summary());
    ensure!(!report.processes.is_empty(), "{summary}");
    let status = finish(report, format)?;
    ensure!(has_changed, "nothing was changed: {summary}");
    Ok(status)
}

pub fn workload(found: &PinRequest, name: &str, format: TextOrJson, writer: &Writer) -> Result<u8> {
    let Some(workload) = &found.workload else {
        return processes(found.processes.iter().map(|id| id.pid).collect(), false, format, writer);
    };
    let report = undo(&UndoTarget::Workload(workload.label().into()), writer)?;
    ensure!(report != ChangeReport::default(), "this user has no pin of {name} to undo; see epyctop undo --list");
    finish(report, format)
}

fn undo(target: &UndoTarget, writer: &Writer) -> Result<ChangeReport> {
    Ok(writer.undo(target, &ChangeControl { cancel: &AtomicBool::new(false), progress: &print_wait })?)
}

fn finish(mut report: ChangeReport, format: TextOrJson) -> Result<u8> {
    if !report.processes.is_empty() {
        report.notes.push("Pages stay where they are.".to_owned());
    }
    let text = if format == TextOrJson::Json { json::undo(&report)? } else { report_text(&report) };
    Ok(print_report(&text, format, &report))
}
