//! Repeats a sweep that stalled halfway, as under SIGSTOP: its counters and its timestamps would not match.

use std::time::{Duration, Instant};

/// A sweep counts as held up if it took this long, and so many times as long as the one before.
const MIN_STALL: Duration = Duration::from_millis(250);
const SLOWDOWN: u32 = 3;

#[derive(Clone, Copy, Default)]
pub struct StallRetry {
    /// How long the last sweep took that was kept.
    usual: Option<Duration>,
}

impl StallRetry {
    /// At most twice, so that a machine that has turned slow still gets its samples.
    pub fn sweep<T>(&mut self, mut sweep: impl FnMut() -> T) -> T {
        let mut timed = || {
            let start = Instant::now();
            (sweep(), start.elapsed())
        };
        let first = timed();
        let (kept, took) = if self.was_held_up(first.1) { timed() } else { first };
        self.usual = Some(took);
        kept
    }

    fn was_held_up(self, took: Duration) -> bool {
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
        assert!(!stall_retry.was_held_up(MIN_STALL * 2), "it is always that slow");
        assert!(!StallRetry { usual: Some(Duration::from_millis(5)) }.was_held_up(Duration::from_millis(200)));
    }
}
