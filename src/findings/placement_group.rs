//! Gathers the needs of all findings by the processes that they are about, so that each gets one remedy.

use std::collections::{BTreeMap, BTreeSet};

use super::evidence::{PlacementGoal, PlacementNeed};
use crate::change::PinRequest;
use crate::ids::{CpuSet, ProcessId, Tid};
use crate::model::{Figures, ProcessFigures, WorkloadFigures, WorkloadKey, WorkloadMemory};
use crate::sample::{Placement, Thread};
use crate::topology::Level;

/// Processes that are placed together: a whole workload, or processes that have the same needs.
pub struct PlacementGroup<'a> {
    pub workload: Option<WorkloadFigures<'a>>,
    /// Never empty.
    pub processes: Vec<&'a ProcessFigures>,
    pub goals: Vec<&'a PlacementGoal>,
    /// The indexes of the findings that its remedy cures.
    pub findings: BTreeSet<usize>,
}

/// The groups, in the order of their first need. Each need comes with the index of its finding.
pub fn placement_groups<'a>(needs: &[(usize, &'a PlacementNeed)], figures: &'a Figures) -> Vec<PlacementGroup<'a>> {
    let mut by_workload: BTreeMap<&WorkloadKey, (WorkloadFigures<'a>, BTreeMap<ProcessId, BTreeSet<usize>>)> =
        BTreeMap::new();
    for (index, (_, need)) in needs.iter().enumerate() {
        for (&id, workload) in need.processes.iter().filter_map(|id| Some((id, figures.workload_of(id.pid)?))) {
            let (_, needs_of) = by_workload.entry(workload.key()).or_insert((workload, BTreeMap::new()));
            needs_of.entry(id).or_default().insert(index);
        }
    }
    // By the indexes of their needs, and their key if they are a whole workload.
    let mut groups: BTreeMap<_, (Option<WorkloadFigures<'a>>, Vec<&ProcessFigures>)> = BTreeMap::new();
    for (key, (workload, needs_of)) in by_workload {
        let all = BTreeSet::from_iter(needs_of.values().flatten().copied());
        if is_placed_whole(workload, all.iter().map(|&index| needs[index].1)) {
            groups.insert((all, Some(key)), (Some(workload), workload.members().collect()));
            continue;
        }
        for member in workload.members() {
            if let Some(own) = needs_of.get(&member.process.id) {
                groups.entry((own.clone(), None)).or_default().1.push(member);
            }
        }
    }
    let group = |((indexes, _), (workload, processes)): ((BTreeSet<usize>, _), _)| PlacementGroup {
        workload,
        processes,
        goals: indexes.iter().map(|&index| &needs[index].1.goal).chain(implied_goal(workload, figures)).collect(),
        findings: indexes.iter().map(|&index| needs[index].0).collect(),
    };
    groups.into_iter().map(group).collect()
}

/// Ranks that move together must not end up on one L3, if each fits into an L3 of its own.
fn implied_goal(workload: Option<WorkloadFigures<'_>>, figures: &Figures) -> Option<&'static PlacementGoal> {
    let (ranks, topology) = (workload?.ranks(), figures.topology());
    let l3_cpus = topology.online().len().checked_div(topology.count(Level::Ccx))?;
    let fits = ranks.iter().all(|(_, rank)| rank.busy_threads().count() <= l3_cpus);
    (ranks.len() > 1 && fits).then_some(&PlacementGoal::L3PerRank)
}

/// A workload is pinned as one if a need covers all of it, or if its processes have one mask and no reason to part.
fn is_placed_whole<'a>(
    workload: WorkloadFigures<'_>,
    mut needs: impl Iterator<Item = &'a PlacementNeed> + Clone,
) -> bool {
    let Some(definition) = workload.definition() else { return false };
    let is_for_threads = |need: &PlacementNeed| matches!(need.goal, PlacementGoal::MoreCpusFor(_));
    let covers_all = |need: &PlacementNeed| {
        !is_for_threads(need)
            && need.processes.iter().filter(|id| definition.pids.binary_search(&id.pid).is_ok()).count()
                == workload.members().len()
    };
    needs.clone().any(covers_all)
        || (definition.has_one_mask
            && !needs.any(|need| is_for_threads(need) || need.goal == PlacementGoal::NearMemory))
}

impl<'a> PlacementGroup<'a> {
    pub fn wants(&self, goal: &PlacementGoal) -> bool {
        self.goals.contains(&goal)
    }

    /// A request with only its processes filled in.
    pub fn request(&self) -> PinRequest {
        let mut processes = Vec::from_iter(self.processes.iter().map(|subject| subject.process.id));
        processes.sort();
        self.workload.map_or_else(|| PinRequest { processes, ..PinRequest::default() }, PinRequest::of_workload)
    }

    /// The threads to pin, if the others must keep their masks.
    pub fn only_threads(&self) -> Option<&'a [Tid]> {
        if let [PlacementGoal::MoreCpusFor(tids)] = self.goals[..] { Some(tids) } else { None }
    }

    pub fn busy_threads(&self) -> impl Iterator<Item = &'a Thread> {
        let threads = self.processes.iter().flat_map(|subject| subject.busy_threads());
        threads.filter(|thread| self.only_threads().is_none_or(|tids| tids.contains(&thread.tid)))
    }

    /// Short-lived processes use CPUs without having a busy thread.
    pub fn cpus_needed(&self) -> usize {
        let load = self.workload.and_then(WorkloadFigures::cpu_pct).map_or(0, |pct| (pct / 100.0).round() as usize);
        self.busy_threads().count().max(load).max(1)
    }

    pub fn runs_on(&self) -> CpuSet {
        let busy: CpuSet = self.busy_threads().map(|thread| thread.cpu).collect();
        if busy.is_empty() {
            self.workload.map_or_else(|| self.processes[0].runs_on(), WorkloadFigures::runs_on)
        } else {
            busy
        }
    }

    /// The union of the masks of its busy threads or, if it has none, of all.
    pub fn mask(&self) -> CpuSet {
        let busy = CpuSet::union_of(self.busy_threads().filter_map(|thread| thread.allowed.as_ref()));
        let all = || self.workload.map_or_else(|| self.processes[0].process.allowed(), WorkloadFigures::allowed);
        if busy.is_empty() { all().unwrap_or_else(|| self.runs_on()) } else { busy }
    }

    /// The pages that a pin could move.
    pub fn pages(&self) -> Placement {
        let placements = Vec::from_iter(self.processes.iter().filter_map(|subject| subject.process.placement()));
        match (self.workload, &placements[..]) {
            (None, [only]) => Placement::clone(only),
            (workload, _) => {
                let memory = workload.map_or_else(|| WorkloadMemory::of(&placements, None), WorkloadFigures::memory);
                memory.map(|memory| memory.mapped()).unwrap_or_default()
            }
        }
    }
}
