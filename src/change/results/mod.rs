//! What the kernel really did, thread by thread and page by page.

mod masks;
mod pages;
mod report;
mod values;

pub use masks::{MaskResult, PF_NO_SETAFFINITY, ThreadResults};
pub use pages::{Migration, NotMovedReason, PagesAfterMove};
pub use report::{ChangeReport, LoggedChange, ProcessReport};
pub use values::{FileResult, PropertyResult, SettingResult, and_more};
