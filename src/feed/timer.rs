//! Schedules the samples, and between them the reads of counters that could wrap.

use std::time::{Duration, Instant};

use crate::collect::Collector;

pub struct SampleTimer {
    interval: Duration,
    next_sample: Instant,
    last_sample: Instant,
    last_read: Instant,
}

impl SampleTimer {
    /// The first sample is due at once.
    pub fn start(collector: &mut Collector, interval: Duration) -> Self {
        collector.warm_up();
        let now = Instant::now();
        Self { interval, next_sample: now, last_sample: now, last_read: now }
    }

    /// How long there is nothing to do, or None when a sample is due.
    pub fn idle_time(&mut self, collector: &mut Collector) -> Option<Duration> {
        let until_sample = self.next_sample.checked_duration_since(Instant::now()).filter(|wait| !wait.is_zero())?;
        let Some(pause) = collector.max_read_interval().filter(|&pause| pause < self.interval) else {
            return Some(until_sample);
        };
        if self.last_read.elapsed() >= pause {
            self.last_read = Instant::now();
            collector.read_before_wrap(self.interval);
        }
        Some(until_sample.min(pause.saturating_sub(self.last_read.elapsed())))
    }

    /// Makes a sample due at once, unless one has been taken since it was asked for.
    pub fn make_due(&mut self, asked: Instant) {
        if self.last_sample < asked {
            self.next_sample = Instant::now();
        }
    }

    /// Moves on by `step`. After a stall the schedule restarts, so that no burst of samples follows.
    pub fn sampled(&mut self, step: Duration) {
        self.last_read = Instant::now();
        self.last_sample = self.last_read;
        self.next_sample += step;
        if self.next_sample < self.last_read + step / 4 {
            self.next_sample = self.last_read + step;
        }
    }
}
