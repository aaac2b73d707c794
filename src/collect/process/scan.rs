//! The scan of all processes. Most are asleep, and those cost one system call each and no file.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use procfs::process::Stat;
use procfs::{Current, Meminfo};

use super::{ProcessFolder, numbers_in, qemu, unusable_proc};
use crate::ids::{CpuId, CpuSet, Pid, Tid};
use crate::sample::{Detail, Process, Thread, vcpu_number};
use crate::sys::{self, clock::now_ns};
use crate::text::Text;

/// A sleeping process can still lose pages or change its cgroup, so each is read once in so many scans.
const REFRESH_SCANS: u32 = 16;
const WANTED_REFRESH_SCANS: u32 = 4;
/// So many of the busiest processes get their threads read.
const BUSIEST: usize = 16;
/// So do further busy ones, up to this many threads for each CPU of the machine.
const THREADS_PER_CPU: usize = 8;
const NOTABLE_MS: u64 = 100;

pub struct Scanner {
    known: BTreeMap<Pid, Known>,
    users: HashMap<u32, Text>,
    /// Whether a pid in `/proc` means the same process in a system call.
    pids_are_ours: bool,
    uses_hugetlb: bool,
    most_threads: u32,
    scans: u32,
}

struct Known {
    process: Arc<Process>,
    cpu_clock_ns: Option<u64>,
    /// CPU time gained in the last scan.
    gained_ms: u64,
    /// Whether it ran at all, even for less than a tick.
    stirred: bool,
    /// Its number of threads when it was last searched for vCPUs.
    searched_at: Option<u32>,
}

impl Scanner {
    pub fn new(cpus: usize) -> Self {
        let most_threads = (THREADS_PER_CPU * cpus).max(2048) as u32;
        let users = sysinfo::Users::new_with_refreshed_list().ok();
        let users = users.iter().flat_map(|users| users.iter()).map(|user| (**user.id(), user.name().into())).collect();
        Self {
            known: BTreeMap::new(),
            users,
            pids_are_ours: unusable_proc().is_none(),
            uses_hugetlb: false,
            most_threads,
            scans: 0,
        }
    }

    /// With `guests`, those are sought and count as wanted.
    pub fn scan(&mut self, wanted: &BTreeSet<Pid>, guests: bool) -> Vec<Arc<Process>> {
        if self.scans.is_multiple_of(REFRESH_SCANS) {
            self.uses_hugetlb =
                Meminfo::current().is_ok_and(|memory| memory.hugetlb.or(memory.hugepages_total) > Some(0));
        }
        self.scans = self.scans.wrapping_add(1);
        let mut earlier = std::mem::take(&mut self.known);
        let pids = numbers_in("/proc").into_iter().map(Pid);
        self.known = pids.filter_map(|pid| Some((pid, self.visit(pid, earlier.remove(&pid))?))).collect();

        let wanted = &if guests { &self.find_guests() | wanted } else { wanted.clone() };
        let detailed = &self.busiest() | wanted;
        let (scans, pids_are_ours) = (self.scans, self.pids_are_ours);
        for (pid, known) in &mut self.known {
            let process = &known.process;
            let is_due = is_due(*pid, scans, if wanted.contains(pid) { WANTED_REFRESH_SCANS } else { REFRESH_SCANS });
            let detail = match &process.detail {
                _ if !detailed.contains(pid) => None,
                Some(detail) if !known.stirred && !is_due => Some(with_present_masks(detail, pids_are_ours)),
                _ => read_detail(process, is_due, pids_are_ours),
            };
            known.set_detail(detail);
        }
        self.processes()
    }

    /// Leaves every counter as it is, so that the intervals before and after stay true.
    pub fn amend(&mut self, wanted: &BTreeSet<Pid>) -> Vec<Arc<Process>> {
        for pid in wanted {
            let Some(known) = self.known.get_mut(pid) else { continue };
            let detail = match &known.process.detail {
                Some(detail) => Some(with_present_masks(detail, self.pids_are_ours)),
                None => read_detail(&known.process, true, self.pids_are_ours),
            };
            known.set_detail(detail);
        }
        self.processes()
    }

