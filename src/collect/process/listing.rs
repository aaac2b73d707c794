//! Finds the pids of new processes. To list `/proc`, the kernel visits every thread, so that is done only now and then.

use super::folder::numbers_in;
use crate::ids::Pid;
use crate::sys::affinity;
use crate::sys::clock::process_cpu_ns;
use crate::sysfs::SysFs;

/// A full listing finds what the kernel's counter cannot tell of: a pid that was chosen, or a full turn of that counter.
const LISTING_SCANS: u32 = 16;
/// With more new pids than this, trying each costs about as much as a listing.
const MAX_NEW_PIDS: u32 = 512;

#[derive(Default)]
pub struct PidListing {
    /// The last pid that the kernel had given out at the scan before last, and at the last one.
    last_pids: [Option<u32>; 2],
    scans_since_listing: u32,
}

impl PidListing {
    /// The pids of all processes, in ascending order. Some of the `known` ones may have ended.
    pub fn update(&mut self, known: impl Iterator<Item = Pid>, pids_are_ours: bool) -> Vec<Pid> {
        let last_pid = if pids_are_ours { SysFs::live().parse("proc/sys/kernel/ns_last_pid") } else { None };
        let Some(candidates) = self.candidates(last_pid) else {
            return numbers_in("/proc").into_iter().map(Pid).collect();
        };
        // A thread that leads no process has no such clock, unless it is the one that asks.
        let own_thread = Pid(affinity::this_thread().0);
        let new = candidates.map(Pid).filter(|&pid| pid != own_thread && process_cpu_ns(pid).is_some());
        let mut pids = Vec::from_iter(known.chain(new));
        pids.sort_unstable();
        pids.dedup();
        pids
    }

    /// The pids that can be new, or None if a listing is due. Each is tried twice, since a fork takes its pid before the
    /// process exists.
    fn candidates(&mut self, last_pid: Option<u32>) -> Option<std::ops::RangeInclusive<u32>> {
        let [older, newer] = self.last_pids;
        self.last_pids = [newer, last_pid];
        self.scans_since_listing += 1;
        if let (Some(newer), Some(last)) = (newer, last_pid)
            && let first = older.unwrap_or(newer)
            && (first..=last).contains(&newer)
            && last - first <= MAX_NEW_PIDS
            && self.scans_since_listing < LISTING_SCANS
        {
            return Some(first + 1..=last);
        }
        self.scans_since_listing = 0;
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_listing_is_due_at_first_after_a_wrap_after_many_forks_and_without_the_counter() {
        let mut listing = PidListing::default();
        let last_pids = [100, 103, 110, 5, 6, 7, 9000].map(Some).into_iter().chain([None]);
        let candidates = Vec::from_iter(last_pids.map(|last_pid| listing.candidates(last_pid)));
        assert_eq!(candidates, [None, Some(101..=103), Some(101..=110), None, None, Some(6..=7), None, None]);
        assert_eq!((0..33).filter(|_| listing.candidates(Some(50)).is_none()).count(), 3);
    }

    #[test]
    fn a_child_that_starts_between_two_scans_is_found() {
        let mut listing = PidListing::default();
        let known = listing.update([].into_iter(), true);
        let mut child = std::process::Command::new("sleep").arg("60").spawn().unwrap();
        let pids = listing.update(known.into_iter(), true);
        child.kill().and_then(|()| child.wait()).unwrap();
        assert!(pids.contains(&Pid(child.id())));
    }
}
