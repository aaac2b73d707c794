//! Keeps a process's threads up to date without reading all of them in every scan.
//!
//! In a large process, only the active threads are read. While they account for the process's CPU time, the others must
//! have slept. Otherwise the others are marked stale, and are read round-robin within a budget.

use std::collections::HashMap;

use crate::ids::{CpuSet, Tid};
use crate::sample::Thread;

/// The most threads that a small process has. All its threads are read whenever it has run.
pub const MAX_SMALL_THREADS: usize = 64;
/// How many scans a thread stays active after it last ran.
const ACTIVE_SCANS: u8 = 8;
const MAX_ACTIVE: usize = 2048;
/// How many affinity masks are checked per scan. Another process can change the mask of a sleeping thread.
const MASKS_PER_SCAN: usize = 512;
/// The kernel reports a thread's user and system time in whole ticks.
const TICK_MS: f64 = 10.0;
/// A read takes about 20 µs, so this is 1% of a CPU.
const READS_PER_SECOND: f64 = 500.0;
/// The cap on the unused budget: enough to search 10,000 threads for one that woke up, four scans in a row.
const MAX_SAVED_READS: f64 = 50_000.0;

/// Reads the current threads of one process. Tests replace it with a fake.
pub trait ProcessThreadReader {
    fn tids(&self) -> Vec<Tid>;
    /// Reads one thread. `None` if it has exited.
    fn read(&self, tid: Tid, earlier: Option<&Thread>) -> Option<Thread>;
    fn mask(&self, tid: Tid) -> Option<CpuSet>;
}

/// How many inactive threads may still be read, shared by all processes.
pub struct ReadBudget(f64);

impl Default for ReadBudget {
    fn default() -> Self {
        Self(MAX_SAVED_READS)
    }
}

impl ReadBudget {
    /// For commands that scan once or twice and must not miss a thread.
    pub const UNLIMITED: Self = Self(f64::INFINITY);

    pub fn refill(&mut self, elapsed_ns: u64) {
        self.0 = (self.0 + elapsed_ns as f64 / 1e9 * READS_PER_SECOND).min(MAX_SAVED_READS.max(self.0));
    }

    /// Whether the budget covers the first full read of a process with this many threads.
    pub fn affords(&self, threads: usize) -> bool {
        threads <= MAX_SMALL_THREADS || self.0 >= MAX_SAVED_READS.min(threads as f64)
    }
}

/// The process-wide values from the current scan.
#[derive(Clone, Copy)]
pub struct ProcessState {
    pub cpu_ms: u64,
    /// Whether its number of threads has changed.
    pub needs_listing: bool,
    /// The last time at which the threads that are not stale were known to be up to date.
    pub previous_ns: u64,
}

/// Decides which threads of one process are read in each scan.
#[derive(Default)]
pub struct ThreadTracker {
    /// The active threads, each with the number of scans until it becomes inactive.
    active: HashMap<Tid, u8>,
    process_ms: u64,
    /// CPU time that no thread accounts for, but that is still too small to start a search.
    unexplained_ms: f64,
    /// CPU time that is being searched for among the stale threads.
    missing_ms: f64,
    /// Whether a thread turned out to have exited. A new one may have replaced it without changing the thread count.
    needs_listing: bool,
    /// The indexes at which the round-robin reads of stale threads and of masks resume.
    next_stale: usize,
    next_mask: usize,
}

impl ThreadTracker {
    pub fn read_all(
        &mut self,
        tasks: &impl ProcessThreadReader,
        earlier: &[Thread],
        cpu_ms: u64,
        budget: &mut ReadBudget,
    ) -> Vec<Thread> {
        let threads: Vec<Thread> =
            tasks.tids().into_iter().filter_map(|tid| tasks.read(tid, find(earlier, tid))).collect();
        *self = Self { process_ms: cpu_ms, ..Self::default() };
        if threads.len() > MAX_SMALL_THREADS {
            budget.0 -= threads.len() as f64;
            // There is no earlier reading yet, so the threads with the most CPU time are the most likely to be active.
            let mut likely: Vec<&Thread> =
                threads.iter().filter(|thread| thread.running || thread.cpu_ms > 0).collect();
            likely.sort_by_key(|thread| std::cmp::Reverse((thread.running, thread.cpu_ms)));
            let count = likely.iter().filter(|thread| thread.running).count().clamp(MAX_SMALL_THREADS, MAX_ACTIVE);
            self.active = likely.iter().take(count).map(|thread| (thread.tid, ACTIVE_SCANS)).collect();
        }
        threads
    }

