//! What a pin would do, computed from the figures alone.

use std::collections::{BTreeMap, HashSet};

use super::fit::{self, OwnMemory};
use super::request::PinRequest;
use super::spread;
use crate::ids::{CpuId, CpuSet, NodeSet, Pid, ProcessId, Tid};
use crate::model::{Figures, ProcessFigures};
use crate::sample::Placement;
use crate::text::{Text, count, size};
use crate::topology::Topology;

#[derive(Clone, Debug, PartialEq)]
pub struct PinPlan {
    pub request: PinRequest,
    /// The processes asked for, then their descendants so far.
    pub members: Vec<PlannedProcess>,
    /// The union of the masks as they are.
    pub old: Option<CpuSet>,
    /// What cpusets will leave of the CPUs asked for.
    pub new: CpuSet,
    /// The nodes where the members' pages belong.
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
    /// Where its pages belong.
    pub nodes: NodeSet,
}

impl PinPlan {
    pub fn make(request: &PinRequest, figures: &Figures) -> Self {
        let topology = figures.topology();
        let mut members = members(request, figures);
        let subjects = subjects(&members, figures);
        let masks = subjects.iter().flat_map(|subject| request.threads_of(subject));
        let old = CpuSet::union_of(masks.filter_map(|thread| thread.allowed.as_ref()));
        let granted = |subject: &&ProcessFigures| cpuset(request, subject).unwrap_or(&request.cpus) & &request.cpus;
        let new = subjects.iter().map(granted).reduce(|all, cpus| &all | &cpus).unwrap_or_else(|| request.cpus.clone());
        let spread = if request.spread { spread::assign(request, &new, &subjects, figures) } else { BTreeMap::new() };

        // Pages follow a process's own busy threads where those are spread, and else all the new CPUs.
        let nodes_of_all = topology.local_nodes_for(&new);
        let mut moves = Vec::new();
        let known = figures.processes_with_ids(members.iter().map(|member| member.id));
        for (member, subject) in members.iter_mut().zip(known) {
            let threads = subject.into_iter().flat_map(|subject| subject.process.threads());
            let cpus: CpuSet = threads.filter_map(|thread| spread.get(&thread.tid).copied()).collect();
            member.nodes = if cpus.is_empty() { nodes_of_all.clone() } else { topology.local_nodes_for(&cpus) };
            moves.extend(
                subject.and_then(|subject| subject.process.placement()).map(|pages| (pages, member.nodes.clone())),
            );
        }
        moves.retain(|(_, nodes)| !nodes.is_empty());
        let all_threads = subjects.iter().map(|subject| subject.process.thread_count as usize).sum();
        let mut plan = Self {
            request: request.clone(),
            old: (!old.is_empty()).then_some(old),
            nodes: NodeSet::union_of(members.iter().map(|member| &member.nodes)),
            threads: if request.thread.is_some() { 1 } else { all_threads },
            busy_threads: subjects.iter().map(|subject| request.busy_threads_of(subject).len()).sum(),
            bytes: OwnMemory::of(moves.iter().map(|(pages, nodes)| (*pages, nodes))),
            refusal: None,
            spread,
            members,
            new,
        };
        plan.refusal = plan.find_refusal(&subjects, &moves, figures);
        plan
    }

    pub fn mask_of(&self, tid: Tid) -> CpuSet {
        self.spread.get(&tid).map_or_else(|| self.request.cpus.clone(), |&cpu| CpuSet::single(cpu))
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

    fn find_refusal(
        &self,
        subjects: &[&ProcessFigures],
        moves: &[(&Placement, NodeSet)],
        figures: &Figures,
    ) -> Option<String> {
        let mut processes = subjects.iter().map(|subject| &subject.process);
        let protected = processes.clone().find_map(|it| reason_for_force(it.id.pid, &it.name, it.is_kernel_thread));
        if protected.is_some() && !self.request.force {
            return protected;
        }
        if !self.request.migrate || self.new.is_empty() {
            return None;
        }
        if self.nodes.is_empty() {
            return Some("/sys shows no NUMA node to move pages to; pin without moving them".to_owned());
        }
        let moves = moves.iter().map(|(pages, nodes)| (*pages, nodes));
        processes
            .find_map(|it| fit::outside_cpuset(&self.nodes, it.detail.as_ref()?.memory_nodes.as_ref()?, it.id.pid))
            .or_else(|| fit::shortage(moves, self.request.shared, &figures.sample.memory))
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

fn members(request: &PinRequest, figures: &Figures) -> Vec<PlannedProcess> {
    let member = |&id: &ProcessId| {
        let process = figures.sample.process(id.pid).filter(|process| process.id == id);
        PlannedProcess {
            id,
            name: process.map_or_else(|| "process".into(), |process| process.name.clone()),
            root: id,
            nodes: NodeSet::default(),
        }
    };
    let mut members: Vec<PlannedProcess> = request.processes.iter().map(member).collect();
    if request.children {
        let (process_tree, mut seen) =
            (figures.sample.process_tree(), HashSet::<ProcessId>::from_iter(request.processes.clone()));
        for &root in &request.processes {
            let unseen = process_tree.descendants(root).into_iter().filter(|(id, _)| seen.insert(*id));
            members.extend(unseen.map(|&(id, child)| PlannedProcess {
                id,
                name: child.name.clone(),
                root,
                nodes: NodeSet::default(),
            }));
        }
    }
    members
}

/// The members that the figures know.
pub(super) fn subjects<'a>(members: &[PlannedProcess], figures: &'a Figures) -> Vec<&'a ProcessFigures> {
    figures.processes_with_ids(members.iter().map(|member| member.id)).into_iter().flatten().collect()
}

/// Why pinning a process needs `--force`, if it does.
pub(super) fn reason_for_force(pid: Pid, name: &str, is_kernel_thread: bool) -> Option<String> {
    let why =
        if is_kernel_thread { "is a kernel thread" } else { "passes its mask on to every process that it starts" };
    (is_kernel_thread || pid == Pid(1))
        .then(|| format!("{name} {pid} {why}; to pin it anyway, use epyctop pin --force"))
}
