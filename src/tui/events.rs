//! The event queue of the main loop, and the detached threads that feed it.

use std::io::{self, IsTerminal};
use std::os::fd::AsFd;
use std::sync::mpsc::{self, Receiver, SyncSender, TrySendError};
use std::thread;
use std::time::Duration;

use signal_hook::consts::{SIGCONT, SIGHUP, SIGTSTP, TERM_SIGNALS};
use signal_hook::iterator::Signals;

use super::views::map::ProposalView;
use crate::balance::{BalanceRequest, Peaks};
use crate::change::PinRequest;
use crate::feed::pipe::{Pipe, PipeEvent};
use crate::feed::{Episode, EpisodeLog, RecordedSample};
use crate::model::Figures;
use crate::record::Recording;
use crate::sys;

/// Bounded, so that a stalled terminal blocks the sampler and samples do not fill memory.
const QUEUE_LENGTH: usize = 64;
/// How long the main loop has to exit cleanly. It may be blocked writing to a dead connection.
const EXIT_TIMEOUT: Duration = Duration::from_secs(3);

pub enum MainLoopEvent {
    Input(crossterm::event::Event),
    Sampled(io::Result<RecordedSample>),
    Piped(PipeEvent),
    /// The message from saving the recent samples.
    Saved(anyhow::Result<String>),
    JobResultReady,
    Proposed(anyhow::Result<Box<ProposalView>>),
    /// The findings of a whole recording.
    EpisodesFound(Vec<Episode>),
    /// SIGTSTP.
    Suspended,
    /// SIGCONT. A shell may have used the terminal while the process was stopped.
    Continued,
    End,
}

pub fn queue() -> (SyncSender<MainLoopEvent>, Receiver<MainLoopEvent>) {
    mpsc::sync_channel(QUEUE_LENGTH)
}

fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> io::Result<()> {
    thread::Builder::new().name(name.to_owned()).spawn(work).map(drop)
}

/// Watches this machine, and gives what a proposal of `balance` for some targets is made from.
pub type Proposer = fn(&[PinRequest]) -> anyhow::Result<(Figures, Peaks, BalanceRequest)>;

pub fn propose(proposer: Proposer, targets: Vec<PinRequest>, events: SyncSender<MainLoopEvent>) -> io::Result<()> {
    spawn("balance", move || {
        let view =
            proposer(&targets).map(|(figures, peaks, request)| Box::new(ProposalView::new(&figures, &peaks, &request)));
        drop(events.send(MainLoopEvent::Proposed(view)));
    })
}

pub fn watch_signals(events: SyncSender<MainLoopEvent>) -> io::Result<()> {
    let mut signals = Signals::new(TERM_SIGNALS.iter().chain(&[SIGHUP, SIGCONT, SIGTSTP]))?;
    spawn("signals", move || {
        let mut is_ending = false;
        for signal in signals.forever() {
            match signal {
                SIGCONT => drop(events.try_send(MainLoopEvent::Continued)),
                SIGTSTP => drop(events.try_send(MainLoopEvent::Suspended)),
                _ if is_ending && signal != SIGHUP => drop(signal_hook::low_level::emulate_default_handler(signal)),
                _ => {
                    is_ending = true;
                    shut_down(&events);
                }
            }
        }
    })
}

/// Looks for the findings of a whole recording, which takes seconds for a long one.
pub fn find_episodes(mut recording: Recording, events: SyncSender<MainLoopEvent>) -> io::Result<()> {
    spawn("episodes", move || {
        drop(events.send(MainLoopEvent::EpisodesFound(EpisodeLog::of_recording(&mut recording).episodes())))
    })
}

pub fn watch_pipe(pipe: Pipe, events: SyncSender<MainLoopEvent>) -> io::Result<()> {
    spawn("pipe-events", move || {
        let _ = pipe.iter().flatten().try_for_each(|event| events.send(MainLoopEvent::Piped(event)).ok());
    })
}

/// Starts the input threads. crossterm spins forever on a dead terminal, so a second thread waits for the hang-up.
pub fn watch_terminal(events: &SyncSender<MainLoopEvent>) -> io::Result<()> {
    let (keys, hangups) = (events.clone(), events.clone());
    spawn("input", move || {
        while crossterm::event::read().is_ok_and(|event| keys.send(MainLoopEvent::Input(event)).is_ok()) {}
        let _ = keys.send(MainLoopEvent::End);
    })?;
    spawn("hang-up", move || {
        let (stdin, stdout) = (io::stdin(), io::stdout());
        if sys::terminal::wait_for_hangup(if stdin.is_terminal() { stdin.as_fd() } else { stdout.as_fd() }).is_ok() {
            shut_down(&hangups);
        }
    })
}

/// Forces the exit only if the main loop is stuck. After that loop, a change or a save may take its time.
fn shut_down(events: &SyncSender<MainLoopEvent>) {
    let _ = events.try_send(MainLoopEvent::End);
    thread::sleep(EXIT_TIMEOUT);
    if !matches!(events.try_send(MainLoopEvent::End), Err(TrySendError::Disconnected(_))) {
        let _ = crossterm::terminal::disable_raw_mode();
        signal_hook::low_level::exit(0);
    }
}
