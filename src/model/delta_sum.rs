//! Consecutive samples, folded into their gains as they arrive, so that a long span takes no more memory.

use std::sync::Arc;

use foldhash::HashMap;

use super::counters::CounterDeltas;
use super::delta::interval_between;
use super::process::{self, ProcessDelta};
use super::span_usage::SpanUsage;
use super::system::SystemDelta;
use super::workload_delta::WorkloadDeltas;
use crate::ids::ProcessId;
use crate::sample::Sample;

#[derive(Clone)]
pub struct DeltaSum {
    pub(super) latest: Arc<Sample>,
    pub(super) deltas: Deltas,
}

#[derive(Clone, Default)]
pub(super) struct Deltas {
    pub intervals: u32,
    pub seconds: f64,
    pub counters: CounterDeltas,
    pub processes: HashMap<ProcessId, ProcessDelta>,
    pub system: SystemDelta,
    pub workloads: WorkloadDeltas,
    pub span_usage: SpanUsage,
}

impl DeltaSum {
    /// Adds a sample to the sum so far, or starts a sum with it.
    pub fn with(so_far: Option<Self>, sample: Arc<Sample>) -> Self {
        let Some(Self { latest, mut deltas }) = so_far else {
            return Self { latest: sample, deltas: Deltas::default() };
        };
        deltas.add(&latest, &sample);
        Self { latest: sample, deltas }
    }
}

impl Deltas {
    fn add(&mut self, before: &Sample, after: &Sample) {
        self.span_usage.add_ended_processes(before, after, &self.processes);
        let Some(seconds) = interval_between(before, after) else { return };
        self.intervals += 1;
        self.seconds += seconds;
        self.counters.add(before, after);
        self.system.add(&before.system, &after.system, seconds);
        self.workloads.add(before, after, seconds);
        let gains = process::add_interval(&mut self.processes, before, after);
        self.span_usage.add_workloads(before, after, &gains);
    }
}
