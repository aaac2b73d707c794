//! Groups of processes that belong together, with the counters of their cgroups.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::owner::CgroupOwner;
use super::process::ModeTimes;
use super::systemd::system_unit;
use crate::ids::{CpuSet, NodeId, Pid};
use crate::managers::{Managed, Manager, ManagerDetails, PodNames, WorkloadKind, shared_pod_prefix};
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
    /// The cgroup that holds it. There is none if a change of that cgroup would reach other workloads, or miss a part.
    pub cgroup: Option<Text>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pod: Option<PodNames>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub details: Option<Arc<ManagerDetails>>,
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
    #[serde(skip_serializing_if = "Option::is_none")]
    pub wait: Option<WaitTotal>,
    /// The first line of its cgroup's `io.max`. It is looked for only while it stalls on a disk.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub io_limit: Option<Text>,
    /// Whether its cgroup's CPU weight is below the default. It is looked for only while it waits for a CPU.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub has_low_weight: bool,
}

/// What its processes have added to their `wait_ms`, those that have ended included.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct WaitTotal {
    /// When the count began. Totals with different beginnings cannot be subtracted.
    pub since_ns: u64,
    pub ms: u64,
}

impl From<&CgroupOwner<'_>> for Workload {
    fn from(owner: &CgroupOwner<'_>) -> Self {
        let pod_prefix = if owner.manager == Manager::Kubernetes { shared_pod_prefix(owner.root) } else { None };
        Self {
            key: pod_prefix.unwrap_or(owner.root).into(),
            kind: owner.kind(),
            manager: owner.manager,
            id: (&owner.id).into(),
            name: owner.default_name().into(),
            cgroup: pod_prefix.is_none().then(|| owner.root.into()),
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
            (WorkloadKind::Unit | WorkloadKind::Cgroup, None) => {
                Vec::from_iter(self.pids.iter().map(Pid::to_string)).join(",")
            }
            (kind, _) if self.manager.row().is_some_and(|row| row.has_unique_names) => {
                format!("{}:{}", kind.keyword(), self.name)
            }
            (kind, ..) => format!("{}:{}", kind.keyword(), self.id),
        }
    }

    /// The unit of the system's systemd that holds exactly this workload.
    pub fn system_unit(&self) -> Option<&str> {
        match self.manager {
            Manager::Systemd => Some(&self.id),
            Manager::Nspawn => self.cgroup.as_ref()?.rsplit('/').next(),
            _ => None,
        }
    }

    pub fn managed(&self) -> Managed {
        Managed {
            root: self.key.clone(),
            id: self.id.clone(),
            name: self.name.clone(),
            pod: self.pod.clone(),
            details: self.details.as_deref().cloned().unwrap_or_default(),
        }
    }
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
    #[serde(skip_serializing_if = "Option::is_none")]
    pub modes: Option<ModeTimes>,
    /// The time in which at least one of its threads stalled on memory, and on a disk.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub memory_stall_us: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub io_stall_us: Option<u64>,
    /// Read from and written to disks. It is read only while some task of the machine stalls on one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub io_bytes: Option<u64>,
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
    /// The part of `own` in transparent huge pages.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub thp_bytes: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub refaults: Option<Refaults>,
}

/// A running total of the pages that were evicted and then needed again.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Refaults {
    /// A cgroup's memory is read less often than its CPU time.
    pub read_ns: u64,
    pub pages: u64,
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
    /// Summed over the CPUs on which it was throttled, however many threads waited on each.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub throttled_us: Option<u64>,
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
