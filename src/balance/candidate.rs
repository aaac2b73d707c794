//! One workload as `balance` sees it: its size, its memory, who has placed it, and where it could go.

use std::collections::BTreeMap;

use super::proposal::{ProposedWorkload, StayReason};
use super::scope::BalanceRequest;
use crate::change::manager::{self, LastingPin};
use crate::change::{PinRequest, own_bytes_by_node};
use crate::ids::{CpuSet, NodeId, NodeSet, Pid};
use crate::model::{Constraint, Figure, Limit, WorkloadFigures};
use crate::sample::{BalancedPlacement, Cgroup, Placement, Process, Workload};
use crate::solver::{Demand, Resources, Size};
use crate::text::shell_word;
use crate::topology::Topology;

/// It gets this many cores for each CPU of its peak.
const ROOM_TO_GROW: f64 = 2.0;
/// In cores. Even an idle workload takes some room in a pool.
const MIN_CORES: f64 = 0.1;
/// A workload that keeps its CPUs has its pages moved only if more than this is remote.
const MAX_REMOTE_BYTES: u64 = 16 << 20;

pub struct Candidate<'a> {
    pub workload: WorkloadFigures<'a>,
    pub peak_cpus: f64,
    /// What `balance` has given it, even if a free process has joined it since. Otherwise the union of its masks.
    pub now: CpuSet,
    pub balanced: Option<&'a BalancedPlacement>,
    constraints: Vec<Constraint>,
    /// Those that a pin could move. None if they are unknown.
    pages: Option<Placement>,
}

impl<'a> Candidate<'a> {
    pub fn of(workload: WorkloadFigures<'a>, peak_cpus: f64) -> Self {
        let topology = workload.figures().topology();
        let balanced = workload.balanced();
        let given = balanced.map(|placement| &placement.cpus & topology.online());
        Self {
            workload,
            peak_cpus,
            now: given.or_else(|| workload.allowed()).unwrap_or_else(|| topology.unreserved()),
            balanced,
            constraints: Constraint::of_workload(workload),
            pages: workload.memory().map(|memory| memory.mapped()),
        }
    }

