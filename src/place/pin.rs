//! Sets masks and takes them back. Every thread is reached through its process's open `/proc` folder, and checked
//! there just before the call, so that a reused pid or tid is never touched.

use std::collections::{BTreeMap, HashSet};

use super::outcome::{Outcome, Verdict};
use super::{Plan, Target};
use crate::collect::process::{FindError, ProcessFolder, foreign_proc};
use crate::ids::{CpuSet, Tid};
use crate::source::{CPU_DIR, Source};
use crate::sys::affinity;

/// A thread that is being cloned has its creator's old mask before it is listed, so one clean pass is not proof.
const CLEAN_PASSES: u32 = 3;
const MOST_PASSES: u32 = 100;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum PinError {
    #[error(transparent)]
    Process(#[from] FindError),
    #[error("thread {0} has ended, or is not of this process")]
    NoThread(Tid),
    #[error("{0}")]
    ForeignProc(&'static str),
}

/// Each thread's own mask before a pin.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Undo {
    pub target: Target,
    threads: BTreeMap<Tid, Earlier>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
struct Earlier {
    started: u64,
    mask: CpuSet,
    /// It could use its whole cpuset. A requested mask outlives changes of the cpuset, so asking for the
    /// same list again would pin a thread that never was.
    was_unpinned: bool,
}

/// What to ask for, and what to expect when reading back.
struct Request<'a> {
    ask: &'a CpuSet,
    expect: &'a CpuSet,
}

/// A pin that knows how to be undone, and has changed nothing yet.
pub struct Pinning {
    folder: ProcessFolder,
    cpus: CpuSet,
    pub undo: Undo,
}

fn open(target: Target) -> Result<ProcessFolder, PinError> {
    foreign_proc().map_or(Ok(()), |reason| Err(PinError::ForeignProc(reason)))?;
    Ok(ProcessFolder::reopen(target.process)?)
}

fn cpu_list(name: &str) -> Option<CpuSet> {
    Source::live().parse(&format!("{CPU_DIR}/{name}"))
}

impl Pinning {
    pub fn prepare(plan: &Plan) -> Result<Self, PinError> {
        let folder = open(plan.target)?;
        let online = cpu_list("online");
        let remember = |tid| {
            let (started, mask) = (folder.thread_stat(tid)?.starttime, folder.thread_mask(tid)?);
            let room = folder.cgroup(tid).and_then(|cgroup| cgroup.cpus).or_else(|| online.clone());
            let was_unpinned = room.is_some_and(|room| room.is_subset(&mask));
            Some((tid, Earlier { started, mask, was_unpinned }))
        };
        let threads: BTreeMap<_, _> = tids(&folder, plan.target).into_iter().filter_map(remember).collect();
        if threads.is_empty() {
            return Err(gone(plan.target));
        }
        Ok(Self { folder, cpus: plan.cpus.clone(), undo: Undo { target: plan.target, threads } })
    }

    pub fn apply(&self) -> Result<Outcome, PinError> {
        walk(&self.folder, self.undo.target, |_, _| Some(Request { ask: &self.cpus, expect: &self.cpus }))
    }
}

impl Undo {
    /// A thread that was born since the pin gets the main thread's earlier mask.
    pub fn apply(&self) -> Result<Outcome, PinError> {
        let folder = open(self.target)?;
        let possible = cpu_list("possible");
        let main = self.threads.get(&self.target.process.pid.main_thread()).filter(|_| self.target.thread.is_none());
        walk(&folder, self.target, |tid, started| {
            let earlier = self.threads.get(&tid).filter(|earlier| earlier.started == started).or(main)?;
            let ask = possible.as_ref().filter(|_| earlier.was_unpinned).unwrap_or(&earlier.mask);
            Some(Request { ask, expect: &earlier.mask })
        })
    }
}

fn tids(folder: &ProcessFolder, target: Target) -> Vec<Tid> {
    target.thread.map_or_else(|| folder.tids(), |tid| vec![tid])
}

fn gone(target: Target) -> PinError {
    target.thread.map_or(FindError::Ended(target.process.pid).into(), PinError::NoThread)
}

/// Goes over the threads until no new one needs a change, as a new thread inherits its creator's mask.
fn walk<'a>(
    folder: &ProcessFolder,
    target: Target,
    request: impl Fn(Tid, u64) -> Option<Request<'a>>,
) -> Result<Outcome, PinError> {
    let online = cpu_list("online");
    let mut outcome = Outcome::default();
    let mut seen = HashSet::new();
    let mut clean_passes = 0;
    for _ in 0..MOST_PASSES {
        clean_passes += 1;
        for tid in tids(folder, target).into_iter().filter(|&tid| seen.insert(tid)) {
            // A thread that ends during the walk is normal.
            let Some(stat) = folder.thread_stat(tid) else { continue };
            let Some(Request { ask, expect }) = request(tid, stat.starttime) else { continue };
            let before = affinity::get(tid).ok();
            let verdict = match affinity::set(tid, ask).and_then(|()| affinity::get(tid)) {
                Ok(got) => {
                    if before.as_ref() != Some(&got) {
                        clean_passes = 0;
                    }
                    let missing = expect - &got;
                    let is_narrowed = online.as_ref().map_or(!missing.is_empty(), |online| missing.intersects(online));
                    if is_narrowed { Verdict::Narrowed(got) } else { Verdict::Set(got) }
                }
                Err(error) if error.raw_os_error() == Some(libc::ESRCH) => continue,
                Err(error) => Verdict::of_error(&error, stat.flags),
            };
            outcome.threads.insert(tid, ((&stat.comm).into(), verdict));
        }
        if clean_passes == CLEAN_PASSES {
            break;
        }
        std::thread::yield_now();
    }
    outcome.unsettled = clean_passes < CLEAN_PASSES;
    if outcome.threads.is_empty() { Err(gone(target)) } else { Ok(outcome) }
}
