//! The interface that every reader implements, and what it is given.

use std::time::Duration;

use super::access::{CounterAccess, HardwareCounterGroup, PerfEvent, Register, SourceError};
use super::request::{CounterOptions, DataKind, Request};
use crate::ids::CpuId;
use crate::sample::{MetricSources, Sample};
use crate::sysfs::SysFs;
use crate::topology::Topology;

/// Reads one kernel interface.
pub trait Reader: Send {
    /// Adds what the request asks of this interface.
    fn read(&mut self, context: &ReadContext<'_>, sample: &mut Sample);

    /// Says which source is in use, and why no better one is.
    fn report_status(&self, _context: &ReadContext<'_>, _sources: &mut MetricSources) {}

    /// Called after CPUs or nodes have come or gone. The context has the new topology.
    fn on_hotplug(&mut self, _context: &ReadContext<'_>) {}

    /// Called after epyctop has changed the host. Masks are read again at once, and the rest for the next sample.
    fn on_own_change(&mut self, _context: &ReadContext<'_>, _sample: &mut Sample) {}

    /// The longest time between two reads in which no counter can wrap unnoticed.
    fn max_read_interval(&self) -> Option<Duration> {
        None
    }

    /// Reads the counters that could wrap unnoticed before the next sample, which is at most `interval` away.
    fn read_before_wrap(&mut self, _context: &ReadContext<'_>, _interval: Duration) {}
}

/// A reader that keeps no state and reports no status is a plain function.
impl<F: Fn(&ReadContext<'_>, &mut Sample) + Send> Reader for F {
    fn read(&mut self, context: &ReadContext<'_>, sample: &mut Sample) {
        self(context, sample);
    }
}

/// Everything that a reader may use. It opens nothing by any other way.
#[derive(Clone, Copy)]
pub struct ReadContext<'a> {
    pub sysfs: &'a SysFs,
    /// None for a sysroot.
    pub access: Option<&'a dyn CounterAccess>,
    pub topology: &'a Topology,
    pub options: &'a CounterOptions,
    pub request: &'a Request,
}

impl ReadContext<'_> {
    pub fn wants(&self, kind: DataKind) -> bool {
        self.request.kinds.contains(&kind)
    }

    /// A CPU on which a counter may be tried.
    pub fn trial_cpu(&self) -> Result<CpuId, SourceError> {
        let cpu = (self.topology.online() - &self.options.skipped).first();
        cpu.ok_or_else(|| SourceError::skipped_cpus("every CPU is skipped"))
    }

    pub fn perf(
        &self,
        events: Result<Vec<PerfEvent>, SourceError>,
    ) -> Result<Box<dyn HardwareCounterGroup>, SourceError> {
        match self.access {
            Some(access) if !self.options.no_perf => Ok(access.perf(events?)),
            _ => Err(SourceError::new("--no-perf was given", None)),
        }
    }

    pub fn msr(&self, registers: Vec<Register>) -> Result<Box<dyn HardwareCounterGroup>, SourceError> {
        match self.access {
            Some(access) if !self.options.no_msr => Ok(access.msr(registers)),
            _ => Err(SourceError::new("--no-msr was given", None)),
        }
    }

    /// The error for counters that the processor does not have. No privilege or module helps there.
    pub fn not_supported(&self, counters: &str) -> SourceError {
        let processor = self.topology.processor();
        if !processor.is_known() && self.sysfs.filled_text("proc/cpuinfo").is_none() {
            SourceError::new("/proc/cpuinfo cannot be read", Some("mount the host's /proc"))
        } else if processor.is_virtual() {
            SourceError::new(format!("this guest has no {counters}"), Some("run on its host"))
        } else {
            SourceError::new(format!("this processor has no {counters}"), None)
        }
    }
}
