//! The one way to change the machine. Every change locks the undo log first, and `--read-only` refuses that.

use std::path::PathBuf;
use std::sync::Arc;

use super::control::ChangeControl;
use super::error::ChangeError;
use super::host::Host;
use super::live_host::LiveHost;
use super::log::Log;
use super::planned::PlannedChange;
use super::restore::{RestoreScope, restore};
use super::results::ChangeReport;
use super::step::Step;
use super::step::kind::Phase;
use super::transaction::{Transaction, TransactionState};

#[derive(Clone)]
pub struct Writer {
    pub(super) host: Arc<dyn Host>,
    read_only: bool,
}

impl Writer {
    pub(super) fn on(host: Arc<dyn Host>, read_only: bool) -> Self {
        Self { host, read_only }
    }

    /// `root` holds the settings' files and the log.
    pub fn at(root: PathBuf, read_only: bool) -> Self {
        Self::on(Arc::new(LiveHost { root }), read_only)
    }

    pub fn live(read_only: bool) -> Self {
        Self::at("/".into(), read_only)
    }

    pub fn ensure_enabled(&self) -> Result<(), ChangeError> {
        if self.read_only { Err(ChangeError::ReadOnly) } else { Ok(()) }
    }

    pub(super) fn lock(&self, control: &ChangeControl<'_>) -> Result<Log<'_>, ChangeError> {
        self.ensure_enabled()?;
        Log::open(&*self.host)?.locked(control)
    }

    /// The steps in the order for applying, and for each the index of its change.
    fn prepare(&self, changes: &[PlannedChange]) -> Result<(Vec<Step>, Vec<usize>), ChangeError> {
        let mut steps = Vec::new();
        for (index, change) in changes.iter().enumerate() {
            steps.extend(change.prepare(&*self.host)?.into_iter().map(|step| (step, index)));
        }
        steps.sort_by_key(|(step, _)| step.phase());
        Ok(steps.into_iter().unzip())
    }

    /// Refuses as [`Self::apply`] would, and otherwise tells what it would report. It changes nothing.
    pub fn preview(&self, changes: &[PlannedChange]) -> Result<Vec<ChangeReport>, ChangeError> {
        let (steps, owners) = self.prepare(changes)?;
        let mut reports = vec![ChangeReport::default(); changes.len()];
        for (step, owner) in steps.iter().zip(owners) {
            step.preview(&*self.host, &mut reports[owner]);
        }
        Ok(reports)
    }

    /// Makes the changes as one transaction, and returns a report for each. If a step fails, all are restored. A
    /// transaction that changes nothing is not kept.
    pub fn apply(
        &self,
        label: &str,
        changes: &[PlannedChange],
        control: &ChangeControl<'_>,
    ) -> Result<Vec<ChangeReport>, ChangeError> {
        let host = &*self.host;
        // The lock comes first, so that two runs cannot both start from the same old state.
        let log = self.lock(control)?;
        let (mut steps, mut owners) = self.prepare(changes)?;
        let mut reports = vec![ChangeReport::default(); changes.len()];
        let first_move = steps.partition_point(|step| step.phase() < Phase::Pages);
        let (mut moves, move_owners) = (steps.split_off(first_move), owners.split_off(first_move));

        let mut id = None;
        if !steps.is_empty() {
            let mut transaction = log.begin(label, steps, TransactionState::Applying)?;
            let mut changed = Vec::new();
            for (index, &owner) in owners.iter().enumerate() {
                match transaction.steps[index].apply(host, control, &mut reports[owner]) {
                    Ok(has_changed) => changed.extend(has_changed.then(|| transaction.steps[index].clone())),
                    Err(reason) => return Err(roll_back(&log, transaction, reason, reports.swap_remove(owner))),
                }
            }
            if !changed.is_empty() {
                changed.extend(moves.iter().cloned());
                id = Some(transaction.id);
            }
            let saved = log.save(&Transaction { state: TransactionState::Applied, steps: changed, ..transaction });
            reports[0].add_error(saved.and_then(|()| log.list_balanced()));
        }
        drop(log);

        let mut has_moved = false;
        for (step, owner) in moves.iter_mut().zip(move_owners) {
            let moved = step.apply(host, control, &mut reports[owner]);
            has_moved |= reports[owner].add_error(moved) == Some(true);
        }
        // A move has nothing to restore, so by itself it is logged afterwards.
        if has_moved && id.is_none() {
            let logged = self.lock(control).and_then(|log| log.begin(label, moves, TransactionState::Applied));
            id = reports[0].add_error(logged).map(|transaction| transaction.id);
        }
        reports.iter_mut().for_each(|report| report.id = id);
        Ok(reports)
    }
}

fn roll_back(log: &Log<'_>, mut transaction: Transaction, reason: String, mut failed: ChangeReport) -> ChangeError {
    let mut report = ChangeReport::default();
    let saved = restore(log, &mut transaction, RestoreScope::default(), &mut report);
    if saved.is_ok() && transaction.steps.is_empty() {
        failed.settings.clear();
        failed.files.clear();
        failed.properties.clear();
        return ChangeError::Failed(reason, Box::new(failed));
    }
    let second_reason = saved
        .err()
        .map_or_else(|| report.errors.first().cloned().unwrap_or_else(|| report.summary()), |error| error.to_string());
    ChangeError::NotRestored { reason, second_reason, id: transaction.id }
}
