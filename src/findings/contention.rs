//! Rules on workloads that lose time to their neighbours: on CPUs, and on disks.

use std::cell::LazyCell;
use std::collections::BTreeMap;

use super::binding;
use super::evidence::{Affected, Evidence, PlacementGoal, Remedy, RuleResult, Severity};
use super::inputs::{NO_FINDINGS, RuleInputs};
use super::outgrown;
use crate::change::{Change, PinRequest};
use crate::ids::CpuSet;
use crate::model::{CpuRunners, Neighbour, TimeAccount, WorkloadFigures, WorkloadKey, cpu_shares};
use crate::sample::{Manager, Workload, WorkloadKind};
use crate::sysfs::cgroup_name::shell_path;
use crate::text::{count, listed, shell_word, size};
use crate::topology::{Level, Part};

/// Less waiting than this, in CPUs, is too little to matter.
const MIN_WAITING_CPUS: f64 = 0.1;
/// On CPUs that are less busy than this, threads wait for them to wake up, and not for a neighbour.
const CROWDED_PCT: f64 = 70.0;
/// The share of a wait from which a neighbour is to blame.
const BLAMED_PCT: f64 = 25.0;
/// The share from which it is named.
const NAMED_PCT: f64 = 5.0;
const MAX_PINNED_NEIGHBOURS: usize = 4;
const IO_STALL_PCT: f64 = 20.0;
const MIN_RIVAL_BYTES_PER_SECOND: f64 = 10e6;

/// A workload that waits for a CPU.
struct Waiter<'a> {
    workload: WorkloadFigures<'a>,
    time: TimeAccount,
    mask: CpuSet,
    /// The other workloads that it waits behind, the largest share first. Empty if it mostly waits behind itself.
    neighbours: Vec<Neighbour>,
}

pub fn cpu_contention<'a>(inputs: &RuleInputs<'a>) -> RuleResult {
    inputs.workloads()?;
    inputs.require_cpu_load()?;
    let of_users = inputs.figures.workloads().filter(|workload| workload.kind() != WorkloadKind::Kernel);
    let times = Vec::from_iter(of_users.filter_map(|workload| Some((workload, workload.time()?))));
    let mut busy = times.iter().filter(|(workload, _)| workload.is_busy()).peekable();
    if busy.peek().is_some() && busy.all(|(_, time)| time.waiting.is_none()) {
        return Err("the threads' waiting times were not collected".into());
    }
    let runners = LazyCell::new(|| CpuRunners::of(inputs.figures));
    let bound = LazyCell::new(|| binding::single_cpu_binding(inputs).unwrap_or_default());
    let outgrown = LazyCell::new(|| outgrown::wider_pins(inputs));
    let oversubscribed = LazyCell::new(|| binding::oversubscribed_cpus(inputs).unwrap_or_default());
    let waiter = |&(workload, time): &(WorkloadFigures<'a>, TimeAccount)| {
        let waiting = time.waiting?.value;
        if waiting < MIN_WAITING_CPUS || time.pct_of_wanted(waiting) < binding::SUFFERING_PCT {
            return None;
        }
        let members = Vec::from_iter(workload.members());
        let load = |(cpu, share): (_, f64)| Some(inputs.load(Part::Cpu(cpu))? * share);
        let load: f64 = cpu_shares(&members).into_iter().filter_map(load).sum();
        let mask = binding::busy_mask(workload).unwrap_or_else(|| inputs.topology.online().clone());
        let covers = |found: &Evidence| matches!(&found.affects, Affected::Cpus(cpus) if mask.is_subset(cpus));
        // That rule names only the workloads that have busy threads.
        let has_busy_threads = members.iter().any(|member| member.busy_threads().next().is_some());
        if load < CROWDED_PCT
            || about(&bound, workload).is_some()
            || (has_busy_threads && oversubscribed.iter().any(covers))
            || outgrown.contains_key(workload.key())
        {
            return None;
        }
        let mut neighbours = runners.on_same_cpus(&members, time.wanted());
        neighbours.retain(|neighbour| neighbour.name.is_some());
        if neighbours.iter().map(|neighbour| neighbour.pct).sum::<f64>() < BLAMED_PCT {
            neighbours.clear();
        }
        Some(Waiter { workload, time, mask, neighbours })
    };
    let waiters = Vec::from_iter(times.iter().filter_map(waiter));
    // A neighbour of several must leave the CPUs of them all.
    let mut to_leave: BTreeMap<&WorkloadKey, CpuSet> = BTreeMap::new();
    for waiter in &waiters {
        for rival in waiter.movable_rivals(inputs) {
            let cpus = to_leave.entry(rival.key()).or_default();
            *cpus = &*cpus | &waiter.needed_cpus(inputs);
        }
    }
    let evidence =
        |waiter: &Waiter<'a>| waiter.evidence(&to_leave, &bound, inputs).about(waiter.workload.main().process.id.pid);
    Ok(waiters.iter().map(evidence).collect())
}

