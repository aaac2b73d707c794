//! The short phrases that screens and reports share.

use std::cmp::Reverse;

use super::figures::Figures;
use super::guest::GuestFigures;
use super::process::ProcessFigures;
use super::usage::Usage;
use super::workload_summary::{marked_size, whole_percent};
use crate::ids::{NodeId, NodeSet};
use crate::sample::{HostLoad, LimitCause, NodeMemory, Process, VmEvent};
use crate::text::{ABSENT, count, or_absent, per_second, shorten, size};
use crate::topology::{Level, Node, Part, Topology};

/// `2× EPYC 9755`.
pub fn processors(topology: &Topology) -> Option<String> {
    let name = topology.processor().short_name()?;
    Some(match topology.count(Level::Socket) {
        0 | 1 => name,
        sockets => format!("{sockets}× {name}"),
    })
}

/// `512 CPUs`, or `510 of 512 CPUs` while some are offline.
pub fn cpu_count(topology: &Topology) -> String {
    let (online, present) = (topology.online().len(), topology.inventory().present.len());
    if online == present { count(online, "CPU") } else { format!("{online} of {present} CPUs") }
}

/// `41 d`, `7 h` or `12 min`.
pub fn uptime(load: HostLoad) -> String {
    match load.uptime_seconds / 60 {
        minutes @ ..120 => format!("{minutes} min"),
        minutes @ ..2880 => format!("{} h", minutes / 60),
        minutes => format!("{} d", minutes / 1440),
    }
}

/// The bytes in use without the file cache, and all bytes. Shared memory counts as in use, as it cannot be dropped.
pub fn memory_in_use(figures: &Figures) -> Option<(u64, u64)> {
    let add = |(used, total): (u64, u64), node: &NodeMemory| {
        let cache = node.cache_bytes()?;
        Some((used.saturating_add(node.used_bytes()?.saturating_sub(cache)), total.saturating_add(node.total_bytes)))
    };
    figures.sample.memory.iter().try_fold((0, 0), add).filter(|&(_, total)| total > 0)
}

pub fn smt(topology: &Topology) -> Option<String> {
    topology.threads_per_core().map(smt_of)
}

pub fn smt_of(threads_per_core: usize) -> String {
    match threads_per_core {
        0 | 1 => "off".to_owned(),
        threads => format!("on, {threads} threads per core"),
    }
}

pub fn allowed(process: &Process, topology: &Topology) -> String {
    or_absent(process.allowed().map(|cpus| topology.describe(&cpus)))
}

pub fn local(figures: &ProcessFigures, topology: &Topology) -> String {
    whole_percent(figures.local_pct(topology))
}

/// `12 to 1-3, 32 to 4-7`. Unlike a matrix, this fits a line however many nodes there are.
pub fn distances(node: &Node) -> String {
    let others = || node.distances.iter().filter(|&(&other, _)| other != node.id);
    let values: std::collections::BTreeSet<u32> = others().map(|(_, &distance)| distance).collect();
    let at = |value: u32| {
        let nodes: NodeSet = others().filter(|&(_, &distance)| distance == value).map(|(&other, _)| other).collect();
        format!("{value} to {nodes}")
    };
    values.into_iter().map(at).collect::<Vec<_>>().join(", ")
}

/// Where a node without memory allocates from.
pub fn borrowed_memory(topology: &Topology, node: NodeId) -> Option<String> {
    match topology.memory_node_for(node) {
        Some(nearest) if nearest == node => None,
        Some(nearest) => Some(format!("no memory; the nearest is on node {nearest}")),
        None => Some("no memory".to_owned()),
    }
}

/// The sensors of a socket's CCDs that could not be told apart: `Tccd1 55, Tccd3 61`.
pub fn unassigned_sensors(figures: &Figures, socket: Part) -> Option<String> {
    let own = figures.unassigned_sensors.iter().filter(|(owner, ..)| *owner == socket);
    let sensors: Vec<_> = own.map(|(_, label, celsius)| format!("{label} {celsius:.0}")).collect();
    (!sensors.is_empty()).then(|| sensors.join(", "))
}

/// `1: 27.6 GiB, 0: 12.4 GiB`: the largest first, and without the nodes that hold under 1%.
pub fn pages_by_node(figures: &ProcessFigures) -> Option<String> {
    let placement = figures.process.placement()?;
    let all = placement.sum(|_| true).total();
    let mut notable = Vec::from_iter(placement.nodes.iter().filter(|(_, pages)| pages.total() >= all / 100));
    notable.sort_by_key(|(_, pages)| Reverse(pages.total()));
    let described = notable.iter().map(|(node, pages)| format!("{node}: {}", pages_size(figures, pages.total())));
    Some(Vec::from_iter(described).join(", "))
}

