//! What the sources of counters need in order to find out whether they work.

use super::error::Obstacle;
use super::handle::Budget;
use crate::collect::counters::Wants;
use crate::ids::{CpuId, CpuSet};
use crate::sysfs::Source;
use crate::topology::Processor;

pub struct Probe<'a> {
    pub source: &'a Source,
    pub processor: &'a Processor,
    pub isolated: &'a CpuSet,
    /// Never to be interrupted.
    pub skipped: &'a CpuSet,
    pub wants: Wants,
    pub budget: &'a Budget,
    /// A CPU that may be interrupted, unless all are skipped.
    pub cpu: Option<CpuId>,
}

impl Probe<'_> {
    pub fn cpu(&self) -> Result<CpuId, Obstacle> {
        self.cpu.ok_or_else(|| Obstacle::new("every CPU is skipped", Some("add --skip-cpus none")))
    }

    pub fn may_use_perf(&self) -> Result<(), Obstacle> {
        self.wants.by_perf.then_some(()).ok_or_else(|| Obstacle::new("--no-perf was given", None))
    }

    pub fn may_use_msrs(&self) -> Result<(), Obstacle> {
        self.wants.by_msr.then_some(()).ok_or_else(|| Obstacle::new("--no-msr was given", None))
    }

    /// No privilege or module helps where the processor lacks a counter.
    pub fn lacking(&self, counters: &str) -> Obstacle {
        if !self.processor.is_known() && self.source.filled_text("proc/cpuinfo").is_none() {
            Obstacle::new("/proc/cpuinfo cannot be read", Some("mount the host's /proc"))
        } else if self.processor.is_virtual() {
            Obstacle::new(format!("this guest has no {counters}"), Some("run on its host"))
        } else {
            Obstacle::new(format!("this processor has no {counters}"), None)
        }
    }
}
