//! Carries a plan out in the safe order: check all, write down the old masks, pin, move, and measure again.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::atomic::{AtomicBool, Ordering};

use super::fit;
use super::journal::{Journal, JournalEntry};
use super::masks::{self, SavedMasks};
use super::migrate::{self, PageMover};
use super::plan::{OwnMemory, PinPlan, PlannedProcess};
use super::results::{ChangeReport, Migration, NotMovedReason, ProcessReport};
use crate::collect::node_memory;
use crate::collect::process::{FindError, PlacementChoice, ProcessFolder, families, locate_pages, unusable_proc};
use crate::ids::{Pid, ProcessId, Tid};
use crate::sample::{Pages, Placement};
use crate::sys;
use crate::sysfs::SysFs;
use crate::text::Text;
use crate::topology::Topology;

/// A tree that forks all the time is gone over at most so often. What is born after a pass has inherited its pin.
const MAX_GENERATIONS: usize = 8;

/// Each of these means that nothing was changed.
#[derive(Debug, thiserror::Error)]
pub enum ChangeError {
    #[error(transparent)]
    Process(#[from] FindError),
    #[error("process {1} has no thread {0}; /proc/{1}/task lists those that it has")]
    NoThread(Tid, Pid),
    #[error("{0}")]
    Refused(String),
    #[error("the masks for an undo cannot be kept or read: {0}; EPYCTOP_STATE_DIR chooses another folder")]
    Journal(io::Error),
    #[error("this user has no pin of process {0} to undo")]
    NothingToUndo(Pid),
    #[error("the process that was pinned has ended, and pid {0} was reused by another")]
    Reused(Pid),
    #[error("process {0} was pinned again or restored since; epyctop pin {0} --undo takes back its latest pin")]
    Superseded(Pid),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MoveProgress {
    pub bytes: u64,
    pub total_bytes: u64,
}

/// How the caller follows a move, and stops it between two batches.
pub struct ChangeControl<'a> {
    pub cancel: &'a AtomicBool,
    pub progress: &'a mut dyn FnMut(MoveProgress),
}

pub(super) fn open(process: ProcessId) -> Result<ProcessFolder, ChangeError> {
    unusable_proc().map_or(Ok(()), |reason| Err(ChangeError::Refused(reason.into())))?;
    Ok(ProcessFolder::reopen(process)?)
}

/// A move must be measured, so it counts the pages of a huge process where sampling gives no answer.
fn placement(process: ProcessId) -> Option<Placement> {
    [PlacementChoice::Auto, PlacementChoice::Exact].into_iter().find_map(|choice| match locate_pages(process, choice) {
        Pages::Located(placement) => Some(placement),
        Pages::Unreadable(_) => None,
    })
}

/// All that can be checked without changing anything. Returns the bytes that would be moved.
pub fn check(plan: &PinPlan) -> Result<u64, ChangeError> {
    let request = &plan.request;
    let refuse = |reason: Option<String>| reason.map_or(Ok(()), |reason| Err(ChangeError::Refused(reason)));
    refuse(plan.refusal.clone())?;
    for &process in &request.processes {
        let folder = open(process)?;
        // The plan may have been made before the process was first read.
        refuse(
            super::plan::guard(process.pid, &folder.stat.comm, folder.is_kernel_thread()).filter(|_| !request.force),
        )?;
        let live = folder.live_thread().ok_or(FindError::Ended(process.pid))?;
        if let Some(tid) = request.thread.filter(|&tid| folder.thread_stat(tid).is_none()) {
            return Err(ChangeError::NoThread(tid, process.pid));
        }
        let denial = request.migrate.then(|| migrate::check_permission(live, request.shared).err()).flatten();
        refuse(
            denial.map(|error| format!("the pages of {} cannot be moved: {}", process.pid, describe_denial(&error))),
        )?;
    }
    if !request.migrate {
        return Ok(0);
    }
    let placements: Vec<Placement> = plan.members.iter().filter_map(|member| placement(member.id)).collect();
    let bytes = OwnMemory::of(&placements, &plan.nodes).unwrap_or_default();
    let memory: Vec<_> = plan.nodes.iter().filter_map(|node| node_memory(&SysFs::live(), node)).collect();
    refuse(fit::shortage(bytes, request.shared, &plan.nodes, &memory).filter(|_| !plan.new.is_empty()))?;
    Ok(bytes.to_move(request.shared))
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

pub fn apply(
    plan: &PinPlan,
    topology: &Topology,
    control: &mut ChangeControl<'_>,
) -> Result<ChangeReport, ChangeError> {
    let total_bytes = check(plan)?;
    let mut report = pin_all(plan)?;
    let mut progress = MoveProgress { bytes: 0, total_bytes };
    for process in
        report.processes.iter_mut().filter(|process| plan.request.migrate && process.outcome.changed_anything())
    {
        let mut proceed = |bytes: u64| {
            progress.bytes = (progress.bytes + bytes).min(total_bytes);
            (control.progress)(progress);
            !control.cancel.load(Ordering::Relaxed)
        };
        process.migration = Some(move_pages(process, plan.request.shared, topology, &mut proceed));
    }
    // Only now, as a later process may have moved pages that it shares with an earlier one.
    for ProcessReport { id, migration, .. } in &mut report.processes {
        if let Some(migration) = migration {
            migration.measure(placement(*id).as_ref());
        }
    }
    Ok(report)
}

fn pin_all(plan: &PinPlan) -> Result<ChangeReport, ChangeError> {
    let (request, journal) = (&plan.request, Journal::open().map_err(ChangeError::Journal)?);
    journal.prune();
    let mut report = ChangeReport { batch: jiff::Timestamp::now().as_microsecond(), ..ChangeReport::default() };
    let noted = note_masks(plan, &journal, report.batch)?;
    let mut seen: BTreeSet<ProcessId> = plan.members.iter().map(|member| member.id).collect();
    let asked: BTreeSet<ProcessId> = request.processes.iter().copied().collect();
    let mut due: Vec<(ProcessId, Text)> = plan.members.iter().map(|member| (member.id, member.name.clone())).collect();
    for _ in 0..MAX_GENERATIONS {
        for (id, name) in due {
            let outcome = open(id)
                .map(|folder| masks::pin(&folder, request.thread, &request.cpus, &plan.spread))
                .unwrap_or_default();
            if !outcome.changed_anything() && noted.contains(&id) {
                // Failing to forget a pin that never happened does no harm.
                let _ = journal.pop(id);
            }
            // A child that ends meanwhile is normal.
            if !outcome.threads.is_empty() || asked.contains(&id) {
                report.processes.push(ProcessReport { id, name, outcome, migration: None });
            }
        }
        if !request.children {
            break;
        }
        // These have no masks of their own to go back to. Undoing their ancestor's pin gives them its.
        let families = families();
        let born = request.processes.iter().flat_map(|&root| families.descendants(root));
        due = born.filter(|(id, _)| seen.insert(*id)).cloned().collect();
        if due.is_empty() {
            break;
        }
    }
    Ok(report)
}

/// Writes down the masks of all members or of none, and returns those that are still there.
fn note_masks(plan: &PinPlan, journal: &Journal, batch: i64) -> Result<BTreeSet<ProcessId>, ChangeError> {
    let request = &plan.request;
    let mut descendants: BTreeMap<ProcessId, Vec<ProcessId>> = BTreeMap::new();
    if request.children {
        for member in plan.members.iter().filter(|member| member.id != member.root) {
            descendants.entry(member.root).or_default().push(member.id);
        }
    } else {
        let families = families();
        let of = |root| families.descendants(root).into_iter().map(|&(id, _)| id).collect();
        descendants.extend(request.processes.iter().map(|&root| (root, of(root))));
    }
    let mut noted = BTreeSet::new();
    for &PlannedProcess { id, root, .. } in &plan.members {
        let Some(masks) = open(id).ok().and_then(|folder| SavedMasks::read(&folder, request.thread)) else { continue };
        let descendants = descendants.remove(&id).unwrap_or_default();
        let entry = JournalEntry {
            batch,
            cpus: request.cpus.clone(),
            masks,
            children: id == root && request.children,
            descendants,
        };
        if let Err(error) = journal.push(id, entry) {
            noted.into_iter().for_each(|id| drop(journal.pop(id)));
            return Err(ChangeError::Journal(error));
        }
        noted.insert(id);
    }
    Ok(noted)
}

/// To the nodes of the CPUs that the kernel really gave it.
fn move_pages(
    process: &ProcessReport,
    shared: bool,
    topology: &Topology,
    proceed: &mut dyn FnMut(u64) -> bool,
) -> Migration {
    let nodes = topology.local_nodes_for(&process.outcome.cpus());
    let stopped = |reason| Migration { nodes: nodes.clone(), stopped: Some(reason), ..Migration::default() };
    let Ok(folder) = open(process.id) else { return stopped(NotMovedReason::Ended) };
    let allowed = folder.memory_nodes().unwrap_or_else(|| nodes.clone());
    match fit::outside_cpuset(&nodes, &allowed, process.id.pid) {
        Some(reason) => stopped(NotMovedReason::Failed(reason)),
        None if !proceed(0) => stopped(NotMovedReason::Cancelled),
        None => PageMover { folder: &folder, nodes: &(&nodes & &allowed), shared, proceed }.run(),
    }
}
