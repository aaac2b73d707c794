//! Placement: a plan, which is pure, then apply, read back and undo. This is the only code that changes the machine.

mod execute;
mod fit;
mod irq;
mod journal;
mod masks;
mod migrate;
mod outcome;
mod owner;
mod plan;
mod request;
mod suggest;
#[cfg(test)]
mod tests;
mod undo;
mod warnings;
mod worker;

pub use execute::{Control, PlaceError, Progress, apply, check};
pub use irq::{MANAGED, RoutePlan, RouteReport};
pub use outcome::{MaskResult, Migration, PinReport, ProcessReport};
pub use plan::{Member, PinPlan};
pub use request::{PinRequest, RouteRequest};
pub use suggest::{suggest, suggest_route};
pub use undo::{Listings, undo};
pub use warnings::{Advice, Wording};
pub use worker::{Done, Worker};
