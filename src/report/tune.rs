//! The text of `tune`: the list of settings, and the preview of a change.

use super::document::{Block, Table};
use super::plain;
use crate::change::tune::{PlannedSetting, SettingState, TunePlan, TuneScope};
use crate::ids::{CpuId, IdSet};
use crate::text::{ABSENT, Text};
use crate::topology::Topology;

fn place(scope: TuneScope, ids: &IdSet<u32>, topology: &Topology) -> String {
    match scope {
        TuneScope::Machine => "machine".to_owned(),
        TuneScope::Node => format!("node {ids}"),
        TuneScope::Cpu => match topology.describe(&ids.iter().map(CpuId).collect()) {
            all if all == "all" => "all CPUs".to_owned(),
            list if list == ids.to_string() => format!("CPU {list}"),
            name => name,
        },
    }
}

/// One value, or each with the CPUs or nodes that have it.
fn values(state: &SettingState, topology: &Topology) -> String {
    let placed = |(value, ids): &(String, IdSet<u32>)| {
        let each = if state.scope == TuneScope::Node && ids.len() > 1 { " each" } else { "" };
        format!("{value}{each} on {}", place(state.scope, ids, topology))
    };
    let text = match &state.values[..] {
        [] => ABSENT.to_owned(),
        [(value, _)] if state.scope != TuneScope::Node || value == "0" => value.clone(),
        several => Vec::from_iter(several.iter().map(placed)).join("; "),
    };
    Text::from(text).to_string()
}

fn warning_block(warnings: &[String]) -> Option<Block> {
    (!warnings.is_empty()).then(|| Block::Facts(warnings.iter().map(|warning| ("Warning", warning.clone())).collect()))
}

pub fn list_text(states: &[SettingState], warnings: &[String], topology: &Topology) -> String {
    let choices = |state: &SettingState| match state.reason {
        Some(reason) => format!("none: {reason}"),
        None if state.choices.is_empty() => "a number of pages".to_owned(),
        None => Text::from(state.choices.join(" ")).to_string(),
    };
    let table = Table::default()
        .left("Setting", states, |state| state.name.to_owned())
        .left("Value", states, |state| values(state, topology))
        .left("Scope", states, |state| state.scope.keyword().replace("cpu", "CPU"))
        .left("Choices", states, choices);
    let hint = "To change one: epyctop tune SETTING=VALUE [--cpus SELECTOR] [--dry-run]";
    plain::render(&Vec::from_iter(
        [Block::Table(table)].into_iter().chain(warning_block(warnings)).chain([Block::Note(hint.to_owned())]),
    ))
}

pub fn plan_text(plan: &TunePlan<'_>) -> String {
    let (rows, topology) = (&plan.settings, plan.target.topology);
    let applies_to = |it: &PlannedSetting| match it.before.scope {
        TuneScope::Node => place(TuneScope::Node, &plan.target.nodes.iter().map(|node| node.0).collect(), topology),
        scope => place(scope, &plan.target.cpus.iter().map(|cpu| cpu.0).collect(), topology),
    };
    let wanted = |it: &PlannedSetting| {
        let is_total = it.before.scope == TuneScope::Node && plan.target.nodes.len() > 1;
        format!("{}{}", it.wanted, if is_total { " in all" } else { "" })
    };
    let table = Table::default()
        .left("Setting", rows, |it| it.before.name.to_owned())
        .left("Where", rows, applies_to)
        .left("Now", rows, |it| values(&it.before, topology))
        .left("New", rows, wanted);
    let mut blocks = vec![Block::Table(table)];
    blocks.extend(warning_block(&plan.warnings));
    plain::render(&blocks)
}
