//! The sampler thread, and the thread that locates pages for it. Neither can hold up a key.

use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::{Duration, Instant};
use std::{io, thread};

use super::pages::{PageScan, PageSchedule};
use super::timer::SampleTimer;
use super::{Demand, attach_pages};
use crate::collect::Collector;
use crate::collect::process::{PlacementChoice, locate_pages};
use crate::findings::worth_locating;
use crate::ids::ProcessId;
use crate::model::Figures;
use crate::sample::Sample;

/// Gathers the answers to a held key, or a screenful of looks, into one amendment.
const AMEND_DELAY: Duration = Duration::from_millis(60);

pub enum Update {
    Next(Arc<Sample>),
    /// The latest sample again, with the same counters and more about the processes in demand.
    Amended(Arc<Sample>),
}

#[derive(Clone, Copy)]
pub struct SampleIntervals {
    pub interval: Duration,
    /// Between the first two samples.
    pub first: Duration,
}

enum Message {
    Demand(Demand),
    Amend,
    CountExactly(ProcessId),
    Looked(PageScan),
    /// With the time at which it was asked for.
    SampleNow(Instant),
    Stop,
}

/// Sampling ends when this is dropped.
pub struct LiveFeed {
    messages: Sender<Message>,
}

impl LiveFeed {
    pub fn start(
        mut collector: Collector,
        intervals: SampleIntervals,
        demand: Demand,
        deliver: impl FnMut(Update) + Send + 'static,
    ) -> io::Result<Self> {
        let (messages, inbox) = mpsc::channel();
        collector.extras = demand.extras;
        let sampler = SamplerThread {
            latest: Arc::new(collector.blank_sample()),
            collector,
            demand,
            schedule: PageSchedule::default(),
            looks: start_looking(messages.clone())?,
            is_looking: false,
            amend_at: None,
            are_masks_stale: false,
        };
        thread::Builder::new().name("sampler".into()).spawn(move || sampler.run(intervals, &inbox, deliver))?;
        Ok(Self { messages })
    }

    pub fn demand(&self, demand: Demand) {
        self.send(Message::Demand(demand));
    }

    /// Reads the masks of the interrupts, and of the processes in demand, again: as after a pin.
    pub fn amend(&self) {
        self.send(Message::Amend);
    }

    /// Has a process's pages counted once, whatever its size.
    pub fn count_exactly(&self, process: ProcessId) {
        self.send(Message::CountExactly(process));
    }

    /// The beat starts afresh from that sample.
    pub fn sample_now(&self, asked: Instant) {
        self.send(Message::SampleNow(asked));
    }

    fn send(&self, message: Message) {
        // The sampler outlives this handle, so there is always a receiver.
        let _ = self.messages.send(message);
    }
}

impl Drop for LiveFeed {
    fn drop(&mut self) {
        self.send(Message::Stop);
    }
}

fn start_looking(answers: Sender<Message>) -> io::Result<Sender<(ProcessId, PlacementChoice)>> {
    let (looks, wanted) = mpsc::channel();
    let look = |(process, choice)| {
        let started = Instant::now();
        let pages = Arc::new(locate_pages(process, choice));
        Message::Looked(PageScan { process, pages, ended: Instant::now(), took: started.elapsed() })
    };
    let work = move || drop(wanted.iter().try_for_each(|wish| answers.send(look(wish))));
    thread::Builder::new().name("pages".into()).spawn(work)?;
    Ok(looks)
}

struct SamplerThread {
    collector: Collector,
    demand: Demand,
    latest: Arc<Sample>,
    schedule: PageSchedule,
    looks: Sender<(ProcessId, PlacementChoice)>,
    is_looking: bool,
    amend_at: Option<Instant>,
    are_masks_stale: bool,
}

