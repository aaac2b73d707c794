//! A process's cgroup, and the cpuset that confines it, under cgroup v1 or v2.

use procfs::{FromBufRead, ProcessCGroups};

use crate::sample::Cgroup;
use crate::source::Source;
use crate::topology::locality::{CGROUP_V1, CGROUP_V2, nearest_cpuset};

/// From the content of `/proc/PID/cgroup`.
pub fn describe(memberships: &str, source: &Source) -> Option<Cgroup> {
    let groups = ProcessCGroups::from_buf_read(memberships.as_bytes()).ok()?.0;
    let in_v1 = |controller: &str| groups.iter().find(|group| group.controllers.iter().any(|name| name == controller));
    let in_v2 = groups.iter().find(|group| group.hierarchy == 0);
    let cpus = match in_v1("cpuset") {
        Some(group) => nearest_cpuset(source, CGROUP_V1, &group.pathname),
        None => in_v2.and_then(|group| nearest_cpuset(source, CGROUP_V2, &group.pathname)),
    };
    Some(Cgroup { path: (&in_v1("name=systemd").or(in_v2).or(groups.first())?.pathname).into(), cpus })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::cpus;

    #[test]
    fn the_cpuset_is_the_nearest_ancestors_in_either_version() {
        let source = Source::of([
            ("sys/fs/cgroup/cpuset.cpus.effective", "0-15"),
            ("sys/fs/cgroup/db.slice/cpuset.cpus.effective", "4-7"),
            ("sys/fs/cgroup/cpuset/batch/cpuset.effective_cpus", "8-9"),
        ]);
        let cgroup = |path: &str, list: Option<&str>| Some(Cgroup { path: path.into(), cpus: list.map(cpus) });
        assert_eq!(describe("0::/db.slice/pg.service\n", &source), cgroup("/db.slice/pg.service", Some("4-7")));
        assert_eq!(
            describe("5:cpuset:/batch\n1:name=systemd:/a.scope\n0::/\n", &source),
            cgroup("/a.scope", Some("8-9"))
        );
        assert_eq!(describe("0::/../other\n", &source), cgroup("/../other", None));
    }
}
