//! Compares the summaries of two recordings.

use std::collections::BTreeMap;
use std::time::Duration;

use super::diff::{Diff, FigureChange, FindingChange, ValueChange};
use super::settings::settings_of;
use super::statistics::{Estimate, significance_among};
use super::summary::{RecordingSummary, Subject, TimeSeries};
use crate::model::{Figure, Unit, metric};
use crate::sample::Sample;
use crate::text::format_duration;
use crate::topology::{Level, Part};

/// A finding has gone if the share of time in which it holds has fallen to this part of what it was.
const RESIDUE: f64 = 0.2;

/// The smallest difference that matters, both as a share and in the figure's own unit.
fn floors(unit: Unit) -> (f64, f64) {
    match unit {
        Unit::Percent => (0.05, 1.0),
        Unit::Megahertz => (0.01, 0.0),
        Unit::Ratio | Unit::Nanoseconds => (0.03, 0.0),
        Unit::Watts => (0.03, 0.5),
        Unit::Celsius => (0.0, 2.0),
        Unit::BytesPerSecond => (0.05, 1e8),
        Unit::EventsPerSecond => (0.05, 1e5),
        Unit::Bytes => (0.05, (16 << 20) as f64),
    }
}

/// Switching SMT or NPS leaves it the same machine.
fn is_same_machine(before: &Sample, after: &Sample) -> bool {
    let counts = |it: &Sample| [Level::Socket, it.topology.die_level()].map(|level| it.topology.count(level));
    before.host.name == after.host.name
        && before.topology.processor().name == after.topology.processor().name
        && counts(before) == counts(after)
}

impl Diff {
    pub fn of_recordings(before: &RecordingSummary, after: &RecordingSummary) -> Self {
        let side = |summary: &RecordingSummary| {
            let length = format_duration(Duration::from_secs_f64(summary.seconds()));
            summary.last.host.name.as_ref().map_or(length.clone(), |name| format!("{length} of {name}"))
        };
        let is_same_machine = is_same_machine(&before.last, &after.last);
        let settings = settings_of(&before.last).into_iter().zip(settings_of(&after.last));
        let mut diff = Self {
            sides: [before, after].map(side),
            is_same_machine,
            changes: figure_changes(before, after, is_same_machine),
            placements: if is_same_machine { placement_changes(before, after) } else { Vec::new() },
            settings: settings.filter_map(|((name, old), (_, new))| ValueChange::between(name, old, new)).collect(),
            ..Self::default()
        };
        diff.findings_gone = findings_only_in(before, after, &mut diff.notes);
        diff.findings_new = findings_only_in(after, before, &mut diff.notes);
        if before.blocks.len().min(after.blocks.len()) < 10 {
            diff.notes
                .push("With under 10 intervals on a side, few changes can be told from noise; record longer.".into());
        }
        let [old, new] = [before, after].map(|summary| summary.last.host.sources.clock.name());
        if old != new {
            diff.notes.push(format!("Busy% and MHz come from different sources: {old} before, and {new} after."));
        }
        diff
    }
}

