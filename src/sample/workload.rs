//! Groups of processes that belong together, with the counters of their cgroups.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::owner::{CgroupOwner, Manager, WorkloadKind};
use super::systemd::system_unit;
use crate::ids::{CpuSet, NodeId, Pid};
use crate::text::Text;

/// The workloads of one sample. A process that is in none of them is a workload of its own.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct WorkloadSet {
    /// By rising key.
    pub named: Vec<Arc<Workload>>,
    /// By rising path.
    pub quotas: Vec<Arc<CpuQuota>>,
}

impl WorkloadSet {
    pub fn with_key(&self, key: &Text) -> Option<&Arc<Workload>> {
        self.named.get(self.named.binary_search_by_key(&key, |workload| &workload.key).ok()?)
    }

    pub fn quota_at(&self, path: &Text) -> Option<&Arc<CpuQuota>> {
        self.quotas.get(self.quotas.binary_search_by_key(&path, |quota| &quota.path).ok()?)
    }
}

/// A set of processes with a name and an owner.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Workload {
    /// Identifies it from sample to sample: the path of its cgroup, or `mpi:` and the pid of its launcher.
    pub key: Text,
    pub kind: WorkloadKind,
    pub manager: Manager,
    /// What its manager calls it.
    pub id: Text,
    /// What people call it.
    pub name: Text,
    pub cgroup: Option<Text>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pod: Option<PodNames>,
    /// In ascending order.
    pub pids: Vec<Pid>,
    /// A rank's child processes have its number too.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub ranks: BTreeMap<Pid, u32>,
    /// The union of the masks of its processes' main threads.
    pub allowed: Option<CpuSet>,
    /// Whether all of those masks are equal.
    pub has_one_mask: bool,
    /// Both are absent if the cgroup also holds another workload.
    pub usage: Option<CgroupUsage>,
    pub memory: Option<CgroupMemory>,
}

impl From<&CgroupOwner<'_>> for Workload {
    fn from(owner: &CgroupOwner<'_>) -> Self {
        Self {
            key: owner.root.into(),
            kind: owner.kind(),
            manager: owner.manager,
            id: (&owner.id).into(),
            name: owner.default_name().into(),
            cgroup: Some(owner.root.into()),
            ..Self::default()
        }
    }
}

impl Workload {
    pub fn label(&self) -> String {
        self.kind.label(&self.name)
    }

    /// The argument of `epyctop pin` that names it. Two pods can have the same name, as can the units of
    /// the system, a user and a container.
    pub fn target(&self) -> String {
        match (self.kind, &self.cgroup) {
            (WorkloadKind::Unit, Some(path)) if system_unit(path).is_none() => format!("cgroup:{path}"),
            (WorkloadKind::Process, ..) => format!("name:{}", self.name),
            (WorkloadKind::Container | WorkloadKind::Guest, ..) => format!("{}:{}", self.kind.keyword(), self.name),
            (kind, ..) => format!("{}:{}", kind.keyword(), self.id),
        }
    }
}

/// What kubectl and crictl need to name a pod's parts.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct PodNames {
    pub namespace: Option<Text>,
    /// The id of each container, and its name if that is known.
    pub containers: BTreeMap<Text, Option<Text>>,
}

/// A cgroup's running totals. They include processes that have ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct CgroupUsage {
    /// Differs if the cgroup was removed and created again.
    pub inode: u64,
    /// An idle cgroup is not read for every sample.
    pub read_ns: u64,
    pub cpu_us: u64,
    /// The time in which at least one of its threads waited to run.
    pub wait_us: Option<u64>,
}

/// The memory that is charged to a cgroup, without file cache and hugetlb pages.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct CgroupMemory {
    /// Anonymous and shared memory.
    pub own: BTreeMap<NodeId, u64>,
    /// Shared memory and tmpfs files. cgroup v1 gives only a lower bound for each node.
    pub shared: BTreeMap<NodeId, u64>,
    pub shared_bytes: u64,
}

/// A cgroup with a limit on its CPU time.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct CpuQuota {
    pub path: Text,
    pub is_v1: bool,
    pub inode: u64,
    pub quota_us: u64,
    pub period_us: u64,
    /// The kernel counts only the periods in which the cgroup had work.
    pub periods: u64,
    pub throttled_periods: u64,
    /// The processes in it and below it, in ascending order.
    pub pids: Vec<Pid>,
}

impl CpuQuota {
    /// The number of CPUs that it may keep busy.
    pub fn cpus(&self) -> f64 {
        self.quota_us as f64 / self.period_us.max(1) as f64
    }
}

/// Command lines can hold secrets, so they are kept apart from the processes and are easy to leave out.
pub type CommandLines = BTreeMap<Pid, Text>;
