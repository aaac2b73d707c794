//! RDPRU reads only the CPU that runs it, so a small thread sleeps on each CPU, and all are woken at once.
//!
//! One thread that went from CPU to CPU would wait its turn on each busy one, and forever behind a real-time task.
//! Here a CPU that does not answer costs only its own reading. The threads share no lock, so one that is held up
//! cannot hold up the rest.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};
use std::{io, thread};

use super::error::SourceError;
use super::group::{GroupValues, HardwareCounterGroup};
use crate::ids::{CpuId, CpuSet, Tid};
use crate::sample::Stamp;
use crate::sys::clock::now_ns;
use crate::sys::rdpru::{Rdpru, Registers};
use crate::sys::{affinity, futex, memory};
use crate::sysfs::SysFs;

/// The sweep ends when no answer has come for this long. That is several turns of the scheduler on a busy CPU.
const REPLY_TIMEOUT: Duration = Duration::from_millis(40);
/// A CPU that was late is waited for again after this many answers in a row within half the timeout.
const TRUSTED_AFTER: u32 = 3;
/// A reading that took longer was interrupted, and its registers were read at different times.
const MAX_READING_NS: u64 = 500_000;
/// The cpuset is reread after this many sweeps.
const CPUSET_REFRESH_ROUNDS: u32 = 16;
/// This many threads sleep on one futex. More would contend for its lock in the kernel, and fewer take more calls.
const SLEEPERS_PER_WORD: usize = 8;
const STACK: usize = 64 << 10;

/// A futex that holds the number of the sweep.
type WakeWord = Arc<AtomicU32>;

#[derive(Default)]
struct RdpruReply {
    /// The last round that was answered. The values are of that round.
    answered: AtomicU32,
    /// Time, TSC, MPERF and APERF. The time is 0 where the thread found itself on another CPU.
    values: [AtomicU64; 4],
    is_awaited: AtomicBool,
    must_exit: AtomicBool,
}

struct CpuThread {
    reply: Arc<RdpruReply>,
    tid: Tid,
    /// Its counters may have been reset while it had no thread.
    epoch: u64,
    prompt_answers: u32,
}

pub struct RdpruThreads {
    proof: Rdpru,
    round: u32,
    wake_words: Vec<WakeWord>,
    /// Counts down the answers that are waited for.
    awaited: Arc<AtomicU32>,
    threads: BTreeMap<CpuId, CpuThread>,
    isolated: CpuSet,
    /// What the cpuset allows.
    reachable: CpuSet,
    woken_ns: u64,
}

impl RdpruThreads {
    pub fn new(proof: Rdpru, isolated: CpuSet) -> Self {
        memory::share_arenas();
        let (round, wake_words, awaited, threads, reachable, woken_ns) = Default::default();
        Self { proof, round, wake_words, awaited, threads, isolated, reachable, woken_ns }
    }

    fn ensure_thread(&mut self, cpu: CpuId) -> io::Result<()> {
        if self.threads.contains_key(&cpu) {
            return Ok(());
        }
        if self.isolated.contains(cpu) {
            return Err(io::Error::other("it is isolated, and rdpru would have to run there"));
        }
        if !self.reachable.contains(cpu) {
            return Err(io::Error::other("the cpuset keeps epyctop off it"));
        }
        // The list itself holds one reference to each word.
        if self.wake_words.last().is_none_or(|word| Arc::strong_count(word) > SLEEPERS_PER_WORD) {
            self.wake_words.push(Arc::new(self.round.into()));
        }
        let word = self.wake_words.last().cloned().unwrap_or_default();
        self.threads.insert(cpu, CpuThread::start(cpu, self.proof, word, Arc::clone(&self.awaited))?);
        Ok(())
    }

    fn wake_all(&mut self) {
        let mut awaited = 0;
        for CpuThread { reply, prompt_answers, .. } in self.threads.values_mut() {
            let delay = Duration::from_nanos(reply.values[0].load(SeqCst).saturating_sub(self.woken_ns));
            if *prompt_answers < TRUSTED_AFTER {
                let was_prompt = reply.answered.load(SeqCst) == self.round && delay < REPLY_TIMEOUT / 2;
                *prompt_answers = if was_prompt { *prompt_answers + 1 } else { 0 };
            }
            reply.is_awaited.store(*prompt_answers >= TRUSTED_AFTER, SeqCst);
            awaited += u32::from(*prompt_answers >= TRUSTED_AFTER);
        }
        (self.woken_ns, self.round) = (now_ns(), self.round.wrapping_add(1));
        self.awaited.store(awaited, SeqCst);
        self.wake_words.retain(|wake_word| Arc::strong_count(wake_word) > 1);
        for wake_word in &self.wake_words {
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
            let Some(timeout) = REPLY_TIMEOUT.checked_sub(since.elapsed()) else { return };
            futex::wait(&self.awaited, left, Some(timeout));
        }
    }

