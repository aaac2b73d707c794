//! The cgroups of a process, from `/proc/PID/cgroup`. Under cgroup v1 it has one for each controller.

use crate::collect::process::CgroupList;
use crate::ids::Pid;
use crate::sample::{CgroupOwner, Workload, WorkloadKind};
use crate::sysfs::SysFs;
use crate::text::Text;

#[derive(Default)]
pub struct CgroupMembership {
    /// The workload that it is part of, with its identity alone.
    pub owner: Option<Workload>,
    /// The cgroup in which its CPU time is counted and limited.
    pub cpu_path: Text,
}

fn read(sysfs: &SysFs, pid: Pid) -> CgroupList {
    CgroupList::parse(&sysfs.text(&format!("proc/{pid}/cgroup")).unwrap_or_default())
}

/// Its cgroup in each hierarchy.
pub fn cgroup_paths(sysfs: &SysFs, pid: Pid) -> Vec<String> {
    read(sysfs, pid).0.into_iter().map(|group| group.pathname).collect()
}

impl CgroupMembership {
    pub fn of(sysfs: &SysFs, pid: Pid) -> Self {
        let groups = read(sysfs, pid);
        let (systemd, in_v2, cpu) = (groups.in_v1("name=systemd"), groups.in_v2(), groups.in_v1("cpu"));
        // A memory cgroup alone names a workload only on a host without systemd.
        let memory = if systemd.is_none() { groups.in_v1("memory") } else { None };
        let owners =
            [systemd, in_v2, cpu, groups.in_v1("cpuset"), memory].into_iter().flatten().filter_map(CgroupOwner::of);
        // Under v1, systemd may see only slurmd.service or docker.service where the controllers see the job or container.
        let owner = owners.min_by_key(|owner| matches!(owner.kind(), WorkloadKind::Unit | WorkloadKind::Cgroup));
        Self { owner: owner.as_ref().map(Workload::from), cpu_path: cpu.or(in_v2).map(Text::from).unwrap_or_default() }
    }
}
