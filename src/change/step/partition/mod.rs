//! The step that makes a cgroup a cpuset partition, which keeps all other cgroups off its CPUs.

mod partition_step;
mod prepare;
mod rivals;

pub use partition_step::PartitionStep;
pub use prepare::outlasts_restart;
