//! The inputs of the rules. A missing input gives a reason to skip the rule, and is never treated as zero.

use std::cell::Cell;
use std::collections::BTreeSet;

use super::evidence::{Evidence, RuleResult, SkipReason};
use crate::ids::{CpuId, CpuSet, Pid};
use crate::model::{Figures, GuestFigures, ProcessFigures, WorkloadFigures, metric};
use crate::sample::{Interrupts, Placement, Thread, Tuning, VmEvent, WorkloadSet};
use crate::text::count;
use crate::topology::{Level, Part, Topology};

/// The shortest interval for rates: two seconds, minus an allowance for sampling jitter.
pub const MIN_WATCH: f64 = 1.9;
/// Less memory than this is not worth moving.
pub const NOTABLE_BYTES: u64 = 64 << 20;
/// How many of the busiest processes are checked for remote memory.
const MAX_BUSY_PROCESSES: usize = 64;
/// How many of the largest processes get a page scan, so that each node's largest can be named.
const LARGEST_PROCESSES: usize = 8;
const IDLE_PCT: f64 = 10.0;

/// The processes that need a page scan for a report or recording: listed, largest, large and busy, and guests.
pub fn worth_locating(figures: &Figures, asked: &BTreeSet<Pid>) -> BTreeSet<Pid> {
    let all_bytes = figures.sample.memory_bytes();
    let largest =
        figures.largest(LARGEST_PROCESSES).into_iter().filter(|large| large.process.resident_bytes >= all_bytes / 100);
    let guests = figures.processes.iter().filter(|subject| is_guest(subject));
    let workloads = figures.reported_workloads(asked).into_iter().chain(large_busy_workloads(figures));
    let subjects = figures.reported(asked).chain(largest).chain(guests).chain(large_busy_processes(figures));
    subjects.map(|subject| subject.process.id.pid).chain(workloads.flat_map(WorkloadFigures::worth_locating)).collect()
}

fn is_guest(subject: &ProcessFigures) -> bool {
    subject.process.guest.is_some() || subject.process.vcpus().next().is_some()
}

fn large_busy_processes(figures: &Figures) -> impl Iterator<Item = &ProcessFigures> {
    let large = figures.processes.iter().filter(|subject| subject.process.resident_bytes >= NOTABLE_BYTES);
    large.filter(|subject| subject.busy_threads().next().is_some() && !is_guest(subject)).take(MAX_BUSY_PROCESSES)
}

fn large_busy_workloads(figures: &Figures) -> impl Iterator<Item = WorkloadFigures<'_>> {
    let named = figures.workloads().filter(|workload| workload.definition().is_some() && workload.is_busy());
    let large = named.filter(|workload| workload.memory_bytes().value >= NOTABLE_BYTES as f64);
    large.filter(|workload| !workload.members().any(is_guest)).take(MAX_BUSY_PROCESSES)
}

pub struct RuleInputs<'a> {
    pub figures: &'a Figures,
    pub topology: &'a Topology,
    /// The CPUs that could take more work, which excludes reserved ones.
    pub idle: CpuSet,
    busy: Vec<(&'a ProcessFigures, Vec<&'a Thread>)>,
    guests: Vec<GuestFigures<'a>>,
    /// Whether the current rule has read the process list.
    asked_for_processes: Cell<bool>,
}

impl<'a> RuleInputs<'a> {
    pub fn new(figures: &'a Figures) -> Self {
        let topology = figures.topology();
        let of_users = figures.processes.iter().filter(|subject| !subject.process.is_kernel_thread);
        let busy = of_users.map(|subject| (subject, Vec::from_iter(subject.busy_threads())));
        let busy = busy.filter(|(_, threads)| !threads.is_empty()).collect();
        let (idle, asked_for_processes) = Default::default();
        let mut inputs = Self { figures, topology, idle, busy, guests: figures.guests(), asked_for_processes };
        inputs.idle = &inputs.cpus_used(..IDLE_PCT) - &topology.reserved();
        inputs
    }

    /// Runs a rule. If part of /proc or /sys is hidden, its findings still count, but an empty result becomes a skip.
    pub fn evaluate(&self, rule: fn(&Self) -> RuleResult) -> RuleResult {
        self.asked_for_processes.set(false);
        let found = rule(self)?;
        match &self.figures.host().hidden_processes {
            _ if !found.is_empty() => Ok(found),
            _ if !self.topology.is_revealed() => Err("/sys shows no CPU topology".into()),
            Some(reason) if self.asked_for_processes.get() => Err(reason.to_string()),
            _ => NO_FINDINGS,
        }
    }