    pub fn update(
        &mut self,
        tasks: &impl ProcessThreadReader,
        earlier: &[Thread],
        process: ProcessState,
        budget: &mut ReadBudget,
    ) -> Vec<Thread> {
        if earlier.len() <= MAX_SMALL_THREADS {
            return self.read_all(tasks, earlier, process.cpu_ms, budget);
        }
        self.active.retain(|_, scans| std::mem::replace(scans, scans.saturating_sub(1)) > 0);
        let tids = if process.needs_listing | std::mem::take(&mut self.needs_listing) {
            tasks.tids()
        } else {
            earlier.iter().map(|thread| thread.tid).collect()
        };
        let (mut threads, mut unread) = (Vec::with_capacity(tids.len()), Vec::with_capacity(tids.len()));
        let mut explained_ms = 0.0;
        let mut has_new_mask = false;
        let mut remaining = earlier.iter().peekable();
        for tid in tids {
            while remaining.next_if(|thread| thread.tid < tid).is_some() {}
            let before = remaining.next_if(|thread| thread.tid == tid);
            if let Some(before) = before
                && !self.active.contains_key(&tid)
            {
                unread.push(threads.len());
                threads.push(before.clone());
            } else if let Some(thread) = tasks.read(tid, before) {
                has_new_mask |= before.is_some_and(|before| before.allowed != thread.allowed);
                explained_ms += self.track_activity(&thread, before);
                threads.push(thread);
            }
        }
        // Each thread's time is off by up to two ticks, and is read slightly later than the process's.
        let tolerance_ms = TICK_MS * (2.0 + ((threads.len() - unread.len()) as f64).sqrt()) + explained_ms / 50.0;
        let gained_ms = process.cpu_ms.saturating_sub(std::mem::replace(&mut self.process_ms, process.cpu_ms));
        self.unexplained_ms = (self.unexplained_ms + gained_ms as f64 - explained_ms).max(-tolerance_ms);
        if self.unexplained_ms > tolerance_ms {
            self.missing_ms += std::mem::take(&mut self.unexplained_ms);
            for &index in &unread {
                threads[index].stale_since_ns.get_or_insert(process.previous_ns);
            }
        }
        self.search(tasks, &mut threads, budget);
        if has_new_mask {
            refresh_masks(tasks, &mut threads);
        }
        threads
    }

    /// Reads stale threads until they account for the missing CPU time.
    fn search(&mut self, tasks: &impl ProcessThreadReader, threads: &mut [Thread], budget: &mut ReadBudget) {
        let start = self.next_stale.min(threads.len());
        for index in (start..threads.len()).chain(0..start) {
            if self.missing_ms < 2.0 * TICK_MS {
                break;
            }
            if threads[index].stale_since_ns.is_none() {
                continue;
            }
            if budget.0 < 1.0 {
                self.next_stale = index;
                return;
            }
            budget.0 -= 1.0;
            if let Some(thread) = tasks.read(threads[index].tid, Some(&threads[index])) {
                self.missing_ms -= self.track_activity(&thread, Some(&threads[index]));
                threads[index] = thread;
            } else {
                self.needs_listing = true;
            }
        }
        // What is left was rounding, or belongs to threads that have ended.
        self.missing_ms = 0.0;
        threads.iter_mut().for_each(|thread| thread.stale_since_ns = None);
    }

    /// Returns the thread's new CPU time, and marks it active if it ran. One tick is ignored: any thread gains one in
    /// time.
    fn track_activity(&mut self, thread: &Thread, before: Option<&Thread>) -> f64 {
        let gained_ms = thread.cpu_ms.saturating_sub(before.map_or(0, |before| before.cpu_ms)) as f64;
        let is_active = self.active.contains_key(&thread.tid);
        let has_worked = thread.running || gained_ms > if is_active { 0.0 } else { TICK_MS };
        if has_worked && (is_active || self.active.len() < MAX_ACTIVE) {
            self.active.insert(thread.tid, ACTIVE_SCANS);
        }
        gained_ms
    }

    /// Whether some threads are stale, so that an update has work even if the process has not run.
    pub fn is_searching(&self) -> bool {
        self.missing_ms > 0.0
    }

    /// Checks the main thread's mask and the next batch of others. If one has changed, more probably have.
    pub fn has_changed_mask(&mut self, tasks: &impl ProcessThreadReader, threads: &[Thread]) -> bool {
        let batch = threads.iter().skip(self.next_mask).take(MASKS_PER_SCAN);
        self.next_mask =
            if self.next_mask + MASKS_PER_SCAN < threads.len() { self.next_mask + MASKS_PER_SCAN } else { 0 };
        let is_changed =
            |thread: &Thread| tasks.mask(thread.tid).is_some_and(|mask| Some(&mask) != thread.allowed.as_ref());
        threads.first().into_iter().chain(batch).any(is_changed)
    }
}

pub fn refresh_masks(tasks: &impl ProcessThreadReader, threads: &mut [Thread]) {
    for thread in threads {
        thread.allowed = tasks.mask(thread.tid).or(thread.allowed.take());
    }
}

