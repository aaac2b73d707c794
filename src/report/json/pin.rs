//! The JSON of `pin`: a plan and what came of it, or an undo.

use serde::Serialize;

use super::{Cpus, SCHEMA, list, method};
use crate::change::{self, ChangeReport, MaskResult, PinPlan, PinWarning, PlannedProcess, ProcessReport};
use crate::ids::{CpuSet, NodeId, Pid, Tid};
use crate::model::{Figures, ProcessFigures};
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
    notes: &'a [String],
    processes: Vec<Process<'a>>,
}

#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub(super) struct Undo<'a> {
    schema: u32,
    complete: bool,
    notes: &'a [String],
    processes: Vec<Process<'a>>,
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
    placement: Option<&'static str>,
}

#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
struct NotMoved<'a> {
    reason: &'static str,
    message: &'a str,
    bytes: Option<u64>,
}

/// With no report it is a dry run, and each thread has the mask that it would get.
pub fn pin(
    plan: &PinPlan,
    warnings: &[PinWarning],
    figures: &Figures,
    report: Option<&ChangeReport>,
) -> serde_json::Result<String> {
    super::line(&Pin {
        schema: SCHEMA,
        dry_run: report.is_none(),
        complete: report.map(ChangeReport::is_complete),
        cpus: list(&plan.request.cpus),
        nodes: plan.nodes.iter().collect(),
        own_bytes: plan.bytes.map(|bytes| bytes.own),
        remote_bytes: plan.bytes.map(|bytes| bytes.remote),
        warnings: warnings.iter().map(|PinWarning { id, message }| Warning { id, message }).collect(),
        notes: report.map_or(&[], |report| &report.notes),
        processes: match report {
            Some(report) => report.processes.iter().map(done).collect(),
            None => {
                let subjects = figures.processes_with_ids(plan.members.iter().map(|member| member.id));
                plan.members.iter().zip(subjects).map(|(member, subject)| planned(member, subject, plan)).collect()
            }
        },
    })
}

pub fn undo(report: &ChangeReport) -> serde_json::Result<String> {
    let processes = report.processes.iter().map(done).collect();
    super::line(&Undo { schema: SCHEMA, complete: report.is_complete(), notes: &report.notes, processes })
}

fn planned<'a>(member: &'a PlannedProcess, subject: Option<&'a ProcessFigures>, plan: &PinPlan) -> Process<'a> {
    let threads = subject.into_iter().flat_map(|subject| plan.request.threads_of(subject));
    let threads = threads.map(|thread| {
        let allowed = plan.spread.get(&thread.tid).map_or_else(|| list(&plan.new), |&cpu| Cpus(CpuSet::single(cpu)));
        Thread { tid: thread.tid, name: &thread.name, status: "planned", allowed: Some(allowed), reason: None }
    });
    Process { pid: member.id.pid, name: &member.name, threads: threads.collect(), migration: None }
}

fn done(report: &ProcessReport) -> Process<'_> {
    let threads = report.outcome.threads.iter().map(|(&tid, (name, result))| {
        let (status, reason) = match result {
            MaskResult::Set(_) => ("set", None),
            MaskResult::Narrowed(_) => ("narrowed", None),
            MaskResult::Refused(reason) => ("refused", Some(reason.as_str())),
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
        placement: migration.after.map(|after| method(after.is_sampled)),
    }
}
