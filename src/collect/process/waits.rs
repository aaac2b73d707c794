//! Adds up the waits of a process's threads. The kernel keeps no such sum, and forgets a thread's wait when it exits.

use procfs::FromRead;
use procfs::process::Schedstat;

use crate::ids::Tid;

/// The time that a thread has spent on a run queue. A kernel that does not track it prints zeros.
pub fn wait_ms(schedstat: &Schedstat) -> Option<u64> {
    (schedstat.pcount > 0).then_some(schedstat.run_delay / 1_000_000)
}

/// `process` is a pid, or `self`.
pub fn main_thread_wait_ms(process: impl std::fmt::Display) -> Option<u64> {
    wait_ms(&Schedstat::from_file(format!("/proc/{process}/schedstat")).ok()?)
}

#[derive(Default)]
pub struct WaitCounter {
    /// Each thread's last reading, by rising tid. None while the threads are not followed.
    last: Option<Vec<(Tid, Option<u64>)>>,
    pub total_ms: u64,
}

impl WaitCounter {
    /// For a process that has just started, so that its first readings count in full.
    pub fn from_start() -> Self {
        Self { last: Some(Vec::new()), total_ms: 0 }
    }

    pub fn is_following(&self) -> bool {
        self.last.is_some()
    }

    /// What the threads wait until the next readings is left out, as it belongs to no known interval.
    pub fn pause(&mut self) {
        self.last = None;
    }

    /// Takes a reading for every thread, by rising tid.
    pub fn add(&mut self, readings: Vec<(Tid, Option<u64>)>) {
        if let Some(last) = &self.last {
            let mut remaining = last.iter().peekable();
            for &(tid, now) in &readings {
                while remaining.next_if(|(earlier, _)| *earlier < tid).is_some() {}
                let before = remaining.next_if(|(earlier, _)| *earlier == tid).map_or(Some(0), |&(_, ms)| ms);
                let gain = now.zip(before).map_or(0, |(now, before)| now.saturating_sub(before));
                self.total_ms = self.total_ms.saturating_add(gain);
            }
        }
        self.last = Some(readings);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn add(counter: &mut WaitCounter, readings: &[(u32, u64)]) -> u64 {
        counter.add(readings.iter().map(|&(tid, ms)| (Tid(tid), Some(ms))).collect());
        counter.total_ms
    }

    #[test]
    fn a_new_thread_counts_in_full_and_an_ended_one_stays_counted() {
        let mut counter = WaitCounter::default();
        assert_eq!(add(&mut counter, &[(1, 9000), (2, 500)]), 0);
        assert_eq!(add(&mut counter, &[(1, 9100), (2, 700), (3, 40)]), 340);
        assert_eq!(add(&mut counter, &[(3, 50)]), 350);
        counter.pause();
        assert_eq!([add(&mut counter, &[(3, 8000)]), add(&mut counter, &[(3, 8001)])], [350, 351]);
        assert_eq!(add(&mut WaitCounter::from_start(), &[(7, 25)]), 25);
    }
}
