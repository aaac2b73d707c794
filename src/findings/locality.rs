//! Rules on the distance between a process or workload and its pages.

use std::cell::LazyCell;
use std::collections::BTreeMap;

use super::evidence::{Evidence, PlacementGoal, RuleResult, Severity, numbered};
use super::inputs::{NO_FINDINGS, NOTABLE_BYTES, RuleInputs, at_most_one, combine_results, placement_of, required};
use super::remedy::usable_cpus;
use crate::ids::{CpuSet, NodeSet, ProcessId};
use crate::model::{NodeShare, ProcessFigures, WorkloadFigures, metric};
use crate::sample::{Placement, VmEvent};
use crate::sysfs::setting::Setting;
use crate::text::{per_second, size};
use crate::topology::{Level, Topology};

const RARELY_REMOTE_PCT: f64 = 10.0;
const ONE_SIDED_PCT: f64 = 75.0;

pub fn remote_memory(inputs: &RuleInputs<'_>) -> RuleResult {
    let as_whole = Vec::from_iter(
        inputs.large_busy_workloads().filter_map(|workload| Some((workload.key(), of_workload(workload, inputs)?))),
    );
    let is_covered = |own: WorkloadFigures<'_>| as_whole.iter().any(|(key, _)| *key == own.key());
    let processes = inputs.large_busy_processes()?;
    let processes =
        processes.filter(|subject| !inputs.figures.workload_of(subject.process.id.pid).is_some_and(is_covered));
    let of_processes = processes.map(|subject| Ok(of_process(subject, placement_of(subject)?, NOTABLE_BYTES, inputs)));
    let of_workloads = as_whole.iter().flat_map(|(_, findings)| findings).map(|evidence| Ok(Some(evidence.clone())));
    Ok(inputs.one_per_workload(combine_results(of_workloads.chain(of_processes))?))
}

/// Pages that are far from where their process or workload runs.
struct RemotePages {
    far: NodeSet,
    runs: NodeSet,
    own_bytes: u64,
    pct: String,
}

impl RemotePages {
    /// None unless they are over half of all. `other_bytes` are own pages whose node is unknown.
    fn find(shares: &[NodeShare], placement: &Placement, other_bytes: u64, topology: &Topology) -> Option<Self> {
        let own_bytes = placement.sum(|_| true).own.saturating_add(other_bytes);
        let near_to =
            |share: &NodeShare| topology.near_nodes(&topology.memory_node_for(share.node).into_iter().collect());
        let runs_near = |node| -> f64 {
            shares.iter().filter(|share| near_to(share).contains(node)).map(|share| share.runs_pct).sum()
        };
        // On many nodes, a process that is spread evenly spends under a tenth of its time on each, and is well placed.
        let is_far = |share: &&NodeShare| {
            topology.has_cpus(share.node) && runs_near(share.node) < (share.own_pct.unwrap_or(0.0) / 2.0).min(10.0)
        };
        let far: NodeSet = shares.iter().filter(is_far).map(|share| share.node).collect();
        let remote = placement.sum(|node| far.contains(node)).own;
        if remote <= own_bytes / 2 || placement.has_policy("interleave") {
            return None;
        }
        let most_pct = shares.iter().map(|share| share.runs_pct).fold(0.0, f64::max);
        let runs = shares.iter().filter(|share| share.runs_pct >= most_pct.min(10.0)).map(|share| share.node).collect();
        let pct =
            format!("{}{:.0}%", if placement.is_sampled { "~" } else { "" }, remote as f64 / own_bytes as f64 * 100.0);
        Some(Self { far, runs, own_bytes, pct })
    }

    fn into_evidence(self, name: &str, processes: Vec<ProcessId>, inputs: &RuleInputs<'_>) -> Evidence {
        let topology = inputs.topology;
        let Self { far, runs, own_bytes, pct } = self;
        let sockets = topology.numbers_of(Level::Socket, &topology.online_of_nodes(&(&far | &runs)));
        let (runs, far) = (numbered("node", &runs), numbered("node", &far));
        let mut message = format!("{name} runs on {runs}, but {pct} of its own {} is on {far}.", size(own_bytes));
        let unused = remote_fill_pct(&processes, inputs).filter(|&pct| pct < RARELY_REMOTE_PCT);
        message.extend(unused.map(|pct| format!(" It rarely uses those pages: {pct:.0}% of its fills are remote.")));
        let level = Severity::warn_if(sockets.len() > 1 && unused.is_none());
        Evidence::needing(level, message, vec![PlacementGoal::NearMemory.for_processes(processes)])
    }
}

/// From the processes' own counters or, without those, from the CPUs that their busy threads have to themselves.
fn remote_fill_pct(processes: &[ProcessId], inputs: &RuleInputs<'_>) -> Option<f64> {
    let figures = inputs.figures;
    let subjects = Vec::from_iter(figures.processes.iter().filter(|subject| processes.contains(&subject.process.id)));
    let of_cpus = || {
        let threads =
            subjects.iter().flat_map(|it| it.busy_threads().filter(|thread| it.thread_pct(thread.tid) >= Some(80.0)));
        metric::REMOTE_FILLS.value(&figures.usage_of(&threads.map(|thread| thread.cpu).collect()))
    };
    let own = subjects.iter().map(|subject| subject.fills()).reduce(|sum, fills| sum + fills)?.remote_pct();
    own.map(|pct| pct.value).or_else(of_cpus)
}

