//! A process's cgroup, and the cpuset that confines it, under cgroup v1 or v2.

use procfs::{FromBufRead, ProcessCGroup, ProcessCGroups};

use crate::ids::CpuSet;
use crate::sample::{Cgroup, CpusetLimit, cgroup_lineage};
use crate::sysfs::{SysFs, cgroup_name};
use crate::topology::locality::{CGROUP_V1, CGROUP_V2, CgroupHierarchy, nearest_cpuset};

/// The content of `/proc/PID/cgroup`: a process's cgroup in each hierarchy.
pub struct CgroupList(pub Vec<ProcessCGroup>);

impl CgroupList {
    pub fn parse(content: &[u8]) -> Self {
        let lines = content.split(|&byte| byte == b'\n').filter(|line| !line.is_empty());
        let text = Vec::from_iter(lines.map(cgroup_name::escape)).join("\n");
        Self(ProcessCGroups::from_buf_read(text.as_bytes()).map(|groups| groups.0).unwrap_or_default())
    }

    pub fn in_v1(&self, controller: &str) -> Option<&str> {
        Some(&self.0.iter().find(|group| group.controllers.iter().any(|name| name == controller))?.pathname)
    }

    pub fn in_v2(&self) -> Option<&str> {
        Some(&self.0.iter().find(|group| group.hierarchy == 0)?.pathname)
    }
}

/// Parses the content of `/proc/PID/cgroup` and looks up the cpuset that applies.
pub fn describe(memberships: &[u8], sysfs: &SysFs) -> Option<Cgroup> {
    let groups = CgroupList::parse(memberships);
    let path = groups.in_v1("name=systemd").or(groups.in_v2()).unwrap_or(&groups.0.first()?.pathname);
    let holder = groups.in_v1("cpuset").map(|path| (path, CGROUP_V1)).or(groups.in_v2().map(|path| (path, CGROUP_V2)));
    let cpus = holder.and_then(|(path, hierarchy)| nearest_cpuset(sysfs, hierarchy, path));
    let limits = holder.zip(cpus.as_ref()).map(|((path, hierarchy), cpus)| limits(sysfs, hierarchy, path, cpus));
    Some(Cgroup { path: path.into(), cpus, limits: limits.unwrap_or_default() })
}

fn limits(sysfs: &SysFs, hierarchy: CgroupHierarchy, path: &str, effective: &CpuSet) -> Vec<CpusetLimit> {
    if path == "/" || nearest_cpuset(sysfs, hierarchy, "").as_ref() == Some(effective) {
        return Vec::new();
    }

    let limit = |path: &str| {
        let cpus: CpuSet = sysfs.parse(&format!("{}{path}/cpuset.cpus", hierarchy.0))?;
        (!cpus.is_empty()).then(|| CpusetLimit { path: path.into(), is_v1: hierarchy == CGROUP_V1, cpus })
    };
    cgroup_lineage(path).filter_map(limit).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::cpus;

    #[test]
    fn the_limits_are_the_ancestors_that_set_cpus() {
        let sysfs = SysFs::of([
            ("sys/fs/cgroup/cpuset.cpus.effective", "0-15"),
            ("sys/fs/cgroup/db.slice/cpuset.cpus", "4-7"),
            ("sys/fs/cgroup/db.slice/pg.service/cpuset.cpus", ""),
            ("sys/fs/cgroup/db.slice/pg.service/cpuset.cpus.effective", "4-7"),
        ]);
        let limit = CpusetLimit { path: "/db.slice".into(), is_v1: false, cpus: cpus("4-7") };
        assert_eq!(describe(b"0::/db.slice/pg.service\n", &sysfs).unwrap().limits, [limit]);
    }

    #[test]
    fn the_cpuset_comes_from_the_nearest_ancestor_in_v1_and_v2() {
        let sysfs = SysFs::of([
            ("sys/fs/cgroup/cpuset.cpus.effective", "0-15"),
            ("sys/fs/cgroup/db.slice/cpuset.cpus.effective", "4-7"),
            ("sys/fs/cgroup/cpuset/batch/cpuset.effective_cpus", "8-9"),
        ]);
        let cgroup = |path: &str, list: Option<&str>| {
            Some(Cgroup { path: path.into(), cpus: list.map(cpus), limits: Vec::new() })
        };
        assert_eq!(describe(b"0::/db.slice/pg.service\n", &sysfs), cgroup("/db.slice/pg.service", Some("4-7")));
        assert_eq!(
            describe(b"5:cpuset:/batch\n1:name=systemd:/a.scope\n0::/\n", &sysfs),
            cgroup("/a.scope", Some("8-9"))
        );
        assert_eq!(describe(b"0::/../other\n", &sysfs), cgroup("/../other", None));
    }
}
