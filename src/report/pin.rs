//! The text of `pin` and `undo`: a plan, a result, and the list of changes.

use jiff::tz::TimeZone;

use crate::change::{
    ChangeReport, FileResult, LoggedChange, Migration, PinPlan, PinWarning, ProcessReport, PropertyResult,
    SettingResult,
};
use crate::text::{Text, count, or_absent};
use crate::topology::Topology;

pub fn plan_text(plan: &PinPlan, warnings: &[PinWarning], topology: &Topology) -> String {
    let roots = || plan.members.iter().filter(|member| member.id == member.root);
    let names = Vec::from_iter(roots().map(|root| format!("{} {}", root.name, root.id.pid)));
    let children = plan.request.children.then(|| count(plan.members.len() - names.len(), "child process"));
    let names = match plan.workload_label() {
        Some(workload) => vec![workload.to_string(), count(names.len(), "process")],
        None => names,
    };
    let subject = names.into_iter().chain(children).chain([plan.describe_threads()]).collect::<Vec<_>>().join(", ");
    let mut facts = vec![
        (if plan.request.pages_only { "Move" } else { "Pin" }, subject),
        ("Now", or_absent(plan.old.as_ref().map(|old| topology.describe_in_full(old)))),
    ];
    facts.extend(plan.constraints.iter().map(|constraint| ("Limit", constraint.describe(topology))));
    facts.push(("New", plan.describe_new(topology)));
    let memory = plan.describe_memory().map(|words| ("Memory", words));
    let spread = plan.spread.iter().map(|(tid, cpu)| ("Spread", format!("thread {tid} to CPU {cpu}")));
    let dealt = roots().filter_map(|member| {
        if plan.request.pages_only {
            return None;
        }
        let rank = plan.request.workload.as_ref().and_then(|workload| workload.ranks.get(&member.id.pid));
        let rank = rank.map(|rank| format!("rank {rank}, ")).unwrap_or_default();
        let cpus = plan.dealt.get(&member.id)?;
        Some(("Part", format!("{rank}{} {} to CPU {}", member.name, member.id.pid, topology.describe_in_full(cpus))))
    });
    let warnings = warnings.iter().map(|warning| ("Warning", warning.message.clone()));
    let rows = facts.into_iter().chain(memory).chain(spread).chain(dealt).chain(warnings);
    rows.map(|(label, text)| format!("{label:8}{}\n", Text::from(text))).collect()
}

fn sentences(migration: &Migration) -> impl Iterator<Item = String> {
    migration.sentences().into_iter().map(|sentence| format!("  {sentence}"))
}

pub fn report_text(report: &ChangeReport) -> String {
    let mut lines = Vec::from_iter(report.properties.iter().map(PropertyResult::describe));
    lines.extend(report.workload.iter().map(|workload| format!("{workload}: {}", report.thread_summary())));
    // Of a workload, only the processes for which something went wrong are listed.
    let listed = report.processes.iter().filter(|process| report.workload.is_none() || !process.outcome.is_complete());
    for ProcessReport { id, name, outcome, migration } in listed {
        lines.push(format!("{name} {}: {}", id.pid, outcome.summary()));
        if !outcome.is_complete() {
            let threads = outcome.threads.iter();
            lines.extend(threads.map(|(tid, (name, result))| format!("  thread {tid} {name}: {}", result.describe())));
        }
        if report.total_migration.is_none() {
            lines.extend(migration.iter().flat_map(sentences));
        }
    }
    lines.extend(report.total_migration.iter().flat_map(sentences));
    lines.extend(SettingResult::describe_all(&report.settings));
    lines.extend(report.files.iter().map(FileResult::describe));
    lines.iter().chain(&report.errors).chain(&report.notes).map(|line| format!("{}\n", Text::from(line))).collect()
}

pub fn list_text(changes: &[LoggedChange]) -> String {
    let width = changes.iter().map(|change| change.id.to_string().len()).max().unwrap_or(0);
    let line = |change: &LoggedChange| {
        let id = change.id.to_string();
        let time = change.time.to_zoned_datetime(TimeZone::system());
        let text = Text::from(format!("{} ({})", change.summary(), change.label));
        format!("{id:width$}  {}  {text}\n", time.strftime("%Y-%m-%d %H:%M:%S"))
    };
    changes.iter().map(line).collect()
}
