//! Rules on the distance between a process and its pages.

use super::evidence::{Evidence, RuleResult, Severity, numbered};
use super::inputs::{NO_FINDINGS, NOTABLE_BYTES, RuleInputs, at_most_one, combine_results, placement_of, required};
use super::remedy::usable_cpus;
use crate::change::{PinRequest, Setting};
use crate::ids::{CpuSet, NodeSet};
use crate::model::{NodeShare, ProcessFigures};
use crate::sample::{Placement, VmEvent};
use crate::text::{per_second, size};
use crate::topology::Level;

pub fn remote_memory(inputs: &RuleInputs<'_>) -> RuleResult {
    if inputs.has_one_node()? {
        return NO_FINDINGS;
    }
    combine_results(
        inputs.large_busy_processes()?.map(|subject| Ok(remote_memory_of(subject, placement_of(subject)?, inputs))),
    )
}

fn has_policy(placement: &Placement, mode: &str) -> bool {
    placement.policy.as_ref().is_some_and(|policy| policy.contains(mode))
}

fn remote_memory_of(subject: &ProcessFigures, placement: &Placement, inputs: &RuleInputs<'_>) -> Option<Evidence> {
    let topology = inputs.topology;
    let own = placement.sum(|_| true).own;
    let shares = subject.node_shares(topology);
    let near_to = |share: &NodeShare| topology.near_nodes(&topology.memory_node_for(share.node).into_iter().collect());
    let runs_near =
        |node| -> f64 { shares.iter().filter(|share| near_to(share).contains(node)).map(|share| share.runs_pct).sum() };
    // On many nodes, a process that is spread evenly spends under a tenth of its time on each, and is well placed.
    let is_far = |share: &&NodeShare| {
        topology.has_cpus(share.node) && runs_near(share.node) < (share.own_pct.unwrap_or(0.0) / 2.0).min(10.0)
    };
    let far: NodeSet = shares.iter().filter(is_far).map(|share| share.node).collect();
    let remote = placement.sum(|node| far.contains(node)).own;
    if own < NOTABLE_BYTES || remote <= own / 2 || has_policy(placement, "interleave") {
        return None;
    }
    let most_pct = shares.iter().map(|share| share.runs_pct).fold(0.0, f64::max);
    let runs: NodeSet =
        shares.iter().filter(|share| share.runs_pct >= most_pct.min(10.0)).map(|share| share.node).collect();
    let message = format!(
        "{} runs on {}, but {}{:.0}% of its own {} is on {}.",
        subject.process.label(),
        numbered("node", &runs),
        if placement.is_sampled { "~" } else { "" },
        remote as f64 / own as f64 * 100.0,
        size(own),
        numbered("node", &far),
    );
    let sockets = topology.numbers_of(Level::Socket, &topology.online_of_nodes(&(&far | &runs)));
    Some(colocate(subject, placement, &runs, inputs).into_evidence(
        Severity::warn_if(sockets.len() > 1),
        message,
        inputs,
    ))
}

/// Brings threads and pages together. Threads move much faster, so they are moved if there are enough idle CPUs.
fn colocate(subject: &ProcessFigures, placement: &Placement, runs: &NodeSet, inputs: &RuleInputs<'_>) -> PinRequest {
    let topology = inputs.topology;
    let usable = usable_cpus(subject, inputs);
    let own = placement.sum(|_| true).own;
    let cpus_of = |nodes: &NodeSet| &topology.online_of_nodes(nodes) & &usable;
    let home = cpus_of(&topology.near_nodes(&placement.home().into_iter().collect()));
    // With a bind policy, new pages would go to the old node again, so the threads have to move.
    let has_room = (&home & &inputs.idle).len() >= subject.busy_threads().count() || has_policy(placement, "bind");
    let choices: [CpuSet; 2] = [if has_room { home } else { CpuSet::default() }, cpus_of(runs)];
    let cpus = choices.into_iter().find(|cpus| !cpus.is_empty()).unwrap_or_else(|| subject.runs_on());
    let near = topology.local_nodes_for(&cpus);
    let left = placement.sum(|node| !near.contains(node));
    // Shared pages move only together with the descendants that use them too.
    let shared = left.shared > own / 10;
    PinRequest { migrate: left.own > own / 10, shared, children: shared, ..PinRequest::of(subject, cpus) }
}

pub fn numa_balancing(inputs: &RuleInputs<'_>) -> RuleResult {
    if inputs.has_one_node()? {
        return NO_FINDINGS;
    }
    inputs.require_rates()?;
    let is_unbound = |mask: Option<&CpuSet>| mask.is_none_or(|mask| inputs.topology.nodes_of(mask).len() > 1);
    // The setting is a bit mask, and the memory tiering bit must be preserved.
    let tiering_bit = u8::from(inputs.tuning()?.memory_tiering) << 1;
    let switch = |is_on: bool| inputs.set(Setting::NumaBalancing, tiering_bit | u8::from(is_on));
    if !required(inputs.tuning()?.numa_balancing, "/proc/sys/kernel/numa_balancing")? {
        let mut remote =
            remote_memory(inputs)?.into_iter().filter_map(|found| inputs.figures.process_with_pid(found.pid?));
        return at_most_one(remote.find(|subject| is_unbound(subject.process.allowed().as_ref())).map(|subject| {
            let message = format!("NUMA balancing is off, and unpinned {} has remote memory.", subject.process.label());
            Evidence::note(message, switch(true)).about(subject.process.id.pid)
        }));
    }
    let faults = inputs.rate(VmEvent::HintFaults)?;
    if faults < 1000.0 || inputs.guests()?.iter().any(|guest| is_unbound(guest.allowed().as_ref())) {
        return NO_FINDINGS;
    }
    let local_pct = inputs.rate(VmEvent::LocalHintFaults)? / faults * 100.0;
    let busy = inputs.busy()?;
    let is_all_pinned = !busy.is_empty()
        && !busy.iter().flat_map(|(_, threads)| threads).any(|thread| is_unbound(thread.allowed.as_ref()));
    at_most_one((local_pct >= 95.0 || is_all_pinned).then(|| {
        let pinned = if is_all_pinned { " All busy threads are pinned." } else { "" };
        let faults = per_second(Some(faults));
        let pct = local_pct.min(100.0);
        let message = format!("NUMA balancing causes {faults} faults/s, {pct:.0}% of them on local pages.{pinned}");
        Evidence::note(message, switch(false))
    }))
}
