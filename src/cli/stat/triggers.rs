//! What ends a wait of `stat` early: a signal, or a line on standard input.

use std::io::{self, Read};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use signal_hook::consts::{SIGCHLD, SIGINT, SIGQUIT, SIGUSR1};
use signal_hook::low_level::pipe;

use crate::sys::poll;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum IntervalTrigger {
    /// End this interval now.
    Next,
    /// The same, and then stop.
    Last,
}

pub struct IntervalTriggers {
    signals: UnixStream,
    is_interrupted: Arc<AtomicBool>,
    reads_stdin: bool,
}

impl IntervalTriggers {
    pub fn between_tables() -> io::Result<Self> {
        Self::of(&[SIGINT, SIGUSR1], true)
    }

    /// Ctrl-C is for the command, whose end is the cue. Standard input is its too.
    pub fn of_a_command() -> io::Result<Self> {
        Self::of(&[SIGINT, SIGQUIT, SIGCHLD], false)
    }

    fn of(caught: &[i32], reads_stdin: bool) -> io::Result<Self> {
        let ((signals, handlers), is_interrupted) = (UnixStream::pair()?, Arc::default());
        signal_hook::flag::register(SIGINT, Arc::clone(&is_interrupted))?;
        for &signal in caught {
            pipe::register(signal, handlers.try_clone()?)?;
        }
        Ok(Self { signals, is_interrupted, reads_stdin })
    }

    /// None after `timeout`, and sometimes before.
    pub fn wait(&mut self, timeout: Duration) -> Option<IntervalTrigger> {
        let (stdin, mut bytes) = (io::stdin(), [0; 8192]);
        match poll::readable([Some(self.signals.as_fd()), self.reads_stdin.then(|| stdin.as_fd())], timeout) {
            [true, _] => {
                self.signals.read(&mut bytes).ok().filter(|&signals| signals > 0)?;
                Some(if self.is_interrupted.load(Ordering::Relaxed) {
                    IntervalTrigger::Last
                } else {
                    IntervalTrigger::Next
                })
            }
            [_, true] => {
                let length = stdin.lock().read(&mut bytes).unwrap_or(0);
                self.reads_stdin = length > 0;
                self.reads_stdin.then(|| {
                    if bytes[..length].contains(&b'q') { IntervalTrigger::Last } else { IntervalTrigger::Next }
                })
            }
            _ => None,
        }
    }
}
