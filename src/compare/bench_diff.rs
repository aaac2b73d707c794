//! Compares two results of `bench --format json`. Each holds one run, so its noise is judged by fixed limits, and by
//! how far a run's mean lies from its best.

use std::collections::{BTreeMap, BTreeSet};

use super::diff::{Diff, FigureChange, FigureName, FindingChange, SettingChanges, UncomparedFigure};
use super::measured::{Incomparable, NotMeasured, Outcome};
use super::saved_bench::{Bandwidth, Bench, CACHE_NOTE, CorePair, Finding, Latency};
use super::statistics::median;
use crate::findings::Severity;
use crate::ids::NodeId;
use crate::model::{Figure, Unit};
use crate::text::{Text, size};

const MEMORY_NOISE: f64 = 0.05;
const CORE_TO_CORE_NOISE: f64 = 0.10;
/// From this many points, a difference in the share of huge pages is worth a note.
const HUGE_PAGE_POINTS: f64 = 10.0;

/// One figure of a result, by its kind, its part and its metric.
type Measurements = BTreeMap<(&'static str, String, &'static str), Measurement>;

struct Measurement {
    heading: &'static str,
    unit: Unit,
    value: f64,
    /// The share by which it may vary from run to run.
    noise: f64,
    array_bytes: Option<u64>,
    /// Those of the largest team.
    threads: Option<usize>,
}

impl Bandwidth {
    fn part(&self, totals: bool) -> String {
        let is_other = |node: &&NodeId| &*self.scope == "node" && Some(node.0) != self.number;
        match (self.number.filter(|_| !totals), self.memory_nodes.iter().find(is_other)) {
            (Some(number), Some(memory)) => format!("node:{number} to node:{memory}"),
            (Some(number), None) => format!("{}:{number}", self.scope),
            (None, Some(_)) => "node to remote memory".to_owned(),
            (None, None) => self.scope.to_string(),
        }
    }
}

impl Bench {
    /// For `totals`, the median stands for all parts of one kind.
    fn measurements(&self, totals: bool, other: &Self) -> Measurements {
        let mut all: BTreeMap<_, Vec<Measurement>> = BTreeMap::new();
        for result @ Bandwidth { best, .. } in &self.bandwidth {
            let array_bytes = Some(result.array_bytes);
            let threads = result.tried.iter().map(|it| it.cpus.len()).max();
            for (metric, heading, rate) in [
                ("read_bytes_per_s", "Read", best.read_bytes_per_s),
                ("copy_bytes_per_s", "Copy", best.copy_bytes_per_s),
                ("triad_bytes_per_s", "Triad", best.triad_bytes_per_s),
            ] {
                let value = rate.0 as f64;
                let mean = best.mean_bytes_per_s.get(&*heading.to_lowercase());
                let noise = MEMORY_NOISE.max(1.0 - mean.unwrap_or(&rate).0 as f64 / value);
                let measurement =
                    Measurement { heading, unit: Unit::BytesPerSecond, value, noise, array_bytes, threads };
                all.entry(("bandwidth", result.part(totals), metric)).or_default().push(measurement);
            }
        }
        let latency = |value, noise, array_bytes| Measurement {
            heading: "Latency",
            unit: Unit::Nanoseconds,
            value,
            noise,
            array_bytes,
            threads: None,
        };
        for &Latency { cpu_node, memory_node, array_bytes, ns, .. } in &self.latency {
            let part = match (totals, cpu_node == memory_node) {
                (true, true) => "local memory".to_owned(),
                (true, false) => "remote memory".to_owned(),
                (false, _) => format!("node:{cpu_node} to node:{memory_node}"),
            };
            all.entry(("latency", part, "ns")).or_default().push(latency(ns, MEMORY_NOISE, array_bytes));
        }
        // Only --full has every pair, so the pairs that both runs have stand for their distance.
        let other_pairs = BTreeSet::from_iter(other.core_to_core.iter().map(|it| (it.a, it.b, &it.within)));
        let is_shared = |it: &&CorePair| !totals && other_pairs.contains(&(it.a, it.b, &it.within));
        let shared_distances = BTreeSet::from_iter(self.core_to_core.iter().filter(is_shared).map(|it| &it.within));
        for pair in self.core_to_core.iter().filter(|it| is_shared(it) || !shared_distances.contains(&it.within)) {
            let key = ("core_to_core", format!("two cores of one {}", pair.within), "ns");
            all.entry(key).or_default().push(latency(pair.ns, CORE_TO_CORE_NOISE, None));
        }
        let merged = |each: Vec<Measurement>| {
            let middle = |pick: fn(&Measurement) -> f64| median(each.iter().map(pick).collect());
            Some(Measurement { value: middle(|it| it.value)?, noise: middle(|it| it.noise)?, ..*each.first()? })
        };
        all.into_iter().filter_map(|(key, each)| Some((key, merged(each)?))).collect()
    }

    fn cache_note(&self) -> Option<&Text> {
        self.notes.iter().find(|note| note.ends_with(CACHE_NOTE))
    }

    fn findings_not_in(&self, other: &Self) -> Vec<FindingChange> {
        let own = self.findings.iter().filter(|found| other.findings.iter().all(|it| it.id != found.id));
        let change = |Finding { id, level, message, .. }: &Finding| FindingChange {
            id: id.to_string(),
            level: Severity::warn_if(&**level == Severity::Warn.name()),
            workload: None,
            message: message.to_string(),
        };
        own.map(change).collect()
    }

