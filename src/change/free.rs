//! Tells the solver what is free on a host.

use std::collections::{BTreeMap, BTreeSet};

use super::fit::spare_bytes;
use crate::ids::{CpuSet, NodeId, Tid};
use crate::model::{Figures, metric};
use crate::sample::Placement;
use crate::solver::Resources;
use crate::topology::Part;

/// All CPUs, and the memory that a page move may fill.
pub fn idle_resources(figures: &Figures) -> Resources<'_> {
    let mut resources = Resources::new(figures.topology());
    resources.bytes = figures.sample.memory.iter().filter_map(|it| Some((it.node, spare_bytes(it)?))).collect();
    resources
}

/// What the present load leaves, once these threads have left the CPUs that they run on.
pub fn resources_without<'a>(figures: &'a Figures, leaving: &BTreeSet<Tid>, runs_on: &CpuSet) -> Resources<'a> {
    let threads = figures.processes.iter().flat_map(|subject| subject.busy_threads());
    let occupied: CpuSet = threads.filter(|thread| !leaving.contains(&thread.tid)).map(|thread| thread.cpu).collect();
    let mut resources = idle_resources(figures);
    resources.add_load(|cpu| {
        if occupied.contains(cpu) {
            100.0
        } else if runs_on.contains(cpu) {
            0.0
        } else {
            metric::BUSY.value(figures.usage(Part::Cpu(cpu))).unwrap_or(0.0)
        }
    });
    resources
}

pub fn own_bytes_by_node<'a>(placements: impl IntoIterator<Item = &'a Placement>) -> BTreeMap<NodeId, u64> {
    let mut bytes: BTreeMap<NodeId, u64> = BTreeMap::new();
    for (&node, pages) in placements.into_iter().flat_map(|placement| &placement.nodes) {
        let sum = bytes.entry(node).or_default();
        *sum = sum.saturating_add(pages.own);
    }
    bytes
}
