//! Reads a cgroup's CPU time, stalls, CPU quota and memory by node, under cgroup v2 or v1.

use std::collections::BTreeMap;

use crate::collect::process::mode_times;
use crate::ids::NodeId;
use crate::sample::{CgroupMemory, CgroupUsage, CpuQuota, ModeTimes, Refaults};
use crate::sys::clock::now_ns;
use crate::sysfs::SysFs;
use crate::text::Text;

const MOUNT: &str = "sys/fs/cgroup";

pub struct CgroupFiles {
    sysfs: SysFs,
    pub(super) is_v1: bool,
    memory_stalls: MachineStalls,
    io_stalls: MachineStalls,
}

/// One kind of stall on the whole machine. While its total stands still, so does that of every cgroup.
#[derive(Default)]
struct MachineStalls {
    total_us: Option<u64>,
    changed_ns: u64,
}

impl MachineStalls {
    fn update(&mut self, pressure: Option<String>) {
        let total_us = pressure.and_then(|text| some_total_us(&text));
        if std::mem::replace(&mut self.total_us, total_us) != total_us {
            self.changed_ns = now_ns();
        }
    }
}

fn some_total_us(pressure: &str) -> Option<u64> {
    pressure.lines().find(|line| line.starts_with("some "))?.rsplit_once("total=")?.1.parse().ok()
}

/// The bytes read and written in `io.stat`. A volume counts again on the disk below it, so the busiest device is taken.
fn io_bytes(io_stat: &str) -> u64 {
    let bytes = |field: &str| field.strip_prefix("rbytes=").or(field.strip_prefix("wbytes="))?.parse::<u64>().ok();
    io_stat.lines().map(|line| line.split(' ').filter_map(bytes).fold(0, u64::saturating_add)).max().unwrap_or(0)
}

