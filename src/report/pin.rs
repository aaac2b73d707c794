//! What `epyctop pin` prints: a plan, and what came of it.

use std::fmt::Write;

use crate::change::{ChangeReport, Migration, PinPlan, PinWarning, ProcessReport};
use crate::text::{Text, count, or_absent};
use crate::topology::Topology;

pub fn plan_text(plan: &PinPlan, warnings: &[PinWarning], topology: &Topology) -> String {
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
        ("Now", or_absent(plan.old.as_ref().map(|old| topology.describe_in_full(old)))),
        ("New", plan.describe_new(topology)),
    ];
    let memory = plan.describe_memory().map(|words| ("Memory", words));
    let spread = plan.spread.iter().map(|(tid, cpu)| ("Spread", format!("thread {tid} to CPU {cpu}")));
    let warnings = warnings.iter().map(|warnings| ("Warning", warnings.message.clone()));
    facts.into_iter().chain(memory).chain(spread).chain(warnings).fold(String::new(), |mut text, (label, words)| {
        // Writing to a String cannot fail.
        let _ = writeln!(text, "{label:8}{}", Text::from(words));
        text
    })
}

pub fn report_text(report: &ChangeReport) -> String {
    let mut lines = Vec::new();
    for ProcessReport { id, name, outcome, migration } in &report.processes {
        lines.push(format!("{name} {}: {}", id.pid, outcome.summary()));
        if !outcome.is_complete() {
            let threads = outcome.threads.iter();
            lines.extend(threads.map(|(tid, (name, result))| format!("  thread {tid} {name}: {}", result.describe())));
        }
        lines.extend(migration.iter().flat_map(Migration::sentences).map(|sentence| format!("  {sentence}")));
    }
    lines.iter().chain(&report.notes).flat_map(|line| [line, "\n"]).collect()
}
