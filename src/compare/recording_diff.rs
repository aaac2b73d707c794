//! Compares the summaries of two recordings.

use std::collections::BTreeMap;
use std::time::Duration;

use super::diff::{Diff, FigureChange, FigureName, FindingChange, SettingChanges, UncomparedFigure, ValueChange};
use super::host_diff::SavedSnapshot;
use super::measured::{Incomparable, Measured, NotMeasured, Outcome, matters};
use super::statistics::Estimate;
use super::summary::{RecordingSummary, Subject, TimeSeries};
use crate::model::{Figure, metric};
use crate::sample::Sample;
use crate::text::{approximate_duration, count, format_duration};
use crate::topology::{Level, Part};

/// With fewer intervals, only a change of many times the noise is significant.
const MIN_INTERVALS: usize = 20;
/// A finding has gone if the share of time in which it holds has fallen to this part of what it was.
const RESIDUE: f64 = 0.2;
/// The moment that parts the sides may be some seconds after the change.
const LONG_GONE: Duration = Duration::from_secs(15);

/// Switching SMT or NPS leaves it the same machine.
fn is_same_machine(before: &Sample, after: &Sample) -> bool {
    let counts = |it: &Sample| [Level::Socket, it.topology.die_level()].map(|level| it.topology.count(level));
    before.host.name == after.host.name
        && before.topology.processor().name == after.topology.processor().name
        && counts(before) == counts(after)
}

impl Diff {
    /// `is_one_recording` if both are spans of the same recording.
    pub fn of_recordings(before: &RecordingSummary, after: &RecordingSummary, is_one_recording: bool) -> Self {
        let sides = [before, after];
        let side = |summary: &RecordingSummary| {
            let length = format_duration(Duration::from_secs_f64(summary.seconds()));
            summary.last.host.name.as_ref().map_or(length.clone(), |name| format!("{length} of {name}"))
        };
        let [old, new] = sides.map(|it| SavedSnapshot::without_findings(&it.last));
        let mut diff = Self {
            sides: sides.map(side),
            is_same_machine: is_same_machine(&before.last, &after.last),
            too_few_intervals: Some(before.blocks.len().min(after.blocks.len())).filter(|&it| it < MIN_INTERVALS),
            settings: SettingChanges::of_snapshots(&old, &new),
            ..Self::default()
        };
        if diff.too_few_intervals.is_some() {
            diff.notes.push(format!("With under {MIN_INTERVALS} intervals on a side, only a drastic change shows."));
        }
        let pairs_workloads = is_one_recording || !sides.iter().any(|it| it.last.is_redacted());
        if !pairs_workloads {
            diff.notes.push(
                "Workloads are not compared, as each redacted recording numbers their names anew. \
                 To compare them, record across the change and give --at."
                    .into(),
            );
        } else if diff.is_same_machine {
            diff.placements = placement_changes(before, after);
        }
        diff.add_figures(before, after, pairs_workloads);
        let only_in =
            [findings_only_in(before, after, pairs_workloads), findings_only_in(after, before, pairs_workloads)];
        diff.set_findings(only_in, |side, rule| sides[side].findings.has_evaluated(rule));
        for (side, summary) in ["before", "after"].into_iter().zip(sides).filter(|(_, it)| !it.left_out.is_empty()) {
            let left_out = count(summary.left_out.len(), "workload");
            diff.notes.push(format!(
                "The recording {side} has too many workloads, so the smallest {left_out} were left out."
            ));
        }
        let [old, new] = sides.map(|summary| summary.last.host.sources.clock.name());
        if old != new {
            diff.notes.push(format!("Busy% and MHz come from different sources: {old} before, and {new} after."));
        }
        diff
    }

