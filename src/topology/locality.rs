//! Finds the CPUs that are local to a device, or allowed by a cgroup.

use crate::ids::CpuSet;
use crate::sysfs::SysFs;

/// `class/hwloc` holds the devices that hwloc's XML names.
const DEVICE_FOLDERS: [&str; 10] = [
    "class/net",
    "class/block",
    "class/nvme",
    "class/infiniband",
    "class/drm",
    "class/accel",
    "class/hwloc",
    "class/vhost-vdpa",
    "bus/pci/devices",
    "bus/mdev/devices",
];
/// How many parent folders to search. An NVMe partition is five below its PCI function, and a SCSI partition eight.
const MAX_DEVICE_DEPTH: usize = 12;

/// A cgroup hierarchy's mount point, and the name of its file that lists the effective CPUs.
pub type CgroupHierarchy = (&'static str, &'static str);
pub const CGROUP_V2: CgroupHierarchy = ("sys/fs/cgroup", "cpuset.cpus.effective");
pub const CGROUP_V1: CgroupHierarchy = ("sys/fs/cgroup/cpuset", "cpuset.effective_cpus");

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum LocalityError {
    #[error("there is no device '{0}'; give a network interface, a disk or a PCI address")]
    NoDevice(String),
    #[error("'{0}' is not a PCI device, so it has no local CPUs; give the underlying physical device")]
    Virtual(String),
    #[error("there is no cgroup '{0}' with a cpuset; give its path as in /proc/PID/cgroup")]
    NoCgroup(String),
}

/// The names and addresses of the devices in a sample, each with its local CPUs.
pub type DeviceCpus<'a> = Vec<(&'a str, &'a CpuSet)>;

/// Looks among the `known` devices first, and then in the machine's files.
pub fn device_cpus(name: &str, known: &DeviceCpus<'_>, sysfs: Option<&SysFs>) -> Result<CpuSet, LocalityError> {
    let name = ["/dev/dri/", "/dev/"].iter().find_map(|folder| name.strip_prefix(folder)).unwrap_or(name);
    let is_alike =
        |own: &str| [Some(own), own.strip_prefix("0000:")].iter().flatten().any(|own| own.eq_ignore_ascii_case(name));
    match known.iter().find(|(own, _)| *own == name).or_else(|| known.iter().find(|(own, _)| is_alike(own))) {
        Some(&(_, cpus)) => Ok(cpus.clone()),
        None => device_cpus_in_files(sysfs.ok_or_else(|| LocalityError::NoDevice(name.to_owned()))?, name),
    }
}

fn device_cpus_in_files(sysfs: &SysFs, name: &str) -> Result<CpuSet, LocalityError> {
    // With multipath, an NVMe namespace is under a virtual subsystem, and only its controller is under PCI.
    let controller =
        name.strip_prefix("nvme").and_then(|rest| rest.split_once('n')).map(|(number, _)| format!("nvme{number}"));
    let listings = DEVICE_FOLDERS.map(|folder| (folder, sysfs.list(&format!("sys/{folder}"))));
    let mut folders = Vec::new();
    for spelling in [name.to_owned(), format!("0000:{name}")].into_iter().chain(controller) {
        for (folder, entries) in &listings {
            let exact = entries.iter().find(|&entry| *entry == spelling);
            if let Some(entry) = exact.or_else(|| entries.iter().find(|entry| entry.eq_ignore_ascii_case(&spelling))) {
                folders.push(format!("sys/{folder}/{entry}"));
            }
        }
    }
    let above = |folder: &String| {
        let mut ancestors = (0..MAX_DEVICE_DEPTH).map(|up| format!("{folder}{}", "/..".repeat(up)));
        ancestors
            .find_map(|folder| sysfs.list_or_mask(&format!("{folder}/local_cpulist"), &format!("{folder}/local_cpus")))
    };
    let error = if folders.is_empty() { LocalityError::NoDevice } else { LocalityError::Virtual };
    folders.iter().find_map(above).ok_or_else(|| error(name.to_owned()))
}

/// A cgroup's CPUs. `path` is relative to the hierarchy's root, starts with `/sys/fs/cgroup`, or names a system
/// service.
pub fn cgroup_cpus(sysfs: &SysFs, path: &str) -> Result<CpuSet, LocalityError> {
    let relative = path.strip_prefix("/sys/fs/cgroup").unwrap_or(path).trim_matches('/');
    let in_hierarchy = |hierarchy: CgroupHierarchy| {
        let mut spellings = [format!("/{relative}"), format!("/system.slice/{relative}")].into_iter();
        let found = spellings.find(|path| !sysfs.list(&format!("{}{path}", hierarchy.0)).is_empty())?;
        nearest_cpuset(sysfs, hierarchy, &found)
    };
    [CGROUP_V2, CGROUP_V1].into_iter().find_map(in_hierarchy).ok_or_else(|| LocalityError::NoCgroup(path.to_owned()))
}

/// The CPUs that this process may use, such as those of its Slurm job.
pub fn own_cpus(sysfs: &SysFs) -> Option<CpuSet> {
    sysfs.text("proc/self/status")?.lines().find_map(|line| line.strip_prefix("Cpus_allowed_list:"))?.parse().ok()
}

/// The effective CPUs of a cgroup or, if it lacks the cpuset controller, of its nearest ancestor that has it.
pub fn nearest_cpuset(sysfs: &SysFs, (mount, file): CgroupHierarchy, path: &str) -> Option<CpuSet> {
    // A path with `..` is outside our cgroup namespace.
    if path.split('/').any(|name| name == "..") {
        return None;
    }
    let mut ancestors = std::iter::successors(Some(path), |path| Some(path.rsplit_once('/')?.0));
    ancestors.find_map(|path| sysfs.parse(&format!("{mount}{path}/{file}")))
}
