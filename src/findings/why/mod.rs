//! Where a workload's time goes, and to whom. Its causes are findings of the rules, ranked by the time that they cost.

mod causes;
mod ended;
mod explainer;
mod explanation;
mod subject;
mod target;
mod waits;

pub use ended::EndedLosers;
pub use explainer::Explainer;
pub use explanation::{Clock, CommandTime, Explanation, Probes, Shares};
pub use target::WhyTarget;
