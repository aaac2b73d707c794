//! The one way to take a transaction back. A step leaves the log only after its old values have been read back, so an
//! undo that is interrupted can simply be run again.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use super::error::ChangeError;
use super::log::Log;
use super::results::ChangeReport;
use super::step::kind::{Restore, Subjects};
use super::transaction::{Transaction, TransactionState};
use crate::ids::ProcessId;

/// The fields are those of [`Restore`].
#[derive(Default)]
pub struct RestoreScope<'a> {
    pub held: Subjects,
    pub only: Option<&'a BTreeSet<ProcessId>>,
    pub children: bool,
}

/// Leaves in the transaction, and in the log, what is still to be restored. It fails if the log cannot be updated.
pub fn restore(
    log: &Log<'_>,
    transaction: &mut Transaction,
    RestoreScope { mut held, only, children }: RestoreScope<'_>,
    report: &mut ChangeReport,
) -> Result<(), ChangeError> {
    let host = log.host;
    let was_interrupted = transaction.state != TransactionState::Applied;
    transaction.steps.iter_mut().for_each(|step| step.prepare_restore(host));
    if only.is_none() {
        transaction.state = TransactionState::Undoing;
    }
    // An undo must work on a full disk. This only helps the next one, if this one is interrupted.
    let _ = log.save(transaction);

    let mut steps = Vec::from_iter(transaction.steps.drain(..).enumerate());
    steps.sort_by_key(|(index, step)| (step.phase(), Reverse(*index)));
    steps.retain_mut(|(_, step)| {
        let is_done = step.restore(&Restore { host, was_interrupted, held: &held, only, children }, report);
        if !is_done && only.is_none() {
            held.extend(step.subjects(host));
        }
        !is_done
    });
    steps.sort_by_key(|(index, _)| *index);
    transaction.steps.extend(steps.into_iter().map(|(_, step)| step));
    log.save(transaction)
}
