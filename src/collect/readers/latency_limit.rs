//! The limit on wake-up latency that programs set by holding `/dev/cpu_dma_latency` open. It bars the deeper idle states
//! on all CPUs, although their `disable` files still read 0.

use std::path::Path;

use super::cpuidle;
use crate::ids::{CpuId, Pid};
use crate::sample::LatencyLimit;
use crate::sysfs::SysFs;

/// The kernel's `PM_QOS_CPU_LATENCY_DEFAULT_VALUE`.
const NO_LIMIT_US: u32 = 2_000_000_000;
/// A program opens the device when it starts, so the sockets of a busy server need not be searched.
const MAX_DESCRIPTORS: usize = 1024;

/// None if there is no limit, and for anyone but root. Opening the device asks for no limit of its own.
pub fn read(sysfs: &SysFs, cpu: CpuId) -> Option<LatencyLimit> {
    let us = u32::from_ne_bytes(sysfs.bytes("dev/cpu_dma_latency")?.try_into().ok()?);
    if us >= NO_LIMIT_US {
        return None;
    }
    let states = cpuidle::state_names(sysfs, cpu).into_iter().enumerate();
    let barred = states.filter(|&(state, _)| cpuidle::exit_latency_us(sysfs, cpu, state) > Some(us));
    let barred = Vec::from_iter(barred.map(|(_, name)| name));
    let holds_it = |pid: &Pid| {
        let descriptors = sysfs.list(&format!("proc/{pid}/fd")).into_iter().take(MAX_DESCRIPTORS);
        let mut files = descriptors.filter_map(|number| sysfs.link_target(&format!("proc/{pid}/fd/{number}")));
        files.any(|file| file == Path::new("/dev/cpu_dma_latency"))
    };
    let pids = if barred.is_empty() { Vec::new() } else { sysfs.list("proc") };
    let holders = pids.iter().filter_map(|name| name.parse().ok()).map(Pid).filter(holds_it);
    let holders = holders.filter_map(|pid| Some((pid, sysfs.text(&format!("proc/{pid}/comm"))?.into()))).collect();
    Some(LatencyLimit { us, barred, holders })
}
