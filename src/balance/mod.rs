//! Proposes a placement for the workloads of a host. It is a pure function of the figures and the peaks, and a
//! [`Writer`](crate::change::Writer) applies its pins like any others.

mod candidate;
mod named;
mod outlook;
mod proposal;
mod propose;
mod scope;
#[cfg(test)]
mod tests;

pub use named::named_workloads;
pub use outlook::Outlook;
pub use proposal::{PeakSource, Proposal, ProposedWorkload};
pub use propose::{propose, widen, widen_to_peaks};
pub use scope::{BalanceRequest, Peaks, worth_reading};
