//! Applies and undoes changes on a thread of its own, in the order asked, so that the live view never waits.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Sender};
use std::thread::{self, JoinHandle};

use super::change_id::ChangeId;
use super::control::{ChangeControl, Progress};
use super::error::ChangeError;
use super::fix::Inspector;
use super::planned::PlannedChange;
use super::request::Change;
use super::results::ChangeReport;
use super::undo::UndoTarget;
use super::writer::Writer;

pub enum JobResult {
    Progress(Progress),
    Applied(Result<ChangeReport, ChangeError>),
    /// The reports of the changes of a fix.
    Fixed(Result<Vec<ChangeReport>, ChangeError>),
    /// The reports of the pins of a proposal.
    Balanced(Result<Vec<ChangeReport>, ChangeError>),
    /// With whether this session has an earlier change to undo.
    Undone(Result<ChangeReport, ChangeError>, bool),
    NothingToUndo,
}

enum Job {
    Apply(PlannedChange),
    Fix(Vec<Change>, Inspector),
    Balance(Vec<PlannedChange>),
    Undo,
}

pub struct ChangeWorker {
    jobs: Sender<(Job, Arc<AtomicBool>)>,
    thread: JoinHandle<()>,
    /// Shared by all jobs since the last cancellation.
    cancel: Arc<AtomicBool>,
}

/// The changes of this session. `None` is one that gave up waiting: an undo that cancelled it must not undo the one before.
type OwnChanges = Vec<Option<ChangeId>>;

impl ChangeWorker {
    pub fn start(writer: Writer, deliver: impl Fn(JobResult) + Send + 'static) -> io::Result<Self> {
        let (jobs, inbox) = mpsc::channel::<(Job, Arc<AtomicBool>)>();
        let thread = thread::Builder::new().name("change".into()).spawn(move || {
            let mut own = OwnChanges::new();
            for (job, cancel) in inbox {
                let control =
                    ChangeControl { cancel: &cancel, progress: &|progress| deliver(JobResult::Progress(progress)) };
                deliver(match job {
                    Job::Apply(change) => {
                        let result = remember(writer.apply("live view", &[change], &control), &mut own);
                        JobResult::Applied(result.map(|mut reports| reports.pop().unwrap_or_default()))
                    }
                    Job::Fix(remedy, inspect) => {
                        JobResult::Fixed(remember(writer.fix(&[remedy], inspect, &control), &mut own))
                    }
                    Job::Balance(changes) => {
                        JobResult::Balanced(remember(writer.apply("balance", &changes, &control), &mut own))
                    }
                    Job::Undo => undo_last(&writer, &mut own, &control),
                });
            }
        })?;
        Ok(Self { jobs, thread, cancel: Arc::default() })
    }

    pub fn apply(&self, change: PlannedChange) {
        self.send(Job::Apply(change));
    }

    pub fn fix(&self, remedy: Vec<Change>, inspect: Inspector) {
        self.send(Job::Fix(remedy, inspect));
    }

    pub fn balance(&self, changes: Vec<PlannedChange>) {
        self.send(Job::Balance(changes));
    }

    /// Undoes this session's latest change, and first stops moving its pages.
    pub fn undo(&mut self) {
        self.cancel();
        self.send(Job::Undo);
    }

    pub fn cancel(&mut self) {
        std::mem::take(&mut self.cancel).store(true, Ordering::Relaxed);
    }

    /// Waits for the pins that were asked for, so that quitting leaves no process half pinned.
    pub fn finish(mut self) {
        self.cancel();
        drop(self.jobs);
        let _ = self.thread.join();
    }

    fn send(&self, job: Job) {
        // The thread outlives this handle, so there is always a receiver.
        let _ = self.jobs.send((job, Arc::clone(&self.cancel)));
    }
}

fn remember(
    result: Result<Vec<ChangeReport>, ChangeError>,
    own: &mut OwnChanges,
) -> Result<Vec<ChangeReport>, ChangeError> {
    match &result {
        Ok(reports) => own.extend(reports.iter().find_map(|report| report.id).map(Some)),
        Err(ChangeError::NotRestored { id, .. }) => own.push(Some(*id)),
        Err(ChangeError::Locked(_)) => own.push(None),
        Err(_) => {}
    }
    result
}

fn undo_last(writer: &Writer, own: &mut OwnChanges, control: &ChangeControl<'_>) -> JobResult {
    let Some(Some(id)) = own.pop() else { return JobResult::NothingToUndo };
    let result = writer.undo(&UndoTarget::Change(id), control);
    let has_earlier = matches!(own.last(), Some(Some(_)));
    let is_still_logged = match &result {
        Ok(report) => report.id.is_some(),
        Err(error) => !matches!(error, ChangeError::NotLogged(_)),
    };
    if is_still_logged {
        own.push(Some(id));
    }
    JobResult::Undone(result, has_earlier)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_change_that_gave_up_waiting_is_not_offered_for_undo() {
        let folder = tempfile::tempdir().unwrap();
        let writer = Writer::at(folder.path().into(), false);
        let control = ChangeControl { cancel: &AtomicBool::new(false), progress: &|_| {} };
        let offers_more = |earlier| {
            matches!(undo_last(&writer, &mut vec![earlier, Some(ChangeId(2))], &control), JobResult::Undone(_, true))
        };
        assert_eq!([None, Some(ChangeId(1))].map(offers_more), [false, true]);
    }
}
