//! What a full-screen program needs from the kernel beside drawing.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};

use super::check;

/// Blocks until the other end of the terminal is gone. No signal is needed, and under sudo none comes.
pub fn wait_for_hangup(terminal: BorrowedFd<'_>) -> io::Result<()> {
    // With no event asked for, only a hang-up or an error ends the wait.
    let mut watch = libc::pollfd { fd: terminal.as_raw_fd(), events: 0, revents: 0 };
    loop {
        // SAFETY: `watch` is one valid entry, and the count says one.
        match check(unsafe { libc::poll(&raw mut watch, 1, -1) }) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            result => return result.map(drop),
        }
    }
}

/// Stops the job as Ctrl-Z does outside raw mode, and returns once it is continued.
/// Where no shell could continue it, the kernel ignores the request.
pub fn suspend_job() {
    // SAFETY: the call takes no pointer.
    unsafe { libc::kill(0, libc::SIGTSTP) };
}