fn about<'e>(findings: &'e [Evidence], workload: WorkloadFigures<'_>) -> Option<&'e Evidence> {
    let key_of = |found: &Evidence| Some(workload.figures().workload_of(found.pid?)?.key());
    findings.iter().find(|found| key_of(found) == Some(workload.key()))
}

/// Someone has asked that it give way to others.
fn is_meant_to_yield(workload: WorkloadFigures<'_>) -> bool {
    // The kubelet derives a pod's weight from its request, so a low one is no such choice.
    let has_low_priority = |it: &Workload| {
        if it.manager == Manager::Kubernetes { it.key.contains("besteffort") } else { it.has_low_weight }
    };
    workload.busiest().process.is_niced || workload.definition().is_some_and(|it| has_low_priority(it))
}

fn is_confined(mask: &CpuSet, inputs: &RuleInputs<'_>) -> bool {
    mask.len() * 2 <= inputs.topology.online().len()
}

impl<'a> Waiter<'a> {
    /// Its own CPUs may have been chosen, so a neighbour that is free to run elsewhere moves first.
    fn evidence(
        &self,
        to_leave: &BTreeMap<&WorkloadKey, CpuSet>,
        bound: &[Evidence],
        inputs: &RuleInputs<'a>,
    ) -> Evidence {
        let level = Severity::warn_if(!self.neighbours.is_empty() && !is_meant_to_yield(self.workload));
        let (message, rivals) = (self.message(inputs), self.rivals());
        if let Some(found) = rivals.iter().find_map(|&rival| about(bound, rival)) {
            return Evidence::needing(level, message, found.needs.clone());
        }
        let has_room =
            (&inputs.idle - &self.mask).len() as f64 >= (self.time.wanted() - self.time.running).round().max(1.0);
        let pins = || self.pins_of_rivals(to_leave, inputs);
        let mut needs = Vec::new();
        let remedy = if has_room { pins() } else { self.higher_weight().or_else(pins) };
        if has_room && remedy.is_none() {
            let is_cpuset = self.workload.busiest().process.cpuset().is_some_and(|cpus| cpus.is_subset(&self.mask));
            let goal = if is_cpuset { PlacementGoal::WiderCpuset } else { PlacementGoal::MoreCpus };
            needs.push(goal.for_processes(self.workload.process_ids()));
        }
        Evidence { needs, ..Evidence::new(level, message, remedy.unwrap_or_else(|| "epyctop why".into())) }
    }

    fn message(&self, inputs: &RuleInputs<'_>) -> String {
        let notable = self.neighbours.iter().filter(|neighbour| neighbour.pct >= NAMED_PCT);
        let names = Vec::from_iter(notable.filter_map(|neighbour| neighbour.name.clone()));
        let behind = match (&names[..], &self.neighbours[..]) {
            (_, []) if self.workload.kind() == WorkloadKind::Guest => "its own vCPUs".to_owned(),
            (_, []) => "its own threads".to_owned(),
            ([], all) => count(all.len(), "other workload"),
            _ => listed(&names, binding::MAX_NAMED),
        };
        let room = match (inputs.idle.len(), (&inputs.idle - &self.mask).len()) {
            (0, _) => "and no CPU is idle".to_owned(),
            (idle, 0) => format!("with {} idle", count(idle, "CPU")),
            (_, outside) => format!("with {} idle that it may not use", count(outside, "CPU")),
        };
        let pct = self.time.pct_of_wanted(self.time.waiting.map_or(0.0, |waiting| waiting.value));
        format!("{} waits for a CPU {pct:.0}% of its time, behind {behind}, {room}.", self.workload.label())
    }

    /// The workloads of its first neighbour.
    fn rivals(&self) -> Vec<WorkloadFigures<'a>> {
        let keys = self.neighbours.first().into_iter().flat_map(|first| &first.workloads).take(MAX_PINNED_NEIGHBOURS);
        keys.filter_map(|key| self.workload.figures().workload(key)).collect()
    }

    /// Those that nobody has placed. Of two such workloads that wait behind each other, the larger one moves.
    fn movable_rivals(&self, inputs: &RuleInputs<'_>) -> Vec<WorkloadFigures<'a>> {
        let size = |workload: WorkloadFigures<'a>| (workload.cpu_pct(), workload.key());
        let can_move = |&rival: &WorkloadFigures<'a>| {
            !matches!(rival.kind(), WorkloadKind::Kernel | WorkloadKind::Guest)
                && binding::busy_mask(rival).is_some_and(|mask| !is_confined(&mask, inputs))
                && (is_confined(&self.mask, inputs) || size(rival) > size(self.workload))
        };
        self.rivals().into_iter().filter(can_move).collect()
    }

    /// A weight counts only among the cgroups of one parent. Unlike a pin, it leaves no CPU unused.
    fn higher_weight(&self) -> Option<Remedy> {
        let parent = |workload: WorkloadFigures<'a>| Some(workload.definition()?.cgroup.as_ref()?.rsplit_once('/')?.0);
        let unit = self.workload.definition()?.system_unit()?;
        (parent(*self.rivals().first()?)? == parent(self.workload)?).then(|| Remedy {
            costs: vec!["it gives this workload CPU time that its neighbours have now".to_owned()],
            ..format!("systemctl set-property -- {} CPUWeight=1000", shell_word(unit)).into()
        })
    }

    fn pins_of_rivals(&self, to_leave: &BTreeMap<&WorkloadKey, CpuSet>, inputs: &RuleInputs<'_>) -> Option<Remedy> {
        let pin = |rival: WorkloadFigures<'_>| {
            let cpus = &(&rival.allowed()? & &inputs.topology.unreserved()) - to_leave.get(rival.key())?;
            (!cpus.is_empty()).then(|| Change::Pin(PinRequest { cpus, ..PinRequest::of_workload(rival) }))
        };
        let pins = Vec::from_iter(self.movable_rivals(inputs).into_iter().filter_map(pin));
        (!pins.is_empty()).then(|| inputs.remedy(pins))
    }

    /// Its mask if it is confined, and otherwise enough of the cores on which it ran.
    fn needed_cpus(&self, inputs: &RuleInputs<'_>) -> CpuSet {
        if is_confined(&self.mask, inputs) {
            return self.mask.clone();
        }
        let mut needed = CpuSet::default();
        for cpu in self.workload.runs_on().iter().chain(self.mask.iter()) {
            if needed.len() as f64 >= self.time.wanted().round().max(1.0) {
                break;
            }
            let core = inputs.topology.widened_to(Level::Core, &CpuSet::single(cpu));
            needed = &needed | &if self.mask.is_subset(&core) { CpuSet::single(cpu) } else { core };
        }
        needed
    }
}

