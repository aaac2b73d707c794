//! A sweep that was held up halfway, as by SIGSTOP, joins counters of one moment with times of another. It is taken again.

use std::time::{Duration, Instant};

/// A sweep counts as held up if it took this long, and so many times as long as the one before.
const SUSPECT: Duration = Duration::from_millis(250);
const SLOWDOWN: u32 = 3;

#[derive(Clone, Copy, Default)]
pub struct Retake {
    /// How long the last sweep took that was kept.
    usual: Option<Duration>,
}

impl Retake {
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
        self.usual.is_some_and(|usual| took > SUSPECT.max(usual * SLOWDOWN))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_sweep_that_was_held_up_is_taken_again() {
        let (mut retake, mut sweeps) = (Retake { usual: Some(Duration::from_millis(5)) }, 0);
        let kept = retake.sweep(|| {
            sweeps += 1;
            std::thread::sleep(SUSPECT);
            sweeps
        });
        assert_eq!(kept, 2);
        assert!(!retake.was_held_up(SUSPECT * 2), "it is always that slow");
        assert!(!Retake { usual: Some(Duration::from_millis(5)) }.was_held_up(Duration::from_millis(200)));
    }
}
