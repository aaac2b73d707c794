//! The text and Markdown of `diff`. It leads with what changed beyond the noise.

use super::document::{Block, Table};
use super::{markdown, plain};
use crate::compare::{Diff, FigureChange, FindingChange};
use crate::findings::Severity;
use crate::model::Unit;
use crate::text::{Text, count};

const MAX_ROWS: usize = 40;
const MAX_NAMED_FINDINGS: usize = 3;

pub fn diff_text(diff: &Diff, names: &[String; 2], as_markdown: bool) -> String {
    let blocks = compose(diff, names);
    if as_markdown { markdown::render(&blocks) } else { plain::render(&blocks) }
}

fn compose(diff: &Diff, names: &[String; 2]) -> Vec<Block> {
    let significant = Vec::from_iter(diff.changes.iter().filter(|change| change.is_significant));
    let (main, details): (Vec<&FigureChange>, _) = significant.iter().partition(|change| !change.is_detail);
    let mut rows = if main.is_empty() { details } else { main };
    let mut blocks = vec![Block::Lines(headline(diff, &rows))];
    let side = |index: usize| format!("{}: {}", Text::from(&names[index]), diff.sides[index]);
    blocks.push(Block::Facts(vec![("Before", side(0)), ("After", side(1))]));
    if !diff.is_same_machine {
        blocks.push(Block::Note("These are two different machines, so they are compared by their totals.".into()));
    }
    rows.truncate(MAX_ROWS);
    let table = Table::default()
        .left("Part", &rows, |it| it.label.clone())
        .left("Figure", &rows, |it| format!("{}{}", it.heading.trim_end_matches(" ns"), unit_suffix(it.unit)))
        .right("Before", &rows, |it| it.unit.format(Ok(it.before)))
        .right("After", &rows, |it| it.unit.format(Ok(it.after)))
        .right("Change", &rows, |it| difference(it));
    let unlisted = significant.len() - rows.len();
    let note = (unlisted > 0).then(|| format!("And {unlisted} more; --format json lists all."));
    blocks.extend(table.section("Figures that changed beyond the noise", note));
    for (title, heading, changes) in [("Placement", "", &diff.placements), ("Settings", "Setting", &diff.settings)] {
        let table = Table::default()
            .left("Workload", changes, |it| it.workload.clone().unwrap_or_default())
            .left(heading, changes, |it| it.name.clone())
            .left("Before", changes, |it| it.before.clone())
            .left("After", changes, |it| it.after.clone());
        blocks.extend(table.section(title, None));
    }
    for (title, findings) in [("Findings that went", &diff.findings_gone), ("New findings", &diff.findings_new)] {
        let facts = Vec::from_iter(findings.iter().map(|it| (it.level.name(), format!("{}: {}", it.id, it.message))));
        if !facts.is_empty() {
            blocks.extend([Block::Heading(title.into()), Block::Facts(facts)]);
        }
    }
    blocks.extend(diff.notes.iter().cloned().map(Block::Note));
    blocks
}

/// The most telling figure of a workload and of the hardware, and the findings that came and went.
fn headline(diff: &Diff, changes: &[&FigureChange]) -> Vec<String> {
    let next_kind = changes.chunk_by(|a, b| a.kind == b.kind).nth(1).unwrap_or(changes.get(1..).unwrap_or_default());
    let largest = next_kind.iter().max_by(|a, b| a.relative_size().total_cmp(&b.relative_size()));
    let mut lines = Vec::from_iter(changes.first().into_iter().chain(largest).map(|it| sentence(it)));
    if lines.is_empty() {
        lines.push(format!("None of {} changed beyond the noise.", count(diff.changes.len(), "figure")));
    }
    lines.extend(named("Gone", &diff.findings_gone));
    lines.extend(named("New", &diff.findings_new));
    lines
}

fn sentence(FigureChange { label, heading, unit, before, after, .. }: &FigureChange) -> String {
    let verb = if after.value > before.value { "rose" } else { "fell" };
    let ([old, new], suffix) = ([before, after].map(|figure| unit.format(Ok(*figure))), unit_suffix(*unit));
    let suffix = if heading.ends_with(suffix) { "" } else { suffix };
    format!("{label}: {heading} {verb} from {old} to {new}{suffix}.")
}

/// `Gone: 2 warnings (remote-memory, rank-overlap) and 1 note.`
fn named(verb: &str, findings: &[FindingChange]) -> Option<String> {
    let of_level = |(level, noun): (Severity, &str)| {
        let mut ids = Vec::from_iter(findings.iter().filter(|it| it.level == level).map(|it| &*it.id));
        let counted = (!ids.is_empty()).then(|| count(ids.len(), noun))?;
        ids.dedup();
        if ids.len() > MAX_NAMED_FINDINGS {
            ids.splice(MAX_NAMED_FINDINGS.., ["…"]);
        }
        Some(if level == findings[0].level { format!("{counted} ({})", ids.join(", ")) } else { counted })
    };
    let clauses =
        Vec::from_iter([(Severity::Warn, "warning"), (Severity::Note, "note")].into_iter().filter_map(of_level));
    (!clauses.is_empty()).then(|| format!("{verb}: {}.", clauses.join(" and ")))
}

fn unit_suffix(unit: Unit) -> &'static str {
    match unit {
        Unit::BytesPerSecond => " GB/s",
        Unit::Nanoseconds => " ns",
        _ => "",
    }
}

/// In points for a share, and otherwise in percent.
fn difference(change: &FigureChange) -> String {
    let (before, after) = (change.before.value, change.after.value);
    match change.unit {
        Unit::Percent | Unit::Celsius if change.metric != "cpu_pct" => format!("{:+.1}", after - before),
        _ if before == 0.0 => "new".to_owned(),
        _ if after >= 3.0 * before => format!("{:.1}×", after / before),
        _ => format!("{:+.0}%", (after / before - 1.0) * 100.0),
    }
}
