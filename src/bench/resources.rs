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
        let (cpus, notes) = usable_cpus(wanted, allowed, &sample.topology)?;
        let field =
            |file, name| Some(sysfs.text(file)?.lines().find_map(|line| line.strip_prefix(name))?.trim().to_owned());
        let nodes = field("proc/self/status", "Mems_allowed_list:").and_then(|list| list.parse::<NodeSet>().ok());
        let usable = sample
            .memory
            .iter()
            .filter(|it| it.total_bytes > 0 && nodes.as_ref().is_none_or(|all| all.contains(it.node)));
        let mut free_bytes = BTreeMap::from_iter(usable.map(|memory| (memory.node, memory.free_bytes.unwrap_or(0))));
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

/// The least room below any memory limit of this process's cgroup or its ancestors. Cold file cache counts as room.
pub(super) fn cgroup_room(sysfs: &SysFs) -> Option<u64> {
    let groups = ProcessCGroups::from_buf_read(sysfs.text("proc/self/cgroup")?.as_bytes()).ok()?.0;
    let in_v1 = groups.iter().find(|group| group.controllers.iter().any(|name| name == "memory"));
    let (mount, limits, usage, cache): (_, &[&str], _, _) = match in_v1 {
        Some(_) => ("sys/fs/cgroup/memory", &["limit_in_bytes"], "usage_in_bytes", "total_inactive_file "),
        None => ("sys/fs/cgroup", &["max", "high"], "current", "inactive_file "),
    };
    let room = |path: &str| {
        let file = |name: &str| format!("{mount}{path}/memory.{name}");
        let limit = limits.iter().filter_map(|name| sysfs.parse::<u64>(&file(name))).min()?;
        let stat = sysfs.text(&file("stat")).unwrap_or_default();
        let cached = stat.lines().find_map(|line| line.strip_prefix(cache)?.parse().ok()).unwrap_or(0);
        Some(limit.saturating_sub(sysfs.parse::<u64>(&file(usage)).unwrap_or(0).saturating_sub(cached)))
    };
    // A container sees its own cgroup at the top of the mount.
    let own = in_v1.or(groups.iter().find(|group| group.hierarchy == 0))?;
    cgroup_lineage(&own.pathname).chain([""]).filter_map(room).min()
}
