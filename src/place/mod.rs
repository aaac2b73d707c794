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
pub use route::{MANAGED, RoutePlan, RouteReport};
pub use suggest::{suggest, suggest_route};
pub use undo::{Listings, undo};
pub use worker::{Done, Worker};

pub use crate::model::{PinRequest, RouteRequest};
