//! Repeats a sweep that stalled halfway, as under SIGSTOP: its counters and its timestamps would not match.

use std::time::{Duration, Instant};

/// A sweep has stalled if it took this long, and `SLOWDOWN` times as long as the one before.
const MIN_STALL: Duration = Duration::from_millis(250);
const SLOWDOWN: u32 = 3;

#[derive(Clone, Copy, Default)]
pub struct StallRetry {
    /// The duration of the last accepted sweep.
    usual: Option<Duration>,
}

impl StallRetry {
    /// Sweeps at most twice, so that a machine that has become slow still gets its samples.
    pub fn sweep<T>(&mut self, mut sweep: impl FnMut() -> T) -> T {
        let mut timed = || {
            let start = Instant::now();
            (sweep(), start.elapsed())
        };
        let first = timed();
        let (kept, took) = if self.has_stalled(first.1) { timed() } else { first };
        self.usual = Some(took);
        kept
    }

    fn has_stalled(self, took: Duration) -> bool {
        self.usual.is_some_and(|usual| took > MIN_STALL.max(usual * SLOWDOWN))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_sweep_that_was_held_up_is_taken_again() {
        let (mut stall_retry, mut sweeps) = (StallRetry { usual: Some(Duration::from_millis(5)) }, 0);
        let kept = stall_retry.sweep(|| {
            sweeps += 1;
            std::thread::sleep(MIN_STALL);
            sweeps
        });
        assert_eq!(kept, 2);
        assert!(!stall_retry.has_stalled(MIN_STALL * 2), "it is always that slow");
        assert!(!StallRetry { usual: Some(Duration::from_millis(5)) }.has_stalled(Duration::from_millis(200)));
    }
}
