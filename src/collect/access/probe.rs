//! What the sources of counters need in order to find out whether they work.

use super::error::SourceError;
use super::handle::DescriptorBudget;
use crate::collect::counters::Wants;
use crate::ids::{CpuId, CpuSet};
use crate::sysfs::SysFs;
use crate::topology::Processor;

pub struct Probe<'a> {
    pub source: &'a SysFs,
    pub processor: &'a Processor,
    pub isolated: &'a CpuSet,
    /// Never to be interrupted.
    pub skipped: &'a CpuSet,
    pub wants: Wants,
    pub budget: &'a DescriptorBudget,
    /// A CPU that may be interrupted, unless all are skipped.
    pub cpu: Option<CpuId>,
}

impl Probe<'_> {
    pub fn cpu(&self) -> Result<CpuId, SourceError> {
        self.cpu.ok_or_else(|| SourceError::new("every CPU is skipped", Some("add --skip-cpus none")))
    }

    pub fn may_use_perf(&self) -> Result<(), SourceError> {
        self.wants.by_perf.then_some(()).ok_or_else(|| SourceError::new("--no-perf was given", None))
    }

    pub fn may_use_msrs(&self) -> Result<(), SourceError> {
        self.wants.by_msr.then_some(()).ok_or_else(|| SourceError::new("--no-msr was given", None))
    }

    /// No privilege or module helps where the processor lacks a counter.
    pub fn lacking(&self, counters: &str) -> SourceError {
        if !self.processor.is_known() && self.source.filled_text("proc/cpuinfo").is_none() {
            SourceError::new("/proc/cpuinfo cannot be read", Some("mount the host's /proc"))
        } else if self.processor.is_virtual() {
            SourceError::new(format!("this guest has no {counters}"), Some("run on its host"))
        } else {
            SourceError::new(format!("this processor has no {counters}"), None)
        }
    }
}
