//! What ends a wait of `stat` early: a signal, or a line on standard input.

use std::io::{self, Read};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, poll};
use signal_hook::consts::{SIGCHLD, SIGINT, SIGQUIT, SIGUSR1};
use signal_hook::low_level::pipe;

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
    /// With a command, Ctrl-C and standard input belong to it, and its exit ends the interval.
    pub fn new(has_command: bool) -> io::Result<Self> {
        let caught: &[i32] = if has_command { &[SIGINT, SIGQUIT, SIGCHLD] } else { &[SIGINT, SIGUSR1] };
        let ((signals, handlers), is_interrupted) = (UnixStream::pair()?, Arc::default());
        signal_hook::flag::register(SIGINT, Arc::clone(&is_interrupted))?;
        for &signal in caught {
            pipe::register(signal, handlers.try_clone()?)?;
        }
        Ok(Self { signals, is_interrupted, reads_stdin: !has_command })
    }

    /// None after `timeout`, and sometimes before.
    pub fn wait(&mut self, timeout: Duration) -> Option<IntervalTrigger> {
        let stdin = io::stdin();
        let mut bytes = [0; 8192];
        let mut inputs = [PollFd::new(&self.signals, PollFlags::IN), PollFd::new(&stdin, PollFlags::IN)];
        poll(&mut inputs[..1 + usize::from(self.reads_stdin)], timeout.try_into().ok().as_ref()).ok()?;
        let is_last = match inputs.map(|input| !input.revents().is_empty()) {
            [true, _] => {
                self.signals.read(&mut bytes).ok().filter(|&signals| signals > 0)?;
                self.is_interrupted.load(Ordering::Relaxed)
            }
            [_, true] => {
                let length = stdin.lock().read(&mut bytes).unwrap_or(0);
                if length == 0 {
                    self.reads_stdin = false;
                    return None;
                }
                bytes[..length].contains(&b'q')
            }
            _ => return None,
        };
        Some(if is_last { IntervalTrigger::Last } else { IntervalTrigger::Next })
    }
}
