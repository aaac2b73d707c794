//! RDPRU reads only the CPU that runs it, so a small thread sleeps on each CPU, and all are woken at once.
//!
//! One thread that went from CPU to CPU would wait its turn on each busy one, and for good behind a real-time task.
//! Here a CPU that does not answer costs only its own reading. The threads share no lock, so one that is held up
//! cannot hold up the rest.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};
use std::{io, thread};

use super::error::SourceError;
use crate::ids::{CpuId, CpuSet, Tid};
use crate::sample::{Clock, Stamp};
use crate::sys::clock::now_ns;
use crate::sys::rdpru::{Rdpru, Registers};
use crate::sys::{affinity, futex, memory};

/// The sweep ends when no answer has come for so long. That is several turns of the scheduler on a busy CPU.
const REPLY_TIMEOUT: Duration = Duration::from_millis(40);
/// A CPU that was late is waited for again once it has answered by itself so often in a row, within half that time.
const TRUSTED_AFTER: u32 = 3;
/// A reading that took longer was interrupted, and its registers are of different moments.
const MAX_READING_NS: u64 = 500_000;
/// The cpuset is looked at again once in so many sweeps.
const REVIEW_SWEEPS: u32 = 16;
/// So many threads sleep on one word. More would contend for its lock in the kernel, and fewer take more calls.
const SLEEPERS_PER_WORD: usize = 8;
const STACK: usize = 64 << 10;

/// The number of the sweep, for a few threads to sleep on.
type WakeWord = Arc<AtomicU32>;

#[derive(Default)]
struct Mailbox {
    /// The last round that was answered. The values are of that round.
    answered: AtomicU32,
    /// Time, TSC, MPERF and APERF. The time is 0 where the thread found itself on another CPU.
    values: [AtomicU64; 4],
    is_awaited: AtomicBool,
    is_dismissed: AtomicBool,
}

struct CpuThread {
    mailbox: Arc<Mailbox>,
    tid: Tid,
    /// Its counters may have been reset while it had no thread.
    epoch: u64,
    prompt_answers: u32,
}

pub struct RdpruThreads {
    proof: Rdpru,
    round: u32,
    bells: Vec<WakeWord>,
    /// Counts down the answers that are waited for.
    awaited: Arc<AtomicU32>,
    threads: BTreeMap<CpuId, CpuThread>,
    isolated: CpuSet,
    /// What the cpuset allows.
    reachable: CpuSet,
    rung_ns: u64,
}

fn absent(reason: &'static str) -> io::Error {
    io::Error::other(reason)
}

pub fn obstacle(error: &io::Error) -> SourceError {
    SourceError::new(error.to_string(), Some("run as root"))
}

impl RdpruThreads {
    pub fn new(proof: Rdpru, isolated: CpuSet) -> Self {
        memory::share_arenas();
        let (round, bells, awaited, threads, reachable, rung_ns) = Default::default();
        Self { proof, round, bells, awaited, threads, isolated, reachable, rung_ns }
    }

    /// One result for each CPU, in order.
    pub fn read(&mut self, cpus: &[CpuId]) -> Vec<io::Result<Clock>> {
        if self.round.is_multiple_of(REVIEW_SWEEPS) {
            self.reachable = reachable().unwrap_or_default();
        }
        let admitted: Vec<io::Result<()>> = cpus.iter().map(|&cpu| self.admit(cpu)).collect();
        self.ring();
        self.wait();
        cpus.iter().zip(admitted).map(|(&cpu, admitted)| admitted.and_then(|()| self.answer(cpu))).collect()
    }

    /// Makes room for CPUs that came or went.
    pub fn on_hotplug(&mut self, online: &CpuSet) {
        self.threads.retain(|&cpu, _| online.contains(cpu));
        self.reachable = reachable().unwrap_or_default();
    }

    fn admit(&mut self, cpu: CpuId) -> io::Result<()> {
        match () {
            () if self.threads.contains_key(&cpu) => Ok(()),
            () if self.isolated.contains(cpu) => Err(absent("it is isolated, and rdpru would have to run there")),
            () if !self.reachable.contains(cpu) => Err(absent("the cpuset keeps epyctop off it")),
            () => {
                // This list is one of each bell's owners.
                if self.bells.last().is_none_or(|wake_word| Arc::strong_count(wake_word) > SLEEPERS_PER_WORD) {
                    self.bells.push(Arc::new(self.round.into()));
                }
                let wake_word = self.bells.last().cloned().unwrap_or_default();
                let cpu_thread = CpuThread::start(cpu, self.proof, wake_word, Arc::clone(&self.awaited))?;
                self.threads.insert(cpu, cpu_thread);
                Ok(())
            }
        }
    }

    fn ring(&mut self) {
        let mut awaited = 0;
        for CpuThread { mailbox, prompt_answers, .. } in self.threads.values_mut() {
            let delay = Duration::from_nanos(mailbox.values[0].load(SeqCst).saturating_sub(self.rung_ns));
            if *prompt_answers < TRUSTED_AFTER {
                let was_prompt = mailbox.answered.load(SeqCst) == self.round && delay < REPLY_TIMEOUT / 2;
                *prompt_answers = if was_prompt { *prompt_answers + 1 } else { 0 };
            }
            mailbox.is_awaited.store(*prompt_answers >= TRUSTED_AFTER, SeqCst);
            awaited += u32::from(*prompt_answers >= TRUSTED_AFTER);
        }
        (self.rung_ns, self.round) = (now_ns(), self.round.wrapping_add(1));
        self.awaited.store(awaited, SeqCst);
        self.bells.retain(|wake_word| Arc::strong_count(wake_word) > 1);
        for wake_word in &self.bells {
            wake_word.store(self.round, SeqCst);
            futex::wake_all(wake_word);
        }
    }

