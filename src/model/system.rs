//! What the memory manager's counters and the interrupt counts gained.

use std::collections::{BTreeMap, HashMap};

use super::delta::{Rate, seconds_between, wrapping_gain};
use crate::ids::{IrqId, NodeId};
use crate::sample::{Allocations, Interrupts, MemoryActivity, System, VmEvent};
use crate::text::Text;

#[derive(Clone, Debug, Default)]
pub struct SystemDelta {
    pub events: BTreeMap<VmEvent, Rate>,
    pub allocations: BTreeMap<NodeId, Allocations<Rate>>,
    pub irqs: HashMap<IrqId, Rate>,
    /// By the path of the cgroup.
    pub limit_hits: HashMap<Text, Rate>,
}

impl SystemDelta {
    pub fn add(&mut self, before: &System, after: &System, seconds: f64) {
        if let Some((before, after)) = before.activity.as_ref().zip(after.activity.as_ref()) {
            self.add_activity(before, after, seconds);
        }
        if let Some((before, after)) = before.interrupts.as_ref().zip(after.interrupts.as_ref()) {
            self.add_interrupts(before, after, seconds);
        }
    }

    fn add_activity(&mut self, before: &MemoryActivity, after: &MemoryActivity, seconds: f64) {
        let add = |rate: &mut Rate, before: u64, after: u64| {
            after.checked_sub(before).into_iter().for_each(|gain| rate.add(gain as f64, seconds));
        };
        for event in VmEvent::ALL {
            if let Some((before, after)) = before.count(event).zip(after.count(event)) {
                add(self.events.entry(event).or_default(), before, after);
            }
        }
        for later in &after.limited_cgroups {
            if let Some(earlier) = before.limited_cgroups.iter().find(|earlier| earlier.path == later.path) {
                add(self.limit_hits.entry(later.path.clone()).or_default(), earlier.hits, later.hits);
            }
        }
        for (node, later) in &after.allocations {
            let Some(earlier) = before.allocations.get(node) else { continue };
            let rates = self.allocations.entry(*node).or_default();
            add(&mut rates.hit, earlier.hit, later.hit);
            add(&mut rates.miss, earlier.miss, later.miss);
            add(&mut rates.foreign, earlier.foreign, later.foreign);
        }
    }

    fn add_interrupts(&mut self, before: &Interrupts, after: &Interrupts, interval: f64) {
        // Counts that were first read late in the interval give no rate worth showing.
        let seconds = seconds_between(before.counts.read_ns, after.counts.read_ns);
        let Some(seconds) = seconds.filter(|&seconds| seconds > interval / 4.0) else { return };
        for (line, &count) in after.lines.iter().zip(&after.counts.fired) {
            let earlier = before.get(line.id).filter(|(earlier, _)| earlier.name == line.name);
            match earlier.and_then(|(_, earlier)| wrapping_gain(earlier, count)) {
                Some(gain) => self.irqs.entry(line.id).or_default().add(gain.into(), seconds),
                None => drop(self.irqs.remove(&line.id)),
            }
        }
    }
}
