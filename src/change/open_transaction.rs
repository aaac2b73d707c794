//! A transaction whose steps are replaced again and again, as those of a trial are. It holds the lock only while it
//! switches, and at any moment one undo gives back the state from before it.

use super::change_id::ChangeId;
use super::control::ChangeControl;
use super::error::ChangeError;
use super::log::Log;
use super::planned::PlannedChange;
use super::restore::{RestoreScope, restore};
use super::results::ChangeReport;
use super::step::kind::Subjects;
use super::transaction::{Transaction, TransactionState};
use super::undo::later_than;
use super::writer::{PreparedSteps, Writer};

pub struct OpenTransaction<'a> {
    writer: &'a Writer,
    pub id: ChangeId,
}

impl Writer {
    /// It is logged at once, so that an undo after a kill cannot take back an earlier change in its place.
    pub fn open(&self, label: &str, control: &ChangeControl<'_>) -> Result<OpenTransaction<'_>, ChangeError> {
        let log = self.lock(control)?;
        let transaction = Transaction { is_open: true, ..log.begin(label, Vec::new(), TransactionState::Applied)? };
        log.save(&transaction)?;
        Ok(OpenTransaction { writer: self, id: transaction.id })
    }
}

impl OpenTransaction<'_> {
    /// Restores the present steps, and applies those of these changes. It refuses once someone else has intervened.
    /// `changed_by_others` is asked in between, about what the present steps do not cover.
    pub fn switch(
        &self,
        changes: &[PlannedChange],
        changed_by_others: &dyn Fn() -> Option<String>,
        control: &ChangeControl<'_>,
    ) -> Result<Vec<ChangeReport>, ChangeError> {
        let log = self.writer.lock(control)?;
        let (mut transaction, held) = self.take_back(&log)?;
        changed_by_others().map_or(Ok(()), |reason| Err(ChangeError::Refused(reason)))?;
        let PreparedSteps { steps, owners, moves } = self.writer.prepare(changes)?;
        if steps.iter().any(|step| !step.subjects(log.host).is_disjoint(&held)) {
            return Err(ChangeError::Refused("a later change of epyctop is about the same thing".to_owned()));
        }
        (transaction.steps, transaction.state) = (steps, TransactionState::Applying);
        log.save(&transaction)?;
        let mut reports = vec![ChangeReport::default(); changes.len()];
        transaction.steps = self.writer.apply_logged(&log, transaction.clone(), &owners, &mut reports, control)?;
        log.save(&Transaction { state: TransactionState::Applied, ..transaction })?;
        drop(log);
        self.writer.move_pages(moves, &mut reports, control);
        Ok(reports)
    }

    /// Restores the present steps, and leaves the log. What cannot be restored stays there for `undo`.
    pub fn close(self, control: &ChangeControl<'_>) -> Result<(), ChangeError> {
        let log = self.writer.lock(control)?;
        let taken_back = self.take_back(&log);
        if let Some(Ok(transaction)) = log.entries()?.remove(&self.id) {
            log.save(&Transaction { is_open: false, ..transaction })?;
        }
        taken_back.map(drop)
    }

    /// The transaction without steps, and the subjects of the later ones.
    fn take_back(&self, log: &Log<'_>) -> Result<(Transaction, Subjects), ChangeError> {
        let (id, mut entries) = (self.id, log.entries()?);
        let held: Subjects = later_than(id, &entries).flat_map(|later| later.subjects(log.host)).collect();
        let transaction = entries.remove(&id).and_then(Result::ok).filter(|transaction| transaction.is_open);
        let mut transaction = transaction.ok_or_else(|| ChangeError::Refused(format!("someone has undone {id}")))?;
        let mut report = ChangeReport::default();
        restore(log, &mut transaction, RestoreScope { held: held.clone(), ..RestoreScope::default() }, &mut report)?;
        if !transaction.steps.is_empty() {
            let reason = report.errors.into_iter().next().unwrap_or_else(|| "a later change is in the way".to_owned());
            return Err(ChangeError::Refused(format!("not all is as before: {reason}; run epyctop undo {id} later")));
        }
        report.errors.into_iter().next().map_or(Ok((transaction, held)), |error| Err(ChangeError::Refused(error)))
    }
}