    /// Runs a rule that does not apply under a hypervisor.
    pub fn on_bare_metal(&self, rule: fn(&Self) -> RuleResult) -> RuleResult {
        if self.is_virtual() { NO_FINDINGS } else { rule(self) }
    }

    /// Runs a rule that does not apply to a single node.
    pub fn on_numa(&self, rule: fn(&Self) -> RuleResult) -> RuleResult {
        if self.has_one_node()? { NO_FINDINGS } else { rule(self) }
    }

    pub fn is_virtual(&self) -> bool {
        self.topology.processor().is_virtual()
    }

    /// Like `is_virtual`, but skips the rule for a capture without `cpuinfo`.
    pub fn is_known_to_be_virtual(&self) -> Result<bool, SkipReason> {
        let is_known = self.topology.processor().is_known() || !self.is_sysroot();
        required(is_known.then(|| self.is_virtual()), "/proc/cpuinfo")
    }

    pub fn is_sysroot(&self) -> bool {
        self.figures.sample.time.is_none()
    }

    /// A kernel without NUMA support shows no nodes, which counts as one node only on a single socket.
    pub fn has_one_node(&self) -> Result<bool, SkipReason> {
        match self.topology.nodes().len() {
            0 if self.topology.count(Level::Socket) != 1 => Err("/sys shows no NUMA node".into()),
            nodes => Ok(nodes <= 1),
        }
    }

    /// Skips the rule unless the samples span enough time for rates.
    pub fn require_rates(&self) -> Result<(), SkipReason> {
        match self.figures.seconds {
            _ if self.is_sysroot() => Err("a sysroot has no rates or processes".into()),
            ..MIN_WATCH => Err("rates need at least 2 seconds".into()),
            _ => Ok(()),
        }
    }

    /// Skips the rule unless the CPU load was measured.
    pub fn require_cpu_load(&self) -> Result<(), SkipReason> {
        self.require_rates()?;
        required(self.load(Part::Machine), "/proc/stat").map(drop)
    }

    pub fn load(&self, part: Part) -> Option<f64> {
        metric::BUSY.value(self.figures.usage(part))
    }

    pub fn cpus_used(&self, percents: impl std::ops::RangeBounds<f64>) -> CpuSet {
        let is_within = |&cpu: &CpuId| self.load(Part::Cpu(cpu)).is_some_and(|load| percents.contains(&load));
        self.topology.online().iter().filter(is_within).collect()
    }

    pub fn rate(&self, event: VmEvent) -> Result<f64, SkipReason> {
        self.require_rates()?;
        collected(self.figures.sample.system.activity.as_ref(), "the memory counters")?;
        self.figures.event_rate(event).ok_or_else(|| format!("/proc/vmstat has no {}", event.name()))
    }

