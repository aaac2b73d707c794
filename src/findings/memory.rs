//! Rules on memory pressure, memory population and huge pages.

use super::evidence::{Affected, Evidence, PlacementGoal, Remedy, RuleResult, Severity, SkipReason};
use super::hardware;
use super::inputs::{NO_FINDINGS, RuleInputs, at_most_one, combine_results, placement_of, required};
use super::remedy::usable_cpus;
use crate::ids::NodeSet;
use crate::sample::{CgroupOwner, LimitedCgroup, Manager, MemoryLimit, NodeMemory, Pressure, VmEvent, system_unit};
use crate::sysfs::cgroup_name::shell_path;
use crate::sysfs::setting::Setting;
use crate::text::{per_second, shell_word, size, size_flag};
use crate::topology::{Generation, Level, Topology};

const NOTABLE_PAGES_PER_SECOND: f64 = 1000.0;

fn free_pct(memory: &NodeMemory) -> Option<f64> {
    (memory.total_bytes > 0).then_some(memory.free_bytes? as f64 / memory.total_bytes as f64 * 100.0)
}

/// The kernel fills free memory with cache on purpose, and can reclaim it cheaply.
fn is_mostly_cache(memory: &NodeMemory) -> bool {
    memory.cache_bytes().unwrap_or(0) > memory.total_bytes / 2
}

fn nodes<'a>(inputs: &RuleInputs<'a>) -> Result<&'a [NodeMemory], SkipReason> {
    required(Some(&inputs.figures.sample.memory[..]).filter(|nodes| !nodes.is_empty()), "the nodes' meminfo")
}

pub fn node_pressure(inputs: &RuleInputs<'_>) -> RuleResult {
    let (direct, faults) = (inputs.rate(VmEvent::DirectScans)?, inputs.rate(VmEvent::MajorFaults)?);
    let scans = inputs.rate(VmEvent::KswapdScans)? + direct;
    let nodes = nodes(inputs)?;
    let spare_nodes: Vec<(&NodeMemory, f64)> =
        nodes.iter().filter_map(|node| Some((node, free_pct(node).filter(|&free| free >= 25.0)?))).collect();
    let evaluate = |full: &NodeMemory| {
        let free = free_pct(full).filter(|&free| free < 5.0 && !is_mostly_cache(full))?;
        let home = inputs.topology.node(full.node)?;
        let (spare, spare_pct) = spare_nodes
            .iter()
            .min_by_key(|(other, _)| (!inputs.topology.has_cpus(other.node), home.distances.get(&other.node)))?;
        let rates = inputs.figures.allocation_rates(full.node).unwrap_or_default();
        if rates.foreign < NOTABLE_PAGES_PER_SECOND && scans < NOTABLE_PAGES_PER_SECOND {
            return None;
        }
        let message = format!(
            "Node {} has {free:.1}% free memory, while node {} has {spare_pct:.0}%. {} allocations/s go to other \
             nodes, and reclaim scans {} pages/s ({} in direct reclaim).",
            full.node,
            spare.node,
            per_second(Some(rates.foreign)),
            per_second(Some(scans)),
            per_second(Some(direct)),
        );
        // A few major faults are normal on any host.
        let level = Severity::warn_if(direct > 0.0 || faults >= 10.0);
        let both = inputs.topology.online_of_nodes(&NodeSet::from_iter([full.node, spare.node]));
        let mut residents = inputs.figures.residents(full.node).into_iter().map(|(subject, _)| subject);
        let confined =
            residents.next().filter(|top| top.process.allowed().is_some_and(|cpus| cpus.is_subset(&home.cpus)));
        let confined = confined.filter(|top| !(&both & &usable_cpus(top, inputs)).is_subset(&home.cpus));
        Some(match confined {
            Some(top) => {
                Evidence::needing(level, message, vec![PlacementGoal::AlsoOn(both).for_processes([top.process.id])])
            }
            None => Evidence::new(level, message, format!("numactl --interleave={},{} COMMAND", full.node, spare.node)),
        })
    };
    Ok(nodes.iter().filter_map(evaluate).collect())
}

