//! Changes to the machine. A plan is a pure function of the figures. The [`Writer`] applies it, reads the result back
//! and undoes it. No other module changes anything.

mod control;
mod error;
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
mod setting;
mod spread;
mod suggest;
#[cfg(test)]
mod tests;
mod undo;
mod warnings;
mod worker;
mod writer;

pub use control::{ChangeControl, Progress};
pub use error::ChangeError;
pub use irq::IrqPlan;
pub use pin::predict;
pub use plan::{PinPlan, PlannedProcess};
pub use request::{Change, IrqRequest, PinRequest};
pub use results::{ChangeReport, MaskResult, Migration, ProcessReport, SettingResult};
pub use setting::{MANAGED, Setting, SettingChange, SettingScope};
pub use suggest::{suggest, suggest_for_irqs};
pub use undo::{JournalledChange, UndoTarget};
pub use warnings::{OptionStyle, PinWarning};
pub use worker::{ChangeWorker, JobResult};
pub use writer::Writer;
