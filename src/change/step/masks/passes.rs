//! Changes all threads of a process, and all processes of a workload, while they keep starting new ones.

use std::collections::{BTreeSet, HashSet};

use crate::change::host::{Host, ThreadStatus, Threads};
use crate::change::results::{ChangeReport, MaskResult, ThreadResults};
use crate::ids::{CpuSet, ProcessId, Tid};

/// A thread that is being cloned has its creator's old mask before it is listed, so one clean pass is not proof.
const CLEAN_PASSES: u32 = 3;
const MAX_PASSES: u32 = 100;
/// The same for processes. Each of these passes reads all of `/proc`.
const CLEAN_PROCESS_PASSES: u32 = 2;
const MAX_PROCESS_PASSES: u32 = 16;

/// What to do with one thread.
pub enum MaskAction {
    /// What to ask for, and what to expect when reading back.
    Set {
        ask: CpuSet,
        expect: CpuSet,
    },
    Keep(MaskResult),
}

pub fn tids(threads: &dyn Threads, only: Option<Tid>) -> Vec<Tid> {
    only.map_or_else(|| threads.tids(), |tid| vec![tid])
}

/// Repeats over the threads until no new one needs a change, as a new thread inherits its creator's mask.
/// `action_for` gets each thread's present mask, and returns None for one that the change is not about.
pub fn set_threads(
    host: &dyn Host,
    threads: &dyn Threads,
    only: Option<Tid>,
    action_for: &dyn Fn(Tid, &ThreadStatus, &CpuSet) -> Option<MaskAction>,
) -> ThreadResults {
    let online = host.cpu_list("online");
    let mut outcome = ThreadResults::default();
    let mut seen = HashSet::new();
    let mut clean_passes = 0;
    let mut last_change = 0;
    for pass in 0..MAX_PASSES {
        clean_passes += 1;
        // The newest first: they are the likeliest to start another, or to end unseen.
        for tid in tids(threads, only).into_iter().rev().filter(|&tid| seen.insert(tid)) {
            let (Some(status), Ok(before)) = (threads.status(tid), threads.mask(tid)) else {
                // It has ended, which is normal. It may have started a thread with its old mask first.
                clean_passes = 0;
                continue;
            };
            let (ask, expect) = match action_for(tid, &status, &before) {
                Some(MaskAction::Set { ask, expect }) => (ask, expect),
                Some(MaskAction::Keep(result)) => {
                    outcome.threads.insert(tid, (status.name, result));
                    continue;
                }
                None => continue,
            };
            let result = match threads.set_mask(tid, &ask).and_then(|()| threads.mask(tid)) {
                Ok(got) => {
                    if before != got {
                        (clean_passes, last_change, outcome.changed) = (0, pass, true);
                    }
                    let missing = &expect - &got;
                    let is_narrowed = online.as_ref().map_or(!missing.is_empty(), |online| missing.intersects(online));
                    if is_narrowed { MaskResult::Narrowed(got) } else { MaskResult::Set(got) }
                }
                Err(error) if error.raw_os_error() == Some(libc::ESRCH) => continue,
                Err(error) => MaskResult::of_error(&error, status.flags),
            };
            outcome.threads.insert(tid, (status.name, result));
        }
        if clean_passes == CLEAN_PASSES {
            break;
        }
        std::thread::yield_now();
    }
    outcome.unsettled = last_change + CLEAN_PASSES >= MAX_PASSES;
    outcome
}

/// Repeats a pass over processes until it has nothing more to change. Returns false if that never happens.
pub fn repeat_until_clean(mut changes_anything: impl FnMut() -> bool) -> bool {
    let mut clean_passes = 0;
    (0..MAX_PROCESS_PASSES).any(|_| {
        clean_passes = if changes_anything() { 0 } else { clean_passes + 1 };
        clean_passes == CLEAN_PROCESS_PASSES
    })
}

/// Gives a mask to each thread that may use its whole cpuset. Returns false if that should be tried again.
pub fn confine_free_threads(
    host: &dyn Host,
    processes: &dyn Fn() -> Vec<ProcessId>,
    mask: &CpuSet,
    report: &mut ChangeReport,
) -> bool {
    let (mut seen, mut has_failures) = (BTreeSet::new(), false);
    let online = host.cpu_list("online");
    let is_settled = repeat_until_clean(|| {
        let reported = report.processes.len();
        for id in processes().into_iter().filter(|&id| seen.insert(id)) {
            let Some(threads) = report.add_error(host.open(id)).flatten() else { continue };
            let outcome = set_threads(host, &*threads, None, &|tid, _, present| {
                let is_free = threads.cpuset(tid).or_else(|| online.clone())?.is_subset(present);
                is_free.then(|| MaskAction::Set { ask: mask.clone(), expect: mask.clone() })
            });
            has_failures |= outcome.has_failures();
            if outcome.changed || outcome.has_failures() {
                report.add_process(id, threads.name(), outcome);
            }
        }
        report.processes.len() > reported
    });
    is_settled && !has_failures
}
