//! The JSON of `diff` and `trial`.

use serde::Serialize;

use super::{Cpus, SCHEMA, list, rounded};
use crate::compare::{self, FindingChange, Goal, Outcome, TrialResult, TriedCandidate, UncomparedFigure, ValueChange};
use crate::report::trial::RUN_COLUMNS;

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
    target: Option<&'a str>,
    adopt: Option<&'a str>,
    ruled_out_pct: Option<f64>,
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
    difference_pct: Option<f64>,
    margin_difference_pct: Option<f64>,
    running_cpus: Option<f64>,
    waiting_pct: Option<f64>,
    throttled_pct: Option<f64>,
    local_pct: Option<f64>,
    ipc: Option<f64>,
    joules: Option<f64>,
    bzy_mhz: Option<f64>,
    dram_bytes_per_s: Option<f64>,
    estimated: Vec<&'static str>,
}

fn finding(FindingChange { id, level, workload, message }: &FindingChange) -> Finding<'_> {
    Finding { id, level: level.name(), workload: workload.as_deref(), message }
}

fn uncompared(UncomparedFigure { name, before, after, reason }: &UncomparedFigure) -> Uncompared<'_> {
    let before = before.map(rounded);
    let after = after.map(rounded);
    let reason = reason.to_string();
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

fn placement<'a>(candidate: &'a TriedCandidate, result: &TrialResult) -> Placement<'a> {
    let [time, metric] = [Goal::ShortestTime, Goal::HighestMetric].map(|goal| candidate.estimate(goal));
    let difference = candidate.difference_from(&result.candidates[0], result.goal);
    let means = RUN_COLUMNS.map(|column| (column.name, candidate.mean_of(column.read)));
    let [running_cpus, waiting_pct, throttled_pct, local_pct, bzy_mhz, ipc, dram_bytes_per_s, joules] =
        means.map(|(_, mean)| Some(rounded(mean?.value)));
    Placement {
        selector: &candidate.text,
        cpus: list(&candidate.cpus),
        seconds: candidate.values(Goal::ShortestTime),
        mean_s: time.map(|it| it.mean),
        margin_s: time.and_then(|it| it.margin()),
        metric: candidate.values(Goal::HighestMetric),
        mean_metric: metric.map(|it| it.mean),
        margin_metric: metric.and_then(|it| it.margin()),
        difference_pct: difference.map(|it| rounded(it.pct)),
        margin_difference_pct: difference.and_then(|it| it.margin_pct).map(rounded),
        running_cpus,
        waiting_pct,
        throttled_pct,
        local_pct,
        ipc,
        joules,
        bzy_mhz,
        dram_bytes_per_s,
        estimated: means.iter().filter(|(_, it)| it.is_some_and(|it| it.estimated)).map(|(name, _)| *name).collect(),
    }
}

pub fn trial(result: &TrialResult) -> serde_json::Result<String> {
    let winner = result.verdict().winner().map(|index| &result.candidates[index]);
    super::line(&Trial {
        schema: SCHEMA,
        goal: match result.goal {
            Goal::ShortestTime => "shortest_time",
            Goal::HighestMetric => "highest_metric",
            Goal::LowestMetric => "lowest_metric",
        },
        metric_unit: result.metric_unit.as_deref(),
        placements: result.candidates.iter().map(|candidate| placement(candidate, result)).collect(),
        best: winner.map(|winner| &*winner.text),
        target: result.target.as_deref(),
        adopt: winner.and_then(|winner| winner.adoption.as_deref()),
        ruled_out_pct: result.ruled_out_pct().map(rounded),
    })
}
