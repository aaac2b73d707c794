//! Pure functions from samples to figures: no clock, no file, and so the same answer live and in a replay.

mod constraint;
mod counters;
mod delta;
mod delta_sum;
mod dimm_locator;
mod dimms;
mod figures;
mod fills;
mod guest;
pub mod hardware_summary;
mod locality;
pub mod metric;
mod process;
mod reading;
pub mod summary;
mod system;
mod system_rates;
#[cfg(test)]
mod tests;
mod thermal;
mod trend;
mod usage;
mod workload;
mod workload_delta;
mod workload_groups;
mod workload_memory;
mod workload_metric;
pub mod workload_summary;

pub use constraint::{Constraint, Limit};
pub use counters::Totals;
pub use delta_sum::DeltaSum;
pub use dimms::{Dimm, Dimms};
pub use figures::Figures;
pub use guest::{GuestFigures, pinned_core};
pub use locality::NodeShare;
pub use metric::MetricColumn;
pub use process::ProcessFigures;
pub use reading::{Figure, Unit};
pub use system_rates::IrqGroup;
pub use trend::{CpuLoads, LoadHistory};
pub use usage::Usage;
pub use workload::WorkloadFigures;
pub use workload_groups::WorkloadKey;
pub use workload_memory::WorkloadMemory;
pub use workload_metric::WORKLOAD_METRICS;
