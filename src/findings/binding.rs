//! Rules on threads that crowd each other.

use std::collections::{BTreeMap, BTreeSet};

use super::inputs::{NO_FINDINGS, RuleInputs, at_most_one};
use super::remedy::{for_each, usable_cpus, widen_cpusets, widened};
use super::{Evidence, PinRequest, RuleResult, Severity};
use crate::ids::{CpuSet, NodeSet, Tid};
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
        let (cpus, tids) =
            (CpuSet::union_of(groups.keys().copied()), groups.into_values().flatten().collect::<Vec<_>>());
        let share =
            tids.iter().filter_map(|&tid| subject.thread_pct(tid)).reduce(|sum, pct| sum + pct)? / tids.len() as f64;
        let message = format!(
            "{} has {} busy threads bound to CPU {cpus}, where each gets {share:.0}% of a CPU",
            subject.process.label(),
            tids.len()
        );
        let pin =
            PinRequest::of(subject, widened(&cpus, tids.len() - cpus.len(), &usable_cpus(subject, inputs), inputs));
        if tids.len() == busy.len() {
            return Some(pin.into_evidence(Severity::Warn, message, inputs));
        }
        // Its other busy threads were placed with care, and keep their masks.
        let remedy = for_each("tid", &tids, |tid| format!("{} --tid {tid}", pin.command(inputs)));
        Some(Evidence {
            remedy,
            ..PinRequest { thread: tids.first().copied(), ..pin }.into_evidence(Severity::Warn, message, inputs)
        })
    };
    Ok(inputs.busy()?.iter().filter_map(evaluate).collect())
}

/// The busy threads that have one mask, by process.
type ThreadsOnMask<'a> = Vec<(&'a ProcessFigures, usize)>;

pub fn oversubscribed_cpus(inputs: &RuleInputs<'_>) -> RuleResult {
    inputs.require_cpu_load()?;
    let mut groups: BTreeMap<&CpuSet, ThreadsOnMask<'_>> = BTreeMap::new();
    for (subject, busy) in inputs.busy()? {
        for (mask, tids) in by_mask(busy) {
            // The other rule has those, and once they are set free they crowd nobody.
            if !is_single_cpu_binding(subject, mask, tids.len(), inputs) {
                groups.entry(mask).or_default().push((subject, tids.len()));
            }
        }
    }
    let evaluate = |mask: &CpuSet| {
        let load = metric::BUSY.value(&inputs.figures.usage_of(mask)).filter(|&load| load >= 90.0)?;
        let within: ThreadsOnMask<'_> = match mask.len() {
            1 => groups[mask].clone(),
            _ => {
                groups.iter().filter(|(inner, _)| inner.is_subset(mask)).flat_map(|(_, group)| group).copied().collect()
            }
        };
        let threads: usize = within.iter().map(|(_, threads)| threads).sum();
        let idle = (&inputs.idle - mask).len();
        let excess = threads.checked_sub(mask.len()).filter(|excess| (1..=idle).contains(excess))?;
        let message = format!(
            "{threads} busy threads of {} queue on CPU {}, which is {load:.0}% used while {} idle",
            process_names(&within),
            inputs.topology.describe_in_full(mask),
            if idle == 1 { "1 other CPU is".to_owned() } else { format!("{idle} other CPUs are") },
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

/// More CPUs for the processes that have this very mask, or for their cgroup if that is the limit.
fn widening_remedy(
    mask: &CpuSet,
    group: &ThreadsOnMask<'_>,
    excess: usize,
    message: String,
    inputs: &RuleInputs<'_>,
) -> Option<Evidence> {
    let (first, _) = group.first()?;
    if let Some(cgroup) =
        first.process.cgroup().filter(|_| first.process.cpuset().is_some_and(|cpus| cpus.is_subset(mask)))
    {
        let wider = widened(mask, excess, &inputs.topology.unreserved(), inputs);
        let remedy = widen_cpusets(cgroup, &wider);
        let evidence = Evidence::note(format!("{message}; its cpuset allows no more"), remedy);
        return Some(Evidence { pid: Some(first.process.id.pid), ..evidence });
    }
    let processes = group.iter().map(|(subject, _)| subject.process.id).collect();
    let pin = PinRequest {
        processes,
        cpus: widened(mask, excess, &usable_cpus(first, inputs), inputs),
        ..PinRequest::default()
    };
    Some(pin.into_evidence(Severity::Warn, message, inputs))
}

pub fn smt_contention(inputs: &RuleInputs<'_>) -> RuleResult {
    let topology = inputs.topology;
    if inputs.is_virtual() || topology.threads_per_core() < Some(2) {
        return NO_FINDINGS;
    }
    inputs.require_cpu_load()?;
    let (hot, cores) = (inputs.cpus_used(80.0..), || topology.parts(Level::Core).map(|core| topology.online_in(core)));
    let free: Vec<CpuSet> = cores().filter(|cpus| !cpus.is_empty() && cpus.is_subset(&inputs.idle)).collect();
    let nodes_with_free_cores = topology.nodes_of(&CpuSet::union_of(&free));
    let guest_cpus: Vec<CpuSet> =
        inputs.figures.guests().iter().map(|guest| guest.busy_vcpus().map(|(_, vcpu)| vcpu.cpu).collect()).collect();
    let mut contended: Vec<CpuSet> = cores().filter(|cpus| cpus.len() > 1 && cpus.is_subset(&hot)).collect();
    contended.retain(|cpus| {
        topology.nodes_of(cpus).is_subset(&nodes_with_free_cores) && !guest_cpus.iter().any(|own| cpus.is_subset(own))
    });
    let cpus = CpuSet::union_of(&contended);
    let nodes: NodeSet = topology.nodes_of(&cpus);
    let near = &topology.online_of_nodes(&nodes) - &topology.reserved();
    at_most_one((!cpus.is_empty()).then(|| {
        let load = metric::BUSY.value(&inputs.figures.usage_of(&cpus)).unwrap_or_default();
        let message = format!(
            "both threads of core {} are {load:.0}% used, while node {nodes} has {} idle",
            topology.numbers_of(Level::Core, &cpus),
            count(free.iter().filter(|core| core.is_subset(&near)).count(), "whole core"),
        );
        let occupants = inputs.figures.occupants(&cpus);
        let top = occupants.iter().map(|occupant| occupant.figures).find(|top| !top.process.is_kernel_thread);
        let pin = top.map(|top| PinRequest { spread: true, ..PinRequest::of(top, &near & &usable_cpus(top, inputs)) });
        match pin.filter(|pin| !pin.cpus.is_empty()) {
            Some(pin) => pin.into_evidence(Severity::Note, message, inputs),
            None => Evidence::note(
                message,
                format!("epyctop run {} --no-smt -- COMMAND", selector::naming(&near, topology)),
            ),
        }
    }))
}
