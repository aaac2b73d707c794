//! The context switches of many CPUs, in the order of their time. perf needs no PMU and no BPF for them.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::io;
use std::time::Duration;

use super::access::{SourceError, explain_perf_error};
use super::process::hidden_processes;
use super::reader::ReadContext;
use crate::ids::{CpuId, CpuSet, Pid, Tid};
use crate::sample::{SchedEvent, SchedRecord, Task};
use crate::sys::clock::monotonic_ns;
use crate::sys::perf::SwitchRing;

/// For all CPUs together, with each one's control page.
const MAX_TOTAL_BYTES: usize = 128_000_000;
const MAX_RING_BYTES: usize = 4 << 20;
/// What `perf_event_mlock_kb` lets a user without CAP_IPC_LOCK map for each CPU.
const UNPRIVILEGED_RING_BYTES: usize = 512 << 10;
/// A switch writes two records of 32 bytes. The rings are read often enough for half a million a second on each CPU.
const PLANNED_BYTES_PER_SECOND: f64 = 64.0 * 500_000.0;
const MAX_READ_INTERVAL: Duration = Duration::from_millis(25);

// From the kernel's `perf_event.h`.
const RECORD_LOST: u32 = 2;
const RECORD_EXIT: u32 = 4;
const RECORD_FORK: u32 = 7;
const RECORD_SWITCH_CPU_WIDE: u32 = 15;
const MISC_SWITCH_OUT: u16 = 1 << 13;
const MISC_SWITCH_OUT_PREEMPT: u16 = 1 << 14;

pub struct SwitchReader {
    cpus: Vec<CpuRecords>,
    ring_bytes: usize,
}

struct CpuRecords {
    cpu: CpuId,
    ring: SwitchRing,
    /// The task that the last switch went to.
    current: Option<Tid>,
}

/// The largest size of a ring within the limit for all.
fn ring_bytes(cpus: usize, page_bytes: usize) -> usize {
    let each = (MAX_TOTAL_BYTES / cpus.max(1)).saturating_sub(page_bytes);
    1 << each.min(MAX_RING_BYTES).max(page_bytes).ilog2()
}

impl SwitchReader {
    /// Skipped CPUs are left out.
    pub fn open(cpus: &CpuSet, context: &ReadContext<'_>) -> Result<Self, SourceError> {
        // The kernel gives a task of another namespace the pid of the idle task.
        hidden_processes().map_or(Ok(()), |reason| Err(SourceError::new(reason, None)))?;
        let cpus = &(cpus & context.topology.online()) - &context.options.skipped;
        if cpus.is_empty() {
            return Err(SourceError::new("its CPUs are nohz_full, and are not interrupted", None));
        }
        let wanted = ring_bytes(cpus.len(), procfs::page_size() as usize);
        Self::with_rings(&cpus, wanted)
            .or_else(|_| Self::with_rings(&cpus, wanted.min(UNPRIVILEGED_RING_BYTES)))
            .map_err(|error| explain_perf_error(&error, context.sysfs))
    }

    fn with_rings(cpus: &CpuSet, ring_bytes: usize) -> io::Result<Self> {
        let open = |cpu| Ok(CpuRecords { cpu, ring: SwitchRing::open(cpu, ring_bytes)?, current: None });
        Ok(Self { cpus: cpus.iter().map(open).collect::<io::Result<_>>()?, ring_bytes })
    }

    pub fn cpus(&self) -> CpuSet {
        self.cpus.iter().map(|records| records.cpu).collect()
    }

    /// How often [`Self::read`] should be called.
    pub fn read_interval(&self) -> Duration {
        Duration::from_secs_f64(self.ring_bytes as f64 / PLANNED_BYTES_PER_SECOND).min(MAX_READ_INTERVAL)
    }

