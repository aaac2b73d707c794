//! Running totals for each CPU, which never fall, whatever the kernel's counters do.

use std::collections::BTreeMap;

use super::delta::{CpuDelta, Rate, seconds_between};
use crate::ids::CpuId;
use crate::sample::Sample;

/// Each is None until its source has given something.
#[derive(Clone, Debug, Default)]
pub struct CpuTotals {
    pub seconds: Option<f64>,
    pub busy_seconds: Option<f64>,
    /// The busy seconds in which cycles were counted.
    pub clocked_seconds: Option<f64>,
    pub cycles: Option<f64>,
    pub instructions: Option<f64>,
    pub state_seconds: Vec<f64>,
    pub core_joules: Option<f64>,
    pub socket_joules: Option<f64>,
}

/// A CPU that goes offline keeps its totals.
#[derive(Clone, Debug, Default)]
pub struct Totals(pub BTreeMap<CpuId, CpuTotals>);

impl Totals {
    pub fn add(&mut self, before: &Sample, after: &Sample) {
        let Some(interval) = seconds_between(before.at_ns, after.at_ns) else { return };
        for (earlier, later) in after.cpus.iter().filter_map(|later| Some((before.cpu(later.cpu)?, later))) {
            let mut delta = CpuDelta::default();
            delta.add(earlier, later, interval);
            self.0.entry(later.cpu).or_default().add(&delta);
        }
    }
}

impl CpuTotals {
    fn add(&mut self, delta: &CpuDelta) {
        let (busy, seconds) = delta.busy_seconds().unzip();
        let clock = Some(delta.clock).filter(|clock| clock.tsc > 0.0);
        let joules = |rate: Rate| rate.per_second().map(|_| rate.amount());
        let gains = [
            (&mut self.seconds, seconds),
            (&mut self.busy_seconds, busy),
            (&mut self.clocked_seconds, clock.and(busy)),
            (&mut self.cycles, clock.map(|clock| clock.aperf)),
            (&mut self.instructions, delta.clock.counted_instructions().map(|(instructions, _)| instructions)),
            (&mut self.core_joules, joules(delta.core_joules)),
            (&mut self.socket_joules, joules(delta.socket_joules)),
        ];
        for (total, gain) in gains {
            *total = gain.map(|gain| gain + total.unwrap_or(0.0)).or(*total);
        }
        self.state_seconds.resize(delta.states.len().max(self.state_seconds.len()), 0.0);
        self.state_seconds.iter_mut().zip(&delta.states).for_each(|(total, gain)| *total += gain);
    }
}