    fn answer(&mut self, cpu: CpuId) -> io::Result<GroupValues> {
        let cpu_thread = self.threads.get_mut(&cpu).ok_or(io::ErrorKind::NotFound)?;
        if cpu_thread.reply.answered.load(SeqCst) != self.round {
            if cpu_thread.reply.is_awaited.swap(false, SeqCst) {
                cpu_thread.prompt_answers = 0;
            }
            return Err(io::Error::other("something, such as a real-time task, keeps epyctop from running there"));
        }
        match cpu_thread.reply.values.each_ref().map(|value| value.load(SeqCst)) {
            [0, ..] => {
                self.threads.remove(&cpu);
                Err(io::Error::other("epyctop was moved off it"))
            }
            [at_ns, tsc, mperf, aperf] => Ok(GroupValues {
                stamp: Stamp { at_ns, epoch: cpu_thread.epoch },
                values: vec![tsc, mperf, aperf],
                waiting_ns: 0,
            }),
        }
    }
}

impl HardwareCounterGroup for RdpruThreads {
    fn mechanism(&self) -> &'static str {
        "rdpru"
    }

    fn read(&mut self, cpus: &[CpuId]) -> Vec<io::Result<GroupValues>> {
        if self.round.is_multiple_of(CPUSET_REFRESH_ROUNDS) {
            self.reachable = reachable().unwrap_or_default();
        }
        let started: Vec<io::Result<()>> = cpus.iter().map(|&cpu| self.ensure_thread(cpu)).collect();
        self.wake_all();
        self.wait();
        cpus.iter().zip(started).map(|(&cpu, started)| started.and_then(|()| self.answer(cpu))).collect()
    }

    fn explain(&self, error: &io::Error, _: &SysFs) -> SourceError {
        SourceError::new(error.to_string(), Some("run as root"))
    }

    fn on_hotplug(&mut self, online: &CpuSet) {
        self.threads.retain(|&cpu, _| online.contains(cpu));
        self.reachable = reachable().unwrap_or_default();
    }
}

impl CpuThread {
    fn start(cpu: CpuId, proof: Rdpru, wake_word: WakeWord, awaited: Arc<AtomicU32>) -> io::Result<Self> {
        let (reply, (report, started)) = (Arc::<RdpruReply>::default(), mpsc::sync_channel(1));
        let own = Arc::clone(&reply);
        let round = wake_word.load(SeqCst);
        let thread = thread::Builder::new().name("rdpru".into()).stack_size(STACK);
        thread
            .spawn(move || {
                let _ = report.send(affinity::this_thread());
                drop(report);
                answer_rounds(cpu, proof, &wake_word, &awaited, &own, round);
            })
            .map_err(|_| io::Error::other("no more threads may be started"))?;
        // Only once the channel is closed, as the thread may not run again for long after it is pinned.
        let tid = started.iter().last().ok_or(io::ErrorKind::BrokenPipe)?;
        let cpu_thread = Self { reply, tid, epoch: now_ns(), prompt_answers: TRUSTED_AFTER };
        affinity::set(tid, &CpuSet::single(cpu)).map_err(|_| io::Error::other("the cpuset keeps epyctop off it"))?;
        Ok(cpu_thread)
    }
}

impl Drop for CpuThread {
    /// A process cannot end before each of its threads has run once more, so none may stay on a CPU that a real-time task occupies.
    fn drop(&mut self) {
        if let Some(here) = affinity::this_cpu() {
            let _ = affinity::set(self.tid, &CpuSet::single(here));
        }
        self.reply.must_exit.store(true, SeqCst);
    }
}

impl Drop for RdpruThreads {
    fn drop(&mut self) {
        self.threads.clear();
        self.wake_all();
    }
}

fn answer_rounds(
    cpu: CpuId,
    proof: Rdpru,
    wake_word: &AtomicU32,
    awaited: &AtomicU32,
    reply: &RdpruReply,
    mut round: u32,
) {
    loop {
        while wake_word.load(SeqCst) == round {
            futex::wait(wake_word, round, None);
        }
        round = wake_word.load(SeqCst);
        if reply.must_exit.load(SeqCst) {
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
        reply.values.iter().zip(values).for_each(|(place, value)| place.store(value, SeqCst));
        reply.answered.store(round, SeqCst);
        // A late answer to an earlier round must not count for the present one.
        let counts = wake_word.load(SeqCst) == round && reply.is_awaited.swap(false, SeqCst);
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
