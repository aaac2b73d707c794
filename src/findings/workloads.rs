//! Rules on CPU quotas, and on how workloads and ranks share L3s.

use std::collections::{BTreeMap, BTreeSet};

use super::evidence::{Affected, Evidence, PlacementGoal, Remedy, RuleResult, Severity};
use super::inputs::{NO_FINDINGS, RuleInputs};
use super::remedy::usable_cpus;
use crate::change::{Change, SettingScope, manager};
use crate::ids::{CpuSet, IdSet, Pid};
use crate::model::{ProcessFigures, WorkloadFigures, workload_summary};
use crate::sample::{CgroupOwner, CpuQuota, Workload, WorkloadKind, system_unit};
use crate::sysfs::setting::Setting;
use crate::text::count;
use crate::topology::Level;

const THROTTLED_PCT: f64 = 25.0;
/// The throttled periods must also cover this share of the time, which a mostly idle cgroup's do not.
const THROTTLED_SHARE_OF_TIME: f64 = 0.1;

pub fn cgroup_throttled(inputs: &RuleInputs<'_>) -> RuleResult {
    let figures = inputs.figures;
    let evaluate = |quota: &CpuQuota| {
        let throttling = figures.throttling(quota).filter(|throttling| throttling.pct() >= THROTTLED_PCT)?;
        if throttling.throttled as f64 * quota.period_us as f64 / 1e6 < THROTTLED_SHARE_OF_TIME * figures.seconds {
            return None;
        }
        let workloads = quota.pids.iter().filter_map(|&pid| figures.workload_of(pid));
        let workload = workloads.max_by(|a, b| a.cpu_pct().unwrap_or(0.0).total_cmp(&b.cpu_pct().unwrap_or(0.0)))?;
        let whose = if workload.definition().is_some_and(|definition| quota.path.starts_with(&*definition.key)) {
            "its quota".to_owned()
        } else {
            format!("the quota of {}", quota.path)
        };
        let cpus = raised_cpus(workload, quota, inputs);
        let caveat = workload.definition().and_then(|definition| manager::quota_caveat(definition, quota, cpus));
        let message = format!(
            "{} was throttled in {} of {} periods, by {whose} of {:.0}% of a CPU.{}",
            workload.label(),
            throttling.throttled,
            throttling.periods,
            quota.cpus() * 100.0,
            caveat.map(|caveat| format!(" {caveat}")).unwrap_or_default(),
        );
        let evidence = Evidence::warn(message, raised_quotas(workload, quota, cpus, inputs));
        let evidence = evidence.affecting(Affected::Processes(quota.pids.clone()));
        Some((workload.key(), evidence.about(workload.main().process.id.pid)))
    };
    // A container and its pod may both be throttled. The innermost comes last, and its remedy covers those above it.
    let findings = BTreeMap::from_iter(inputs.workloads()?.quotas.iter().filter_map(|quota| evaluate(quota)));
    Ok(findings.into_values().collect())
}

/// A CPU for each active thread and one to spare, and at least twice the quota.
fn raised_cpus(workload: WorkloadFigures<'_>, quota: &CpuQuota, inputs: &RuleInputs<'_>) -> u64 {
    let members = workload.members().filter(|member| quota.pids.binary_search(&member.process.id.pid).is_ok());
    let threads: usize = members.map(|member| member.active_threads().count()).sum();
    (threads as u64 + 1).max((2.0 * quota.cpus()).ceil() as u64).clamp(1, inputs.topology.online().len().max(1) as u64)
}

/// Lower quotas above it are raised first, as cgroup v1 requires.
fn raised_quotas(workload: WorkloadFigures<'_>, quota: &CpuQuota, cpus: u64, inputs: &RuleInputs<'_>) -> Remedy {
    let command_for = |quota: &CpuQuota| manager::quota_command(workload.definition()?, quota, cpus);
    let raise =
        |quota| command_for(quota).map_or_else(|| inputs.remedy([raised_quota(quota, cpus)]), Remedy::of_manager);
    let is_above = |other: &CpuQuota| quota.path.strip_prefix(&*other.path).is_some_and(|rest| rest.starts_with('/'));
    let row = workload.definition().and_then(|definition| definition.manager.row());
    let raises_outer = row.is_some_and(|row| row.raises_outer_quotas) && command_for(quota).is_some();
    let is_left_to_us = |other: &CpuQuota| !raises_outer || command_for(other).is_none();
    let above = workload.quotas().into_iter().filter(|other| is_above(other) && other.cpus() < cpus as f64);
    let quotas = above.filter(|other| is_left_to_us(other)).chain([quota]);
    quotas.fold(Remedy::default(), |remedy, quota| remedy.and(&raise(quota)))
}

