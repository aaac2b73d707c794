//! The figures of a workload: a unit, a container, a pod, a job, a guest or a lone process.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::figures::{Figures, MAX_REPORTED};
use super::locality::{self, NodeShare};
use super::modes::ModeDelta;
use super::process::ProcessFigures;
use super::reading::Figure;
use super::workload_delta::{LossDelta, Throttling};
use super::workload_groups::{WorkloadGroup, WorkloadGroups, WorkloadKey};
use super::workload_memory::WorkloadMemory;
use crate::ids::{CpuId, CpuSet, Pid, ProcessId};
use crate::sample::{BalancedPlacement, CgroupUsage, CpuQuota, Placement, Process, Thread, Workload, WorkloadKind};

/// How many processes of a workload have their pages located. With a cgroup's figures, a few show its segments.
const MAX_LOCATED: usize = 64;
const MAX_LOCATED_BESIDE_CGROUP: usize = 8;

#[derive(Clone, Copy)]
pub struct WorkloadFigures<'a> {
    figures: &'a Figures,
    group: &'a WorkloadGroup,
}

impl Figures {
    fn groups(&self) -> &WorkloadGroups {
        self.workload_groups.get_or_init(|| WorkloadGroups::of(&self.sample, &self.processes, &self.workload_deltas))
    }

    /// Busiest first. Every process is in exactly one.
    pub fn workloads(&self) -> impl ExactSizeIterator<Item = WorkloadFigures<'_>> {
        self.groups().groups.iter().map(|group| WorkloadFigures { figures: self, group })
    }

    pub fn workload(&self, key: &WorkloadKey) -> Option<WorkloadFigures<'_>> {
        self.workloads().find(|workload| workload.key() == key)
    }

    pub fn workload_of(&self, pid: Pid) -> Option<WorkloadFigures<'_>> {
        let groups = self.groups();
        Some(WorkloadFigures { figures: self, group: &groups.groups[*groups.index_of.get(&pid)?] })
    }

    /// The named workloads that a report describes: the busiest, and those of the processes asked for.
    pub fn reported_workloads<'a>(&'a self, asked: &BTreeSet<Pid>) -> Vec<WorkloadFigures<'a>> {
        let mut named = Vec::from_iter(self.workloads().filter(|workload| workload.definition().is_some()));
        // Among the idle ones, the largest are of most interest.
        named.sort_by_cached_key(|it| {
            (it.cpu_pct() < Some(1.0)).then(|| std::cmp::Reverse(it.memory_bytes().value as u64))
        });
        let others = named.split_off(MAX_REPORTED.min(named.len()));
        named.extend(others.into_iter().filter(|it| it.members().any(|member| asked.contains(&member.process.id.pid))));
        named
    }

    /// The quotas that limit any of these processes.
    pub fn quotas_of<'a>(&self, processes: impl Iterator<Item = &'a ProcessFigures>) -> Vec<&CpuQuota> {
        let quotas_of = &self.groups().quotas_of;
        let set = self.sample.system.workloads.as_deref();
        let indexes = BTreeSet::from_iter(processes.filter_map(|it| quotas_of.get(&it.process.id.pid)).flatten());
        indexes.into_iter().filter_map(|&index| Some(&**set?.quotas.get(index)?)).collect()
    }

    /// None until the quota has been read twice.
    pub fn throttling(&self, quota: &CpuQuota) -> Option<Throttling> {
        self.workload_deltas.throttling.get(&quota.path).copied()
    }
}

