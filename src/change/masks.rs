//! Sets masks and takes them back. Every thread is reached through its process's open `/proc` folder, and checked
//! there just before the call, so that a reused pid or tid is never touched.

use std::collections::{BTreeMap, HashSet};

use serde::{Deserialize, Serialize};

use super::results::{MaskResult, ThreadResults};
use crate::collect::process::ProcessFolder;
use crate::ids::{CpuId, CpuSet, Tid};
use crate::sys::affinity;
use crate::sysfs::{CPU_DIR, SysFs};

/// A thread that is being cloned has its creator's old mask before it is listed, so one clean pass is not proof.
const CLEAN_PASSES: u32 = 3;
const MAX_PASSES: u32 = 100;

/// Each thread's own mask before a pin.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct SavedMasks {
    /// The one thread that was pinned, if it was only one.
    only: Option<Tid>,
    threads: BTreeMap<Tid, SavedThreadMask>,
    /// For threads that are born later: the main thread's.
    heirs: Option<SavedThreadMask>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct SavedThreadMask {
    started: u64,
    mask: CpuSet,
    /// It could use its whole cpuset. A requested mask outlives changes of the cpuset, so asking for the
    /// same list again would pin a thread that never was.
    was_unpinned: bool,
}

/// What to ask for, and what to expect when reading back.
struct MaskRequest {
    ask: CpuSet,
    expect: CpuSet,
}

fn cpu_list(name: &str) -> Option<CpuSet> {
    SysFs::live().parse(&format!("{CPU_DIR}/{name}"))
}

impl SavedMasks {
    /// None if there is no such thread, or none left at all.
    pub fn read(folder: &ProcessFolder, only: Option<Tid>) -> Option<Self> {
        let online = cpu_list("online");
        let remember = |tid| {
            let (started, mask) = (folder.thread_stat(tid)?.starttime, folder.thread_mask(tid)?);
            let room = folder.cgroup(tid).and_then(|cgroup| cgroup.cpus).or_else(|| online.clone());
            let was_unpinned = room.is_some_and(|room| room.is_subset(&mask));
            Some((tid, SavedThreadMask { started, mask, was_unpinned }))
        };
        let threads: BTreeMap<_, _> = tids(folder, only).into_iter().filter_map(remember).collect();
        let heirs = threads.get(&folder.id().pid.main_thread()).filter(|_| only.is_none()).cloned();
        (!threads.is_empty()).then_some(Self { only, threads, heirs })
    }

    /// For a process that was born under the pin, and so never had masks of its own.
    pub fn inherited(&self) -> Self {
        Self { heirs: self.heirs.clone(), ..Self::default() }
    }

    /// The threads that something else has moved off the CPUs of the pin, and their masks.
    pub fn strays(&self, folder: &ProcessFolder, pinned: &CpuSet) -> Vec<(Tid, CpuSet)> {
        let masks = tids(folder, self.only).into_iter().filter_map(|tid| Some((tid, folder.thread_mask(tid)?)));
        masks.filter(|(_, mask)| !mask.is_subset(pinned)).collect()
    }

    pub fn restore(&self, folder: &ProcessFolder) -> ThreadResults {
        let possible = cpu_list("possible");
        walk(folder, self.only, |tid, started| {
            let earlier =
                self.threads.get(&tid).filter(|earlier| earlier.started == started).or(self.heirs.as_ref())?;
            let ask = possible.as_ref().filter(|_| earlier.was_unpinned).unwrap_or(&earlier.mask);
            Some(MaskRequest { ask: ask.clone(), expect: earlier.mask.clone() })
        })
    }
}

pub fn pin(folder: &ProcessFolder, only: Option<Tid>, cpus: &CpuSet, spread: &BTreeMap<Tid, CpuId>) -> ThreadResults {
    walk(folder, only, |tid, _| {
        let mask = spread.get(&tid).map_or_else(|| cpus.clone(), |&cpu| CpuSet::single(cpu));
        Some(MaskRequest { ask: mask.clone(), expect: mask })
    })
}

fn tids(folder: &ProcessFolder, only: Option<Tid>) -> Vec<Tid> {
    only.map_or_else(|| folder.tids(), |tid| vec![tid])
}

/// Goes over the threads until no new one needs a change, as a new thread inherits its creator's mask.
fn walk(folder: &ProcessFolder, only: Option<Tid>, wish: impl Fn(Tid, u64) -> Option<MaskRequest>) -> ThreadResults {
    let online = cpu_list("online");
    let mut outcome = ThreadResults::default();
    let mut seen = HashSet::new();
    let mut clean_passes = 0;
    let mut last_change = 0;
    for pass in 0..MAX_PASSES {
        clean_passes += 1;
        // The newest first: they are the likeliest to start another, or to end unseen.
        for tid in tids(folder, only).into_iter().rev().filter(|&tid| seen.insert(tid)) {
            let stat = folder.thread_stat(tid);
            let before = stat.as_ref().and_then(|_| affinity::get(tid).ok());
            let (Some(stat), Some(before)) = (stat, before) else {
                // It has ended, which is normal. It may have handed its old mask on first.
                clean_passes = 0;
                continue;
            };
            let Some(MaskRequest { ask, expect }) = wish(tid, stat.starttime) else { continue };
            let result = match affinity::set(tid, &ask).and_then(|()| affinity::get(tid)) {
                Ok(got) => {
                    if before != got {
                        (clean_passes, last_change) = (0, pass);
                    }
                    let missing = &expect - &got;
                    let is_narrowed = online.as_ref().map_or(!missing.is_empty(), |online| missing.intersects(online));
                    if is_narrowed { MaskResult::Narrowed(got) } else { MaskResult::Set(got) }
                }
                Err(error) if error.raw_os_error() == Some(libc::ESRCH) => continue,
                Err(error) => MaskResult::of_error(&error, stat.flags),
            };
            outcome.threads.insert(tid, ((&stat.comm).into(), result));
        }
        if clean_passes == CLEAN_PASSES {
            break;
        }
        std::thread::yield_now();
    }
    outcome.unsettled = last_change + CLEAN_PASSES >= MAX_PASSES;
    outcome
}
