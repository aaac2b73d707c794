//! Reads the cpusets of cgroup v2. The root's path is empty.

use super::host::Host;
use crate::ids::CpuSet;
use crate::sysfs::cgroup_name::raw_path;

pub const CPUS: &str = "cpuset.cpus";
pub const EFFECTIVE: &str = "cpuset.cpus.effective";
pub const EXCLUSIVE: &str = "cpuset.cpus.exclusive";
pub const PARTITION: &str = "cpuset.cpus.partition";
pub const SUBTREE_CONTROL: &str = "cgroup.subtree_control";

pub fn read(host: &dyn Host, cgroup: &str, name: &str) -> Option<String> {
    host.files().text(&format!("sys/fs/cgroup{cgroup}/{name}"))
}

pub fn read_cpus(host: &dyn Host, cgroup: &str, name: &str) -> CpuSet {
    read(host, cgroup, name).and_then(|list| list.parse().ok()).unwrap_or_default()
}

pub fn children(host: &dyn Host, cgroup: &str) -> Vec<String> {
    let names = host.files().list(&format!("sys/fs/cgroup{cgroup}"));
    let paths = names.into_iter().map(|name| format!("{cgroup}/{name}"));
    paths.filter(|path| host.root().join(raw_path(&format!("sys/fs/cgroup{path}"))).is_dir()).collect()
}

pub fn siblings(host: &dyn Host, cgroup: &str) -> Vec<String> {
    let mut all = cgroup.rsplit_once('/').map(|(parent, _)| children(host, parent)).unwrap_or_default();
    all.retain(|path| path != cgroup);
    all
}

/// The CPUs of the partitions beside a cgroup. The kernel ends one if the cgroup's cpuset gets any of them.
pub fn of_sibling_partitions(host: &dyn Host, cgroup: &str) -> CpuSet {
    let is_partition = |path: &&String| matches!(read(host, path, PARTITION).as_deref(), Some("root" | "isolated"));
    let cpusets =
        Vec::from_iter(siblings(host, cgroup).iter().filter(is_partition).map(|it| read_cpus(host, it, CPUS)));
    CpuSet::union_of(&cpusets)
}

/// What stands for no limit, since the kernel refuses to empty a cpuset that has tasks.
pub fn widest_cpuset(host: &dyn Host, cgroup: &str) -> Option<CpuSet> {
    Some(&host.cpu_list("online")? - &of_sibling_partitions(host, cgroup))
}
