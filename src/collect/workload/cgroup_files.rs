//! Reads a cgroup's CPU time, CPU quota and memory by node, under cgroup v2 or v1.

use std::collections::BTreeMap;

use crate::ids::NodeId;
use crate::sample::{CgroupMemory, CgroupUsage, CpuQuota};
use crate::sys::clock::now_ns;
use crate::sysfs::SysFs;

const MOUNT: &str = "sys/fs/cgroup";

pub struct CgroupFiles {
    sysfs: SysFs,
    pub(super) is_v1: bool,
}

/// The number after `key`, in a file with one pair on each line.
fn value(text: &str, key: &str) -> Option<u64> {
    text.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix(' ')?.parse().ok())
}

/// The fields `N0=1 N1=2` of the line of `memory.numa_stat` that starts with `key`, each multiplied by `unit`.
fn by_node(numa_stat: &str, key: &str, unit: u64) -> Option<BTreeMap<NodeId, u64>> {
    let field = |field: &str| {
        let (node, amount) = field.strip_prefix('N')?.split_once('=')?;
        Some((NodeId(node.parse().ok()?), amount.parse::<u64>().ok()?.checked_mul(unit)?))
    };
    let line = numa_stat.lines().find_map(|line| line.strip_prefix(key))?;
    Some(line.split(' ').filter_map(field).filter(|&(_, bytes)| bytes > 0).collect())
}

impl CgroupFiles {
    pub fn new(sysfs: SysFs) -> Self {
        Self { is_v1: sysfs.text(&format!("{MOUNT}/cgroup.controllers")).is_none(), sysfs }
    }

    /// Under v1, each controller has a hierarchy of its own.
    fn folder(&self, v1_controller: &str, path: &str) -> String {
        if self.is_v1 { format!("{MOUNT}/{v1_controller}{path}") } else { format!("{MOUNT}{path}") }
    }

    fn text(&self, v1_controller: &str, path: &str, name: &str) -> Option<String> {
        self.sysfs.text(&format!("{}/{name}", self.folder(v1_controller, path)))
    }

    /// The files and children of a cgroup in the hierarchy that has the quotas.
    pub(super) fn entries(&self, path: &str) -> Vec<String> {
        self.sysfs.list(&self.folder("cpu", path))
    }

    pub fn usage(&self, path: &str, earlier: Option<CgroupUsage>) -> Option<CgroupUsage> {
        let inode = self.sysfs.inode(&self.folder("cpuacct", path))?;
        let cpu_us = match self.is_v1 {
            true => self.text("cpuacct", path, "cpuacct.usage")?.parse::<u64>().ok()? / 1000,
            false => value(&self.text("", path, "cpu.stat")?, "usage_usec")?,
        };
        let read_ns = now_ns();
        let wait_us = match earlier {
            Some(earlier) if (earlier.inode, earlier.cpu_us) == (inode, cpu_us) => earlier.wait_us,
            _ => self.wait_us(path),
        };
        Some(CgroupUsage { inode, read_ns, cpu_us, wait_us })
    }

    /// Beside the v1 controllers, systemd mounts a v2 hierarchy that has the pressure files.
    fn wait_us(&self, path: &str) -> Option<u64> {
        let pressure = self.text("unified", path, "cpu.pressure")?;
        pressure.lines().find(|line| line.starts_with("some "))?.rsplit_once("total=")?.1.parse().ok()
    }

    /// None for a cgroup without a limit.
    pub fn quota(&self, path: &str) -> Option<CpuQuota> {
        let (quota_us, period_us) = if self.is_v1 {
            let number = |name| self.text("cpu", path, name)?.parse().ok();
            (number("cpu.cfs_quota_us")?, number("cpu.cfs_period_us")?)
        } else {
            let max = self.text("", path, "cpu.max")?;
            let (quota, period) = max.split_once(' ')?;
            (quota.parse().ok()?, period.parse().ok()?)
        };
        let (inode, stat) = (self.sysfs.inode(&self.folder("cpu", path))?, self.text("cpu", path, "cpu.stat")?);
        Some(CpuQuota {
            path: path.into(),
            is_v1: self.is_v1,
            inode,
            quota_us,
            period_us,
            periods: value(&stat, "nr_periods")?,
            throttled_periods: value(&stat, "nr_throttled")?,
            pids: Vec::new(),
        })
    }

    /// None without the memory controller, and under v2 before Linux 5.10.
    pub fn memory(&self, path: &str) -> Option<CgroupMemory> {
        let numa_stat = self.text("memory", path, "memory.numa_stat")?;
        if self.is_v1 {
            // v1 counts shared memory as anonymous. What a node has beyond all private memory must be shared.
            let stat = self.text("memory", path, "memory.stat")?;
            let own = by_node(&numa_stat, "hierarchical_anon=", procfs::page_size())?;
            let (private_bytes, shared_bytes) = (value(&stat, "total_rss")?, value(&stat, "total_shmem")?);
            let shared = own.iter().map(|(&node, bytes)| (node, bytes.saturating_sub(private_bytes).min(shared_bytes)));
            return Some(CgroupMemory { shared: shared.filter(|&(_, bytes)| bytes > 0).collect(), own, shared_bytes });
        }
        let (mut own, shared) = (by_node(&numa_stat, "anon ", 1)?, by_node(&numa_stat, "shmem ", 1)?);
        for (&node, &bytes) in &shared {
            let sum = own.entry(node).or_default();
            *sum = sum.saturating_add(bytes);
        }
        Some(CgroupMemory { own, shared_bytes: shared.values().copied().fold(0, u64::saturating_add), shared })
    }
}
