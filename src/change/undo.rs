//! Undoes the changes in the journal. An entry is removed only after its old values have been read back, so an undo
//! that is interrupted can simply be run again.

use std::collections::{BTreeMap, BTreeSet};

use super::control::ChangeControl;
use super::error::ChangeError;
use super::journal::{BatchId, Journal, JournalEntry};
use super::masks::{SavedMasks, cpuset_of};
use super::pin::{MAX_TREE_PASSES, open};
use super::results::{ChangeReport, PropertyResult, SettingResult, ThreadResults, and_more};
use super::writer::Writer;
use crate::collect::process::{ProcessFolder, process_tree, unusable_proc};
use crate::ids::{CpuSet, Pid, ProcessId, Tid};
use crate::text::{Text, count};

/// Which changes to undo.
pub enum UndoTarget {
    Latest,
    All,
    /// One change, or all of one group.
    Batch(BatchId),
    /// The latest change of the workload with this name.
    Workload(Text),
    /// The latest pin of each. `children` also restores the descendants that inherited a pin without `--children`.
    Processes {
        pids: Vec<Pid>,
        children: bool,
    },
}

/// By their time in microseconds.
type JournalledChanges = BTreeMap<BatchId, JournalledChange>;

/// The changes of one command that can still be undone.
#[derive(Default)]
pub struct JournalledChange {
    /// Each process with its name, unless it has ended.
    pub processes: Vec<(ProcessId, Option<Text>)>,
    pub cpus: CpuSet,
    pub workload: Option<Text>,
    pub settings: Vec<SettingResult>,
    pub properties: Vec<PropertyResult>,
    /// Shared by the changes of one fix, which are undone together.
    pub group: Option<BatchId>,
}

impl JournalledChange {
    pub fn summary(&self) -> String {
        let running = Vec::from_iter(self.processes.iter().filter_map(|(id, name)| Some((id.pid, name.as_ref()?))));
        let settings = SettingResult::describe_all(&self.settings);
        match (running.first(), settings.first()) {
            _ if !self.properties.is_empty() => {
                format!("changed {}", Vec::from_iter(self.properties.iter().map(PropertyResult::describe)).join(", "))
            }
            (Some(_), _) if let Some(workload) = &self.workload => format!("pinned {workload} to CPU {}", self.cpus),
            (Some((pid, name)), _) => format!("pinned {name} {pid}{} to CPU {}", and_more(running.len()), self.cpus),
            (None, Some(first)) => format!("changed {}{}", first, and_more(settings.len())),
            (None, None) => String::new(),
        }
    }

    /// False if all its processes have ended.
    fn is_in_effect(&self) -> bool {
        !self.settings.is_empty()
            || !self.properties.is_empty()
            || self.processes.iter().any(|(_, name)| name.is_some())
    }
}

impl Writer {
    /// What an undo would take back, and an error for each file that cannot be read.
    pub fn journalled_changes(&self, target: &UndoTarget) -> Result<(JournalledChanges, Vec<String>), ChangeError> {
        let mut report = ChangeReport::default();
        Ok((list(&Journal::open(&self.root, None)?, target, &mut report)?, report.errors))
    }

    /// Pages stay where they are.
    pub fn undo(&self, target: &UndoTarget, control: &ChangeControl<'_>) -> Result<ChangeReport, ChangeError> {
        let journal = self.begin(control)?;
        if let Some(reason) = unusable_proc() {
            return Err(ChangeError::Refused(reason.into()));
        }
        let mut undo = UndoRun { journal: &journal, report: ChangeReport::default() };
        if let UndoTarget::Processes { pids, children } = target {
            return undo.processes(pids, *children).map(|()| undo.report);
        }
        for (batch, change) in list(&journal, target, &mut undo.report)?.into_iter().rev() {
            undo.batch(self, batch, &change)?;
        }
        if matches!(target, UndoTarget::Batch(_)) && undo.report == ChangeReport::default() {
            undo.report.notes.push("that change has already been undone, or its process has ended".to_owned());
        }
        let mut seen = BTreeSet::new();
        undo.report.errors.retain(|error| seen.insert(error.clone()));
        Ok(undo.report)
    }
}