    fn topology(&self) -> &'a Topology {
        self.workload.figures().topology()
    }

    fn processes(&self) -> impl Iterator<Item = &'a Process> + use<'a> {
        self.workload.members().map(|member| &*member.process)
    }

    fn cgroup(&self) -> Option<&'a Cgroup> {
        self.processes().find_map(Process::cgroup)
    }

    /// Twice its peak, to the nearest core. Under one core it keeps the fraction.
    pub fn cores(&self) -> f64 {
        let cores = ROOM_TO_GROW * self.peak_cpus;
        if cores < 1.0 { cores.max(MIN_CORES) } else { cores.round() }
    }

    pub fn has_too_few_cores(&self) -> bool {
        (self.topology().without_smt(&self.now).len() as f64) < self.cores()
    }

    pub fn bytes(&self) -> u64 {
        self.pages.as_ref().map_or(0, |pages| pages.sum(|_| true).own)
    }

    /// The masks of its threads, as far as they were read.
    fn masks(&self) -> impl Iterator<Item = &CpuSet> {
        let threads = self.processes().flat_map(Process::threads);
        threads.filter_map(|thread| thread.allowed.as_ref()).chain([&self.now])
    }

    /// The CPUs that were set aside for it. From a larger mask than half of the machine, it can get out of the way.
    pub fn claim(&self) -> CpuSet {
        CpuSet::union_of(self.masks().filter(|mask| mask.len() * 2 <= self.topology().online().len()))
    }

    /// The setting by which someone else has chosen its CPUs or the nodes of its pages.
    pub fn placed_by(&self) -> Option<String> {
        if self.balanced.is_some() {
            return None;
        }
        if let Some(constraint) = self.constraints.iter().find(|it| !matches!(it.limit, Limit::Quota(_))) {
            let manager = self.workload.definition().and_then(|definition| definition.manager.row());
            let is_allocated =
                matches!(constraint.limit, Limit::Cpuset(_)) && manager.is_some_and(|it| it.is_allocated);
            return Some(if is_allocated { "its manager".to_owned() } else { constraint.set_by.clone() });
        }
        // Together, threads that each have a CPU may well cover the machine.
        let unreserved = self.topology().unreserved();
        self.masks().any(|mask| !unreserved.is_subset(mask)).then(|| "its affinity mask".to_owned())
    }

    fn persists(&self, request: &BalanceRequest) -> bool {
        let has_cpuset = |unit: &Workload| unit.details.as_ref().is_none_or(|details| !details.is_v1);
        let is_unit = self.workload.definition().is_some_and(|it| it.system_unit().is_some() && has_cpuset(it));
        is_unit && (request.persist || self.balanced.is_some_and(|placement| placement.is_lasting))
    }

    /// The CPUs that a pin can give it.
    fn reachable(&self, request: &BalanceRequest) -> CpuSet {
        let cpuset = match self.workload.definition().zip(self.cgroup()) {
            Some((unit, cgroup)) if self.persists(request) => manager::outer_cpuset(unit, cgroup),
            _ => self.cgroup().and_then(|cgroup| cgroup.cpus.clone()),
        };
        let unreserved = self.topology().unreserved();
        cpuset.map_or_else(|| unreserved.clone(), |cpuset| &cpuset & &unreserved)
    }

    /// Those of them that the request offers. It gets all of these if it is left free.
    pub fn offered(&self, request: &BalanceRequest) -> CpuSet {
        &self.reachable(request) - &self.withheld(request)
    }

    /// The CPUs that `--cpus` leaves out. An earlier one holds until another is given.
    fn withheld(&self, request: &BalanceRequest) -> CpuSet {
        match &request.cpus {
            Some(cpus) => self.topology().online() - cpus,
            None => self.balanced.map(|placement| placement.withheld.clone()).unwrap_or_default(),
        }
    }

    /// A policy, a cpuset, encryption or a device holds them, or memory tiering has put some on a node without CPUs.
    fn has_fixed_pages(&self) -> bool {
        let places_pages = |it: &Constraint| matches!(it.limit, Limit::MemoryNodes(_) | Limit::MemoryPolicy(_));
        let mut guests = self.processes().filter_map(|process| process.guest.as_ref());
        let tiered = self.pages.as_ref().map_or(0, |pages| pages.sum(|node| !self.topology().has_cpus(node)).own);
        self.constraints.iter().any(places_pages)
            || guests.any(|guest| guest.encryption.is_some() || !guest.devices.is_empty())
            || tiered > self.bytes() / 10
    }

    /// Its own bytes on each node with CPUs.
    fn memory(&self) -> BTreeMap<NodeId, u64> {
        let mut memory = own_bytes_by_node(&self.pages);
        if self.has_fixed_pages() {
            memory.retain(|&node, _| self.topology().has_cpus(node));
        }
        memory
    }

    /// The nodes that hold nearly all of its pages, if those cannot move.
    fn fixed_nodes(&self) -> Result<Option<NodeSet>, StayReason> {
        let memory = self.memory();
        let home = memory.iter().max_by_key(|(_, bytes)| **bytes).map(|(&node, _)| NodeSet::single(node));
        let (Some(home), true) = (home, self.has_fixed_pages()) else { return Ok(None) };
        let near = self.topology().near_nodes(&home);
        let sum = |is_near| -> f64 {
            memory.iter().filter(|(node, _)| near.contains(**node) == is_near).map(|(_, &bytes)| bytes as f64).sum()
        };
        if sum(false) * 9.0 > sum(true) { Err(StayReason::FixedPages) } else { Ok(Some(near)) }
    }

    /// What it asks of the solver, or why no host of this shape could place it.
    pub fn demand(&self, request: &BalanceRequest, resources: &Resources<'_>) -> Result<Demand, StayReason> {
        let (topology, cores) = (self.topology(), self.cores());
        let figures = self.workload.figures();
        let unreserved = topology.unreserved();
        let mut allowed = self.offered(request);
        let lacks_cores = |cpus: &CpuSet| (resources.cores_of_largest_node(cpus) as f64) < cores;
        let bytes_near = |node| {
            let near = topology.near_nodes(&NodeSet::single(node));
            let sizes = figures.sample.memory.iter().filter(|it| near.contains(it.node)).map(|it| it.total_bytes);
            sizes.fold(0, u64::saturating_add)
        };
        if self.processes().any(|process| process.id.pid == Pid(1)) {
            return Err(StayReason::IsInit);
        }
        if lacks_cores(&allowed) {
            return Err(if lacks_cores(&unreserved) {
                StayReason::NeedsCores(cores.ceil() as usize)
            } else if lacks_cores(&self.reachable(request)) {
                StayReason::SmallCpuset
            } else {
                StayReason::SmallSelector
            });
        }
        let memory = self.memory();
        let largest_node = topology.nodes_of(&allowed).iter().map(bytes_near).max().filter(|&bytes| bytes > 0);
        if largest_node.is_some_and(|largest| memory.values().copied().fold(0, u64::saturating_add) > largest) {
            return Err(StayReason::NeedsMemory);
        }
        if let Some(nodes) = self.fixed_nodes()? {
            allowed = &allowed & &topology.online_of_nodes(&nodes);
        }
        let devices = self.processes().filter_map(|process| process.guest.as_ref()).flat_map(|guest| &guest.devices);
        Ok(Demand {
            now: if unreserved.is_subset(&self.now) { CpuSet::default() } else { self.now.clone() },
            memory,
            moves_pages: !self.has_fixed_pages(),
            device_nodes: devices.filter_map(|address| figures.sample.system.device_at(address)?.node).collect(),
            needs_own_l3s: cores * 2.0 > resources.cores_of_largest_l3(&unreserved) as f64,
            needs_one_node: true,
            is_optional: true,
            ..Demand::new(Size::Cores(cores), allowed)
        })
    }

    /// Its Local% on these CPUs, after the pin has moved its pages if it does.
    pub fn local_pct_after(&self, proposed: &ProposedWorkload) -> Option<Figure> {
        let pin = proposed.pin.as_ref().filter(|_| matches!(proposed.reason, None | Some(StayReason::WellPlaced)));
        let (Some(pin), Some(pages)) = (pin, &self.pages) else {
            // One that is freed may then run far from its pages.
            let is_freed = proposed.after != proposed.before;
            return self.workload.local_pct().map(|pct| Figure { estimated: pct.estimated || is_freed, ..pct });
        };
        let near = self.topology().local_nodes_for(&pin.cpus);
        let local = pages.sum(|node| near.contains(node)).own.saturating_add(proposed.bytes_to_move?);
        (self.bytes() > 0)
            .then(|| Figure { value: local as f64 / self.bytes() as f64 * 100.0, estimated: pages.is_sampled })
    }

    fn pin(&self, cpus: &CpuSet, request: &BalanceRequest) -> PinRequest {
        let mut pin = PinRequest::of_workload(self.workload);
        pin.processes.retain(|id| Some(id.pid) != request.own_pid);
        PinRequest {
            cpus: cpus.clone(),
            persist: self.persists(request),
            is_balanced: true,
            withheld: self.withheld(request),
            ..pin
        }
    }

    fn unchanged(&self, reason: Option<StayReason>) -> ProposedWorkload {
        let target = self.workload.definition().map_or_else(
            || self.workload.main().process.id.pid.to_string(),
            |definition| shell_word(&definition.target()),
        );
        ProposedWorkload {
            key: self.workload.key().clone(),
            name: self.workload.label(),
            target,
            peak_cpus: self.peak_cpus,
            before: self.now.clone(),
            after: self.now.clone(),
            runs_on: self.workload.runs_on(),
            reason,
            bytes_to_move: self.pages.as_ref().map(|_| 0),
            pin: None,
            is_safe: false,
            lasting_advice: None,
        }
    }

    /// It gets no place. One that `balance` has confined, and that has too little room there, is freed.
    pub fn left_free(&self, reason: StayReason, request: &BalanceRequest) -> ProposedWorkload {
        let unchanged = self.unchanged(Some(reason));
        let all = self.offered(request);
        let lacks_room = self.has_too_few_cores() || unchanged.reason == Some(StayReason::NoRoom);
        if self.balanced.is_none() || !lacks_room || !self.now.is_subset(&all) || self.now == all {
            return unchanged;
        }
        ProposedWorkload { pin: Some(self.pin(&all, request)), after: all, is_safe: true, ..unchanged }
    }

    pub fn placed_on(&self, cpus: CpuSet, request: &BalanceRequest) -> ProposedWorkload {
        let stays = cpus == self.now && self.workload.allowed().is_none_or(|allowed| allowed == cpus);
        let mut pin = self.pin(&cpus, request);
        let near = self.topology().local_nodes_for(&cpus);
        let remote = self.pages.as_ref().map(|pages| pages.sum(|node| !near.contains(node))).unwrap_or_default();
        let tolerated = if stays { MAX_REMOTE_BYTES.max(self.bytes() / 20) } else { 0 };
        pin.migrate = remote.own > tolerated && !near.is_empty() && !self.has_fixed_pages();
        pin.shared = pin.migrate && remote.shared > self.bytes() / 50;
        let moving = if pin.shared { remote.own } else { remote.own.saturating_sub(remote.shared) };

        let has_own_cpuset = self.cgroup().is_some_and(|cgroup| cgroup.cpus.as_ref() == Some(&cpus));
        let is_changed = !stays || pin.migrate || (pin.persist && !has_own_cpuset);
        let advice = |workload: &Workload| {
            let vcpus = self.processes().flat_map(Process::vcpus).map(|(number, _)| number).collect();
            manager::warning(
                workload,
                self.cgroup(),
                &LastingPin { cpus: cpus.clone(), vcpus, ..LastingPin::default() },
            )
        };
        let needs_advice = request.persist && !pin.persist && !has_own_cpuset;
        let lasting_advice = needs_advice.then(|| {
            let of_manager = self.workload.definition().and_then(|workload| advice(workload));
            of_manager.unwrap_or_else(|| {
                format!("it has no manager. Next time, start it with: epyctop run {cpus} -- COMMAND")
            })
        });
        let lasts_as_before = self.balanced.is_some_and(|placement| placement.is_lasting == pin.persist);
        ProposedWorkload {
            bytes_to_move: self.pages.as_ref().map(|_| if pin.migrate { moving } else { 0 }),
            is_safe: is_changed && lasts_as_before && self.now.is_subset(&cpus),
            pin: is_changed.then_some(pin),
            lasting_advice,
            after: cpus,
            ..self.unchanged(stays.then_some(StayReason::WellPlaced))
        }
    }
}
