//! Rules on threads that compete for CPUs.

use std::collections::{BTreeMap, BTreeSet};

use super::evidence::{Evidence, RuleResult, Severity, numbered};
use super::inputs::{NO_FINDINGS, RuleInputs};
use super::remedy::{usable_cpus, widen_cpusets, widened};
use crate::change::{Change, PinRequest};
use crate::ids::{CpuSet, Tid};
use crate::model::{ProcessFigures, metric};
use crate::sample::Thread;
use crate::text::count;
use crate::topology::{Level, selector};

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
            subject.process.label(),
            tids.len(),
            numbered("CPU", &cpus),
            total_pct / tids.len() as f64,
        );
        let pin =
            PinRequest::of(subject, widened(&cpus, tids.len() - cpus.len(), &usable_cpus(subject, inputs), inputs));
        if tids.len() == busy.len() {
            return Some(pin.into_evidence(Severity::Warn, message, inputs));
        }
        // The other busy threads may be pinned on purpose, so they keep their masks.
        let changes = tids.iter().map(|&tid| Change::Pin(PinRequest { thread: Some(tid), ..pin.clone() }));
        Some(Evidence::new(Severity::Warn, message, inputs.remedy(changes)).about(subject.process.id.pid))
    };
    Ok(inputs.busy()?.iter().filter_map(evaluate).collect())
}

/// For each process, the number of its busy threads that have a given affinity mask.
type ThreadsOnMask<'a> = Vec<(&'a ProcessFigures, usize)>;

pub fn oversubscribed_cpus(inputs: &RuleInputs<'_>) -> RuleResult {
    inputs.require_cpu_load()?;
    let mut groups: BTreeMap<&CpuSet, ThreadsOnMask<'_>> = BTreeMap::new();
    for (subject, busy) in inputs.busy()? {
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
        let excess = threads.checked_sub(mask.len()).filter(|excess| (1..=idle).contains(excess))?;
        let message = format!(
            "{threads} busy threads of {} compete for {} {} at {load:.0}% load, with {} idle.",
            process_names(&within),
            if mask.len() == 1 { "CPU" } else { "CPUs" },
            inputs.topology.describe_in_full(mask),
            count(idle, "other CPU"),
        );
        widening_remedy(mask, &groups[mask], excess, message, inputs)
    };
    let findings: Vec<(&CpuSet, Evidence)> = groups.keys().filter_map(|&mask| Some((mask, evaluate(mask)?))).collect();
    let is_outermost = |mask: &CpuSet| !findings.iter().any(|(outer, _)| *outer != mask && mask.is_subset(outer));
    Ok(findings.iter().filter(|(mask, _)| is_outermost(mask)).map(|(_, evidence)| evidence.clone()).collect())
}

fn process_names(group: &ThreadsOnMask<'_>) -> String {
    let processes: BTreeSet<_> = group.iter().map(|(subject, _)| subject.process.id).collect();
    let first = group.first().map(|(subject, _)| subject.process.label()).unwrap_or_default();
    if processes.len() > 1 { format!("{first} and {} more", processes.len() - 1) } else { first }
}

/// A finding whose remedy adds CPUs to the processes with exactly this mask, or to their cpuset if that is the limit.
fn widening_remedy(
    mask: &CpuSet,
    group: &ThreadsOnMask<'_>,
    excess: usize,
    message: String,
    inputs: &RuleInputs<'_>,
) -> Option<Evidence> {
    let (first, _) = group.first()?;
    if let Some(cgroup) = first.process.cgroup()
        && first.process.cpuset().is_some_and(|cpus| cpus.is_subset(mask))
    {
        let remedy =
            inputs.remedy(widen_cpusets(cgroup, &widened(mask, excess, &inputs.topology.unreserved(), inputs)));
        return Some(Evidence::note(message + " The cpuset allows no more CPUs.", remedy).about(first.process.id.pid));
    }
    let processes = group.iter().map(|(subject, _)| subject.process.id).collect();
    let cpus = widened(mask, excess, &usable_cpus(first, inputs), inputs);
    Some(PinRequest { processes, cpus, ..PinRequest::default() }.into_evidence(Severity::Warn, message, inputs))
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
    let occupants = inputs.figures.occupants(&cpus);
    let top = occupants.iter().map(|occupant| occupant.figures).find(|top| !top.process.is_kernel_thread);
    let pin = top.map(|top| PinRequest { spread: true, ..PinRequest::of(top, &near & &usable_cpus(top, inputs)) });
    Ok(vec![match pin.filter(|pin| !pin.cpus.is_empty()) {
        Some(pin) => pin.into_evidence(Severity::Note, message, inputs),
        None => {
            Evidence::note(message, format!("epyctop run {} --no-smt -- COMMAND", selector::naming(&near, topology)))
        }
    }])
}
