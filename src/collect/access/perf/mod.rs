//! Counters through `perf_event_open`, for any number of CPUs under any descriptor limit.

mod event;
mod group;
mod pool;

use std::io;

pub use event::Event;
pub use group::Counts;
pub use pool::PerfPool;

use super::error::SourceError;
use crate::sysfs::SysFs;

/// Words for an error from opening or reading a group.
pub fn obstacle(error: &io::Error, source: &SysFs) -> SourceError {
    const GRANT: &str = "grant CAP_PERFMON or CAP_SYS_ADMIN";
    let paranoid = source.parse::<i32>("proc/sys/kernel/perf_event_paranoid").filter(|&level| level > 0);
    match (error.raw_os_error(), paranoid) {
        (Some(libc::EACCES), Some(level)) => SourceError::denial(format!("perf_event_paranoid is {level}"), GRANT),
        (Some(libc::EACCES | libc::EPERM), _) => SourceError::denial("perf_event_open is denied", GRANT),
        (Some(libc::EMFILE), _) => SourceError::new("perf ran out of descriptors", Some("raise ulimit -n to 32")),
        (Some(libc::EAGAIN), _) => SourceError::new("no more threads may hold perf events", Some("raise ulimit -n")),
        _ => SourceError::new(format!("perf failed: {error}"), None),
    }
}
