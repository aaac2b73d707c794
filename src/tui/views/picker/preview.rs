//! The preview below the picker's tree: options, planned changes and warnings.

use ratatui::text::{Line, Span};

use super::target::{PickerTarget, warnings_of};
use crate::change::{IrqPlan, IrqRequest, PinPlan, PinRequest};
use crate::ids::{CpuSet, IdSet, IrqId};
use crate::model::{Constraint, summary};
use crate::text::{count, or_absent, shorten, wrap};
use crate::tui::views::{ViewContext, missing_process};

const WARNING_ROWS: usize = 3;
pub const ROWS: usize = 5 + WARNING_ROWS;

const HOW_TO_TICK: &str = "tick rows with space, type a selector after /, or b to suggest";

pub fn lines(target: &PickerTarget, context: ViewContext<'_>) -> Vec<Line<'static>> {
    match target {
        PickerTarget::Threads(request) => pin_preview(request, context),
        PickerTarget::Interrupts(request) => {
            [irq_preview(request, context), warning_lines(&target.warnings(context.figures), context)].concat()
        }
    }
}

fn fact(label: &str, value: Option<String>, context: ViewContext<'_>) -> Line<'static> {
    context.facts(&[(&format!("{label:6}"), Some(or_absent(value)))])
}

fn warning_lines(warnings: &[String], context: ViewContext<'_>) -> Vec<Line<'static>> {
    fit_warnings(warnings, context.area.width)
        .into_iter()
        .map(|line| Line::styled(line, context.theme.warning()))
        .collect()
}

fn irq_preview(request: &IrqRequest, context: ViewContext<'_>) -> Vec<Line<'static>> {
    let lines = IrqPlan::make(request, context.figures).lines;
    let topology = context.figures.topology();
    let irqs: IdSet<IrqId> = lines.iter().map(|line| line.id).collect();
    let device = lines.first().and_then(|line| line.device.as_ref());
    let title = [
        Some(format!("Move IRQ {irqs}")),
        (lines.len() == 1).then(|| lines[0].name.to_string()),
        device.map(|device| device.name.to_string()),
        device.and_then(|device| Some(format!("on node {}", device.node?))),
    ];
    let effective = CpuSet::union_of(lines.iter().map(|line| &line.lands_on));
    let old = CpuSet::union_of(lines.iter().filter_map(|line| line.allowed.as_ref()));
    let new = if request.cpus.is_empty() { HOW_TO_TICK.to_owned() } else { topology.describe_in_full(&request.cpus) };
    vec![
        context.rule(title),
        fact("Now", (!old.is_empty()).then(|| topology.describe_in_full(&old)), context),
        fact("New", Some(new), context),
        fact("Active", Some(format!("on CPU {effective}")), context),
        Line::styled("The kernel moves it to one CPU of the mask by the time it next fires.", context.theme.dim()),
    ]
}

fn pin_preview(request: &PinRequest, context: ViewContext<'_>) -> Vec<Line<'static>> {
    let figures = context.figures;
    let Some(&id) = request.processes.first() else { return Vec::new() };
    // A workload's first process may have ended, while the others go on.
    let candidates = if request.workload.is_some() { &request.processes[..] } else { &[id] };
    let Some(subject) = candidates.iter().find_map(|&id| figures.process(id)) else {
        return vec![missing_process(id, context)];
    };
    let plan = PinPlan::make(request, figures);
    let topology = figures.topology();
    let of_process = || format!("{} {}", subject.process.known_as(), id.pid);
    let in_systemd = if request.bind_memory { "CPUs and nodes" } else { "CPUs" };
    let title = [
        Some(format!("Pin {}", plan.workload_label().map_or_else(of_process, |name| name.to_string()))),
        match (&request.workload, request.processes.len()) {
            (_, ..=1) => None,
            (Some(_), processes) => Some(count(processes, "process")),
            (None, processes) => Some(format!("and {} more", processes - 1)),
        },
        request.persist.then(|| format!("sets its {in_systemd} in systemd")),
        request.children.then(|| count(plan.members.len() - request.processes.len(), "child process")),
        Some(plan.describe_threads()),
    ];
    let new = if request.cpus.is_empty() { HOW_TO_TICK.to_owned() } else { plan.describe_new(topology) };
    let current_pages = || summary::pages_by_node(subject).map(|pages| format!("on node {pages}"));
    let memory =
        plan.describe_memory().or_else(current_pages).or(subject.process.why_no_pages().map(ToString::to_string));
    // The line names the CPUs already.
    let limit = |constraint: &Constraint| {
        if constraint.limit.is_of_placement() {
            format!(" · by {}", constraint.set_by)
        } else {
            format!(" · {}", constraint.describe(topology))
        }
    };
    let limits = String::from_iter(plan.constraints.iter().map(limit));
    let fact = |label, value| fact(label, value, context);
    let mut lines = vec![
        context.rule(title),
        fact("Now", plan.old.as_ref().map(|old| topology.describe_in_full(old) + &limits)),
        fact("New", Some(new)),
        fact("Memory", memory),
        option_line(request, context),
    ];
    lines.extend(warning_lines(&warnings_of(&plan, figures), context));
    lines
}

fn option_line(request: &PinRequest, context: ViewContext<'_>) -> Line<'static> {
    let theme = context.theme;
    let all = [
        ("m", "move pages", request.migrate),
        ("M", "shared too", request.shared),
        ("c", "children", request.children),
        ("s", "spread", request.spread),
    ];
    let option = |(key, words, is_on): (&'static str, &str, bool)| {
        let style = if is_on { theme.accent() } else { theme.dim() };
        [
            Span::styled(if is_on { "[x] " } else { "[ ] " }, style),
            Span::styled(key, theme.bold()),
            Span::styled(format!(" {words}   "), style),
        ]
    };
    all.into_iter().flat_map(option).collect()
}

/// Fits the warnings into `WARNING_ROWS` lines. If they do not fit, the last line says how to read them all.
fn fit_warnings(warnings: &[String], width: usize) -> Vec<String> {
    let wrapped = warnings.iter().flat_map(|warning| {
        let leads = ["! "].into_iter().chain(std::iter::repeat("  "));
        leads.zip(wrap(warning, width.saturating_sub(2))).map(|(lead, line)| format!("{lead}{line}"))
    });
    let lines: Vec<String> = wrapped.collect();
    if lines.len() <= WARNING_ROWS {
        return lines;
    }
    let first = warnings.iter().take(WARNING_ROWS - 1).map(|warning| shorten(&format!("! {warning}"), width));
    first.chain([format!("  press ! to read all {}", count(warnings.len(), "warning"))]).collect()
}
