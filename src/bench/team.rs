//! Runs one pinned thread on each of some CPUs, and lets them start each pass together.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::{hint, panic, thread};

use super::error::BenchError;
use crate::ids::{CpuId, CpuSet};
use crate::sys::affinity;

/// A barrier that spins. Waking hundreds of threads from a futex takes about as long as a pass.
pub struct Team<'a> {
    size: usize,
    arrived: AtomicUsize,
    /// Twice the number of meetings, plus the answer of the last one.
    outcome: AtomicUsize,
    has_failed: AtomicBool,
    cancel: &'a AtomicBool,
}

impl<'a> Team<'a> {
    /// The results are in the order of the jobs. If one thread fails, the others stop at their next meeting.
    pub fn run<J: Send, R: Send>(
        jobs: Vec<(CpuId, J)>,
        cancel: &'a AtomicBool,
        work: impl Fn(&Self, CpuId, J) -> Result<R, BenchError> + Sync,
    ) -> Result<Vec<R>, BenchError> {
        let (arrived, outcome, has_failed) = Default::default();
        let team = Self { size: jobs.len(), arrived, outcome, has_failed, cancel };
        let fail = |_: &BenchError| team.has_failed.store(true, Ordering::Relaxed);
        let pinned_work = |cpu, job| {
            affinity::set(affinity::this_thread(), &CpuSet::single(cpu)).map_err(|_| BenchError::LostCpu(cpu))?;
            let result = work(&team, cpu, job)?;
            if affinity::this_cpu() == Some(cpu) { Ok(result) } else { Err(BenchError::LostCpu(cpu)) }
        };
        let mut results = thread::scope(|scope| {
            let spawn = |(cpu, job)| {
                let thread =
                    thread::Builder::new().spawn_scoped(scope, move || pinned_work(cpu, job).inspect_err(fail));
                thread.map_err(BenchError::Spawn).inspect_err(fail)
            };
            let threads = Vec::from_iter(jobs.into_iter().map(spawn));
            Vec::from_iter(
                threads.into_iter().map(|thread| thread?.join().unwrap_or_else(|cause| panic::resume_unwind(cause))),
            )
        });
        // The thread that failed has the cause. The others only say that they were interrupted.
        results.sort_by_key(|result| matches!(result, Err(BenchError::Interrupted)));
        results.into_iter().collect()
    }

    /// Waits for all threads, and gives each the answer of the last to arrive.
    pub fn agree(&self, answer: bool) -> Result<bool, BenchError> {
        let before = self.outcome.load(Ordering::Acquire);
        if self.arrived.fetch_add(1, Ordering::AcqRel) + 1 == self.size {
            self.arrived.store(0, Ordering::Relaxed);
            self.outcome.store((before | 1) + 1 + usize::from(answer), Ordering::Release);
        }
        loop {
            self.check()?;
            match self.outcome.load(Ordering::Acquire) {
                outcome if outcome == before => hint::spin_loop(),
                outcome => return Ok(outcome & 1 == 1),
            }
        }
    }

    /// Fails after Ctrl-C, or once another thread has failed.
    pub fn check(&self) -> Result<(), BenchError> {
        let is_over = self.has_failed.load(Ordering::Relaxed) || self.cancel.load(Ordering::Relaxed);
        if is_over { Err(BenchError::Interrupted) } else { Ok(()) }
    }
}
