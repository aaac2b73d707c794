//! The JSON of `bench`. `bench` writes these types, and `diff` reads them. A figure never has a default.

use std::collections::BTreeMap;

use serde::{Deserialize, Deserializer, Serialize};

use super::host::SavedHost;
use crate::ids::{CpuId, NodeId};
use crate::text::Text;

/// How the note ends that a result has if its arrays were too small.
pub const CACHE_NOTE: &str = "so the figures may be those of the cache.";

#[derive(Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Bench {
    #[serde(default)]
    pub schema: u32,
    pub host: SavedHost,
    pub kernel: Text,
    pub complete: bool,
    pub busy_host: bool,
    pub huge_page_pct: Option<f64>,
    pub bandwidth: Vec<Bandwidth>,
    pub latency: Vec<Latency>,
    pub core_to_core: Vec<CorePair>,
    #[serde(default)]
    pub checks: Vec<Check>,
    pub findings: Vec<Finding>,
    /// The rules on hardware that were evaluated.
    #[serde(default)]
    pub judged: Vec<Text>,
    #[serde(default)]
    pub not_compared: Vec<Text>,
    #[serde(default)]
    pub notes: Vec<Text>,
}

#[derive(Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Bandwidth {
    pub scope: Text,
    pub number: Option<u32>,
    #[serde(default)]
    pub memory_nodes: Vec<NodeId>,
    #[serde(default)]
    pub array_bytes: u64,
    #[serde(flatten)]
    pub best: TeamRates,
    pub peak_bytes_per_s: Option<Rate>,
    pub peak_pct: Option<f64>,
    #[serde(default)]
    pub tried: Vec<TeamRates>,
}

#[derive(Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct TeamRates {
    #[serde(default)]
    pub cpus: Vec<CpuId>,
    pub read_bytes_per_s: Rate,
    pub copy_bytes_per_s: Rate,
    pub triad_bytes_per_s: Rate,
    pub mean_bytes_per_s: BTreeMap<Text, Rate>,
}

/// Bytes per second.
#[derive(Clone, Copy, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema), schemars(inline))]
pub struct Rate(pub u64);

/// A file that has passed through another program may have `1.2e11`.
impl<'de> Deserialize<'de> for Rate {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        f64::deserialize(deserializer).map(|rate| Self(rate as u64))
    }
}

#[derive(Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Latency {
    #[serde(default)]
    pub cpu: CpuId,
    pub cpu_node: NodeId,
    pub memory_node: NodeId,
    /// The size of the chain of pointers.
    pub array_bytes: Option<u64>,
    pub ns: f64,
}

#[derive(Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct CorePair {
    #[serde(default)]
    pub a: CpuId,
    #[serde(default)]
    pub b: CpuId,
    pub within: Text,
    pub ns: f64,
}

#[derive(Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Check {
    pub name: Text,
    pub source: Text,
    pub counted: f64,
    pub expected: f64,
    pub agrees: bool,
}

#[derive(Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Finding {
    pub id: Text,
    pub level: Text,
    pub message: Text,
    #[serde(default)]
    pub remedy: Text,
}
