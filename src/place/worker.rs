//! Pins and undoes on a thread of its own, in the order asked, so that ten thousand threads hold up no key.

use std::io;
use std::sync::mpsc::{self, Sender};
use std::thread::{self, JoinHandle};

use super::{Outcome, PinError, Pinning, Plan, Undo};
use crate::ids::ProcessId;

pub enum Done {
    Pinned(ProcessId, Result<Outcome, PinError>),
    Undone(ProcessId, Result<Outcome, PinError>),
    NothingToUndo,
}

enum Job {
    Pin(Plan),
    Undo,
}

pub struct Worker {
    jobs: Sender<Job>,
    thread: JoinHandle<()>,
}

impl Worker {
    pub fn start(deliver: impl Fn(Done) + Send + 'static) -> io::Result<Self> {
        let (jobs, inbox) = mpsc::channel();
        let thread = thread::Builder::new().name("pin".into()).spawn(move || {
            let mut undos = Vec::new();
            for job in inbox {
                deliver(match job {
                    Job::Pin(plan) => Done::Pinned(plan.target.process, pin(&plan, &mut undos)),
                    Job::Undo => {
                        undos.pop().map_or(Done::NothingToUndo, |undo| Done::Undone(undo.target.process, undo.apply()))
                    }
                });
            }
        })?;
        Ok(Self { jobs, thread })
    }

    pub fn pin(&self, plan: Plan) {
        self.send(Job::Pin(plan));
    }

    /// Takes back the latest pin that has not been taken back.
    pub fn undo(&self) {
        self.send(Job::Undo);
    }

    /// Waits for the jobs in hand, so that quitting leaves no process half pinned.
    pub fn finish(self) {
        drop(self.jobs);
        let _ = self.thread.join();
    }

    fn send(&self, job: Job) {
        // The thread outlives this handle, so there is always a receiver.
        let _ = self.jobs.send(job);
    }
}

fn pin(plan: &Plan, undos: &mut Vec<Undo>) -> Result<Outcome, PinError> {
    let pinning = Pinning::prepare(plan)?;
    let outcome = pinning.apply()?;
    undos.extend(outcome.changed_anything().then_some(pinning.undo));
    Ok(outcome)
}