/// The changes of a target that are still in effect.
fn list(journal: &Journal, target: &UndoTarget, report: &mut ChangeReport) -> Result<JournalledChanges, ChangeError> {
    let mut changes = JournalledChanges::new();
    for id in journal.processes()? {
        let name = report.add_error(open(id)).flatten().map(|folder| Text::from(&folder.stat.comm));
        for entry in report.add_error(journal.pins(id)).unwrap_or_default() {
            let change = changes.entry(entry.batch).or_default();
            (change.cpus, change.workload, change.group) = (&change.cpus | &entry.cpus, entry.workload, entry.group);
            change.processes.push((id, name.clone()));
        }
    }
    for batch in journal.setting_batches()? {
        for saved in report.add_error(journal.settings(batch)).unwrap_or_default() {
            let change = changes.entry(batch).or_default();
            change.group = saved.group;
            change.settings.push(saved.into());
        }
    }
    for batch in journal.unit_batches()? {
        if let Some(unit) = report.add_error(journal.unit(batch)).flatten() {
            let change = changes.entry(batch).or_default();
            (change.workload, change.properties, change.group) =
                (Some(Text::from(&unit.unit)), unit.planned(), unit.group);
        }
    }
    changes.retain(|_, change| change.is_in_effect());
    if let UndoTarget::Workload(name) = target {
        changes.retain(|_, change| change.workload.as_ref() == Some(name));
    }
    let group = match *target {
        UndoTarget::All | UndoTarget::Processes { .. } => return Ok(changes),
        UndoTarget::Batch(group) => Some(group),
        UndoTarget::Latest | UndoTarget::Workload(_) => {
            changes.last_key_value().map(|(&batch, change)| change.group.unwrap_or(batch))
        }
    };
    changes.retain(|&batch, change| Some(change.group.unwrap_or(batch)) == group);
    Ok(changes)
}

/// The state of one undo command.
struct UndoRun<'a> {
    journal: &'a Journal,
    report: ChangeReport,
}