/// Bytes of a process's placement: marked if that is an estimate, and blank if there is none.
pub fn pages_size(figures: &ProcessFigures, bytes: u64) -> String {
    figures.process.placement().map(|placement| marked_size(bytes, placement.is_sampled)).unwrap_or_default()
}

/// A notice if the budget for reading threads delays the figures of a busy process.
pub fn delayed_threads(figures: &Figures) -> Option<String> {
    const NOTABLE_PCT: f64 = 10.0;
    figures.processes.iter().find_map(|subject| {
        let process = &subject.process;
        let label = || format!("{} {}", shorten(&process.name, 15), process.id.pid);
        if let Some(since_ns) = process.stale_threads().min() {
            let seconds = figures.sample.scanned_ns.saturating_sub(since_ns).div_ceil(1_000_000_000);
            return Some(format!("To save CPU time, thread figures of {} are up to {seconds} s old", label()));
        }
        let is_unread = process.detail.is_none() && process.thread_count > 1 && subject.cpu_pct() >= Some(NOTABLE_PCT);
        is_unread.then(|| format!("To save CPU time, the threads of {} have not been read", label()))
    })
}

/// What the memory manager does machine-wide: topics, each with its labelled figures.
pub fn memory_activity(figures: &Figures) -> [(&'static str, Vec<(&'static str, String)>); 4] {
    let activity = figures.sample.system.activity.as_deref();
    let rate = |label, event| (label, or_absent(figures.event_rate(event).map(|rate| per_second(Some(rate)) + "/s")));
    let pressure = activity.and_then(|activity| activity.pressure);
    let stall =
        |hundredths: Option<u32>| or_absent(hundredths.map(|share| format!("{:.1}%", f64::from(share) / 100.0)));
    let thp = or_absent(activity.and_then(|activity| activity.thp_bytes).map(size));
    let reclaim = vec![
        rate("kswapd scans", VmEvent::KswapdScans),
        rate("direct scans", VmEvent::DirectScans),
        rate("stalls", VmEvent::Stalls),
        rate("swap-outs", VmEvent::SwapOuts),
    ];
    let balancing = vec![
        rate("faults", VmEvent::HintFaults),
        rate("local", VmEvent::LocalHintFaults),
        rate("pages migrated", VmEvent::Migrations),
    ];
    let huge = vec![
        ("in use", thp),
        rate("faults", VmEvent::ThpFaults),
        rate("collapses", VmEvent::ThpCollapses),
        rate("splits", VmEvent::ThpSplits),
    ];
    let stalls = vec![
        ("some", stall(pressure.map(|pressure| pressure.some))),
        ("full", stall(pressure.map(|pressure| pressure.full))),
        rate("major faults", VmEvent::MajorFaults),
    ];
    [("Reclaim", reclaim), ("Balancing", balancing), ("THP", huge), ("Pressure", stalls)]
}

/// Absent where QEMU does not name its threads.
pub fn vcpu_count(guest: &GuestFigures<'_>) -> String {
    if guest.vcpus.is_empty() { ABSENT.to_owned() } else { guest.vcpus.len().to_string() }
}

/// The smallest part that a guest shares with others: `core 8-9 with web`, or `L3 2 with db, web`.
pub fn sharing(guest: &GuestFigures<'_>, all: &[GuestFigures<'_>], topology: &Topology) -> Option<String> {
    [Level::Core, Level::Ccx].into_iter().find_map(|level| sharing_at(level, guest, all, topology))
}

pub fn sharing_at(
    level: Level,
    guest: &GuestFigures<'_>,
    all: &[GuestFigures<'_>],
    topology: &Topology,
) -> Option<String> {
    let (parts, others) = guest.shared(level, all, topology);
    let others = match others[..] {
        [first, _, _, _, ..] => format!("{first} and {} more", others.len() - 1),
        _ => others.join(", "),
    };
    (!parts.is_empty())
        .then(|| format!("{} {parts} with {others}", if level == Level::Ccx { "L3" } else { level.noun() }))
}

/// What holds a socket's clock down: `PPT, TDC`. It is empty for other parts, and where the firmware does not say.
pub fn limited_by(usage: &Usage) -> String {
    Vec::from_iter(usage.limits.and_then(|limits| limits.causes()).into_iter().flatten().map(LimitCause::name))
        .join(", ")
}
