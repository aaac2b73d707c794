//! What a pin would do, computed from the figures alone.

use std::collections::{BTreeMap, HashSet};

use super::fit::{self, OwnMemory, PlannedMove};
use super::manager::{self, LastingPin};
use super::request::PinRequest;
use super::{deal, spread};
use crate::ids::{CpuId, CpuSet, NodeSet, Pid, ProcessId, Tid};
use crate::model::{Constraint, Figures, ProcessFigures, WorkloadMemory, even_local_pct};
use crate::sample::{Cgroup, vcpu_number};
use crate::text::{Text, count, size};
use crate::topology::Topology;

#[derive(Clone, Debug, Default, PartialEq)]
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
    /// The processes that get one part of the CPUs under `per`. All others get every CPU asked for.
    pub dealt: BTreeMap<ProcessId, CpuSet>,
    /// The same, if they had all the CPUs asked for that their manager can give.
    pub dealt_by_manager: BTreeMap<ProcessId, CpuSet>,
    /// How many more ranks or processes there are than parts.
    pub surplus: usize,
    /// The cgroup of the first rank, or else of the first member, whose cgroup is known.
    pub cgroup: Option<Cgroup>,
    /// The nodes of the CPUs asked for, if a cpuset keeps a member's memory off all of them.
    pub barred_nodes: Option<NodeSet>,
    /// The name of the thread, if only one is pinned.
    pub thread_name: Option<Text>,
    /// What limits the members now.
    pub constraints: Vec<Constraint>,
    /// The numbers of the vCPUs among the threads.
    pub vcpus: Vec<u32>,
    /// None where no member's pages are known.
    pub bytes: Option<OwnMemory>,
    /// If its threads ran evenly on all the new CPUs, and no page moved.
    pub local_pct: Option<f64>,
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
        let known = figures.processes_with_ids(members.iter().map(|member| member.id));
        let subjects = Vec::from_iter(known.iter().flatten().copied());
        let where_they_run = request.pages_only.then(|| PinRequest { cpus: running_on(&subjects), ..request.clone() });
        let request = where_they_run.as_ref().unwrap_or(request);
        let threads = || subjects.iter().flat_map(|subject| request.threads_of(subject));
        let old = CpuSet::union_of(threads().filter_map(|thread| thread.allowed.as_ref()));
        // A workload's idle processes may not have been read, and most likely have the cpuset of the others.
        let is_read = |subject: &&&ProcessFigures| request.workload.is_none() || subject.process.detail.is_some();
        let granted =
            |subject: &&ProcessFigures| cpuset(request, subject).as_ref().unwrap_or(&request.cpus) & &request.cpus;
        let new = subjects
            .iter()
            .filter(is_read)
            .map(granted)
            .reduce(|all, cpus| &all | &cpus)
            .unwrap_or_else(|| request.cpus.clone());
        let spread = if request.spread { spread::assign(request, &new, &subjects, figures) } else { BTreeMap::new() };

        let parts = request.per.map_or(Ok(Vec::new()), |per| topology.split(&new, per));
        let (mut dealt, items) = match &parts {
            Ok(parts) if !parts.is_empty() => deal::deal(&request.processes, parts, figures),
            _ => Default::default(),
        };
        for member in members.iter().filter(|member| member.id != member.root) {
            dealt.extend(dealt.get(&member.root).cloned().map(|cpus| (member.id, cpus)));
        }
        if request.pages_only {
            let busy = subjects.iter().filter(|subject| subject.busy_threads().next().is_some());
            dealt.extend(busy.map(|&subject| (subject.process.id, running_on(&[subject]))));
        }

        // Pages follow a process's own part or busy threads, and otherwise all the new CPUs.
        let nodes_of_all = topology.local_nodes_for(&new);
        for (member, subject) in members.iter_mut().zip(&known) {
            let threads = subject.iter().flat_map(|subject| subject.process.threads());
            let spread_over = || threads.filter_map(|thread| spread.get(&thread.tid).copied()).collect();
            let cpus: CpuSet = dealt.get(&member.id).cloned().unwrap_or_else(spread_over);
            member.nodes = if cpus.is_empty() { nodes_of_all.clone() } else { topology.local_nodes_for(&cpus) };
        }
        let all_threads = subjects.iter().map(|subject| subject.process.thread_count as usize).sum();
        let wanted_nodes = topology.local_nodes_for(&request.cpus);
        let mut memory_nodes = subjects.iter().filter_map(|it| it.process.detail.as_ref()?.memory_nodes.as_ref());
        let is_rank = |pid| request.workload.as_ref().is_some_and(|workload| workload.ranks.contains_key(pid));
        let ranks = subjects.iter().filter(|subject| is_rank(&subject.process.id.pid));
        let mut plan = Self {
            cgroup: ranks.chain(&subjects).find_map(|subject| subject.process.cgroup().cloned()),
            barred_nodes: memory_nodes.any(|allowed| !allowed.intersects(&wanted_nodes)).then_some(wanted_nodes),
            thread_name: request.thread.and_then(|_| Some(threads().next()?.name.clone())),
            vcpus: threads().filter_map(|thread| vcpu_number(&thread.name)).collect(),
            constraints: Constraint::of(&subjects, figures),
            surplus: items.saturating_sub(parts.as_ref().map_or(0, Vec::len)),
            dealt,
            dealt_by_manager: BTreeMap::new(),
            request: request.clone(),
            old: (!old.is_empty()).then_some(old),
            nodes: NodeSet::union_of(members.iter().map(|member| &member.nodes)),
            threads: if request.thread.is_some() { 1 } else { all_threads },
            busy_threads: subjects.iter().map(|subject| request.busy_threads_of(subject).len()).sum(),
            bytes: None,
            local_pct: None,
            refusal: None,
            spread,
            members,
            new,
        };
        plan.dealt_by_manager = plan.deal_by_manager(figures).unwrap_or_default();
        let placed = plan.members.iter().zip(known).filter(|(member, _)| !member.nodes.is_empty());
        let moves = placed.filter_map(|(member, subject)| Some((subject?.process.placement()?, &member.nodes)));
        let moves = Vec::from_iter(moves);
        plan.bytes = OwnMemory::of(&moves).map(|bytes| plan.with_unmapped_segments(bytes, &subjects));
        if !request.pages_only && plan.dealt.is_empty() && plan.spread.is_empty() {
            let memory = WorkloadMemory::of(&Vec::from_iter(moves.iter().map(|&(pages, _)| pages)), None);
            plan.local_pct = memory.and_then(|memory| even_local_pct(&plan.new, &memory.located, topology));
        }
        plan.refusal =
            parts.err().map(|error| error.to_string()).or_else(|| plan.find_refusal(&subjects, &moves, figures));
        plan
    }

    /// The next step of a job may use the whole allocation, where the present one has only a part of it.
    fn deal_by_manager(&self, figures: &Figures) -> Option<BTreeMap<ProcessId, CpuSet>> {
        let PinRequest { cpus, per, processes, workload, .. } = &self.request;
        let outer = manager::outer_cpuset(workload.as_ref()?, self.cgroup.as_ref()?);
        let parts = figures.topology().split(&(outer.as_ref().unwrap_or(cpus) & cpus), (*per)?).ok()?;
        (!parts.is_empty()).then(|| deal::deal(processes, &parts, figures).0)
    }

    /// Counts the shared memory that no member has touched: by its node if the cgroup tells that.
    fn with_unmapped_segments(&self, mut bytes: OwnMemory, subjects: &[&ProcessFigures]) -> OwnMemory {
        let placements = Vec::from_iter(subjects.iter().filter_map(|subject| subject.process.placement()));
        let cgroup = self.request.workload.as_ref().and_then(|workload| workload.memory.as_ref());
        let Some(memory) = WorkloadMemory::of(&placements, cgroup) else { return bytes };
        let mapped = memory.mapped();
        let more = mapped.sum(|node| !self.nodes.contains(node)).shared.saturating_sub(bytes.remote_shared);
        bytes.remote_shared += more;
        bytes.remote = bytes.remote.saturating_add(more);
        bytes.own = bytes.own.max(mapped.sum(|_| true).own).max(bytes.remote);
        OwnMemory { not_located: memory.not_located_bytes, ..bytes }
    }

    pub fn cpus_of(&self, process: ProcessId) -> &CpuSet {
        self.dealt.get(&process).unwrap_or(&self.request.cpus)
    }

    pub fn mask_of(&self, process: ProcessId, tid: Tid) -> CpuSet {
        self.spread.get(&tid).map_or_else(|| self.cpus_of(process).clone(), |&cpu| CpuSet::single(cpu))
    }

    /// The processes whose end is an error. A workload's may come and go.
    pub fn required_processes(&self) -> &[ProcessId] {
        if self.request.workload.is_some() { &[] } else { &self.request.processes }
    }

    pub fn workload_label(&self) -> Option<Text> {
        self.request.workload.as_ref().map(|workload| workload.label().into())
    }

    pub(super) fn lasting_pin(&self) -> LastingPin {
        let ranks = self.request.workload.iter().flat_map(|workload| &workload.ranks);
        let masks: BTreeMap<Pid, &CpuSet> = self.dealt_by_manager.iter().map(|(id, cpus)| (id.pid, cpus)).collect();
        let by_rank = BTreeMap::from_iter(ranks.filter_map(|(pid, rank)| Some((rank, (*masks.get(pid)?).clone()))));
        LastingPin {
            cpus: self.request.cpus.clone(),
            vcpus: self.vcpus.clone(),
            rank_masks: by_rank.into_values().collect(),
            memory_nodes: self.barred_nodes.clone().filter(|nodes| !nodes.is_empty()),
            thread: self.thread_name.as_deref().map(String::from),
        }
    }

    pub fn describe_threads(&self) -> String {
        let threads =
            self.request.thread.map_or_else(|| count(self.threads, "thread"), |tid| format!("only thread {tid}"));
        format!("{threads} ({} busy)", self.busy_threads)
    }

    pub fn describe_new(&self, topology: &Topology) -> String {
        if self.request.pages_only {
            return format!("the masks stay, and the pages go to node {}, where it runs", self.nodes);
        }
        let division = match self.request.per {
            _ if !self.spread.is_empty() => format!(" · {} on a CPU each", count(self.spread.len(), "thread")),
            Some(per) => format!(" · one {} each", per.noun()),
            None => String::new(),
        };
        format!("{} · {}{division}", topology.describe_in_full(&self.new), count(self.new.len(), "CPU"))
    }

    pub fn describe_memory(&self) -> Option<String> {
        let bytes = self.bytes?;
        let own = size(bytes.own);
        let moving = size(bytes.to_move(self.request.shared));
        let located = match bytes.remote {
            0 if self.request.pages_only => format!("all {own} is near its threads"),
            0 if let Some(pct) = self.local_pct.filter(|&pct| pct < 90.0) => {
                format!("{own} is on the new CPUs' nodes, but spread over them it would be ~{pct:.0}% local")
            }
            0 => format!("all {own} is near the new CPUs"),
            _ if self.request.migrate => format!("{moving} of {own} to move to node {}", self.nodes),
            remote => format!("{} of {own} would be remote", size(remote)),
        };
        Some(match bytes.not_located {
            ..1_000_000 => located,
            more => format!("{located}; {} more of shared memory is not located", size(more)),
        })
    }

    fn find_refusal(
        &self,
        subjects: &[&ProcessFigures],
        moves: &[PlannedMove<'_>],
        figures: &Figures,
    ) -> Option<String> {
        let request = &self.request;
        if !request.force && request.workload.as_ref().is_some_and(|workload| workload.cgroup.as_deref() == Some("/")) {
            return Some("the root slice holds every process; to pin it anyway, use epyctop pin --force".to_owned());
        }
        let mut processes = subjects.iter().map(|subject| &subject.process);
        let protected = processes.clone().find_map(|it| reason_for_force(it.id.pid, &it.name, it.is_kernel_thread));
        if protected.is_some() && !request.force && !request.pages_only {
            return protected;
        }
        if request.persist && self.new.is_empty() {
            return Some(format!("a cpuset above the unit allows none of CPU {}; choose CPUs within it", request.cpus));
        }
        if !(request.migrate || request.bind_memory) || self.new.is_empty() {
            return None;
        }
        if self.nodes.is_empty() {
            return Some("/sys shows no NUMA node to move pages to; pin without moving them".to_owned());
        }
        let memory = &figures.sample.memory;
        let outside = processes
            .find_map(|it| fit::outside_cpuset(&self.nodes, it.detail.as_ref()?.memory_nodes.as_ref()?, it.id.pid));
        // When a cpuset's nodes change, the kernel moves the shared pages too.
        let with_shared = request.shared || request.bind_memory;
        // Under a strict binding, what is not located must find room there as well.
        let with_unlocated =
            |bytes: OwnMemory| OwnMemory { remote: bytes.remote.saturating_add(bytes.not_located), ..bytes };
        let bytes = self.bytes.map(|bytes| if request.bind_memory { with_unlocated(bytes) } else { bytes });
        if outside.is_some() && !request.bind_memory {
            return outside;
        }
        fit::shortage(moves, with_shared, memory).or_else(|| fit::shortage_on(bytes?, with_shared, &self.nodes, memory))
    }
}

