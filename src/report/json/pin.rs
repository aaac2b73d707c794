//! The JSON of `pin` and `undo`: a plan and its result, an undo, and the list of changes.

use serde::Serialize;

use super::{Cpus, SCHEMA, list, method};
use crate::change::{
    self, ChangeReport, FileResult, LoggedChange, MaskResult, PinPlan, PinWarning, ProcessReport, PropertyResult,
    SettingResult,
};
use crate::ids::{NodeId, Pid, Tid};
use crate::text::Text;

#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub(super) struct Pin<'a> {
    schema: u32,
    dry_run: bool,
    id: Option<String>,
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
    id: Option<String>,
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
    id: String,
    command: &'a str,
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
        id: report.id.map(|id| id.to_string()),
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
            id: report.id.map(|id| id.to_string()),
            complete: report.is_complete(),
            notes: report.errors.iter().chain(&report.notes).collect(),
            processes: report.processes.iter().map(|report| process(report, false)).collect(),
            settings: settings(&report.settings, &report.files),
            properties: report.properties.iter().map(property).collect(),
        }
    }
}

pub fn undo(report: &ChangeReport) -> serde_json::Result<String> {
    super::line(&Undo::of(report))
}

pub fn undo_list(changes: &[LoggedChange]) -> serde_json::Result<String> {
    let changes = changes.iter().map(|change| Change {
        id: change.id.to_string(),
        command: &change.label,
        time: change.time.to_string(),
        summary: change.summary(),
        pids: change.pids.clone(),
        cpus: list(&change.cpus),
        settings: settings(&change.settings, &change.files),
        properties: change.properties.iter().map(property).collect(),
    });
    super::line(&UndoList { schema: SCHEMA, changes: changes.collect() })
}

/// A file of `tune --persist` is listed as a setting whose value is its whole text.
pub(super) fn settings<'a>(settings: &'a [SettingResult], files: &'a [FileResult]) -> Vec<Setting<'a>> {
    let setting = |SettingResult { setting, instance, old, new }: &'a SettingResult| Setting {
        name: setting.definition().name,
        path: format!("/{}", setting.path(instance)),
        old,
        new,
    };
    let file =
        |FileResult { path, old, new }: &'a FileResult| Setting { name: "boot-file", path: path.clone(), old, new };
    settings.iter().map(setting).chain(files.iter().map(file)).collect()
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