fn raised_quota(quota: &CpuQuota, cpus: u64) -> Change {
    let CpuQuota { path, is_v1, period_us, .. } = quota;
    let quota_us = cpus.saturating_mul(*period_us);
    let is_systemds = CgroupOwner::of(path)
        .map_or(!path.contains("kubepods"), |owner| Workload::from(&owner).system_unit().is_some());
    let is_system_unit = is_systemds && system_unit(path).is_some();
    let scope = |mount| SettingScope::Cgroup(format!("{mount}{path}"));
    match (is_system_unit, is_v1) {
        (true, _) => Change::UnitProperty { cgroup: path.to_string(), assignment: format!("CPUQuota={}%", cpus * 100) },
        (_, true) => Change::setting(Setting::CfsQuota, scope("sys/fs/cgroup/cpu"), quota_us),
        _ => Change::setting(Setting::CpuMax, scope("sys/fs/cgroup"), format!("{quota_us} {period_us}")),
    }
}

pub fn rank_overlap(inputs: &RuleInputs<'_>) -> RuleResult {
    inputs.workloads()?;
    let topology = inputs.topology;
    let jobs =
        Vec::from_iter(inputs.figures.workloads().map(|job| (job, job.ranks())).filter(|(_, ranks)| ranks.len() > 1));
    if !jobs.is_empty() {
        inputs.require_cpu_load()?;
    }
    let evaluate = |(job, ranks): &(WorkloadFigures<'_>, Vec<(u32, &ProcessFigures)>)| {
        let masks =
            Vec::from_iter(ranks.iter().filter_map(|(rank, subject)| Some((*rank, subject.process.allowed()?))));
        let mut by_l3: BTreeMap<u32, Vec<&(u32, CpuSet)>> = BTreeMap::new();
        for rank in &masks {
            let l3s = topology.numbers_of(Level::Ccx, &rank.1);
            if let Some(l3) = l3s.first()
                && l3s.len() == 1
            {
                by_l3.entry(l3).or_default().push(rank);
            }
        }
        let overlap = |ranks: &[&(u32, CpuSet)]| {
            ranks.iter().map(|(_, mask)| mask.len()).sum::<usize>()
                > CpuSet::union_of(ranks.iter().map(|(_, mask)| mask)).len()
        };
        // Ranks on cores of their own still share the cache and its link to memory, but may gain from being close.
        let level = Severity::warn_if(by_l3.values().any(|ranks| overlap(ranks)));
        by_l3
            .retain(|_, ranks| if level == Severity::Warn { overlap(ranks) } else { ranks.len() > 1 && job.is_busy() });
        let (&l3, sharers) = by_l3.first_key_value()?;
        let bound = CpuSet::union_of(masks.iter().map(|(_, mask)| mask));
        let idle = inputs.idle_l3s(&inputs.idle, &usable_cpus(job.busiest(), inputs));
        let empty = idle.iter().filter(|l3| !l3.intersects(&bound)).count();
        let others = Some(by_l3.len() - 1)
            .filter(|&more| more > 0)
            .map(|more| format!(", as do ranks on {}", count(more, "more L3")));
        let message = format!(
            "Ranks {} of {} share the L3 of {}{}, with {} empty.",
            IdSet::<u32>::from_iter(sharers.iter().map(|(rank, _)| *rank)),
            job.name(),
            Level::Ccx.part(l3),
            others.unwrap_or_default(),
            count(empty, "other L3"),
        );
        let needs = vec![PlacementGoal::L3PerRank.for_processes(job.process_ids())];
        (empty > 0).then(|| Evidence::needing(level, message, needs))
    };
    Ok(jobs.iter().filter_map(evaluate).collect())
}

