//! The JSON of `bench`.

use super::{SCHEMA, rounded};
use crate::bench::{BandwidthResult, BenchResults, CoreResult, Distance, LatencyResult, Rates, Scope, Verdict};
use crate::compare::SavedHost;
use crate::compare::saved_bench::{Bandwidth, Bench, Check, CorePair, Finding, Latency, Rate, TeamRates};
use crate::model::Figures;
use crate::text::Text;

pub fn bench(results: &BenchResults, verdict: &Verdict, figures: &Figures) -> serde_json::Result<String> {
    let pair = |&CoreResult { cpus: [a, b], ns }: &CoreResult| CorePair {
        a,
        b,
        within: Distance::between(a, b, figures.topology()).keyword().into(),
        ns: rounded(ns),
    };
    let latency = |&LatencyResult { cpu, cpu_node, memory_node, ns }: &LatencyResult| Latency {
        cpu,
        cpu_node,
        memory_node,
        array_bytes: Some(results.chain_bytes),
        ns: rounded(ns),
    };
    let checks = results.checks.iter().map(|check| Check {
        name: check.name.into(),
        source: Text::from(&check.source),
        counted: rounded(check.counted),
        expected: rounded(check.expected),
        agrees: check.agrees(),
    });
    let findings = verdict.findings.iter().map(|found| Finding {
        id: found.id.into(),
        level: found.level.name().into(),
        message: Text::from(&found.message),
        remedy: Text::from(&found.remedy),
    });
    super::line(&Bench {
        schema: SCHEMA,
        host: SavedHost::of(&figures.sample),
        kernel: results.kernel.into(),
        complete: results.is_complete,
        busy_host: results.other_load.is_some(),
        huge_page_pct: results.huge_page_pct.map(rounded),
        bandwidth: results.bandwidth.iter().map(|result| bandwidth(result, verdict)).collect(),
        latency: results.latency.iter().map(latency).collect(),
        core_to_core: results.core_to_core.iter().map(pair).collect(),
        checks: checks.collect(),
        findings: findings.collect(),
        judged: verdict.judged.iter().copied().map(Text::from).collect(),
        not_compared: verdict.not_compared.iter().map(|scope| scope.label().into()).collect(),
        notes: results.notes.iter().map(Text::from).collect(),
    })
}

fn bandwidth(result: &BandwidthResult, verdict: &Verdict) -> Bandwidth {
    let share = verdict.peak_shares.iter().find(|share| Scope::Part(share.part) == result.scope);
    Bandwidth {
        scope: result.scope.keyword().into(),
        number: result.scope.number(),
        memory_nodes: result.memory_nodes.iter().collect(),
        array_bytes: result.array_bytes,
        best: team_rates(&result.best()),
        peak_bytes_per_s: share.map(|share| Rate(share.peak.value as u64)),
        peak_pct: share.map(|share| rounded(share.pct().value)),
        tried: result.tried.iter().map(team_rates).collect(),
    }
}

fn team_rates(rates: &Rates) -> TeamRates {
    let [read_bytes_per_s, copy_bytes_per_s, triad_bytes_per_s] = rates.bytes_per_s.map(|rate| Rate(rate as u64));
    let means = Rates::KERNELS
        .iter()
        .zip(rates.mean_bytes_per_s)
        .map(|(name, rate)| (name.to_lowercase().into(), Rate(rate as u64)));
    TeamRates {
        cpus: rates.cpus.iter().collect(),
        read_bytes_per_s,
        copy_bytes_per_s,
        triad_bytes_per_s,
        mean_bytes_per_s: means.collect(),
    }
}