/// Where a process is one of several in a workload, only its private pages count. The shared ones are the workload's.
fn of_process(
    subject: &ProcessFigures,
    placement: &Placement,
    min_bytes: u64,
    inputs: &RuleInputs<'_>,
) -> Option<Evidence> {
    let mut placement = placement.clone();
    if inputs.figures.workload_of(subject.process.id.pid)?.members().len() > 1 {
        for (node, pages) in &mut placement.nodes {
            let in_segments = placement.segments.iter().filter_map(|segment| segment.nodes.get(node)).copied();
            pages.own = pages.own.saturating_sub(in_segments.fold(0, u64::saturating_add).max(pages.shared));
        }
    }
    let remote = RemotePages::find(&subject.shares_of(&placement, inputs.topology), &placement, 0, inputs.topology);
    let remote = remote.filter(|remote| remote.own_bytes >= min_bytes)?;
    Some(remote.into_evidence(&inputs.name_of(subject), vec![subject.process.id], inputs))
}

/// One finding for the whole workload or, if its processes were placed one by one, a finding for each that is remote.
fn of_workload(workload: WorkloadFigures<'_>, inputs: &RuleInputs<'_>) -> Option<Vec<Evidence>> {
    // Only a process tells which of the cgroup's shared memory is in use.
    workload.members().find_map(|member| member.process.placement())?;
    let memory = workload.memory()?;
    let mapped = memory.mapped();
    let remote =
        RemotePages::find(&workload.node_shares(Some(&mapped)), &mapped, memory.not_located_bytes, inputs.topology);
    let remote = remote.filter(|remote| remote.own_bytes >= NOTABLE_BYTES)?;
    let far = mapped.sum(|node| remote.far.contains(node));
    if !workload.definition()?.has_one_mask && far.shared <= far.own / 2 {
        let busy = workload.members().filter(|member| member.busy_threads().next().is_some());
        let each = Vec::from_iter(busy.filter_map(|member| of_process(member, member.process.placement()?, 0, inputs)));
        if !each.is_empty() {
            return Some(each);
        }
    }
    let evidence = remote.into_evidence(&workload.name(), workload.process_ids(), inputs);
    Some(vec![evidence.about(workload.main().process.id.pid)])
}

/// A workload that runs on several nodes, with nearly all its pages on one of them.
pub fn one_sided_memory(inputs: &RuleInputs<'_>) -> RuleResult {
    let (figures, topology) = (inputs.figures, inputs.topology);
    let of_processes = inputs.large_busy_processes()?.filter_map(|subject| figures.workload_of(subject.process.id.pid));
    let large = of_processes.chain(inputs.large_busy_workloads());
    let remote = LazyCell::new(|| remote_memory(inputs).unwrap_or_default());
    let evaluate = |workload: WorkloadFigures<'_>| {
        workload.members().find_map(|member| member.process.placement())?;
        let pages = workload.memory()?.mapped();
        let local = workload.local_pct()?;
        let home = topology.near_nodes(&NodeSet::single(pages.home().filter(|&node| topology.has_cpus(node))?));
        let own_bytes = pages.sum(|_| true).own;
        let shares = workload.node_shares(Some(&pages));
        let home_pct = pages.sum(|node| home.contains(node)).own as f64 / own_bytes as f64 * 100.0;
        let is_reported =
            || remote.iter().filter_map(|it| figures.workload_of(it.pid?)).any(|it| it.key() == workload.key());
        // A policy is a choice, and ranks are placed one by one.
        let is_placed = pages.chosen_policy().is_some() || !workload.ranks().is_empty();
        if own_bytes < NOTABLE_BYTES || home_pct < ONE_SIDED_PCT || local.value > 55.0 || is_placed || is_reported() {
            return None;
        }
        let runs: NodeSet = shares.iter().filter(|share| share.runs_pct >= 1.0).map(|share| share.node).collect();
        let (runs_text, home_text) = (numbered("node", &runs), numbered("node", &home));
        let message = format!(
            "{} runs on {runs_text}, but {home_pct:.0}% of its own {} is on {home_text}. Its Local% is {}, and would be \
             {home_pct:.0} there.",
            workload.label(),
            size(own_bytes),
            local.with_decimals(0),
        );
        let sockets = topology.numbers_of(Level::Socket, &topology.online_of_nodes(&(&runs | &home)));
        let level = Severity::warn_if(sockets.len() > 1 && local.value < 40.0);
        let own_cpus: CpuSet = workload.busy_threads().map(|thread| thread.cpu).collect();
        let room = &(&topology.online_of_nodes(&home) & &(&inputs.idle | &own_cpus))
            & &usable_cpus(workload.busiest(), inputs);
        let evidence = if room.len() >= workload.busy_threads().count().max(1) {
            Evidence::needing(level, message, vec![PlacementGoal::NearMemory.for_processes(workload.process_ids())])
        } else {
            Evidence::new(level, message, format!("numactl --interleave={} COMMAND", &runs | &home))
        };
        Some(evidence.about(workload.main().process.id.pid))
    };
    Ok(BTreeMap::from_iter(large.map(|it| (it.key(), it))).into_values().filter_map(evaluate).collect())
}

pub fn numa_balancing(inputs: &RuleInputs<'_>) -> RuleResult {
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
