//! Rules on threads that compete for CPUs.

use std::collections::{BTreeMap, BTreeSet};

use super::evidence::{Evidence, PlacementGoal, RuleResult, Severity, numbered};
use super::inputs::{NO_FINDINGS, RuleInputs};
use super::outgrown;
use super::remedy::usable_cpus;
use crate::ids::{CpuSet, Tid};
use crate::model::{ProcessFigures, WorkloadFigures, metric};
use crate::sample::Thread;
use crate::text::{count, listed};
use crate::topology::{Level, selector};

/// A workload suffers from this share of its time spent waiting for a CPU.
pub const SUFFERING_PCT: f64 = 25.0;
pub const MAX_NAMED: usize = 3;

/// The union of the masks of its busy threads or, if it has none, of all.
pub fn busy_mask(workload: WorkloadFigures<'_>) -> Option<CpuSet> {
    let mask = CpuSet::union_of(workload.busy_threads().filter_map(|thread| thread.allowed.as_ref()));
    if mask.is_empty() { workload.allowed() } else { Some(mask) }
}

fn by_mask<'a>(threads: &[&'a Thread]) -> BTreeMap<&'a CpuSet, Vec<Tid>> {
    let mut groups: BTreeMap<&CpuSet, Vec<Tid>> = BTreeMap::new();
    for (mask, thread) in threads.iter().filter_map(|thread| Some((thread.allowed.as_ref()?, thread))) {
        groups.entry(mask).or_default().push(thread.tid);
    }
    groups
}

fn is_single_cpu_binding(subject: &ProcessFigures, mask: &CpuSet, threads: usize, inputs: &RuleInputs<'_>) -> bool {
    mask.len() == 1 && threads > 1 && subject.process.cpuset().unwrap_or(inputs.topology.online()).len() > 1
}

pub fn single_cpu_binding(inputs: &RuleInputs<'_>) -> RuleResult {
    let evaluate = |(subject, busy): &(&ProcessFigures, Vec<&Thread>)| {
        let mut groups = by_mask(busy);
        groups.retain(|mask, tids| is_single_cpu_binding(subject, mask, tids.len(), inputs));
        let cpus = CpuSet::union_of(groups.keys().copied());
        let tids: Vec<Tid> = groups.into_values().flatten().collect();
        let total_pct = tids.iter().filter_map(|&tid| subject.thread_pct(tid)).reduce(|sum, pct| sum + pct)?;
        let message = format!(
            "{} has {} busy threads bound to {}, so each gets {:.0}% of a CPU.",
            inputs.name_of(subject),
            tids.len(),
            numbered("CPU", &cpus),
            total_pct / tids.len() as f64,
        );
        let goal = if tids.len() == busy.len() { PlacementGoal::MoreCpus } else { PlacementGoal::MoreCpusFor(tids) };
        Some(Evidence::needing(Severity::Warn, message, vec![goal.for_processes([subject.process.id])]).on_cpus(&cpus))
    };
    Ok(inputs.one_per_workload(inputs.busy()?.iter().filter_map(evaluate).collect()))
}

/// For each process, the number of its busy threads that have a given affinity mask.
type ThreadsOnMask<'a> = Vec<(&'a ProcessFigures, usize)>;

pub fn oversubscribed_cpus(inputs: &RuleInputs<'_>) -> RuleResult {
    inputs.require_cpu_load()?;
    let mut groups: BTreeMap<&CpuSet, ThreadsOnMask<'_>> = BTreeMap::new();
    let outgrown = outgrown::wider_pins(inputs);
    let is_outgrown = |pid| inputs.figures.workload_of(pid).is_some_and(|it| outgrown.contains_key(it.key()));
    for (subject, busy) in inputs.busy()?.iter().filter(|(subject, _)| !is_outgrown(subject.process.id.pid)) {
        for (mask, tids) in by_mask(busy) {
            // single-cpu-binding reports those threads, and its remedy already moves them.
            if !is_single_cpu_binding(subject, mask, tids.len(), inputs) {
                groups.entry(mask).or_default().push((subject, tids.len()));
            }
        }
    }
    let evaluate = |mask: &CpuSet| {
        let load = metric::BUSY.value(&inputs.figures.usage_of(mask)).filter(|&load| load >= 90.0)?;
        let subsets = groups.iter().filter(|(inner, _)| inner.is_subset(mask)).flat_map(|(_, group)| group);
        // A single CPU needs no search for subsets.
        let within: ThreadsOnMask<'_> = if mask.len() == 1 { groups[mask].clone() } else { subsets.copied().collect() };
        let threads: usize = within.iter().map(|(_, threads)| threads).sum();
        let idle = (&inputs.idle - mask).len();
        threads.checked_sub(mask.len()).filter(|excess| (1..=idle).contains(excess))?;
        let competitors = by_waiting_share(&within, inputs);
        let message = format!(
            "{threads} busy threads of {} compete for {} {} at {load:.0}% load, with {} idle.{}",
            listed(&Vec::from_iter(competitors.iter().map(|(name, _)| name.clone())), MAX_NAMED),
            if mask.len() == 1 { "CPU" } else { "CPUs" },
            inputs.topology.describe_in_full(mask),
            count(idle, "other CPU"),
            describe_waits(&competitors),
        );
        let harms_others = competitors.len() > 1 && competitors[0].1 >= Some(SUFFERING_PCT);
        Some(needing_more_cpus(mask, &groups[mask], message, harms_others)?.on_cpus(mask))
    };
    let findings: Vec<(&CpuSet, Evidence)> = groups.keys().filter_map(|&mask| Some((mask, evaluate(mask)?))).collect();
    let is_outermost = |mask: &CpuSet| !findings.iter().any(|(outer, _)| *outer != mask && mask.is_subset(outer));
    let outermost = findings.iter().filter(|(mask, _)| is_outermost(mask));
    // Threads within a smaller mask may still compete once the others have left.
    let with_inner_needs = |(mask, evidence): &(&CpuSet, Evidence)| {
        let inner = findings.iter().filter(|(inner, _)| inner != mask && inner.is_subset(mask));
        let needs = evidence.needs.iter().chain(inner.flat_map(|(_, inner)| &inner.needs));
        Evidence { needs: needs.cloned().collect(), ..evidence.clone() }
    };
    Ok(inputs.one_per_workload(outermost.map(with_inner_needs).collect()))
}

