//! The kinds of workload.

use serde::{Deserialize, Serialize};

/// What kind of thing a workload is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum WorkloadKind {
    Unit,
    Container,
    Pod,
    /// A job of a batch system.
    Job,
    /// The ranks of one MPI launcher.
    Mpi,
    Guest,
    /// A process that belongs to nothing larger.
    Process,
    /// All kernel threads.
    Kernel,
    /// A cgroup that no known manager has made, or a part of a unit.
    #[default]
    #[serde(other)]
    Cgroup,
}

impl WorkloadKind {
    /// Its name in JSON, and the prefix of its targets.
    pub fn keyword(self) -> &'static str {
        match self {
            Self::Unit => "unit",
            Self::Container => "container",
            Self::Pod => "pod",
            Self::Job => "job",
            Self::Mpi => "mpi",
            Self::Guest => "guest",
            Self::Process => "process",
            Self::Kernel => "kernel",
            Self::Cgroup => "cgroup",
        }
    }

    /// `pod checkout`. The name of a unit or a process needs no prefix.
    pub fn label(self, name: &str) -> String {
        match self {
            Self::Unit | Self::Process => name.to_owned(),
            _ => format!("{} {name}", self.keyword()),
        }
    }
}
