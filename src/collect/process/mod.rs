//! Processes: all of them cheaply, and threads, cgroup and pages for a few.

mod cgroup;
mod estimate;
mod folder;
pub mod maps;
pub mod numa_maps;
mod ownership;
mod pagemap;
mod pages;
pub mod qemu;
mod scan;
mod visibility;
mod zones;

use std::fs;

pub use folder::{FindError, ProcessFolder};
pub use maps::{Category, Region};
pub use ownership::{FileKind, MappedFiles};
pub use pagemap::Pagemap;
pub use pages::{PlacementChoice, locate_pages};
pub use scan::Scanner;
pub use visibility::{hidden_processes, pid_namespace, unusable_proc};

use crate::ids::{Pid, ProcessId};
use crate::sample::family_tree;
use crate::text::Text;

/// As they are now, with their names.
pub fn descendants(root: ProcessId) -> Vec<(ProcessId, Text)> {
    let folders = numbers_in("/proc").into_iter().filter_map(|pid| ProcessFolder::open(Pid(pid)));
    family_tree(
        root,
        folders.map(|folder| (folder.id(), folder.parent(), (folder.id(), Text::from(&folder.stat.comm)))),
    )
}

/// The entries of a folder whose names are numbers, rising.
fn numbers_in(folder: &str) -> Vec<u32> {
    let entries = fs::read_dir(folder).into_iter().flatten().map_while(Result::ok);
    let mut numbers: Vec<u32> = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect();
    numbers.sort_unstable();
    numbers.dedup();
    numbers
}
