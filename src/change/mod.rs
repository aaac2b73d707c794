//! Changes to the machine. A plan is a pure function of the figures. The [`Writer`] turns plans into the steps of one
//! transaction, logs it, applies it and undoes it. No other module changes anything.

mod balanced_list;
mod boot_file;
mod cgroups;
mod change_id;
mod control;
mod deal;
mod error;
mod exclusive;
mod fit;
mod fix;
mod free;
mod host;
mod irq;
mod live_host;
mod log;
pub mod manager;
mod migrate;
mod old_journals;
mod open_transaction;
mod page_homes;
mod pages;
mod plan;
mod planned;
mod request;
mod restore;
mod results;
mod segments;
mod setting;
mod spread;
mod step;
mod step_error;
mod suggest;
mod systemctl;
mod target;
#[cfg(test)]
mod tests;
mod transaction;
pub mod tune;
mod undo;
mod warnings;
mod watcher;
mod worker;
mod writer;

pub use change_id::ChangeId;
pub use control::{ChangeControl, Progress};
pub use deal::part_for;
pub use error::ChangeError;
pub use free::{idle_resources, own_bytes_by_node, resources_without};
pub use irq::IrqPlan;
pub use live_host::cgroups_of;
pub use open_transaction::OpenTransaction;
pub use page_homes::PageHomes;
pub use plan::PinPlan;
pub use planned::PlannedChange;
pub use request::{Change, IrqRequest, PinRequest};
pub use results::{
    ChangeReport, FileResult, LoggedChange, MaskResult, Migration, ProcessReport, PropertyResult, SettingResult,
};
pub use setting::{SettingChange, SettingScope};
pub use step::pages::PAGES_STAY;
pub use suggest::{suggest, suggest_for_irqs};
pub use target::{find_target, recorded_cgroups_of, stopped_unit};
pub use undo::UndoTarget;
pub use warnings::{OptionStyle, PinWarning};
pub use watcher::ChangeWatcher;
pub use worker::{ChangeWorker, JobResult};
pub use writer::Writer;