/// The sum of those that the kernel has.
fn sum_of_known(values: impl IntoIterator<Item = Option<u64>>) -> Option<u64> {
    values.into_iter().flatten().reduce(u64::saturating_add)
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
        let is_v1 = sysfs.text(&format!("{MOUNT}/cgroup.controllers")).is_none();
        Self { sysfs, is_v1, memory_stalls: MachineStalls::default(), io_stalls: MachineStalls::default() }
    }

    /// Call it before each round of [`Self::usage`].
    pub fn read_machine_stalls(&mut self) {
        self.memory_stalls.update(self.sysfs.text("proc/pressure/memory"));
        self.io_stalls.update(self.sysfs.text("proc/pressure/io"));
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
        let (cpu_us, modes) = self.cpu_time(path)?;
        let read_ns = now_ns();
        let earlier = earlier.filter(|earlier| earlier.inode == inode);
        let wait_us = match earlier {
            Some(earlier) if earlier.cpu_us == cpu_us => earlier.wait_us,
            _ => self.stall_us(path, "cpu.pressure"),
        };
        let memory_stall_us = match earlier {
            Some(earlier) if earlier.read_ns > self.memory_stalls.changed_ns => earlier.memory_stall_us,
            _ => self.stall_us(path, "memory.pressure"),
        };
        let (io_stall_us, io_bytes) = match earlier {
            Some(earlier) if earlier.read_ns > self.io_stalls.changed_ns => (earlier.io_stall_us, None),
            _ => (self.stall_us(path, "io.pressure"), self.text("unified", path, "io.stat").map(|it| io_bytes(&it))),
        };
        Some(CgroupUsage { inode, read_ns, cpu_us, wait_us, modes, memory_stall_us, io_stall_us, io_bytes })
    }

    /// In microseconds, and by mode.
    fn cpu_time(&self, path: &str) -> Option<(u64, Option<ModeTimes>)> {
        if self.is_v1 {
            let cpu_ns: u64 = self.text("cpuacct", path, "cpuacct.usage")?.parse().ok()?;
            let stat = self.text("cpuacct", path, "cpuacct.stat").unwrap_or_default();
            let ticks = value(&stat, "user").zip(value(&stat, "system"));
            return Some((cpu_ns / 1000, ticks.map(|(user, system)| mode_times(user, system))));
        }
        let stat = self.text("", path, "cpu.stat")?;
        let micros = value(&stat, "user_usec").zip(value(&stat, "system_usec"));
        let modes = micros.map(|(user, system)| ModeTimes { user_ms: user / 1000, system_ms: system / 1000 });
        Some((value(&stat, "usage_usec")?, modes))
    }

    /// Beside the v1 controllers, systemd mounts a v2 hierarchy that has the pressure files.
    fn stall_us(&self, path: &str, name: &str) -> Option<u64> {
        some_total_us(&self.text("unified", path, name)?)
    }

    /// `8:0 rbps=1048576`, without the limits that are not set.
    pub fn io_limit(&self, path: &str) -> Option<Text> {
        let limits = self.text("unified", path, "io.max")?;
        let set = limits.lines().next()?.split(' ').filter(|field| !field.ends_with("=max"));
        Some(Vec::from_iter(set).join(" ").into())
    }

    /// An idle cgroup, as `CPUWeight=idle` makes, has the weight 0 or 1.
    pub fn has_low_weight(&self, path: &str) -> bool {
        let (name, default) = if self.is_v1 { ("cpu.shares", 1024) } else { ("cpu.weight", 100) };
        self.text("cpu", path, name).and_then(|text| text.parse::<u32>().ok()).is_some_and(|weight| weight < default)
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
        let inode = self.sysfs.inode(&self.folder("cpu", path))?;
        let stat = self.text("cpu", path, "cpu.stat")?;
        Some(CpuQuota {
            path: path.into(),
            is_v1: self.is_v1,
            inode,
            quota_us,
            period_us,
            periods: value(&stat, "nr_periods")?,
            throttled_periods: value(&stat, "nr_throttled")?,
            throttled_us: value(&stat, "throttled_usec").or_else(|| Some(value(&stat, "throttled_time")? / 1000)),
            pids: Vec::new(),
        })
    }

    /// None without the memory controller, and under v2 before Linux 5.10.
    pub fn memory(&self, path: &str) -> Option<CgroupMemory> {
        let numa_stat = self.text("memory", path, "memory.numa_stat")?;
        let refaults = |pages| Refaults { read_ns: now_ns(), pages };
        if self.is_v1 {
            // v1 counts shared memory as anonymous. What a node has beyond all private memory must be shared.
            let stat = self.text("memory", path, "memory.stat")?;
            let own = by_node(&numa_stat, "hierarchical_anon=", procfs::page_size())?;
            let (private_bytes, shared_bytes) = (value(&stat, "total_rss")?, value(&stat, "total_shmem")?);
            let shared = own.iter().map(|(&node, bytes)| (node, bytes.saturating_sub(private_bytes).min(shared_bytes)));
            let counts =
                ["total_workingset_refault_anon", "total_workingset_refault_file"].map(|key| value(&stat, key));
            return Some(CgroupMemory {
                shared: shared.filter(|&(_, bytes)| bytes > 0).collect(),
                own,
                shared_bytes,
                thp_bytes: value(&stat, "total_rss_huge"),
                refaults: sum_of_known(counts).map(refaults),
            });
        }
        let (mut own, shared) = (by_node(&numa_stat, "anon ", 1)?, by_node(&numa_stat, "shmem ", 1)?);
        for (&node, &bytes) in &shared {
            let sum = own.entry(node).or_default();
            *sum = sum.saturating_add(bytes);
        }
        let of_all_nodes = |key| Some(by_node(&numa_stat, key, 1)?.into_values().fold(0, u64::saturating_add));
        Some(CgroupMemory {
            own,
            shared_bytes: shared.values().copied().fold(0, u64::saturating_add),
            shared,
            thp_bytes: sum_of_known(["anon_thp ", "shmem_thp "].map(of_all_nodes)),
            refaults: sum_of_known(["workingset_refault_anon ", "workingset_refault_file "].map(of_all_nodes))
                .map(refaults),
        })
    }
}
