//! Applies a pin in the safe order: check everything, save the old masks, pin, move the pages, and measure again.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::Path;

use super::control::{ChangeControl, Progress};
use super::error::ChangeError;
use super::fit::{self, OwnMemory};
use super::journal::{BatchId, Journal, JournalEntry};
use super::masks::{self, SavedMasks};
use super::migrate;
use super::pages::{self, placement};
use super::plan::{self, PinPlan, PlannedProcess};
use super::results::{ChangeReport, NotMovedReason, PropertyResult};
use super::target::is_in_cgroup;
use super::unit::SavedUnit;
use super::writer::Writer;
use crate::collect::node_memory;
use crate::collect::process::{FindError, ProcessFolder, process_tree, qemu, unusable_proc};
use crate::collect::workload::cgroup_paths;
use crate::ids::ProcessId;
use crate::sys;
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

/// Checks what it can without changing anything. Returns the bytes that would be moved.
fn check(plan: &PinPlan) -> Result<u64, ChangeError> {
    let request = &plan.request;
    let refuse = |reason: Option<String>| reason.map_or(Ok(()), |reason| Err(ChangeError::Refused(reason)));
    refuse(plan.refusal.clone().or(unusable_proc().map(String::from)))?;
    for &process @ ProcessId { pid, .. } in &request.processes {
        let folder = match ProcessFolder::reopen(process) {
            // A workload's processes come and go.
            Ok(folder) if request.workload.is_some() && folder.live_thread().is_none() => continue,
            Err(FindError::Ended(_)) if request.workload.is_some() => continue,
            folder => folder?,
        };
        // The plan may have been made before the process was first read.
        if !request.force {
            refuse(plan::reason_for_force(pid, &folder.stat.comm, folder.is_kernel_thread()))?;
        }
        let live = folder.live_thread().ok_or(FindError::Ended(pid))?;
        if let Some(tid) = request.thread
            && folder.thread_stat(tid).is_none()
        {
            return Err(ChangeError::NoThread(tid, pid));
        }
        if !request.migrate {
            continue;
        }
        if let Some(encryption) = folder.command_line().and_then(|line| qemu::parse(&line).encryption) {
            let name = encryption.name();
            let reason =
                format!("process {pid} is an {name} guest, whose pages are pinned; pin it without moving them");
            return Err(ChangeError::Refused(reason));
        }
        if let Err(error) = migrate::check_permission(live, request.shared)
            && (request.workload.is_none() || folder.live_thread().is_some())
        {
            let denial = describe_denial(&error);
            return Err(ChangeError::Refused(format!("the pages of {pid} cannot be moved: {denial}")));
        }
    }
    if !request.migrate || plan.new.is_empty() {
        return Ok(0);
    }
    let placements =
        Vec::from_iter(plan.members.iter().filter_map(|member| Some((placement(member.id)?, &member.nodes))));
    let moves = Vec::from_iter(placements.iter().map(|(placement, nodes)| (placement, *nodes)));
    let memory = Vec::from_iter(plan.nodes.iter().filter_map(|node| node_memory(&SysFs::live(), node)));
    refuse(fit::shortage(&moves, request.shared, &memory))?;
    let located = OwnMemory::of(&moves).unwrap_or_default().to_move(request.shared);
    let planned =
        plan.bytes.filter(|_| request.shared).map_or(0, |bytes| bytes.remote.saturating_add(bytes.not_located));
    Ok(located.max(planned))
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

fn unit_to_change(plan: &PinPlan, root: &Path) -> Result<Option<SavedUnit>, ChangeError> {
    plan.request.persist.then(|| SavedUnit::prepare(plan, root)).transpose().map_err(ChangeError::Refused)
}

/// What a pin would do to the threads. It changes nothing.
pub fn predict(plan: &PinPlan) -> Result<ChangeReport, ChangeError> {
    check(plan)?;
    let properties = unit_to_change(plan, Path::new("/"))?.map(|unit| unit.planned()).unwrap_or_default();
    let mut report = ChangeReport { workload: plan.workload_label(), properties, ..ChangeReport::default() };
    for PlannedProcess { id, name, .. } in &plan.members {
        if let Some(folder) = open(*id)? {
            report.add_process(*id, name.clone(), masks::predict(&folder, plan));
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
        let mut report = pin_all(plan, &self.begin(control)?, &self.root)?;
        if !plan.request.migrate {
            return Ok(report);
        }
        let mut bytes = 0;
        let mut advance = |moved: u64| {
            bytes = (bytes + moved).min(total_bytes);
            (control.progress)(Progress::Moving { bytes, total_bytes });
            if control.is_cancelled() { Err(NotMovedReason::Cancelled) } else { Ok(()) }
        };
        pages::move_all(plan, topology, &mut report, &mut advance);
        Ok(report)
    }
}

fn pin_all(plan: &PinPlan, journal: &Journal, root: &Path) -> Result<ChangeReport, ChangeError> {
    journal.prune()?;
    let mut report = ChangeReport { workload: plan.workload_label(), ..ChangeReport::of_new_batch() };
    let unit = unit_to_change(plan, root)?;
    let saved = save_masks(plan, journal, report.batch)?;
    // The cpuset comes before the masks, which it would otherwise narrow.
    if let Some(unit) = unit {
        let set = set_unit(unit, journal, report.batch, root);
        report.properties = set.inspect_err(|_| saved.iter().for_each(|&id| drop(journal.pop_pin(id))))?;
    }
    let required = BTreeSet::from_iter(plan.required_processes());
    let cgroup = plan.request.workload.as_ref().and_then(|workload| workload.cgroup.as_ref());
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
            if !outcome.threads.is_empty() || required.contains(&id) {
                report.add_process(id, name, outcome);
            }
        }
        if !plan.request.children && cgroup.is_none() {
            break;
        }
        // These have no saved masks. An undo gives them their ancestor's.
        let process_tree = process_tree();
        let descendants = plan.request.processes.iter().flat_map(|&root| process_tree.descendants(root));
        let is_member = |pid| {
            plan.request.children || cgroup.is_some_and(|root| is_in_cgroup(&cgroup_paths(&SysFs::live(), pid), root))
        };
        due = descendants
            .filter(|(id, _)| seen.insert(*id) && id.pid.0 != std::process::id() && is_member(id.pid))
            .cloned()
            .collect();
        if due.is_empty() {
            break;
        }
    }
    Ok(report)
}

