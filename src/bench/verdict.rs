//! Compares each CCX, node and socket with its peers, and the machine with its DIMMs.

use super::plan::Scope;
use super::results::{BandwidthResult, Rates, median};
use crate::findings::{CheckReport, Severity};
use crate::ids::IdSet;
use crate::model::{Dimms, Figure, Figures};
use crate::topology::{Level, Part, Topology};

const SLOW_PCT: f64 = 10.0;
/// The rules of `check` that bear on accepting a server.
const HARDWARE_RULES: [&str; 4] = ["uneven-memory", "slow-dimms", "ecc-errors", "pcie-degraded"];

pub struct Verdict {
    pub findings: Vec<BenchFinding>,
    pub peak_shares: Vec<PeakShare>,
    /// Whether any part had a peer to be compared with.
    pub has_peers: bool,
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
        let of_rules =
            CheckReport::of(figures).findings.into_iter().filter(|found| HARDWARE_RULES.contains(&found.rule.id));
        let of_rules = of_rules.map(|found| BenchFinding {
            id: found.rule.id,
            level: found.evidence.level,
            message: found.evidence.message,
            remedy: found.evidence.remedy.command,
        });
        Self {
            findings: slow_parts(results, topology).into_iter().chain(of_rules).collect(),
            peak_shares: results.iter().filter_map(|result| peak_share(result, figures)).collect(),
            has_peers: results.iter().any(|result| !peers(result, results, topology).is_empty()),
        }
    }
}

/// Only for a part of which every core was available, since fewer may not reach the peak.
fn peak_share(result: &BandwidthResult, figures: &Figures) -> Option<PeakShare> {
    let (Scope::Part(part), topology) = (result.scope, figures.topology()) else { return None };
    let cores = topology.without_smt(&(topology.cpus_of(part) & &topology.unreserved()));
    if part.level() > Level::Socket || result.all_cpus().len() < cores.len() {
        return None;
    }
    let dimms = Dimms::of(&figures.sample);
    let sockets = topology.parts(Level::Socket).filter(|&socket| part == Part::Machine || part == socket);
    let peaks: Vec<Figure> =
        sockets.map(|socket| dimms.peak(socket).or(figures.usage(socket).dram_peak)).collect::<Option<_>>()?;
    let peak = peaks.into_iter().reduce(Figure::plus).filter(|peak| peak.value > 0.0)?;
    let (kernel, bytes_per_s) =
        Rates::KERNELS.into_iter().zip(result.best().bytes_per_s).max_by(|a, b| a.1.total_cmp(&b.1))?;
    Some(PeakShare { part, kernel, bytes_per_s, peak })
}

/// The other parts of its kind that had as many cores, L3s and nodes to work with, and equally near memory.
fn peers<'a>(result: &BandwidthResult, all: &'a [BandwidthResult], topology: &Topology) -> Vec<&'a BandwidthResult> {
    let shape = |result: &BandwidthResult| {
        let cpus = result.all_cpus();
        let is_local = topology.nodes().is_empty() || result.memory_nodes == topology.nodes_of(&cpus);
        is_local.then(|| {
            (
                result.scope.keyword(),
                cpus.len(),
                topology.numbers_of(Level::Ccx, &cpus).len(),
                result.memory_nodes.len(),
            )
        })
    };
    let Some(own) = shape(result) else { return Vec::new() };
    all.iter().filter(|other| other.scope != result.scope && shape(other) == Some(own)).collect()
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
        let (kernel, own, of_peers, pct) = (worst.kernel, worst.own / 1e9, worst.of_peers / 1e9, worst.pct());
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
