//! Scans all processes. Each costs one system call for its CPU time, and files are read for only some of them.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use procfs::{Current, Meminfo};

use super::detail::{DetailReader, cpu_ms, last_cpu, mode_times};
use super::folder::ProcessFolder;
use super::listing::PidListing;
use super::threads::{MAX_SMALL_THREADS, ReadBudget, ThreadTracker};
use super::waits::{WaitCounter, main_thread_wait_ms};
use super::{qemu, unusable_proc};
use crate::ids::{Pid, Tid};
use crate::sample::{Process, ProcessDetail};
use crate::sys::clock::{now_ns, process_cpu_ns};
use crate::text::Text;

/// A sleeping process can still lose pages or change its cgroup, so each is reread at this interval, in scans.
const REFRESH_SCANS: u32 = 16;
/// With more processes than this, their `stat` is reread half as often.
const MANY_PROCESSES: usize = 1024;
const WANTED_REFRESH_SCANS: u32 = 4;
/// How many of the busiest processes have `stat` (name, size and CPU) read per scan: a base, plus some per CPU.
const STAT_READS: usize = 64;
const STAT_READS_PER_CPU: usize = 2;
/// Of those that gained less CPU time than this in a scan, only so many are among them.
const WORKING_NS: u64 = 1_000_000;
const WAKING_STAT_READS: usize = 16;
/// How many of the busiest processes have their threads read.
const BUSIEST_PROCESSES: usize = 16;
/// More busy processes have their threads read until the total reaches this many threads per CPU.
const THREADS_PER_CPU: usize = 8;
/// The CPU time per scan at which a process counts as busy. It is higher for a single-threaded process, whose CPU is
/// already known from `stat`, so that reading its thread only adds the affinity mask.
const BUSY_NS: u64 = 5_000_000;
const BUSY_SINGLE_THREAD_NS: u64 = 100_000_000;
/// How many scans the threads of a large process are kept after their last use, because the first read is expensive.
const KEEP_THREADS_SCANS: u32 = 30;
/// The most threads for which the kernel is asked to add up the user and system time of a wanted process.
const MAX_SUMMED_THREADS: usize = 1024;

pub struct ProcessScanner {
    known: BTreeMap<Pid, KnownProcess>,
    listing: PidListing,
    users: HashMap<u32, Text>,
    details: DetailReader,
    uses_hugetlb: bool,
    kernel_tracks_waits: bool,
    max_stat_reads: usize,
    max_threads: u32,
    scans: u32,
}

/// What the scanner remembers about a process between scans.
#[derive(Default)]
struct KnownProcess {
    process: Arc<Process>,
    /// From the process's CPU clock, or `None` if the clock cannot be read.
    cpu_ns: Option<u64>,
    /// CPU time gained in the last scan.
    gained_ns: u64,
    /// Whether it has gained a tick since its threads were last read.
    has_new_ticks: bool,
    /// Whether it has run since its `stat` was last read.
    is_stat_stale: bool,
    /// Its thread count when it was last searched for vCPUs.
    threads_at_vcpu_search: Option<u32>,
    /// The last scan that needed its threads.
    last_detail_scan: u32,
    tracker: Option<Box<ThreadTracker>>,
    /// The scan that found it.
    first_scan: u32,
    waits: WaitCounter,
}

impl ProcessScanner {
    pub fn new(cpus: usize, budget: ReadBudget) -> Self {
        let users = sysinfo::Users::new_with_refreshed_list().ok();
        let users = users.iter().flat_map(|users| users.iter()).map(|user| (**user.id(), user.name().into())).collect();
        let pids_are_ours = unusable_proc().is_none();
        Self {
            known: BTreeMap::new(),
            listing: PidListing::default(),
            users,
            details: DetailReader {
                unit_files: Default::default(),
                balanced: Default::default(),
                pids_are_ours,
                budget,
                previous_scan_ns: 0,
            },
            uses_hugetlb: false,
            kernel_tracks_waits: main_thread_wait_ms("self").is_some() || main_thread_wait_ms(1).is_some(),
            max_stat_reads: STAT_READS + STAT_READS_PER_CPU * cpus,
            max_threads: (THREADS_PER_CPU * cpus).max(2048) as u32,
            scans: 0,
        }
    }