impl UndoRun<'_> {
    fn latest_pin(&mut self, id: ProcessId) -> Option<JournalEntry> {
        self.report.add_error(self.journal.pins(id))?.pop()
    }

    fn processes(&mut self, pids: &[Pid], children: bool) -> Result<(), ChangeError> {
        let folders = pids.iter().filter_map(|&pid| self.report.add_error(ProcessFolder::find(pid)));
        let ids: Vec<ProcessId> = folders.map(|folder| folder.id()).collect();
        let pins: BTreeMap<_, _> = ids.iter().filter_map(|&id| Some((id, self.latest_pin(id)?))).collect();
        self.pins(&pins, children);
        let restored: BTreeSet<ProcessId> = self.report.processes.iter().map(|process| process.id).collect();
        let journalled = self.journal.processes()?;
        for id @ ProcessId { pid, .. } in ids {
            if pins.contains_key(&id) {
                let earlier = self.journal.pins(id)?.iter().filter(|pin| pin.batch != pins[&id].batch).count();
                if earlier > 0 {
                    self.report.notes.push(format!("{} left to undo for {pid}", count(earlier, "earlier pin")));
                }
            } else if journalled.range(ProcessId { pid, started: 0 }..id).next().is_some() {
                self.report.errors.push(format!("the process that was pinned has ended, and pid {pid} was reused"));
            } else if !restored.contains(&id) && !journalled.contains(&id) {
                self.report.errors.push(format!("this user has no pin of process {pid} to undo"));
            }
        }
        Ok(())
    }

    fn batch(&mut self, writer: &Writer, batch: BatchId, change: &JournalledChange) -> Result<(), ChangeError> {
        if !change.settings.is_empty() {
            let mut failed = self.journal.settings(batch)?;
            failed.retain(|saved| !writer.restore_setting(saved, &mut self.report));
            self.report.add_error(self.journal.save_settings(batch, &failed));
        }
        // The cpuset comes before the masks, which it would otherwise narrow.
        if let Some(unit) = self.journal.unit(batch)? {
            let restored = unit.restore(&writer.root, &mut self.report);
            let restored = restored
                .map_err(|error| format!("{error}; the change stays in the journal, so the undo can be repeated"));
            if self.report.add_error(restored).is_none() {
                return Ok(());
            }
            self.report.add_error(self.journal.save_unit(batch, None));
        }
        let mut pins = BTreeMap::new();
        for &(id @ ProcessId { pid, .. }, _) in &change.processes {
            match self.latest_pin(id) {
                Some(entry) if entry.batch == batch => drop(pins.insert(id, entry)),
                Some(_) => {
                    let error = format!("process {pid} has a later pin; epyctop pin {pid} --undo undoes that");
                    self.report.errors.push(error);
                }
                None => {}
            }
        }
        self.pins(&pins, false);
        Ok(())
    }

    /// Undoes these pins, and those of the descendants that were pinned with them.
    fn pins(&mut self, pins: &BTreeMap<ProcessId, JournalEntry>, children: bool) {
        let trees = pins.values().filter(|entry| entry.children);
        let members = trees.flat_map(|entry| entry.descendants.iter().map(|&id| (id, entry.batch)));
        let members: BTreeSet<(ProcessId, BatchId)> = members.collect();
        let roots =
            Vec::from_iter(pins.iter().filter(|&(&id, entry)| entry.children || !members.contains(&(id, entry.batch))));
        // The roots go first, so that the processes that they start from now on inherit the old mask.
        let mut unfinished = BTreeSet::new();
        let mut foreign_masks = Vec::new();
        for &(&root, entry) in &roots {
            if !self.restore(root, entry, &entry.masks, &mut foreign_masks) {
                unfinished.insert(root);
            }
        }
        let mut seen: BTreeSet<ProcessId> = roots.iter().map(|&(&root, _)| root).collect();
        let mut repinned = 0;
        for &(&root, entry) in roots.iter().filter(|(_, entry)| entry.children) {
            for &member in entry.descendants.iter().filter(|&&member| seen.insert(member)) {
                let errors = self.report.errors.len();
                let mut is_done = true;
                match self.latest_pin(member) {
                    Some(own) if own.batch == entry.batch => {
                        is_done = self.restore(member, &own, &own.masks, &mut foreign_masks);
                        if is_done {
                            self.report.add_error(self.journal.pop_pin(member));
                        }
                    }
                    other => repinned += usize::from(other.is_some_and(|other| other.batch > entry.batch)),
                }
                if !is_done || self.report.errors.len() > errors {
                    unfinished.insert(root);
                }
            }
        }
        seen.extend(roots.iter().flat_map(|(_, entry)| &entry.descendants));
        let mut still_pinned = Vec::new();
        for _ in 0..MAX_TREE_PASSES {
            let (process_tree, restored) = (process_tree(), self.report.processes.len());
            for &(&root, entry) in &roots {
                for &(child, _) in process_tree.descendants(root).into_iter().filter(|(child, _)| seen.insert(*child)) {
                    if !self.has_inherited(child, entry) {
                        continue;
                    } else if !children && !entry.children && entry.workload.is_none() {
                        still_pinned.push(&entry.cpus);
                    } else if !self.restore(child, entry, &entry.masks.inherited(), &mut foreign_masks) {
                        unfinished.insert(root);
                    }
                }
            }
            if self.report.processes.len() == restored {
                break;
            }
        }
        for &(&root, _) in &roots {
            if unfinished.contains(&root) {
                let error =
                    format!("the pin of process {} stays in the journal, so the undo can be repeated", root.pid);
                self.report.errors.push(error);
            } else {
                self.report.add_error(self.journal.pop_pin(root));
            }
        }

        let notes = &mut self.report.notes;
        if !foreign_masks.is_empty() {
            let (threads, cpus) = (count(foreign_masks.len(), "thread"), CpuSet::union_of(&foreign_masks));
            notes.push(format!("{threads} had been moved to CPU {cpus} since the pin; the undo replaced that too"));
        }
        if repinned > 0 {
            notes.push(format!("{} pinned again since, and not restored", count(repinned, "child process")));
        }
        if !still_pinned.is_empty() {
            let (children, cpus) = (count(still_pinned.len(), "child process"), CpuSet::union_of(still_pinned));
            notes.push(format!("{children} born since the pin inherited it, and stayed on CPU {cpus}"));
        }
    }

    /// Returns false if it should be tried again. Adds the masks that it replaced and the pin had not set.
    fn restore(&mut self, id: ProcessId, entry: &JournalEntry, masks: &SavedMasks, foreign: &mut Vec<CpuSet>) -> bool {
        let Some(folder) = self.report.add_error(open(id)) else { return false };
        let mut outcome = ThreadResults::default();
        if let Some(folder) = &folder {
            let before = masks.present(folder);
            outcome = masks.restore(folder);
            for (tid, mask) in before {
                let now = outcome.threads.get(&tid).and_then(|(_, result)| result.cpus());
                if now.is_some_and(|now| *now != mask) && !is_from_pin(&mask, folder, tid, entry) {
                    foreign.push(mask);
                }
            }
        }
        let is_done = !outcome.has_failures();
        match folder.filter(|_| !outcome.threads.is_empty()) {
            Some(folder) => self.report.add_process(id, (&folder.stat.comm).into(), outcome),
            // A workload's processes come and go.
            None if entry.workload.is_some() => {}
            None => self.report.notes.push(format!("what was pinned of process {} has ended", id.pid)),
        }
        is_done
    }

    /// Whether a process that started after the pin still has the pin's mask.
    fn has_inherited(&mut self, child: ProcessId, entry: &JournalEntry) -> bool {
        let Some(folder) = self.report.add_error(open(child)).flatten() else { return false };
        let tid = child.pid.main_thread();
        let has_mask = folder.thread_mask(tid).is_some_and(|mask| is_from_pin(&mask, &folder, tid, entry));
        has_mask && entry.masks.covers_new_threads() && self.latest_pin(child).is_none()
    }
}

/// Whether the pin can have given a thread this mask.
fn is_from_pin(mask: &CpuSet, folder: &ProcessFolder, tid: Tid, entry: &JournalEntry) -> bool {
    *mask == entry.cpus
        || (entry.spread != Some(false) && mask.len() == 1 && mask.is_subset(&entry.cpus))
        || cpuset_of(folder, tid).is_some_and(|cpuset| *mask == &cpuset & &entry.cpus)
}
