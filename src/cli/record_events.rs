//! What a recorder's loop waits for: samples, signals, and the end of its command.

use std::sync::Arc;
use std::sync::mpsc::{SyncSender, TrySendError};
use std::thread;
use std::time::Duration;

use anyhow::Result;
use signal_hook::consts::{SIGINT, SIGTERM, SIGXFSZ};
use signal_hook::iterator::Signals;

use crate::collect::Collector;
use crate::feed::{LiveFeed, SampleIntervals, Update};
use crate::sample::Sample;

pub const QUEUE_LENGTH: usize = 16;

pub enum RecordEvent {
    Sampled(Arc<Sample>),
    Signal(i32),
    /// The command has ended, but its pid is still its own.
    CommandEnded,
}

pub fn start_sampling(collector: Collector, interval: Duration, events: SyncSender<RecordEvent>) -> Result<LiveFeed> {
    Ok(LiveFeed::start(collector, SampleIntervals { interval, first: interval }, move |update| {
        if let Update::Next(sample) = update {
            let _ = events.send(RecordEvent::Sampled(sample));
        }
    })?)
}

/// SIGHUP is left alone, so that nohup works. Being killed by it loses no frame.
pub fn watch_signals(events: SyncSender<RecordEvent>) -> Result<()> {
    // With SIGXFSZ caught, a limit on file size gives an error like a full disk's.
    let mut signals = Signals::new([SIGINT, SIGTERM, SIGXFSZ])?;
    thread::Builder::new().name("signals".into()).spawn(move || {
        for signal in signals.forever().filter(|&signal| signal != SIGXFSZ) {
            // A full queue means that the writer is stuck, as on a pipe that nobody reads.
            if let Err(TrySendError::Full(_)) = events.try_send(RecordEvent::Signal(signal)) {
                let _ = signal_hook::low_level::emulate_default_handler(signal);
            }
        }
    })?;
    Ok(())
}
