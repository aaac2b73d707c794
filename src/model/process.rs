//! What each process did, where it ran, and how near that was to its pages.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::{HashMap, HashMapExt};

use super::delta::{Rate, seconds_between};
use super::fills::FillsDelta;
use super::locality::{self, NodeShare};
use super::modes::ModeDelta;
use super::reading::Figure;
use crate::ids::{CpuId, CpuSet, Pid, ProcessId, Tid};
use crate::sample::{ModeTimes, Placement, Process, Sample, Thread};
use crate::topology::Topology;

/// User and system time are each cut to whole ticks of 10 ms.
const ROUNDING_SECONDS: f64 = 0.02;

#[derive(Clone, Debug, Default)]
pub struct ProcessDelta {
    /// CPU seconds.
    process: Rate,
    modes: ModeDelta,
    /// The seconds that its threads waited, in the intervals in which they were followed.
    waits: Rate,
    /// Whether a stale thread has added waits that it had before the interval in which it was read.
    has_late_waits: bool,
    /// By rising tid.
    threads: Vec<(Tid, ThreadDelta)>,
    /// A thread's time in an interval is attributed to the CPU on which it ran last.
    seconds_on: BTreeMap<CpuId, f64>,
    fills: FillsDelta,
}

#[derive(Clone, Debug, Default)]
struct ThreadDelta {
    runs: Rate,
    /// Seconds on a run queue.
    waits: Rate,
    /// Whether it was found asleep in some sample.
    has_slept: bool,
}

impl ThreadDelta {
    fn is_busy(&self) -> bool {
        let runs = self.runs.per_second().unwrap_or(0.0);
        match self.waits.per_second() {
            Some(waits) if runs + waits > 0.0 => runs + waits >= 0.5,
            // A wait is accounted only when it ends, so a thread that starves shows by its state alone.
            _ => runs >= 0.5 || !self.has_slept,
        }
    }
}

/// Adds an interval, and forgets the processes that have ended. Returns the CPU seconds of those that ran in it.
pub fn add_interval(
    deltas: &mut HashMap<ProcessId, ProcessDelta>,
    before: &Sample,
    after: &Sample,
) -> HashMap<Pid, f64> {
    let mut gains = HashMap::new();
    deltas.retain(|&id, _| after.has(id));
    deltas.reserve(after.processes.len().saturating_sub(deltas.len()));
    let youngest = before.processes.iter().map(|process| process.id.started).max();
    let mut remaining = before.processes.iter().peekable();
    for process in &after.processes {
        while remaining.next_if(|earlier| earlier.id.pid < process.id.pid).is_some() {}
        let new_process;
        let earlier = match remaining.next_if(|earlier| earlier.id == process.id) {
            Some(earlier) => &**earlier,
            None if youngest.is_some_and(|youngest| process.id.started >= youngest) => {
                new_process = Process {
                    detail: Some(Arc::default()),
                    modes: Some(ModeTimes::default()),
                    wait_ms: Some(0),
                    ..Process::default()
                };
                &new_process
            }
            // It existed but was hidden, so its time so far belongs to no known interval.
            None => continue,
        };
        let delta = deltas.entry(process.id).or_default();
        let so_far = delta.cpu_seconds();
        delta.add((earlier, before.scanned_ns), (process, after.scanned_ns));
        if delta.cpu_seconds() > so_far {
            gains.insert(process.id.pid, delta.cpu_seconds() - so_far);
        }
        delta.fills = delta.fills + FillsDelta::between(before, after, process.id.pid).unwrap_or_default();
    }
    gains
}

impl ProcessDelta {
    pub fn cpu_seconds(&self) -> f64 {
        self.process.amount()
    }

    pub fn seconds_on(&self) -> &BTreeMap<CpuId, f64> {
        &self.seconds_on
    }

