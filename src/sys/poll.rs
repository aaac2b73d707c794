//! Waiting for input on several descriptors at once.

use std::os::fd::{AsRawFd, BorrowedFd};
use std::ptr;
use std::time::Duration;

/// Which of them can be read, or have ended. After a timeout or a signal, none.
pub fn readable<const N: usize>(inputs: [Option<BorrowedFd<'_>>; N], timeout: Duration) -> [bool; N] {
    // The kernel passes over a negative descriptor.
    let watch = |input: Option<BorrowedFd<'_>>| libc::pollfd {
        fd: input.map_or(-1, |fd| fd.as_raw_fd()),
        events: libc::POLLIN,
        revents: 0,
    };
    let (mut watches, timeout) = (inputs.map(watch), super::timespec(timeout));
    // SAFETY: the count is that of the array, and the timeout is valid. On failure no `revents` is set.
    unsafe { libc::ppoll(watches.as_mut_ptr(), N as libc::nfds_t, &raw const timeout, ptr::null()) };
    watches.map(|watch| watch.revents != 0)
}