pub fn memory_stall(inputs: &RuleInputs<'_>) -> RuleResult {
    let (direct, stalls) = (inputs.rate(VmEvent::DirectScans)?, inputs.rate(VmEvent::Stalls)?);
    let Some(activity) = &inputs.figures.sample.system.activity else { return NO_FINDINGS };
    let mut findings = Vec::new();
    for cgroup in &activity.limited_cgroups {
        let Some(hits) = inputs.figures.limit_hit_rate(cgroup).filter(|&hits| hits > 0.0) else { continue };
        let Some(impact) = stall_impact(cgroup.pressure.or(activity.pressure), inputs)? else { continue };
        let hits = per_second(Some(hits));
        let limit = cgroup.limit.map(|limit| format!(" Its {} is {}.", limit_file(limit), size(limit.bytes)));
        let message = format!(
            "Cgroup {} hits its memory limit {hits} times/s, and {impact}.{}",
            cgroup.path,
            limit.unwrap_or_default()
        );
        let remedy = doubled_limit(cgroup).unwrap_or_else(|| limits_listing(cgroup).into());
        findings.push(Evidence::warn(message, remedy).affecting(Affected::Cgroup(cgroup.path.clone())));
    }
    if direct + stalls > 0.0 && !inputs.on_numa(node_pressure).is_ok_and(|covered| !covered.is_empty()) {
        findings.extend(stall_impact(activity.pressure, inputs)?.map(|impact| {
            let message = format!("Direct reclaim scans {} pages/s, and {impact}.", per_second(Some(direct)));
            Evidence::warn(message, "ps -eo pid,rss,cgroup,comm --sort=-rss | head")
        }));
    }
    if findings.is_empty() && activity.is_search_incomplete {
        return Err("there are too many cgroups to search them all".into());
    }
    Ok(findings)
}

fn limit_file(limit: MemoryLimit) -> &'static str {
    if limit.is_high { "memory.high" } else { "memory.max" }
}

/// None where a manager other than systemd has set the limit.
fn doubled_limit(cgroup: &LimitedCgroup) -> Option<Remedy> {
    let limit = cgroup.limit?;
    let manager = CgroupOwner::of(&cgroup.path).map(|owner| owner.manager);
    let doubled = size_flag(limit.bytes.saturating_mul(2));
    let command = match (system_unit(&cgroup.path), manager) {
        _ if cgroup.path.contains("kubepods") => return None,
        (Some(unit), None | Some(Manager::Systemd)) => {
            let property = if limit.is_high { "MemoryHigh" } else { "MemoryMax" };
            format!("systemctl set-property -- {} {property}={doubled}", shell_word(unit))
        }
        (None, Some(Manager::None)) => {
            format!("echo {doubled} > {}/{}", shell_path(&format!("/sys/fs/cgroup{}", cgroup.path)), limit_file(limit))
        }
        _ => return None,
    };
    Some(Remedy { costs: vec!["it raises a memory limit that someone has set".to_owned()], ..command.into() })
}

fn limits_listing(cgroup: &LimitedCgroup) -> String {
    let (mount, files) = if cgroup.is_v1 {
        ("/sys/fs/cgroup/memory", "{usage,limit}_in_bytes")
    } else {
        ("/sys/fs/cgroup", "{current,high,max}")
    };
    format!("grep . {}/memory.{files}", shell_path(&format!("{mount}{}", cgroup.path)))
}

/// Describes how reclaim slows tasks down, if it does.
fn stall_impact(pressure: Option<Pressure>, inputs: &RuleInputs<'_>) -> Result<Option<String>, SkipReason> {
    Ok(match pressure {
        Some(pressure) => (pressure.some >= 1000)
            .then(|| format!("tasks stall on memory {:.0}% of the time", f64::from(pressure.some) / 100.0)),
        None => Some(inputs.rate(VmEvent::MajorFaults)?)
            .filter(|&faults| faults >= 100.0)
            .map(|faults| format!("there are {} major faults/s", per_second(Some(faults)))),
    })
}

pub fn zone_reclaim(inputs: &RuleInputs<'_>) -> RuleResult {
    let mode = required(inputs.tuning()?.zone_reclaim_mode, "/proc/sys/vm/zone_reclaim_mode")?;
    let scans = inputs.rate(VmEvent::DirectScans).ok().filter(|&scans| scans > 0.0);
    at_most_one((mode != 0).then(|| {
        let impact = scans.map(|scans| format!(", and direct reclaim scans {} pages/s", per_second(Some(scans))));
        let message = format!("vm.zone_reclaim_mode is {mode}{}.", impact.unwrap_or_default());
        Evidence::new(Severity::warn_if(scans.is_some()), message, inputs.set(Setting::ZoneReclaim, 0))
    }))
}

