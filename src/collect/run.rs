//! Tells which run a sample belongs to.

use std::time::Duration;

use crate::sample::Run;
use crate::sys::clock;
use crate::sysfs::SysFs;

/// The two clocks that tell a suspend are not read at the same instant.
const MIN_SUSPEND: Duration = Duration::from_secs(1);

pub struct RunTracker {
    run: Run,
    suspended: Duration,
}

impl RunTracker {
    pub fn start(sysfs: &SysFs) -> Self {
        let boot_id = sysfs.text("proc/sys/kernel/random/boot_id").unwrap_or_default().replace('-', "");
        let boot = boot_id.get(..16).and_then(|digits| u64::from_str_radix(digits, 16).ok());
        Self { run: Run { boot, number: 0 }, suspended: clock::time_suspended() }
    }

    /// A suspend stops the monotonic clock, and stops or resets the counters, so it ends a run.
    pub fn now(&mut self) -> Run {
        let suspended = clock::time_suspended();
        if suspended > self.suspended + MIN_SUSPEND {
            (self.run.number, self.suspended) = (self.run.number.wrapping_add(1), suspended);
        }
        self.run
    }
}
