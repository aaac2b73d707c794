//! What a full-screen program needs from the kernel besides drawing.

use std::io;
use std::os::fd::BorrowedFd;

use rustix::event::{PollFd, PollFlags, poll};

/// Blocks until the other end of the terminal is gone. No signal is needed, and under sudo none comes.
pub fn wait_for_hangup(terminal: BorrowedFd<'_>) -> io::Result<()> {
    // With no event asked for, only a hang-up or an error ends the wait.
    rustix::io::retry_on_intr(|| poll(&mut [PollFd::new(&terminal, PollFlags::empty())], None))?;
    Ok(())
}

#[derive(Clone, Copy)]
pub enum StopTarget {
    /// The whole process group, as Ctrl-Z does outside raw mode.
    Job,
    ThisProcess,
}

impl StopTarget {
    /// Sends SIGTSTP with its default action, and returns once the process is continued. Unlike SIGSTOP, the kernel
    /// ignores it where no shell could continue the process.
    pub fn stop(self) {
        // SAFETY: all zeroes is the action SIG_DFL, both pointers are valid, and the old handler is put back unchanged.
        unsafe {
            let [default, mut handler]: [libc::sigaction; 2] = std::mem::zeroed();
            libc::sigaction(libc::SIGTSTP, &default, &mut handler);
            match self {
                Self::Job => libc::kill(0, libc::SIGTSTP),
                Self::ThisProcess => libc::raise(libc::SIGTSTP),
            };
            libc::sigaction(libc::SIGTSTP, &handler, std::ptr::null_mut());
        }
    }
}