    fn add_figures(&mut self, before: &RecordingSummary, after: &RecordingSummary, pairs_workloads: bool) {
        let is_notable =
            |name| [before, after].iter().any(|side| side.workloads.get(name).is_some_and(|it| it.is_notable()));
        let has_other_clock = before.last.host.sources.clock.used != after.last.host.sources.clock.used;
        let (mut tested, mut estimates) = (Vec::new(), Vec::new());
        for ((subject, _), (position, series)) in all_series(before, after) {
            let (kind, part, label) = match subject {
                Subject::Workload(name) if pairs_workloads && is_notable(name) => {
                    ("workload", name.clone(), name.clone())
                }
                Subject::Part(part) if self.is_same_machine || *part == Part::Machine => {
                    (part.level().keyword(), part.keyword(), part.to_string())
                }
                _ => continue,
            };
            let [Some(old), Some(new)] = [mean(before, after, subject, series), mean(after, before, subject, series)]
            else {
                continue;
            };
            let (metric, heading) = (series.name.clone(), series.heading.clone());
            let name = FigureName { kind, part, label, metric, heading, unit: series.unit };
            let alike = Incomparable::both(old, new).and_then(|(old, new)| {
                let is_unlike = has_other_clock && kind != "workload" && old.1 != new.1;
                if is_unlike { Err(Incomparable::OtherSource) } else { Ok([old, new]) }
            });
            match alike {
                Ok(both @ [old, new]) => {
                    let [before, after] = both.map(|(estimate, estimated)| Figure { value: estimate.mean, estimated });
                    let (outcome, is_detail) = (Outcome::Untested, series.is_detail);
                    tested.push((subject, position, FigureChange { name, before, after, outcome, is_detail }));
                    estimates.push((series.unit, old.0, new.0));
                }
                Err(reason) => {
                    let [before, after] = [old, new].map(|side| side.ok().map(|(estimate, _)| estimate.mean));
                    self.not_compared.push(UncomparedFigure { name, before, after, reason });
                }
            }
        }
        for ((subject, _, change), outcome) in tested.iter_mut().zip(Outcome::of_all(&estimates)) {
            let ran_only_in = |own, other| ran_only_in(own, other, subject, &change.name.metric);
            let came_or_went = ran_only_in(before, after) || ran_only_in(after, before);
            change.outcome = if outcome == Outcome::Unchanged && came_or_went { Outcome::Changed } else { outcome };
        }
        self.changes = most_telling_first(tested);
    }
}

/// Each series of either side, with its position in its table.
fn all_series<'a>(
    before: &'a RecordingSummary,
    after: &'a RecordingSummary,
) -> BTreeMap<(&'a Subject, &'a str), (usize, &'a TimeSeries)> {
    let mut all = BTreeMap::new();
    for (subject, table) in after.series.iter().chain(&before.series) {
        let series = table.iter().enumerate().filter_map(|(position, it)| Some((position, it.as_ref()?)));
        all.extend(series.map(|(position, series)| ((subject, &*series.name), (position, series))));
    }
    all
}

/// The mean of a figure on one side, and whether it is an estimate. Only a workload that did not run has 0 for its
/// amounts, and it has no shares.
fn mean(
    own: &RecordingSummary,
    other: &RecordingSummary,
    subject: &Subject,
    like: &TimeSeries,
) -> Option<Measured<(Estimate, bool)>> {
    let measured = own.find(subject, &like.name).and_then(|it| Some((own.estimate(it)?, it.is_estimated)));
    let (None, Subject::Workload(name)) = (measured, subject) else {
        return Some(measured.ok_or(NotMeasured::NoValue));
    };
    let sample = &own.last;
    let hidden = &own.last.host.hidden_processes;
    let sees_less = sample.processes.is_empty() || (hidden.is_some() && *hidden != other.last.host.hidden_processes);
    if own.left_out.contains(name) {
        Some(Err(NotMeasured::LeftOut))
    } else if own.workloads.contains_key(name) {
        Some(Err(NotMeasured::NoValue))
    } else if sees_less || sample.system.workloads.is_some() != other.last.system.workloads.is_some() {
        Some(Err(NotMeasured::Unseen))
    } else if like.is_amount {
        Some(Ok((Estimate::of_time_series(&vec![0.0; own.blocks.len()])?, false)))
    } else {
        None
    }
}

