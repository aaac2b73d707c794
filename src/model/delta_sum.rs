//! Consecutive samples, folded into their gains as they arrive, so that a long span takes no more memory.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use super::delta::{CpuDelta, seconds_between};
use super::figures::Figures;
use super::process::{self, ProcessDelta};
use super::system::SystemDelta;
use crate::ids::{CpuId, ProcessId};
use crate::sample::Sample;

pub struct DeltaSum {
    pub(super) latest: Arc<Sample>,
    pub(super) intervals: u32,
    pub(super) seconds: f64,
    pub(super) cpus: BTreeMap<CpuId, CpuDelta>,
    pub(super) processes: HashMap<ProcessId, ProcessDelta>,
    pub(super) system: SystemDelta,
}

impl DeltaSum {
    /// The span so far, if there is one, and a further sample.
    pub fn with(so_far: Option<Self>, sample: Arc<Sample>) -> Self {
        let Some(mut span) = so_far else {
            return Self {
                latest: sample,
                intervals: 0,
                seconds: 0.0,
                cpus: BTreeMap::new(),
                processes: HashMap::new(),
                system: SystemDelta::default(),
            };
        };
        span.extend(sample);
        span
    }

    fn extend(&mut self, next: Arc<Sample>) {
        let before = std::mem::replace(&mut self.latest, next);
        let after = &self.latest;
        let Some(seconds) = seconds_between(before.at_ns, after.at_ns) else { return };
        self.intervals += 1;
        self.seconds += seconds;
        for later in &after.cpus {
            if let Some(earlier) = before.cpu(later.cpu) {
                self.cpus.entry(later.cpu).or_default().add(earlier, later, seconds);
            }
        }
        self.system.add(&before.system, &after.system, seconds);
        process::add_interval(&mut self.processes, &before, after);
    }

    pub fn figures(self) -> Figures {
        Figures::from_span(self)
    }
}
