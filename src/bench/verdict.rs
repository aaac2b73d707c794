//! Compares each CCX, node and socket with its peers, and the machine with its DIMMs.

use super::plan::Scope;
use super::results::{BandwidthResult, BenchResults, CounterCheck, Rates};
use crate::compare::median;
use crate::findings::{CheckReport, Severity};
use crate::ids::IdSet;
use crate::model::{Figure, Figures};
use crate::topology::{Level, Part, Topology};

const SLOW_PCT: f64 = 10.0;
/// The rules of `check` that bear on accepting a server.
const HARDWARE_RULES: [&str; 4] = ["uneven-memory", "slow-dimms", "ecc-errors", "pcie-degraded"];

pub struct Verdict {
    pub findings: Vec<BenchFinding>,
    /// The rules on hardware that could be evaluated.
    pub judged: Vec<&'static str>,
    pub peak_shares: Vec<PeakShare>,
    /// Whether any part had a peer to be compared with.
    pub has_peers: bool,
    /// The parts that had none, although there are others of their kind.
    pub not_compared: Vec<Scope>,
}

#[derive(Debug, PartialEq)]
pub struct BenchFinding {
    pub id: &'static str,
    /// A part that is slower than its peers is a warning. The rules on hardware give notes.
    pub level: Severity,
    pub message: String,
    pub remedy: String,
}

/// A socket's or the machine's fastest kernel, beside what its memory could carry.
pub struct PeakShare {
    pub part: Part,
    pub kernel: &'static str,
    pub bytes_per_s: f64,
    pub peak: Figure,
}

impl PeakShare {
    pub fn pct(&self) -> Figure {
        Figure { value: self.bytes_per_s / self.peak.value * 100.0, ..self.peak }
    }
}

/// The kernel in which a part is furthest below its peers.
pub(super) struct Shortfall {
    kernel: &'static str,
    own: f64,
    of_peers: f64,
}

impl Verdict {
    pub fn of(results: &[BandwidthResult], figures: &Figures) -> Self {
        let topology = figures.topology();
        let report = CheckReport::of(figures);
        let judged = HARDWARE_RULES.into_iter().filter(|rule| !report.has_skipped(rule)).collect();
        let of_rules = report.findings.into_iter().filter(|found| HARDWARE_RULES.contains(&found.rule.id));
        let of_rules = of_rules.map(|found| BenchFinding {
            id: found.rule.id,
            level: found.evidence.level,
            message: found.evidence.message,
            remedy: found.evidence.remedy.command,
        });
        Self {
            findings: slow_parts(results, topology).into_iter().chain(of_rules).collect(),
            judged,
            peak_shares: results.iter().filter_map(|result| peak_share(result, figures)).collect(),
            not_compared: not_compared(results, topology),
            has_peers: results.iter().any(|result| !peers(result, results, topology).is_empty()),
        }
    }

    pub fn has_warning(&self) -> bool {
        self.findings.iter().any(|finding| finding.level == Severity::Warn)
    }

    /// Whether every test ran, nothing is worth a warning, and the counters agree with the known loads.
    pub fn passes(&self, results: &BenchResults) -> bool {
        results.is_complete && !self.has_warning() && results.checks.iter().all(CounterCheck::agrees)
    }

    pub fn skipped_rules(&self) -> Vec<&'static str> {
        HARDWARE_RULES.into_iter().filter(|rule| !self.judged.contains(rule)).collect()
    }
}

/// Only for a part of which every CCX, every node and half of the cores were used, since fewer cannot reach the peak.
fn peak_share(result: &BandwidthResult, figures: &Figures) -> Option<PeakShare> {
    let (Scope::Part(part), topology) = (result.scope, figures.topology()) else { return None };
    let all = topology.without_smt(&topology.online_in(part));
    let used = result.all_cpus();
    let has_every_ccx = topology.numbers_of(Level::Ccx, &used) == topology.numbers_of(Level::Ccx, &all);
    if !has_every_ccx || used.len() * 2 < all.len() || result.memory_nodes != topology.memory_nodes_for(&all) {
        return None;
    }
    let peak = figures.usage(part).dram_peak.filter(|peak| peak.value > 0.0)?;
    let (kernel, bytes_per_s) =
        Rates::KERNELS.into_iter().zip(result.best().bytes_per_s).max_by(|a, b| a.1.total_cmp(&b.1))?;
    Some(PeakShare { part, kernel, bytes_per_s, peak })
}

