//! Collects process data: cheap totals for all processes, and threads, cgroup and pages for a few.

mod cgroup;
mod detail;
mod estimate;
mod folder;
mod listing;
pub mod maps;
pub mod numa_maps;
mod ownership;
mod pagemap;
mod pages;
pub mod qemu;
mod scan;
pub mod segments;
mod threads;
pub mod unit_files;
mod visibility;
mod waits;
pub mod zones;

pub use cgroup::CgroupList;
pub use detail::mode_times;
pub use folder::{FindError, ProcessFolder};
pub use maps::{MappingKind, Region};
pub use ownership::{FileKind, MappedFiles};
pub use pagemap::Pagemap;
pub use pages::{PlacementChoice, locate_pages};
pub use scan::ProcessScanner;
pub use threads::ReadBudget;
pub use visibility::{hidden_processes, pid_namespace, unusable_proc};

use crate::ids::Pid;

/// This reads all of `/proc`.
pub fn all_processes() -> impl Iterator<Item = ProcessFolder> {
    folder::numbers_in("/proc").into_iter().filter_map(|pid| ProcessFolder::open_without_totals(Pid(pid)))
}