    /// Each process is searched once, and again now and then if its threads have changed in number.
    pub fn find_guests(&mut self) -> BTreeSet<Pid> {
        for (&pid, known) in &mut self.known {
            let Process { id, name, thread_count, guest, .. } = &*known.process;
            let is_stale = |threads| threads != *thread_count && is_due(pid, self.scans, REFRESH_SCANS);
            if guest.is_some() || *thread_count < 2 {
                continue;
            }
            let is_certain = qemu::has_qemus_name(name) || known.process.vcpus().next().is_some();
            if is_certain || known.searched_at.is_none_or(is_stale) {
                known.searched_at = Some(*thread_count);
                let folder = ProcessFolder::reopen(*id).ok().filter(|folder| is_certain || qemu::has_vcpus(folder));
                // It is empty for a moment during an exec.
                if let Some(command_line) =
                    folder.and_then(|folder| folder.command_line()).filter(|line| !line.is_empty())
                {
                    Arc::make_mut(&mut known.process).guest = Some(Arc::new(qemu::parse(&command_line)));
                }
            }
        }
        self.known.iter().filter(|(_, known)| known.process.guest.is_some()).map(|(&pid, _)| pid).collect()
    }

    fn processes(&self) -> Vec<Arc<Process>> {
        self.known.values().map(|known| Arc::clone(&known.process)).collect()
    }

    /// None if the process has ended meanwhile, which is normal.
    fn visit(&mut self, pid: Pid, earlier: Option<Known>) -> Option<Known> {
        let cpu_clock_ns = self.pids_are_ours.then(|| sys::clock::process_cpu_ns(pid)).flatten();
        let stirred = cpu_clock_ns.is_none() || earlier.as_ref().is_none_or(|known| known.cpu_clock_ns != cpu_clock_ns);
        let searched_at = earlier.as_ref().and_then(|known| known.searched_at);
        let earlier = earlier.map(|known| known.process);
        if !stirred && !is_due(pid, self.scans, REFRESH_SCANS) {
            return Some(Known { process: earlier?, cpu_clock_ns, gained_ms: 0, stirred, searched_at });
        }
        let folder = ProcessFolder::open(pid)?;
        let (stat, uid) = (&folder.stat, folder.uid()?);
        let earlier = earlier.filter(|process| process.id == folder.id());
        let cpu_ms = cpu_ms(stat);
        // The kernel counts hugetlb pages apart, in a file that is dear enough to skip on hosts that use none.
        let huge_bytes = (self.uses_hugetlb && !folder.is_kernel_thread())
            .then(|| folder.hugetlb_bytes(pid.main_thread()))
            .flatten()
            .unwrap_or(0);
        let process = Process {
            id: folder.id(),
            parent: folder.parent(),
            name: Text::from(&stat.comm),
            user: self.users.entry(uid).or_insert_with(|| uid.to_string().into()).clone(),
            is_kernel_thread: folder.is_kernel_thread(),
            read_ns: earlier
                .as_ref()
                .filter(|before| before.cpu_ms == cpu_ms)
                .map_or_else(now_ns, |before| before.read_ns),
            cpu_ms,
            resident_bytes: stat.rss.saturating_mul(procfs::page_size()).saturating_add(huge_bytes),
            thread_count: stat.num_threads.try_into().unwrap_or(1),
            cpu: last_cpu(stat),
            detail: earlier.as_ref().and_then(|before| before.detail.clone()),
            pages: None,
            guest: earlier.as_ref().and_then(|before| before.guest.clone()),
        };
        // With nothing to compare yet, a process that has used much so far is the best guess at a busy one.
        let gained_ms = cpu_ms.saturating_sub(earlier.as_ref().map_or(0, |before| before.cpu_ms));
        let searched_at = searched_at.filter(|_| earlier.is_some());
        let process = earlier.filter(|before| **before == process).unwrap_or_else(|| Arc::new(process));
        Some(Known { process, cpu_clock_ns, gained_ms, stirred, searched_at })
    }

