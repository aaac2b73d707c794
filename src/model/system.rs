//! The rates of the memory manager's events, and of interrupts.

use std::collections::{BTreeMap, HashMap};

use super::delta::{Rate, seconds_between, wrapping_gain};
use super::figures::Figures;
use crate::ids::{CpuSet, IrqId, NodeId, NodeSet};
use crate::sample::{Allocations, Device, Interrupts, Irq, LimitedCgroup, MemoryActivity, System, VmEvent};
use crate::text::Text;

#[derive(Clone, Debug, Default)]
pub struct SystemDelta {
    events: BTreeMap<VmEvent, Rate>,
    allocations: BTreeMap<NodeId, Allocations<Rate>>,
    irqs: HashMap<IrqId, Rate>,
    /// By the path of the cgroup.
    limit_hits: HashMap<Text, Rate>,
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

/// The interrupts of one device, or those of none that have a name in common.
pub struct IrqGroup<'a> {
    pub name: &'a str,
    pub device: Option<&'a Device>,
    pub lines: Vec<&'a Irq>,
    pub per_second: Option<f64>,
    /// Where those that fire land or, if none does, where all would.
    pub lands_on: CpuSet,
}

impl Figures {
    pub fn event_rate(&self, event: VmEvent) -> Option<f64> {
        self.system.events.get(&event)?.per_second()
    }

    pub fn allocation_rates(&self, node: NodeId) -> Option<Allocations<f64>> {
        let Allocations { hit, miss, foreign } = self.system.allocations.get(&node)?;
        Some(Allocations { hit: hit.per_second()?, miss: miss.per_second()?, foreign: foreign.per_second()? })
    }

    pub fn limit_hit_rate(&self, cgroup: &LimitedCgroup) -> Option<f64> {
        self.system.limit_hits.get(&cgroup.path)?.per_second()
    }

    pub fn irq_rate(&self, irq: IrqId) -> Option<f64> {
        self.system.irqs.get(&irq)?.per_second()
    }

    pub fn irqs(&self) -> &[Irq] {
        self.sample.system.interrupts.as_ref().map_or(&[], |interrupts| &interrupts.lines)
    }

    /// The busiest first.
    pub fn irq_groups(&self) -> Vec<IrqGroup<'_>> {
        let mut by_device: BTreeMap<(&str, Option<&Device>), Vec<&Irq>> = BTreeMap::new();
        for line in self.irqs() {
            let name = line.device.as_ref().map_or_else(|| stem(&line.name), |device| &device.name);
            by_device.entry((name, line.device.as_ref())).or_default().push(line);
        }
        let mut groups: Vec<IrqGroup<'_>> = Vec::new();
        for ((name, device), lines) in by_device {
            let per_second = lines.iter().filter_map(|line| self.irq_rate(line.id)).reduce(|sum, rate| sum + rate);
            let telling = lines.iter().filter(|line| per_second <= Some(0.0) || self.irq_rate(line.id) > Some(0.0));
            let lands_on = CpuSet::union_of(telling.map(|line| &line.lands_on));
            groups.push(IrqGroup { name, device, lines, per_second, lands_on });
        }
        groups.sort_by(|a, b| b.per_second.unwrap_or(0.0).total_cmp(&a.per_second.unwrap_or(0.0)));
        groups
    }

    /// Whether it lands outside the node of its device, and those that share its memory.
    pub fn is_remote(&self, line: &Irq) -> bool {
        let topology = self.topology();
        let Some(home) = line.device.as_ref().and_then(|device| device.node) else { return false };
        let near = topology.near_nodes(&NodeSet::single(home));
        topology.has_cpus(home) && !line.lands_on.is_empty() && !topology.nodes_of(&line.lands_on).intersects(&near)
    }
}

/// `eth0` for `eth0-TxRx-3`, and `nvme0` for `nvme0q7`.
fn stem(name: &str) -> &str {
    let is_queue_of = |(device, rest): &(&str, &str)| {
        device.ends_with(|last: char| last.is_ascii_digit())
            && rest.contains(|character: char| character.is_ascii_digit())
    };
    ['-', 'q'].into_iter().find_map(|mark| name.split_once(mark).filter(is_queue_of)).map_or(name, |(device, _)| device)
}
