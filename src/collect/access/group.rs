//! The interface between the readers and the hardware, which tests replace.

use std::io;

use super::cached_file::CachedFile;
use super::error::SourceError;
use crate::ids::{CpuId, CpuSet, Tid};
use crate::sample::Stamp;
use crate::sys::hsmp::HsmpQuery;
use crate::sys::perf::PerfEvent;
use crate::sysfs::SysFs;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub enum Register {
    Tsc = 0x10,
    Mperf = 0xe7,
    Aperf = 0xe8,
    Irperf = 0xc000_00e9,
    EnergyUnit = 0xc001_0299,
    CoreEnergy = 0xc001_029a,
    PackageEnergy = 0xc001_029b,
}

/// One reading of a group on one CPU.
pub struct GroupValues {
    pub stamp: Stamp,
    /// In the order of the group's events or registers.
    pub values: Vec<u64>,
    /// The time in which other users of perf had the hardware counters. The stamp stands still during it.
    pub waiting_ns: u64,
}

impl GroupValues {
    /// Whether it has counted for under 1% of the time since. Such counts cannot stand for the whole interval.
    pub fn has_barely_counted_since(&self, before: &Self) -> bool {
        let running_ns = self.stamp.at_ns.saturating_sub(before.stamp.at_ns);
        running_ns < self.waiting_ns.saturating_sub(before.waiting_ns) / 100
    }
}

/// Hardware counters that are read together, on any CPU.
pub trait HardwareCounterGroup: Send {
    /// `perf`, `msr` or `rdpru`.
    fn mechanism(&self) -> &'static str;

    /// One result for each CPU, in order.
    fn read(&mut self, cpus: &[CpuId]) -> Vec<io::Result<GroupValues>>;

    /// Turns an error of [`Self::read`] into a reason and a remedy.
    fn explain(&self, error: &io::Error, sysfs: &SysFs) -> SourceError;

    fn on_hotplug(&mut self, _online: &CpuSet) {}

    fn read_one(&mut self, cpu: CpuId, sysfs: &SysFs) -> Result<GroupValues, SourceError> {
        let result = self.read(&[cpu]).pop().unwrap_or_else(|| Err(io::ErrorKind::NotFound.into()));
        result.map_err(|error| self.explain(&error, sysfs))
    }
}

/// Perf events that follow threads.
pub trait ThreadCounterGroup: Send {
    /// One result for each thread, in order. The events of all other threads are closed.
    fn read(&mut self, threads: &[Tid]) -> Vec<io::Result<GroupValues>>;
}

/// Opens what [`SysFs`] cannot read. A group opens its descriptors when it is first read, and fails only then.
pub trait CounterAccess: Send {
    fn perf(&self, events: Vec<PerfEvent>) -> Box<dyn HardwareCounterGroup>;

    fn thread_perf(&self, events: Vec<PerfEvent>) -> Box<dyn ThreadCounterGroup>;

    fn hsmp(&self, socket: u16, query: HsmpQuery) -> io::Result<[u32; 2]>;

    fn msr(&self, registers: Vec<Register>) -> Box<dyn HardwareCounterGroup>;

    /// TSC, MPERF and APERF, or None if the instruction faults. No thread is started on an `isolated` CPU.
    fn rdpru(&self, isolated: &CpuSet) -> Option<Box<dyn HardwareCounterGroup>>;

    /// A file below the machine's root that is read with every sample.
    fn file(&self, path: &str) -> CachedFile;
}
