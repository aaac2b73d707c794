//! The scan of all processes. Each costs one system call for its CPU time, and only some have a file read.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use procfs::{Current, Meminfo};

use super::detail::{DetailReader, cpu_ms, last_cpu};
use super::threads::{ReadBudget, SMALL_PROCESS, ThreadTracker};
use super::{ProcessFolder, numbers_in, qemu, unusable_proc};
use crate::ids::Pid;
use crate::sample::{Detail, Process};
use crate::sys::clock::now_ns;
use crate::sys::{self};
use crate::text::Text;

/// A sleeping process can still lose pages or change its cgroup, so each is read once in so many scans.
const REFRESH_SCANS: u32 = 16;
const WANTED_REFRESH_SCANS: u32 = 4;
/// Of the processes that have run, so many of the busiest have their name, size and CPU read: a fixed number, and
/// more for each CPU of the machine.
const STAT_READS: usize = 64;
const STAT_READS_PER_CPU: usize = 2;
/// So many of the busiest processes get their threads read.
const BUSIEST: usize = 16;
/// So do further busy ones, up to this many threads for each CPU of the machine.
const THREADS_PER_CPU: usize = 8;
/// The CPU time in one scan from which a process counts as busy. The place of one with a single thread is known
/// without reading that, so only its mask makes it worthwhile.
const BUSY_NS: u64 = 5_000_000;
const BUSY_SINGLE_THREAD_NS: u64 = 100_000_000;
/// A large process is expensive to read for the first time, so its threads are kept for so many scans.
const KEEP_THREADS_SCANS: u32 = 30;

pub struct ProcessScanner {
    known: BTreeMap<Pid, KnownProcess>,
    users: HashMap<u32, Text>,
    details: DetailReader,
    uses_hugetlb: bool,
    max_stat_reads: usize,
    max_threads: u32,
    scans: u32,
}

#[derive(Default)]
struct KnownProcess {
    process: Arc<Process>,
    /// From the process's CPU clock. None where that cannot be asked.
    cpu_ns: Option<u64>,
    /// CPU time gained in the last scan.
    gained_ns: u64,
    /// Whether it has gained a tick since its threads were last read.
    has_new_ticks: bool,
    /// Whether it has run since its `stat` was last read.
    is_behind: bool,
    /// Its number of threads when it was last searched for vCPUs.
    searched_at: Option<u32>,
    /// The last scan that needed its threads.
    detailed_in: u32,
    tracker: Option<Box<ThreadTracker>>,
}

impl ProcessScanner {
    pub fn new(cpus: usize) -> Self {
        let users = sysinfo::Users::new_with_refreshed_list().ok();
        let users = users.iter().flat_map(|users| users.iter()).map(|user| (**user.id(), user.name().into())).collect();
        Self {
            known: BTreeMap::new(),
            users,
            details: DetailReader {
                pids_are_ours: unusable_proc().is_none(),
                budget: ReadBudget::default(),
                previous_scan_ns: 0,
            },
            uses_hugetlb: false,
            max_stat_reads: STAT_READS + STAT_READS_PER_CPU * cpus,
            max_threads: (THREADS_PER_CPU * cpus).max(2048) as u32,
            scans: 0,
        }
    }

    /// For a command that looks once or twice, and must not miss a thread.
    pub fn lift_budget(&mut self) {
        self.details.budget = ReadBudget::UNLIMITED;
    }

    /// With `guests`, those are sought and count as wanted.
    pub fn scan(&mut self, wanted: &BTreeSet<Pid>, guests: bool) -> Vec<Arc<Process>> {
        let started_ns = now_ns();
        self.details.budget.refill(started_ns - self.details.previous_scan_ns);
        if self.scans.is_multiple_of(REFRESH_SCANS) {
            self.uses_hugetlb =
                Meminfo::current().is_ok_and(|memory| memory.hugetlb.or(memory.hugepages_total) > Some(0));
        }
        self.scans = self.scans.wrapping_add(1);
        let mut earlier = std::mem::take(&mut self.known);
        let pids = numbers_in("/proc").into_iter().map(Pid);
        self.known =
            pids.filter_map(|pid| Some((pid, self.visit(pid, earlier.remove(&pid), wanted.contains(&pid))?))).collect();
        self.catch_up();

        let wanted = &if guests { &self.find_guests() | wanted } else { wanted.clone() };
        self.read_details(wanted);
        self.details.previous_scan_ns = started_ns;
        self.processes()
    }

    /// Reads the threads of those that lack them. Every counter stays as it is, so that the intervals before and after
    /// stay true.
    pub fn amend(&mut self, wanted: &BTreeSet<Pid>) -> Vec<Arc<Process>> {
        for pid in wanted {
            if let Some(known) = self.known.get_mut(pid) {
                known.detailed_in = self.scans;
                if known.process.detail.is_none() {
                    known.read_detail(&mut self.details, true);
                }
            }
        }
        self.processes()
    }

