//! Keeps the beat between samples, and the energy registers watched meanwhile.

use std::time::{Duration, Instant};

use crate::collect::Collector;

pub struct Pace {
    interval: Duration,
    next_sample: Instant,
    last_watch: Instant,
}

impl Pace {
    /// The first sample is due at once.
    pub fn start(collector: &mut Collector, interval: Duration) -> Self {
        collector.warm_up();
        Self { interval, next_sample: Instant::now(), last_watch: Instant::now() }
    }

    /// How long there is nothing to do, or None when a sample is due.
    pub fn idle_time(&mut self, collector: &mut Collector) -> Option<Duration> {
        let until_sample = self.next_sample.checked_duration_since(Instant::now()).filter(|wait| !wait.is_zero())?;
        let Some(pause) = collector.longest_pause().filter(|&pause| pause < self.interval) else {
            return Some(until_sample);
        };
        if self.last_watch.elapsed() >= pause {
            self.last_watch = Instant::now();
            collector.watch_for_wraps(self.interval);
        }
        Some(until_sample.min(pause.saturating_sub(self.last_watch.elapsed())))
    }

    /// Moves on by `step`. After a stall it starts a new beat rather than catch up in a burst.
    pub fn sampled(&mut self, step: Duration) {
        self.last_watch = Instant::now();
        self.next_sample += step;
        if self.next_sample < self.last_watch + step / 4 {
            self.next_sample = self.last_watch + step;
        }
    }
}
