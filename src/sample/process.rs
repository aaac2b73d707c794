//! A process as it was read: cheap facts for all, threads and pages for the few that matter.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::hypervisor::Encryption;
use super::owner::CgroupOwner;
use crate::ids::{CpuId, CpuSet, NodeId, NodeSet, Pid, ProcessId, Tid};
use crate::text::Text;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Process {
    pub id: ProcessId,
    pub parent: Pid,
    pub name: Text,
    pub user: Text,
    pub is_kernel_thread: bool,
    /// When `cpu_ms` was last seen to change.
    pub read_ns: u64,
    pub cpu_ms: u64,
    /// It may be read less often than `cpu_ms`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub modes: Option<ModeTimes>,
    /// A running total of the time that its threads, ended ones included, were ready to run but did not. That includes
    /// being throttled. For a process with several threads, it grows only while `detail` is read.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub wait_ms: Option<u64>,
    /// Whether its main thread has a nice value above 0, or the policy `SCHED_IDLE`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_niced: bool,
    /// hugetlb pages included.
    pub resident_bytes: u64,
    pub thread_count: u32,
    /// Where the main thread ran last.
    pub cpu: CpuId,
    /// Read for busy processes, and for those in view or asked for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub detail: Option<Arc<ProcessDetail>>,
    /// Read only for processes in view or asked for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pages: Option<Arc<Pages>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub guest: Option<Arc<Guest>>,
}

/// CPU time by mode. A guest's time counts as user time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct ModeTimes {
    pub user_ms: u64,
    pub system_ms: u64,
}

impl Process {
    /// `postgres 4121`.
    pub fn label(&self) -> String {
        format!("{} {}", self.name, self.id.pid)
    }

    /// A guest goes by its own name, and not by QEMU's.
    pub fn known_as(&self) -> &Text {
        self.guest.as_ref().and_then(|guest| guest.name.as_ref()).unwrap_or(&self.name)
    }

    pub fn thread(&self, tid: Tid) -> Option<&Thread> {
        self.threads().get(self.threads().binary_search_by_key(&tid, |thread| thread.tid).ok()?)
    }

    /// The threads that are a guest's CPUs, with their numbers there.
    pub fn vcpus(&self) -> impl Iterator<Item = (u32, &Thread)> {
        self.threads().iter().filter_map(|thread| Some((vcpu_number(&thread.name)?, thread)))
    }

    pub fn threads(&self) -> &[Thread] {
        self.detail.as_ref().map_or(&[], |detail| &detail.threads)
    }

    /// The time since which each stale thread has been stale.
    pub fn stale_threads(&self) -> impl Iterator<Item = u64> {
        self.threads().iter().filter_map(|thread| thread.stale_since_ns)
    }

    pub fn cgroup(&self) -> Option<&Cgroup> {
        self.detail.as_ref()?.cgroup.as_ref()
    }

    pub fn cpuset(&self) -> Option<&CpuSet> {
        self.cgroup()?.cpus.as_ref()
    }

    /// The union of the threads' masks.
    pub fn allowed(&self) -> Option<CpuSet> {
        let allowed = CpuSet::union_of(self.threads().iter().filter_map(|thread| thread.allowed.as_ref()));
        (!allowed.is_empty()).then_some(allowed)
    }

    pub fn placement(&self) -> Option<&Placement> {
        match self.pages.as_deref()? {
            Pages::Located(placement) => Some(placement),
            Pages::Unreadable(_) => None,
        }
    }

