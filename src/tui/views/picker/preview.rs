//! The lines below the picker's tree: its options, what would change, and what to beware of.

use ratatui::text::{Line, Span};

use crate::model::{ABSENT, Figures, summary};
use crate::place::{Plan, Request, Wording};
use crate::text::{count, shorten, wrap};
use crate::tui::views::page::{Page, Section};
use crate::tui::views::{Scene, absent};
use crate::tui::widgets;

const WARNING_ROWS: usize = 3;
pub const ROWS: usize = 5 + WARNING_ROWS;

pub fn lines(request: &Request, scene: Scene<'_>) -> Vec<Line<'static>> {
    let Scene { figures, theme, room, .. } = scene;
    let Some(&id) = request.processes.first() else { return Vec::new() };
    let Some(subject) = figures.process(id) else { return vec![absent(id, scene)] };
    let (plan, topology) = (Plan::make(request, figures), figures.topology());
    let title = [
        Some(format!("Pin {} {}", subject.process.name, id.pid)),
        request.children.then(|| count(plan.members.len() - 1, "child process")),
        Some(plan.describe_threads()),
    ];
    let new = match request.cpus.is_empty() {
        true => "tick rows with space, type a selector after /, or let b choose".to_owned(),
        false => plan.describe_new(topology),
    };
    let as_it_is = || summary::pages_by_node(subject).map(|pages| format!("on node {pages}"));
    let memory = plan.describe_memory().or_else(as_it_is).or(subject.process.why_no_pages().map(ToString::to_string));
    let fact = |label: &str, value: Option<String>| {
        widgets::facts([(format!("{label:6}"), value.unwrap_or_else(|| ABSENT.into()))], room.width, theme)
    };
    let mut lines = vec![
        widgets::rule(title, room.width, theme),
        fact("Now", plan.old.as_ref().map(|old| topology.describe_in_full(old))),
        fact("New", Some(new)),
        fact("Memory", memory),
        switches(request, scene),
    ];
    lines.extend(
        fitted(&warnings(&plan, figures), room.width).into_iter().map(|line| Line::styled(line, theme.warning())),
    );
    lines
}

fn switches(request: &Request, scene: Scene<'_>) -> Line<'static> {
    let theme = scene.theme;
    let all = [
        ("m", "move pages", request.migrate),
        ("M", "shared too", request.shared),
        ("c", "children", request.children),
        ("s", "spread", request.spread),
    ];
    let switch = |(key, words, is_on): (&'static str, &str, bool)| {
        let style = if is_on { theme.accent() } else { theme.quiet() };
        [
            Span::styled(if is_on { "[x] " } else { "[ ] " }, style),
            Span::styled(key, theme.strong()),
            Span::styled(format!(" {words}   "), style),
        ]
    };
    all.into_iter().flat_map(switch).collect()
}

fn warnings(plan: &Plan, figures: &Figures) -> Vec<String> {
    let advice = plan.advice(figures, Wording::Keys).into_iter().map(|advice| advice.message);
    plan.refusal
        .iter()
        .map(|reason| format!("refused: {reason}"))
        .chain(advice)
        .chain(figures.topology().numbering_warning())
        .collect()
}

/// No warning is dropped in silence.
fn fitted(warnings: &[String], width: usize) -> Vec<String> {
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

pub fn warnings_page(request: &Request, figures: &Figures) -> Page {
    let warnings = warnings(&Plan::make(request, figures), figures);
    let title = format!("Before you pin: {}", count(warnings.len(), "warning"));
    Page::new(vec![Section { title, entries: warnings.into_iter().map(|warning| ("!".to_owned(), warning)).collect() }])
}
