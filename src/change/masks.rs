//! Sets and restores affinity masks. Each thread is checked in its process's open `/proc` folder just before the
//! call, so that a reused pid or tid is never touched.

use std::collections::{BTreeMap, HashSet};

use serde::{Deserialize, Serialize};

use super::plan::PinPlan;
use super::results::{MaskResult, PF_NO_SETAFFINITY, ThreadResults};
use crate::collect::process::ProcessFolder;
use crate::ids::{CpuSet, Tid};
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
    /// The main thread's mask, for threads that are started later.
    #[serde(rename = "heirs")]
    for_new_threads: Option<SavedThreadMask>,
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

pub fn cpuset_of(folder: &ProcessFolder, tid: Tid) -> Option<CpuSet> {
    folder.cgroup(tid)?.cpus
}

impl SavedMasks {
    /// None if there is no such thread, or none left at all.
    pub fn read(folder: &ProcessFolder, only: Option<Tid>) -> Option<Self> {
        let online = cpu_list("online");
        let save = |tid| {
            let (started, mask) = (folder.thread_stat(tid)?.starttime, folder.thread_mask(tid)?);
            let usable = cpuset_of(folder, tid).or_else(|| online.clone());
            let was_unpinned = usable.is_some_and(|usable| usable.is_subset(&mask));
            Some((tid, SavedThreadMask { started, mask, was_unpinned }))
        };
        let threads: BTreeMap<_, _> = tids(folder, only).into_iter().filter_map(save).collect();
        let for_new_threads = threads.get(&folder.id().pid.main_thread()).filter(|_| only.is_none()).cloned();
        (!threads.is_empty()).then_some(Self { only, threads, for_new_threads })
    }

    /// For a process that was started under the pin, and so never had masks of its own.
    pub fn inherited(&self) -> Self {
        Self { for_new_threads: self.for_new_threads.clone(), ..Self::default() }
    }

    pub fn covers_new_threads(&self) -> bool {
        self.for_new_threads.is_some()
    }

    /// The present masks of the threads that it covers.
    pub fn present(&self, folder: &ProcessFolder) -> Vec<(Tid, CpuSet)> {
        tids(folder, self.only).into_iter().filter_map(|tid| Some((tid, folder.thread_mask(tid)?))).collect()
    }

    pub fn restore(&self, folder: &ProcessFolder) -> ThreadResults {
        let possible = cpu_list("possible");
        set_all(folder, self.only, &|tid, started| {
            let own = self.threads.get(&tid).filter(|earlier| earlier.started == started);
            let earlier = own.or(self.for_new_threads.as_ref())?;
            let ask = possible.as_ref().filter(|_| earlier.was_unpinned).unwrap_or(&earlier.mask);
            Some(MaskRequest { ask: ask.clone(), expect: earlier.mask.clone() })
        })
    }
}

pub fn pin(folder: &ProcessFolder, plan: &PinPlan) -> ThreadResults {
    set_all(folder, plan.request.thread, &|tid, _| {
        let mask = plan.mask_of(folder.id(), tid);
        Some(MaskRequest { ask: mask.clone(), expect: mask })
    })
}

/// What [`pin`] would return. The kernel checks permissions first, and then refuses an empty mask with `EINVAL`.
pub fn predict(folder: &ProcessFolder, plan: &PinPlan) -> ThreadResults {
    let predict = |tid| {
        let (stat, mask) = (folder.thread_stat(tid)?, plan.mask_of(folder.id(), tid));
        let cpuset = if plan.request.persist { Some(plan.new.clone()) } else { cpuset_of(folder, tid) };
        let granted = cpuset.map_or_else(|| mask.clone(), |cpuset| &cpuset & &mask);
        let error = affinity::set(tid, &CpuSet::default()).err()?;
        let is_permitted = match error.raw_os_error()? {
            libc::ESRCH => return None,
            libc::EINVAL => !granted.is_empty() && stat.flags & PF_NO_SETAFFINITY == 0,
            libc::EBUSY => affinity::get(tid).ok()?.is_subset(&mask),
            _ => false,
        };
        let result = match is_permitted {
            false => MaskResult::of_error(&error, stat.flags),
            true if granted == mask => MaskResult::Set(granted),
            true => MaskResult::Narrowed(granted),
        };
        Some((tid, ((&stat.comm).into(), result)))
    };
    ThreadResults {
        threads: tids(folder, plan.request.thread).into_iter().filter_map(predict).collect(),
        unsettled: false,
    }
}

fn tids(folder: &ProcessFolder, only: Option<Tid>) -> Vec<Tid> {
    only.map_or_else(|| folder.tids(), |tid| vec![tid])
}

/// Repeats over the threads until no new one needs a change, as a new thread inherits its creator's mask.
fn set_all(
    folder: &ProcessFolder,
    only: Option<Tid>,
    request_for: &dyn Fn(Tid, u64) -> Option<MaskRequest>,
) -> ThreadResults {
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
                // It has ended, which is normal. It may have started a thread with its old mask first.
                clean_passes = 0;
                continue;
            };
            let Some(MaskRequest { ask, expect }) = request_for(tid, stat.starttime) else { continue };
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