/// A busy workload that may use at most half of the machine.
struct ConfinedWorkload<'a> {
    workload: WorkloadFigures<'a>,
    mask: CpuSet,
    threads: usize,
}

pub fn shared_l3(inputs: &RuleInputs<'_>) -> RuleResult {
    inputs.workloads()?;
    let (figures, topology) = (inputs.figures, inputs.topology);
    if topology.count(Level::Ccx) < 2 {
        return NO_FINDINGS;
    }
    let mut by_l3: BTreeMap<u32, Vec<ConfinedWorkload<'_>>> = BTreeMap::new();
    for workload in figures.workloads().filter(|workload| workload.kind() != WorkloadKind::Kernel) {
        let mask = CpuSet::union_of(workload.busy_threads().filter_map(|thread| thread.allowed.as_ref()));
        if !mask.is_empty() && mask.len() * 2 <= topology.online().len() {
            let cpus: CpuSet = workload.busy_threads().map(|thread| thread.cpu).collect();
            let threads = workload.busy_threads().count();
            for l3 in topology.numbers_of(Level::Ccx, &cpus).iter() {
                by_l3.entry(l3).or_default().push(ConfinedWorkload { workload, mask: mask.clone(), threads });
            }
        }
    }
    // A process and the workers that it has forked share data, and so may well share an L3.
    let family = |it: &ConfinedWorkload<'_>| -> Pid {
        let process = &it.workload.main().process;
        let is_lone_process = it.workload.definition().is_none();
        let parent = figures.sample.process(process.parent).filter(|parent| parent.name == process.name);
        if is_lone_process && let Some(parent) = parent { parent.id.pid } else { process.id.pid }
    };
    by_l3.retain(|_, sharers| BTreeSet::from_iter(sharers.iter().map(family)).len() > 1);
    // `balance` has pooled these by their peaks, for which an L3 that is idle now may be meant.
    by_l3.retain(|_, sharers| sharers.iter().any(|it| it.workload.balanced().is_none()));
    if !by_l3.is_empty() {
        inputs.require_cpu_load()?;
    }
    let idle = inputs.idle_l3s(&inputs.idle, topology.online());
    let (mut spare, mut movers, mut findings) = (idle.len(), BTreeSet::new(), Vec::new());
    for (l3, mut sharers) in by_l3 {
        let shared = Level::Ccx.part(l3);
        sharers.retain(|it| !movers.contains(it.workload.key()));
        // The first stays. A guest is planned anew and not pinned, which vm-shared-l3 covers.
        let must_stay = |it: &ConfinedWorkload<'_>| {
            it.workload.kind() == WorkloadKind::Guest
                || it.workload.ranks().len() > 1 && topology.numbers_of(Level::Ccx, &it.mask).len() > 1
        };
        sharers.sort_by_key(|it| (!must_stay(it), std::cmp::Reverse(it.threads), it.workload.main().process.id));
        let mut needs = Vec::new();
        // The scheduler can move a workload by itself if it may use an idle L3.
        for it in sharers.iter().skip(1).filter(|it| !must_stay(it) && !idle.iter().any(|l3| l3.intersects(&it.mask))) {
            if let Some(left) = spare.checked_sub(it.threads.div_ceil(topology.online_in(shared).len().max(1))) {
                spare = left;
                movers.insert(it.workload.key());
                let busy = it.workload.members().filter(|member| member.busy_threads().next().is_some());
                needs.push(PlacementGoal::OwnL3.for_processes(busy.map(|member| member.process.id)));
            }
        }
        if !needs.is_empty() {
            let names = Vec::from_iter(sharers.iter().take(3).map(|it| it.workload.label())).join(", ");
            let more = if sharers.len() > 3 { format!(" and {} more", sharers.len() - 3) } else { String::new() };
            let idle = workload_summary::parts(Level::Ccx, &CpuSet::union_of(&idle), topology);
            let message = format!("Busy workloads {names}{more} share the L3 of {shared}, with {idle} idle.");
            findings.push(Evidence::needing(Severity::Note, message, needs).on_cpus(topology.cpus_of(shared)));
        }
    }
    Ok(findings)
}
