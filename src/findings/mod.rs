//! Checks a host against the tuning guides. Each rule is a pure function, listed in one table.

mod binding;
mod check_report;
mod contention;
mod cpu_choice;
mod decision;
mod evidence;
mod fix_plan;
mod guests;
mod hardware;
mod inputs;
mod irqs;
mod locality;
mod memory;
mod outgrown;
mod placement;
mod placement_group;
mod platform;
mod power;
mod remedy;
mod table;
#[cfg(test)]
pub mod tests;
mod traffic;
mod vcpus;
mod why;
mod workloads;

pub use check_report::{CheckReport, Finding, FindingKey, FixOutcome, RuleChoice};
pub use decision::Named;
pub use evidence::{Evidence, ON_NOTES, Severity};
pub use fix_plan::{FixPlan, PlannedFix};
pub use inputs::{MIN_WATCH, worth_locating};
pub use table::RULES;
pub use why::{Clock, CommandTime, EndedLosers, Explainer, Explanation, Probes, Shares, WhyTarget};