    /// Whether this run would have found what `other` found under that id.
    fn has_checked(&self, id: &str, other: &Self) -> bool {
        let Some(scope @ ("ccx" | "node" | "socket")) = id.strip_prefix("slow-") else {
            return self.judged.iter().any(|rule| &**rule == id);
        };
        let parts =
            |run: &Self| run.bandwidth.iter().filter(|it| &*it.scope == scope).filter_map(|it| it.number).collect();
        let [own, others]: [BTreeSet<u32>; 2] = [self, other].map(parts);
        own.len() > 1 && own.len() >= others.len() && self.cache_note() == other.cache_note()
    }

    fn remarks(&self, side: &str) -> Vec<String> {
        let mut remarks = Vec::from_iter(self.notes.iter().map(|note| format!("The run {side} noted: {note}")));
        if self.busy_host {
            remarks.push(format!("The host was busy in the run {side}, so its figures may be low."));
        }
        if !self.complete {
            remarks.push(format!("The run {side} was not complete."));
        }
        for check in self.checks.iter().filter(|check| !check.agrees) {
            remarks.push(format!("In the run {side}, the check of the counter for {} failed.", check.name));
        }
        remarks
    }
}

/// Another processor has other caches and cores, and so rightly other arrays and teams.
fn mismatch(runs: [&Bench; 2], old: &Measurement, new: &Measurement) -> Option<Incomparable> {
    let is_same_model = runs[0].host.cpu_model == runs[1].host.cpu_model;
    let cache_notes = runs.map(Bench::cache_note);
    let has_other_size = match old.array_bytes.zip(new.array_bytes) {
        Some((old, new)) => old != new && (is_same_model || cache_notes != [None, None]),
        // Version 0.1 saved no size for the latency, except in that note.
        None => cache_notes[0] != cache_notes[1],
    };
    if is_same_model && old.threads != new.threads {
        Some(Incomparable::OtherThreadCount)
    } else {
        has_other_size.then_some(Incomparable::OtherArraySize)
    }
}

impl Diff {
    pub fn of_benchmarks(before: &Bench, after: &Bench) -> Self {
        let runs = [before, after];
        let mut diff = Self {
            sides: runs.map(|it| format!("bench on {}", it.host.name.as_deref().unwrap_or("a host"))),
            is_same_machine: before.host.is_same_machine(&after.host),
            settings: SettingChanges::of_hosts(&before.host, &after.host),
            notes: [before.remarks("before"), after.remarks("after")].concat(),
            ..Self::default()
        };
        diff.settings.add("simd", Some(before.kernel.to_string()), Some(after.kernel.to_string()));
        let has_other_nodes = diff.settings.changed.iter().any(|setting| setting.name == "numa-mode");
        if has_other_nodes && diff.is_same_machine {
            diff.notes.push("The nodes differ, so the runs are compared by their totals.".to_owned());
        }
        diff.add_measurements(runs, has_other_nodes || !diff.is_same_machine);
        if let Some((old, new)) = before.huge_page_pct.zip(after.huge_page_pct)
            && (old - new).abs() >= HUGE_PAGE_POINTS
        {
            diff.notes.push(format!("Huge pages held {old:.0}% of the arrays before, and {new:.0}% after."));
        }
        let was_checked = |side: usize, id: &str| runs[side].has_checked(id, runs[1 - side]);
        diff.set_findings([before.findings_not_in(after), after.findings_not_in(before)], was_checked);
        diff
    }

    fn add_measurements(&mut self, runs @ [before, after]: [&Bench; 2], totals: bool) {
        let (old, new) = (before.measurements(totals, after), after.measurements(totals, before));
        let mut sizes = None;
        for (key @ (kind, part, metric), like) in BTreeMap::from_iter(old.iter().chain(&new)) {
            let name = FigureName {
                kind,
                part: part.clone(),
                label: part.replace(':', " ").replace("ccx", "CCX").replace("ccd", "CCD"),
                metric: (*metric).to_owned(),
                heading: like.heading.to_owned(),
                unit: like.unit,
            };
            let [old, new] = [&old, &new].map(|all| all.get(key).ok_or(NotMeasured::NoValue));
            let alike = Incomparable::both(old, new).and_then(|(old, new)| match mismatch(runs, old, new) {
                Some(reason) if *kind != "core_to_core" => Err(reason),
                _ => Ok((old, new)),
            });
            match alike {
                Ok((old, new)) => {
                    let ([before, after], outcome) = ([old.value, new.value].map(Figure::exact), Outcome::Unchanged);
                    let mut change = FigureChange { name, before, after, outcome, is_detail: false };
                    if change.relative_size() > old.noise.max(new.noise) {
                        change.outcome = Outcome::Changed;
                    }
                    self.changes.push(change);
                }
                Err(reason) => {
                    if reason == Incomparable::OtherArraySize {
                        sizes = sizes
                            .or(old.ok().and_then(|it| it.array_bytes).zip(new.ok().and_then(|it| it.array_bytes)));
                    }
                    let [before, after] = [old, new].map(|side| side.ok().map(|it| it.value));
                    self.not_compared.push(UncomparedFigure { name, before, after, reason });
                }
            }
        }
        if let Some((old, new)) = sizes {
            let (old, new) = (size(old), size(new));
            self.notes
                .push(format!("Arrays had {old} before and {new} after; give both runs the same --size, or none."));
        }
        self.changes.sort_by(|a, b| a.outcome.cmp(&b.outcome).then(b.relative_size().total_cmp(&a.relative_size())));
    }
}
