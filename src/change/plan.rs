//! What a request would do, worked out from figures alone.

use std::collections::{BTreeMap, HashSet};

use super::{PinRequest, fit};
use crate::ids::{CpuId, CpuSet, NodeSet, Pid, ProcessId, Tid};
use crate::model::{Figures, ProcessFigures};
use crate::sample::{Placement, Process};
use crate::text::{Text, count, size};
use crate::topology::{Level, Topology};

#[derive(Clone, Debug, PartialEq)]
pub struct PinPlan {
    pub request: PinRequest,
    /// The processes asked for, then their descendants so far.
    pub members: Vec<PlannedProcess>,
    /// The union of the masks as they are.
    pub old: Option<CpuSet>,
    /// What cpusets will leave of the CPUs asked for.
    pub new: CpuSet,
    /// Where the new CPUs get their memory.
    pub nodes: NodeSet,
    pub threads: usize,
    pub busy_threads: usize,
    /// The threads that get one CPU to themselves. All others get every CPU asked for.
    pub spread: BTreeMap<Tid, CpuId>,
    /// None where no member's pages are known.
    pub bytes: Option<OwnMemory>,
    /// Why it cannot be applied.
    pub refusal: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PlannedProcess {
    pub id: ProcessId,
    pub name: Text,
    /// The process asked for that it is, or descends from.
    pub root: ProcessId,
}

/// Own bytes of a group of processes. What they share among them is counted once.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct OwnMemory {
    pub own: u64,
    /// Those outside the new nodes.
    pub remote: u64,
    /// Those of the remote ones that other processes map too.
    pub remote_shared: u64,
    pub remote_huge: u64,
    /// Those of the huge ones in pages of 1 GiB.
    pub remote_gigantic: u64,
}

impl OwnMemory {
    pub fn of<'a>(placements: impl IntoIterator<Item = &'a Placement>, near: &NodeSet) -> Option<Self> {
        let sums = placements
            .into_iter()
            .map(|placement| (placement.sum(|_| true), placement.sum(|node| !near.contains(node))));
        let (mut bytes, mut shared) = (None::<Self>, 0);
        for (all, remote) in sums {
            let sum = bytes.get_or_insert_default();
            sum.own = sum.own.saturating_add(all.own.saturating_sub(all.shared));
            sum.remote = sum.remote.saturating_add(remote.own.saturating_sub(remote.shared));
            sum.remote_shared = sum.remote_shared.max(remote.shared);
            sum.remote_huge = sum.remote_huge.max(remote.huge);
            sum.remote_gigantic = sum.remote_gigantic.max(remote.gigantic);
            shared = shared.max(all.shared);
        }
        bytes.map(|sum| Self {
            own: sum.own.saturating_add(shared),
            remote: sum.remote.saturating_add(sum.remote_shared),
            ..sum
        })
    }

    pub fn to_move(self, with_shared: bool) -> u64 {
        if with_shared { self.remote } else { self.remote - self.remote_shared }
    }
}

impl PinPlan {
    pub fn make(request: &PinRequest, figures: &Figures) -> Self {
        let topology = figures.topology();
        let members = members(request, figures);
        let subjects = subjects(&members, figures);
        let threads =
            || subjects.iter().flat_map(|subject| request.threads_of(subject).map(move |thread| (subject, thread)));
        let old = CpuSet::union_of(threads().filter_map(|(_, thread)| thread.allowed.as_ref()));
        let rooms: Vec<CpuSet> = subjects.iter().map(|subject| room(request, subject)).collect();
        let new = if rooms.is_empty() { request.cpus.clone() } else { CpuSet::union_of(&rooms) };
        let nodes = topology.local_nodes_for(&new);

        let mut busy: Vec<_> = threads().filter(|(subject, thread)| subject.is_busy(thread.tid)).collect();
        busy.sort_by_key(|(_, thread)| thread.tid);
        let turns = if request.spread { turns(&new, &members, figures) } else { Vec::new() };
        let placements = subjects.iter().filter_map(|subject| subject.process.placement());
        let mut plan = Self {
            request: request.clone(),
            old: (!old.is_empty()).then_some(old),
            threads: request
                .thread
                .map_or_else(|| subjects.iter().map(|subject| subject.process.thread_count as usize).sum(), |_| 1),
            busy_threads: busy.len(),
            spread: busy.iter().map(|(_, thread)| thread.tid).zip(turns).collect(),
            bytes: OwnMemory::of(placements, &nodes).filter(|_| !nodes.is_empty()),
            refusal: None,
            members,
            new,
            nodes,
        };
        let mut unforced = subjects.iter().map(|subject| &subject.process).filter(|_| !request.force);
        let guarded = unforced.find_map(|process| guard(process.id.pid, &process.name, process.is_kernel_thread));
        plan.refusal = guarded.or_else(|| plan.migration_refusal(&subjects, figures));
        plan
    }

    pub fn describe_threads(&self) -> String {
        let threads =
            self.request.thread.map_or_else(|| count(self.threads, "thread"), |tid| format!("only thread {tid}"));
        format!("{threads} ({} busy)", self.busy_threads)
    }

    pub fn describe_new(&self, topology: &Topology) -> String {
        let spread =
            (!self.spread.is_empty()).then(|| format!(" · {} on a CPU each", count(self.spread.len(), "thread")));
        format!(
            "{} · {}{}",
            topology.describe_in_full(&self.new),
            count(self.new.len(), "CPU"),
            spread.unwrap_or_default()
        )
    }

