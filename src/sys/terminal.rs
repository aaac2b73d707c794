//! What a full-screen program needs from the kernel beside drawing.

use std::io;
use std::os::fd::BorrowedFd;

use rustix::event::{PollFd, PollFlags, poll};

/// Blocks until the other end of the terminal is gone. No signal is needed, and under sudo none comes.
pub fn wait_for_hangup(terminal: BorrowedFd<'_>) -> io::Result<()> {
    // With no event asked for, only a hang-up or an error ends the wait.
    rustix::io::retry_on_intr(|| poll(&mut [PollFd::new(&terminal, PollFlags::empty())], None))?;
    Ok(())
}

/// Stops the job as Ctrl-Z does outside raw mode, and returns once it is continued.
/// Where no shell could continue it, the kernel ignores the request.
pub fn suspend_job() {
    let _ = rustix::process::kill_current_process_group(rustix::process::Signal::TSTP);
}
