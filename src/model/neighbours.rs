//! Who was busy on the CPUs of some processes, and on their SMT siblings.
//!
//! A sample knows only the CPU on which each thread ran last, so these shares are estimates.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::figures::Figures;
use super::metric;
use super::process::ProcessFigures;
use super::workload_groups::WorkloadKey;
use crate::ids::{CpuId, Pid};
use crate::topology::{Level, Part};

/// Smaller shares are left out.
const MIN_SHARE_PCT: f64 = 1.0;

/// Someone who had CPU time.
#[derive(Clone, Debug, PartialEq)]
pub struct Neighbour {
    /// None for the subject itself. Lone processes of one name count as one neighbour.
    pub name: Option<String>,
    /// Empty if it has ended, or is a part of the subject's own workload.
    pub workloads: Vec<WorkloadKey>,
    pub pct: f64,
}

/// Adds up amounts of time by whose they are.
pub struct NeighbourTally<'a> {
    figures: &'a Figures,
    members: BTreeSet<Pid>,
    own_workloads: BTreeSet<&'a WorkloadKey>,
    /// The names of the workloads that it covers whole.
    own_names: BTreeSet<String>,
    amounts: BTreeMap<Option<String>, (f64, BTreeSet<&'a WorkloadKey>)>,
}

impl<'a> NeighbourTally<'a> {
    pub fn new(subject: &[&ProcessFigures], figures: &'a Figures) -> Self {
        let members = BTreeSet::from_iter(subject.iter().map(|member| member.process.id.pid));
        let own = members.iter().filter_map(|&pid| figures.workload_of(pid));
        let own = BTreeMap::from_iter(own.map(|workload| (workload.key(), workload)));
        let whole = own.values().filter(|it| it.members().all(|member| members.contains(&member.process.id.pid)));
        let own_names = whole.filter(|it| it.definition().is_some()).map(|it| it.name()).collect();
        Self { figures, members, own_workloads: own.into_keys().collect(), own_names, amounts: BTreeMap::new() }
    }

    /// None stands for the subject.
    pub fn add(&mut self, name: Option<String>, amount: f64) {
        self.amounts.entry(name).or_default().0 += amount;
    }

    /// False if the figures do not have that process.
    pub fn add_process(&mut self, pid: Pid, amount: f64) -> bool {
        let Some((workload, process)) = self.figures.workload_of(pid).zip(self.figures.sample.process(pid)) else {
            return false;
        };
        if self.members.contains(&pid) {
            self.add(None, amount);
        } else if self.own_workloads.contains(workload.key()) {
            self.add(Some(process.name.to_string()), amount);
        } else {
            let (sum, workloads) = self.amounts.entry(Some(workload.name())).or_default();
            *sum += amount;
            workloads.insert(workload.key());
        }
        true
    }

    pub fn total(&self) -> f64 {
        // An empty `sum()` is -0.0, which would be printed with its sign.
        self.amounts.values().fold(0.0, |sum, (amount, _)| sum + amount)
    }

    /// As shares of `whole`, the largest first.
    pub fn shares(self, whole: f64) -> Vec<Neighbour> {
        let neighbour = |(name, (amount, workloads)): (_, (f64, BTreeSet<&WorkloadKey>))| Neighbour {
            name,
            workloads: workloads.into_iter().cloned().collect(),
            pct: if whole > 0.0 { (amount / whole * 100.0).min(100.0) } else { 0.0 },
        };
        let mut shares = Vec::from_iter(self.amounts.into_iter().map(neighbour).filter(|it| it.pct >= MIN_SHARE_PCT));
        shares.sort_by(|a, b| b.pct.total_cmp(&a.pct));
        shares
    }
}

#[derive(Clone, Copy)]
enum Runner<'a> {
    Process(Pid),
    Ended(&'a str),
}

/// The CPU seconds of everyone on each CPU.
pub struct CpuRunners<'a> {
    figures: &'a Figures,
    by_cpu: HashMap<CpuId, Vec<(Runner<'a>, f64)>>,
}