    pub fn why_no_pages(&self) -> Option<&Text> {
        match self.pages.as_deref()? {
            Pages::Located(_) => None,
            Pages::Unreadable(reason) => Some(reason),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct ProcessDetail {
    pub read_ns: u64,
    /// By rising tid.
    pub threads: Vec<Thread>,
    pub cgroup: Option<Cgroup>,
    /// The nodes that its cpuset lets it take memory from.
    pub memory_nodes: Option<NodeSet>,
    #[serde(skip_serializing_if = "UnitPlacement::is_unset")]
    pub unit_placement: UnitPlacement,
    /// What `balance` last gave its workload. Its masks tell whether that still holds.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub balanced: Option<BalancedPlacement>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct BalancedPlacement {
    pub cpus: CpuSet,
    /// Whether it has set the unit's `AllowedCPUs` too.
    pub is_lasting: bool,
    /// The CPUs that its `--cpus` left out.
    pub withheld: CpuSet,
}

/// What the files of a process's system unit set.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct UnitPlacement {
    pub cpu_affinity: Option<CpuSet>,
    pub has_numa_policy: bool,
    pub has_memory_nodes: bool,
}

impl UnitPlacement {
    pub fn is_unset(&self) -> bool {
        *self == Self::default()
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Thread {
    pub tid: Tid,
    pub name: Text,
    pub cpu_ms: u64,
    /// Time spent ready to run, but not running.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub wait_ms: Option<u64>,
    /// Where it ran last.
    pub cpu: CpuId,
    pub running: bool,
    pub allowed: Option<CpuSet>,
    /// Set where the budget for reading threads ran out: its figures are of that time, and may have changed since.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stale_since_ns: Option<u64>,
}

/// From the name of a thread such as `CPU 3/KVM`.
pub fn vcpu_number(thread_name: &str) -> Option<u32> {
    let (number, accelerator) = thread_name.strip_prefix("CPU ")?.split_once('/')?;
    if matches!(accelerator, "KVM" | "TCG") { number.parse().ok() } else { None }
}

/// What QEMU's command line says of its guest.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Guest {
    pub name: Option<Text>,
    pub memory_bytes: Option<u64>,
    pub threads_per_core: Option<u32>,
    /// The number of its virtual NUMA nodes.
    pub cells: u32,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub encryption: Option<Encryption>,
    /// The PCI addresses of the devices that are passed through to it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub devices: Vec<Text>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Cgroup {
    pub path: Text,
    /// The effective cpuset, where the controller is in use.
    pub cpus: Option<CpuSet>,
    /// The cgroups that narrow it, from the top down.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub limits: Vec<CpusetLimit>,
}

/// A cgroup whose own `cpuset.cpus` is set.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct CpusetLimit {
    pub path: Text,
    pub is_v1: bool,
    pub cpus: CpuSet,
}

impl Cgroup {
    pub fn owner(&self) -> Option<CgroupOwner<'_>> {
        CgroupOwner::of(&self.path)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Pages {
    Located(Placement),
    /// The reason, and a remedy.
    Unreadable(Text),
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Placement {
    pub read_ns: u64,
    pub nodes: BTreeMap<NodeId, NodePages>,
    /// Estimated from a sample of addresses, not counted.
    pub is_sampled: bool,
    /// The memory policy that covers most of the process's own pages.
    pub policy: Option<Text>,
    /// The shared memory that it maps. The pages that it has touched are also counted in `nodes`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub segments: Vec<Segment>,
}

/// Identifies a segment of shared memory in every process that maps it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(default)]
pub struct SegmentId {
    pub device: u64,
    pub inode: u64,
    /// The inode number of a SysV segment is its `shmid`, which another kind of segment may have too.
    pub is_sysv: bool,
}

/// One piece of shared memory: SysV, POSIX, a memfd, a shared anonymous mapping or a hugetlbfs file.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Segment {
    pub id: SegmentId,
    pub is_huge: bool,
    /// All of its pages, whether a process maps them or not. Only root can read this.
    pub allocated_bytes: Option<u64>,
    /// The pages that were located.
    pub nodes: BTreeMap<NodeId, u64>,
}

impl Segment {
    /// A process maps only the pages that it has touched itself, so the node of the others is unknown.
    pub fn not_located_bytes(&self) -> u64 {
        self.nodes.values().fold(self.allocated_bytes.unwrap_or(0), |rest, &bytes| rest.saturating_sub(bytes))
    }
}

impl Placement {
    /// Its policy, if that names nodes.
    pub fn chosen_policy(&self) -> Option<&Text> {
        self.policy.as_ref().filter(|policy| !["default", "local"].contains(&&***policy))
    }

    /// The node that holds the most of the process's own pages.
    pub fn home(&self) -> Option<NodeId> {
        self.nodes.iter().max_by_key(|(_, pages)| pages.own).map(|(&node, _)| node)
    }

    pub fn has_policy(&self, mode: &str) -> bool {
        self.policy.as_ref().is_some_and(|policy| policy.contains(mode))
    }

    pub fn sum(&self, on: impl Fn(NodeId) -> bool) -> NodePages {
        self.nodes.iter().filter(|&(&node, _)| on(node)).fold(NodePages::default(), |sum, (_, &pages)| sum.plus(pages))
    }
}

/// Resident bytes on one node. The first four are numastat's rows, and add up to the total.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct NodePages {
    pub huge: u64,
    pub heap: u64,
    pub stack: u64,
    pub private: u64,
    /// All but libraries and shared file cache, which lie wherever they were first read.
    pub own: u64,
    /// The part of `own` that other processes map too.
    pub shared: u64,
    /// The part of `huge` in 1 GiB pages.
    #[serde(default)]
    pub gigantic: u64,
}

impl NodePages {
    pub fn plus(self, other: Self) -> Self {
        let sum = |field: fn(&Self) -> u64| field(&self).saturating_add(field(&other));
        Self {
            huge: sum(|p| p.huge),
            heap: sum(|p| p.heap),
            stack: sum(|p| p.stack),
            private: sum(|p| p.private),
            own: sum(|p| p.own),
            shared: sum(|p| p.shared),
            gigantic: sum(|p| p.gigantic),
        }
    }

    pub fn total(&self) -> u64 {
        [self.huge, self.heap, self.stack, self.private].into_iter().fold(0, u64::saturating_add)
    }
}

/// The children of every process, indexed for repeated searches for descendants.
pub struct ProcessTree<T>(HashMap<Pid, Vec<(ProcessId, T)>>);

/// Each process comes with its id and its parent.
impl<T> FromIterator<(ProcessId, Pid, T)> for ProcessTree<T> {
    fn from_iter<I: IntoIterator<Item = (ProcessId, Pid, T)>>(all: I) -> Self {
        let mut by_parent: HashMap<Pid, Vec<(ProcessId, T)>> = HashMap::new();
        all.into_iter().for_each(|(id, parent, item)| by_parent.entry(parent).or_default().push((id, item)));
        Self(by_parent)
    }
}

impl<T> ProcessTree<T> {
    /// Parents come first.
    pub fn descendants(&self, root: ProcessId) -> Vec<&(ProcessId, T)> {
        let (mut family, mut pending) = (Vec::new(), vec![root]);
        while let Some(parent) = pending.pop() {
            // A process that is older than its parent was the child of an earlier one with that pid.
            let children = self.0.get(&parent.pid).into_iter().flatten();
            for child in children.filter(|(child, _)| child.started >= parent.started && child.pid != root.pid) {
                pending.push(child.0);
                family.push(child);
            }
        }
        family
    }
}