    fn wait(&self) {
        let (mut before, mut since) = (u32::MAX, Instant::now());
        while let left @ 1.. = self.awaited.load(SeqCst) {
            if left != before {
                (before, since) = (left, Instant::now());
            }
            let Some(patience) = REPLY_TIMEOUT.checked_sub(since.elapsed()) else { return };
            futex::wait(&self.awaited, left, Some(patience));
        }
    }

    fn answer(&mut self, cpu: CpuId) -> io::Result<Clock> {
        let cpu_thread = self.threads.get_mut(&cpu).ok_or(io::ErrorKind::NotFound)?;
        if cpu_thread.mailbox.answered.load(SeqCst) != self.round {
            if cpu_thread.mailbox.is_awaited.swap(false, SeqCst) {
                cpu_thread.prompt_answers = 0;
            }
            return Err(absent("something, such as a real-time task, keeps epyctop from running there"));
        }
        match cpu_thread.mailbox.values.each_ref().map(|value| value.load(SeqCst)) {
            [0, ..] => {
                self.threads.remove(&cpu);
                Err(absent("epyctop was moved off it"))
            }
            [at_ns, tsc, mperf, aperf] => {
                Ok(Clock { stamp: Stamp { at_ns, epoch: cpu_thread.epoch }, tsc, mperf, aperf, instructions: None })
            }
        }
    }
}

impl CpuThread {
    fn start(cpu: CpuId, proof: Rdpru, wake_word: WakeWord, awaited: Arc<AtomicU32>) -> io::Result<Self> {
        let (mailbox, (report, started)) = (Arc::<Mailbox>::default(), mpsc::sync_channel(1));
        let (own, round) = (Arc::clone(&mailbox), wake_word.load(SeqCst));
        let thread = thread::Builder::new().name("rdpru".into()).stack_size(STACK);
        thread
            .spawn(move || {
                let _ = report.send(affinity::this_thread());
                drop(report);
                attend(cpu, proof, &wake_word, &awaited, &own, round);
            })
            .map_err(|_| absent("no more threads may be started"))?;
        // Only once the channel is closed, as the thread may not run again for long after it is pinned.
        let tid = started.iter().last().ok_or(io::ErrorKind::BrokenPipe)?;
        let cpu_thread = Self { mailbox, tid, epoch: now_ns(), prompt_answers: TRUSTED_AFTER };
        affinity::set(tid, &CpuSet::single(cpu)).map_err(|_| absent("the cpuset keeps epyctop off it"))?;
        Ok(cpu_thread)
    }
}

impl Drop for CpuThread {
    /// A process cannot end before each of its threads has run once more, so none may be left behind a hog.
    fn drop(&mut self) {
        if let Some(here) = affinity::this_cpu() {
            let _ = affinity::set(self.tid, &CpuSet::single(here));
        }
        self.mailbox.is_dismissed.store(true, SeqCst);
    }
}

impl Drop for RdpruThreads {
    fn drop(&mut self) {
        self.threads.clear();
        self.ring();
    }
}

fn attend(cpu: CpuId, proof: Rdpru, wake_word: &AtomicU32, awaited: &AtomicU32, mailbox: &Mailbox, mut round: u32) {
    loop {
        while wake_word.load(SeqCst) == round {
            futex::wait(wake_word, round, None);
        }
        round = wake_word.load(SeqCst);
        if mailbox.is_dismissed.load(SeqCst) {
            return;
        }
        let reading = || {
            let (before, start_ns) = (affinity::this_cpu(), now_ns());
            let (Registers { tsc, mperf, aperf }, end_ns) = (proof.read(), now_ns());
            let is_here = before == Some(cpu) && affinity::this_cpu() == before;
            (end_ns - start_ns, [if is_here { start_ns.max(1) } else { 0 }, tsc, mperf, aperf])
        };
        let (_, values) =
            (0..3).map(|_| reading()).find(|&(took_ns, _)| took_ns <= MAX_READING_NS).unwrap_or_else(reading);
        mailbox.values.iter().zip(values).for_each(|(place, value)| place.store(value, SeqCst));
        mailbox.answered.store(round, SeqCst);
        // A late answer to an earlier round must not count for the present one.
        let counts = wake_word.load(SeqCst) == round && mailbox.is_awaited.swap(false, SeqCst);
        if counts && awaited.fetch_update(SeqCst, SeqCst, |left| left.checked_sub(1)) == Ok(1) {
            futex::wake_all(awaited);
        }
    }
}

/// A thread that asks for every CPU gets its cpuset. It is another thread, so that the caller keeps its own mask.
fn reachable() -> io::Result<CpuSet> {
    let ask = || {
        let tid = affinity::this_thread();
        affinity::set(tid, &CpuSet::from_words(&[u64::MAX; 128])).and_then(|()| affinity::get(tid))
    };
    thread::Builder::new().stack_size(STACK).spawn(ask)?.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}
