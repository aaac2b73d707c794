//! Takes a pin back, from this run or an earlier one.

use std::cell::OnceCell;
use std::collections::BTreeSet;

use super::journal::Journal;
use super::masks::SavedMasks;
use super::pin::{ChangeError, open};
use super::results::{ChangeReport, ProcessReport};
use crate::collect::process::{ProcessFolder, families};
use crate::ids::{CpuSet, ProcessId, Tid};
use crate::sample::Families;
use crate::text::{Text, count};

/// What the undos of one command share, so that `/proc` and the journal are each listed once.
#[derive(Default)]
pub struct Listings {
    families: OnceCell<Families<Text>>,
    journalled: OnceCell<BTreeSet<ProcessId>>,
}

/// Takes back a process's latest pin, which must be of `batch` where that is given. Pages stay where they are.
/// `children` frees the descendants that have inherited it, as happens by itself after a pin of a whole tree.
pub fn undo(
    process: ProcessId,
    batch: Option<i64>,
    children: bool,
    listings: &Listings,
) -> Result<ChangeReport, ChangeError> {
    let (folder, journal) = (open(process)?, Journal::open().map_err(ChangeError::Journal)?);
    let pid_was_reused = || {
        let same_pid = ProcessId { started: 0, ..process }..process;
        listings.journalled.get_or_init(|| journal.processes()).range(same_pid).next().is_some()
    };
    let latest = |id| journal.entries(id).map(|mut entries| entries.pop()).map_err(ChangeError::Journal);
    let entry = match latest(process)? {
        entry if batch.is_some() && entry.as_ref().map(|entry| entry.batch) != batch => {
            return Err(ChangeError::Superseded(process.pid));
        }
        Some(entry) => entry,
        None if pid_was_reused() => return Err(ChangeError::Reused(process.pid)),
        None => return Err(ChangeError::NothingToUndo(process.pid)),
    };
    let (frees_heirs, pinned_mask) = (children || entry.children, folder.thread_mask(process.pid.main_thread()));
    let mut report = ChangeReport { batch: entry.batch, ..ChangeReport::default() };
    let mut strays = Vec::new();
    let mut restore = |folder: &ProcessFolder, masks: &SavedMasks, is_journalled: bool| {
        let present = masks.strays(folder, &entry.cpus);
        let outcome = masks.restore(folder);
        let is_replaced = |(tid, mask): &(Tid, CpuSet)| {
            outcome.threads.get(tid).and_then(|(_, result)| result.cpus()).is_some_and(|now| now != mask)
        };
        strays.extend(present.into_iter().filter(is_replaced).map(|(_, mask)| mask));
        // An undo that the kernel refused can be tried again.
        if is_journalled && (outcome.changed_anything() || outcome.threads.is_empty()) {
            let _ = journal.pop(folder.id());
        }
        report.processes.push(ProcessReport {
            id: folder.id(),
            name: (&folder.stat.comm).into(),
            outcome,
            migration: None,
        });
    };
    restore(&folder, &entry.masks, true);

    let mut repinned = 0;
    for member in entry.descendants.iter().filter(|_| entry.children).filter_map(|&id| open(id).ok()) {
        match latest(member.id()).ok().flatten() {
            Some(own) if own.batch == entry.batch => restore(&member, &own.masks, true),
            later => repinned += usize::from(later.is_some_and(|later| later.batch > entry.batch)),
        }
    }
    let known: BTreeSet<&ProcessId> = entry.descendants.iter().collect();
    let born_since =
        listings.families.get_or_init(families).descendants(process).into_iter().filter(|(id, _)| !known.contains(id));
    let has_inherited = |child: &ProcessFolder| {
        let mask = child.thread_mask(child.id().pid.main_thread());
        (mask == pinned_mask || mask.as_ref() == Some(&entry.cpus)) && latest(child.id()).is_ok_and(|own| own.is_none())
    };
    let heirs: Vec<ProcessFolder> = born_since.filter_map(|&(id, _)| open(id).ok()).filter(has_inherited).collect();
    heirs.iter().filter(|_| frees_heirs).for_each(|heir| restore(heir, &entry.masks.inherited(), false));

    report.processes.retain(|restored| restored.id == process || !restored.outcome.threads.is_empty());
    report.notes.extend((!strays.is_empty()).then(|| {
        let (threads, cpus) = (count(strays.len(), "thread"), CpuSet::union_of(&strays));
        format!("{threads} had been moved to CPU {cpus} since the pin; the undo replaced that too")
    }));
    report.notes.extend(
        (repinned > 0).then(|| format!("{} pinned again since, and left so", count(repinned, "child process"))),
    );
    report.notes.extend((!frees_heirs && !heirs.is_empty()).then(|| {
        format!(
            "{} born since the pin inherited it, and stayed on CPU {}",
            count(heirs.len(), "child process"),
            entry.cpus
        )
    }));
    let earlier = journal.entries(process).map_or(0, |entries| entries.len());
    let remains = (earlier > 0 && batch.is_none())
        .then(|| format!("{} left to undo for {}", count(earlier, "earlier pin"), process.pid));
    report.notes.extend(remains);
    Ok(report)
}