pub fn io_stall(inputs: &RuleInputs<'_>) -> RuleResult {
    let figures = inputs.figures;
    let named = &inputs.workloads()?.named;
    let counted = Vec::from_iter(named.iter().filter_map(|workload| workload.usage));
    if counted.is_empty() {
        return NO_FINDINGS;
    } else if counted.iter().all(|usage| usage.io_stall_us.is_none()) {
        return Err("the cgroups' stalls are unknown; they need PSI and cgroup v2".into());
    }
    let traffic = |workload: &WorkloadFigures<'_>| workload.io_bytes_per_second().unwrap_or(0.0);
    let busiest = LazyCell::new(|| figures.workloads().max_by(|a, b| traffic(a).total_cmp(&traffic(b))));
    let evaluate = |workload: WorkloadFigures<'_>| {
        let pct = workload.io_stall_pct().filter(|&pct| pct >= IO_STALL_PCT)?;
        // Swapping and reading evicted pages count as both kinds of stall, and more memory is the cure.
        if workload.memory_stall_pct() >= Some(pct / 2.0) {
            return None;
        }
        let rate = |workload| format!("{}/s", size(traffic(&workload) as u64));
        let mut message = format!("{} waits for a disk {pct:.0}% of the time", workload.label());
        message += &if traffic(&workload) >= 1.0 { format!(", and moves {}.", rate(workload)) } else { ".".to_owned() };
        let limit = workload.definition()?.io_limit.as_ref();
        let rival =
            busiest.filter(|busiest| traffic(busiest) > MIN_RIVAL_BYTES_PER_SECOND.max(2.0 * traffic(&workload)));
        if let Some(limit) = limit {
            message += &format!(" Its io.max limits it: {limit}.");
        } else if let Some(rival) = rival {
            message += &format!(" {} moves {} on the host's disks.", rival.label(), rate(rival));
        }
        let remedy =
            limit.and_then(|limit| without_io_limit(workload, limit)).unwrap_or_else(|| "iostat -dxy 2 1".into());
        // The other workload may use another disk.
        let level = Severity::warn_if(limit.is_some());
        Some(Evidence::new(level, message, remedy).about(workload.main().process.id.pid))
    };
    Ok(figures.workloads().filter_map(evaluate).collect())
}

/// None where a manager other than systemd has set the limit.
fn without_io_limit(workload: WorkloadFigures<'_>, limit: &str) -> Option<Remedy> {
    let definition = workload.definition()?;
    let mut fields = limit.split(' ');
    let device = fields.next()?;
    let keys = fields.filter_map(|field| Some(field.split_once('=')?.0));
    let command = match (definition.system_unit(), definition.manager) {
        (Some(unit), _) => {
            let property = |key| match key {
                "rbps" => Some(" IOReadBandwidthMax="),
                "wbps" => Some(" IOWriteBandwidthMax="),
                "riops" => Some(" IOReadIOPSMax="),
                "wiops" => Some(" IOWriteIOPSMax="),
                _ => None,
            };
            format!("systemctl set-property -- {}{}", shell_word(unit), String::from_iter(keys.filter_map(property)))
        }
        (_, Manager::None) => {
            let line = keys.fold(device.to_owned(), |line, key| format!("{line} {key}=max"));
            let folder = shell_path(&format!("/sys/fs/cgroup{}", definition.cgroup.as_ref()?));
            format!("echo {} > {folder}/io.max", shell_word(&line))
        }
        _ => return None,
    };
    Some(Remedy { costs: vec!["it lifts a limit on disk traffic that someone has set".to_owned()], ..command.into() })
}
