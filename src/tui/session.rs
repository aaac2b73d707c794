//! The main loop, which connects the UI state to the terminal, the player, the sampler and the change worker.

use std::ops::ControlFlow;
use std::sync::mpsc::{Receiver, SyncSender};
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};
use std::{io, iter};

use crossterm::event::Event as Input;

use super::app::{App, Effect, Settings};
use super::events::{self, MainLoopEvent, Proposer};
use super::save;
use super::terminal::TerminalGuard;
use crate::change::{ChangeWorker, JobResult, PinPlan, PlannedChange, Writer};
use crate::collect::{Collector, Request};
use crate::feed::pipe::{Pipe, PipeEvent};
use crate::feed::{self, LiveFeed, Playback, Player, Recorder, SampleIntervals, Update};
use crate::sys::terminal::StopTarget;

/// Caps the first interval, so that figures appear quickly even with a long `--interval`.
const FIRST_INTERVAL: Duration = Duration::from_millis(500);

/// What brings more samples.
pub enum SampleSource {
    Live(Box<LiveSource>),
    Pipe(Pipe),
    Nothing,
}

/// The collector and recorder that supply samples to the live view.
pub struct LiveSource {
    pub collector: Collector,
    pub interval: Duration,
    pub recorder: Recorder,
    /// None if names are hidden, as a proposal would show them.
    pub propose: Option<Proposer>,
}

impl LiveSource {
    fn start(self, events: SyncSender<MainLoopEvent>) -> io::Result<LiveFeed> {
        let Self { collector, interval, mut recorder, .. } = self;
        let deliver = move |(Update::Next(sample) | Update::Amended(sample))| {
            drop(events.send(MainLoopEvent::Sampled(recorder.record(sample))))
        };
        let intervals = SampleIntervals { interval, first: interval.min(FIRST_INTERVAL) };
        LiveFeed::start(collector, intervals, deliver)
    }
}

/// Runs until the user quits or a signal arrives. Returns the player, and the results that came too late to be shown.
pub fn run(mut playback: Playback, source: SampleSource, settings: Settings) -> io::Result<(Player, Vec<JobResult>)> {
    let (events, inbox) = events::queue();
    events::watch_signals(events.clone())?;
    let propose = if let SampleSource::Live(source) = &source { source.propose } else { None };
    let mut live = None;
    match source {
        SampleSource::Live(source) => live = Some(source.start(events.clone())?),
        SampleSource::Pipe(pipe) => events::watch_pipe(pipe, events.clone())?,
        SampleSource::Nothing => find_episodes(&playback.main, &events)?,
    }
    let screen = TerminalGuard::open()?;
    events::watch_terminal(&events)?;
    let (job_events, (results, job_results)) = (events.clone(), mpsc::channel());
    let worker = ChangeWorker::start(Writer::live(settings.read_only.is_some()), move |result| {
        // If the queue is full, the main loop is about to wake anyway.
        drop((results.send(result), job_events.try_send(MainLoopEvent::JobResultReady)));
    })?;
    let app = App::new(settings, playback.display_data(), screen.size());
    let mut session = Session {
        app,
        screen,
        playback,
        live,
        propose,
        worker,
        job_results,
        events,
        request: Request::default(),
        has_stale_findings: false,
        losses: None,
        saves: Vec::new(),
    };
    session.warn_of_new_losses();
    let result = session.event_loop(&inbox);

    drop((session.screen, inbox, session.live));
    session.worker.finish();
    session.saves.into_iter().for_each(|save| drop(save.join()));
    match result {
        // Once the terminal is gone, a failure to write to it is the normal end.
        Err(error) if error.raw_os_error() != Some(libc::EIO) => Err(error),
        _ => Ok((session.playback.main, session.job_results.try_iter().collect())),
    }
}

/// A history has its marks already.
fn find_episodes(player: &Player, events: &SyncSender<MainLoopEvent>) -> io::Result<()> {
    let recording = player.recording();
    if recording.is_history() { Ok(()) } else { events::find_episodes(recording.second_reader(), events.clone()) }
}

/// Everything that the main loop owns.
struct Session {
    app: App,
    screen: TerminalGuard,
    playback: Playback,
    live: Option<LiveFeed>,
    propose: Option<Proposer>,
    worker: ChangeWorker,
    job_results: Receiver<JobResult>,
    events: SyncSender<MainLoopEvent>,
    request: Request,
    /// The findings on the screen are still those from before a seek.
    has_stale_findings: bool,
    /// The last warning shown about samples missing from the recording.
    losses: Option<String>,
    saves: Vec<JoinHandle<()>>,
}

impl Session {
    fn event_loop(&mut self, inbox: &Receiver<MainLoopEvent>) -> io::Result<()> {
        loop {
            self.screen.draw(&self.app)?;
            let request = self.app.request();
            if let Some(live) = &self.live
                && request != self.request
            {
                self.request = request.clone();
                live.request(request);
            }
            // Handle all queued events before the next frame, so that a held key builds up no lag.
            let wait = if self.has_stale_findings {
                Some(Duration::ZERO)
            } else {
                self.playback.shown().next_due(Instant::now())
            };
            let first = inbox.recv_timeout(wait.unwrap_or(Duration::MAX)).ok();
            if first.is_none() && std::mem::take(&mut self.has_stale_findings) {
                self.app.show_findings(self.playback.shown().findings());
            }
            for event in first.into_iter().chain(iter::from_fn(|| inbox.try_recv().ok()).take(256)) {
                if self.handle(event)?.is_break() {
                    return Ok(());
                }
            }
            for result in self.job_results.try_iter() {
                self.app.report(result);
                self.live.iter().for_each(LiveFeed::amend);
            }
            if self.playback.shown().advance(Instant::now()) {
                self.show();
            }
        }
    }

