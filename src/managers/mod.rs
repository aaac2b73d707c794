//! The programs that decide a workload's CPUs and limits. `table.rs` has a row for each, and the other files have the
//! functions that the rows name.

mod advice;
mod batch;
mod cgroup;
mod docker;
mod files;
mod guests;
mod kind;
mod kubernetes;
mod lxc;
mod managed;
mod podman;
mod systemd;
mod table;
#[cfg(test)]
mod tests;

pub use advice::{Advice, Lasting, PinChange, QuotaChange};
pub use batch::is_slurm_step_daemon;
pub use cgroup::{CgroupName, cgroup_lineage, is_unit_name};
pub use files::ManagerFiles;
pub use kind::WorkloadKind;
pub use kubernetes::{container_of_pod, shared_pod_prefix};
pub use managed::{Managed, ManagerDetails, PodNames};
pub use table::Manager;
