//! Groups processes into workloads, and reads the counters of their cgroups.

mod cgroup_files;
mod grouping;
mod membership;
mod names;
mod parts;
mod process_facts;
pub mod rank;
mod scan;
#[cfg(test)]
mod tests;

pub use cgroup_files::CgroupFiles;
pub use membership::cgroup_paths;
pub use scan::WorkloadScanner;
