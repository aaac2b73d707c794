//! Counters through `perf_event_open`, for any number of CPUs under any descriptor limit.

mod event;
mod group;
mod pool;

use std::io;

pub use event::Event;
pub use group::Counts;
pub use pool::Pool;

use super::error::Obstacle;
use crate::sysfs::Source;

/// Words for an error from opening or reading a group.
pub fn obstacle(error: &io::Error, source: &Source) -> Obstacle {
    const GRANT: &str = "grant CAP_PERFMON or CAP_SYS_ADMIN";
    let paranoid = source.parse::<i32>("proc/sys/kernel/perf_event_paranoid").filter(|&level| level > 0);
    match (error.raw_os_error(), paranoid) {
        (Some(libc::EACCES), Some(level)) => Obstacle::denial(format!("perf_event_paranoid is {level}"), GRANT),
        (Some(libc::EACCES | libc::EPERM), _) => Obstacle::denial("perf_event_open is denied", GRANT),
        (Some(libc::EMFILE), _) => Obstacle::new("perf ran out of descriptors", Some("raise ulimit -n to 32")),
        (Some(libc::EAGAIN), _) => Obstacle::new("no more threads may hold perf events", Some("raise ulimit -n")),
        _ => Obstacle::new(format!("perf failed: {error}"), None),
    }
}
