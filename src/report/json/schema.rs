//! Derives `docs/schemas/` from the types that are printed, so that the two cannot drift apart.

use std::borrow::Cow;
use std::collections::BTreeSet;

use schemars::generate::SchemaSettings;
use schemars::transform::RecursiveTransform;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde_json::{Map, Value, json};

use super::{balance, compare, findings, pin, snapshot, tune, why};
use crate::compare::saved_bench;
use crate::model::{MetricColumn, Unit, WORKLOAD_METRICS};
use crate::testing::{assert_generated, manual};
use crate::topology::Level;

/// Stands for the fields that come from the table of metrics.
pub struct Metrics;

impl JsonSchema for Metrics {
    fn schema_name() -> Cow<'static, str> {
        "Metrics".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        let field = |column: MetricColumn| match column.state {
            Some(_) => json!({"type": ["object", "null"], "additionalProperties": {"type": "number"}}),
            None => json!({"type": ["number", "null"]}),
        };
        let fields: Map<_, _> =
            MetricColumn::with_states(1).map(|column| (column.metric.name.into(), field(column))).collect();
        let of_every_part = MetricColumn::with_states(1).filter(|column| column.metric.level == Level::Cpu);
        let required = BTreeSet::from_iter(of_every_part.map(|column| column.metric.name));
        json_schema!({"type": "object", "required": required, "properties": fields})
    }
}

/// Stands for the fields that come from the table of a workload's figures.
pub struct WorkloadMetrics;

impl JsonSchema for WorkloadMetrics {
    fn schema_name() -> Cow<'static, str> {
        "WorkloadMetrics".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        let field = |unit| json!({"type": [if unit == Unit::Bytes { "integer" } else { "number" }, "null"]});
        let fields = Map::from_iter(WORKLOAD_METRICS.iter().map(|metric| (metric.name.into(), field(metric.unit))));
        json_schema!({"type": "object", "required": Vec::from_iter(fields.keys()), "properties": fields})
    }
}

/// Stands for the numbers of a part and of those above it.
pub struct Numbers;

impl JsonSchema for Numbers {
    fn schema_name() -> Cow<'static, str> {
        "Numbers".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        let levels = [Level::Socket, Level::Ccd, Level::Ccx, Level::Core];
        let fields = Map::from_iter(levels.map(|level| (level.keyword().into(), json!({"type": "integer"}))));
        json_schema!({"type": "object", "properties": fields})
    }
}

/// Without Rust's comments and number types, which are no part of the promise.
fn schema_of<T: JsonSchema>() -> Value {
    let plain = RecursiveTransform(|schema: &mut Schema| {
        ["description", "format", "default"].into_iter().for_each(|keyword| drop(schema.remove(keyword)));
    });
    let settings = SchemaSettings::draft2020_12().for_serialize().with_transform(plain);
    settings.into_generator().into_root_schema_for::<T>().to_value()
}

fn schemas() -> [(&'static str, Value); 12] {
    [
        ("snapshot", schema_of::<snapshot::Snapshot<'_>>()),
        ("check", schema_of::<findings::Check<'_>>()),
        ("why", schema_of::<why::Why<'_>>()),
        ("why-list", schema_of::<why::WhyList<'_>>()),
        ("balance", schema_of::<balance::Balance<'_>>()),
        ("bench", schema_of::<saved_bench::Bench>()),
        ("tune", schema_of::<tune::Tune<'_>>()),
        ("trial", schema_of::<compare::Trial<'_>>()),
        ("diff", schema_of::<compare::Diff<'_>>()),
        ("pin", schema_of::<pin::Pin<'_>>()),
        ("undo", schema_of::<pin::Undo<'_>>()),
        ("undo-list", schema_of::<pin::UndoList<'_>>()),
    ]
}

fn field_names(schema: &Value) -> BTreeSet<&str> {
    let own = schema["properties"].as_object().into_iter().flat_map(Map::keys).map(String::as_str);
    own.chain(schema["$defs"].as_object().into_iter().flat_map(Map::values).flat_map(field_names)).collect()
}

#[test]
fn the_schemas_are_those_of_the_types() {
    for (name, schema) in schemas() {
        assert_generated(&format!("../schemas/{name}.json"), "", &format!("{schema:#}\n"));
    }
}

#[test]
fn the_manual_names_every_field() {
    let page = manual("json.md") + &manual("workload-figures.md");
    for (name, schema) in schemas() {
        let mut missing = field_names(&schema);
        missing.retain(|field| !page.contains(&format!("`{field}`")) && !page.contains(&format!(".{field}`")));
        assert!(missing.is_empty(), "docs/reference/json.md lacks {missing:?} of {name}");
    }
}
