//! Changes to the machine. A plan is a pure function of the figures. The [`Writer`] applies it, reads the result back
//! and undoes it. No other module changes anything.

mod config_file;
mod control;
mod deal;
mod error;
mod fit;
mod fix;
mod irq;
mod journal;
pub mod manager;
mod masks;
mod migrate;
mod pages;
mod pin;
mod plan;
mod request;
mod results;
mod segments;
mod setting;
mod spread;
mod suggest;
mod systemctl;
mod target;
#[cfg(test)]
mod tests;
pub mod tune;
mod undo;
mod unit;
mod warnings;
mod worker;
mod writer;

pub use control::{ChangeControl, Progress};
pub use deal::part_for;
pub use error::ChangeError;
pub use irq::IrqPlan;
pub use pin::predict;
pub use plan::PinPlan;
pub use request::{Change, IrqRequest, PinRequest};
pub use results::{ChangeReport, MaskResult, Migration, ProcessReport, PropertyResult, SettingResult};
#[cfg(feature = "internals")]
pub use setting::SettingChange;
pub use setting::{MANAGED, Setting, SettingScope};
pub use suggest::{suggest, suggest_for_irqs};
pub use target::find_target;
pub use undo::{JournalledChange, UndoTarget};
pub use warnings::{OptionStyle, PinWarning};
pub use worker::{ChangeWorker, JobResult};
pub use writer::Writer;