    pub fn tuning(&self) -> Result<&'a Tuning, SkipReason> {
        collected(self.figures.sample.system.tuning.as_deref(), "the settings")
    }

    pub fn interrupts(&self) -> Result<&'a Interrupts, SkipReason> {
        self.require_rates()?;
        let interrupts = self.figures.sample.system.interrupts.as_ref();
        let has_rates = |all: &&Interrupts| all.lines.iter().any(|line| self.figures.irq_rate(line.id).is_some());
        collected(interrupts.filter(has_rates), "interrupt rates")
    }

    /// Each user process that has busy threads, with those threads.
    pub fn busy(&self) -> Result<&[(&'a ProcessFigures, Vec<&'a Thread>)], SkipReason> {
        self.asked_for_processes.set(true);
        self.require_rates().map(|()| &self.busy[..])
    }

    /// Excludes guests.
    pub fn large_busy_processes(&self) -> Result<impl Iterator<Item = &'a ProcessFigures>, SkipReason> {
        self.asked_for_processes.set(true);
        self.require_rates().map(|()| large_busy_processes(self.figures))
    }

    /// The units, containers and jobs that are busy and large. Excludes guests.
    pub fn large_busy_workloads(&self) -> impl Iterator<Item = WorkloadFigures<'a>> {
        large_busy_workloads(self.figures)
    }

    pub fn workloads(&self) -> Result<&'a WorkloadSet, SkipReason> {
        self.asked_for_processes.set(true);
        self.require_rates()?;
        collected(self.figures.sample.system.workloads.as_deref(), "the workloads")
    }

    /// `postgres 4121`, followed by its workload if it is part of one. A workload's only process goes by that name.
    pub fn name_of(&self, subject: &ProcessFigures) -> String {
        match self.figures.workload_of(subject.process.id.pid).filter(|workload| workload.definition().is_some()) {
            Some(workload) if workload.members().len() == 1 => workload.name(),
            Some(workload) => format!("{} in {}", subject.process.label(), workload.name()),
            None => subject.process.label(),
        }
    }

    /// Merges the findings of one rule that are about processes of the same workload.
    pub fn one_per_workload(&self, findings: Vec<Evidence>) -> Vec<Evidence> {
        let key = |evidence: &Evidence| Some(self.figures.workload_of(evidence.pid?)?.key());
        let mut merged: Vec<(Evidence, usize)> = Vec::new();
        for evidence in findings {
            match merged.iter_mut().find(|(first, _)| key(first).is_some() && key(first) == key(&evidence)) {
                Some((first, more)) => {
                    first.level = first.level.min(evidence.level);
                    first.needs.extend(evidence.needs);
                    *more += 1;
                }
                None => merged.push((evidence, 0)),
            }
        }
        let finish = |(mut evidence, more): (Evidence, usize)| {
            if more > 0 {
                evidence.message += &format!(" The workload has {} like this.", count(more, "more case"));
                // The busiest of several processes changes from sample to sample.
                evidence.pid = evidence.pid.and_then(|pid| Some(self.figures.workload_of(pid)?.main().process.id.pid));
            }
            evidence
        };
        merged.into_iter().map(finish).collect()
    }

    /// The L3s within `usable` whose CPUs are all among the `idle` ones.
    pub fn idle_l3s(&self, idle: &CpuSet, usable: &CpuSet) -> Vec<CpuSet> {
        let l3s = self.topology.parts(Level::Ccx).map(|l3| self.topology.online_in(l3));
        l3s.filter(|cpus| cpus.is_subset(idle) && cpus.intersects(usable)).collect()
    }

    pub fn guests(&self) -> Result<&[GuestFigures<'a>], SkipReason> {
        if self.is_sysroot() {
            self.require_rates()?;
        }
        self.asked_for_processes.set(true);
        collected(self.figures.sample.system.knows_guests.then_some(&self.guests[..]), "the guests")
    }

    /// Evaluates a rule for each guest separately.
    pub fn each_guest(
        &self,
        evaluate: impl Fn(&GuestFigures<'a>) -> Result<Option<Evidence>, SkipReason>,
    ) -> RuleResult {
        combine_results(self.guests()?.iter().map(|guest| match guest.vcpus[..] {
            [] => {
                Err(format!("guest {} has no named vCPU threads; start it with -name debug-threads=on", guest.name()))
            }
            _ => Ok(evaluate(guest)?.map(|evidence| evidence.about(guest.pid()))),
        }))
    }
}

pub fn required<T>(input: Option<T>, file: &str) -> Result<T, SkipReason> {
    input.ok_or_else(|| format!("{file} cannot be read"))
}

pub fn collected<T>(input: Option<T>, what: &str) -> Result<T, SkipReason> {
    input.ok_or_else(|| format!("{what} were not collected"))
}

pub fn placement_of(subject: &ProcessFigures) -> Result<&Placement, SkipReason> {
    subject.process.placement().ok_or_else(|| {
        let reason = subject.process.why_no_pages().map_or("not scanned", |reason| reason);
        format!("cannot locate the pages of {}: {reason}", subject.process.label())
    })
}

/// Collects the results for several processes. If one was skipped and no other has a finding, the rule is skipped.
pub fn combine_results(results: impl Iterator<Item = Result<Option<Evidence>, SkipReason>>) -> RuleResult {
    let mut found = Vec::new();
    let mut skipped = None;
    for result in results {
        match result {
            Ok(evidence) => found.extend(evidence),
            Err(reason) => skipped = skipped.or(Some(reason)),
        }
    }
    if found.is_empty() { skipped.map_or(NO_FINDINGS, Err) } else { Ok(found) }
}

pub const NO_FINDINGS: RuleResult = Ok(Vec::new());

pub fn at_most_one(evidence: Option<Evidence>) -> RuleResult {
    Ok(Vec::from_iter(evidence))
}
