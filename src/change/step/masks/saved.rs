//! What the log keeps of a pin, and which processes have come under it since.

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::fs::MetadataExt;

use serde::{Deserialize, Serialize};

use crate::change::host::{Host, Threads, is_in_cgroup};
use crate::ids::{CpuId, CpuSet, ProcessId, Tid};
use crate::sample::ProcessTree;
use crate::text::Text;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct MasksStep {
    /// All CPUs that were asked for.
    pub cpus: CpuSet,
    /// The CPUs that single threads got to themselves.
    pub single_cpus: CpuSet,
    /// The one thread that was pinned, if it was only one.
    pub thread: Option<Tid>,
    /// Whether descendants were pinned too.
    pub children: bool,
    /// The name of the workload, if the processes are one.
    pub workload: Option<Text>,
    /// Only the threads in it are pinned.
    pub cgroup: Option<PinnedCgroup>,
    /// The same transaction changes the cpuset, which by itself can give a thread all CPUs of that.
    pub with_cpuset: bool,
    /// `balance` has chosen the CPUs.
    #[serde(default)]
    pub is_balanced: bool,
    /// The CPUs that it was told to leave out.
    #[serde(default)]
    pub withheld: CpuSet,
    /// The CPUs that were online at the time, and those of them that were offline during an undo.
    pub online: CpuSet,
    pub offline_during_undo: CpuSet,
    pub processes: Vec<SavedProcess>,
    /// Descendants and members of the cgroup that the pin is not about, and so neither are their own descendants.
    pub bystanders: BTreeSet<ProcessId>,
    #[serde(skip)]
    pub spread: BTreeMap<Tid, CpuId>,
    /// What the new cpuset will leave of the CPUs, for a preview.
    #[serde(skip)]
    pub new_cpuset: Option<CpuSet>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PinnedCgroup {
    pub path: String,
    /// It differs once a restart has made the cgroup anew.
    inode: Option<u64>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SavedProcess {
    pub id: ProcessId,
    /// The process asked for that it is, or descends from.
    pub root: ProcessId,
    /// What the pin gives it.
    pub cpus: CpuSet,
    pub threads: BTreeMap<Tid, SavedThread>,
    /// The main thread's mask, for threads and processes that are started later.
    pub for_new_threads: Option<SavedThread>,
}

/// A thread's own mask before a pin.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SavedThread {
    pub started: u64,
    pub mask: CpuSet,
    /// It could use its whole cpuset. A requested mask outlives changes of the cpuset, so asking for the
    /// same list again would pin a thread that never was.
    pub was_unpinned: bool,
}

impl PinnedCgroup {
    pub fn read(host: &dyn Host, path: &str) -> Self {
        let folder = |hierarchy| host.root().join(format!("sys/fs/cgroup{hierarchy}{path}")).metadata().ok();
        let folder = ["", "/systemd", "/cpuset", "/cpu"].into_iter().find_map(folder);
        Self { path: path.to_owned(), inode: folder.map(|folder| folder.ino()) }
    }
}

impl MasksStep {
    /// Whether a process that starts later is pinned and restored with the others.
    pub fn covers_new_processes(&self) -> bool {
        self.thread.is_none() && (self.children || self.workload.is_some())
    }

    pub fn covers_thread(&self, threads: &dyn Threads, tid: Tid) -> bool {
        self.children || self.cgroup.as_ref().is_none_or(|cgroup| is_in_cgroup(&threads.cgroups(tid), &cgroup.path))
    }

    /// Each process that is not saved, with the index of its nearest saved ancestor. One without an ancestor is a
    /// member of the cgroup.
    pub fn relatives(&self, host: &dyn Host) -> Vec<(ProcessId, Option<usize>)> {
        let all = host.processes();
        let tree = ProcessTree::from_iter(all.iter().map(|&(id, parent)| (id, parent, ())));
        let descendants = |id| tree.descendants(id).into_iter().map(|&(id, ())| id);
        let mut relatives = BTreeMap::new();
        if let Some(cgroup) = self.cgroup.as_ref().filter(|it| **it == PinnedCgroup::read(host, &it.path)) {
            let members = all.iter().filter(|(id, _)| is_in_cgroup(&host.cgroups(id.pid), &cgroup.path));
            relatives.extend(members.map(|&(id, _)| (id, None)));
        }
        // A nearer ancestor is younger, so it comes later and wins.
        let mut known = Vec::from_iter(self.processes.iter().enumerate().map(|(index, it)| (it.id, Some(index))));
        known.extend(self.bystanders.iter().map(|&id| (id, None)));
        known.sort_by_key(|&(id, _)| (id.started, id.pid));
        for &(ancestor, index) in &known {
            for id in descendants(ancestor) {
                if index.is_some() {
                    relatives.insert(id, index);
                } else {
                    relatives.remove(&id);
                }
            }
        }
        for (id, _) in &known {
            relatives.remove(id);
        }
        let mut relatives = Vec::from_iter(relatives);
        relatives.sort_by_key(|&(id, _)| (id.started, id.pid));
        relatives
    }

    /// Takes over a later pin of the same threads, so that one undo takes back both.
    pub fn absorb(&mut self, later: &Self) {
        (self.cpus, self.single_cpus) = (later.cpus.clone(), later.single_cpus.clone());
        (self.is_balanced, self.withheld) = (later.is_balanced, later.withheld.clone());
        for (own, later) in self.processes.iter_mut().zip(&later.processes) {
            own.cpus = later.cpus.clone();
        }
    }

    pub fn is_of_same_threads(&self, other: &Self) -> bool {
        self.thread == other.thread
            && self.children == other.children
            && self.cgroup == other.cgroup
            && self.processes.iter().map(|it| it.id).eq(other.processes.iter().map(|it| it.id))
    }
}
