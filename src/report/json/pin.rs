//! The JSON of `pin` and `undo`: a plan and its result, an undo, and the list of changes.

use std::collections::BTreeMap;

use serde::Serialize;

use super::{Cpus, SCHEMA, list, method};
use crate::change::{
    self, ChangeReport, JournalledChange, MaskResult, PinPlan, PinWarning, ProcessReport, PropertyResult, SettingResult,
};
use crate::ids::{NodeId, Pid, Tid};
use crate::text::Text;

#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub(super) struct Pin<'a> {
    schema: u32,
    dry_run: bool,
    complete: Option<bool>,
    cpus: Cpus,
    nodes: Vec<NodeId>,
    own_bytes: Option<u64>,
    remote_bytes: Option<u64>,
    warnings: Vec<Warning<'a>>,
    notes: Vec<&'a String>,
    workload: Option<&'a Text>,
    processes: Vec<Process<'a>>,
    migration: Option<Migration<'a>>,
    properties: Vec<Property<'a>>,
}

#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub(super) struct Undo<'a> {
    schema: u32,
    complete: bool,
    notes: Vec<&'a String>,
    processes: Vec<Process<'a>>,
    settings: Vec<Setting<'a>>,
    properties: Vec<Property<'a>>,
}

#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub(super) struct UndoList<'a> {
    schema: u32,
    changes: Vec<Change<'a>>,
}

#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
struct Change<'a> {
    time: String,
    summary: String,
    pids: Vec<Pid>,
    cpus: Cpus,
    settings: Vec<Setting<'a>>,
    properties: Vec<Property<'a>>,
}

#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub(super) struct Setting<'a> {
    name: &'static str,
    path: String,
    old: &'a str,
    new: &'a str,
}

#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
struct Property<'a> {
    unit: &'a str,
    name: &'a str,
    old: &'a str,
    new: &'a str,
}

#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
struct Warning<'a> {
    id: &'a str,
    message: &'a str,
}

#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
struct Process<'a> {
    pid: Pid,
    name: &'a Text,
    threads: Vec<Thread<'a>>,
    migration: Option<Migration<'a>>,
}

#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
struct Thread<'a> {
    tid: Tid,
    name: &'a Text,
    status: &'static str,
    allowed: Option<Cpus>,
    reason: Option<&'a str>,
}

#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
struct Migration<'a> {
    nodes: Vec<NodeId>,
    moved_bytes: u64,
    stayed: Vec<NotMoved<'a>>,
    stopped: Option<NotMoved<'a>>,
    own_bytes: Option<u64>,
    remote_bytes: Option<u64>,
    not_located_bytes: Option<u64>,
    unmapped_bytes: Option<u64>,
    placement: Option<&'static str>,
}

#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
struct NotMoved<'a> {
    reason: &'static str,
    message: &'a str,
    bytes: Option<u64>,
}

/// In a dry run, the report is a prediction.
pub fn pin(
    plan: &PinPlan,
    warnings: &[PinWarning],
    report: &ChangeReport,
    dry_run: bool,
) -> serde_json::Result<String> {
    super::line(&Pin {
        schema: SCHEMA,
        dry_run,
        complete: (!dry_run).then(|| report.is_complete()),
        cpus: list(&plan.request.cpus),
        nodes: plan.nodes.iter().collect(),
        own_bytes: plan.bytes.map(|bytes| bytes.own),
        remote_bytes: plan.bytes.map(|bytes| bytes.remote),
        warnings: warnings.iter().map(|PinWarning { id, message }| Warning { id, message }).collect(),
        notes: report.errors.iter().chain(&report.notes).collect(),
        processes: report.processes.iter().map(|report| process(report, dry_run)).collect(),
        workload: report.workload.as_ref(),
        migration: report.total_migration.as_ref().map(migration),
        properties: report.properties.iter().map(property).collect(),
    })
}

impl<'a> Undo<'a> {
    /// A step of a fix has the same fields.
    pub(super) fn of(report: &'a ChangeReport) -> Self {
        Self {
            schema: SCHEMA,
            complete: report.is_complete(),
            notes: report.errors.iter().chain(&report.notes).collect(),
            processes: report.processes.iter().map(|report| process(report, false)).collect(),
            settings: report.settings.iter().map(setting).collect(),
            properties: report.properties.iter().map(property).collect(),
        }
    }
}

pub fn undo(report: &ChangeReport) -> serde_json::Result<String> {
    super::line(&Undo::of(report))
}

pub fn undo_list(changes: &BTreeMap<i64, JournalledChange>) -> serde_json::Result<String> {
    let changes = changes.iter().rev().map(|(&batch, change)| Change {
        time: jiff::Timestamp::from_microsecond(batch).unwrap_or_default().to_string(),
        summary: change.summary(),
        pids: change.processes.iter().filter(|(_, name)| name.is_some()).map(|(id, _)| id.pid).collect(),
        cpus: list(&change.cpus),
        settings: change.settings.iter().map(setting).collect(),
        properties: change.properties.iter().map(property).collect(),
    });
    super::line(&UndoList { schema: SCHEMA, changes: changes.collect() })
}

pub(super) fn setting(SettingResult { setting, instance, old, new }: &SettingResult) -> Setting<'_> {
    Setting { name: setting.definition().name, path: format!("/{}", setting.path(instance)), old, new }
}

fn property(PropertyResult { unit, property, old, new }: &PropertyResult) -> Property<'_> {
    Property { unit, name: property, old, new }
}

fn process(report: &ProcessReport, dry_run: bool) -> Process<'_> {
    let threads = report.outcome.threads.iter().map(|(&tid, (name, result))| {
        let (status, reason) = match result {
            MaskResult::Refused(reason) => ("refused", Some(reason.as_str())),
            _ if dry_run => ("planned", None),
            MaskResult::Set(_) => ("set", None),
            MaskResult::Narrowed(_) => ("narrowed", None),
            MaskResult::Replaced(_) => ("replaced", None),
        };
        Thread { tid, name, status, allowed: result.cpus().map(list), reason }
    });
    let migration = report.migration.as_ref().map(migration);
    Process { pid: report.id.pid, name: &report.name, threads: threads.collect(), migration }
}

fn migration(migration: &change::Migration) -> Migration<'_> {
    let why = |(reason, message), bytes| NotMoved { reason, message, bytes };
    Migration {
        nodes: migration.nodes.iter().collect(),
        moved_bytes: migration.moved_bytes,
        stayed: migration.stayed.iter().map(|(stay, &bytes)| why(stay.name_and_message(), Some(bytes))).collect(),
        stopped: migration.stopped.as_ref().map(|stay| why(stay.name_and_message(), None)),
        own_bytes: migration.after.map(|after| after.own_bytes),
        remote_bytes: migration.after.map(|after| after.remote_bytes),
        not_located_bytes: migration.after.map(|after| after.not_located_bytes),
        unmapped_bytes: migration.after.map(|after| after.unmapped_bytes),
        placement: migration.after.map(|after| method(after.is_sampled)),
    }
}
