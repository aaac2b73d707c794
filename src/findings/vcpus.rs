//! Rules on how guests' vCPUs are pinned.

use std::collections::{BTreeMap, BTreeSet};

use super::evidence::{Evidence, RuleResult, numbered};
use super::inputs::{NO_FINDINGS, RuleInputs};
use super::remedy::{plan_command, repin};
use crate::ids::{CpuId, CpuSet, Tid};
use crate::model::{GuestFigures, pinned_core};
use crate::sample::Thread;
use crate::text::count;
use crate::topology::{Level, Part};

pub fn vcpu_unpinned(inputs: &RuleInputs<'_>) -> RuleResult {
    let topology = inputs.topology;
    let is_overcommitted =
        inputs.guests()?.iter().map(|guest| guest.vcpus.len()).sum::<usize>() > topology.online().len();
    let has_one_node = topology.nodes_of(topology.online()).len() <= 1;
    let span = |mask: &CpuSet| match has_one_node {
        true if is_overcommitted => 1,
        true => topology.numbers_of(Level::Ccx, mask).len(),
        false => topology.nodes_of(mask).len(),
    };
    inputs.each_guest(|guest| {
        inputs.require_rates()?;
        let masks: Vec<&CpuSet> = guest.busy_vcpus().filter_map(|(_, vcpu)| vcpu.allowed.as_ref()).collect();
        let unpinned: BTreeSet<&CpuSet> =
            BTreeSet::from_iter(masks.iter().copied()).into_iter().filter(|mask| span(mask) > 1).collect();
        Ok(unpinned.iter().map(|mask| span(mask)).max().map(|widest| {
            let vcpus = count(masks.iter().filter(|mask| unpinned.contains(*mask)).count(), "busy vCPU");
            let parts = count(widest, if has_one_node { "L3" } else { "node" });
            let message = format!("Guest {} has {vcpus} that can move across {parts}.", guest.name());
            Evidence::note(message, plan_command(guest))
        }))
    })
}

/// A guest's pinned vCPUs, by core.
fn by_core<'a>(guest: &GuestFigures<'a>, inputs: &RuleInputs<'_>) -> BTreeMap<Part, Vec<(u32, &'a Thread)>> {
    let mut cores: BTreeMap<Part, Vec<_>> = BTreeMap::new();
    for (core, &vcpu) in guest.vcpus.iter().filter_map(|vcpu| Some((pinned_core(vcpu.1, inputs.topology)?, vcpu))) {
        cores.entry(core).or_default().push(vcpu);
    }
    cores
}

/// Assigns each group of vCPUs to a free core on its current node. Empty if there are too few free cores.
fn onto_free_cores(
    groups: &[Vec<(u32, &Thread)>],
    taken: &mut CpuSet,
    inputs: &RuleInputs<'_>,
) -> Vec<(u32, Tid, CpuId)> {
    let topology = inputs.topology;
    let mut pins = Vec::new();
    for group in groups {
        let here = group.first().and_then(|(_, vcpu)| vcpu.allowed.as_ref()?.first()).unwrap_or_default();
        let is_near = |cpus: &CpuSet| cpus.first().is_some_and(|cpu| topology.node_of(cpu) == topology.node_of(here));
        let l3 = topology.widened_to(Level::Ccx, &CpuSet::single(here));
        let free =
            topology.parts(Level::Core).map(|core| topology.online_in(core)).filter(|cpus| !cpus.intersects(taken));
        let Some(cpus) = free.filter(is_near).min_by_key(|cpus| (!cpus.is_subset(&inputs.idle), !cpus.is_subset(&l3)))
        else {
            return Vec::new();
        };
        let threads: Vec<CpuId> = cpus.iter().collect();
        pins.extend(group.iter().zip(threads.iter().cycle()).map(|(&(number, vcpu), &cpu)| (number, vcpu.tid, cpu)));
        *taken = &*taken | &cpus;
    }
    pins
}

fn taken_by_guests(inputs: &RuleInputs<'_>, guests: &[GuestFigures<'_>]) -> CpuSet {
    inputs.topology.widened_to(Level::Core, &CpuSet::union_of(guests.iter().map(|guest| &guest.confined_to)))
}

pub fn vm_shared_core(inputs: &RuleInputs<'_>) -> RuleResult {
    let guests = inputs.guests()?;
    if guests.len() < 2 {
        return NO_FINDINGS;
    }
    let mut by_age: Vec<&GuestFigures<'_>> = guests.iter().collect();
    by_age.sort_by_key(|guest| (guest.subject.process.id.started, guest.pid()));
    let mut owners = BTreeMap::<Part, &str>::new();
    let mut taken = taken_by_guests(inputs, guests);
    let mut findings = Vec::new();
    // The remedy moves the guest that started later.
    for guest in by_age {
        let (shared, own): (BTreeMap<_, _>, BTreeMap<_, _>) =
            by_core(guest, inputs).into_iter().partition(|(core, _)| owners.contains_key(core));
        if !shared.is_empty() {
            let others: BTreeSet<&str> = shared.keys().map(|core| owners[core]).collect();
            let cores = numbered("core", &shared.keys().map(|core| core.number()).collect());
            let message = match &Vec::from_iter(others)[..] {
                [other] => format!("Guests {} and {other} are both pinned to {cores}.", guest.name()),
                others => format!("Guest {} shares {cores} with guests {}.", guest.name(), others.join(", ")),
            };
            let groups: Vec<_> = shared.into_values().collect();
            let remedy = repin(guest, &onto_free_cores(&groups, &mut taken, inputs), inputs);
            findings.push(Evidence::warn(message, remedy).about(guest.pid()));
        }
        owners.extend(own.into_keys().map(|core| (core, guest.name())));
    }
    // With no finding, the rule is still skipped if the vCPU threads of some guest are unknown.
    if findings.is_empty() { inputs.each_guest(|_| Ok(None)) } else { Ok(findings) }
}

