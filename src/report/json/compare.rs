//! The JSON of `diff` and `trial`.

use serde::Serialize;

use super::{Cpus, SCHEMA, list, rounded};
use crate::compare::{self, FindingChange, Goal, Outcome, TrialPlacement, TrialVerdict, UncomparedFigure, ValueChange};

#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub(super) struct Diff<'a> {
    schema: u32,
    same_machine: bool,
    too_short: bool,
    changes: Vec<Change<'a>>,
    not_compared: Vec<Uncompared<'a>>,
    placements: &'a [ValueChange],
    settings: &'a [ValueChange],
    settings_not_compared: &'a [String],
    findings_gone: Vec<Finding<'a>>,
    findings_new: Vec<Finding<'a>>,
    notes: &'a [String],
}

#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
struct Change<'a> {
    kind: &'a str,
    part: &'a str,
    metric: &'a str,
    before: f64,
    after: f64,
    significant: bool,
    tested: bool,
    estimated: bool,
}

#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
struct Uncompared<'a> {
    kind: &'a str,
    part: &'a str,
    metric: &'a str,
    before: Option<f64>,
    after: Option<f64>,
    reason: String,
}

#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
struct Finding<'a> {
    id: &'a str,
    level: &'a str,
    workload: Option<&'a str>,
    message: &'a str,
}

#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub(super) struct Trial<'a> {
    schema: u32,
    goal: &'static str,
    metric_unit: Option<&'a str>,
    placements: Vec<Placement<'a>>,
    best: Option<&'a str>,
}

#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
struct Placement<'a> {
    selector: &'a str,
    cpus: Cpus,
    seconds: Vec<f64>,
    mean_s: Option<f64>,
    margin_s: Option<f64>,
    metric: Vec<f64>,
    mean_metric: Option<f64>,
    margin_metric: Option<f64>,
    joules: Option<f64>,
    bzy_mhz: Option<f64>,
    dram_bytes_per_s: Option<f64>,
    estimated: Vec<&'static str>,
}

fn finding(FindingChange { id, level, workload, message }: &FindingChange) -> Finding<'_> {
    Finding { id, level: level.name(), workload: workload.as_deref(), message }
}

fn uncompared(UncomparedFigure { name, before, after, reason }: &UncomparedFigure) -> Uncompared<'_> {
    let (before, after, reason) = (before.map(rounded), after.map(rounded), reason.to_string());
    Uncompared { kind: name.kind, part: &name.part, metric: &name.metric, before, after, reason }
}

pub fn diff(diff: &compare::Diff) -> serde_json::Result<String> {
    let changes = diff.changes.iter().map(|change| Change {
        kind: change.name.kind,
        part: &change.name.part,
        metric: &change.name.metric,
        before: rounded(change.before.value),
        after: rounded(change.after.value),
        significant: change.is_significant(),
        tested: change.outcome != Outcome::Untested,
        estimated: change.before.estimated || change.after.estimated,
    });
    super::line(&Diff {
        schema: SCHEMA,
        same_machine: diff.is_same_machine,
        too_short: diff.too_few_intervals.is_some(),
        changes: changes.collect(),
        not_compared: diff.not_compared.iter().map(uncompared).collect(),
        placements: &diff.placements,
        settings: &diff.settings.changed,
        settings_not_compared: &diff.settings.unknown,
        findings_gone: diff.findings_gone.iter().map(finding).collect(),
        findings_new: diff.findings_new.iter().map(finding).collect(),
        notes: &diff.notes,
    })
}

fn placement(placement: &TrialPlacement) -> Placement<'_> {
    let [time, metric] = [Goal::ShortestTime, Goal::HighestMetric].map(|goal| placement.estimate(goal));
    let counters = [
        ("joules", placement.mean_of(|run| run.joules)),
        ("bzy_mhz", placement.mean_of(|run| run.mhz)),
        ("dram_bytes_per_s", placement.mean_of(|run| run.dram_bytes_per_s)),
    ];
    let [joules, bzy_mhz, dram_bytes_per_s] = counters.map(|(_, figure)| Some(rounded(figure?.value)));
    Placement {
        selector: &placement.selector,
        cpus: list(&placement.cpus),
        seconds: placement.values(Goal::ShortestTime),
        mean_s: time.map(|it| it.mean),
        margin_s: time.and_then(|it| it.margin()),
        metric: placement.values(Goal::HighestMetric),
        mean_metric: metric.map(|it| it.mean),
        margin_metric: metric.and_then(|it| it.margin()),
        joules,
        bzy_mhz,
        dram_bytes_per_s,
        estimated: counters.iter().filter(|(_, it)| it.is_some_and(|it| it.estimated)).map(|(name, _)| *name).collect(),
    }
}

pub fn trial(placements: &[TrialPlacement], goal: Goal, metric_unit: Option<&str>) -> serde_json::Result<String> {
    super::line(&Trial {
        schema: SCHEMA,
        goal: match goal {
            Goal::ShortestTime => "shortest_time",
            Goal::HighestMetric => "highest_metric",
            Goal::LowestMetric => "lowest_metric",
        },
        metric_unit,
        placements: placements.iter().map(placement).collect(),
        best: TrialVerdict::of(placements, goal).winner().map(|index| &*placements[index].selector),
    })
}