    /// Scans all processes, and always reads the threads of those in `wanted`. With `guests`, VMs count as wanted too.
    pub fn scan(&mut self, wanted: &BTreeSet<Pid>, guests: bool) -> Vec<Arc<Process>> {
        let started_ns = now_ns();
        self.details.budget.refill(started_ns - self.details.previous_scan_ns);
        if self.scans.is_multiple_of(REFRESH_SCANS) {
            self.uses_hugetlb =
                Meminfo::current().is_ok_and(|memory| memory.hugetlb.or(memory.hugepages_total) > Some(0));
        }
        self.scans = self.scans.wrapping_add(1);
        let mut known = std::mem::take(&mut self.known);
        let pids = self.listing.update(known.keys().copied(), self.details.pids_are_ours);
        known.retain(|pid, _| pids.binary_search(pid).is_ok());
        let period = if pids.len() > MANY_PROCESSES { 2 * REFRESH_SCANS } else { REFRESH_SCANS };
        for pid in pids {
            if self.visit(pid, known.entry(pid).or_default(), wanted.contains(&pid), period).is_none() {
                known.remove(&pid);
            }
        }
        self.known = known;
        self.refresh_busiest_stats();

        let wanted = &if guests { &self.find_guests() | wanted } else { wanted.clone() };
        self.read_details(wanted);
        self.details.previous_scan_ns = started_ns;
        self.processes()
    }

    /// Reads the threads of the wanted processes that have none yet. No counter is updated, so that the rates of the
    /// previous and the next interval stay correct.
    pub fn amend(&mut self, wanted: &BTreeSet<Pid>) -> Vec<Arc<Process>> {
        for pid in wanted {
            if let Some(known) = self.known.get_mut(pid) {
                known.last_detail_scan = self.scans;
                if known.process.detail.is_none() {
                    known.read_detail(&mut self.details, true);
                }
            }
        }
        self.processes()
    }

    /// Rereads the affinity masks, such as after pinning. The next call of [`Self::amend`] returns them.
    pub fn refresh_masks(&mut self, wanted: &BTreeSet<Pid>) {
        for pid in wanted {
            if let Some(known) = self.known.get_mut(pid) {
                known.set_detail(self.details.with_current_masks(&known.process));
            }
        }
    }

