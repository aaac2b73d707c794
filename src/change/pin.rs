//! Applies a pin in the safe order: check everything, save the old masks, pin, move the pages, and measure again.

use std::collections::{BTreeMap, BTreeSet};
use std::io;

use super::control::{ChangeControl, Progress};
use super::error::ChangeError;
use super::fit::{self, OwnMemory};
use super::journal::{BatchId, Journal, JournalEntry};
use super::masks::{self, SavedMasks};
use super::migrate::{self, PageMover};
use super::plan::{self, PinPlan, PlannedProcess};
use super::results::{ChangeReport, MaskResult, Migration, NotMovedReason, ProcessReport};
use super::writer::Writer;
use crate::collect::node_memory;
use crate::collect::process::{FindError, PlacementChoice, ProcessFolder, locate_pages, process_tree, unusable_proc};
use crate::ids::{CpuSet, ProcessId};
use crate::sample::{Pages, Placement};
use crate::sys::{self, affinity};
use crate::sysfs::SysFs;
use crate::text::Text;
use crate::topology::Topology;

/// The limit on passes over a tree that keeps forking. A process that starts after a pass inherits the new mask.
pub const MAX_TREE_PASSES: usize = 8;

/// `None` if the process has ended.
pub fn open(process: ProcessId) -> Result<Option<ProcessFolder>, FindError> {
    match ProcessFolder::reopen(process) {
        Err(FindError::Ended(_)) => Ok(None),
        folder => folder.map(Some),
    }
}

/// A move must be measured, so it counts the pages of a huge process where sampling gives no answer.
fn placement(process: ProcessId) -> Option<Placement> {
    [PlacementChoice::Auto, PlacementChoice::Exact].into_iter().find_map(|choice| match locate_pages(process, choice) {
        Pages::Located(placement) => Some(placement),
        Pages::Unreadable(_) => None,
    })
}

/// Checks what it can without changing anything. Returns the bytes that would be moved.
fn check(plan: &PinPlan) -> Result<u64, ChangeError> {
    let request = &plan.request;
    let refuse = |reason: Option<String>| reason.map_or(Ok(()), |reason| Err(ChangeError::Refused(reason)));
    refuse(plan.refusal.clone().or(unusable_proc().map(String::from)))?;
    for &process in &request.processes {
        let folder = ProcessFolder::reopen(process)?;
        // The plan may have been made before the process was first read.
        if !request.force {
            refuse(plan::reason_for_force(process.pid, &folder.stat.comm, folder.is_kernel_thread()))?;
        }
        let live = folder.live_thread().ok_or(FindError::Ended(process.pid))?;
        if let Some(tid) = request.thread
            && folder.thread_stat(tid).is_none()
        {
            return Err(ChangeError::NoThread(tid, process.pid));
        }
        if request.migrate
            && let Err(error) = migrate::check_permission(live, request.shared)
        {
            refuse(Some(format!("the pages of {} cannot be moved: {}", process.pid, describe_denial(&error))))?;
        }
    }
    if !request.migrate || plan.new.is_empty() {
        return Ok(0);
    }
    let placements =
        Vec::from_iter(plan.members.iter().filter_map(|member| Some((placement(member.id)?, &member.nodes))));
    let moves = || placements.iter().map(|(placement, nodes)| (placement, *nodes));
    let memory = Vec::from_iter(plan.nodes.iter().filter_map(|node| node_memory(&SysFs::live(), node)));
    refuse(fit::shortage(moves(), request.shared, &memory))?;
    Ok(OwnMemory::of(moves()).unwrap_or_default().to_move(request.shared))
}

fn describe_denial(error: &io::Error) -> String {
    match error.raw_os_error() {
        Some(libc::EPERM) if sys::effective_uid() == 0 => {
            "not permitted; grant CAP_SYS_NICE and CAP_SYS_PTRACE, and allow move_pages".into()
        }
        Some(libc::EPERM) => "not permitted; run as root".into(),
        Some(libc::EINVAL) => "a kernel thread has none".into(),
        _ => error.to_string(),
    }
}

/// What a pin would do to the threads. It changes nothing.
pub fn predict(plan: &PinPlan) -> Result<ChangeReport, ChangeError> {
    check(plan)?;
    let mut report = ChangeReport::default();
    for PlannedProcess { id, name, .. } in &plan.members {
        if let Some(folder) = open(*id)? {
            let outcome = masks::predict(&folder, plan);
            report.processes.push(ProcessReport { id: *id, name: name.clone(), outcome, migration: None });
        }
    }
    report.processes.retain(|process| !process.outcome.threads.is_empty());
    Ok(report)
}

impl Writer {
    pub fn pin(
        &self,
        plan: &PinPlan,
        topology: &Topology,
        control: &ChangeControl<'_>,
    ) -> Result<ChangeReport, ChangeError> {
        let total_bytes = check(plan)?;
        // The lock is released before the pages move, so that an undo need not wait for them.
        let mut report = pin_all(plan, &self.begin(control)?)?;
        if !plan.request.migrate {
            return Ok(report);
        }
        let mut bytes = 0;
        let mut advance = |moved: u64| {
            bytes = (bytes + moved).min(total_bytes);
            (control.progress)(Progress::Moving { bytes, total_bytes });
            if control.is_cancelled() { Err(NotMovedReason::Cancelled) } else { Ok(()) }
        };
        for process in report.processes.iter_mut().filter(|process| process.outcome.changed_anything()) {
            process.migration = Some(move_pages(process, plan, topology, &mut advance));
        }
        // Only now, as a later process may have moved pages that it shares with an earlier one.
        let asked = BTreeSet::from_iter(&plan.request.processes);
        report.processes.retain_mut(|process| measure(process) || asked.contains(&process.id));
        Ok(report)
    }
}

