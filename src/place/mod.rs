//! Placement: a plan, which is pure, then apply, read back and undo. This is the only code that changes the machine.

mod advice;
mod execute;
mod fit;
pub mod guest;
mod journal;
mod masks;
mod migrate;
mod outcome;
mod owner;
mod plan;
mod route;
mod suggest;
#[cfg(test)]
mod tests;
mod undo;
mod worker;

pub use advice::{Advice, Wording};
pub use execute::{Control, PlaceError, Progress, apply, check};
pub use outcome::{MaskResult, Migration, PinReport, ProcessReport};
pub use plan::{Member, PinPlan};
pub use route::{MANAGED, RoutePlan, RouteReport, RouteRequest};
pub use suggest::{suggest, suggest_route};
pub use undo::undo;
pub use worker::{Done, Worker};

use crate::ids::{CpuSet, ProcessId, Tid};

/// What somebody asked for.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PinRequest {
    pub processes: Vec<ProcessId>,
    /// One thread, or else all of them, those born meanwhile included.
    pub thread: Option<Tid>,
    pub cpus: CpuSet,
    /// Their descendants too.
    pub children: bool,
    /// A CPU of its own for each busy thread.
    pub spread: bool,
    /// Move their own pages to the CPUs' nodes.
    pub migrate: bool,
    /// Move even the pages that other processes map too.
    pub shared: bool,
    /// Allow pid 1 and kernel threads.
    pub force: bool,
}
