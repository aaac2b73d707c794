//! The cgroups of a process, from `/proc/PID/cgroup`. Under cgroup v1 it has one for each controller.

use procfs::{FromBufRead, ProcessCGroup, ProcessCGroups};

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

fn read(sysfs: &SysFs, pid: Pid) -> Vec<ProcessCGroup> {
    let text = sysfs.text(&format!("proc/{pid}/cgroup")).unwrap_or_default();
    ProcessCGroups::from_buf_read(text.as_bytes()).map(|groups| groups.0).unwrap_or_default()
}

/// Its cgroup in each hierarchy.
pub fn cgroup_paths(sysfs: &SysFs, pid: Pid) -> Vec<String> {
    read(sysfs, pid).into_iter().map(|group| group.pathname).collect()
}

impl CgroupMembership {
    pub fn of(sysfs: &SysFs, pid: Pid) -> Self {
        let groups = read(sysfs, pid);
        let in_v1 =
            |controller: &str| groups.iter().find(|group| group.controllers.iter().any(|name| name == controller));
        let in_v2 = groups.iter().find(|group| group.hierarchy == 0);
        // A memory cgroup alone names a workload only on a host without systemd.
        let hierarchies = [in_v1("name=systemd"), in_v2, in_v1("cpu"), in_v1("cpuset")];
        let hierarchies = hierarchies.into_iter().chain([in_v1("name=systemd").map_or(in_v1("memory"), |_| None)]);
        let owners = hierarchies.flatten().filter_map(|group| CgroupOwner::of(&group.pathname));
        // Under v1, systemd may see only slurmd.service or docker.service where the controllers see the job or container.
        let owner = owners.min_by_key(|owner| matches!(owner.kind(), WorkloadKind::Unit | WorkloadKind::Cgroup));
        Self {
            owner: owner.as_ref().map(Workload::from),
            cpu_path: in_v1("cpu").or(in_v2).map(|group| Text::from(&group.pathname)).unwrap_or_default(),
        }
    }
}
