//! Chooses the transactions that an undo takes back.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;
use std::sync::Arc;

use super::change_id::ChangeId;
use super::control::ChangeControl;
use super::error::ChangeError;
use super::host::Host;
use super::log::{Log, LogEntries};
use super::restore::{RestoreScope, restore};
use super::results::{ChangeReport, LoggedChange};
use super::step::Step;
use super::step::kind::{Subject, Subjects};
use super::step::pages::PAGES_STAY;
use super::transaction::{Transaction, TransactionState};
use super::writer::Writer;
use crate::collect::process::{ProcessFolder, unusable_proc};
use crate::ids::{Pid, ProcessId};
use crate::sample::{Workload, system_unit};
use crate::sysfs::setting::Setting;
use crate::text::count;

/// Which changes to undo.
pub enum UndoTarget {
    Latest,
    All,
    Change(ChangeId),
    /// The latest change of a workload. A unit that is not running has only its `id`.
    Workload(Arc<Workload>),
    /// The latest pin of each. `children` also restores the descendants that inherited a pin without `--children`.
    Processes {
        pids: Vec<Pid>,
        children: bool,
    },
}

/// The chosen transactions, each with the only processes to restore, if not all of it is meant.
type Choice = BTreeMap<ChangeId, Option<BTreeSet<ProcessId>>>;

impl Writer {
    /// What an undo would take back, the latest first. The report has what it would say besides.
    pub fn logged_changes(
        &self,
        target: &UndoTarget,
        control: &ChangeControl<'_>,
    ) -> Result<(Vec<LoggedChange>, ChangeReport), ChangeError> {
        let log = Log::open(&*self.host)?.readable(control)?;
        let mut report = ChangeReport::default();
        let entries = log.entries()?;
        let choice = choose(&log, &entries, target, &mut report)?;
        let changes = choice.keys().rev().filter_map(|id| entries.get(id)?.as_ref().ok()?.describe(log.host));
        Ok((changes.collect(), report))
    }

    pub fn undo(&self, target: &UndoTarget, control: &ChangeControl<'_>) -> Result<ChangeReport, ChangeError> {
        let log = self.lock(control)?;
        let mut report = ChangeReport::default();
        if let Some(reason) = unusable_proc() {
            return Err(ChangeError::Refused(reason.into()));
        }
        let mut entries = log.entries()?;
        let children = matches!(target, UndoTarget::Processes { children: true, .. });
        for (id, only) in choose(&log, &entries, target, &mut report)?.into_iter().rev() {
            let held: Subjects = later_than(id, &entries).flat_map(|later| later.subjects(log.host)).collect();
            let Some(Ok(transaction)) = entries.get_mut(&id) else { continue };
            transaction.is_open = false;
            let is_lapsed = transaction.describe(log.host).is_none();
            if is_lapsed && held.is_empty() {
                transaction.steps.clear();
            }
            let saved = restore(&log, transaction, RestoreScope { held, only: only.as_ref(), children }, &mut report);
            // While the log still has this one, its next undo would overwrite what an earlier one restores.
            if report.add_error(saved).is_none() {
                break;
            }
            if !is_lapsed && report == ChangeReport::default() && transaction.steps.is_empty() {
                report.notes.push(format!("All that {id} had changed was as before already."));
            }
            if !transaction.steps.is_empty() && (only.is_none() || !report.is_complete()) {
                report.id = Some(id);
                report.errors.push(format!(
                    "the rest of {id} stays in the log: repeat the undo later, or drop it with epyctop undo --forget {id}"
                ));
            }
        }
        report.add_error(log.list_balanced());
        if !report.processes.is_empty() {
            report.notes.push(PAGES_STAY.to_owned());
        }
        for messages in [&mut report.errors, &mut report.notes] {
            let mut seen = BTreeSet::new();
            messages.retain(|message| seen.insert(message.clone()));
        }
        Ok(report)
    }

    /// Drops a transaction, and restores nothing.
    pub fn forget(&self, id: ChangeId, control: &ChangeControl<'_>) -> Result<(), ChangeError> {
        let log = self.lock(control)?;
        if !log.entries()?.contains_key(&id) {
            return Err(ChangeError::NotLogged(id));
        }
        log.remove(id).and_then(|()| log.list_balanced())
    }
}

pub(super) fn later_than(id: ChangeId, entries: &LogEntries) -> impl DoubleEndedIterator<Item = &Transaction> {
    entries.range((Bound::Excluded(id), Bound::Unbounded)).filter_map(|(_, entry)| entry.as_ref().ok())
}

