//! Moves the pages of processes and their shared memory, and measures the result.

use std::collections::{BTreeMap, BTreeSet};

use super::fit;
use super::migrate::{Advance, PageMover};
use super::plan::PinPlan;
use super::results::{ChangeReport, MaskResult, Migration, NotMovedReason, PagesAfterMove, ProcessReport};
use super::segments::{move_segment, segment_files};
use crate::collect::process::{PlacementChoice, ProcessFolder, locate_pages};
use crate::collect::workload::CgroupFiles;
use crate::ids::{CpuSet, NodeSet, Pid, ProcessId, Tid};
use crate::model::WorkloadMemory;
use crate::sample::{Pages, Placement, Segment};
use crate::sys::affinity;
use crate::sysfs::SysFs;
use crate::topology::Topology;

/// Smaller segments do not change the verdict on a process.
const NOTABLE_SEGMENT_BYTES: u64 = 1 << 20;

/// A move must be measured, so it counts the pages of a huge process where sampling gives no answer.
pub fn placement(process: ProcessId) -> Option<Placement> {
    [PlacementChoice::Auto, PlacementChoice::Exact].into_iter().find_map(|choice| match locate_pages(process, choice) {
        Pages::Located(placement) => Some(placement),
        Pages::Unreadable(_) => None,
    })
}

/// Where the pages of one pinned process belong: on the nodes of the CPUs that the kernel really gave its threads
/// or, if the masks stay, of those that they run on.
struct Destination {
    id: ProcessId,
    /// Under `--spread`, only the busy threads.
    threads: Vec<(Tid, CpuSet)>,
    nodes: NodeSet,
}

impl Destination {
    fn of(process: &ProcessReport, plan: &PinPlan, topology: &Topology) -> Self {
        let masks =
            process.outcome.threads.iter().filter_map(|(&tid, (_, result))| Some((tid, result.cpus()?.clone())));
        let (spread, others): (Vec<_>, Vec<_>) = masks.partition(|(tid, _)| plan.spread.contains_key(tid));
        let threads = if spread.is_empty() { others } else { spread };
        let cpus = CpuSet::union_of(threads.iter().map(|(_, mask)| mask));
        let nodes = topology.local_nodes_for(if plan.request.pages_only { plan.cpus_of(process.id) } else { &cpus });
        Self { id: process.id, threads, nodes }
    }

    /// Fails if an undo or another tool has moved the threads to other nodes.
    fn check_threads(&self, topology: &Topology) -> Result<(), NotMovedReason> {
        match self.threads.iter().find_map(|(tid, pinned)| Some((pinned, affinity::get(*tid).ok()?))) {
            Some((pinned, now)) if *pinned != now && !topology.local_nodes_for(&now).is_subset(&self.nodes) => {
                Err(NotMovedReason::Repinned)
            }
            _ => Ok(()),
        }
    }

    /// The process, and those of the nodes that its cpuset allows.
    fn open(&self) -> Result<(ProcessFolder, NodeSet), NotMovedReason> {
        let folder = ProcessFolder::reopen(self.id).map_err(|_| NotMovedReason::Ended)?;
        let allowed = folder.memory_nodes().unwrap_or_else(|| self.nodes.clone());
        let refusal = fit::outside_cpuset(&self.nodes, &allowed, self.id.pid);
        refusal.map_or(Ok((folder, &self.nodes & &allowed)), |reason| Err(NotMovedReason::Failed(reason)))
    }

    fn move_pages(&self, shared: bool, topology: &Topology, advance: Advance<'_>) -> Migration {
        let mut proceed = |bytes| self.check_threads(topology).and_then(|()| advance(bytes));
        match self.open().and_then(|opened| proceed(0).map(|()| opened)) {
            Ok((folder, nodes)) => PageMover { folder: &folder, nodes: &nodes, shared, proceed: &mut proceed }.run(),
            Err(reason) => Migration { nodes: self.nodes.clone(), stopped: Some(reason), ..Migration::default() },
        }
    }
}

/// Moves the pages of the processes that were pinned, and adds the results to the report.
pub fn move_all(plan: &PinPlan, topology: &Topology, report: &mut ChangeReport, advance: Advance<'_>) {
    let pinned = report.processes.iter().filter(|process| process.outcome.has_any_mask());
    let destinations =
        BTreeMap::from_iter(pinned.map(|process| (process.id, Destination::of(process, plan, topology))));
    let mut total =
        Migration { nodes: NodeSet::union_of(destinations.values().map(|it| &it.nodes)), ..Migration::default() };
    let mut reached = Vec::new();
    if plan.request.shared {
        total.stopped = move_segments(&destinations, topology, &mut total, &mut reached, advance).err();
    }
    for process in &mut report.processes {
        if let Some(destination) = destinations.get(&process.id) {
            // Processes on different nodes would take the pages that they share from each other.
            let shared = plan.request.shared && (reached.is_empty() || destination.nodes == total.nodes);
            process.migration = Some(destination.move_pages(shared, topology, advance));
        }
    }
    // Only now, as a later process may have moved pages that it shares with an earlier one.
    let required = BTreeSet::from_iter(plan.required_processes());
    let mut placements = Vec::new();
    report.processes.retain_mut(|process| measure(process, &mut placements) || required.contains(&process.id));
    let is_notable = |segment: &Segment| segment.allocated_bytes > Some(NOTABLE_SEGMENT_BYTES);
    let has_segments = placements.iter().flat_map(|(placement, _)| &placement.segments).chain(&reached).any(is_notable);
    if plan.request.workload.is_some() || has_segments {
        for migration in report.processes.iter().filter_map(|process| process.migration.as_ref()) {
            total.add(migration);
        }
        total.after = measure_together(plan, &placements, reached, &total.nodes);
        report.total_migration = Some(total);
    }
}

