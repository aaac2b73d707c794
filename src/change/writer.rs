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
use super::step_error::StepError;
use super::transaction::{Transaction, TransactionState};

#[derive(Clone)]
pub struct Writer {
    pub(super) host: Arc<dyn Host>,
    read_only: bool,
}

/// The steps of some changes, in the order for applying.
pub(super) struct PreparedSteps {
    pub steps: Vec<Step>,
    /// For each of those, the index of its change.
    pub owners: Vec<usize>,
    /// The moves of pages, each with the index of its change.
    pub moves: Vec<(Step, usize)>,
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

    pub(super) fn prepare(&self, changes: &[PlannedChange]) -> Result<PreparedSteps, ChangeError> {
        let mut steps = Vec::new();
        for (index, change) in changes.iter().enumerate() {
            steps.extend(change.prepare(&*self.host)?.into_iter().map(|step| (step, index)));
        }
        steps.sort_by_key(|(step, _)| step.phase());
        let moves = steps.split_off(steps.partition_point(|(step, _)| step.phase() < Phase::Pages));
        let (steps, owners) = steps.into_iter().unzip();
        Ok(PreparedSteps { steps, owners, moves })
    }

    /// Refuses as [`Self::apply`] would, and otherwise tells what it would report. It changes nothing.
    pub fn preview(&self, changes: &[PlannedChange]) -> Result<Vec<ChangeReport>, ChangeError> {
        let PreparedSteps { steps, owners, moves } = self.prepare(changes)?;
        let mut reports = vec![ChangeReport::default(); changes.len()];
        for (step, owner) in steps.into_iter().zip(owners).chain(moves) {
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
        // The lock comes first, so that two runs cannot both start from the same old state.
        let log = self.lock(control)?;
        let PreparedSteps { steps, owners, moves } = self.prepare(changes)?;
        let mut reports = vec![ChangeReport::default(); changes.len()];

        let mut id = None;
        if !steps.is_empty() {
            let transaction = log.begin(label, steps, TransactionState::Applying)?;
            let mut changed = self.apply_logged(&log, transaction.clone(), &owners, &mut reports, control)?;
            if !changed.is_empty() {
                changed.extend(moves.iter().map(|(step, _)| step.clone()));
                id = Some(transaction.id);
            }
            let saved = log.save(&Transaction { state: TransactionState::Applied, steps: changed, ..transaction });
            reports[0].add_error(saved.and_then(|()| log.list_balanced()));
        }
        drop(log);

        let moves = self.move_pages(moves, &mut reports, control);
        // A move has nothing to restore, so by itself it is logged afterwards.
        if !moves.is_empty() && id.is_none() {
            let logged = self.lock(control).and_then(|log| log.begin(label, moves, TransactionState::Applied));
            id = reports[0].add_error(logged).map(|transaction| transaction.id);
        }
        reports.iter_mut().for_each(|report| report.id = id);
        Ok(reports)
    }

    /// Applies the steps of a transaction that is in the log, and returns those that have changed something.
    pub(super) fn apply_logged(
        &self,
        log: &Log<'_>,
        mut transaction: Transaction,
        owners: &[usize],
        reports: &mut [ChangeReport],
        control: &ChangeControl<'_>,
    ) -> Result<Vec<Step>, ChangeError> {
        let mut changed = Vec::new();
        for (index, &owner) in owners.iter().enumerate() {
            match transaction.steps[index].apply(&*self.host, control, &mut reports[owner]) {
                Ok(true) => changed.push(transaction.steps[index].clone()),
                Ok(false) => {}
                Err(reason) => return Err(roll_back(log, transaction, reason, std::mem::take(&mut reports[owner]))),
            }
        }
        Ok(changed)
    }

    /// Returns the steps that have moved something.
    pub(super) fn move_pages(
        &self,
        moves: Vec<(Step, usize)>,
        reports: &mut [ChangeReport],
        control: &ChangeControl<'_>,
    ) -> Vec<Step> {
        let apply = |(mut step, owner): (Step, usize)| {
            let moved = step.apply(&*self.host, control, &mut reports[owner]);
            (reports[owner].add_error(moved) == Some(true)).then_some(step)
        };
        moves.into_iter().filter_map(apply).collect()
    }
}

fn roll_back(log: &Log<'_>, mut transaction: Transaction, reason: StepError, mut failed: ChangeReport) -> ChangeError {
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
