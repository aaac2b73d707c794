//! The rates of the memory manager's events and of interrupts, and the interrupts grouped by device.

use std::collections::BTreeMap;

use super::figures::Figures;
use crate::ids::{CpuSet, IrqId, NodeId, NodeSet};
use crate::sample::{Allocations, Device, Irq, LimitedCgroup, VmEvent};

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
            let active = lines.iter().filter(|line| per_second <= Some(0.0) || self.irq_rate(line.id) > Some(0.0));
            let lands_on = CpuSet::union_of(active.map(|line| &line.lands_on));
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
