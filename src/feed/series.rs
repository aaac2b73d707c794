//! A fixed number of samples for a report, with the threads and pages of the processes that it will name.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use super::pages::attach_pages;
use super::timer::SampleTimer;
use crate::collect::{Collector, Request};
use crate::findings::worth_locating;
use crate::ids::Pid;
use crate::model::DeltaSum;
use crate::sample::Sample;

/// Yields one sample more than there are intervals, each when it is due.
pub struct SampleSeries {
    collector: Collector,
    timer: SampleTimer,
    interval: Duration,
    samples_left: u64,
    so_far: Option<DeltaSum>,
}

impl SampleSeries {
    pub fn new(mut collector: Collector, interval: Duration, intervals: u32, asked: BTreeSet<Pid>) -> Self {
        collector.request = Request { focus: asked, ..Request::of_rules() }.with(collector.request.kinds);
        let timer = SampleTimer::start(&mut collector, interval);
        Self { collector, timer, interval, samples_left: u64::from(intervals) + 1, so_far: None }
    }

    /// Pages are located after the last sample, so that the stall is in no figure.
    fn complete(&mut self, last: &Sample, sum: DeltaSum) -> Sample {
        let wanted = worth_locating(&sum.into(), &self.collector.request.focus);
        self.collector.request.in_view.clone_from(&wanted);
        let mut sample = last.clone();
        self.collector.amend(&mut sample);
        attach_pages(&mut sample, |id| wanted.contains(&id.pid).then(|| Arc::new(self.collector.locate_pages(id))));
        sample
    }
}

impl Iterator for SampleSeries {
    type Item = Arc<Sample>;

    fn next(&mut self) -> Option<Arc<Sample>> {
        self.samples_left = self.samples_left.checked_sub(1)?;
        while let Some(idle) = self.timer.idle_time(&mut self.collector) {
            thread::sleep(idle);
        }
        let sample = Arc::new(self.collector.sample());
        self.timer.sampled(self.interval);
        let sum = DeltaSum::with(self.so_far.take(), Arc::clone(&sample));
        if self.samples_left == 0 {
            return Some(Arc::new(self.complete(&sample, sum)));
        }
        self.so_far = Some(sum);
        Some(sample)
    }
}
