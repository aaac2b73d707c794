//! Compares two results of `bench --format json`. Each holds one run, so its noise is judged by fixed limits, and by
//! how far a run's mean lies from its best.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;

use super::diff::{Diff, FigureChange, FindingChange, ValueChange};
use super::statistics::median;
use crate::findings::Severity;
use crate::model::{Figure, Unit};
use crate::text::Text;

const MEMORY_NOISE: f64 = 0.05;
const CORE_TO_CORE_NOISE: f64 = 0.10;

/// The fields of a result that are compared.
#[derive(Deserialize)]
pub struct SavedBench {
    host: BTreeMap<Text, Value>,
    kernel: Text,
    complete: bool,
    busy_host: bool,
    bandwidth: Vec<Bandwidth>,
    latency: Vec<Latency>,
    core_to_core: Vec<CorePair>,
    findings: Vec<Finding>,
}

#[derive(Deserialize)]
struct Bandwidth {
    scope: Text,
    number: Option<u32>,
    read_bytes_per_s: f64,
    copy_bytes_per_s: f64,
    triad_bytes_per_s: f64,
    mean_bytes_per_s: BTreeMap<Text, f64>,
}

#[derive(Deserialize)]
struct Latency {
    cpu_node: u32,
    memory_node: u32,
    ns: f64,
}

#[derive(Deserialize)]
struct CorePair {
    within: Text,
    ns: f64,
}

#[derive(Deserialize)]
struct Finding {
    id: Text,
    level: Text,
    message: Text,
}

/// One figure of a result, by its kind, its part and its metric.
type Measurements = BTreeMap<(&'static str, String, &'static str), Measurement>;

struct Measurement {
    heading: &'static str,
    unit: Unit,
    value: f64,
    /// The share by which it may vary from run to run.
    noise: f64,
}

impl SavedBench {
    /// For `totals`, the median stands for all parts of one kind.
    fn measurements(&self, totals: bool) -> Measurements {
        let mut all: BTreeMap<_, Vec<Measurement>> = BTreeMap::new();
        for result in &self.bandwidth {
            let part = match result.number {
                Some(number) if !totals => format!("{}:{number}", result.scope),
                _ => result.scope.to_string(),
            };
            for (metric, heading, value) in [
                ("read_bytes_per_s", "Read", result.read_bytes_per_s),
                ("copy_bytes_per_s", "Copy", result.copy_bytes_per_s),
                ("triad_bytes_per_s", "Triad", result.triad_bytes_per_s),
            ] {
                let mean = result.mean_bytes_per_s.get(&*heading.to_lowercase()).copied().unwrap_or(value);
                let noise = MEMORY_NOISE.max(1.0 - mean / value);
                let measurement = Measurement { heading, unit: Unit::BytesPerSecond, value, noise };
                all.entry(("bandwidth", part.clone(), metric)).or_default().push(measurement);
            }
        }
        let latency = |value, noise| Measurement { heading: "Latency", unit: Unit::Nanoseconds, value, noise };
        for &Latency { cpu_node, memory_node, ns } in &self.latency {
            let part = match (totals, cpu_node == memory_node) {
                (true, true) => "local memory".to_owned(),
                (true, false) => "remote memory".to_owned(),
                (false, _) => format!("node:{cpu_node} to node:{memory_node}"),
            };
            all.entry(("latency", part, "ns")).or_default().push(latency(ns, MEMORY_NOISE));
        }
        for CorePair { within, ns } in &self.core_to_core {
            let key = ("core_to_core", format!("two cores of one {within}"), "ns");
            all.entry(key).or_default().push(latency(*ns, CORE_TO_CORE_NOISE));
        }
        let merged = |each: Vec<Measurement>| {
            let middle = |pick: fn(&Measurement) -> f64| median(each.iter().map(pick).collect()).unwrap_or_default();
            Measurement { value: middle(|it| it.value), noise: middle(|it| it.noise), ..each[0] }
        };
        all.into_iter().map(|(key, each)| (key, merged(each))).collect()
    }

    fn host_field(&self, name: &str) -> Option<String> {
        let words = |value: &Value| value.as_str().map_or_else(|| value.to_string(), String::from);
        let text = match self.host.get(name)? {
            Value::Null => return None,
            Value::Array(items) if items.is_empty() => "none".to_owned(),
            Value::Array(items) => Vec::from_iter(items.iter().map(words)).join(" "),
            other => words(other),
        };
        Some(Text::from(text).to_string())
    }

    fn findings_not_in(&self, other: &Self) -> Vec<FindingChange> {
        let own = self.findings.iter().filter(|found| other.findings.iter().all(|it| it.id != found.id));
        let change = |Finding { id, level, message }: &Finding| FindingChange {
            id: id.to_string(),
            level: Severity::warn_if(&**level == Severity::Warn.name()),
            workload: None,
            message: message.to_string(),
        };
        own.map(change).collect()
    }
}

impl Diff {
    pub fn of_benchmarks(before: &SavedBench, after: &SavedBench) -> Self {
        let is_same_machine =
            ["name", "cpu_model"].iter().all(|name| before.host_field(name) == after.host_field(name));
        let (old, mut new) = (before.measurements(!is_same_machine), after.measurements(!is_same_machine));
        let mut changes = Vec::new();
        for (key, old) in old {
            let Some(new) = new.remove(&key) else { continue };
            let (kind, part, metric) = key;
            let mut change = FigureChange {
                kind,
                label: part.replace(':', " ").replace("ccx", "CCX").replace("ccd", "CCD"),
                part,
                metric: metric.to_owned(),
                heading: old.heading.to_owned(),
                unit: old.unit,
                before: Figure::exact(old.value),
                after: Figure::exact(new.value),
                is_significant: false,
                is_detail: false,
            };
            change.is_significant = change.relative_size() > old.noise.max(new.noise);
            changes.push(change);
        }
        changes.sort_by(|a, b| {
            b.is_significant.cmp(&a.is_significant).then(b.relative_size().total_cmp(&a.relative_size()))
        });
        let of_host = before.host.keys().filter(|name| !["name", "caveats", "sev"].contains(&&***name));
        let of_host = of_host
            .map(|name| ValueChange::between(&name.replace('_', "-"), before.host_field(name), after.host_field(name)));
        let simd = ValueChange::between("simd", Some(before.kernel.to_string()), Some(after.kernel.to_string()));
        let mut notes = Vec::new();
        for (side, result) in [("before", before), ("after", after)] {
            if result.busy_host {
                notes.push(format!("The host was busy in the run {side}, so its figures may be low."));
            }
            if !result.complete {
                notes.push(format!("The run {side} was interrupted."));
            }
        }
        if changes.is_empty() {
            notes.push("The two results have no test in common.".to_owned());
        }
        Self {
            sides: [before, after]
                .map(|it| format!("bench on {}", it.host_field("name").as_deref().unwrap_or("a host"))),
            is_same_machine,
            changes,
            placements: Vec::new(),
            settings: of_host.chain([simd]).flatten().collect(),
            findings_gone: before.findings_not_in(after),
            findings_new: after.findings_not_in(before),
            notes,
        }
    }
}
