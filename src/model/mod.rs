//! Pure functions from samples to figures: no clock, no file, and so the same answer live and in a replay.

mod delta;
mod figures;
pub mod metric;
mod process;
mod reading;
mod span;
pub mod summary;
#[cfg(test)]
mod tests;
mod thermal;
mod trend;
mod usage;

pub use figures::Figures;
pub use metric::Gauge;
pub use process::{NodeShare, ProcessFigures};
pub use reading::{ABSENT, percent, size};
pub use span::Span;
pub use trend::{Load, Trend};
pub use usage::Usage;