fn pin_all(plan: &PinPlan, journal: &Journal) -> Result<ChangeReport, ChangeError> {
    journal.prune()?;
    let mut report = ChangeReport::of_new_batch();
    let saved = save_masks(plan, journal, report.batch)?;
    let asked = BTreeSet::from_iter(&plan.request.processes);
    let mut seen: BTreeSet<ProcessId> = plan.members.iter().map(|member| member.id).collect();
    let mut due: Vec<(ProcessId, Text)> = plan.members.iter().map(|member| (member.id, member.name.clone())).collect();
    for _ in 0..MAX_TREE_PASSES {
        for (id, name) in due {
            let outcome =
                report.add_error(open(id)).flatten().map(|folder| masks::pin(&folder, plan)).unwrap_or_default();
            if !outcome.changed_anything() && saved.contains(&id) {
                report.add_error(journal.pop_pin(id));
            }
            // A child that ends meanwhile is normal.
            if !outcome.threads.is_empty() || asked.contains(&id) {
                report.processes.push(ProcessReport { id, name, outcome, migration: None });
            }
        }
        if !plan.request.children {
            break;
        }
        // These have no saved masks. An undo gives them their ancestor's.
        let process_tree = process_tree();
        let descendants = asked.iter().flat_map(|&&root| process_tree.descendants(root));
        due = descendants.filter(|(id, _)| seen.insert(*id)).cloned().collect();
        if due.is_empty() {
            break;
        }
    }
    Ok(report)
}

/// Saves the masks of all members or of none, and returns the members that still run.
fn save_masks(plan: &PinPlan, journal: &Journal, batch: BatchId) -> Result<BTreeSet<ProcessId>, ChangeError> {
    let request = &plan.request;
    let mut descendants: BTreeMap<ProcessId, Vec<ProcessId>> = BTreeMap::new();
    if request.children {
        for member in plan.members.iter().filter(|member| member.id != member.root) {
            descendants.entry(member.root).or_default().push(member.id);
        }
    } else {
        let process_tree = process_tree();
        let of = |root| process_tree.descendants(root).into_iter().map(|&(id, _)| id).collect();
        descendants.extend(request.processes.iter().map(|&root| (root, of(root))));
    }
    let mut saved = BTreeSet::new();
    let result = plan.members.iter().try_for_each(|&PlannedProcess { id, root, .. }| {
        let Some(masks) = open(id)?.and_then(|folder| SavedMasks::read(&folder, request.thread)) else { return Ok(()) };
        let (children, descendants) = (id == root && request.children, descendants.remove(&id).unwrap_or_default());
        let (cpus, spread) = (request.cpus.clone(), Some(request.spread));
        journal.push_pin(id, JournalEntry { batch, cpus, masks, children, descendants, spread })?;
        saved.insert(id);
        Ok(())
    });
    if result.is_err() {
        saved.iter().try_for_each(|&id| journal.pop_pin(id))?;
    }
    result.map(|()| saved)
}

/// Moves pages to the nodes of the CPUs that the kernel really gave the threads. Under `--spread` only the busy
/// threads count.
fn move_pages(
    process: &ProcessReport,
    plan: &PinPlan,
    topology: &Topology,
    advance: &mut dyn FnMut(u64) -> Result<(), NotMovedReason>,
) -> Migration {
    let masks = process.outcome.threads.iter().filter_map(|(&tid, (_, result))| Some((tid, result.cpus()?)));
    let (spread, others): (Vec<_>, Vec<_>) = masks.partition(|(tid, _)| plan.spread.contains_key(tid));
    let threads = if spread.is_empty() { others } else { spread };
    let nodes = topology.local_nodes_for(&CpuSet::union_of(threads.iter().map(|&(_, mask)| mask)));
    let mut proceed = |bytes| {
        let masks = threads.iter().find_map(|&(tid, pinned)| Some((pinned, affinity::get(tid).ok()?)));
        match masks {
            Some((pinned, now)) if *pinned != now && !topology.local_nodes_for(&now).is_subset(&nodes) => {
                Err(NotMovedReason::Repinned)
            }
            _ => advance(bytes),
        }
    };
    let stopped = |reason| Migration { nodes: nodes.clone(), stopped: Some(reason), ..Migration::default() };
    let Ok(folder) = ProcessFolder::reopen(process.id) else { return stopped(NotMovedReason::Ended) };
    let allowed = folder.memory_nodes().unwrap_or_else(|| nodes.clone());
    match fit::outside_cpuset(&nodes, &allowed, process.id.pid).map(NotMovedReason::Failed).or(proceed(0).err()) {
        Some(reason) => stopped(reason),
        None => PageMover {
            folder: &folder,
            nodes: &(&nodes & &allowed),
            shared: plan.request.shared,
            proceed: &mut proceed,
        }
        .run(),
    }
}

/// Reads the pages and the masks again after a move. Returns false if the process has ended.
fn measure(process: &mut ProcessReport) -> bool {
    let Some(migration) = &mut process.migration else { return true };
    migration.measure(placement(process.id).as_ref());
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
