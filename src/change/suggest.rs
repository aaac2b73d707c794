//! The best target for a request: the least loaded CCDs that are large enough, on the node with most of the pages.

use std::collections::BTreeMap;

use super::plan::{self, PinPlan};
use super::request::{IrqRequest, PinRequest};
use crate::ids::{CpuSet, NodeId, NodeSet};
use crate::model::{Figures, metric};

pub fn suggest(request: &PinRequest, figures: &Figures) -> Option<CpuSet> {
    let (topology, plan) = (figures.topology(), PinPlan::make(request, figures));
    let subjects = plan::subjects(&plan.members, figures);
    let mut usable = topology.unreserved();
    if let Some(cpuset) = plan::cpuset(request, subjects.first()?) {
        usable = &usable & &cpuset;
    }

    let mut own_bytes: BTreeMap<NodeId, u64> = BTreeMap::new();
    for (&node, pages) in
        subjects.iter().filter_map(|subject| subject.process.placement()).flat_map(|placement| &placement.nodes)
    {
        let sum = own_bytes.entry(node).or_default();
        *sum = sum.saturating_add(pages.own);
    }
    let (home, _) = own_bytes.into_iter().max_by_key(|&(_, bytes)| bytes)?;
    // That node itself is the nearest, unless it has no CPU to offer.
    let candidates = topology.nodes().iter().filter(|node| node.cpus.intersects(&usable));
    let room = &candidates.min_by_key(|node| (node.id != home, node.distances.get(&home)))?.cpus & &usable;

    // What the processes themselves use there would leave with them.
    let load_of_others = |cpus: &CpuSet| {
        let own = subjects.iter().flat_map(|subject| subject.active_threads()).filter(|&(cpu, _)| cpus.contains(cpu));
        metric::BUSY.value(&figures.usage_of(cpus)).unwrap_or(0.0)
            - own.map(|(_, pct)| pct).sum::<f64>() / cpus.len() as f64
    };
    let level = topology.die_level();
    let parts = topology.parts(level).map(|part| topology.cpus_of(part) & &room).filter(|cpus| !cpus.is_empty());
    let mut parts: Vec<(f64, CpuSet)> = parts.map(|cpus| (load_of_others(&cpus).max(0.0).round(), cpus)).collect();
    parts.sort_by(|a, b| a.0.total_cmp(&b.0));
    let mut unions = parts.iter().scan(CpuSet::default(), |union, (_, cpus)| {
        *union = &*union | cpus;
        Some(union.clone())
    });
    Some(unions.find(|cpus| topology.without_smt(cpus).len() >= plan.busy_threads).unwrap_or(room))
}

/// The CPUs of the device's node that are not set aside for something else.
pub fn suggest_for_irqs(request: &IrqRequest, figures: &Figures) -> Option<CpuSet> {
    let (topology, guests) = (figures.topology(), figures.guests());
    let mut asked = figures.irqs().iter().filter(|line| request.irqs.contains(&line.id));
    let local = topology.online_of_nodes(&NodeSet::single(asked.find_map(|line| line.device.as_ref()?.node)?));
    let (unreserved, of_guests) =
        (&local - &topology.reserved(), CpuSet::union_of(guests.iter().map(|guest| &guest.confined_to)));
    [&unreserved - &of_guests, unreserved].into_iter().find(|cpus| !cpus.is_empty())
}
