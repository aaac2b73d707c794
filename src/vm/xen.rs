//! The machine in Xen's own CPU numbers, which differ from those of Linux.

use std::collections::BTreeMap;

use super::{PlanningHost, RunningGuest};
use crate::ids::{CpuId, CpuSet, NodeId};
use crate::sample::{NodeMemory, XenCpu, XenDomain, XenHost, XenNode};
use crate::topology::{CpuFacts, CpuGroup, Inventory, Level, Node, Topology};

/// What a plan needs of the machine behind dom0. Xen does not tell which cores share an L3.
pub struct XenMachine {
    pub topology: Topology,
    memory: Vec<NodeMemory>,
    pinned_domains: Vec<RunningGuest>,
    domains: Vec<XenDomain>,
}

impl XenMachine {
    pub fn of(host: &XenHost) -> Self {
        let (mut packages, mut cores) = (BTreeMap::new(), BTreeMap::new());
        let facts = |&XenCpu { cpu, core, socket, .. }: &XenCpu| {
            let group = |leader: &CpuId, id| Some(CpuGroup { leader: *leader, kernel_id: Some(id), bytes: None });
            let package = group(packages.entry(socket).or_insert(cpu), socket);
            CpuFacts {
                cpu,
                package,
                core: group(cores.entry((socket, core)).or_insert(cpu), core),
                ..CpuFacts::default()
            }
        };
        let node = |it: &XenNode| Node {
            id: it.node,
            cpus: host.cpus_of(it.node),
            has_memory: it.total_bytes > 0,
            distances: (0..).map(NodeId).zip(it.distances.iter().copied()).collect(),
        };
        let all = host.all_cpus();
        let inventory = Inventory {
            present: all.clone(),
            online: all.clone(),
            cpus: host.cpus.iter().map(facts).collect(),
            nodes: host.nodes.iter().map(node).collect(),
            ..Inventory::default()
        };
        let memory = |it: &XenNode| NodeMemory {
            node: it.node,
            total_bytes: it.total_bytes,
            free_bytes: Some(it.free_bytes),
            ..NodeMemory::default()
        };
        let pinned = |domain: &XenDomain| RunningGuest {
            name: domain.name.to_string(),
            cpus: CpuSet::union_of(domain.vcpus.iter().filter(|pins| pins.len() * 2 <= all.len())),
            ..RunningGuest::default()
        };
        Self {
            topology: Topology::new(inventory),
            memory: host.nodes.iter().map(memory).collect(),
            pinned_domains: host.domains.iter().map(pinned).filter(|domain| !domain.cpus.is_empty()).collect(),
            domains: host.domains.clone(),
        }
    }

    /// `name` is that of the domain to plan.
    pub fn planning_host(&self, name: &str) -> PlanningHost<'_> {
        let (mut replaced, running_guests): (Vec<_>, _) =
            self.pinned_domains.iter().cloned().partition(|it| it.name == name);
        let others = self.domains.iter().filter(|domain| &*domain.name != name);
        let vcpu_masks = others.flat_map(|domain| &domain.vcpus).cloned().collect();
        PlanningHost {
            running_guests,
            vcpu_masks,
            replaced: replaced.pop(),
            ..PlanningHost::idle(&self.topology, &self.memory)
        }
    }
}

/// The number that Xen would give each CPU of a machine that now runs Linux: core by core, with siblings side by side.
pub fn xen_numbers(topology: &Topology) -> BTreeMap<CpuId, CpuId> {
    let in_tree_order = topology.outline(Level::Cpu).into_iter().filter_map(|(_, part)| part.as_cpu());
    let mut cpus = Vec::from_iter(in_tree_order);
    let apic_id = |cpu: &CpuId| topology.apic_id(Level::Cpu.part(cpu.0));
    if cpus.iter().all(|cpu| apic_id(cpu).is_some()) {
        cpus.sort_by_key(apic_id);
    }
    cpus.into_iter().zip((0..).map(CpuId)).collect()
}