fn figure_changes(before: &RecordingSummary, after: &RecordingSummary, is_same_machine: bool) -> Vec<FigureChange> {
    // A workload that only one side has used nothing on the other.
    let estimate =
        |summary: &RecordingSummary, subject: &Subject, like: &TimeSeries| match summary.find(subject, &like.name) {
            Some(series) => Some((summary.estimate(series)?, series.is_estimated)),
            None if like.is_amount && !summary.series.contains_key(subject) => {
                Some((Estimate::of_time_series(&vec![0.0; summary.blocks.len()])?, false))
            }
            None => None,
        };
    let subjects = BTreeMap::from_iter(after.series.iter().chain(&before.series));
    let mut tested = Vec::new();
    for (subject, all) in subjects {
        let (kind, part, label) = match subject {
            Subject::Workload(name) => ("workload", name.clone(), name.clone()),
            Subject::Part(part) if is_same_machine || *part == Part::Machine => {
                (part.level().keyword(), part.keyword(), part.to_string())
            }
            Subject::Part(_) => continue,
        };
        for (position, series) in all.iter().enumerate().filter_map(|(position, it)| Some((position, it.as_ref()?))) {
            let Some((old, new)) = estimate(before, subject, series).zip(estimate(after, subject, series)) else {
                continue;
            };
            let figure = |(estimate, estimated): (Estimate, bool)| Figure { value: estimate.mean, estimated };
            let change = FigureChange {
                kind,
                part: part.clone(),
                label: label.clone(),
                metric: series.name.clone(),
                heading: series.heading.clone(),
                unit: series.unit,
                before: figure(old),
                after: figure(new),
                is_significant: false,
                is_detail: series.is_detail,
            };
            tested.push((subject, position, old.0.p_value(new.0), change));
        }
    }
    let significance = significance_among(tested.iter().filter_map(|&(_, _, p_value, _)| p_value));
    for (_, _, p_value, change) in &mut tested {
        let (share, amount) = floors(change.unit);
        let matters = change.relative_size() >= share && (change.after.value - change.before.value).abs() >= amount;
        change.is_significant = matters && p_value.is_some_and(|p| p <= significance);
    }
    // The other figures of a CCD follow its load, so they are details where that has changed.
    let is_new_load = |change: &FigureChange| change.is_significant && change.metric == metric::BUSY.metric.name;
    let reloaded =
        Vec::from_iter(tested.iter().filter(|(.., change)| is_new_load(change)).map(|&(subject, ..)| subject));
    for (subject, _, _, change) in &mut tested {
        let is_below_socket = matches!(subject, Subject::Part(part) if part.level() > Level::Socket);
        change.is_detail |= is_below_socket && reloaded.contains(subject) && !is_new_load(change);
    }
    // Workloads come first, by their most telling figure and then by the largest change. Parts keep their order.
    tested.sort_by_cached_key(|(subject, position, _, change)| {
        let size = (change.after.value - change.before.value).abs() as u64;
        match subject {
            Subject::Workload(_) => (!change.is_significant, None, *position, u64::MAX - size),
            Subject::Part(part) => (!change.is_significant, Some(*part), *position, 0),
        }
    });
    tested.into_iter().map(|(.., change)| change).collect()
}

fn placement_changes(before: &RecordingSummary, after: &RecordingSummary) -> Vec<ValueChange> {
    let mut changes = Vec::new();
    for name in before.placements.keys().filter(|&name| after.placements.contains_key(name)) {
        let [(old_cpus, old_nodes), (new_cpus, new_nodes)] = [before, after].map(|summary| {
            let placement = &summary.placements[name];
            let cpus = placement.allowed.as_ref().map(|cpus| summary.last.topology.describe(cpus));
            (cpus, placement.memory_nodes.as_ref().map(|nodes| format!("node {nodes}")))
        });
        let both =
            [ValueChange::between("allowed", old_cpus, new_cpus), ValueChange::between("memory", old_nodes, new_nodes)];
        changes.extend(both.into_iter().flatten().map(|change| ValueChange { workload: Some(name.clone()), ..change }));
    }
    changes
}

/// Each finding by its rule and workload, with the share of time in which it held.
fn findings_of(summary: &RecordingSummary) -> BTreeMap<(&'static str, Option<String>), (FindingChange, f64)> {
    let mut findings = BTreeMap::new();
    for episode in summary.findings.episodes() {
        let (id, workload, evidence) = (episode.finding.rule.id, &episode.finding.workload, &episode.finding.evidence);
        let new = FindingChange {
            id: id.to_owned(),
            level: evidence.level,
            workload: workload.clone(),
            message: evidence.message.clone(),
        };
        let (known, share) = findings.entry((id, workload.clone())).or_insert((new.clone(), 0.0));
        if new.level < known.level {
            *known = new;
        }
        *share += episode.seconds() / summary.findings.seconds();
    }
    findings
}

/// Warnings first. A rule that the other side could not evaluate gets a note instead.
fn findings_only_in(own: &RecordingSummary, other: &RecordingSummary, notes: &mut Vec<String>) -> Vec<FindingChange> {
    let (of_other, mut only_here) = (findings_of(other), Vec::new());
    for (key @ (rule, _), (finding, share)) in &findings_of(own) {
        if !other.findings.has_evaluated(rule) {
            notes.push(format!("{rule} was found on one side, and could not be checked on the other."));
        } else if of_other.get(key).is_none_or(|(_, other_share)| *other_share <= share * RESIDUE) {
            only_here.push(finding.clone());
        }
    }
    notes.dedup();
    only_here.sort_by_key(|finding| finding.level);
    only_here
}