    pub fn describe_memory(&self) -> Option<String> {
        let bytes = self.bytes?;
        let (own, moving) = (size(bytes.own), size(bytes.to_move(self.request.shared)));
        Some(match bytes.remote {
            0 => format!("all {own} is near the new CPUs"),
            _ if self.request.migrate => format!("{moving} of {own} to move to node {}", self.nodes),
            remote => format!("{} of {own} would be remote", size(remote)),
        })
    }

    fn migration_refusal(&self, subjects: &[&ProcessFigures], figures: &Figures) -> Option<String> {
        if !self.request.migrate || self.new.is_empty() {
            return None;
        }
        if self.nodes.is_empty() {
            return Some("/sys shows no NUMA node to move pages to; pin without moving them".to_owned());
        }
        let confined = |subject: &&ProcessFigures| {
            let allowed = subject.process.detail.as_ref()?.memory_nodes.as_ref()?;
            fit::outside_cpuset(&self.nodes, allowed, subject.process.id.pid)
        };
        subjects
            .iter()
            .find_map(confined)
            .or_else(|| fit::shortage(self.bytes?, self.request.shared, &self.nodes, &figures.sample.memory))
    }
}

/// The cpuset that confines the affected threads, as far as is known.
pub(super) fn cpuset<'a>(request: &PinRequest, subject: &'a ProcessFigures) -> Option<&'a CpuSet> {
    let cpuset = subject.process.cpuset()?;
    // That is the main thread's. Threads outside it have cpusets of their own, as a guest's vCPUs do.
    request
        .threads_of(subject)
        .filter_map(|thread| thread.allowed.as_ref())
        .all(|mask| mask.is_subset(cpuset))
        .then_some(cpuset)
}

/// The other processes that are pinned and busy on some of the CPUs, each with those CPUs.
pub(super) fn neighbours<'a>(
    cpus: &CpuSet,
    members: &[PlannedProcess],
    figures: &'a Figures,
) -> Vec<(&'a Process, CpuSet)> {
    // Whoever may use over half of the machine can get out of the way.
    let is_pinned = |mask: &CpuSet| mask.len() * 2 <= figures.topology().online().len();
    let others = figures.occupants(cpus).into_iter().map(|occupant| occupant.figures);
    let members: HashSet<ProcessId> = members.iter().map(|member| member.id).collect();
    let in_the_way = others.filter(|other| !members.contains(&other.process.id)).map(|other| {
        let threads =
            other.process.threads().iter().filter(|thread| other.is_busy(thread.tid) && cpus.contains(thread.cpu));
        let taken: CpuSet =
            threads.filter(|thread| thread.allowed.as_ref().is_some_and(is_pinned)).map(|thread| thread.cpu).collect();
        (&*other.process, taken)
    });
    in_the_way.filter(|(_, taken)| !taken.is_empty()).collect()
}

/// The order in which busy threads get CPUs. The cores of pinned neighbours come last.
fn turns(cpus: &CpuSet, members: &[PlannedProcess], figures: &Figures) -> Vec<CpuId> {
    let (topology, neighbours) = (figures.topology(), neighbours(cpus, members, figures));
    let taken = CpuSet::union_of(neighbours.iter().map(|(_, taken)| taken));
    let cores = topology.widened_to(Level::Core, &taken);
    let tiers = [&(cpus - &cores) - &taken, &(cpus & &cores) - &taken, taken];
    tiers.iter().flat_map(|tier| topology.ccxs_in_turn(tier)).collect()
}

fn room(request: &PinRequest, subject: &ProcessFigures) -> CpuSet {
    cpuset(request, subject).map_or_else(|| request.cpus.clone(), |cpuset| cpuset & &request.cpus)
}

fn members(request: &PinRequest, figures: &Figures) -> Vec<PlannedProcess> {
    let member = |&id: &ProcessId| {
        let process = figures.sample.process(id.pid).filter(|process| process.id == id);
        PlannedProcess { id, name: process.map_or_else(|| "process".into(), |process| process.name.clone()), root: id }
    };
    let mut members: Vec<PlannedProcess> = request.processes.iter().map(member).collect();
    if request.children {
        let (families, mut seen) =
            (figures.sample.families(), HashSet::<ProcessId>::from_iter(request.processes.clone()));
        for &root in &request.processes {
            let unseen = families.descendants(root).into_iter().filter(|(id, _)| seen.insert(*id));
            members.extend(unseen.map(|&(id, child)| PlannedProcess { id, name: child.name.clone(), root }));
        }
    }
    members
}

/// The members that the figures know.
pub(super) fn subjects<'a>(members: &[PlannedProcess], figures: &'a Figures) -> Vec<&'a ProcessFigures> {
    figures.processes_with_ids(members.iter().map(|member| member.id)).into_iter().flatten().collect()
}

/// Why a process takes `--force`, if it does.
pub(super) fn guard(pid: Pid, name: &str, is_kernel_thread: bool) -> Option<String> {
    let why = if is_kernel_thread { "is a kernel thread" } else { "hands its mask to all it starts" };
    (is_kernel_thread || pid == Pid(1)).then(|| format!("{name} {pid} {why}; that takes epyctop pin --force"))
}