pub fn vm_sibling_mismatch(inputs: &RuleInputs<'_>) -> RuleResult {
    let topology = inputs.topology;
    inputs.each_guest(|guest| {
        if guest.shape.threads_per_core != Some(2) {
            return Ok(None);
        }
        let is_apart = |[(even, first), (odd, second)]: &&[(u32, &Thread); 2]| {
            let cores = pinned_core(first, topology).zip(pinned_core(second, topology));
            let is_one_cpu =
                first.allowed == second.allowed && first.allowed.as_ref().is_some_and(|mask| mask.len() == 1);
            even / 2 == odd / 2 && cores.is_some_and(|(one, other)| one != other || is_one_cpu)
        };
        let pairs = guest.vcpus.as_chunks::<2>().0;
        let apart: Vec<_> = pairs.iter().filter(is_apart).collect();
        Ok(apart.first().map(|[(even, first), (odd, second)]| {
            let [one, other] = [first, second].map(|vcpu| vcpu.allowed.clone().unwrap_or_default());
            let message = format!(
                "Guest {} sees vCPUs {even} and {odd} as SMT siblings, but they are pinned to CPUs {one} and {other}. \
                 This affects {} of its {}.",
                guest.name(),
                apart.len(),
                count(pairs.len(), "core"),
            );
            Evidence::warn(message, repin(guest, &in_sibling_order(guest, inputs), inputs))
        }))
    })
}

/// Reassigns the guest's CPUs so that each vCPU pair gets one core. Empty unless those CPUs form whole cores.
fn in_sibling_order(guest: &GuestFigures<'_>, inputs: &RuleInputs<'_>) -> Vec<(u32, Tid, CpuId)> {
    let cores: Vec<&CpuSet> = by_core(guest, inputs).keys().map(|&core| inputs.topology.cpus_of(core)).collect();
    if cores.len() * 2 != guest.vcpus.len() || cores.iter().any(|cpus| cpus.len() != 2) {
        return Vec::new();
    }
    let assigned = guest.vcpus.iter().zip(cores.iter().flat_map(|cpus| cpus.iter()));
    let moved = assigned.filter(|((_, vcpu), cpu)| vcpu.allowed != Some(CpuSet::single(*cpu)));
    moved.map(|(&(number, vcpu), cpu)| (number, vcpu.tid, cpu)).collect()
}

pub fn vm_shared_l3(inputs: &RuleInputs<'_>) -> RuleResult {
    let topology = inputs.topology;
    let guests = inputs.guests()?;
    if !(2..=topology.count(Level::Ccx)).contains(&guests.len()) {
        return NO_FINDINGS;
    }
    inputs.require_cpu_load()?;
    let mut sharers: BTreeMap<u32, Vec<&GuestFigures<'_>>> = BTreeMap::new();
    for guest in guests {
        let pinned: CpuSet =
            guest.busy_vcpus().map(|(_, vcpu)| vcpu.cpu).filter(|&cpu| guest.confined_to.contains(cpu)).collect();
        topology.numbers_of(Level::Ccx, &pinned).iter().for_each(|l3| sharers.entry(l3).or_default().push(guest));
    }
    let taken = taken_by_guests(inputs, guests);
    let is_free = |cpus: &CpuSet| !cpus.is_empty() && cpus.is_subset(&inputs.idle) && !cpus.intersects(&taken);
    let free: Vec<Part> = topology.parts(Level::Ccx).filter(|&l3| is_free(&topology.online_in(l3))).collect();
    let evaluate = |(&l3, sharers): (&u32, &Vec<&GuestFigures<'_>>)| {
        let (shared, [_, .., last]) = (Level::Ccx.part(l3), &sharers[..]) else { return None };
        let nodes = |l3| topology.nodes_of(topology.cpus_of(l3));
        let idle = free.iter().find(|&&other| nodes(other) == nodes(shared))?;
        let names: Vec<&str> = sharers.iter().map(|guest| guest.name()).collect();
        let message = format!("Busy guests {} share the L3 of {shared}, while {idle} is idle.", names.join(", "));
        Some(Evidence::note(message, plan_command(last)).about(last.pid()))
    };
    let mut findings: Vec<Evidence> = sharers.iter().filter_map(evaluate).collect();
    findings.dedup_by_key(|evidence| evidence.pid);
    if findings.is_empty() { inputs.each_guest(|_| Ok(None)) } else { Ok(findings) }
}