    fn busiest(&self) -> BTreeSet<Pid> {
        // The place of a process with one thread is known without reading it, so only its mask makes that worthwhile.
        let is_notable =
            |known: &&Known| known.gained_ms >= if known.process.thread_count > 1 { 1 } else { NOTABLE_MS };
        let mut busy: Vec<&Known> = self.known.values().filter(is_notable).collect();
        busy.sort_by_key(|known| Reverse(known.gained_ms));
        let mut threads = 0;
        let chosen = busy.iter().map(|known| &known.process).enumerate().filter(|&(rank, process)| {
            let is_chosen = rank < BUSIEST || (self.scans > 1 && threads + process.thread_count <= self.most_threads);
            threads += if is_chosen { process.thread_count } else { 0 };
            is_chosen
        });
        chosen.map(|(_, process)| process.id.pid).collect()
    }
}

impl Known {
    fn set_detail(&mut self, detail: Option<Arc<Detail>>) {
        if self.process.detail != detail {
            Arc::make_mut(&mut self.process).detail = detail;
        }
    }
}

/// Spreads the refreshes over the scans.
fn is_due(pid: Pid, scans: u32, period: u32) -> bool {
    pid.0.wrapping_add(scans).is_multiple_of(period)
}

/// Guest time is already within `utime`.
fn cpu_ms(stat: &Stat) -> u64 {
    stat.utime.saturating_add(stat.stime).saturating_mul(1000) / procfs::ticks_per_second().max(1)
}

fn last_cpu(stat: &Stat) -> CpuId {
    CpuId(stat.processor.map_or(0, i32::unsigned_abs))
}

fn mask(tid: Tid, pids_are_ours: bool) -> Option<CpuSet> {
    pids_are_ours.then(|| sys::affinity::get(tid).ok()).flatten()
}

/// The cgroup and its nodes are read again only if that `is_due`.
fn read_detail(process: &Process, is_due: bool, pids_are_ours: bool) -> Option<Arc<Detail>> {
    let folder = ProcessFolder::reopen(process.id).ok()?;
    let earlier = process.detail.as_deref().filter(|_| !is_due);
    // A thread that has slept throughout has not waited either, which saves a file for most. One that is asleep
    // when first seen needs a count only once it stirs, unless it is a vCPU.
    let wait_ms = |tid, stat: &Stat| match process.thread(tid) {
        Some(before) if stat.state != 'R' && !before.running && before.cpu_ms == cpu_ms(stat) => before.wait_ms,
        None if stat.state != 'R' && vcpu_number(&stat.comm).is_none() => None,
        _ => folder.thread_wait_ms(tid),
    };
    let thread = |tid, stat: &Stat| Thread {
        tid,
        name: if stat.comm == *process.name { process.name.clone() } else { Text::from(&stat.comm) },
        cpu_ms: cpu_ms(stat),
        cpu: last_cpu(stat),
        wait_ms: wait_ms(tid, stat),
        running: stat.state == 'R',
        allowed: mask(tid, pids_are_ours),
    };
    let read_ns = now_ns();
    let tids = if folder.stat.num_threads == 1 { vec![process.id.pid.main_thread()] } else { folder.tids() };
    let threads = tids.into_iter().filter_map(|tid| Some(thread(tid, &folder.thread_stat(tid)?))).collect();
    let cgroup = earlier.map_or_else(|| folder.cgroup(process.id.pid.main_thread()), |detail| detail.cgroup.clone());
    let memory_nodes = earlier.map_or_else(|| folder.memory_nodes(), |detail| detail.memory_nodes.clone());
    Some(Arc::new(Detail { read_ns, threads, cgroup, memory_nodes }))
}

/// Somebody else can change the mask of a thread that sleeps.
fn with_present_masks(detail: &Arc<Detail>, pids_are_ours: bool) -> Arc<Detail> {
    let mut updated = Arc::clone(detail);
    for (index, thread) in detail.threads.iter().enumerate() {
        if let Some(allowed) = mask(thread.tid, pids_are_ours).filter(|mask| Some(mask) != thread.allowed.as_ref()) {
            Arc::make_mut(&mut updated).threads[index].allowed = Some(allowed);
        }
    }
    updated
}