/// Moves each segment once, to the nodes of the processes that use it.
fn move_segments(
    destinations: &BTreeMap<ProcessId, Destination>,
    topology: &Topology,
    total: &mut Migration,
    reached: &mut Vec<Segment>,
    advance: Advance<'_>,
) -> Result<(), NotMovedReason> {
    let mut segments: BTreeMap<_, (Vec<String>, NodeSet, &Destination)> = BTreeMap::new();
    for (destination, (folder, nodes)) in destinations.values().filter_map(|it| Some((it, it.open().ok()?))) {
        for (id, path) in segment_files(&folder) {
            let (paths, all_nodes, _) =
                segments.entry(id).or_insert_with(|| (Vec::new(), NodeSet::default(), destination));
            paths.push(path);
            *all_nodes = &*all_nodes | &nodes;
        }
    }
    let Some(folder) = ProcessFolder::open(Pid(std::process::id())) else { return Ok(()) };
    for (id, (paths, nodes, user)) in segments {
        let mut proceed = |bytes| user.check_threads(topology).and_then(|()| advance(bytes));
        let mut mover = PageMover { folder: &folder, nodes: &nodes, shared: true, proceed: &mut proceed };
        // A path ends with its process, so the next one is tried.
        let moved = paths.iter().find_map(|path| move_segment(&mut mover, id, path, total).transpose());
        reached.extend(moved.transpose()?);
    }
    Ok(())
}

/// Reads the pages and the masks again after a move. Returns false if the process has ended.
fn measure(process: &mut ProcessReport, placements: &mut Vec<(Placement, NodeSet)>) -> bool {
    let Some(migration) = &mut process.migration else { return true };
    let placement = placement(process.id);
    migration.measure(placement.as_ref());
    placements.extend(placement.map(|placement| (placement, migration.nodes.clone())));
    let Ok(folder) = ProcessFolder::reopen(process.id) else { return false };
    for (&tid, (_, result)) in &mut process.outcome.threads {
        if let Ok(mask) = affinity::get(tid)
            && result.cpus().is_some_and(|pinned| *pinned != mask)
            && folder.thread_stat(tid).is_some()
        {
            *result = MaskResult::Replaced(mask);
        }
    }
    folder.live_thread().and_then(|tid| folder.thread_stat(tid)).is_some_and(|stat| stat.vsize > 0)
}

/// Measures all processes as the monitor measures a workload. `reached` has the segments as they were last mapped.
fn measure_together(
    plan: &PinPlan,
    placements: &[(Placement, NodeSet)],
    reached: Vec<Segment>,
    nodes: &NodeSet,
) -> Option<PagesAfterMove> {
    let reached = Placement { segments: reached, ..Placement::default() };
    let all = Vec::from_iter(
        placements.first().map(|_| &reached).into_iter().chain(placements.iter().map(|(placement, _)| placement)),
    );
    let memory = WorkloadMemory::of(&all, None)?;
    // A process's private pages belong on its own nodes, which under --per are only some of all.
    let private_elsewhere = placements.iter().map(|(placement, own)| {
        let pages = placement.sum(|node| nodes.contains(node) && !own.contains(node));
        pages.own.saturating_sub(pages.shared)
    });
    let remote_bytes =
        private_elsewhere.fold(memory.located.sum(|node| !nodes.contains(node)).own, u64::saturating_add);
    let cgroup =
        plan.request.workload.as_ref().filter(|workload| workload.memory.is_some()).and_then(|it| it.cgroup.as_ref());
    let cgroup = cgroup.and_then(|path| CgroupFiles::new(SysFs::live()).memory(path));
    let unmapped =
        WorkloadMemory::of(&all, cgroup.as_ref())?.unmapped.into_iter().filter(|&(node, _)| !nodes.contains(node));
    // A cgroup's counters lag a little behind.
    let unmapped_bytes =
        Some(unmapped.map(|(_, bytes)| bytes).sum()).filter(|&bytes| bytes > NOTABLE_SEGMENT_BYTES).unwrap_or(0);
    Some(PagesAfterMove {
        own_bytes: memory.bytes().saturating_add(unmapped_bytes),
        remote_bytes,
        not_located_bytes: memory.not_located_bytes,
        unmapped_bytes,
        is_sampled: memory.is_estimated,
    })
}