    /// As after a pin. The next call of [`Self::amend`] returns them.
    pub fn refresh_masks(&mut self, wanted: &BTreeSet<Pid>) {
        for pid in wanted {
            if let Some(known) = self.known.get_mut(pid) {
                known.set_detail(self.details.with_present_masks(&known.process));
            }
        }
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
    fn visit(&mut self, pid: Pid, earlier: Option<KnownProcess>, is_wanted: bool) -> Option<KnownProcess> {
        let cpu_ns = if self.details.pids_are_ours { sys::clock::process_cpu_ns(pid) } else { None };
        let mut known = earlier.unwrap_or_default();
        // A clock that ran backwards is that of a new process with the same pid.
        let gained_ns = cpu_ns.zip(known.cpu_ns).and_then(|(now, before)| now.checked_sub(before));
        (known.cpu_ns, known.gained_ns) = (cpu_ns, gained_ns.unwrap_or(0));
        known.is_behind |= gained_ns != Some(0);
        if let Some(cpu_ns) = cpu_ns.filter(|_| gained_ns.is_some()) {
            known.set_cpu_time(whole_ticks_ms(cpu_ns));
        }
        if gained_ns.is_none() || (is_wanted && known.is_behind) || is_due(pid, self.scans, REFRESH_SCANS) {
            self.read_stat(pid, &mut known)?;
        }
        Some(known)
    }

    /// Reads `stat` of the busiest processes that have run since it was last read.
    fn catch_up(&mut self) {
        let behind = self.known.iter().filter(|(_, known)| known.is_behind);
        let mut behind: Vec<_> = behind.map(|(&pid, known)| (Reverse(known.gained_ns), pid)).collect();
        behind.sort_unstable();
        for (_, pid) in behind.into_iter().take(self.max_stat_reads) {
            if let Some(mut known) = self.known.remove(&pid)
                && self.read_stat(pid, &mut known).is_some()
            {
                self.known.insert(pid, known);
            }
        }
    }

    /// None if the process has ended.
    fn read_stat(&mut self, pid: Pid, known: &mut KnownProcess) -> Option<()> {
        let is_large = known.cpu_ns.is_some() && known.process.thread_count as usize > SMALL_PROCESS;
        let folder = if is_large { ProcessFolder::open_without_totals(pid) } else { ProcessFolder::open(pid) }?;
        let (stat, uid) = (&folder.stat, folder.uid()?);
        if known.process.id != folder.id() {
            // With nothing to compare yet, a process that has used much so far is the best guess at a busy one.
            let process = Arc::new(Process { read_ns: now_ns(), ..Process::default() });
            *known = KnownProcess {
                process,
                cpu_ns: known.cpu_ns,
                gained_ns: known.cpu_ns.unwrap_or(0),
                ..KnownProcess::default()
            };
        }
        if known.cpu_ns.is_none() {
            known.gained_ns = cpu_ms(stat).saturating_sub(known.process.cpu_ms).saturating_mul(1_000_000);
        }
        known.set_cpu_time(known.cpu_ns.map_or_else(|| cpu_ms(stat), whole_ticks_ms));
        // The kernel counts hugetlb pages apart, in a file that is expensive enough to skip on hosts that use none.
        let huge_bytes = match self.uses_hugetlb && !folder.is_kernel_thread() {
            true => folder.hugetlb_bytes(pid.main_thread()).unwrap_or(0),
            false => 0,
        };
        let process = Process {
            id: folder.id(),
            parent: folder.parent(),
            name: Text::from(&stat.comm),
            user: self.users.entry(uid).or_insert_with(|| uid.to_string().into()).clone(),
            is_kernel_thread: folder.is_kernel_thread(),
            resident_bytes: stat.rss.saturating_mul(procfs::page_size()).saturating_add(huge_bytes),
            thread_count: stat.num_threads.try_into().unwrap_or(1),
            cpu: last_cpu(stat),
            ..Process::clone(&known.process)
        };
        if *known.process != process {
            known.process = Arc::new(process);
        }
        known.is_behind = false;
        Some(())
    }

    fn read_details(&mut self, wanted: &BTreeSet<Pid>) {
        let (busiest, scans) = (self.busiest(), self.scans);
        for (&pid, known) in &mut self.known {
            let (is_wanted, threads) = (wanted.contains(&pid), known.process.thread_count as usize);
            let has_detail = known.process.detail.is_some();
            if is_wanted || (busiest.contains(&pid) && (has_detail || self.details.budget.affords(threads))) {
                known.detailed_in = scans;
            } else if !has_detail {
                continue;
            } else if threads <= SMALL_PROCESS || scans.wrapping_sub(known.detailed_in) > KEEP_THREADS_SCANS {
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
            // A small process that was read has had all its masks read too.
            if (!is_read || threads > SMALL_PROCESS)
                && self.details.has_changed_mask(&known.process, known.tracker.get_or_insert_default())
            {
                known.set_detail(self.details.with_present_masks(&known.process));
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
            // Of a large process only a few threads are read in each scan.
            let reads = process.thread_count.min(SMALL_PROCESS as u32);
            let is_chosen = rank < BUSIEST || (self.scans > 1 && threads + reads <= self.max_threads);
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
            (process.cpu_ms, process.read_ns) = (cpu_ms, now_ns());
            self.has_new_ticks = true;
        }
    }

    fn read_detail(&mut self, reader: &mut DetailReader, is_due: bool) {
        let detail = reader.read(&self.process, self.tracker.get_or_insert_default(), is_due);
        self.set_detail(detail);
        self.has_new_ticks = false;
    }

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

/// As coarse as `/proc` has it, so that a process that only wakes briefly seldom changes in a recording.
fn whole_ticks_ms(cpu_ns: u64) -> u64 {
    cpu_ns / 10_000_000 * 10
}
