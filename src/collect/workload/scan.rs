//! Builds the workloads of each sample. A cgroup is read only if it has run, and otherwise every 8 to 24 s.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use foldhash::{HashMap, HashMapExt};

use super::cgroup_files::CgroupFiles;
use super::grouping::{self, ProcessGroup};
use super::membership::CgroupMembership;
use super::names::NameLookup;
use super::process_facts::{ProcessFactsCache, next_refresh_ns};
use crate::ids::{CpuSet, Pid, ProcessId};
use crate::sample::{CgroupUsage, CommandLines, CpuQuota, Sample, WaitTotal, Workload, WorkloadSet, cgroup_lineage};
use crate::sys::affinity;
use crate::sysfs::SysFs;
use crate::text::Text;

/// The memory of a workload that runs or is in view, and the absence of a quota, are read again after this time.
const ACTIVE_REFRESH_NS: u64 = 1_900_000_000;
/// A workload's weight is read if it has waited this long since the scan before.
const NOTABLE_WAIT_MS: u64 = 10;

pub struct WorkloadScanner {
    sysfs: SysFs,
    files: CgroupFiles,
    facts: ProcessFactsCache,
    names: NameLookup,
    /// Whether a pid in `/proc` means the same process in a system call.
    pids_are_ours: bool,
    /// The number of workloads in the present scan.
    count: usize,
    workloads: HashMap<Text, LastReading<Arc<Workload>>>,
    /// The part of each process's `wait_ms` that is in its workload's total, where that is not 0.
    counted_wait_ms: HashMap<ProcessId, u64>,
    /// For every cgroup that holds a process, or is above one that does.
    quotas: HashMap<Text, LastReading<Option<Arc<CpuQuota>>>>,
}

struct LastReading<T> {
    value: T,
    /// The CPU time of the processes in the cgroup.
    cpu_ms: u64,
    /// Whether its counters had not risen since the reading before.
    is_idle: bool,
    /// When the slowly changing part was read.
    read_ns: u64,
    refresh_ns: u64,
}

impl<T> LastReading<T> {
    fn is_current(&self, cpu_ms: u64, now_ns: u64) -> bool {
        self.is_idle && self.cpu_ms == cpu_ms && now_ns < self.refresh_ns
    }

    fn is_recent(&self, now_ns: u64) -> bool {
        now_ns < self.read_ns + ACTIVE_REFRESH_NS
    }
}

impl WorkloadScanner {
    pub fn new(sysfs: &SysFs, pids_are_ours: bool) -> Self {
        let (files, facts) = (CgroupFiles::new(sysfs.clone()), ProcessFactsCache::new(sysfs.clone()));
        Self {
            sysfs: sysfs.clone(),
            names: NameLookup::new(sysfs.clone(), files.is_v1, pids_are_ours),
            files,
            facts,
            pids_are_ours,
            count: 0,
            workloads: HashMap::new(),
            counted_wait_ms: HashMap::new(),
            quotas: HashMap::new(),
        }
    }

    /// Makes the next scan read every workload, as after a pin.
    pub fn expire(&mut self) {
        self.workloads.values_mut().for_each(|last| (last.read_ns, last.refresh_ns) = (0, 0));
    }

    pub fn commands(&mut self, in_view: &BTreeSet<Pid>, now_ns: u64) -> Arc<CommandLines> {
        self.facts.commands(in_view, now_ns)
    }

    pub fn scan(&mut self, sample: &Sample, in_view: &BTreeSet<Pid>) -> WorkloadSet {
        let now_ns = sample.scanned_ns;
        self.facts.update(&self.sysfs, &self.files, sample);
        let mut groups = grouping::group(sample, &self.facts);
        self.count = groups.len();
        let mut earlier = std::mem::replace(&mut self.workloads, HashMap::with_capacity(self.count));
        self.names.complete(groups.values_mut().map(|group| &mut group.workload), now_ns, self.count);
        let mut named = Vec::with_capacity(groups.len());
        self.files.read_machine_stalls();
        self.counted_wait_ms.retain(|id, _| sample.has(*id));
        for (key, mut group) in groups {
            let is_in_view = group.workload.pids.iter().any(|pid| in_view.contains(pid));
            let last = earlier.remove(&key);
            let so_far = last.as_ref().and_then(|last| last.value.wait);
            group.workload.wait = self.wait_total(&group.workload.pids, so_far, sample);
            let reading = self.read_workload(group, last, is_in_view, now_ns);
            named.push(Arc::clone(&reading.value));
            self.workloads.insert(key, reading);
        }
        WorkloadSet { named, quotas: self.read_quotas(sample) }
    }

    /// None where the kernel does not track waits.
    fn wait_total(&mut self, pids: &[Pid], so_far: Option<WaitTotal>, sample: &Sample) -> Option<WaitTotal> {
        let mut total = so_far;
        for process in pids.iter().filter_map(|&pid| sample.process(pid)) {
            let Some(wait_ms) = process.wait_ms else { continue };
            let total = total.get_or_insert(WaitTotal { since_ns: sample.scanned_ns, ms: 0 });
            if wait_ms > 0 {
                let counted_ms = self.counted_wait_ms.insert(process.id, wait_ms).unwrap_or(0);
                total.ms = total.ms.saturating_add(wait_ms.saturating_sub(counted_ms));
            }
        }
        total
    }

