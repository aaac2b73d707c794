//! The conventions of the system calls that rustix does not wrap.

use std::io;

/// Turns the C convention, a negative result with the cause in `errno`, into a `Result`.
pub fn check(result: impl Into<i64>) -> io::Result<i64> {
    let result = result.into();
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result) }
}

/// The kernel reads 0 as "the caller" and negative numbers as groups, so those are rejected.
pub fn task(number: u32) -> io::Result<libc::pid_t> {
    libc::pid_t::try_from(number).ok().filter(|&id| id > 0).ok_or_else(|| io::Error::from_raw_os_error(libc::ESRCH))
}
