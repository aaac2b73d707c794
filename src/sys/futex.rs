//! Waiting on a number without a lock. A thread that is preempted here holds nothing that another could need.

use std::sync::atomic::AtomicU32;
use std::time::Duration;

use rustix::thread::futex::{self, Flags};

/// Sleeps while the word holds `expected`. It may return early, so check the word again.
pub fn wait(word: &AtomicU32, expected: u32, timeout: Option<Duration>) {
    let timeout = timeout.and_then(|timeout| timeout.try_into().ok());
    let _ = futex::wait(word, Flags::PRIVATE, expected, timeout.as_ref());
}

pub fn wake_all(word: &AtomicU32) {
    let _ = futex::wake(word, Flags::PRIVATE, i32::MAX.unsigned_abs());
}
