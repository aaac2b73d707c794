//! Pure functions from samples to figures: no clock, no file, and so the same answer live and in a replay.

mod counters;
mod delta;
mod delta_sum;
mod figures;
mod guest;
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

pub use counters::Totals;
pub use delta_sum::DeltaSum;
pub use figures::Figures;
pub use guest::{GuestFigures, pinned_core};
pub use metric::MetricColumn;
pub use process::{NodeShare, ProcessFigures};
pub use system_rates::IrqGroup;
pub use trend::{CpuLoads, LoadHistory};
pub use usage::Usage;