    /// Passes on all records up to now, and returns that time. Later ones stay, as another CPU may add earlier ones.
    pub fn read(&mut self, mut consume: impl FnMut(SchedRecord)) -> u64 {
        let until_ns = monotonic_ns();
        self.cpus.iter_mut().for_each(|records| records.ring.acquire());
        let first = self.cpus.iter().enumerate().filter_map(|(index, it)| Some(Reverse((it.next_ns()?, index))));
        let mut pending = BinaryHeap::from_iter(first);
        while let Some(Reverse((_, index))) = pending.pop().filter(|&Reverse((at_ns, _))| at_ns <= until_ns) {
            let limit_ns = pending.peek().map_or(until_ns, |&Reverse((at_ns, _))| at_ns.min(until_ns));
            let records = &mut self.cpus[index];
            while let Some(at_ns) = records.next_ns() {
                if at_ns > limit_ns {
                    pending.push(Reverse((at_ns, index)));
                    break;
                }
                if let Some(event) = records.take() {
                    consume(SchedRecord { at_ns, cpu: records.cpu, event });
                }
            }
        }
        self.cpus.iter_mut().for_each(|records| records.ring.release());
        until_ns
    }
}

impl CpuRecords {
    fn next_ns(&self) -> Option<u64> {
        Some(self.ring.word(self.ring.header()?.words - 1))
    }

    /// Removes the oldest record. None if it says nothing new.
    fn take(&mut self) -> Option<SchedEvent> {
        let header = self.ring.header()?;
        let event = decode(header.kind, header.misc, [self.ring.word(1), self.ring.word(2)]);
        self.ring.skip(header);
        match event? {
            // Each switch is recorded on the way out and on the way in, but some kernels leave out the idle task's.
            SchedEvent::Switch { to, .. } if self.current.replace(to.tid) == Some(to.tid) => return None,
            SchedEvent::Lost(_) => self.current = None,
            _ => {}
        }
        event
    }
}

/// From a record's first two words after its header.
fn decode(kind: u32, misc: u16, [first, second]: [u64; 2]) -> Option<SchedEvent> {
    let task = |word: u64| Task { pid: Pid(word as u32), tid: Tid((word >> 32) as u32) };
    // A fork or an exit has the pid beside its parent's, and then the tid beside its parent's.
    let subject = Task { pid: Pid(first as u32), tid: Tid(second as u32) };
    Some(match kind {
        RECORD_SWITCH_CPU_WIDE if misc & MISC_SWITCH_OUT != 0 => {
            let is_preempted = misc & MISC_SWITCH_OUT_PREEMPT != 0;
            SchedEvent::Switch { from: task(second), to: task(first), is_preempted }
        }
        RECORD_SWITCH_CPU_WIDE => SchedEvent::Switch { from: task(first), to: task(second), is_preempted: false },
        RECORD_FORK => SchedEvent::Fork { child: subject, parent: Pid((first >> 32) as u32) },
        RECORD_EXIT => SchedEvent::Exit(subject),
        RECORD_LOST => SchedEvent::Lost(second),
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_rings_of_any_machine_stay_within_128_mb() {
        assert_eq!([2, 64, 768].map(|cpus| ring_bytes(cpus, 4096) >> 10), [4096, 1024, 128]);
        assert!((1..=8192).all(|cpus| cpus * (ring_bytes(cpus, 4096) + 4096) <= 128_000_000));
    }

    #[test]
    fn a_switch_record_names_the_other_task_first() {
        let (own, other) = (Task { pid: Pid(10), tid: Tid(11) }, Task { pid: Pid(20), tid: Tid(22) });
        let words = [22 << 32 | 20, 11 << 32 | 10];
        assert_eq!(decode(15, 0x6000, words), Some(SchedEvent::Switch { from: own, to: other, is_preempted: true }));
        assert_eq!(decode(15, 0, words), Some(SchedEvent::Switch { from: other, to: own, is_preempted: false }));
        assert_eq!(
            decode(7, 0, [20 << 32 | 10, 22 << 32 | 11]),
            Some(SchedEvent::Fork { child: own, parent: Pid(20) })
        );
        assert_eq!(decode(2, 0, [5, 900]), Some(SchedEvent::Lost(900)));
    }
}
