//! The CPUs and the memory that a benchmark may take from this host.

use std::collections::BTreeMap;

use procfs::{FromBufRead, ProcessCGroups};

use super::error::BenchError;
use crate::ids::{CpuSet, NodeId, NodeSet};
use crate::sample::{Sample, cgroup_lineage};
use crate::sysfs::SysFs;
use crate::topology::Topology;

#[derive(Clone, Debug, Default)]
pub struct BenchResources {
    pub cpus: CpuSet,
    /// The free bytes of each node that its cpuset allows. A kernel without NUMA has only node 0.
    pub free_bytes: BTreeMap<NodeId, u64>,
    /// What its cgroup may still allocate.
    pub cgroup_bytes: Option<u64>,
    /// Sentences on what was left out.
    pub notes: Vec<String>,
}

impl BenchResources {
    /// `allowed` is the caller's own mask.
    pub fn find(wanted: &CpuSet, allowed: &CpuSet, sample: &Sample, sysfs: &SysFs) -> Result<Self, BenchError> {
        let topology = &sample.topology;
        let (mut cpus, mut notes) = usable_cpus(wanted, allowed, topology)?;
        // A thread that is throttled in the middle of a pass would hold up all others.
        if let Some(quota) = cgroup_cpus(sysfs).filter(|&quota| quota < topology.without_smt(&cpus).len()) {
            cpus = topology.ccxs_in_turn(&cpus).into_iter().take(quota.max(1)).collect();
            notes.push(format!("Only CPU {cpus} was used, to stay within this cgroup's CPU quota."));
        }
        let field =
            |file, name| Some(sysfs.text(file)?.lines().find_map(|line| line.strip_prefix(name))?.trim().to_owned());
        let nodes = field("proc/self/status", "Mems_allowed_list:").and_then(|list| list.parse::<NodeSet>().ok());
        let usable = sample
            .memory
            .iter()
            .filter(|it| it.total_bytes > 0 && nodes.as_ref().is_none_or(|all| all.contains(it.node)));
        let mut free_bytes = BTreeMap::from_iter(usable.map(|memory| (memory.node, memory.free_bytes.unwrap_or(0))));
        let with_memory: NodeSet = topology.nodes().iter().filter(|node| node.has_memory).map(|node| node.id).collect();
        if let Some(forbidden) = nodes.map(|nodes| &with_memory - &nodes).filter(|nodes| !nodes.is_empty()) {
            notes.push(format!("The memory of node {forbidden} is outside this process's cpuset, and was left out."));
        }
        if free_bytes.is_empty() {
            let kib = field("proc/meminfo", "MemFree:").and_then(|free| free.strip_suffix(" kB")?.parse::<u64>().ok());
            free_bytes.insert(NodeId(0), kib.unwrap_or(0).saturating_mul(1024));
        }
        Ok(Self { cpus, free_bytes, cgroup_bytes: cgroup_room(sysfs), notes })
    }
}

/// Reserved CPUs are used only by a caller that has no others, and so was put there on purpose.
pub(super) fn usable_cpus(
    wanted: &CpuSet,
    allowed: &CpuSet,
    topology: &Topology,
) -> Result<(CpuSet, Vec<String>), BenchError> {
    let reserved =
        if allowed.intersects(&topology.unreserved()) { wanted & &topology.reserved() } else { CpuSet::default() };
    let reasons =
        [(&(wanted - allowed) - &reserved, "outside this process's affinity or cpuset"), (reserved, "reserved")];
    let usable = wanted - &CpuSet::union_of(reasons.iter().map(|(cpus, _)| cpus));
    let clauses =
        reasons.iter().filter(|(cpus, _)| !cpus.is_empty()).map(|(cpus, reason)| format!("CPU {cpus} is {reason}"));
    if usable.is_empty() {
        let clauses = Vec::from_iter(clauses).join(", and ");
        return Err(BenchError::NoCpus(format!("{clauses}; choose others, or start bench on them with epyctop run")));
    }
    Ok((usable, clauses.map(|clause| format!("{clause}, and was left out.")).collect()))
}

/// The folders of this process's cgroup and its ancestors for one controller, and whether they are of cgroup v1.
fn own_cgroups(sysfs: &SysFs, controller: &str) -> Option<(Vec<String>, bool)> {
    let groups = ProcessCGroups::from_buf_read(sysfs.text("proc/self/cgroup")?.as_bytes()).ok()?.0;
    let in_v1 = groups.iter().find(|group| group.controllers.iter().any(|name| name == controller));
    let own = in_v1.or(groups.iter().find(|group| group.hierarchy == 0))?;
    let mount = in_v1.map_or_else(|| "sys/fs/cgroup".to_owned(), |_| format!("sys/fs/cgroup/{controller}"));
    // A container sees its own cgroup at the top of the mount.
    Some((cgroup_lineage(&own.pathname).chain([""]).map(|path| format!("{mount}{path}")).collect(), in_v1.is_some()))
}

/// The least room below any memory limit. Cold file cache counts as room.
pub(super) fn cgroup_room(sysfs: &SysFs) -> Option<u64> {
    let (folders, is_v1) = own_cgroups(sysfs, "memory")?;
    let (limits, usage, cache): (&[&str], _, _) = if is_v1 {
        (&["limit_in_bytes"], "usage_in_bytes", "total_inactive_file ")
    } else {
        (&["max", "high"], "current", "inactive_file ")
    };
    let room = |folder: &String| {
        let file = |name: &str| format!("{folder}/memory.{name}");
        let limit = limits.iter().filter_map(|name| sysfs.parse::<u64>(&file(name))).min()?;
        let stat = sysfs.text(&file("stat")).unwrap_or_default();
        let cached = stat.lines().find_map(|line| line.strip_prefix(cache)?.parse().ok()).unwrap_or(0);
        Some(limit.saturating_sub(sysfs.parse::<u64>(&file(usage)).unwrap_or(0).saturating_sub(cached)))
    };
    folders.iter().filter_map(room).min()
}

/// How many whole CPUs the tightest quota allows.
pub(super) fn cgroup_cpus(sysfs: &SysFs) -> Option<usize> {
    let (folders, is_v1) = own_cgroups(sysfs, "cpu")?;
    let quota = |folder: &String| {
        let read = |name| sysfs.text(&format!("{folder}/cpu.{name}"));
        let pair = if is_v1 { format!("{} {}", read("cfs_quota_us")?, read("cfs_period_us")?) } else { read("max")? };
        let (quota, period) = pair.split_once(' ')?;
        quota.parse::<usize>().ok()?.checked_div(period.parse().ok()?)
    };
    folders.iter().filter_map(quota).min()
}
