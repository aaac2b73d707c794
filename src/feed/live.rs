//! The sampler thread, and the thread that locates pages for it. Neither can delay key handling.

use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::{Duration, Instant};
use std::{io, thread};

use super::pages::{PageScan, PageSchedule, attach_pages};
use super::timer::SampleTimer;
use crate::collect::process::{PlacementChoice, locate_pages};
use crate::collect::{Collector, Request};
use crate::findings::worth_locating;
use crate::ids::ProcessId;
use crate::model::Figures;
use crate::sample::Sample;

/// Batches the requests of a repeating key, or a screenful of page scans, into one amendment.
const AMEND_DELAY: Duration = Duration::from_millis(60);

pub enum Update {
    Next(Arc<Sample>),
    /// The latest sample again, with the same counters and more about the requested processes.
    Amended(Arc<Sample>),
}

#[derive(Clone, Copy)]
pub struct SampleIntervals {
    pub interval: Duration,
    /// Between the first two samples.
    pub first: Duration,
}

enum SamplerMessage {
    Request(Request),
    Amend,
    CountExactly(ProcessId),
    Scanned(PageScan),
    /// With the time at which it was asked for.
    SampleNow(Instant),
    Stop,
}

/// Sampling ends when this is dropped.
pub struct LiveFeed {
    messages: Sender<SamplerMessage>,
}

impl LiveFeed {
    pub fn start(
        collector: Collector,
        intervals: SampleIntervals,
        deliver: impl FnMut(Update) + Send + 'static,
    ) -> io::Result<Self> {
        Self::start_boxed(collector, intervals, Box::new(deliver))
    }

    /// Not generic, so that the binary has one copy of the sampler's loop and of the code that spawns it.
    fn start_boxed(
        collector: Collector,
        intervals: SampleIntervals,
        deliver: Box<dyn FnMut(Update) + Send>,
    ) -> io::Result<Self> {
        let (messages, inbox) = mpsc::channel();
        let sampler = SamplerThread {
            latest: Arc::new(collector.blank_sample()),
            collector,
            schedule: PageSchedule::default(),
            page_scans: start_page_thread(messages.clone())?,
            is_scanning: false,
            amend_at: None,
            has_own_change: false,
        };
        thread::Builder::new().name("sampler".into()).spawn(move || sampler.run(intervals, &inbox, deliver))?;
        Ok(Self { messages })
    }

    pub fn request(&self, request: Request) {
        self.send(SamplerMessage::Request(request));
    }

    /// Rereads what a change by epyctop may have outdated.
    pub fn amend(&self) {
        self.send(SamplerMessage::Amend);
    }

    /// Has a process's pages counted once, whatever its size.
    pub fn count_exactly(&self, process: ProcessId) {
        self.send(SamplerMessage::CountExactly(process));
    }

    /// The next interval starts from that sample.
    pub fn sample_now(&self, asked: Instant) {
        self.send(SamplerMessage::SampleNow(asked));
    }

    fn send(&self, message: SamplerMessage) {
        // The sampler outlives this handle, so there is always a receiver.
        let _ = self.messages.send(message);
    }
}

impl Drop for LiveFeed {
    fn drop(&mut self) {
        self.send(SamplerMessage::Stop);
    }
}

fn start_page_thread(answers: Sender<SamplerMessage>) -> io::Result<Sender<(ProcessId, PlacementChoice)>> {
    let (page_scans, wanted) = mpsc::channel();
    let scan = |(process, choice)| {
        let started = Instant::now();
        let pages = Arc::new(locate_pages(process, choice));
        SamplerMessage::Scanned(PageScan { process, pages, ended: Instant::now(), took: started.elapsed() })
    };
    let work = move || drop(wanted.iter().try_for_each(|job| answers.send(scan(job))));
    thread::Builder::new().name("pages".into()).spawn(work)?;
    Ok(page_scans)
}

struct SamplerThread {
    collector: Collector,
    latest: Arc<Sample>,
    schedule: PageSchedule,
    page_scans: Sender<(ProcessId, PlacementChoice)>,
    is_scanning: bool,
    amend_at: Option<Instant>,
    has_own_change: bool,
}

