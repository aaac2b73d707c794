//! The result of `trial`: a table of the candidates, the figures that explain them, and the verdict.

use super::document::{Block, Table};
use super::{markdown, plain};
use crate::compare::{Difference, Estimate, Goal, TrialResult, TriedCandidate};
use crate::feed::RunFigures;
use crate::model::Figure;
use crate::text::{ABSENT, Text, count, or_absent};

/// A figure that explains a result.
pub struct RunColumn {
    pub heading: &'static str,
    /// In JSON.
    pub name: &'static str,
    pub read: fn(&RunFigures) -> Option<Figure>,
    factor: f64,
    decimals: usize,
}

#[rustfmt::skip]
pub const RUN_COLUMNS: [RunColumn; 8] = [
    RunColumn { heading: "CPUs used", name: "running_cpus", read: |it| it.running_cpus, factor: 1.0, decimals: 1 },
    RunColumn { heading: "Waited%", name: "waiting_pct", read: |it| it.waiting_pct, factor: 1.0, decimals: 0 },
    RunColumn { heading: "Throttled%", name: "throttled_pct", read: |it| it.throttled_pct, factor: 1.0, decimals: 0 },
    RunColumn { heading: "Local%", name: "local_pct", read: |it| it.local_pct, factor: 1.0, decimals: 0 },
    RunColumn { heading: "MHz", name: "bzy_mhz", read: |it| it.mhz, factor: 1.0, decimals: 0 },
    RunColumn { heading: "IPC", name: "ipc", read: |it| it.ipc, factor: 1.0, decimals: 2 },
    RunColumn { heading: "DRAM GB/s", name: "dram_bytes_per_s", read: |it| it.dram_bytes_per_s, factor: 1e-9, decimals: 1 },
    RunColumn { heading: "Joules", name: "joules", read: |it| it.joules, factor: 1.0, decimals: 0 },
];

pub fn trial_text(result: &TrialResult, is_markdown: bool) -> String {
    let rounds = count(result.candidates.first().map_or(0, |first| first.runs.len()), "round");
    let subject = result.target.as_ref().map(|target| format!(" on {target}")).unwrap_or_default();
    let mut blocks = vec![Block::Title(format!("Trial{subject}, in {rounds}")), Block::Table(results(result))];
    let explanations = explanations(&result.candidates);
    if explanations.columns.len() > 1 {
        blocks.push(Block::Table(explanations));
    }
    blocks.extend(verdict(result));
    if is_markdown { markdown::render(&blocks) } else { plain::render(&blocks) }
}

fn name(candidate: &TriedCandidate) -> String {
    Text::from(&candidate.text).to_string()
}

/// With four digits, in the unit that suits the mean.
fn mean_with_margin(estimate: Estimate, goal: Goal, metric_unit: Option<&str>) -> String {
    let (factor, unit) = match goal {
        Goal::ShortestTime if estimate.mean < 1.0 => (1e3, Some("ms")),
        Goal::ShortestTime => (1.0, Some("s")),
        _ => (1.0, metric_unit),
    };
    let decimals = (3.0 - (estimate.mean * factor).abs().max(1e-3).log10().floor()).max(0.0) as usize;
    let margin = estimate.margin().map(|margin| format!(" ± {:.decimals$}", margin * factor)).unwrap_or_default();
    let unit = unit.map(|unit| format!(" {unit}")).unwrap_or_default();
    format!("{:.decimals$}{margin}{unit}", estimate.mean * factor)
}

fn results(TrialResult { candidates, goal, metric_unit, .. }: &TrialResult) -> Table {
    let mean = |candidate: &TriedCandidate| {
        or_absent(candidate.estimate(*goal).map(|estimate| mean_with_margin(estimate, *goal, metric_unit.as_deref())))
    };
    let against_first = |candidate: &TriedCandidate| match candidate.difference_from(&candidates[0], *goal) {
        _ if std::ptr::eq(candidate, &candidates[0]) => String::new(),
        Some(Difference { pct, margin_pct: Some(margin) }) => format!("{pct:+.1}% ± {margin:.1}"),
        Some(Difference { pct, margin_pct: None }) => format!("{pct:+.1}%"),
        None => ABSENT.to_owned(),
    };
    Table::default()
        .left("Candidate", candidates, name)
        .left("CPUs", candidates, |candidate| candidate.cpus.to_string())
        .right(if *goal == Goal::ShortestTime { "Time (95% CI)" } else { "Metric (95% CI)" }, candidates, mean)
        .right("Against the first (99% CI)", candidates, against_first)
}

/// A column is left out if no candidate has its figure, or all have 0.
fn explanations(candidates: &[TriedCandidate]) -> Table {
    let is_telling = |column: &&RunColumn| {
        candidates.iter().filter_map(|candidate| candidate.mean_of(column.read)).any(|mean| mean.value > 0.0)
    };
    RUN_COLUMNS.iter().filter(is_telling).fold(Table::default().left("Candidate", candidates, name), |table, column| {
        let written = |mean: Figure| {
            format!("{}{:.*}", if mean.estimated { "~" } else { "" }, column.decimals, mean.value * column.factor)
        };
        table.right(column.heading, candidates, |candidate| or_absent(candidate.mean_of(column.read).map(written)))
    })
}

fn verdict(result: &TrialResult) -> Vec<Block> {
    let (verdict, mut lines) = (result.verdict(), Vec::new());
    let names = |indexes: &[usize]| {
        let names = Vec::from_iter(indexes.iter().map(|&index| format!("'{}'", name(&result.candidates[index]))));
        match &names[..] {
            [earlier @ .., last] if !earlier.is_empty() => format!("{} and {last}", earlier.join(", ")),
            _ => names.concat(),
        }
    };
    let best_is = match result.goal {
        Goal::ShortestTime => "is the fastest",
        Goal::HighestMetric => {
            lines.push("Higher counts as better; --lower-is-better reverses that.".to_owned());
            "has the highest metric"
        }
        Goal::LowestMetric => {
            lines.push("Lower counts as better; --higher-is-better reverses that.".to_owned());
            "has the lowest metric"
        }
    };
    let leaders = names(&verdict.leaders);
    let Some(winner) = verdict.winner() else {
        lines.push(format!("No winner: these rounds cannot tell {leaders} apart."));
        lines.push(match result.ruled_out_pct() {
            Some(pct) => format!("A difference of more than {pct:.1}% is ruled out; more rounds (-n) narrow that."),
            None => "No difference is ruled out; more rounds (-n) are needed.".to_owned(),
        });
        if !verdict.beaten.is_empty() {
            lines.push(format!("Behind them: {}.", names(&verdict.beaten)));
        }
        return vec![Block::Lines(lines)];
    };
    let adoption = &result.candidates[winner].adoption;
    let next = if adoption.is_some() { "To adopt it:" } else { "There is nothing to change." };
    lines.push(format!("{leaders} {best_is}. {next}"));
    let command = adoption.iter().map(|command| Block::Command(Text::from(command).to_string()));
    [Block::Lines(lines)].into_iter().chain(command).collect()
}
