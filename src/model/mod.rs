//! Pure functions from samples to figures: no clock, no file, and so the same answer live and in a replay.

mod delta;
mod figures;
pub mod findings;
mod guest;
pub mod metric;
mod process;
mod reading;
mod request;
mod span;
pub mod summary;
mod sweep;
mod system;
#[cfg(test)]
mod tests;
mod thermal;
mod totals;
mod trend;
mod usage;

pub use figures::Figures;
pub use guest::GuestFigures;
pub use metric::Gauge;
pub use process::{NodeShare, ProcessFigures};
pub use request::{PinRequest, RouteRequest};
pub use span::Span;
pub use sweep::{Draw, SweepFigures};
pub use system::IrqGroup;
pub use totals::{CpuTotals, Totals};
pub use trend::{Load, Trend};
pub use usage::Usage;