/// Each CPU's share of the run time of some processes, from 0 to 1.
pub fn cpu_shares(processes: &[&ProcessFigures]) -> BTreeMap<CpuId, f64> {
    let mut weights = Vec::from_iter(processes.iter().flat_map(|process| process.run_times()));
    if weights.is_empty() {
        weights.extend(processes.iter().flat_map(|process| process.weights()));
    }
    let total = weights.iter().map(|(_, weight)| weight).sum::<f64>();
    let mut shares = BTreeMap::new();
    weights.into_iter().for_each(|(cpu, weight)| *shares.entry(cpu).or_default() += weight / total);
    shares
}

impl<'a> CpuRunners<'a> {
    pub fn of(figures: &'a Figures) -> Self {
        let mut by_cpu: HashMap<CpuId, Vec<_>> = HashMap::new();
        for process in &figures.processes {
            for (cpu, seconds) in process.run_times() {
                by_cpu.entry(cpu).or_default().push((Runner::Process(process.process.id.pid), seconds));
            }
        }
        for (name, cpu, seconds) in figures.ended_run_times() {
            by_cpu.entry(cpu).or_default().push((Runner::Ended(name), seconds));
        }
        Self { figures, by_cpu }
    }

    /// Whom the `subject` is likely to have waited behind, while it `wanted` so many CPUs.
    pub fn on_same_cpus(&self, subject: &[&ProcessFigures], wanted: f64) -> Vec<Neighbour> {
        let shares = cpu_shares(subject);
        let mut tally = NeighbourTally::new(subject, self.figures);
        // A thread does not wait behind its own run time, but only behind that of the others on its CPU.
        let own_weight = 1.0 - (shares.len() as f64 / wanted).min(1.0);
        for (&cpu, share) in &shares {
            self.add_runners(&mut tally, cpu, *share, own_weight);
        }
        if tally.total() == 0.0 && subject.iter().map(|member| member.process.thread_count).sum::<u32>() > 1 {
            tally.add(None, 1.0);
        }
        let total = tally.total();
        tally.shares(total)
    }

    /// Who was on the siblings of its CPUs, in shares of its run time. It takes the two to be independent.
    pub fn on_siblings(&self, subject: &[&ProcessFigures]) -> (f64, Vec<Neighbour>) {
        let topology = self.figures.topology();
        let mut tally = NeighbourTally::new(subject, self.figures);
        let threads: usize = subject.iter().map(|member| member.active_threads().count()).sum();
        let (shares, mut busy_pct) = (cpu_shares(subject), 0.0);
        for (&cpu, share) in &shares {
            let core = topology.containing(cpu, Level::Core).map(|core| topology.online_in(core)).unwrap_or_default();
            let Some(sibling) = core.iter().find(|&other| other != cpu) else { continue };
            // A single thread that has moved to the sibling was not there at the same time.
            if threads > 1 || !shares.contains_key(&sibling) {
                busy_pct += share * metric::BUSY.value(self.figures.usage(Part::Cpu(sibling))).unwrap_or(0.0);
                self.add_runners(&mut tally, sibling, *share, 1.0);
            }
        }
        (busy_pct, tally.shares(self.figures.seconds))
    }

    fn add_runners(&self, tally: &mut NeighbourTally<'_>, cpu: CpuId, weight: f64, own_weight: f64) {
        for &(runner, seconds) in self.by_cpu.get(&cpu).into_iter().flatten() {
            match runner {
                Runner::Process(pid) if tally.members.contains(&pid) => tally.add(None, seconds * weight * own_weight),
                Runner::Process(pid) => _ = tally.add_process(pid, seconds * weight),
                Runner::Ended(name) if tally.own_names.contains(name) => tally.add(None, seconds * weight),
                Runner::Ended(name) => tally.add(Some(name.to_owned()), seconds * weight),
            }
        }
    }
}