/// A workload that used a notable amount throughout one side, and did not run in the other, is no noise however much
/// its use varied.
fn ran_only_in(own: &RecordingSummary, other: &RecordingSummary, subject: &Subject, metric: &str) -> bool {
    let is_used_throughout =
        |series: &TimeSeries| own.block_means(series).into_iter().flatten().all(|mean| matters(series.unit, 0.0, mean));
    !other.series.contains_key(subject) && own.find(subject, metric).is_some_and(is_used_throughout)
}

fn most_telling_first(mut tested: Vec<(&Subject, usize, FigureChange)>) -> Vec<FigureChange> {
    // The other figures of a CCD follow its load, so they are details where that has changed.
    let is_new_load = |change: &FigureChange| change.is_significant() && change.name.metric == metric::BUSY.metric.name;
    let reloaded =
        Vec::from_iter(tested.iter().filter(|(.., change)| is_new_load(change)).map(|&(subject, ..)| subject));
    for (subject, _, change) in &mut tested {
        let is_below_socket = matches!(subject, Subject::Part(part) if part.level() > Level::Socket);
        change.is_detail |= is_below_socket && reloaded.contains(subject) && !is_new_load(change);
    }
    // Workloads come first, by their most telling figure and then by the largest change. Parts keep their order.
    tested.sort_by_cached_key(|(subject, position, change)| {
        let size = (change.after.value - change.before.value).abs() as u64;
        match subject {
            Subject::Workload(_) => (!change.is_significant(), None, *position, u64::MAX - size),
            Subject::Part(part) => (!change.is_significant(), Some(*part), *position, 0),
        }
    });
    tested.into_iter().map(|(.., change)| change).collect()
}

fn placement_changes(before: &RecordingSummary, after: &RecordingSummary) -> Vec<ValueChange> {
    let mut changes = Vec::new();
    for (name, old) in &before.workloads {
        let Some(new) = after.workloads.get(name).filter(|new| new.is_notable() || old.is_notable()) else { continue };
        let [(old_cpus, old_nodes), (new_cpus, new_nodes)] =
            [(before, old), (after, new)].map(|(summary, placement)| {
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
fn findings_of(
    summary: &RecordingSummary,
    by_workload: bool,
) -> BTreeMap<(&'static str, Option<String>), (FindingChange, f64)> {
    let mut findings = BTreeMap::new();
    let mut quiet_ns_by_key = BTreeMap::new();
    for episode in summary.findings.episodes() {
        let (id, workload, evidence) = (episode.finding.rule.id, &episode.finding.workload, &episode.finding.evidence);
        let new = FindingChange {
            id: id.to_owned(),
            level: evidence.level,
            workload: workload.clone(),
            message: evidence.message.clone(),
        };
        let key = (id, if by_workload { workload.clone() } else { None });
        let (known, share) = findings.entry(key.clone()).or_insert((new.clone(), 0.0));
        if new.level < known.level {
            *known = new;
        }
        *share += episode.seconds() / summary.findings.seconds();
        let quiet_ns = if episode.is_ongoing { 0 } else { summary.last.at_ns.saturating_sub(episode.end.at_ns) };
        let least = quiet_ns_by_key.entry(key).or_insert(quiet_ns);
        *least = quiet_ns.min(*least);
    }
    // The change between the sides should get no credit for what had ended before it.
    for (key, (finding, _)) in &mut findings {
        let quiet = Duration::from_nanos(quiet_ns_by_key[key]);
        if quiet > LONG_GONE {
            finding.message += &format!(" It had gone {} before the end of that span.", approximate_duration(quiet));
        }
    }
    findings
}

fn findings_only_in(own: &RecordingSummary, other: &RecordingSummary, by_workload: bool) -> Vec<FindingChange> {
    let (mut found, of_other) = (findings_of(own, by_workload), findings_of(other, by_workload));
    found.retain(|key, (_, share)| of_other.get(key).is_none_or(|(_, other_share)| *other_share <= *share * RESIDUE));
    found.into_values().map(|(finding, _)| finding).collect()
}