impl SamplerThread {
    fn run(mut self, intervals: SampleIntervals, inbox: &Receiver<Message>, mut deliver: impl FnMut(Update)) {
        let SampleIntervals { interval, first: mut step } = intervals;
        let mut timer = SampleTimer::start(&mut self.collector, interval);
        loop {
            let until_amend = self.amend_at.map(|at| at.saturating_duration_since(Instant::now()));
            // Even when work is due the inbox gets a turn, or a slow machine would never hear of anything.
            let idle = timer.idle_time(&mut self.collector);
            let wait = idle.unwrap_or_default().min(until_amend.unwrap_or(Duration::MAX));
            match inbox.recv_timeout(wait) {
                Ok(Message::Stop) | Err(RecvTimeoutError::Disconnected) => return,
                Ok(Message::SampleNow(asked)) => timer.make_due(asked),
                Ok(message) => self.receive(message),
                Err(RecvTimeoutError::Timeout) if idle.is_none() => {
                    let sample = self.sample();
                    timer.sampled(std::mem::replace(&mut step, interval));
                    self.schedule.forget_ended(&sample);
                    deliver(Update::Next(self.publish(sample)));
                }
                Err(RecvTimeoutError::Timeout) if until_amend.is_some_and(|left| left <= wait) => {
                    let mut sample = Sample::clone(&self.latest);
                    if std::mem::take(&mut self.are_masks_stale) {
                        self.collector.refresh_masks(&mut sample, &self.demand.all());
                    }
                    self.collector.amend(&mut sample, &self.demand.all());
                    deliver(Update::Amended(self.publish(sample)));
                }
                Err(RecvTimeoutError::Timeout) => {}
            }
            if !self.is_looking
                && let Some(process) = self.schedule.next(&self.demand, &self.latest, Instant::now())
            {
                self.is_looking = self.looks.send((process, self.collector.placement)).is_ok();
            }
        }
    }

    fn sample(&mut self) -> Sample {
        let mut sample = self.collector.sample(&self.demand.all());
        if self.demand.busiest {
            let figures = Figures::between(Some(&self.latest), &Arc::new(sample.clone()));
            let needed = worth_locating(&figures, &self.demand.focus);
            let needed = needed.iter().filter_map(|&pid| sample.process(pid));
            // The first sample has no rates, but the scan has read the threads of those that used most so far.
            let likely =
                sample.processes.iter().filter(|process| self.latest.cpus.is_empty() && process.detail.is_some());
            self.demand.in_view = needed
                .chain(likely)
                .filter(|process| !process.is_kernel_thread)
                .map(|process| process.id.pid)
                .collect();
            self.collector.amend(&mut sample, &self.demand.in_view);
        }
        sample
    }

    fn receive(&mut self, message: Message) {
        let is_news = match message {
            Message::Demand(mut demand) => {
                if demand.busiest && self.demand.busiest {
                    demand.in_view.clone_from(&self.demand.in_view);
                }
                let has_newcomers = !demand.all().is_subset(&self.demand.all()) || demand.extras != self.demand.extras;
                self.collector.extras = demand.extras;
                self.demand = demand;
                has_newcomers
            }
            Message::Looked(look) => {
                self.is_looking = false;
                self.schedule.note(look)
            }
            Message::CountExactly(process) => {
                if self.schedule.begin_count(process) {
                    self.is_looking = self.looks.send((process, PlacementChoice::Exact)).is_ok();
                }
                false
            }
            Message::Amend => {
                self.are_masks_stale = true;
                true
            }
            Message::SampleNow(_) | Message::Stop => false,
        };
        if is_news && !self.latest.cpus.is_empty() {
            self.amend_at.get_or_insert_with(|| Instant::now() + AMEND_DELAY);
        }
    }

    fn publish(&mut self, mut sample: Sample) -> Arc<Sample> {
        let wanted = self.demand.all();
        attach_pages(&mut sample, |id| wanted.contains(&id.pid).then(|| self.schedule.pages_of(id)).flatten());
        self.amend_at = None;
        self.latest = Arc::new(sample);
        Arc::clone(&self.latest)
    }
}
