//! What a benchmark measured.

use super::plan::Scope;
use crate::ids::{CpuId, CpuSet, NodeId, NodeSet};

#[derive(Clone, Debug, Default)]
pub struct BenchResults {
    /// The instruction set of the kernels.
    pub kernel: &'static str,
    pub bandwidth: Vec<BandwidthResult>,
    pub latency: Vec<LatencyResult>,
    /// The size of the chain of pointers that gave those.
    pub chain_bytes: u64,
    pub core_to_core: Vec<CoreResult>,
    pub checks: Vec<CounterCheck>,
    /// The share of the arrays that lies in huge pages.
    pub huge_page_pct: Option<f64>,
    /// How many CPUs other work kept busy just before, if that was enough to disturb the results.
    pub other_load: Option<f64>,
    /// False if it was interrupted, or a test failed.
    pub is_complete: bool,
    pub notes: Vec<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct BandwidthResult {
    pub scope: Scope,
    pub memory_nodes: NodeSet,
    pub array_bytes: u64,
    /// For each team, from the fewest threads to the most.
    pub tried: Vec<Rates>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Rates {
    pub cpus: CpuSet,
    /// In the order of [`Self::KERNELS`], each of its fastest pass.
    pub bytes_per_s: [f64; 3],
    /// The same over all passes but the first, as in STREAM. A large gap between the two shows a disturbance.
    pub mean_bytes_per_s: [f64; 3],
}

impl Rates {
    pub const KERNELS: [&str; 3] = ["Read", "Copy", "Triad"];
}

impl BandwidthResult {
    /// The team that is fastest over all three kernels.
    pub fn best(&self) -> Rates {
        let product = |rates: &Rates| rates.bytes_per_s.iter().product::<f64>();
        self.tried.iter().max_by(|a, b| product(a).total_cmp(&product(b))).cloned().unwrap_or_default()
    }

    /// The highest rate of one kernel with any team.
    pub fn highest(&self, kernel: usize) -> f64 {
        self.tried.iter().map(|rates| rates.bytes_per_s[kernel]).fold(0.0, f64::max)
    }

    /// The CPUs of the largest team.
    pub fn all_cpus(&self) -> CpuSet {
        CpuSet::union_of(self.tried.iter().map(|rates| &rates.cpus))
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct LatencyResult {
    pub cpu: CpuId,
    pub cpu_node: NodeId,
    pub memory_node: NodeId,
    pub ns: f64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct CoreResult {
    pub cpus: [CpuId; 2],
    /// One way.
    pub ns: f64,
}

/// A hardware counter's figure beside what a known load should give.
#[derive(Clone, Debug, PartialEq)]
pub struct CounterCheck {
    /// The JSON field of the figure.
    pub name: &'static str,
    pub source: String,
    pub counted: f64,
    pub expected: f64,
    pub tolerance_pct: f64,
}

impl CounterCheck {
    pub fn difference_pct(&self) -> f64 {
        (self.counted / self.expected - 1.0) * 100.0
    }

    pub fn agrees(&self) -> bool {
        self.difference_pct().abs() <= self.tolerance_pct
    }
}