impl SamplerThread {
    fn run(mut self, intervals: SampleIntervals, inbox: &Receiver<SamplerMessage>, mut deliver: impl FnMut(Update)) {
        let SampleIntervals { interval, first: mut step } = intervals;
        let mut timer = SampleTimer::start(&mut self.collector, interval);
        loop {
            let until_amend = self.amend_at.map(|at| at.saturating_duration_since(Instant::now()));
            // Messages are received even when a sample is due, or a slow machine would never handle any.
            let idle = timer.idle_time(&mut self.collector);
            let wait = idle.unwrap_or_default().min(until_amend.unwrap_or(Duration::MAX));
            match inbox.recv_timeout(wait) {
                Ok(SamplerMessage::Stop) | Err(RecvTimeoutError::Disconnected) => return,
                Ok(SamplerMessage::SampleNow(asked)) => timer.make_due(asked),
                Ok(message) => self.receive(message),
                Err(RecvTimeoutError::Timeout) if idle.is_none() => {
                    let sample = self.sample();
                    timer.sampled(std::mem::replace(&mut step, interval));
                    self.schedule.forget_ended(&sample);
                    deliver(Update::Next(self.publish(sample)));
                }
                Err(RecvTimeoutError::Timeout) if until_amend.is_some_and(|left| left <= wait) => {
                    let mut sample = Sample::clone(&self.latest);
                    if std::mem::take(&mut self.has_own_change) {
                        self.collector.on_own_change(&mut sample);
                    }
                    self.collector.amend(&mut sample);
                    deliver(Update::Amended(self.publish(sample)));
                }
                Err(RecvTimeoutError::Timeout) => {}
            }
            if !self.is_scanning
                && let Some(process) = self.schedule.next(&self.collector.request, &self.latest, Instant::now())
            {
                self.is_scanning = self.page_scans.send((process, self.collector.placement)).is_ok();
            }
        }
    }

    fn sample(&mut self) -> Sample {
        let mut sample = self.collector.sample();
        if self.collector.request.busiest {
            let figures = Figures::between(Some(&self.latest), &Arc::new(sample.clone()));
            let needed = worth_locating(&figures, &self.collector.request.focus);
            let needed = needed.iter().filter_map(|&pid| sample.process(pid));
            // The first sample has no rates, but the scan has read the threads of those that used most so far.
            let likely =
                sample.processes.iter().filter(|process| self.latest.cpus.is_empty() && process.detail.is_some());
            self.collector.request.in_view = needed
                .chain(likely)
                .filter(|process| !process.is_kernel_thread)
                .map(|process| process.id.pid)
                .collect();
            self.collector.amend(&mut sample);
        }
        sample
    }

    fn receive(&mut self, message: SamplerMessage) {
        let needs_amendment = match message {
            SamplerMessage::Request(mut request) => {
                if request.busiest && self.collector.request.busiest {
                    request.in_view.clone_from(&self.collector.request.in_view);
                }
                let asks_for_more = !request.pids().is_subset(&self.collector.request.pids())
                    || request.kinds != self.collector.request.kinds;
                self.collector.request = request;
                asks_for_more
            }
            SamplerMessage::Scanned(scan) => {
                self.is_scanning = false;
                self.schedule.add(scan)
            }
            SamplerMessage::CountExactly(process) => {
                if self.schedule.begin_count(process) {
                    self.is_scanning = self.page_scans.send((process, PlacementChoice::Exact)).is_ok();
                }
                false
            }
            SamplerMessage::Amend => {
                self.has_own_change = true;
                true
            }
            SamplerMessage::SampleNow(_) | SamplerMessage::Stop => false,
        };
        if needs_amendment && !self.latest.cpus.is_empty() {
            self.amend_at.get_or_insert_with(|| Instant::now() + AMEND_DELAY);
        }
    }

    fn publish(&mut self, mut sample: Sample) -> Arc<Sample> {
        let wanted = self.collector.request.pids();
        attach_pages(&mut sample, |id| wanted.contains(&id.pid).then(|| self.schedule.pages_of(id)).flatten());
        self.amend_at = None;
        self.latest = Arc::new(sample);
        Arc::clone(&self.latest)
    }
}
