//! The mechanisms below the readers: descriptors, perf events, MSRs, RDPRU, and what makes their values reliable.

mod accumulator;
mod cached_file;
mod cached_reading;
mod error;
mod event;
mod group;
mod msr;
mod perf_pool;
mod rdpru;
mod stall_retry;

pub use accumulator::{CounterLimits, WrapAccumulator};
pub use cached_file::{CachedFile, DescriptorBudget};
pub use cached_reading::CachedReading;
pub use error::SourceError;
pub use event::PMU_DIR;
pub use group::{CounterAccess, GroupValues, HardwareCounterGroup, Register, ThreadCounterGroup};
pub use perf_pool::explain_perf_error;
pub use stall_retry::StallRetry;

use crate::ids::CpuSet;
use crate::sys::hsmp::{self, HsmpQuery};
pub use crate::sys::perf::PerfEvent;
use crate::sys::rdpru::Rdpru;

/// The counters of the machine that epyctop runs on.
pub struct KernelAccess(pub DescriptorBudget);

impl CounterAccess for KernelAccess {
    fn perf(&self, events: Vec<PerfEvent>) -> Box<dyn HardwareCounterGroup> {
        Box::new(perf_pool::PerfPool::new(events, &self.0))
    }

    fn thread_perf(&self, events: Vec<PerfEvent>) -> Box<dyn ThreadCounterGroup> {
        Box::new(perf_pool::PerfPool::new(events, &self.0))
    }

    fn hsmp(&self, socket: u16, query: HsmpQuery) -> std::io::Result<[u32; 2]> {
        hsmp::ask(socket, query)
    }

    fn msr(&self, registers: Vec<Register>) -> Box<dyn HardwareCounterGroup> {
        Box::new(msr::MsrDevices::new(registers, &self.0))
    }

    fn rdpru(&self, isolated: &CpuSet) -> Option<Box<dyn HardwareCounterGroup>> {
        Some(Box::new(rdpru::RdpruThreads::new(Rdpru::prove()?, isolated.clone())))
    }

    fn file(&self, path: &str) -> CachedFile {
        CachedFile::new(format!("/{path}"), &self.0)
    }
}
