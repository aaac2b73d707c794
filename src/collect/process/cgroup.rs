//! A process's cgroup, and the cpuset that confines it, under cgroup v1 or v2.

use procfs::{FromBufRead, ProcessCGroups};

use crate::ids::CpuSet;
use crate::sample::{Cgroup, CpusetLimit, cgroup_lineage};
use crate::sysfs::SysFs;
use crate::topology::locality::{CGROUP_V1, CGROUP_V2, CgroupHierarchy, nearest_cpuset};

/// Parses the content of `/proc/PID/cgroup` and looks up the cpuset that applies.
pub fn describe(memberships: &str, sysfs: &SysFs) -> Option<Cgroup> {
    let groups = ProcessCGroups::from_buf_read(memberships.as_bytes()).ok()?.0;
    let in_v1 = |controller: &str| groups.iter().find(|group| group.controllers.iter().any(|name| name == controller));
    let in_v2 = groups.iter().find(|group| group.hierarchy == 0);
    let holder = in_v1("cpuset").map(|group| (group, CGROUP_V1)).or(in_v2.map(|group| (group, CGROUP_V2)));
    let cpus = holder.and_then(|(group, hierarchy)| nearest_cpuset(sysfs, hierarchy, &group.pathname));
    let limits = match holder.zip(cpus.as_ref()) {
        Some(((group, hierarchy), cpus)) => limits(sysfs, hierarchy, &group.pathname, cpus),
        None => Vec::new(),
    };
    Some(Cgroup { path: (&in_v1("name=systemd").or(in_v2).or(groups.first())?.pathname).into(), cpus, limits })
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
        assert_eq!(describe("0::/db.slice/pg.service\n", &sysfs).unwrap().limits, [limit]);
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
        assert_eq!(describe("0::/db.slice/pg.service\n", &sysfs), cgroup("/db.slice/pg.service", Some("4-7")));
        assert_eq!(
            describe("5:cpuset:/batch\n1:name=systemd:/a.scope\n0::/\n", &sysfs),
            cgroup("/a.scope", Some("8-9"))
        );
        assert_eq!(describe("0::/../other\n", &sysfs), cgroup("/../other", None));
    }
}
