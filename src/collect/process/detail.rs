//! Reads a process's threads and cgroup. This is done only for busy or requested processes.

use std::sync::Arc;

use procfs::process::Stat;

use super::ProcessFolder;
use super::threads::{MAX_SMALL_THREADS, ProcessState, ProcessThreadReader, ReadBudget, ThreadTracker, refresh_masks};
use super::unit_files::UnitFiles;
use crate::collect::state::BalancedReader;
use crate::ids::{CpuId, CpuSet, NodeSet, Tid};
use crate::sample::{Cgroup, ModeTimes, Process, ProcessDetail, Thread, vcpu_number};
use crate::sys::affinity;
use crate::sys::clock::now_ns;
use crate::text::Text;

/// User plus system time. Guest time is already included in `utime`.
pub fn cpu_ms(stat: &Stat) -> u64 {
    ticks_in_ms(stat.utime.saturating_add(stat.stime))
}

pub fn mode_times(user_ticks: u64, system_ticks: u64) -> ModeTimes {
    ModeTimes { user_ms: ticks_in_ms(user_ticks), system_ms: ticks_in_ms(system_ticks) }
}

fn ticks_in_ms(ticks: u64) -> u64 {
    ticks.saturating_mul(1000) / procfs::ticks_per_second().max(1)
}

pub fn last_cpu(stat: &Stat) -> CpuId {
    CpuId(stat.processor.map_or(0, i32::unsigned_abs))
}

/// Reads a process's [`ProcessDetail`], and holds the state that all processes share.
pub struct DetailReader {
    /// Whether a pid in `/proc` means the same process in a system call.
    pub pids_are_ours: bool,
    pub budget: ReadBudget,
    pub previous_scan_ns: u64,
    pub unit_files: UnitFiles,
    pub balanced: BalancedReader,
}

impl DetailReader {
    /// Reads the threads. The cgroup and the allowed memory nodes are reread only if `is_due`, or if a mask has changed.
    pub fn read(&mut self, process: &Process, tracker: &mut ThreadTracker, is_due: bool) -> Option<Arc<ProcessDetail>> {
        let folder = ProcessFolder::open_without_totals(process.id.pid).filter(|folder| folder.id() == process.id)?;
        let read_ns = now_ns();
        let tasks = LiveThreads { folder: Some(&folder), process, pids_are_ours: self.pids_are_ours };
        let threads = match &process.detail {
            Some(earlier) => {
                let needs_listing = folder.stat.num_threads != earlier.threads.len() as i64;
                let previous_ns = earlier.read_ns.max(self.previous_scan_ns);
                let state = ProcessState { cpu_ms: process.cpu_ms, needs_listing, previous_ns };
                tracker.update(&tasks, &earlier.threads, state, &mut self.budget)
            }
            None => tracker.read_all(&tasks, &[], process.cpu_ms, &mut self.budget),
        };
        let (cgroup, memory_nodes) = match &process.detail {
            Some(earlier) if !is_due && !has_other_masks(&earlier.threads, &threads) => {
                (earlier.cgroup.clone(), earlier.memory_nodes.clone())
            }
            _ => read_cpuset(&folder),
        };
        let unit_placement =
            cgroup.as_ref().map(|cgroup| self.unit_files.placement(cgroup, read_ns)).unwrap_or_default();
        let balanced = self.balanced.placement(process.id, cgroup.as_ref(), read_ns);
        Some(Arc::new(ProcessDetail { read_ns, threads, cgroup, memory_nodes, unit_placement, balanced }))
    }

    pub fn has_changed_mask(&self, process: &Process, tracker: &mut ThreadTracker) -> bool {
        let tasks = LiveThreads { folder: None, process, pids_are_ours: self.pids_are_ours };
        tracker.has_changed_mask(&tasks, process.threads())
    }

    pub fn with_current_masks(&self, process: &Process) -> Option<Arc<ProcessDetail>> {
        let mut detail = process.detail.as_deref()?.clone();
        refresh_masks(&LiveThreads { folder: None, process, pids_are_ours: self.pids_are_ours }, &mut detail.threads);
        if has_other_masks(process.threads(), &detail.threads)
            && let Ok(folder) = ProcessFolder::reopen(process.id)
        {
            (detail.cgroup, detail.memory_nodes) = read_cpuset(&folder);
        }
        Some(Arc::new(detail))
    }
}

fn read_cpuset(folder: &ProcessFolder) -> (Option<Cgroup>, Option<NodeSet>) {
    (folder.cgroup(folder.id().pid.main_thread()), folder.memory_nodes())
}

/// A new cpuset changes the masks. Beside the old cpuset, they would pass for somebody's pin.
fn has_other_masks(earlier: &[Thread], now: &[Thread]) -> bool {
    now.iter().any(|thread| {
        let index = earlier.binary_search_by_key(&thread.tid, |earlier| earlier.tid);
        index.is_ok_and(|index| earlier[index].allowed != thread.allowed)
    })
}

struct LiveThreads<'a> {
    /// `None` when only affinity masks are read.
    folder: Option<&'a ProcessFolder>,
    process: &'a Process,
    pids_are_ours: bool,
}

impl ProcessThreadReader for LiveThreads<'_> {
    fn tids(&self) -> Vec<Tid> {
        match self.folder.filter(|folder| folder.stat.num_threads != 1) {
            Some(folder) => folder.tids(),
            None => vec![self.process.id.pid.main_thread()],
        }
    }

    fn read(&self, tid: Tid, earlier: Option<&Thread>) -> Option<Thread> {
        let (folder, process) = (self.folder?, self.process);
        let stat = folder.thread_stat(tid)?;
        let cpu_ms = cpu_ms(&stat);
        let running = stat.state == 'R';
        // A thread that slept the whole time has not waited for a CPU, which saves reading `schedstat` for most
        // threads. In the first read of a large process, a thread that has never worked needs no baseline yet.
        let is_unused = !running && cpu_ms == 0 && vcpu_number(&stat.comm).is_none();
        let wait_ms = match earlier {
            Some(earlier) if !running && !earlier.running && earlier.cpu_ms == cpu_ms => earlier.wait_ms,
            None if is_unused && process.detail.is_none() && process.thread_count as usize > MAX_SMALL_THREADS => None,
            _ => folder.thread_wait_ms(tid),
        };
        let name = if stat.comm == *process.name { process.name.clone() } else { Text::from(&stat.comm) };
        let cpu = last_cpu(&stat);
        Some(Thread { tid, name, cpu_ms, cpu, wait_ms, running, allowed: self.mask(tid), stale_since_ns: None })
    }

    fn mask(&self, tid: Tid) -> Option<CpuSet> {
        if self.pids_are_ours { affinity::get(tid).ok() } else { None }
    }
}
