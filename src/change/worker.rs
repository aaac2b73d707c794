//! Applies and undoes changes on a thread of its own, in the order asked, so that the live view never waits.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Sender};
use std::thread::{self, JoinHandle};

use super::control::{ChangeControl, Progress};
use super::error::ChangeError;
use super::fix::Inspector;
use super::irq::IrqPlan;
use super::plan::PinPlan;
use super::request::Change;
use super::results::ChangeReport;
use super::undo::UndoTarget;
use super::writer::Writer;
use crate::topology::Topology;

pub enum JobResult {
    Progress(Progress),
    Applied(Result<ChangeReport, ChangeError>),
    /// The reports of the steps of a fix.
    Fixed(Result<Vec<ChangeReport>, ChangeError>),
    /// With whether this session has an earlier change to undo.
    Undone(Result<ChangeReport, ChangeError>, bool),
    NothingToUndo,
}

enum Job {
    Pin(Box<PinPlan>, Arc<Topology>),
    MoveIrqs(IrqPlan),
    Fix(Vec<Change>, Inspector),
    Undo,
}

pub struct ChangeWorker {
    jobs: Sender<(Job, Arc<AtomicBool>)>,
    thread: JoinHandle<()>,
    /// Shared by all jobs since the last cancellation.
    cancel: Arc<AtomicBool>,
}

impl ChangeWorker {
    pub fn start(writer: Writer, deliver: impl Fn(JobResult) + Send + 'static) -> io::Result<Self> {
        let (jobs, inbox) = mpsc::channel::<(Job, Arc<AtomicBool>)>();
        let thread = thread::Builder::new().name("change".into()).spawn(move || {
            // `None` is a change that gave up waiting. An undo that cancelled it must not undo the one before.
            let mut batches = Vec::new();
            for (job, cancel) in inbox {
                let control =
                    ChangeControl { cancel: &cancel, progress: &|progress| deliver(JobResult::Progress(progress)) };
                let result = match job {
                    Job::Pin(plan, topology) => writer.pin(&plan, &topology, &control),
                    Job::MoveIrqs(plan) => writer.move_irqs(&plan, &control),
                    Job::Fix(changes, inspect) => {
                        let result = writer.fix(&changes, inspect, &control);
                        let changed = result.iter().flatten().find(|report| report.changed_anything());
                        batches.extend(changed.map(|report| Some(report.batch)));
                        deliver(JobResult::Fixed(result));
                        continue;
                    }
                    Job::Undo => {
                        deliver(undo_last(&writer, &mut batches, &control));
                        continue;
                    }
                };
                match &result {
                    Ok(report) if report.changed_anything() => batches.push(Some(report.batch)),
                    Err(ChangeError::Locked(_)) => batches.push(None),
                    _ => {}
                }
                deliver(JobResult::Applied(result));
            }
        })?;
        Ok(Self { jobs, thread, cancel: Arc::default() })
    }

    pub fn pin(&self, plan: Box<PinPlan>, topology: Arc<Topology>) {
        self.send(Job::Pin(plan, topology));
    }

    pub fn move_irqs(&self, plan: IrqPlan) {
        self.send(Job::MoveIrqs(plan));
    }

    pub fn fix(&self, changes: Vec<Change>, inspect: Inspector) {
        self.send(Job::Fix(changes, inspect));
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

fn undo_last(writer: &Writer, batches: &mut Vec<Option<i64>>, control: &ChangeControl<'_>) -> JobResult {
    let Some(Some(batch)) = batches.pop() else { return JobResult::NothingToUndo };
    let result = writer.undo(&UndoTarget::Batch(batch), control);
    let has_earlier = matches!(batches.last(), Some(Some(_)));
    let is_refused = |report: &ChangeReport| report.processes.iter().any(|process| process.outcome.has_failures());
    if result.as_ref().map_or(true, is_refused) {
        batches.push(Some(batch));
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
        let offers_more =
            |earlier| matches!(undo_last(&writer, &mut vec![earlier, Some(2)], &control), JobResult::Undone(_, true));
        assert_eq!([None, Some(1)].map(offers_more), [false, true]);
    }
}