    /// Each side is a process and the time of its scan, up to which an older reading still held.
    fn add(&mut self, (before, before_ns): (&Process, u64), (after, after_ns): (&Process, u64)) {
        let elapsed = |from: u64, to: u64| seconds_between(from.max(before_ns), to.max(after_ns));
        let Some(seconds) = elapsed(before.read_ns, after.read_ns) else { return };
        let busy = used(before.cpu_ms, after.cpu_ms);
        let capacity = seconds * f64::from(after.thread_count);
        let busy = if busy <= capacity + ROUNDING_SECONDS { busy.min(capacity) } else { busy };
        self.process.add(busy, seconds);
        self.modes = self.modes + ModeDelta::between(before.modes, after.modes);

        let details = before.detail.as_ref().zip(after.detail.as_ref());
        if let Some((from_ms, to_ms)) = before.wait_ms.zip(after.wait_ms)
            && (details.is_some() || after.thread_count == 1 || busy <= ROUNDING_SECONDS || to_ms > from_ms)
        {
            self.waits.add(used(from_ms, to_ms), seconds);
        }
        // Threads that were first read late in the interval give no rate worth showing.
        let thread_seconds =
            details.and_then(|(from, to)| elapsed(from.read_ns, to.read_ns)).filter(|&own| own > seconds / 4.0);

        match thread_seconds {
            Some(seconds) => {
                self.threads.reserve(after.threads().len().saturating_sub(self.threads.len()));
                let mut remaining = before.threads().iter().peekable();
                for thread in after.threads() {
                    while remaining.next_if(|earlier| earlier.tid < thread.tid).is_some() {}
                    let earlier = remaining.next_if(|earlier| earlier.tid == thread.tid);
                    // A thread that was stale has gained its time over all the intervals since.
                    let stale_since = earlier.and_then(|earlier| earlier.stale_since_ns);
                    let longer = stale_since.and_then(|since_ns| seconds_between(since_ns, after_ns));
                    if thread.stale_since_ns.is_none() {
                        self.has_late_waits |= stale_since.is_some();
                        self.add_thread(earlier, thread, longer.unwrap_or(0.0).max(seconds));
                    }
                }
            }
            None if after.thread_count == 1 && (busy > 0.0 || after.detail.is_some()) => {
                self.add_run_time(after.id.pid.main_thread(), after.cpu, busy, seconds).has_slept = true;
            }
            None => {}
        }
    }

    fn thread(&self, tid: Tid) -> Option<&ThreadDelta> {
        Some(&self.threads[self.threads.binary_search_by_key(&tid, |&(tid, _)| tid).ok()?].1)
    }

    fn add_thread(&mut self, earlier: Option<&Thread>, thread: &Thread, seconds: f64) {
        let busy = used(earlier.map_or(0, |earlier| earlier.cpu_ms), thread.cpu_ms);
        let delta = self.add_run_time(thread.tid, thread.cpu, busy, seconds);
        delta.has_slept |= !(thread.running && earlier.is_some_and(|earlier| earlier.running));
        if let Some((from_ms, to_ms)) = earlier.and_then(|earlier| earlier.wait_ms).zip(thread.wait_ms) {
            delta.waits.add(used(from_ms, to_ms).min(seconds), seconds);
        }
    }

    fn add_run_time(&mut self, tid: Tid, cpu: CpuId, busy: f64, seconds: f64) -> &mut ThreadDelta {
        if busy > 0.0 {
            *self.seconds_on.entry(cpu).or_default() += busy;
        }
        let place = match self.threads.last() {
            Some(&(last, _)) if last >= tid => self.threads.binary_search_by_key(&tid, |&(tid, _)| tid),
            _ => Err(self.threads.len()),
        };
        let index = place.unwrap_or_else(|index| {
            self.threads.insert(index, (tid, ThreadDelta::default()));
            index
        });
        let delta = &mut self.threads[index].1;
        delta.runs.add(busy.min(seconds), seconds);
        delta
    }
}

fn used(from_ms: u64, to_ms: u64) -> f64 {
    to_ms.saturating_sub(from_ms) as f64 / 1e3
}

#[derive(Clone, Debug)]
pub struct ProcessFigures {
    pub process: Arc<Process>,
    delta: ProcessDelta,
}

impl ProcessFigures {
    pub fn new(process: Arc<Process>, delta: ProcessDelta) -> Self {
        Self { process, delta }
    }

    /// 100 for each CPU kept busy.
    pub fn cpu_pct(&self) -> Option<f64> {
        Some(self.delta.process.per_second()? * 100.0)
    }

    pub(super) fn modes(&self) -> ModeDelta {
        self.delta.modes
    }

    /// How long it was seen within the span.
    pub(super) fn seconds(&self) -> f64 {
        self.delta.process.seconds()
    }

    /// The mean number of its threads that were ready to run but did not, throttled ones included.
    pub(super) fn queued_threads(&self) -> Option<Figure> {
        let ProcessDelta { waits, has_late_waits, process, threads, .. } = &self.delta;
        if let Some(value) = waits.per_second() {
            let is_partial = waits.seconds() < 0.6 * process.seconds() || self.process.stale_threads().next().is_some();
            return Some(Figure { value, estimated: is_partial || *has_late_waits });
        }
        // Older recordings have only the threads' own totals.
        let of_threads = threads.iter().filter_map(|(_, delta)| delta.waits.per_second()).reduce(|sum, it| sum + it);
        of_threads.or((process.per_second() == Some(0.0)).then_some(0.0)).map(Figure::exact)
    }

