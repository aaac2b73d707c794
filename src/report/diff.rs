//! The text and Markdown of `diff`. It leads with what changed beyond the noise, and with the settings.

use std::collections::{BTreeMap, BTreeSet};

use super::document::{Block, Table};
use super::{markdown, plain};
use crate::compare::{Diff, FigureChange, FindingChange, Outcome, UncomparedFigure, ValueChange};
use crate::findings::Severity;
use crate::model::Unit;
use crate::text::{self, Text, count};

const MAX_ROWS: usize = 40;
const MAX_NAMED_FINDINGS: usize = 3;
/// In a list of figures or settings.
const MAX_NAMED: usize = 12;
/// How many settings lead with their values, beside figures and without them.
const LEADING_SETTINGS: [usize; 2] = [3, 8];
/// Longer values are left to the table.
const MAX_LEADING_CHARS: usize = 72;
const SETTING_LABELS: [(&str, &str); 6] = [
    ("smt", "SMT"),
    ("numa-mode", "NUMA mode"),
    ("online-cpus", "online CPUs"),
    ("dimms", "DIMMs"),
    ("dimm-speed", "DIMM speed"),
    ("bios", "BIOS"),
];

pub fn diff_text(diff: &Diff, names: &[String; 2], as_markdown: bool) -> String {
    let blocks = compose(diff, names);
    if as_markdown { markdown::render(&blocks) } else { plain::render(&blocks) }
}