    fn read_workload(
        &self,
        group: ProcessGroup,
        mut last: Option<LastReading<Arc<Workload>>>,
        is_in_view: bool,
        now_ns: u64,
    ) -> LastReading<Arc<Workload>> {
        let ProcessGroup { mut workload, cpu_ms, fills_cgroup, is_accounted } = group;
        let is_unchanged = |last: &mut LastReading<Arc<Workload>>| {
            let Workload { pids, ranks, name, manager, pod, details, wait, .. } = &*last.value;
            last.is_current(cpu_ms, now_ns)
                && (!is_in_view || last.is_recent(now_ns))
                && (pids, ranks, name, wait) == (&workload.pids, &workload.ranks, &workload.name, &workload.wait)
                && (manager, pod, details) == (&workload.manager, &workload.pod, &workload.details)
        };
        if let Some(last) = last.take_if(is_unchanged) {
            return last;
        }
        let pids = if self.pids_are_ours { &workload.pids[..] } else { &[] };
        let masks: BTreeSet<CpuSet> = pids.iter().filter_map(|pid| affinity::get(pid.main_thread()).ok()).collect();
        workload.has_one_mask = masks.len() == 1;
        workload.allowed = (!masks.is_empty()).then(|| CpuSet::union_of(&masks));

        let earlier_usage = last.as_ref().and_then(|last| last.value.usage);
        if fills_cgroup && is_accounted {
            workload.usage = self.files.usage(&workload.key, earlier_usage);
        }
        let totals = |usage: CgroupUsage| CgroupUsage { read_ns: 0, io_bytes: None, ..usage };
        let [before, after] = [earlier_usage, workload.usage].map(|usage| usage.map(totals));
        let is_idle = before == after && last.as_ref().is_some_and(|last| last.cpu_ms == cpu_ms);
        let is_same_cgroup = before.map(|usage| usage.inode) == after.map(|usage| usage.inode);
        if before.zip(after).is_some_and(|(before, after)| after.io_stall_us > before.io_stall_us) {
            workload.io_limit = self.files.io_limit(&workload.key);
        }
        if let Some(last) = last.as_ref().map(|last| &last.value) {
            let waited_ms = workload.wait.zip(last.wait).map_or(0, |(now, before)| now.ms.saturating_sub(before.ms));
            let is_waiting = fills_cgroup && waited_ms >= NOTABLE_WAIT_MS;
            workload.has_low_weight =
                if is_waiting { self.files.has_low_weight(&workload.key) } else { last.has_low_weight };
        }
        let recent = last.filter(|last| last.is_recent(now_ns) && is_same_cgroup && last.value.pids == workload.pids);
        if fills_cgroup {
            workload.memory =
                recent.as_ref().map_or_else(|| self.files.memory(&workload.key), |last| last.value.memory.clone());
        }
        let refresh_ns = next_refresh_ns(now_ns, workload.pids.first().map_or(0, |pid| pid.0.into()), self.count);
        let read_ns = recent.map_or(now_ns, |last| last.read_ns);
        LastReading { value: Arc::new(workload), cpu_ms, is_idle, read_ns, refresh_ns }
    }

    /// A quota may be set on any cgroup above a process: on a container, on its pod, or on a user's slice.
    fn read_quotas(&mut self, sample: &Sample) -> Vec<Arc<CpuQuota>> {
        let mut below: HashMap<&str, (Vec<Pid>, u64)> = HashMap::with_capacity(self.quotas.len());
        let members = sample.processes.iter().filter_map(|it| Some((it, &self.facts.of(it.id)?.membership)));
        // The processes of one cgroup mostly follow each other.
        let members = Vec::from_iter(members);
        for run in members.chunk_by(|(_, a), (_, b)| a.cpu_path == b.cpu_path && a.thread_paths == b.thread_paths) {
            let CgroupMembership { cpu_path, thread_paths, .. } = run[0].1;
            for path in cgroup_lineage(cpu_path).chain(thread_paths.iter().map(|path| &**path)) {
                let (pids, cpu_ms) = below.entry(path).or_default();
                pids.extend(run.iter().map(|(process, _)| process.id.pid));
                *cpu_ms = run.iter().fold(*cpu_ms, |sum, (process, _)| sum.wrapping_add(process.cpu_ms));
            }
        }
        let now_ns = sample.scanned_ns;
        let mut earlier = std::mem::replace(&mut self.quotas, HashMap::with_capacity(below.len()));
        let mut limited = BTreeMap::new();
        for (path, (pids, cpu_ms)) in below {
            let is_valid = |last: &LastReading<Option<Arc<CpuQuota>>>| match &last.value {
                None => last.is_recent(now_ns) || last.is_current(cpu_ms, now_ns),
                Some(quota) => last.is_current(cpu_ms, now_ns) && quota.pids == pids,
            };
            let (known_path, last) = earlier.remove_entry(path).unzip();
            let path = known_path.unwrap_or_else(|| path.into());
            let reading = match last {
                Some(last) if is_valid(&last) => last,
                last => {
                    let refresh_ns = next_refresh_ns(now_ns, pids[0].0.into(), self.count);
                    let value = self.files.quota(&path).map(|quota| Arc::new(CpuQuota { pids, ..quota }));
                    let is_idle = value.is_none() || last.is_some_and(|last| last.value == value);
                    LastReading { value, cpu_ms, is_idle, read_ns: now_ns, refresh_ns }
                }
            };
            limited.extend(reading.value.clone().map(|quota| (path.clone(), quota)));
            self.quotas.insert(path, reading);
        }
        limited.into_values().collect()
    }
}
