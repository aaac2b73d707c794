//! The picker's suggestions: what the solver would give some threads, and the CPUs near a device for its interrupts.

use std::collections::BTreeSet;

use super::free::{own_bytes_by_node, resources_without};
use super::plan::{self, PinPlan};
use super::request::{IrqRequest, PinRequest};
use crate::ids::{CpuSet, NodeSet};
use crate::model::Figures;
use crate::solver::{self, Demand, Size};

/// Quiet L3s on the node with most of its pages, with a core for each busy thread. None unless some of its pages are located.
pub fn suggest(request: &PinRequest, figures: &Figures) -> Option<CpuSet> {
    let plan = PinPlan::make(request, figures);
    let subjects = plan::subjects(&plan.members, figures);
    let mut allowed = figures.topology().unreserved();
    if let Some(cpuset) = plan::cpuset(request, subjects.first()?) {
        allowed = &allowed & &cpuset;
    }
    let memory = own_bytes_by_node(subjects.iter().filter_map(|subject| subject.process.placement()));
    let (home, _) = memory.iter().max_by_key(|&(_, bytes)| bytes)?;
    // That node itself is the nearest, unless it has no CPU to offer. More cores are not worth a second node.
    let nodes = figures.topology().nodes().iter().filter(|node| node.cpus.intersects(&allowed));
    let allowed = &nodes.min_by_key(|node| (node.id != *home, node.distances.get(home)))?.cpus & &allowed;
    let leaving = BTreeSet::from_iter(subjects.iter().flat_map(|subject| request.busy_threads_of(subject)));
    let runs_on = subjects.iter().flat_map(|subject| subject.active_threads()).map(|(cpu, _)| cpu).collect();
    let demand = Demand { memory, ..Demand::new(Size::Cores(plan.busy_threads.max(1) as f64), allowed) };
    solver::place(&resources_without(figures, &leaving, &runs_on), &[demand]).pop().filter(|cpus| !cpus.is_empty())
}

/// The CPUs of the device's node that are not set aside for something else.
pub fn suggest_for_irqs(request: &IrqRequest, figures: &Figures) -> Option<CpuSet> {
    let (topology, guests) = (figures.topology(), figures.guests());
    let mut asked = figures.irqs().iter().filter(|line| request.irqs.contains(&line.id));
    let local = topology.online_of_nodes(&NodeSet::single(asked.find_map(|line| line.device.as_ref()?.node)?));
    let unreserved = &local - &topology.reserved();
    let of_guests = CpuSet::union_of(guests.iter().map(|guest| &guest.confined_to));
    [&unreserved - &of_guests, unreserved].into_iter().find(|cpus| !cpus.is_empty())
}
