//! The JSON of `bench`.

use std::collections::BTreeMap;

use serde::Serialize;

use super::snapshot::{Host, host};
use super::{Cpus, SCHEMA, list, rounded};
use crate::bench::{BandwidthResult, BenchResults, CoreResult, Distance, LatencyResult, Rates, Scope, Verdict};
use crate::ids::{CpuId, NodeId};
use crate::model::Figures;

#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub(super) struct Bench<'a> {
    schema: u32,
    host: Host<'a>,
    kernel: &'static str,
    complete: bool,
    busy_host: bool,
    huge_page_pct: Option<f64>,
    bandwidth: Vec<Bandwidth>,
    latency: Vec<LatencyResult>,
    core_to_core: Vec<CorePair>,
    checks: Vec<Check<'a>>,
    findings: Vec<Finding<'a>>,
    not_compared: Vec<String>,
    notes: &'a [String],
}

#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
struct Bandwidth {
    scope: &'static str,
    number: Option<u32>,
    memory_nodes: Vec<NodeId>,
    array_bytes: u64,
    #[serde(flatten)]
    best: TeamRates,
    peak_bytes_per_s: Option<u64>,
    peak_pct: Option<f64>,
    tried: Vec<TeamRates>,
}

#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
struct TeamRates {
    cpus: Cpus,
    read_bytes_per_s: u64,
    copy_bytes_per_s: u64,
    triad_bytes_per_s: u64,
    mean_bytes_per_s: BTreeMap<String, u64>,
}

#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
struct CorePair {
    a: CpuId,
    b: CpuId,
    within: &'static str,
    ns: f64,
}

#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
struct Check<'a> {
    name: &'static str,
    source: &'a str,
    counted: f64,
    expected: f64,
    agrees: bool,
}

#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
struct Finding<'a> {
    id: &'static str,
    level: &'static str,
    message: &'a str,
    remedy: &'a str,
}

pub fn bench(results: &BenchResults, verdict: &Verdict, figures: &Figures) -> serde_json::Result<String> {
    let pair = |&CoreResult { cpus: [a, b], ns }: &CoreResult| CorePair {
        a,
        b,
        within: Distance::between(a, b, figures.topology()).keyword(),
        ns: rounded(ns),
    };
    let checks = results.checks.iter().map(|check| Check {
        name: check.name,
        source: &check.source,
        counted: rounded(check.counted),
        expected: rounded(check.expected),
        agrees: check.agrees(),
    });
    let findings = verdict.findings.iter().map(|found| Finding {
        id: found.id,
        level: found.level.name(),
        message: &found.message,
        remedy: &found.remedy,
    });
    super::line(&Bench {
        schema: SCHEMA,
        host: host(figures),
        kernel: results.kernel,
        complete: results.is_complete,
        busy_host: results.other_load.is_some(),
        huge_page_pct: results.huge_page_pct.map(rounded),
        bandwidth: results.bandwidth.iter().map(|result| bandwidth(result, verdict)).collect(),
        latency: results.latency.iter().map(|&result| LatencyResult { ns: rounded(result.ns), ..result }).collect(),
        core_to_core: results.core_to_core.iter().map(pair).collect(),
        checks: checks.collect(),
        findings: findings.collect(),
        not_compared: verdict.not_compared.iter().map(|scope| scope.label()).collect(),
        notes: &results.notes,
    })
}

fn bandwidth(result: &BandwidthResult, verdict: &Verdict) -> Bandwidth {
    let share = verdict.peak_shares.iter().find(|share| Scope::Part(share.part) == result.scope);
    Bandwidth {
        scope: result.scope.keyword(),
        number: result.scope.number(),
        memory_nodes: result.memory_nodes.iter().collect(),
        array_bytes: result.array_bytes,
        best: team_rates(&result.best()),
        peak_bytes_per_s: share.map(|share| share.peak.value as u64),
        peak_pct: share.map(|share| rounded(share.pct().value)),
        tried: result.tried.iter().map(team_rates).collect(),
    }
}

fn team_rates(rates: &Rates) -> TeamRates {
    let [read_bytes_per_s, copy_bytes_per_s, triad_bytes_per_s] = rates.bytes_per_s.map(|rate| rate as u64);
    let means =
        Rates::KERNELS.iter().zip(rates.mean_bytes_per_s).map(|(name, rate)| (name.to_lowercase(), rate as u64));
    TeamRates {
        cpus: list(&rates.cpus),
        read_bytes_per_s,
        copy_bytes_per_s,
        triad_bytes_per_s,
        mean_bytes_per_s: means.collect(),
    }
}
