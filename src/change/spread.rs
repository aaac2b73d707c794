//! Gives each busy thread a CPU of its own.

use std::collections::{BTreeMap, HashSet};

use super::free::own_bytes_by_node;
use super::request::PinRequest;
use crate::ids::{CpuId, CpuSet, ProcessId, Tid};
use crate::model::{Figures, ProcessFigures};
use crate::sample::Process;
use crate::solver::{self, Resources, ThreadGroup};

/// The other processes that are pinned and busy on some of the CPUs, each with those CPUs.
pub fn neighbours<'a>(cpus: &CpuSet, subjects: &[&ProcessFigures], figures: &'a Figures) -> Vec<(&'a Process, CpuSet)> {
    // The scheduler can move a thread elsewhere if its mask has over half of the machine.
    let is_pinned = |mask: &CpuSet| mask.len() * 2 <= figures.topology().online().len();
    let own: HashSet<ProcessId> = subjects.iter().map(|subject| subject.process.id).collect();
    let others = figures.occupants(cpus).into_iter().map(|occupant| occupant.figures);
    let neighbours = others.filter(|other| !own.contains(&other.process.id)).map(|other| {
        let busy = other.busy_threads().filter(|thread| cpus.contains(thread.cpu));
        let pinned = busy.filter(|thread| thread.allowed.as_ref().is_some_and(is_pinned));
        (&*other.process, pinned.map(|thread| thread.cpu).collect::<CpuSet>())
    });
    neighbours.filter(|(_, taken)| !taken.is_empty()).collect()
}

/// Only pinned neighbours count as taking a CPU, since the scheduler moves the others out of the way.
pub fn assign(
    request: &PinRequest,
    cpus: &CpuSet,
    subjects: &[&ProcessFigures],
    figures: &Figures,
) -> BTreeMap<Tid, CpuId> {
    let mut resources = Resources::new(figures.topology());
    resources.take(&CpuSet::union_of(neighbours(cpus, subjects, figures).iter().map(|(_, taken)| taken)));
    let busy = Vec::from_iter(subjects.iter().map(|subject| request.busy_threads_of(subject)));
    let group = |(subject, tids): (&&ProcessFigures, &Vec<Tid>)| ThreadGroup {
        threads: tids.len(),
        memory: own_bytes_by_node(subject.process.placement()),
    };
    let groups = Vec::from_iter(subjects.iter().zip(&busy).map(group));
    let placed = solver::place_threads(&resources, cpus, &groups, request.migrate);
    busy.into_iter().zip(placed).flat_map(|(tids, cpus)| tids.into_iter().zip(cpus)).collect()
}
