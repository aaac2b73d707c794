//! Plain data: raw, timestamped counters. Every figure is derived from these, live or not.
//!
//! Fields that end in `_ns` are readings of a monotonic clock, and mean something only in a difference.

mod counter;
mod device;
mod host;
mod hypervisor;
mod limits;
mod machine;
mod owner;
mod platform;
mod probe;
mod process;
mod redact;
mod run;
mod system;
mod systemd;
mod workload;

pub use counter::{Counter, CounterDefinition, CounterValue, CounterValues, MAX_CSTATES, Series, Stamp, value_on};
pub use device::{DeviceKind, LinkMode, PciDevice, PciLink, VirtualFunction, full_pci_address};
pub use host::{Host, MetricSources, SourceStatus};
pub use hypervisor::{Encryption, SevSupport, XenCpu, XenDomain, XenHost, XenNode};
pub use limits::{LimitCause, ProcessFills, SocketLimits};
pub use machine::{
    ClockCounters, CpuSample, Energy, IRPERF_MASK, Idle, MAX_HZ, NodeMemory, Sample, Temperature, Ticks,
};
pub use owner::CgroupOwner;
pub use platform::{DimmSlot, MemoryRank, Platform};
#[cfg(test)]
pub use probe::EventCount;
pub use probe::{CoreCounts, CoreEvent, SchedEvent, SchedRecord, Task};
pub use process::{
    BalancedPlacement, Cgroup, CpusetLimit, Guest, ModeTimes, NodePages, Pages, Placement, Process, ProcessDetail,
    ProcessTree, Segment, SegmentId, Thread, UnitPlacement, vcpu_number,
};
pub use redact::Redactor;
pub use run::{OwnChange, PeakSpan, Run};
pub use system::{
    Allocations, Device, HostLoad, Interrupts, Irq, IrqCounts, LatencyLimit, LimitedCgroup, MemoryActivity,
    MemoryLimit, Pressure, System, ThreadPlacer, Tuning, VmEvent, governor_names,
};
pub use systemd::{UNIT_SUFFIXES, cpusets_reset_masks, kernel_version, system_unit};
pub use workload::{CgroupMemory, CgroupUsage, CommandLines, CpuQuota, Refaults, WaitTotal, Workload, WorkloadSet};

pub use crate::managers::{Manager, WorkloadKind, cgroup_lineage};
