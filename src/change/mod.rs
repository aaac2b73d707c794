//! Placement: a plan, which is pure, then apply, read back and undo. This is the only code that changes the machine.

mod fit;
mod irq;
mod journal;
mod manager;
mod masks;
mod migrate;
mod pin;
mod plan;
mod request;
mod results;
mod suggest;
#[cfg(test)]
mod tests;
mod undo;
mod warnings;
mod worker;

pub use irq::{IrqPlan, IrqReport, MANAGED};
pub use pin::{ChangeControl, ChangeError, MoveProgress, apply, check};
pub use plan::{PinPlan, PlannedProcess};
pub use request::{IrqRequest, PinRequest};
pub use results::{ChangeReport, MaskResult, Migration, ProcessReport};
pub use suggest::{suggest, suggest_for_irqs};
pub use undo::{Listings, undo};
pub use warnings::{OptionStyle, PinWarning};
pub use worker::{ChangeWorker, JobResult};
