//! Applies one candidate after another to the host, and puts the host back.

use std::collections::BTreeSet;
use std::thread;
use std::time::Instant;

use anyhow::{Context, Result, anyhow, bail, ensure};

use super::plan::{PlannedCandidate, TrialPlan, TrialTarget};
use crate::change::{ChangeControl, Migration, OpenTransaction, PageHomes, PinRequest, Writer};
use crate::cli::child_signals::{POLL_INTERVAL, SignalGuard};
use crate::cli::output::{print_message, print_wait, with_control};
use crate::text::size;

/// Some pages are always busy or shared. A trial says so once this share has stayed behind.
const NOTABLE_SHARE: f64 = 0.05;

pub struct Switcher<'a> {
    plan: &'a TrialPlan<'a>,
    writer: &'a Writer,
    signals: &'a SignalGuard,
    /// None for a trial that changes nothing on the host.
    transaction: Option<OpenTransaction<'a>>,
    /// The target as it was at the last switch.
    target: Option<TrialTarget>,
    /// Where its pages belong, while they are elsewhere.
    homes: Option<PageHomes>,
    warned_of: BTreeSet<String>,
}

impl<'a> Switcher<'a> {
    pub fn open(plan: &'a TrialPlan<'a>, writer: &'a Writer, signals: &'a SignalGuard) -> Result<Self> {
        let control = ChangeControl { cancel: signals.flag(), progress: &print_wait };
        let transaction = plan.changes_host().then(|| writer.open("trial", &control)).transpose()?;
        let warned_of = BTreeSet::new();
        Ok(Self { plan, writer, signals, transaction, target: None, homes: None, warned_of })
    }

    /// Returns the target's processes, once the host has settled.
    pub fn switch_to(&mut self, candidate: &PlannedCandidate<'_>) -> Result<Option<&PinRequest>> {
        let control = ChangeControl { cancel: self.signals.flag(), progress: &print_wait };
        self.target = self.plan.target.as_ref().map(TrialTarget::find_again).transpose().context("--target")?;
        if let Some(transaction) = &self.transaction {
            let mut changes = Vec::from_iter(candidate.settings_change.clone());
            if let Some((target, pin)) = self.target.as_ref().zip(candidate.pin.as_ref()) {
                changes.push(target.change(pin));
                if pin.migrate && self.homes.is_none() {
                    self.homes = Some(PageHomes::find(&target.processes(), &control)?);
                }
            }
            let reports = transaction.switch(&changes, &|| self.plan.changed_by_others(), &control)?;
            let read_back = candidate.settings.iter().flat_map(|plan| plan.read_back().1);
            if let Some(error) = reports.iter().flat_map(|report| report.errors.clone()).chain(read_back).next() {
                bail!(error);
            }
            let mut migrations = Vec::from_iter(reports.iter().flat_map(|report| report.migrations().cloned()));
            if candidate.pin.is_none() {
                migrations.extend(self.return_pages(&control)?);
            }
            for shortfall in migrations.iter().filter_map(shortfall) {
                if !self.signals.has_signal() && self.warned_of.insert(candidate.label()) {
                    print_message(&format!("warning: for {}, {shortfall}", candidate.label()));
                }
            }
            let switched = Instant::now();
            while !self.signals.has_signal() && switched.elapsed() < self.plan.settle {
                thread::sleep(POLL_INTERVAL.min(self.plan.settle));
            }
        }
        ensure!(!self.signals.has_signal(), "it was interrupted");
        Ok(self.target.as_ref().map(|target| &target.request))
    }

    fn return_pages(&mut self, control: &ChangeControl<'_>) -> Result<Option<Migration>> {
        let Some((homes, target)) = self.homes.as_ref().zip(self.target.as_ref()) else { return Ok(None) };
        // The last run may have started processes.
        let processes = target.find_again().map_or_else(|_| target.processes(), |now| now.processes());
        let migration = self.writer.return_pages(homes, &processes, control)?;
        if migration.stopped.is_none() {
            self.homes = None;
        }
        Ok(Some(migration))
    }

    /// Puts the host back, whatever the `result`. Only a further Ctrl-C cuts short the return of the pages.
    pub fn close<T>(mut self, result: Result<T>) -> Result<T> {
        let Some(transaction) = self.transaction.take() else { return result };
        let restored = with_control(|control| {
            // After someone else's change, the pages may be where that has put them.
            transaction.close(control)?;
            self.plan.changed_by_others().map_or(Ok(()), |reason| Err(anyhow!(reason)))?;
            if let Some(shortfall) = self.return_pages(control)?.as_ref().and_then(shortfall) {
                print_message(&format!("warning: on the way back, {shortfall}"));
            }
            anyhow::Ok(())
        });
        let restored = restored.flatten();
        if restored.is_err() && self.homes.is_some() {
            print_message("warning: the pages that the trial has moved stay where they are");
        }
        match (result, restored) {
            (Ok(result), Ok(())) => Ok(result),
            (Ok(_), Err(error)) => Err(error.context("the last run cannot be trusted")),
            (Err(error), Ok(())) => Err(anyhow!("{error:#}; all that the trial had changed is put back")),
            (Err(error), Err(second)) if error.root_cause().to_string() == second.to_string() => Err(error),
            (Err(error), Err(second)) => Err(anyhow!("{error:#}; and {second:#}")),
        }
    }
}

/// What a move has left undone, if that is notable.
fn shortfall(migration: &Migration) -> Option<String> {
    if let Some(reason) = &migration.stopped {
        return Some(format!("the move of pages stopped: {}", reason.name_and_message().1));
    }
    let (reason, &bytes) = migration.stayed.iter().max_by_key(|&(_, bytes)| bytes)?;
    let total = migration.after.as_ref().map_or(migration.moved_bytes + bytes, |after| after.own_bytes);
    (bytes as f64 > total as f64 * NOTABLE_SHARE)
        .then(|| format!("{} of pages did not move: {}", size(bytes), reason.name_and_message().1))
}
