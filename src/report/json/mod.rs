//! JSON. Its field names are a promise to other programs: add to them, and never rename one.

mod findings;
mod pin;
#[cfg(test)]
mod schema;
mod snapshot;
mod system;

use std::collections::BTreeMap;

use serde::Serialize;

pub use findings::check;
pub use pin::{pin, undo};
pub use snapshot::snapshot;

use crate::ids::{CpuId, CpuSet, NodeId};
use crate::sample::Placement;

const SCHEMA: u32 = 1;

fn line(document: &impl Serialize) -> serde_json::Result<String> {
    Ok(serde_json::to_string(document)? + "\n")
}

fn list(cpus: &CpuSet) -> Vec<CpuId> {
    cpus.iter().collect()
}

/// To three decimals, beyond which there is only noise.
fn rounded(value: f64) -> f64 {
    (value * 1000.0).round() / 1000.0
}

fn bytes_by_node(placement: &Placement) -> BTreeMap<NodeId, u64> {
    placement.nodes.iter().map(|(&node, pages)| (node, pages.total())).collect()
}

fn method(is_sampled: bool) -> &'static str {
    if is_sampled { "sampled" } else { "exact" }
}