/// Changes the unit, or leaves it as it was.
pub(super) fn set_unit(
    mut unit: SavedUnit,
    journal: &Journal,
    batch: BatchId,
    root: &Path,
) -> Result<Vec<PropertyResult>, ChangeError> {
    unit.group = journal.group;
    journal.save_unit(batch, Some(&unit))?;
    unit.apply(root).or_else(|reason| {
        let restored = unit.restore(root, &mut ChangeReport::default());
        restored.map_err(|error| {
            ChangeError::Refused(format!("{reason}; restoring it failed too ({error}), so run epyctop undo"))
        })?;
        journal.save_unit(batch, None).and(Err(ChangeError::Refused(reason)))
    })
}

/// Saves the masks of all members or of none, and returns the members that still run.
fn save_masks(plan: &PinPlan, journal: &Journal, batch: BatchId) -> Result<BTreeSet<ProcessId>, ChangeError> {
    let request = &plan.request;
    let mut descendants: BTreeMap<ProcessId, Vec<ProcessId>> = BTreeMap::new();
    if request.children {
        for member in plan.members.iter().filter(|member| member.id != member.root) {
            descendants.entry(member.root).or_default().push(member.id);
        }
    } else if request.workload.is_none() {
        let process_tree = process_tree();
        let of = |root| process_tree.descendants(root).into_iter().map(|&(id, _)| id).collect();
        descendants.extend(request.processes.iter().map(|&root| (root, of(root))));
    }
    let mut saved = BTreeSet::new();
    let result = plan.members.iter().try_for_each(|&PlannedProcess { id, root, .. }| {
        let Some(masks) = open(id)?.and_then(|folder| SavedMasks::read(&folder, request.thread)) else { return Ok(()) };
        let (children, descendants) = (id == root && request.children, descendants.remove(&id).unwrap_or_default());
        let (cpus, spread, workload) = (plan.cpus_of(id).clone(), Some(request.spread), plan.workload_label());
        let group = journal.group;
        journal.push_pin(id, JournalEntry { batch, cpus, masks, children, descendants, spread, workload, group })?;
        saved.insert(id);
        Ok(())
    });
    if result.is_err() {
        saved.iter().try_for_each(|&id| journal.pop_pin(id))?;
    }
    result.map(|()| saved)
}