    fn handle(&mut self, event: MainLoopEvent) -> io::Result<ControlFlow<()>> {
        match event {
            MainLoopEvent::End => return Ok(ControlFlow::Break(())),
            MainLoopEvent::Suspended => self.screen.suspend(StopTarget::ThisProcess).map(|()| self.update_size())?,
            MainLoopEvent::Continued => return self.perform(Effect::Repaint),
            MainLoopEvent::Input(Input::Resize(..)) => self.screen.resize().map(|()| self.update_size())?,
            MainLoopEvent::Input(input) => {
                return self.app.handle(&input).map_or(Ok(ControlFlow::Continue(())), |effect| self.perform(effect));
            }
            MainLoopEvent::Sampled(recorded) => {
                let recorded = recorded?;
                let is_amendment = recorded.sample.at_ns == self.app.display_data.figures.sample.at_ns;
                match self.playback.receive(recorded) {
                    // Outside the Findings tab, the findings can wait for the next sample.
                    true if is_amendment && !self.request.busiest => self.show_keeping_findings(),
                    true => self.show(),
                    false => {}
                }
            }
            MainLoopEvent::Piped(PipeEvent::Frame(frame)) => {
                self.playback.main.receive_piped(frame, Instant::now());
                self.show_keeping_findings();
                self.has_stale_findings = true;
            }
            MainLoopEvent::Piped(PipeEvent::Ended(log)) => {
                self.playback.main.end_pipe(log);
                // It is told again on exit, and must not hide this.
                self.losses = self.playback.main.recording().losses();
                self.app.warn("The pipe has closed, so no more samples will come".into());
                find_episodes(&self.playback.main, &self.events)?;
            }
            MainLoopEvent::JobResultReady => {}
            MainLoopEvent::Proposed(view) => self.app.receive_proposal(view.map(|view| *view)),
            MainLoopEvent::EpisodesFound(episodes) => {
                self.playback.main.mark(&episodes);
                self.show_keeping_findings();
            }
            MainLoopEvent::Saved(Ok(text)) => self.app.inform(text),
            MainLoopEvent::Saved(Err(error)) => self.app.warn(format!("{error:#}")),
        }
        Ok(ControlFlow::Continue(()))
    }

    fn perform(&mut self, effect: Effect) -> io::Result<ControlFlow<()>> {
        match effect {
            Effect::Quit => return Ok(ControlFlow::Break(())),
            Effect::Suspend => self.screen.suspend(StopTarget::Job).map(|()| self.update_size())?,
            Effect::Repaint => self.screen.repaint().map(|()| self.update_size())?,
            Effect::Seek(seek) => match self.playback.seek(seek, Instant::now()) {
                // A finding of the past must not be there to be fixed.
                Ok(()) if self.playback.is_following() => self.show(),
                Ok(()) => {
                    self.show_keeping_findings();
                    self.has_stale_findings = true;
                    self.warn_of_new_losses();
                }
                Err(problem) => self.app.warn(problem.to_string()),
            },
            Effect::Save => self.save()?,
            Effect::CountExactly(process) => self.live.iter().for_each(|live| live.count_exactly(process)),
            Effect::Pin(plan) => {
                let topology = Arc::clone(&self.app.display_data.figures.sample.topology);
                self.worker.apply(PlannedChange::Pin(plan.into(), topology));
            }
            Effect::MoveIrqs(plan) => self.worker.apply(PlannedChange::Irqs(plan)),
            Effect::Fix(changes) => self.worker.fix(changes, feed::inspect_for),
            Effect::Propose(targets) => match self.propose {
                Some(proposer) => events::propose(proposer, targets, self.events.clone())?,
                None => {
                    self.app.receive_proposal(Err(anyhow::anyhow!("they would show the names that --redact hides")))
                }
            },
            Effect::Balance(plans) => {
                let topology = &self.app.display_data.figures.sample.topology;
                let change = |plan: PinPlan| PlannedChange::Pin(plan.into(), Arc::clone(topology));
                self.worker.balance(plans.into_iter().map(change).collect());
            }
            Effect::Cancel => self.worker.cancel(),
            Effect::Undo => self.worker.undo(),
        }
        Ok(ControlFlow::Continue(()))
    }

    fn show(&mut self) {
        self.app.show(self.playback.display_data());
        self.app.follow_cure();
        self.warn_of_new_losses();
    }

    fn show_keeping_findings(&mut self) {
        let findings = std::mem::take(&mut self.app.display_data.findings);
        self.app.show(self.playback.display_data_with(findings));
    }

    fn warn_of_new_losses(&mut self) {
        let losses = if self.live.is_none() { self.playback.main.recording().losses() } else { None };
        if let Some(words) = losses.filter(|words| Some(words) != self.losses.as_ref()) {
            self.app.warn(format!("Incomplete recording: {words}"));
            self.losses = Some(words);
        }
    }

    fn save(&mut self) -> io::Result<()> {
        let frames = self.playback.main.recording().held_frames();
        let host = self.app.display_data.figures.host().name.clone();
        let events = self.events.clone();
        let write = move || drop(events.send(MainLoopEvent::Saved(save::save(&frames, host.as_deref()))));
        self.saves.push(thread::Builder::new().name("save".into()).spawn(write)?);
        Ok(())
    }

    fn update_size(&mut self) {
        let size = self.screen.size();
        self.app.handle(&Input::Resize(size.width, size.height));
    }
}