pub fn uneven_memory(inputs: &RuleInputs<'_>) -> RuleResult {
    let topology = inputs.topology;
    let note = |message| Evidence::note(message, "dmidecode --type 17 | grep -E 'Size|Locator'");
    if let Some(message) = hardware::empty_channels(inputs) {
        return Ok(vec![note(message)]);
    }
    let per_socket = Generation::channels_per_socket(topology.processor());
    if !inputs.has_one_node()? {
        let sizes = comparable_sizes(nodes(inputs)?, per_socket, topology);
        let ends = sizes.iter().min().zip(sizes.iter().max());
        if let Some(((least, smallest), (most, largest))) =
            ends.filter(|((least, _), (most, _))| most - least > most / 10)
        {
            let least = if *least == 0 { "no memory".to_owned() } else { size(*least) };
            return Ok(vec![note(format!("Node {smallest} has {least}, but node {largest} has {}.", size(*most)))]);
        }
    }
    let of_machine = |each: Option<usize>| Some(each? * topology.count(Level::Socket));
    let channels = of_machine(per_socket).zip(of_machine(Generation::wired_channels(topology.processor())));
    let counts = inputs.tuning()?.filled_channels.zip(channels);
    at_most_one(counts.filter(|&(filled, (needed, _))| (filled as usize) < needed).map(|(filled, (needed, all))| {
        note(format!("Only {filled} of {all} memory channels have a DIMM{}.", hardware::need_of_model(needed, all)))
    }))
}

/// The memory sizes that should be equal, each with its nodes. These are per node, or per socket if the channel count
/// is unknown or not a multiple of the node count (Siena has six channels for four nodes).
fn comparable_sizes(memory: &[NodeMemory], channels: Option<usize>, topology: &Topology) -> Vec<(u64, NodeSet)> {
    let mut groups = Vec::new();
    for socket in topology.parts(Level::Socket) {
        let nodes = topology.nodes_of(topology.cpus_of(socket));
        if channels.is_some_and(|channels| channels.is_multiple_of(nodes.len())) {
            groups.extend(nodes.iter().map(NodeSet::single));
        } else if !nodes.is_empty() {
            groups.push(nodes);
        }
    }
    let bytes_of = |node| match memory.iter().find(|memory| memory.node == node) {
        Some(memory) => Some(memory.total_bytes),
        None => topology.node(node).filter(|node| !node.has_memory).map(|_| 0),
    };
    let total = |nodes: &NodeSet| nodes.iter().try_fold(0, |sum: u64, node| sum.checked_add(bytes_of(node)?));
    groups.into_iter().filter_map(|nodes| Some((total(&nodes)?, nodes))).collect()
}

pub fn thp_off(inputs: &RuleInputs<'_>) -> RuleResult {
    if &**required(inputs.tuning()?.thp.as_ref(), "/sys/kernel/mm/transparent_hugepage/enabled")? != "never"
        || inputs.guests()?.iter().any(|guest| guest.has_huge_pages() == Some(true))
    {
        return NO_FINDINGS;
    }
    let large = inputs.large_busy_processes()?.filter(|subject| subject.process.resident_bytes >= 1 << 30);
    let mut findings = combine_results(large.map(|subject| {
        let pages = placement_of(subject)?.sum(|_| true);
        let anonymous = pages.own.saturating_sub(pages.shared.max(pages.huge));
        Ok((anonymous >= 1 << 30).then(|| {
            let message =
                format!("THP is off, and {} uses {} of small pages.", subject.process.label(), size(anonymous));
            Evidence::note(message, inputs.set(Setting::Thp, "always")).about(subject.process.id.pid)
        }))
    }))?;
    findings.truncate(1);
    Ok(findings)
}

/// mprotect and madvise split only the mapping of a huge page. khugepaged rebuilds under one a second, so nearly
/// all new ones come from faults.
pub fn thp_churn(inputs: &RuleInputs<'_>) -> RuleResult {
    let splits =
        inputs.rate(VmEvent::ThpSplits)?.max(inputs.figures.event_rate(VmEvent::ThpMappingSplits).unwrap_or(0.0));
    let made = inputs.rate(VmEvent::ThpFaults)? + inputs.rate(VmEvent::ThpCollapses)?;
    if splits.min(made) < 100.0 {
        return NO_FINDINGS;
    }
    let stricter = if inputs.tuning()?.thp.as_deref() == Some("always") { "madvise" } else { "never" };
    let [splits, made] = [splits, made].map(|rate| per_second(Some(rate)));
    let message = format!("{made} huge pages/s are allocated, and {splits}/s are split.");
    Ok(vec![Evidence::note(message, inputs.set(Setting::Thp, stricter))])
}
