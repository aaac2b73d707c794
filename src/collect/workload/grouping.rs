//! Decides which processes form a workload.

use std::collections::{BTreeMap, BTreeSet};

use super::parts::CgroupLayout;
use super::process_facts::{ProcessFacts, ProcessFactsCache};
use crate::ids::Pid;
use crate::managers::container_of_pod;
use crate::sample::{Manager, Process, Sample, Workload, WorkloadKind, cgroup_lineage};
use crate::text::Text;

/// A limit on the search for a rank's launcher, through wrapper scripts.
const MAX_WRAPPERS: usize = 16;

/// A workload with its identity and its processes, before its cgroup is read.
pub struct ProcessGroup {
    pub workload: Workload,
    /// The CPU time of its running processes.
    pub cpu_ms: u64,
    /// Whether its cgroup holds exactly these processes, so that the cgroup's memory is its own.
    pub fills_cgroup: bool,
    /// Whether their CPU time is counted in that cgroup too. Under v1 that is another hierarchy.
    pub is_accounted: bool,
}

/// The groups by key.
pub fn group(sample: &Sample, cache: &ProcessFactsCache) -> BTreeMap<Text, ProcessGroup> {
    let mut groups: BTreeMap<Text, ProcessGroup> = BTreeMap::new();
    let mut shared_cgroups: BTreeSet<Text> = BTreeSet::new();
    let mut slurm_ranks = Vec::new();
    let members = Vec::from_iter(sample.processes.iter().filter_map(|process| Some((process, cache.of(process.id)?))));
    let layout = CgroupLayout::of(members.iter().map(|(_, facts)| &facts.membership));
    for &(process, facts) in &members {
        let mut owner = layout.workload_of(&facts.membership);
        // An MPI job or a guest says more than the unit in which it was started.
        let is_generic =
            owner.as_ref().is_none_or(|owner| matches!(owner.kind, WorkloadKind::Unit | WorkloadKind::Cgroup));
        let mpi_job = (facts.rank.is_some() && is_generic).then(|| mpi_job(process, sample, cache));
        if is_generic && (mpi_job.is_some() || process.guest.is_some()) {
            shared_cgroups.extend(owner.take().map(|owner| owner.key.clone()));
        }
        let Some(owner) = mpi_job.as_ref().or(owner.as_deref()) else { continue };
        let start = || ProcessGroup { workload: owner.clone(), cpu_ms: 0, fills_cgroup: true, is_accounted: true };
        let group = groups.entry(owner.key.clone()).or_insert_with(start);
        group.add(process, facts);
        slurm_ranks.extend(
            facts.rank.filter(|rank| !rank.is_from_mpi).map(|rank| (owner.key.clone(), process.id.pid, rank.number)),
        );
    }
    slurm_ranks.retain(|(key, ..)| groups[key].workload.ranks.is_empty());
    for (key, pid, number) in slurm_ranks {
        groups.entry(key).and_modify(|group| _ = group.workload.ranks.insert(pid, number));
    }
    for (key, group) in &mut groups {
        group.fills_cgroup =
            group.workload.cgroup.is_some() && !shared_cgroups.contains(key) && !layout.holds_workloads(key);
    }
    groups
}

impl ProcessGroup {
    fn add(&mut self, process: &Process, facts: &ProcessFacts) {
        let workload = &mut self.workload;
        let cpu_path = &facts.membership.cpu_path;
        workload.pids.push(process.id.pid);
        workload.ranks.extend(facts.rank.filter(|rank| rank.is_from_mpi).map(|rank| (process.id.pid, rank.number)));
        self.cpu_ms = self.cpu_ms.wrapping_add(process.cpu_ms);
        self.is_accounted &= cgroup_lineage(cpu_path).any(|ancestor| ancestor == &*workload.key);
        match workload.manager {
            Manager::Kubernetes => {
                let container = container_of_pod(&workload.key, cpu_path);
                workload.pod.get_or_insert_default().containers.extend(container.map(|id| (id.into(), None)));
            }
            // From 26.05, a job's cgroup does not have its number.
            Manager::Slurm if workload.name.parse::<u32>().is_err() => {
                workload.name = facts.slurm_job.map_or_else(|| workload.name.clone(), |job| job.to_string().into());
            }
            // The cgroup's path has a shortened name, or only a number.
            _ if workload.kind == WorkloadKind::Guest
                && process.guest.as_ref().is_some_and(|guest| guest.name.is_some()) =>
            {
                workload.name = process.known_as().clone();
            }
            // A wrapper script comes before the program that it starts.
            Manager::None
                if workload.kind == WorkloadKind::Mpi && !is_wrapper(&process.name) && is_wrapper(&workload.name) =>
            {
                workload.name = process.name.clone();
            }
            _ => {}
        }
    }
}

fn is_wrapper(name: &str) -> bool {
    matches!(name, "sh" | "bash" | "dash" | "time" | "timeout") || name.ends_with(".sh")
}

/// The job of a rank is named after its program, and identified by its nearest ancestor that is not a rank.
fn mpi_job(rank: &Process, sample: &Sample, cache: &ProcessFactsCache) -> Workload {
    let rank_of = |process: &Process| cache.of(process.id)?.rank;
    let is_same_rank = |pid: Pid| sample.process(pid).is_some_and(|process| rank_of(process) == rank_of(rank));
    let ancestors = std::iter::successors(Some(rank.parent), |&pid| Some(sample.process(pid)?.parent));
    let launcher = ancestors.take(MAX_WRAPPERS).find(|&pid| !is_same_rank(pid)).unwrap_or(rank.parent);
    Workload {
        key: format!("mpi:{launcher}").into(),
        kind: WorkloadKind::Mpi,
        id: launcher.to_string().into(),
        name: rank.name.clone(),
        ..Workload::default()
    }
}