fn others_of_its_kind(scope: Scope, all: &[BandwidthResult]) -> impl Iterator<Item = &BandwidthResult> {
    let is_alike = move |other: Scope| other != scope && other.keyword() == scope.keyword() && !other.is_remote();
    all.iter().filter(move |other| !scope.is_remote() && is_alike(other.scope))
}

/// Those of its kind that had as many L3s, about as many cores, and their own memory to work with.
fn peers<'a>(result: &BandwidthResult, all: &'a [BandwidthResult], topology: &Topology) -> Vec<&'a BandwidthResult> {
    let shape = |result: &BandwidthResult| {
        let cpus = result.all_cpus();
        // A socket that lacks a node's memory is what the comparison should find, so it stays a peer.
        let nodes = topology.nodes_of(&cpus);
        let is_local = nodes.is_empty() || result.memory_nodes.is_subset(&nodes);
        is_local.then(|| (topology.numbers_of(Level::Ccx, &cpus).len(), cpus.len()))
    };
    let Some((l3s, cores)) = shape(result) else { return Vec::new() };
    let is_alike = |(other_l3s, other_cores): (usize, usize)| {
        other_l3s == l3s && cores.min(other_cores) * 4 >= cores.max(other_cores) * 3
    };
    others_of_its_kind(result.scope, all).filter(|other| shape(other).is_some_and(is_alike)).collect()
}

pub(super) fn not_compared(results: &[BandwidthResult], topology: &Topology) -> Vec<Scope> {
    let is_alone = |result: &&BandwidthResult| {
        others_of_its_kind(result.scope, results).next().is_some() && peers(result, results, topology).is_empty()
    };
    results.iter().filter(is_alone).map(|result| result.scope).collect()
}

pub(super) fn shortfall(result: &BandwidthResult, all: &[BandwidthResult], topology: &Topology) -> Option<Shortfall> {
    let peers = peers(result, all, topology);
    let compare = |(index, kernel)| {
        let of_peers = median(peers.iter().map(|peer| peer.highest(index)).collect())?;
        Some(Shortfall { kernel, own: result.highest(index), of_peers })
    };
    let worst = Rates::KERNELS.into_iter().enumerate().filter_map(compare).max_by(|a, b| a.pct().total_cmp(&b.pct()));
    worst.filter(|shortfall| shortfall.pct() > SLOW_PCT)
}

impl Shortfall {
    fn pct(&self) -> f64 {
        (1.0 - self.own / self.of_peers) * 100.0
    }
}

/// One finding for each kind of part, the largest kind first.
pub(super) fn slow_parts(results: &[BandwidthResult], topology: &Topology) -> Vec<BenchFinding> {
    let kinds = [("socket", "slow-socket", "Socket"), ("node", "slow-node", "Node"), ("ccx", "slow-ccx", "CCX")];
    let finding = |(keyword, id, title): (&str, &'static str, &str)| {
        let of_kind = results.iter().filter(|result| result.scope.keyword() == keyword);
        let slow = Vec::from_iter(of_kind.filter_map(|result| Some((result, shortfall(result, results, topology)?))));
        let (slowest, worst) = slow.iter().max_by(|a, b| a.1.pct().total_cmp(&b.1.pct()))?;
        let numbers: IdSet<u32> = slow.iter().filter_map(|(result, _)| result.scope.number()).collect();
        let kernel = worst.kernel;
        let own = worst.own / 1e9;
        let of_peers = worst.of_peers / 1e9;
        let pct = worst.pct();
        let mut message = format!(
            "{} reaches {own:.1} GB/s in {kernel}, which is {pct:.0}% below its peers' {of_peers:.1}.",
            slowest.scope.label()
        );
        if slow.len() > 1 {
            message = format!("{title}s {numbers} are over {SLOW_PCT}% slower than their peers. {message}");
        }
        let remedy = if keyword == "ccx" {
            "epyctop --snapshot --depth ccx"
        } else {
            "epyctop --snapshot  # as root, for the DIMMs"
        };
        Some(BenchFinding { id, level: Severity::Warn, message, remedy: remedy.to_owned() })
    };
    kinds.into_iter().filter_map(finding).collect()
}
