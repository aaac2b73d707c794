//! Finds the CPUs that the kernel command line or a cpuset partition reserves for special work.

use std::collections::BTreeMap;

use super::locality::{CGROUP_V1, CGROUP_V2, nearest_cpuset};
use crate::ids::CpuSet;
use crate::sysfs::{CPU_DIR, SysFs};

const CGROUP_DIR: &str = "sys/fs/cgroup";
pub const LIBVIRT_SLICE: &str = "machine.slice";
pub const PROXMOX_SLICE: &str = "qemu.slice";

/// Parses a boot option's CPU list, for captures that lack the sysfs file. Flags such as `domain` may precede it.
pub fn in_boot_line(boot_line: &str, option: &str) -> Option<CpuSet> {
    let words = boot_line.split_whitespace().take_while(|&word| word != "--");
    let value = words.filter_map(|word| word.strip_prefix(option)?.strip_prefix('=')).last()?;
    let (flags, list) = value.split_at(value.find(|character: char| character.is_ascii_digit())?);
    if flags.is_empty() || flags.contains("domain") { list.parse().ok() } else { None }
}

/// The CPUs of isolated partitions. Linux 6.8 and later list them. On older kernels, search down from the root, because
/// a partition's parent must be a partition too.
pub fn in_partitions(sysfs: &SysFs) -> CpuSet {
    sysfs.parse(&format!("{CGROUP_DIR}/cpuset.cpus.isolated")).unwrap_or_else(|| isolated_below(sysfs, CGROUP_DIR, 8))
}

/// The CPUs of all partitions. The kernel shows them only by leaving them out of the root's.
pub fn exclusive(sysfs: &SysFs) -> CpuSet {
    let online = sysfs.parse::<CpuSet>(&format!("{CPU_DIR}/online"));
    let of_root = sysfs.parse::<CpuSet>(&format!("{CGROUP_DIR}/{}", CGROUP_V2.1)).filter(|cpus| !cpus.is_empty());
    match online.zip(of_root) {
        Some((online, of_root)) if sees_root(sysfs) => &online - &of_root,
        _ => CpuSet::default(),
    }
}

/// The real root has no type. In a container, the top is the container's own cgroup.
fn sees_root(sysfs: &SysFs) -> bool {
    sysfs.text(&format!("{CGROUP_DIR}/cgroup.type")).is_none()
}

/// The CPUs that a guest in this slice can get. They lack those of every other cgroup's partition, isolated or not.
pub fn of_slice(sysfs: &SysFs, slice: &str) -> Option<CpuSet> {
    if !sees_root(sysfs) {
        return None;
    }
    let mut cpusets = [CGROUP_V2, CGROUP_V1].into_iter().map(|kind| nearest_cpuset(sysfs, kind, &format!("/{slice}")));
    cpusets.find_map(|cpus| cpus.filter(|cpus| !cpus.is_empty()))
}

/// The CPUs of libvirt's and Proxmox's slices, unless they have all.
pub fn of_guest_slices(sysfs: &SysFs, online: &CpuSet) -> BTreeMap<String, CpuSet> {
    let limited =
        |slice: &str| Some((slice.to_owned(), of_slice(sysfs, slice).filter(|cpus| !online.is_subset(cpus))?));
    [LIBVIRT_SLICE, PROXMOX_SLICE].into_iter().filter_map(limited).collect()
}

fn isolated_below(sysfs: &SysFs, folder: &str, levels: usize) -> CpuSet {
    let mut cpus = CpuSet::default();
    for child in sysfs.list(folder).iter().map(|name| format!("{folder}/{name}")) {
        let kind = sysfs.text(&format!("{child}/cpuset.cpus.partition"));
        if kind.as_deref() == Some("isolated") {
            cpus = &cpus | &sysfs.parse(&format!("{child}/cpuset.cpus.effective")).unwrap_or_default();
        }
        if levels > 1 && matches!(kind.as_deref(), Some("isolated" | "root")) {
            cpus = &cpus | &isolated_below(sysfs, &child, levels - 1);
        }
    }
    cpus
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::cpus;

    #[test]
    fn the_boot_line_isolates_only_with_the_domain_flag_or_none() {
        let lines = ["ro isolcpus=2-3,8", "isolcpus=nohz,domain,4-7", "isolcpus=managed_irq,4-7", "ro -- isolcpus=1"];
        assert_eq!(
            lines.map(|line| in_boot_line(line, "isolcpus")),
            [Some(cpus("2-3,8")), Some(cpus("4-7")), None, None]
        );
    }

    #[test]
    fn what_the_root_lacks_is_exclusive_but_not_in_a_container() {
        let files = [
            (format!("{CPU_DIR}/online"), "0-15"),
            (format!("{CGROUP_DIR}/cpuset.cpus.effective"), "0-11"),
            (format!("{CGROUP_DIR}/cgroup.type"), "domain"),
        ];
        assert_eq!(exclusive(&SysFs::of(files[..2].to_vec())), cpus("12-15"));
        assert_eq!(exclusive(&SysFs::of(files)), cpus(""));
    }

    #[test]
    fn without_the_kernels_list_the_valid_partitions_are_searched() {
        let files = [
            ("a/cpuset.cpus.partition", "root"),
            ("a/cpuset.cpus.effective", "4-5"),
            ("a/b/cpuset.cpus.partition", "isolated"),
            ("a/b/cpuset.cpus.effective", "6-7"),
            ("c/cpuset.cpus.partition", "isolated invalid (Cpu list in cpuset.cpus not exclusive)"),
            ("c/cpuset.cpus.effective", "0-3"),
        ];
        assert_eq!(
            in_partitions(&SysFs::of(files.map(|(path, text)| (format!("{CGROUP_DIR}/{path}"), text)))),
            cpus("6-7")
        );
    }
}
