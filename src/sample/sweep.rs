//! What `stat` reads: the CPUs' counters, with the two counts that only turbostat's table has.

use std::sync::Arc;

use jiff::Timestamp;

use super::CpuSample;
use crate::topology::Topology;

#[derive(Clone, Debug)]
pub struct Sweep {
    pub topology: Arc<Topology>,
    pub at_ns: u64,
    pub took_ns: u64,
    pub ended: Timestamp,
    /// The online CPUs, rising.
    pub cpus: Vec<(CpuSample, CpuEvents)>,
}

#[derive(Clone, Debug, Default)]
pub struct CpuEvents {
    /// Of all kinds. The kernel's counters have 32 bits, and so this wraps.
    pub irqs: Option<u32>,
    /// For each of the host's C-states.
    pub idle_entries: Option<Vec<u64>>,
}

impl Sweep {
    /// False if a CPU has come or gone since `earlier`, even if it is back.
    pub fn continues(&self, earlier: &Self) -> bool {
        let is_restarted = |((now, _), (before, _)): (&(CpuSample, _), &(CpuSample, _))| {
            now.clock.zip(before.clock).is_some_and(|(now, before)| now.stamp.epoch != before.stamp.epoch)
        };
        self.topology.online() == earlier.topology.online() && !self.cpus.iter().zip(&earlier.cpus).any(is_restarted)
    }
}
