//! The cgroups of a process, from `/proc/PID/cgroup`. Under cgroup v1 it has one for each controller.

use super::cgroup_files::CgroupFiles;
use crate::collect::process::CgroupList;
use crate::ids::Pid;
use crate::managers::is_slurm_step_daemon;
use crate::sample::{CgroupOwner, Manager, Workload, WorkloadKind};
use crate::sysfs::SysFs;
use crate::text::Text;

#[derive(Default)]
pub struct CgroupMembership {
    /// The workload that it is part of, with its identity alone.
    pub owner: Option<Workload>,
    /// Its cgroup, if that lies below the one of its unit.
    pub part: Option<Text>,
    /// Under v1, the unit in which systemd sees a process of a job or a container.
    pub other_unit: Option<Text>,
    /// The cgroup in which its CPU time is counted and limited.
    pub cpu_path: Text,
    /// The cgroups beside that one in which libvirt keeps a guest's vCPUs and I/O threads. Each may have a quota.
    pub thread_paths: Vec<Text>,
}

fn read(sysfs: &SysFs, pid: Pid) -> CgroupList {
    CgroupList::parse(&sysfs.bytes(&format!("proc/{pid}/cgroup")).unwrap_or_default())
}

/// Its cgroup in each hierarchy.
pub fn cgroup_paths(sysfs: &SysFs, pid: Pid) -> Vec<String> {
    read(sysfs, pid).0.into_iter().map(|group| group.pathname).collect()
}

impl CgroupMembership {
    pub fn of(sysfs: &SysFs, files: &CgroupFiles, pid: Pid) -> Self {
        let groups = read(sysfs, pid);
        let systemd = groups.in_v1("name=systemd");
        let in_v2 = groups.in_v2();
        let cpu = groups.in_v1("cpu");
        // A memory cgroup alone names a workload only on a host without systemd.
        let memory = if systemd.is_none() { groups.in_v1("memory") } else { None };
        let paths = [systemd, in_v2, cpu, groups.in_v1("cpuset"), memory].into_iter().flatten();
        let owners = Vec::from_iter(paths.filter_map(|path| Some((CgroupOwner::of(path)?, path))));
        let is_generic = |owner: &CgroupOwner<'_>| matches!(owner.kind(), WorkloadKind::Unit | WorkloadKind::Cgroup);
        let mut membership = Self { cpu_path: cpu.or(in_v2).map(Text::from).unwrap_or_default(), ..Self::default() };
        // Under v1, systemd may see only slurmd.service or docker.service where the controllers see the job or container.
        let Some((owner, path)) = owners.iter().min_by_key(|(owner, _)| is_generic(owner)) else { return membership };
        if owner.manager == Manager::Slurm && is_slurm_step_daemon(path) {
            return membership;
        }
        if let Some(parent) =
            membership.cpu_path.strip_suffix("/emulator").filter(|_| owner.manager == Manager::Libvirt)
        {
            let mut names = files.entries(parent);
            names.retain(|name| name.starts_with("vcpu") || name.starts_with("iothread"));
            membership.thread_paths = names.iter().map(|name| format!("{parent}/{name}").into()).collect();
        }
        membership.owner = Some(Workload::from(owner));
        if !is_generic(owner) {
            let unit = owners.iter().find(|(other, _)| other.kind() == WorkloadKind::Unit);
            membership.other_unit = unit.map(|(unit, _)| unit.root.into());
        } else if owner.root != *path && !path.ends_with("/.control") {
            // systemd runs a unit's reload and stop commands in `.control`.
            membership.part = Some((*path).into());
        }
        membership
    }
}