fn compose(diff: &Diff, names: &[String; 2]) -> Vec<Block> {
    let significant = Vec::from_iter(diff.changes.iter().filter(|change| change.is_significant()));
    let (main, details): (Vec<&FigureChange>, _) = significant.iter().partition(|change| !change.is_detail);
    let mut rows = if main.is_empty() { details } else { main };
    let mut blocks = vec![Block::Lines(headline(diff, &rows))];
    let side = |index: usize| format!("{}: {}", Text::from(&names[index]), diff.sides[index]);
    blocks.push(Block::Facts(vec![("Before", side(0)), ("After", side(1))]));
    if !diff.is_same_machine && !diff.is_of_hosts {
        blocks.push(Block::Note("These are two different machines, so they are compared by their totals.".into()));
    }
    rows.truncate(MAX_ROWS);
    let table = Table::default()
        .left("Part", &rows, |it| it.name.label.clone())
        .left("Figure", &rows, |it| format!("{}{}", it.name.heading.trim_end_matches(" ns"), unit_suffix(it.name.unit)))
        .right("Before", &rows, |it| it.name.unit.format(Ok(it.before)))
        .right("After", &rows, |it| it.name.unit.format(Ok(it.after)))
        .right("Change", &rows, |it| difference(it));
    let unlisted = significant.len() - rows.len();
    let note = (unlisted > 0).then(|| format!("And {unlisted} more; --format json lists all."));
    blocks.extend(table.section("Figures that changed beyond the noise", note));
    for (title, heading, changes) in
        [("Placement", "", &diff.placements), ("Settings", "Setting", &diff.settings.changed)]
    {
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
    let notes = [omissions(diff), diff.notes.clone()].concat();
    if !notes.is_empty() {
        blocks.extend([Block::Heading("Limits of this comparison".into()), Block::Lines(notes)]);
    }
    blocks
}

/// `a, b, c and 4 more`, without repeats.
fn listed(names: impl IntoIterator<Item = String>) -> String {
    let mut seen = BTreeSet::new();
    text::listed(&Vec::from_iter(names.into_iter().filter(|name| seen.insert(name.clone()))), MAX_NAMED)
}

/// A sentence for each reason why something has no verdict.
fn omissions(diff: &Diff) -> Vec<String> {
    let mut by_reason: BTreeMap<_, Vec<&UncomparedFigure>> = BTreeMap::new();
    diff.not_compared.iter().for_each(|figure| by_reason.entry(figure.reason).or_default().push(figure));
    let of_figures = by_reason.into_iter().map(|(reason, figures)| {
        let names = figures.iter().map(|UncomparedFigure { name, .. }| match name.kind {
            "workload" => format!("{} of {}", name.heading, name.label),
            "bandwidth" | "latency" | "core_to_core" => format!("{} ({})", name.label, name.kind.replace('_', " ")),
            _ => name.heading.clone(),
        });
        format!("{} {reason}: {}.", count(figures.len(), "figure"), listed(names))
    });
    let mut sentences = Vec::from_iter(of_figures);
    let untested = diff.changes.iter().filter(|change| change.outcome == Outcome::Untested).count();
    if diff.too_few_intervals.is_none() && untested > 0 {
        sentences.push(format!("{} measured too rarely to tell a change from noise.", count(untested, "figure")));
    }
    if !diff.settings.unknown.is_empty() {
        sentences.push(format!("Unknown on one side or both: {}.", listed(diff.settings.unknown.iter().cloned())));
    }
    sentences
}

fn without_changed_figure(diff: &Diff) -> String {
    let tested = diff.changes.iter().filter(|change| change.outcome != Outcome::Untested).count();
    let changed = diff.settings.changed.len();
    let equal = diff.settings.equal;
    match (diff.too_few_intervals, diff.not_compared.first()) {
        _ if diff.is_of_hosts && changed == 0 => {
            format!("The two sides agree in the {} that both show.", count(equal, "setting"))
        }
        _ if diff.is_of_hosts => format!("The two sides differ in {changed} of {}.", count(changed + equal, "setting")),
        (Some(intervals), _) => {
            format!(
                "Too short to tell: a side has only {}. Record 20 or more, which takes 100 s in a history.",
                count(intervals, "interval")
            )
        }
        (None, Some(first)) if tested == 0 => format!("No figure could be compared: they were {}.", first.reason),
        (None, None) if tested == 0 => "No figure could be compared.".to_owned(),
        (None, None) => format!("None of {} changed beyond the noise.", count(tested, "figure")),
        (None, Some(_)) => {
            let others = diff.not_compared.len();
            format!(
                "None of {} changed beyond the noise, and {others} more could not be compared.",
                count(tested, "figure")
            )
        }
    }
}

/// `SMT: on → off`. None if that would be too long.
fn setting_line(ValueChange { name, before, after, .. }: &ValueChange) -> Option<String> {
    let only_in = |own: &str, other: &str| {
        let is_own = |word: &&str| *word != "none" && !other.split(' ').any(|it| it == *word);
        Vec::from_iter(own.split(' ').filter(is_own)).join(" ")
    };
    let values = match (&**name, &*only_in(before, after), &*only_in(after, before)) {
        ("boot-options", "", added) if !added.is_empty() => format!("now with {added}"),
        ("boot-options", removed, "") if !removed.is_empty() => format!("now without {removed}"),
        ("boot-options", removed, added) if !added.is_empty() => format!("{removed} → {added}"),
        _ => format!("{before} → {after}"),
    };
    (values.chars().count() <= MAX_LEADING_CHARS).then(|| format!("{}: {values}", setting_label(name)))
}

fn setting_label(name: &str) -> &str {
    SETTING_LABELS.iter().find(|(known, _)| *known == name).map_or(name, |(_, label)| label)
}

/// Those that matter most with their values, and the others by name.
fn leading_settings(diff: &Diff) -> Vec<String> {
    let limit = LEADING_SETTINGS[usize::from(diff.is_of_hosts)];
    let mut lines = Vec::new();
    let mut others = Vec::new();
    for setting in &diff.settings.changed {
        match setting_line(setting) {
            Some(line) if lines.len() < limit => lines.push(line),
            _ if setting.name.starts_with("pcie ") => others.push("PCIe links".to_owned()),
            _ => others.push(setting_label(&setting.name).to_owned()),
        }
    }
    if !others.is_empty() {
        lines.push(format!("{}: {}.", if lines.is_empty() { "Different" } else { "Also different" }, listed(others)));
    }
    lines
}

/// The most telling figure of a workload and of the hardware, the settings, and the findings that came and went.
fn headline(diff: &Diff, changes: &[&FigureChange]) -> Vec<String> {
    let next_kind =
        changes.chunk_by(|a, b| a.name.kind == b.name.kind).nth(1).unwrap_or(changes.get(1..).unwrap_or_default());
    let largest = next_kind.iter().max_by(|a, b| a.relative_size().total_cmp(&b.relative_size()));
    let mut lines = Vec::from_iter(changes.first().into_iter().chain(largest).map(|it| sentence(it)));
    if lines.is_empty() {
        lines.push(without_changed_figure(diff));
    }
    lines.extend(leading_settings(diff));
    lines.extend(named("Gone", &diff.findings_gone));
    lines.extend(named("New", &diff.findings_new));
    lines
}

fn sentence(FigureChange { name, before, after, .. }: &FigureChange) -> String {
    let (label, heading, unit) = (&name.label, &name.heading, &name.unit);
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
    match change.name.unit {
        Unit::Percent | Unit::Celsius if change.name.metric != "cpu_pct" => format!("{:+.1}", after - before),
        _ if before == 0.0 => "new".to_owned(),
        _ if after >= 3.0 * before => format!("{:.1}×", after / before),
        _ => format!("{:+.0}%", (after / before - 1.0) * 100.0),
    }
}
