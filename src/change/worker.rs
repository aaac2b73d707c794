//! Pins, moves and undoes on a thread of its own, in the order asked, so that none of it holds up a key.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Sender};
use std::thread::{self, JoinHandle};

use super::irq::{self, IrqMove, IrqPlan, IrqReport};
use super::{ChangeControl, ChangeError, ChangeReport, Listings, MoveProgress, PinPlan, apply, undo};
use crate::ids::ProcessId;
use crate::topology::Topology;

pub enum JobResult {
    Moving(MoveProgress),
    Pinned(Result<ChangeReport, ChangeError>),
    /// With the pin that a further undo would take back.
    Undone(Result<ChangeReport, ChangeError>, Option<ProcessId>),
    Routed(IrqReport),
    RoutesRestored(IrqReport),
    NothingToUndo,
}

/// A change that can be taken back.
enum Change {
    /// With its batch.
    Pin(ProcessId, i64),
    Route(Vec<IrqMove>),
}

enum Job {
    Pin(Box<PinPlan>, Arc<Topology>, Arc<AtomicBool>),
    Route(IrqPlan),
    Undo,
}

pub struct ChangeWorker {
    jobs: Sender<Job>,
    thread: JoinHandle<()>,
    /// Shared by all moves that have been asked for since the last cancellation.
    cancel: Arc<AtomicBool>,
}

impl ChangeWorker {
    pub fn start(deliver: impl Fn(JobResult) + Send + 'static) -> io::Result<Self> {
        let (jobs, inbox) = mpsc::channel();
        let thread = thread::Builder::new().name("place".into()).spawn(move || {
            let mut changes = Vec::new();
            for job in inbox {
                deliver(match job {
                    Job::Pin(plan, topology, cancel) => {
                        let progress = &mut |progress| deliver(JobResult::Moving(progress));
                        let result = apply(&plan, &topology, &mut ChangeControl { cancel: &cancel, progress });
                        let changed = result.as_ref().ok().filter(|report| report.changed_anything());
                        if let Some(report) = changed {
                            changes.extend(plan.request.processes.iter().map(|&id| Change::Pin(id, report.batch)));
                        }
                        JobResult::Pinned(result)
                    }
                    Job::Route(plan) => {
                        let report = irq::route(&plan);
                        changes.extend((!report.moved.is_empty()).then(|| Change::Route(report.moved.clone())));
                        JobResult::Routed(report)
                    }
                    Job::Undo => undo_last(&mut changes),
                });
            }
        })?;
        Ok(Self { jobs, thread, cancel: Arc::default() })
    }

    pub fn pin(&self, plan: Box<PinPlan>, topology: Arc<Topology>) {
        self.send(Job::Pin(plan, topology, Arc::clone(&self.cancel)));
    }

    pub fn route(&self, plan: IrqPlan) {
        self.send(Job::Route(plan));
    }

    /// Takes back the latest change that has not been taken back, and first stops moving its pages.
    pub fn undo(&mut self) {
        self.cancel();
        self.send(Job::Undo);
    }

    /// Stops moving pages after the batch in hand.
    pub fn cancel(&mut self) {
        std::mem::take(&mut self.cancel).store(true, Ordering::Relaxed);
    }

    /// Waits for the pins in hand, so that quitting leaves no process half pinned.
    pub fn finish(mut self) {
        self.cancel();
        drop(self.jobs);
        let _ = self.thread.join();
    }

    fn send(&self, job: Job) {
        // The thread outlives this handle, so there is always a receiver.
        let _ = self.jobs.send(job);
    }
}

fn undo_last(changes: &mut Vec<Change>) -> JobResult {
    let (process, batch) = match changes.pop() {
        None => return JobResult::NothingToUndo,
        Some(Change::Route(moved)) => return JobResult::RoutesRestored(irq::restore(&moved)),
        Some(Change::Pin(process, batch)) => (process, batch),
    };
    let result = undo(process, Some(batch), false, &Listings::default());
    let is_refused = |report: &ChangeReport| {
        !report.changed_anything() && report.processes.iter().any(|own| !own.outcome.threads.is_empty())
    };
    changes.extend(result.as_ref().is_ok_and(is_refused).then_some(Change::Pin(process, batch)));
    let next = if let Some(&Change::Pin(process, _)) = changes.last() { Some(process) } else { None };
    JobResult::Undone(result, next)
}