    pub fn thread_pct(&self, tid: Tid) -> Option<f64> {
        Some(self.delta.thread(tid)?.runs.per_second()? * 100.0)
    }

    /// Whether it runs or waits to run half of the time: four threads on one CPU get only a quarter each.
    pub fn is_busy(&self, tid: Tid) -> bool {
        self.delta.thread(tid).is_some_and(ThreadDelta::is_busy)
    }

    pub fn wait_pct(&self, tid: Tid) -> Option<f64> {
        Some(self.delta.thread(tid)?.waits.per_second()? * 100.0)
    }

    pub fn busy_threads(&self) -> impl Iterator<Item = &Thread> {
        self.delta.threads.iter().filter(|(_, delta)| delta.is_busy()).filter_map(|&(tid, _)| self.process.thread(tid))
    }

    /// Busiest first.
    pub fn threads_by_load(&self) -> Vec<&Thread> {
        let load = |thread: &Thread| self.thread_pct(thread.tid).unwrap_or(0.0);
        let mut threads: Vec<&Thread> = self.process.threads().iter().collect();
        threads.sort_by(|a, b| load(b).total_cmp(&load(a)));
        threads
    }

    /// The threads that used CPU time, each with its last CPU and its share of one.
    pub fn active_threads(&self) -> impl Iterator<Item = (CpuId, f64)> + '_ {
        let process = &self.process;
        let is_single_threaded = process.detail.is_none() && process.thread_count == 1;
        self.delta.threads.iter().filter_map(move |(tid, delta)| {
            let pct = delta.runs.per_second().filter(|&share| share > 0.0)? * 100.0;
            let cpu = if is_single_threaded && *tid == process.id.pid.main_thread() {
                process.cpu
            } else {
                process.thread(*tid)?.cpu
            };
            Some((cpu, pct))
        })
    }

    /// Its CPU seconds on each CPU.
    pub(super) fn run_times(&self) -> impl Iterator<Item = (CpuId, f64)> {
        self.delta.seconds_on.iter().map(|(&cpu, &seconds)| (cpu, seconds))
    }

    /// Where it runs: by run time or, if it has none, by its threads' last CPUs.
    pub(super) fn weights(&self) -> Vec<(CpuId, f64)> {
        if !self.delta.seconds_on.is_empty() {
            return self.run_times().collect();
        }
        // A thread that was pinned in its sleep will not return to its last CPU.
        let next_cpu = |thread: &Thread| match &thread.allowed {
            Some(mask) if !mask.contains(thread.cpu) => mask.first().unwrap_or(thread.cpu),
            _ => thread.cpu,
        };
        let threads = self.process.threads();
        let all_sleep = !threads.iter().any(|thread| thread.running);
        let weights = threads.iter().filter(|thread| thread.running || all_sleep).map(|thread| (next_cpu(thread), 1.0));
        if threads.is_empty() { vec![(self.process.cpu, 1.0)] } else { weights.collect() }
    }

    /// Some of its threads are stale, or most of its time went to threads that were not seen at both ends of an
    /// interval, such as short-lived ones.
    pub fn is_location_uncertain(&self) -> bool {
        let placed = self.delta.seconds_on.values().sum::<f64>();
        let used = self.delta.process.amount();
        (used > 5.0 * ROUNDING_SECONDS && placed < used / 2.0) || self.process.stale_threads().next().is_some()
    }

    /// Zero unless its fills were counted.
    pub fn fills(&self) -> FillsDelta {
        self.delta.fills
    }

    pub fn runs_on(&self) -> CpuSet {
        self.weights().into_iter().map(|(cpu, _)| cpu).collect()
    }

    /// Every node on which it runs or has pages.
    pub fn node_shares(&self, topology: &Topology) -> Vec<NodeShare> {
        locality::node_shares(&self.weights(), self.process.placement(), topology)
    }

    /// The same for a part of its pages.
    pub fn shares_of(&self, pages: &Placement, topology: &Topology) -> Vec<NodeShare> {
        locality::node_shares(&self.weights(), Some(pages), topology)
    }

    pub fn local_pct(&self, topology: &Topology) -> Option<Figure> {
        let estimated = self.process.placement()?.is_sampled || self.is_location_uncertain();
        Some(Figure { value: locality::local_pct(&self.node_shares(topology), topology)?, estimated })
    }
}