fn choose(
    log: &Log<'_>,
    entries: &LogEntries,
    target: &UndoTarget,
    report: &mut ChangeReport,
) -> Result<Choice, ChangeError> {
    let host = log.host;
    report.errors.extend_from_slice(log.damaged_old_journals());
    let id = match target {
        UndoTarget::All => {
            report.errors.extend(entries.values().filter_map(|entry| entry.as_ref().err()).map(ToString::to_string));
            return Ok(entries.keys().map(|&id| (id, None)).collect());
        }
        UndoTarget::Processes { pids, .. } => return latest_pins(entries, pids, report),
        UndoTarget::Latest => entries.keys().next_back().copied(),
        UndoTarget::Change(id) => Some(*id),
        UndoTarget::Workload(workload) => {
            let is_its = |step: &Step| step.names(host).iter().any(|name| belongs_to(name, workload));
            let latest = entries.values().flatten().rfind(|transaction| transaction.steps.iter().any(is_its));
            if let Some(Transaction { id, .. }) = latest.filter(|latest| !latest.steps.iter().all(is_its)) {
                return Err(ChangeError::Refused(format!(
                    "its latest change, {id}, has changed other things too; epyctop undo {id} undoes all of them"
                )));
            }
            latest.map(|transaction| transaction.id)
        }
    };
    let Some(id) = id else { return Ok(Choice::new()) };
    let transaction = match entries.get(&id).ok_or(ChangeError::NotLogged(id))? {
        Ok(transaction) => transaction,
        Err(damage) => {
            report.errors.push(damage.to_string());
            return Ok(Choice::new());
        }
    };
    if transaction.describe(host).is_none() {
        report.notes.extend(lapse_notes(transaction, entries, host));
    }
    let subjects = transaction.subjects(host);
    // What is left of an undo holds back only its own subjects, so that it does not block the other changes.
    let mut later = later_than(id, entries).filter(|later| later.state != TransactionState::Undoing);
    if let Some(Transaction { id: later, .. }) = later.rfind(|later| !later.subjects(host).is_disjoint(&subjects)) {
        return Err(ChangeError::Refused(format!(
            "{later} has changed the same again since {id}; run epyctop undo {later} first"
        )));
    }
    Ok([(id, None)].into())
}

fn lapse_notes(lapsed: &Transaction, entries: &LogEntries, host: &dyn Host) -> Vec<String> {
    let why = if lapsed.steps.is_empty() { "the machine has been rebooted" } else { "its processes have ended" };
    let mut notes = vec![format!("Change {} has lapsed, as {why}. There is nothing to undo of it.", lapsed.id)];
    let earlier = entries.range(..lapsed.id).rev().find_map(|(_, entry)| entry.as_ref().ok()?.describe(host));
    notes.extend(earlier.map(|it| format!("An earlier one stays; epyctop undo {} undoes it: {}", it.id, it.summary())));
    notes
}

fn belongs_to(subject: &Subject, workload: &Workload) -> bool {
    let cgroup = workload.cgroup.as_deref();
    let is_its_unit = |unit: &str| cgroup.map_or(Some(&*workload.id), system_unit) == Some(unit);
    match subject {
        Subject::Workload(key) => {
            Some(key.as_str()) == cgroup || *key == workload.label() || system_unit(key).is_some_and(is_its_unit)
        }
        Subject::Unit(unit, _) => is_its_unit(unit),
        Subject::Setting(Setting::Cpuset | Setting::CpuMax | Setting::CfsQuota, folder) => {
            let mount = cgroup.and_then(|path| folder.strip_suffix(path)?.strip_prefix("sys/fs/cgroup"));
            matches!(mount, Some("" | "/cpu" | "/cpuset"))
        }
        _ => false,
    }
}

fn latest_pins(entries: &LogEntries, pids: &[Pid], report: &mut ChangeReport) -> Result<Choice, ChangeError> {
    let all = || entries.values().flatten();
    let saved = |transaction: &Transaction| {
        Vec::from_iter(transaction.pins().flat_map(|pin| &pin.processes).map(|process| process.id))
    };
    let mut choice = Choice::new();
    for &pid in pids {
        let Some(process) = report.add_error(ProcessFolder::find(pid)).map(|folder| folder.id()) else { continue };
        let mut pins = Vec::from_iter(all().filter(|transaction| saved(transaction).contains(&process)));
        let Some(latest) = pins.pop() else {
            report.errors.extend(entries.values().filter_map(|entry| entry.as_ref().err()).map(ToString::to_string));
            report.errors.push(if all().flat_map(saved).any(|earlier| earlier.pid == pid) {
                format!("the process that was pinned has ended, and pid {pid} was reused")
            } else {
                format!("this user has no pin of process {pid} to undo")
            });
            continue;
        };
        if latest.pins().any(|pin| pin.with_cpuset && pin.processes.iter().any(|saved| saved.id == process)) {
            let id = latest.id;
            return Err(ChangeError::Refused(format!(
                "process {pid} was pinned together with its cpuset; epyctop undo {id} undoes both"
            )));
        }
        if !pins.is_empty() {
            report.notes.push(format!("{} left to undo for {pid}", count(pins.len(), "earlier pin")));
        }
        choice.entry(latest.id).or_default().get_or_insert_default().insert(process);
    }
    Ok(choice)
}
