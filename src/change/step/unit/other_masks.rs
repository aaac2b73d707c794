//! Before Linux 6.2, the kernel resets the masks of all threads in a slice when systemd switches the cpuset controller
//! on or off for it, and of all threads for a partition. This keeps the masks of those that a change is not about.

use crate::change::host::{Host, is_in_cgroup};
use crate::change::results::ChangeReport;
use crate::change::step_error::StepError;
use crate::ids::{CpuSet, ProcessId, Tid};
use crate::sample::cpusets_reset_masks;

/// Each thread outside the unit that may not use its whole cpuset, with its start time and its mask.
pub struct OtherMasks(Vec<(ProcessId, Tid, u64, CpuSet)>);

impl OtherMasks {
    /// Makes a change to a cgroup, and then sets the masks again that it has reset outside that.
    pub fn keep(
        host: &dyn Host,
        cgroup: &str,
        report: &mut ChangeReport,
        change: impl FnOnce(&mut ChangeReport) -> Result<(), StepError>,
    ) -> Result<(), StepError> {
        let others = Self::read(host, cgroup);
        let result = change(report);
        report.errors.extend(others.restore(host));
        result
    }

    fn read(host: &dyn Host, cgroup: &str) -> Self {
        let mut masks = Vec::new();
        if !host.files().text("proc/sys/kernel/osrelease").is_some_and(|release| cpusets_reset_masks(&release)) {
            return Self(masks);
        }
        let online = host.cpu_list("online").unwrap_or_default();
        // The services in a slice have masks of their own, which a change of the slice is not about.
        let is_own = |id: &ProcessId| !cgroup.ends_with(".slice") && is_in_cgroup(&host.cgroups(id.pid), cgroup);
        for (id, _) in host.processes().into_iter().filter(|(id, _)| !is_own(id)) {
            let Ok(Some(threads)) = host.open(id) else { continue };
            masks.extend(threads.tids().into_iter().filter_map(|tid| {
                let mask = threads.mask(tid).ok().filter(|mask| !online.is_subset(mask))?;
                if threads.cpuset(tid).is_some_and(|cpuset| cpuset.is_subset(&mask)) {
                    return None;
                }
                Some((id, tid, threads.status(tid)?.started, mask))
            }));
        }
        Self(masks)
    }

    /// Returns a sentence for each thread whose mask was reset and could not be set again.
    fn restore(self, host: &dyn Host) -> Vec<String> {
        let restore = |(id, tid, started, mask): (ProcessId, Tid, u64, CpuSet)| {
            let threads = host.open(id).ok()??;
            let present = threads.mask(tid).ok().filter(|present| *present != mask)?;
            let usable = threads.cpuset(tid).or_else(|| host.cpu_list("online"))?;
            if present != usable || threads.status(tid)?.started != started {
                return None;
            }
            let error = threads.set_mask(tid, &mask).err()?;
            Some(format!("the kernel has reset the mask of thread {tid}, and setting CPU {mask} again failed: {error}"))
        };
        self.0.into_iter().filter_map(restore).collect()
    }
}