/// The label of each workload, and the share of its time in which it waited. The one that waited most comes first.
fn by_waiting_share(group: &ThreadsOnMask<'_>, inputs: &RuleInputs<'_>) -> Vec<(String, Option<f64>)> {
    let mut seen = BTreeSet::new();
    let workloads = group.iter().filter_map(|(subject, _)| inputs.figures.workload_of(subject.process.id.pid));
    let pct = |workload: WorkloadFigures<'_>| workload.time().and_then(|it| Some(it.pct_of_wanted(it.waiting?.value)));
    let mut shares = Vec::from_iter(workloads.filter(|it| seen.insert(it.key())).map(|it| (it.label(), pct(it))));
    shares.sort_by_key(|(_, pct)| std::cmp::Reverse(pct.map(|pct| pct.round() as u64)));
    shares
}

fn describe_waits(shares: &[(String, Option<f64>)]) -> String {
    let known = Vec::from_iter(shares.iter().take(MAX_NAMED).map_while(|(_, pct)| Some(format!("{:.0}%", (*pct)?))));
    match (&known[..], shares.len()) {
        ([], _) => String::new(),
        ([pct], 1) => format!(" It waits {pct} of its time."),
        _ => format!(" They wait {} of their time.", listed(&known, MAX_NAMED)),
    }
}

/// A finding whose remedy adds CPUs to the processes with exactly this mask, or to their cpuset if that is the limit.
/// A cpuset may be meant to hold one workload back, so that is only a note unless it `harms_others`.
fn needing_more_cpus(
    mask: &CpuSet,
    group: &ThreadsOnMask<'_>,
    message: String,
    harms_others: bool,
) -> Option<Evidence> {
    let processes = group.iter().map(|(subject, _)| subject.process.id);
    Some(if group.first()?.0.process.cpuset().is_some_and(|cpus| cpus.is_subset(mask)) {
        let needs = vec![PlacementGoal::WiderCpuset.for_processes(processes)];
        Evidence::needing(Severity::warn_if(harms_others), message + " The cpuset allows no more CPUs.", needs)
    } else {
        Evidence::needing(Severity::Warn, message, vec![PlacementGoal::MoreCpus.for_processes(processes)])
    })
}

pub fn smt_contention(inputs: &RuleInputs<'_>) -> RuleResult {
    let topology = inputs.topology;
    if inputs.is_virtual() || topology.threads_per_core() < Some(2) {
        return NO_FINDINGS;
    }
    inputs.require_cpu_load()?;
    let hot = inputs.cpus_used(80.0..);
    let cores = || topology.parts(Level::Core).map(|core| topology.online_in(core));
    let free: Vec<CpuSet> = cores().filter(|cpus| !cpus.is_empty() && cpus.is_subset(&inputs.idle)).collect();
    let nodes_with_free_cores = topology.nodes_of(&CpuSet::union_of(&free));
    let guest_cpus: Vec<CpuSet> =
        inputs.figures.guests().iter().map(|guest| guest.busy_vcpus().map(|(_, vcpu)| vcpu.cpu).collect()).collect();
    let mut contended: Vec<CpuSet> = cores().filter(|cpus| cpus.len() > 1 && cpus.is_subset(&hot)).collect();
    contended.retain(|cpus| topology.nodes_of(cpus).is_subset(&nodes_with_free_cores));
    contended.retain(|cpus| !guest_cpus.iter().any(|own| cpus.is_subset(own)));
    if contended.is_empty() {
        return NO_FINDINGS;
    }
    let cpus = CpuSet::union_of(&contended);
    let nodes = topology.nodes_of(&cpus);
    let near = &topology.online_of_nodes(&nodes) - &topology.reserved();
    let message = format!(
        "Both threads of {} are {:.0}% busy, with {} idle on {}.",
        numbered("core", &topology.numbers_of(Level::Core, &cpus)),
        metric::BUSY.value(&inputs.figures.usage_of(&cpus)).unwrap_or_default(),
        count(free.iter().filter(|core| core.is_subset(&near)).count(), "core"),
        numbered("node", &nodes),
    );
    // Moving one occupant of each core is enough.
    let (mut needs, mut left) = (Vec::new(), cpus.clone());
    for subject in inputs.figures.occupants(&cpus).iter().map(|occupant| occupant.figures) {
        let own: CpuSet = subject.busy_threads().map(|thread| thread.cpu).collect();
        if own.intersects(&left) && !subject.process.is_kernel_thread && near.intersects(&usable_cpus(subject, inputs))
        {
            left = &left - &topology.widened_to(Level::Core, &own);
            needs.push(PlacementGoal::OwnCores.for_processes([subject.process.id]));
        }
    }
    let evidence = if needs.is_empty() {
        Evidence::note(message, format!("epyctop run {} --no-smt -- COMMAND", selector::naming(&near, topology)))
    } else {
        Evidence::needing(Severity::Note, message, needs)
    };
    Ok(vec![evidence.on_cpus(&cpus)])
}