impl<'a> WorkloadFigures<'a> {
    pub fn figures(self) -> &'a Figures {
        self.figures
    }

    pub fn key(self) -> &'a WorkloadKey {
        &self.group.key
    }

    /// None for a lone process and for the kernel's threads.
    pub fn definition(self) -> Option<&'a Arc<Workload>> {
        self.group.definition.as_ref()
    }

    /// Busiest first.
    pub fn members(self) -> impl ExactSizeIterator<Item = &'a ProcessFigures> + Clone {
        self.group.members.iter().map(|&index| &self.figures.processes[index])
    }

    pub fn busiest(self) -> &'a ProcessFigures {
        &self.figures.processes[self.group.members[0]]
    }

    /// Its oldest process, which stays the same while workers come and go.
    pub fn main(self) -> &'a ProcessFigures {
        self.members().min_by_key(|member| (member.process.id.started, member.process.id.pid)).unwrap_or(self.busiest())
    }

    /// By rank, and otherwise from the oldest.
    pub fn process_ids(self) -> Vec<ProcessId> {
        let mut ids = Vec::from_iter(self.members().map(|member| member.process.id));
        ids.sort_by_key(|id| (self.rank_of(id.pid), id.started, id.pid));
        ids
    }

    pub fn kind(self) -> WorkloadKind {
        match (self.definition(), self.key()) {
            (Some(definition), _) => definition.kind,
            (_, WorkloadKey::Kernel) => WorkloadKind::Kernel,
            _ if self.busiest().process.guest.is_some() => WorkloadKind::Guest,
            _ => WorkloadKind::Process,
        }
    }

    /// `pod checkout`, `postgresql.service`, or the name of a lone process.
    pub fn name(self) -> String {
        match (self.definition(), self.kind()) {
            (Some(definition), _) => definition.label(),
            (_, WorkloadKind::Kernel) => "kernel threads".to_owned(),
            (_, kind) => kind.label(self.busiest().process.known_as()),
        }
    }

    /// Its name, with the pid for a lone process.
    pub fn label(self) -> String {
        if self.kind() == WorkloadKind::Process { self.busiest().process.label() } else { self.name() }
    }

    pub fn rank_of(self, pid: Pid) -> Option<u32> {
        self.definition()?.ranks.get(&pid).copied()
    }

    /// In rank order. A rank may have a wrapper or helpers, and is represented by its busiest process.
    pub fn ranks(self) -> Vec<(u32, &'a ProcessFigures)> {
        let mut ranks = Vec::from_iter(self.members().filter_map(|it| Some((self.rank_of(it.process.id.pid)?, it))));
        ranks.sort_by_key(|&(rank, _)| rank);
        ranks.dedup_by_key(|&mut (rank, _)| rank);
        ranks
    }

    /// 100 for each CPU kept busy.
    pub fn cpu_pct(self) -> Option<f64> {
        self.group.cpu_pct
    }

    /// The share of time in which some thread waited to run. Without the cgroup's figure, the threads' waits are
    /// added up, which overstates it where they overlap.
    pub fn wait_pct(self) -> Option<Figure> {
        if let Some(share) = self.group.usage.and_then(|usage| usage.wait.per_second()) {
            return Some(Figure { value: share * 100.0, estimated: false });
        }
        let waits =
            self.members().flat_map(|it| it.process.threads().iter().filter_map(|thread| it.wait_pct(thread.tid)));
        match waits.fold((0, 0.0), |(threads, sum), wait| (threads + 1, sum + wait)) {
            (0, _) => self.cpu_pct().filter(|&pct| pct == 0.0).map(|value| Figure { value, estimated: false }),
            (threads, sum) => Some(Figure { value: f64::min(sum, 100.0), estimated: threads > 1 && sum > 0.0 }),
        }
    }

    /// From its cgroup, or else from its processes.
    pub(super) fn modes(self) -> ModeDelta {
        let of_cgroup = self.group.usage.map(|usage| usage.modes).filter(|modes| modes.milliseconds() > 0.0);
        of_cgroup.unwrap_or_else(|| self.members().fold(ModeDelta::default(), |sum, member| sum + member.modes()))
    }

    /// The part of [`Self::cpu_pct`] in the kernel.
    pub fn system_pct(self) -> Option<f64> {
        let cpu_pct = self.cpu_pct()?;
        if cpu_pct == 0.0 { Some(0.0) } else { Some(cpu_pct * self.modes().system_share()?) }
    }

    pub(super) fn losses(self) -> Option<LossDelta> {
        self.figures.workload_deltas.losses_of(&self.definition()?.key)
    }

    /// The totals of its cgroup.
    pub fn cgroup_usage(self) -> Option<CgroupUsage> {
        self.definition()?.usage
    }

    /// The share of time in which some thread stalled on reclaim, swap or refaults.
    pub fn memory_stall_pct(self) -> Option<f64> {
        self.cgroup_usage()?.memory_stall_us?;
        self.losses().map(|losses| (losses.memory_stall_seconds / losses.seconds * 100.0).min(100.0))
    }

    /// The share of time in which some thread waited for a disk.
    pub fn io_stall_pct(self) -> Option<f64> {
        self.cgroup_usage()?.io_stall_us?;
        self.losses().map(|losses| (losses.io_stall_seconds / losses.seconds * 100.0).min(100.0))
    }

    /// Known only while some task of the machine stalls on a disk.
    pub fn io_bytes_per_second(self) -> Option<f64> {
        self.losses()?.io_bytes.per_second()
    }

    pub fn refaults_per_second(self) -> Option<f64> {
        self.losses()?.refaults.per_second()
    }

    /// The share of its own memory in transparent and hugetlb pages. Only a cgroup tells the first cheaply.
    pub fn huge_page_pct(self) -> Option<Figure> {
        let thp_bytes = self.definition()?.memory.as_ref()?.thp_bytes?;
        let memory = self.memory().filter(|memory| memory.bytes() > 0)?;
        let huge_bytes = thp_bytes.saturating_add(memory.located.sum(|_| true).huge);
        let value = (huge_bytes as f64 / memory.bytes() as f64 * 100.0).min(100.0);
        Some(Figure { value, estimated: memory.is_estimated })
    }

    /// The quotas that limit any of its processes.
    pub fn quotas(self) -> Vec<&'a CpuQuota> {
        self.figures.quotas_of(self.members())
    }

    /// The share of periods in which it ran out of quota, under the worst of its quotas. None without a quota.
    pub fn throttled_pct(self) -> Option<f64> {
        self.quotas().into_iter().filter_map(|quota| Some(self.figures.throttling(quota)?.pct())).reduce(f64::max)
    }

    pub fn remote_fill_pct(self) -> Option<Figure> {
        self.members().map(ProcessFigures::fills).reduce(|sum, fills| sum + fills)?.remote_pct()
    }

    pub fn busy_threads(self) -> impl Iterator<Item = &'a Thread> {
        self.members().flat_map(ProcessFigures::busy_threads)
    }

    /// Short-lived processes can keep CPUs busy without any thread being busy for a whole interval.
    pub fn is_busy(self) -> bool {
        self.cpu_pct() >= Some(50.0) || self.busy_threads().next().is_some()
    }

    /// The union of its threads' masks.
    pub fn allowed(self) -> Option<CpuSet> {
        let known = Vec::from_iter(self.members().filter_map(|member| member.process.allowed()));
        if known.len() == self.members().len() {
            return Some(CpuSet::union_of(&known));
        }
        Some(CpuSet::union_of(known.iter().chain([self.definition()?.allowed.as_ref()?])))
    }

    /// What `balance` has given it, unless someone has chosen CPUs for it since. A process that has joined it may be free.
    pub fn balanced(self) -> Option<&'a BalancedPlacement> {
        let details = || self.members().filter_map(|member| member.process.detail.as_deref());
        let placement = details().find_map(|detail| detail.balanced.as_ref())?;
        let topology = self.figures.topology();
        let cpus = &placement.cpus & topology.online();
        let unreserved = topology.unreserved();
        let masks = || details().flat_map(|detail| &detail.threads).filter_map(|thread| thread.allowed.as_ref());
        let cpuset = self.members().find_map(|member| member.process.cpuset());
        let is_in_force = masks().any(|mask| *mask == cpus)
            && (!placement.is_lasting || cpuset.is_some_and(|cpuset| *cpuset == cpus))
            && masks().all(|mask| *mask == cpus || unreserved.is_subset(mask))
            && details().all(|detail| detail.unit_placement.cpu_affinity.as_ref() != Some(&cpus));
        is_in_force.then_some(placement)
    }

    fn weights(self) -> Vec<(CpuId, f64)> {
        let run_times = Vec::from_iter(self.members().flat_map(ProcessFigures::run_times));
        if run_times.is_empty() { self.members().flat_map(ProcessFigures::weights).collect() } else { run_times }
    }

    pub fn runs_on(self) -> CpuSet {
        self.weights().into_iter().map(|(cpu, _)| cpu).collect()
    }

    /// The other workloads that use one of its L3s, the busiest first.
    pub fn shares_l3_with(self) -> Vec<Self> {
        let WorkloadGroups { groups, l3_users, .. } = self.figures.groups();
        let users = BTreeSet::from_iter(self.group.l3s.iter().filter_map(|l3| l3_users.get(l3)).flatten());
        let users = users.into_iter().map(|&index| Self { group: &groups[index], ..self });
        users.filter(|other| other.key() != self.key()).collect()
    }

    /// The processes whose pages must be located for [`Self::memory`]: the main one, the busiest and the largest.
    pub fn worth_locating(self) -> BTreeSet<Pid> {
        let limit = match (self.kind(), self.definition().is_some_and(|definition| definition.memory.is_some())) {
            (WorkloadKind::Kernel, _) => return BTreeSet::new(),
            (_, true) => MAX_LOCATED_BESIDE_CGROUP,
            (_, false) => MAX_LOCATED,
        };
        let mut members = Vec::from_iter(self.members().map(|member| &member.process));
        let mut largest = members.split_off((limit / 2).min(members.len()));
        largest.sort_by_key(|process| std::cmp::Reverse(process.resident_bytes));
        let chosen = members.into_iter().chain(largest).take(limit).chain([&self.main().process]);
        chosen.map(|process| process.id.pid).collect()
    }

    /// None if neither its cgroup nor any of its processes tells where its pages are.
    pub fn memory(self) -> Option<WorkloadMemory> {
        let cgroup = self.definition().and_then(|definition| definition.memory.as_ref());
        let placements = Vec::from_iter(self.members().filter_map(|member| member.process.placement()));
        let mut memory = WorkloadMemory::of(&placements, cgroup)?;
        let unread = self.resident_bytes(|process| process.placement().is_none());
        memory.is_estimated |= cgroup.is_none() && unread > self.resident_bytes(|_| true) / 20;
        Some(memory)
    }

    fn resident_bytes(self, counts: fn(&Process) -> bool) -> u64 {
        self.members().filter(|it| counts(&it.process)).map(|it| it.process.resident_bytes).fold(0, u64::saturating_add)
    }

    /// Its own memory. Without a cgroup's figure, a single process has its resident size, and several have their
    /// pages added up or, until those are located, their resident sizes.
    pub fn memory_bytes(self) -> Figure {
        let has_cgroup = self.definition().is_some_and(|definition| definition.memory.is_some());
        let is_single = self.members().len() == 1;
        let resident = self.resident_bytes(|_| true);
        let (bytes, estimated) = match self.memory() {
            Some(memory) if has_cgroup => (memory.bytes(), memory.is_estimated),
            Some(memory) if is_single => (resident.saturating_add(memory.not_located_bytes), false),
            Some(memory) if !memory.is_estimated => (memory.bytes(), false),
            _ => (resident, !is_single && resident > 0),
        };
        Figure { value: bytes as f64, estimated }
    }

    /// Every node on which it runs, or on which `placement` has pages.
    pub fn node_shares(self, placement: Option<&Placement>) -> Vec<NodeShare> {
        locality::node_shares(&self.weights(), placement, self.figures.topology())
    }

    /// Memory that is not located counts as remote. With over a quarter of that, there is no figure.
    pub fn local_pct(self) -> Option<Figure> {
        let memory = self.memory().filter(|memory| memory.not_located_bytes <= memory.bytes() / 4)?;
        let as_whole = || locality::local_pct(&self.node_shares(Some(&memory.located)), self.figures.topology());
        let of_located = self.local_pct_by_process(&memory).or_else(|| as_whole().map(Figure::exact))?;
        let unknown = memory.not_located_bytes as f64 / memory.bytes().max(1) as f64;
        let estimated =
            memory.is_estimated || unknown > 0.005 || self.members().any(ProcessFigures::is_location_uncertain);
        Some(Figure { value: of_located.value * (1.0 - unknown), estimated: estimated || of_located.estimated })
    }

    /// The mean over its running processes, by run time. Each uses its private pages and the shared ones, but not
    /// another's private pages. None unless the pages of several are located.
    fn local_pct_by_process(self, memory: &WorkloadMemory) -> Option<Figure> {
        let topology = self.figures.topology();
        let run_time = |member: &ProcessFigures| member.run_times().map(|(_, time)| time).sum::<f64>();
        let local = |member: &ProcessFigures| {
            let shares = member.shares_of(&memory.usable_by(member.process.placement()?), topology);
            Some((run_time(member), locality::local_pct(&shares, topology)?))
        };
        let running = Vec::from_iter(self.members().filter(|member| run_time(member) > 0.0).filter_map(local));
        let covered: f64 = running.iter().map(|(time, _)| time).sum();
        (running.len() > 1).then(|| Figure {
            value: running.iter().map(|(time, pct)| time * pct).sum::<f64>() / covered,
            estimated: covered < 0.9 * self.members().map(run_time).sum::<f64>(),
        })
    }
}
