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

pub use execute::{ChangeError, MoveControl, MoveProgress, apply, check};
pub use irq::{IrqPlan, IrqReport, MANAGED};
pub use outcome::{MaskResult, Migration, PinReport, ProcessReport};
pub use plan::{PinPlan, PlannedProcess};
pub use request::{IrqRequest, PinRequest};
pub use suggest::{suggest, suggest_for_irqs};
pub use undo::{Listings, undo};
pub use warnings::{OptionStyle, PinWarning};
pub use worker::{JobResult, Worker};
