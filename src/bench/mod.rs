//! Measures the bandwidth and latency of memory, and the latency between cores. It changes no setting.

mod arrays;
mod bandwidth;
mod checks;
mod cores;
mod distance;
mod error;
mod latency;
mod plan;
mod resources;
mod results;
mod run;
mod team;
#[cfg(test)]
mod tests;
mod verdict;

pub use distance::Distance;
pub use plan::{BenchOptions, BenchPlan, Scope, TestKind};
pub use resources::BenchResources;
pub use results::{BandwidthResult, BenchResults, CoreResult, CounterCheck, LatencyResult, Rates};
pub use run::{BenchControl, other_load, run};
pub use verdict::Verdict;
