//! JSON output. Other programs depend on the field names, so fields may be added but never renamed.

mod balance;
mod bench;
mod compare;
mod findings;
mod hardware;
mod pin;
mod process;
#[cfg(test)]
mod schema;
mod snapshot;
mod story;
mod system;
mod tune;
mod why;
mod workload;

use std::collections::BTreeMap;
use std::io;

pub use balance::balance;
pub use bench::bench;
pub use compare::{diff, trial};
pub use findings::check;
pub use pin::{pin, undo, undo_list};
use serde::{Serialize, Serializer};
pub use snapshot::snapshot;
pub use tune::tune;
pub use why::{why, why_list};

use crate::ids::{CpuSet, NodeId};
use crate::sample::Placement;

const SCHEMA: u32 = 1;

/// A snapshot of 768 CPUs and 5,000 interrupts has 16 MB.
const MAX_BYTES: usize = 256 << 20;

/// A buffer that fails at `MAX_BYTES`. A few bytes of input can name thousands of CPUs, each an array element here.
struct SizeLimitedWriter(Vec<u8>);

impl io::Write for SizeLimitedWriter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match self.0.len() + bytes.len() {
            ..MAX_BYTES => self.0.write(bytes),
            _ => Err(io::Error::other("the JSON would be longer than 256 MiB; use --format text")),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn line(document: &impl Serialize) -> serde_json::Result<String> {
    let mut json = SizeLimitedWriter(Vec::new());
    serde_json::to_writer(&mut json, document)?;
    json.0.push(b'\n');
    String::from_utf8(json.0).map_err(serde::ser::Error::custom)
}

/// A set as an array, spelled out only as it is written.
#[cfg_attr(test, derive(schemars::JsonSchema))]
struct Cpus(#[cfg_attr(test, schemars(with = "Vec<crate::ids::CpuId>"))] CpuSet);

impl Serialize for Cpus {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.0.iter())
    }
}

fn list(cpus: &CpuSet) -> Cpus {
    Cpus(cpus.clone())
}

/// Rounds to three decimals, since further digits are noise.
pub(super) fn rounded(value: f64) -> f64 {
    (value * 1000.0).round() / 1000.0
}

fn bytes_by_node(placement: &Placement) -> BTreeMap<NodeId, u64> {
    placement.nodes.iter().map(|(&node, pages)| (node, pages.total())).collect()
}

fn method(is_sampled: bool) -> &'static str {
    if is_sampled { "sampled" } else { "exact" }
}
