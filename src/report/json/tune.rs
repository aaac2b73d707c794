//! The JSON of `tune`: the settings, and what a change wrote.

use serde::Serialize;

use super::{SCHEMA, pin};
use crate::change::ChangeReport;
use crate::change::tune::{SettingState, TuneScope};
use crate::ids::IdSet;

#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub(super) struct Tune<'a> {
    schema: u32,
    dry_run: bool,
    id: Option<String>,
    complete: Option<bool>,
    settings: Vec<Setting<'a>>,
    writes: Vec<pin::Setting<'a>>,
    warnings: &'a [String],
    notes: &'a [String],
}

#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[cfg_attr(test, schemars(rename = "SettingState"))]
struct Setting<'a> {
    name: &'static str,
    scope: &'static str,
    /// Null where the CPUs or nodes differ.
    value: Option<&'a str>,
    values: Vec<Value<'a>>,
    choices: &'a [String],
    reason: Option<&'static str>,
}

#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
struct Value<'a> {
    value: &'a str,
    cpus: Option<Vec<u32>>,
    nodes: Option<Vec<u32>>,
}

fn setting(state: &SettingState) -> Setting<'_> {
    let ids = |scope, ids: &IdSet<u32>| (state.scope == scope).then(|| ids.iter().collect());
    let values = state.values.iter().map(|(value, set)| Value {
        value,
        cpus: ids(TuneScope::Cpu, set),
        nodes: ids(TuneScope::Node, set),
    });
    Setting {
        name: state.name,
        scope: state.scope.keyword(),
        value: if let [(only, _)] = &state.values[..] { Some(only) } else { None },
        values: values.collect(),
        choices: &state.choices,
        reason: state.reason,
    }
}

/// `report` is None for a list, and a prediction in a dry run.
pub fn tune(
    states: &[SettingState],
    warnings: &[String],
    report: Option<&ChangeReport>,
    dry_run: bool,
) -> serde_json::Result<String> {
    super::line(&Tune {
        schema: SCHEMA,
        dry_run,
        id: report.and_then(|report| report.id).map(|id| id.to_string()),
        complete: report.filter(|_| !dry_run).map(ChangeReport::is_complete),
        settings: states.iter().map(setting).collect(),
        writes: report.map(|report| pin::settings(&report.settings, &report.files)).unwrap_or_default(),
        warnings,
        notes: report.map_or(&[], |report| &report.errors),
    })
}
