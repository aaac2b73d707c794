//! The rates of the memory manager's events and of interrupts, and the interrupts grouped by device.

use std::collections::{BTreeMap, HashMap};

use super::figures::Figures;
use crate::ids::{CpuSet, IrqId, NodeId, NodeSet};
use crate::sample::{Allocations, Irq, LimitedCgroup, PciDevice, VmEvent};
use crate::text::Text;

/// One device and its interrupts, or interrupts without a device that have a name in common.
pub struct IrqGroup<'a> {
    pub name: &'a str,
    pub address: Option<&'a Text>,
    pub node: Option<NodeId>,
    /// None for a source that is not among the listed devices, such as a USB controller or a timer.
    pub pci: Option<&'a PciDevice>,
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

    /// Every listed device with its interrupts, by node and address, and then the other sources of interrupts.
    pub fn irq_groups(&self) -> Vec<IrqGroup<'_>> {
        let mut owners = HashMap::new();
        let mut by_source: BTreeMap<_, (Option<&PciDevice>, Vec<&Irq>)> = BTreeMap::new();
        let key = |node: Option<NodeId>, address, name| (node.is_none(), node, address, name);
        for pci in self.sample.system.devices() {
            let own_key = key(pci.node, Some(&pci.address), pci.name());
            let functions = pci.virtual_functions.iter().map(|function| &function.address);
            owners.extend(functions.chain([&pci.address]).map(|address| (address, own_key)));
            if !pci.is_unused_controller() {
                by_source.insert(own_key, (Some(pci), Vec::new()));
            }
        }
        for line in self.irqs() {
            let source = match &line.device {
                Some(it) => owners.get(&it.address).copied().unwrap_or(key(it.node, Some(&it.address), &it.name)),
                None => key(None, None, stem(&line.name)),
            };
            by_source.entry(source).or_default().1.push(line);
        }
        let group = |((_, node, address, name), (pci, lines)): (_, (_, Vec<_>))| {
            let rate = |line: &&Irq| self.irq_rate(line.id);
            let per_second = lines.iter().filter_map(rate).reduce(|sum, rate| sum + rate);
            let active = lines.iter().filter(|line| per_second <= Some(0.0) || rate(line) > Some(0.0));
            let lands_on = CpuSet::union_of(active.map(|line| &line.lands_on));
            IrqGroup { name, address, node, pci, lines, per_second, lands_on }
        };
        let mut groups = Vec::from_iter(by_source.into_iter().map(group));
        groups.sort_by_key(|group| group.pci.is_none());
        groups
    }

    /// The same groups, the busiest first.
    pub fn busiest_irq_groups(&self) -> Vec<IrqGroup<'_>> {
        let mut groups = self.irq_groups();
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