    /// The pids of QEMU guests. Each process is checked once, and periodically again if its thread count has changed.
    pub fn find_guests(&mut self) -> BTreeSet<Pid> {
        for (&pid, known) in &mut self.known {
            let Process { id, name, thread_count, guest, .. } = &*known.process;
            let is_stale = |threads| threads != *thread_count && is_due(pid, self.scans, REFRESH_SCANS);
            if guest.is_some() || *thread_count < 2 {
                continue;
            }
            let is_certain = qemu::is_qemu_name(name) || known.process.vcpus().next().is_some();
            if is_certain || known.threads_at_vcpu_search.is_none_or(is_stale) {
                known.threads_at_vcpu_search = Some(*thread_count);
                let folder = ProcessFolder::reopen(*id).ok().filter(|folder| is_certain || qemu::has_vcpus(folder));
                // The command line is briefly empty during an exec.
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

    /// Updates one process. `None` if it has exited, which is normal.
    fn visit(&mut self, pid: Pid, known: &mut KnownProcess, is_wanted: bool, period: u32) -> Option<()> {
        let cpu_ns = if self.details.pids_are_ours { process_cpu_ns(pid) } else { None };
        // If the clock went backwards, the pid now belongs to a new process.
        let gained_ns = cpu_ns.zip(known.cpu_ns).and_then(|(now, before)| now.checked_sub(before));
        (known.cpu_ns, known.gained_ns) = (cpu_ns, gained_ns.unwrap_or(0));
        known.is_stat_stale |= gained_ns != Some(0);
        if let (Some(cpu_ns), Some(_)) = (cpu_ns, gained_ns) {
            known.set_cpu_time(whole_ticks_ms(cpu_ns));
        }
        if gained_ns.is_none() || (is_wanted && known.is_stat_stale) || is_due(pid, self.scans, period) {
            self.read_stat(pid, known, if is_wanted { MAX_SUMMED_THREADS } else { MAX_SMALL_THREADS })?;
        }
        Some(())
    }

    /// Reads `stat` of the busiest processes that have run since it was last read.
    fn refresh_busiest_stats(&mut self) {
        let stale = self.known.iter().filter(|(_, known)| known.is_stat_stale);
        let mut stale: Vec<_> = stale.map(|(&pid, known)| (Reverse(known.gained_ns), pid)).collect();
        stale.sort_unstable();
        let working = stale.partition_point(|&(Reverse(gained_ns), _)| gained_ns >= WORKING_NS);
        for (_, pid) in stale.into_iter().take(self.max_stat_reads.min(working + WAKING_STAT_READS)) {
            if let Some(mut known) = self.known.remove(&pid)
                && self.read_stat(pid, &mut known, MAX_SMALL_THREADS).is_some()
            {
                self.known.insert(pid, known);
            }
        }
    }

    /// Updates the process from its `stat` file, with the sums over up to `max_threads`. `None` if it has exited.
    fn read_stat(&mut self, pid: Pid, known: &mut KnownProcess, max_threads: usize) -> Option<()> {
        let is_large = known.cpu_ns.is_some() && known.process.thread_count as usize > max_threads;
        let folder = if is_large { ProcessFolder::open_without_totals(pid) } else { ProcessFolder::open(pid) }?;
        let stat = &folder.stat;
        let uid = folder.uid()?;
        if known.process.id != folder.id() {
            // There is no earlier reading yet, so total CPU time is the best guess at how busy the process is.
            let process = Arc::new(Process { read_ns: whole_ms_now_ns(), ..Process::default() });
            let cpu_ns = known.cpu_ns;
            let waits = if self.scans > 1 { WaitCounter::from_start() } else { WaitCounter::default() };
            let (gained_ns, first_scan) = (cpu_ns.unwrap_or(0), self.scans);
            *known = KnownProcess { process, cpu_ns, gained_ns, first_scan, waits, ..KnownProcess::default() };
        }
        if known.cpu_ns.is_none() {
            known.gained_ns = cpu_ms(stat).saturating_sub(known.process.cpu_ms).saturating_mul(1_000_000);
        }
        known.set_cpu_time(known.cpu_ns.map_or_else(|| cpu_ms(stat), whole_ticks_ms));
        // The kernel reports hugetlb pages separately, in a file that is too expensive to read on hosts that use none.
        let may_use_hugetlb = self.uses_hugetlb && !folder.is_kernel_thread();
        let huge_bytes = if may_use_hugetlb { folder.hugetlb_bytes(pid.main_thread()).unwrap_or(0) } else { 0 };
        let process = Process {
            id: folder.id(),
            parent: folder.parent(),
            name: Text::from(&stat.comm),
            user: self.users.entry(uid).or_insert_with(|| uid.to_string().into()).clone(),
            is_kernel_thread: folder.is_kernel_thread(),
            resident_bytes: stat.rss.saturating_mul(procfs::page_size()).saturating_add(huge_bytes),
            thread_count: stat.num_threads.try_into().unwrap_or(1),
            cpu: last_cpu(stat),
            modes: (!is_large && !folder.is_kernel_thread()).then(|| mode_times(stat.utime, stat.stime)),
            wait_ms: (self.kernel_tracks_waits && !folder.is_kernel_thread()).then_some(known.waits.total_ms),
            is_niced: stat.nice > 0 || stat.policy == Some(libc::SCHED_IDLE.unsigned_abs()),
            ..Process::clone(&known.process)
        };
        if *known.process != process {
            known.process = Arc::new(process);
        }
        known.is_stat_stale = false;
        Some(())
    }

    fn read_details(&mut self, wanted: &BTreeSet<Pid>) {
        let busiest = self.busiest();
        let scans = self.scans;
        for (&pid, known) in &mut self.known {
            let is_wanted = wanted.contains(&pid);
            let threads = known.process.thread_count as usize;
            let has_detail = known.process.detail.is_some();
            if is_wanted || (busiest.contains(&pid) && (has_detail || self.details.budget.affords(threads))) {
                known.last_detail_scan = scans;
            } else if !has_detail {
                known.count_waits_without_detail(scans);
                continue;
            } else if threads <= MAX_SMALL_THREADS || scans.wrapping_sub(known.last_detail_scan) > KEEP_THREADS_SCANS {
                known.set_detail(None);
                known.tracker = None;
                continue;
            }
            let is_due = is_due(pid, scans, if is_wanted { WANTED_REFRESH_SCANS } else { REFRESH_SCANS });
            let is_searching = known.tracker.as_ref().is_some_and(|tracker| tracker.is_searching());
            let is_read = !has_detail || known.has_new_ticks || is_due || is_searching;
            if is_read {
                known.read_detail(&mut self.details, is_due);
            }
            // Reading a small process's threads has already read all their masks.
            if (!is_read || threads > MAX_SMALL_THREADS)
                && self.details.has_changed_mask(&known.process, known.tracker.get_or_insert_default())
            {
                known.set_detail(self.details.with_current_masks(&known.process));
            }
        }
    }

    fn busiest(&self) -> BTreeSet<Pid> {
        let is_busy = |known: &&KnownProcess| {
            known.gained_ns >= if known.process.thread_count > 1 { BUSY_NS } else { BUSY_SINGLE_THREAD_NS }
        };
        let mut busy: Vec<&KnownProcess> = self.known.values().filter(is_busy).collect();
        busy.sort_by_key(|known| Reverse(known.gained_ns));
        let mut threads = 0;
        let chosen = busy.iter().map(|known| &known.process).enumerate().filter(|&(rank, process)| {
            // Only a few threads of a large process are read in each scan.
            let reads = process.thread_count.min(MAX_SMALL_THREADS as u32);
            let is_chosen = rank < BUSIEST_PROCESSES || (self.scans > 1 && threads + reads <= self.max_threads);
            threads += if is_chosen { reads } else { 0 };
            is_chosen
        });
        chosen.map(|(_, process)| process.id.pid).collect()
    }
}

impl KnownProcess {
    fn set_cpu_time(&mut self, cpu_ms: u64) {
        if self.process.cpu_ms != cpu_ms {
            let process = Arc::make_mut(&mut self.process);
            (process.cpu_ms, process.read_ns) = (cpu_ms, whole_ms_now_ns());
            self.has_new_ticks = true;
        }
    }

    fn read_detail(&mut self, reader: &mut DetailReader, is_due: bool) {
        let detail = reader.read(&self.process, self.tracker.get_or_insert_default(), is_due);
        if let Some(detail) = &detail {
            self.count_waits(detail.threads.iter().map(|thread| (thread.tid, thread.wait_ms)).collect());
        }
        self.set_detail(detail);
        self.has_new_ticks = false;
    }

    /// A single thread is read for each tick that it gains, which bounds the cost by the CPU time that is used.
    fn count_waits_without_detail(&mut self, scans: u32) {
        if self.process.thread_count > 1 {
            if scans != self.first_scan {
                self.waits.pause();
            }
        } else if self.process.wait_ms.is_some() && (self.has_new_ticks || !self.waits.is_following()) {
            let pid = self.process.id.pid;
            self.count_waits(vec![(pid.main_thread(), main_thread_wait_ms(pid))]);
            self.has_new_ticks = false;
        }
    }

    fn count_waits(&mut self, readings: Vec<(Tid, Option<u64>)>) {
        self.waits.add(readings);
        if self.process.wait_ms.is_some_and(|ms| ms != self.waits.total_ms) {
            Arc::make_mut(&mut self.process).wait_ms = Some(self.waits.total_ms);
        }
    }

    fn set_detail(&mut self, detail: Option<Arc<ProcessDetail>>) {
        if self.process.detail != detail {
            Arc::make_mut(&mut self.process).detail = detail;
        }
    }
}

/// Whether it is this process's turn for a periodic refresh. Using the pid spreads the refreshes evenly over the scans.
fn is_due(pid: Pid, scans: u32, period: u32) -> bool {
    pid.0.wrapping_add(scans).is_multiple_of(period)
}

/// Rounds down to the 10 ms resolution of `/proc`, so that a mostly idle process rarely changes in a recording.
fn whole_ticks_ms(cpu_ns: u64) -> u64 {
    cpu_ns / 10_000_000 * 10
}

/// Rounded down, so that many processes of a scan share one time in a recording. That is a tenth of a tick at most.
fn whole_ms_now_ns() -> u64 {
    now_ns() / 1_000_000 * 1_000_000
}
