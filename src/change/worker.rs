//! Pins, moves and undoes on a thread of its own, in the order asked, so that none of it holds up a key.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Sender};
use std::thread::{self, JoinHandle};

use super::irq::{self, Rerouted, RoutePlan, RouteReport};
use super::{Control, Listings, PinPlan, PinReport, PlaceError, Progress, apply, undo};
use crate::ids::ProcessId;
use crate::topology::Topology;

pub enum Done {
    Moving(Progress),
    Pinned(Result<PinReport, PlaceError>),
    /// With the pin that a further undo would take back.
    Undone(Result<PinReport, PlaceError>, Option<ProcessId>),
    Routed(RouteReport),
    RoutesRestored(RouteReport),
    NothingToUndo,
}

/// A change that can be taken back.
enum Change {
    /// With its batch.
    Pin(ProcessId, i64),
    Route(Vec<Rerouted>),
}

enum Job {
    Pin(Box<PinPlan>, Arc<Topology>, Arc<AtomicBool>),
    Route(RoutePlan),
    Undo,
}

pub struct Worker {
    jobs: Sender<Job>,
    thread: JoinHandle<()>,
    /// Shared by all moves that have been asked for since the last cancellation.
    cancel: Arc<AtomicBool>,
}

impl Worker {
    pub fn start(deliver: impl Fn(Done) + Send + 'static) -> io::Result<Self> {
        let (jobs, inbox) = mpsc::channel();
        let thread = thread::Builder::new().name("place".into()).spawn(move || {
            let mut changes = Vec::new();
            for job in inbox {
                deliver(match job {
                    Job::Pin(plan, topology, cancel) => {
                        let progress = &mut |progress| deliver(Done::Moving(progress));
                        let result = apply(&plan, &topology, &mut Control { cancel: &cancel, progress });
                        let changed = result.as_ref().ok().filter(|report| report.changed_anything());
                        if let Some(report) = changed {
                            changes.extend(plan.request.processes.iter().map(|&id| Change::Pin(id, report.batch)));
                        }
                        Done::Pinned(result)
                    }
                    Job::Route(plan) => {
                        let report = irq::route(&plan);
                        changes.extend((!report.moved.is_empty()).then(|| Change::Route(report.moved.clone())));
                        Done::Routed(report)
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

    pub fn route(&self, plan: RoutePlan) {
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

fn undo_last(changes: &mut Vec<Change>) -> Done {
    let (process, batch) = match changes.pop() {
        None => return Done::NothingToUndo,
        Some(Change::Route(moved)) => return Done::RoutesRestored(irq::restore(&moved)),
        Some(Change::Pin(process, batch)) => (process, batch),
    };
    let result = undo(process, Some(batch), false, &Listings::default());
    let is_refused = |report: &PinReport| {
        !report.changed_anything() && report.processes.iter().any(|own| !own.outcome.threads.is_empty())
    };
    changes.extend(result.as_ref().is_ok_and(is_refused).then_some(Change::Pin(process, batch)));
    let next = if let Some(&Change::Pin(process, _)) = changes.last() { Some(process) } else { None };
    Done::Undone(result, next)
}
