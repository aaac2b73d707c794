//! What `epyctop pin` prints: a plan, and what came of it. The JSON's field names are a promise, like a snapshot's.

use std::fmt::Write;

use serde_json::{Value, json};

use super::json::SCHEMA;
use crate::ids::CpuSet;
use crate::model::{ABSENT, Figures};
use crate::place::{Advice, MaskResult, Member, Migration, PinPlan, PinReport, ProcessReport};
use crate::text::{Text, count};
use crate::topology::Topology;

pub fn plan_text(plan: &PinPlan, advice: &[Advice], topology: &Topology) -> String {
    let names: Vec<String> = plan
        .members
        .iter()
        .filter(|member| member.id == member.root)
        .map(|root| format!("{} {}", root.name, root.id.pid))
        .collect();
    let children = Some(plan.members.len() - names.len())
        .filter(|_| plan.request.children)
        .map(|children| count(children, "child process"));
    let subject = names.into_iter().chain(children).chain([plan.describe_threads()]).collect::<Vec<_>>().join(", ");
    let facts = [
        ("Pin", subject),
        ("Now", plan.old.as_ref().map_or_else(|| ABSENT.into(), |old| topology.describe_in_full(old))),
        ("New", plan.describe_new(topology)),
    ];
    let memory = plan.describe_memory().map(|words| ("Memory", words));
    let spread = plan.spread.iter().map(|(tid, cpu)| ("Spread", format!("thread {tid} to CPU {cpu}")));
    let warnings = advice.iter().map(|advice| ("Warning", advice.message.clone()));
    facts.into_iter().chain(memory).chain(spread).chain(warnings).fold(String::new(), |mut text, (label, words)| {
        // Writing to a String cannot fail.
        let _ = writeln!(text, "{label:8}{}", Text::from(words));
        text
    })
}

pub fn report_text(report: &PinReport) -> String {
    let mut lines = Vec::new();
    for ProcessReport { id, name, outcome, migration } in &report.processes {
        lines.push(format!("{name} {}: {}", id.pid, outcome.summary()));
        let threads = outcome.threads.iter().filter(|_| !outcome.is_complete());
        lines.extend(threads.map(|(tid, (name, result))| format!("  thread {tid} {name}: {}", result.describe())));
        lines.extend(migration.iter().flat_map(Migration::sentences).map(|sentence| format!("  {sentence}")));
    }
    lines.iter().chain(&report.notes).flat_map(|line| [line, "\n"]).collect()
}

fn list(cpus: &CpuSet) -> Value {
    json!(cpus.iter().collect::<Vec<_>>())
}

/// With no report it is a dry run, and each thread has the mask that it would get.
pub fn plan_json(plan: &PinPlan, advice: &[Advice], figures: &Figures, report: Option<&PinReport>) -> Value {
    let planned = |member: &Member| {
        let threads = figures.process(member.id).into_iter().flat_map(|subject| plan.request.threads_of(subject));
        let mask = |tid| plan.spread.get(tid).map_or_else(|| list(&plan.new), |cpu| json!([cpu]));
        let threads = threads.map(
            |thread| json!({"tid": thread.tid, "name": thread.name, "status": "planned", "allowed": mask(&thread.tid)}),
        );
        json!({"pid": member.id.pid, "name": member.name, "threads": threads.collect::<Vec<_>>(), "migration": null})
    };
    let mut document = report.map_or_else(
        || json!({"schema": SCHEMA, "complete": null, "notes": [], "processes": plan.members.iter().map(planned).collect::<Vec<_>>()}),
        report_json,
    );
    document["dry_run"] = json!(report.is_none());
    document["cpus"] = list(&plan.request.cpus);
    document["nodes"] = json!(plan.nodes.iter().collect::<Vec<_>>());
    document["own_bytes"] = json!(plan.bytes.map(|bytes| bytes.own));
    document["remote_bytes"] = json!(plan.bytes.map(|bytes| bytes.remote));
    document["warnings"] = advice.iter().map(|advice| json!({"id": advice.id, "message": advice.message})).collect();
    document
}

pub fn report_json(report: &PinReport) -> Value {
    let process = |ProcessReport { id, name, outcome, migration }: &ProcessReport| {
        let threads = outcome.threads.iter().map(|(tid, (name, result))| {
            let (status, reason) = match result {
                MaskResult::Set(_) => ("set", None),
                MaskResult::Narrowed(_) => ("narrowed", None),
                MaskResult::Refused(reason) => ("refused", Some(reason)),
            };
            json!({"tid": tid, "name": name, "status": status, "allowed": result.cpus().map(list), "reason": reason})
        });
        json!({"pid": id.pid, "name": name, "threads": threads.collect::<Vec<_>>(), "migration": migration.as_ref().map(migration_json)})
    };
    let processes: Vec<Value> = report.processes.iter().map(process).collect();
    json!({"schema": SCHEMA, "complete": report.is_complete(), "notes": report.notes, "processes": processes})
}

fn migration_json(migration: &Migration) -> Value {
    let why = |(reason, message): (&str, &str), bytes: Option<u64>| json!({"reason": reason, "message": message, "bytes": bytes});
    json!({
        "nodes": migration.nodes.iter().collect::<Vec<_>>(),
        "moved_bytes": migration.moved_bytes,
        "stayed": migration.stayed.iter().map(|(stay, &bytes)| why(stay.name_and_words(), Some(bytes))).collect::<Vec<_>>(),
        "stopped": migration.stopped.as_ref().map(|stay| why(stay.name_and_words(), None)),
        "own_bytes": migration.after.map(|after| after.own_bytes),
        "remote_bytes": migration.after.map(|after| after.remote_bytes),
        "placement": migration.after.map(|after| if after.is_sampled { "sampled" } else { "exact" }),
    })
}