/// The cpuset that confines the affected threads, as far as is known.
pub(super) fn cpuset(request: &PinRequest, subject: &ProcessFigures) -> Option<CpuSet> {
    if request.follows_wider_cpuset || request.pages_only {
        return None;
    }
    if request.persist || request.exclusive {
        return manager::outer_cpuset(request.workload.as_ref()?, subject.process.cgroup()?);
    }
    let cpuset = subject.process.cpuset()?;
    // That is the main thread's. Threads outside it have cpusets of their own, as a guest's vCPUs do.
    let mut masks = request.threads_of(subject).filter_map(|thread| thread.allowed.as_ref());
    masks.all(|mask| mask.is_subset(cpuset)).then(|| cpuset.clone())
}

/// The CPUs of the busy threads or, if there are none, those that the processes last ran on.
fn running_on(subjects: &[&ProcessFigures]) -> CpuSet {
    let busy: CpuSet = subjects.iter().flat_map(|subject| subject.busy_threads()).map(|thread| thread.cpu).collect();
    if !busy.is_empty() {
        return busy;
    }
    CpuSet::union_of(&Vec::from_iter(subjects.iter().map(|subject| subject.runs_on())))
}

fn members(request: &PinRequest, figures: &Figures) -> Vec<PlannedProcess> {
    let member = |id, name, root| PlannedProcess { id, name, root, nodes: NodeSet::default() };
    let mut members = Vec::new();
    for &id in &request.processes {
        let process = figures.sample.process(id.pid).filter(|process| process.id == id);
        members.push(member(id, process.map_or_else(|| "process".into(), |process| process.name.clone()), id));
    }
    if request.children {
        let process_tree = figures.sample.process_tree();
        let mut seen = HashSet::<ProcessId>::from_iter(request.processes.clone());
        for &root in &request.processes {
            let unseen = process_tree.descendants(root).into_iter().filter(|(id, _)| seen.insert(*id));
            members.extend(unseen.map(|&(id, child)| member(id, child.name.clone(), root)));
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