fn find(threads: &[Thread], tid: Tid) -> Option<&Thread> {
    threads.get(threads.binary_search_by_key(&tid, |thread| thread.tid).ok()?)
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;
    use std::collections::BTreeMap;

    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    const SECOND: u64 = 1_000_000_000;

    /// A process whose threads use CPU time as a test says, and that counts how many are read.
    struct FakeProcess {
        cpu_ms: BTreeMap<Tid, u64>,
        ended_ms: u64,
        reads: Cell<usize>,
        second: u64,
    }

    impl ProcessThreadReader for FakeProcess {
        fn tids(&self) -> Vec<Tid> {
            self.cpu_ms.keys().copied().collect()
        }

        fn read(&self, tid: Tid, _: Option<&Thread>) -> Option<Thread> {
            self.reads.update(|reads| reads + 1);
            Some(Thread { tid, cpu_ms: self.cpu_ms.get(&tid)? / 10 * 10, ..Thread::default() })
        }

        fn mask(&self, _: Tid) -> Option<CpuSet> {
            None
        }
    }

    struct TrackerTest {
        model: FakeProcess,
        tracker: ThreadTracker,
        budget: ReadBudget,
        threads: Vec<Thread>,
    }

    impl TrackerTest {
        fn of(count: u32) -> Self {
            let cpu_ms = (0..count).map(|tid| (Tid(tid), 0)).collect();
            let model = FakeProcess { cpu_ms, ended_ms: 0, reads: Cell::new(0), second: 0 };
            let (mut tracker, mut budget) = (ThreadTracker::default(), ReadBudget::default());
            let threads = tracker.read_all(&model, &[], 0, &mut budget);
            Self { model, tracker, budget, threads }
        }

        /// Simulates one second, given the CPU time in ms of each thread that runs. Returns how many threads were read.
        fn second(&mut self, work: &[(u32, u64)]) -> usize {
            work.iter().for_each(|&(tid, ms)| *self.model.cpu_ms.entry(Tid(tid)).or_default() += ms);
            let cpu_ms = self.model.cpu_ms.values().sum::<u64>() + self.model.ended_ms;
            let needs_listing = self.model.cpu_ms.len() != self.threads.len();
            let process = ProcessState { cpu_ms, needs_listing, previous_ns: self.model.second * SECOND };
            self.model.second += 1;
            self.model.reads.set(0);
            self.budget.refill(SECOND);
            self.threads = self.tracker.update(&self.model, &self.threads, process, &mut self.budget);
            self.model.reads.get()
        }

        fn stale(&self) -> usize {
            self.threads.iter().filter(|thread| thread.stale_since_ns.is_some()).count()
        }
    }

    #[test]
    fn one_working_thread_costs_one_read_and_a_second_shows_at_once() {
        let mut test = TrackerTest::of(10_000);
        test.second(&[(700, 337)]);
        assert_eq!((0..50).map(|_| test.second(&[(700, 337)])).max(), Some(1));
        test.second(&[(700, 337), (9999, 200)]);
        assert_eq!((test.threads[9999].cpu_ms, test.stale()), (200, 0));
        assert_eq!(test.second(&[(700, 337), (9999, 200)]), 2);
    }

    #[test]
    fn load_moving_between_threads_stays_within_budget_and_marks_the_rest_stale() {
        let mut test = TrackerTest::of(10_000);
        let reads: Vec<usize> = (0..60).map(|second| test.second(&[(second * 3777 % 10_000, 900)])).collect();
        assert!(reads[20..].iter().all(|&reads| reads <= 600) && test.stale() > 9000, "{reads:?}");
        (0..21).for_each(|_| _ = test.second(&[]));
        assert_eq!((test.stale(), test.threads.iter().map(|thread| thread.cpu_ms).sum()), (0, 60 * 900));
    }

    #[test]
    fn the_time_of_an_exited_thread_is_searched_for_only_once() {
        let mut test = TrackerTest::of(1000);
        test.model.cpu_ms.remove(&Tid(5));
        test.model.ended_ms = 500;
        assert_eq!([test.second(&[]), test.second(&[]), test.threads.len()], [999, 0, 999]);
    }

    #[test]
    fn a_thread_that_takes_the_place_of_a_sleeping_one_is_found() {
        let mut test = TrackerTest::of(1000);
        test.model.cpu_ms.remove(&Tid(5));
        (0..2).for_each(|_| _ = test.second(&[(4000, 500)]));
        assert_eq!((test.threads.len(), test.threads[999].tid, test.threads[999].cpu_ms), (1000, Tid(4000), 1000));
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 64, ..seeded() })]

        #[test]
        fn a_thread_that_has_just_worked_is_up_to_date_or_marked(
            seconds in prop::collection::vec(prop::collection::vec((0..300u32, 0..1000u64), 0..4), 1..30),
            saved_reads in 0.0..600.0f64,
        ) {
            let mut test = TrackerTest::of(300);
            for work in seconds {
                test.budget = ReadBudget(saved_reads - READS_PER_SECOND);
                test.second(&work);
                for (tid, _) in work.into_iter().filter(|&(_, ms)| ms >= 400) {
                    let thread = &test.threads[tid as usize];
                    prop_assert!(thread.stale_since_ns.is_some() || test.model.cpu_ms[&Tid(tid)] - thread.cpu_ms < 10);
                }
            }
        }
    }
}
