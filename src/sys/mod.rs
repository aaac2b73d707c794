//! Safe wrappers for system calls and instructions. This is the only module that may use `unsafe`.
#![allow(unsafe_code)]

pub mod affinity;
pub mod clock;
pub mod cpuid;
pub mod descriptors;
pub mod futex;
pub mod memory;
pub mod poll;
pub mod rdpru;
pub mod terminal;

use std::io;

/// Turns the C convention, a negative result with the cause in `errno`, into a `Result`.
fn check(result: impl Into<i64>) -> io::Result<i64> {
    let result = result.into();
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result) }
}

/// The kernel reads 0 as "the caller" and negative numbers as groups, which no id of ours may come to mean.
fn task(number: u32) -> io::Result<libc::pid_t> {
    libc::pid_t::try_from(number).ok().filter(|&id| id > 0).ok_or_else(|| io::Error::from_raw_os_error(libc::ESRCH))
}

fn timespec(duration: std::time::Duration) -> libc::timespec {
    let seconds = i32::try_from(duration.as_secs()).unwrap_or(i32::MAX);
    libc::timespec { tv_sec: seconds.into(), tv_nsec: duration.subsec_nanos().into() }
}

pub fn effective_uid() -> u32 {
    // SAFETY: the call takes no argument and cannot fail.
    unsafe { libc::geteuid() }
}
