//! Which unit, container, pod, job or guest a cgroup belongs to. Each manager names its cgroups in its own way.

use serde::{Deserialize, Serialize};

/// What kind of thing a workload is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum WorkloadKind {
    Unit,
    Container,
    Pod,
    /// A Slurm job.
    Job,
    /// The ranks of one MPI launcher.
    Mpi,
    Guest,
    /// A process that belongs to nothing larger.
    Process,
    /// All kernel threads.
    Kernel,
    /// A cgroup that no known manager has made.
    #[default]
    #[serde(other)]
    Cgroup,
}

impl WorkloadKind {
    /// Its name in JSON, and the prefix of its targets.
    pub fn keyword(self) -> &'static str {
        match self {
            Self::Unit => "unit",
            Self::Container => "container",
            Self::Pod => "pod",
            Self::Job => "job",
            Self::Mpi => "mpi",
            Self::Guest => "guest",
            Self::Process => "process",
            Self::Kernel => "kernel",
            Self::Cgroup => "cgroup",
        }
    }

    /// `pod checkout`. The name of a unit or a process needs no prefix.
    pub fn label(self, name: &str) -> String {
        match self {
            Self::Unit | Self::Process => name.to_owned(),
            _ => format!("{} {name}", self.keyword()),
        }
    }
}

/// The program that decides a workload's CPUs and limits.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Manager {
    Systemd,
    /// `systemd --user`.
    UserSystemd,
    Docker,
    Podman,
    Containerd,
    Lxc,
    Kubernetes,
    Slurm,
    Libvirt,
    #[default]
    #[serde(other)]
    None,
}

/// The workload that a cgroup is part of.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CgroupOwner<'a> {
    pub manager: Manager,
    /// What its manager calls it: a unit's name, a container's id, a pod's UID or a job's number.
    pub id: String,
    /// The topmost cgroup of the workload.
    pub root: &'a str,
}

/// The processes of these units have nothing to do with each other.
const MIXED_UNITS: [&str; 4] = ["init.scope", "cron.service", "crond.service", "atd.service"];

impl<'a> CgroupOwner<'a> {
    /// None for the root, a slice and a login session, in which each process is a workload of its own.
    pub fn of(path: &'a str) -> Option<Self> {
        // A path with `..` is outside our cgroup namespace.
        if path.split('/').any(|name| name == "..") {
            return None;
        }
        // The outermost counts, because a container may hold units, or a whole cluster.
        if let Some(owner) = cgroup_lineage(path).find_map(Self::at) {
            return Some(owner);
        }
        let Some(root) = cgroup_lineage(path).rfind(|root| root.ends_with(".service") || root.ends_with(".scope"))
        else {
            let is_named = path.len() > 1 && !path.ends_with(".slice");
            return is_named.then(|| Self { manager: Manager::None, id: path.to_owned(), root: path });
        };
        let unit = root.rsplit('/').next()?;
        let is_session = root.starts_with("/user.slice/") && (unit.ends_with(".scope") || unit.starts_with("user@"));
        let manager = if root.contains("/user@") { Manager::UserSystemd } else { Manager::Systemd };
        (!is_session && !MIXED_UNITS.contains(&unit)).then(|| Self { manager, id: unit.to_owned(), root })
    }

    /// The container, pod, job or guest whose topmost cgroup this is.
    fn at(root: &'a str) -> Option<Self> {
        let (parent, name) = root.rsplit_once('/')?;
        let owner = |manager, id: &str| Some(Self { manager, id: id.to_owned(), root });
        if parent.contains("kubepods")
            && let Some(uid) = name.rsplit_once("-pod").map(|(_, uid)| uid).or(name.strip_prefix("pod"))
        {
            return owner(Manager::Kubernetes, &uid.trim_end_matches(".slice").replace('_', "-"));
        }
        if let Some(job) = name.strip_prefix("job_").filter(|job| job.parse::<u64>().is_ok()) {
            return owner(Manager::Slurm, job);
        }
        if let Some(guest) = libvirt_guest(name) {
            return owner(Manager::Libvirt, &guest);
        }
        if let Some(container) = name.strip_prefix("lxc.payload.").or((parent == "/lxc").then_some(name)) {
            return owner(Manager::Lxc, container);
        }
        let (prefix, id) = container_id(name)?;
        match (prefix, parent.rsplit('/').next()?) {
            ("docker-", _) | ("", "docker" | "moby") => owner(Manager::Docker, id),
            ("libpod-", _) => owner(Manager::Podman, id),
            ("" | "nerdctl-" | "cri-containerd-", _) => owner(Manager::Containerd, id),
            _ => None,
        }
    }

    pub fn kind(&self) -> WorkloadKind {
        match self.manager {
            Manager::Systemd | Manager::UserSystemd => WorkloadKind::Unit,
            Manager::Docker | Manager::Podman | Manager::Containerd | Manager::Lxc => WorkloadKind::Container,
            Manager::Kubernetes => WorkloadKind::Pod,
            Manager::Slurm => WorkloadKind::Job,
            Manager::Libvirt => WorkloadKind::Guest,
            Manager::None => WorkloadKind::Cgroup,
        }
    }

    /// Its name where no file has a better one. A container's id is shortened as Docker does it.
    pub fn default_name(&self) -> &str {
        match self.manager {
            Manager::Docker | Manager::Podman | Manager::Containerd => &self.id[..SHORT_ID],
            _ => &self.id,
        }
    }
}

const SHORT_ID: usize = 12;

/// The prefix and the hexadecimal id in a cgroup's name such as `docker-ID.scope`.
pub fn container_id(name: &str) -> Option<(&str, &str)> {
    let name = name.strip_suffix(".scope").unwrap_or(name);
    let (prefix, id) = name.split_at(name.rfind('-').map_or(0, |dash| dash + 1));
    (id.len() >= SHORT_ID && id.bytes().all(|digit| digit.is_ascii_hexdigit())).then_some((prefix, id))
}

/// From `machine-qemu\x2d3\x2dweb.scope` or, without systemd, `qemu-3-web.libvirt-qemu`.
fn libvirt_guest(name: &str) -> Option<String> {
    let scope = name.strip_prefix("machine-").and_then(|rest| rest.strip_suffix(".scope"));
    let machine = scope.or(name.strip_suffix(".libvirt-qemu"))?.replace(r"\x2d", "-");
    Some(machine.strip_prefix("qemu-")?.split_once('-')?.1.to_owned())
}

/// A cgroup's ancestors from the top down, and then itself. The root is left out.
pub fn cgroup_lineage(path: &str) -> impl DoubleEndedIterator<Item = &str> {
    let ancestors = path.match_indices('/').map(|(end, _)| &path[..end]);
    ancestors.chain([path]).filter(|path| path.len() > 1)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    #[test]
    fn each_manager_is_recognised_by_its_paths() {
        use Manager::*;
        const ID: &str = "3f4e8a1b2c9d77aa";
        // A bar marks the end of the workload's topmost cgroup.
        for (path, manager, id) in [
            (
                "/system.slice/system-postgresql.slice/postgresql@15-main.service|",
                Systemd,
                "postgresql@15-main.service",
            ),
            ("/system.slice/udev.service|/workers", Systemd, "udev.service"),
            ("/user.slice/user-1000.slice/user@1000.service/app.slice/db.service|", UserSystemd, "db.service"),
            ("/system.slice/docker-3f4e8a1b2c9d77aa.scope|/system.slice/db.service", Docker, ID),
            ("/docker/3f4e8a1b2c9d77aa|", Docker, ID),
            ("/machine.slice/libpod-3f4e8a1b2c9d77aa.scope|/container", Podman, ID),
            ("/machine.slice/libpod-conmon-3f4e8a1b2c9d77aa.scope|", Systemd, "libpod-conmon-3f4e8a1b2c9d77aa.scope"),
            ("/default/3f4e8a1b2c9d77aa|", Containerd, ID),
            ("/lxc.payload.web|/init.scope", Lxc, "web"),
            ("/lxc/101|/ns/system.slice/db.service", Lxc, "101"),
            (
                "/kubepods.slice/kubepods-burstable.slice/kubepods-burstable-pod1a_2b.slice|/c.scope",
                Kubernetes,
                "1a-2b",
            ),
            ("/kubepods/burstable/pod1a-2b|/3f4e8a1b2c9d77aa", Kubernetes, "1a-2b"),
            ("/system.slice/slurmstepd.scope/job_4711|/step_0/user/task_1", Slurm, "4711"),
            ("/slurm/uid_1000/job_4711|/step_0", Slurm, "4711"),
            (r"/machine.slice/machine-qemu\x2d3\x2dweb\x2d1.scope|/libvirt/emulator", Libvirt, "web-1"),
            ("/machine/qemu-3-web.libvirt-qemu|/vcpu2", Libvirt, "web"),
            ("/batch/job_night|", None, "/batch/job_night"),
        ] {
            let (root, whole) = (path.split('|').next().unwrap(), path.replace('|', ""));
            assert_eq!(CgroupOwner::of(&whole), Some(CgroupOwner { manager, id: id.to_owned(), root }));
        }
    }

    #[test]
    fn sessions_and_slices_are_not_workloads() {
        for path in [
            "/",
            "/init.scope",
            "/user.slice",
            "/system.slice/cron.service",
            "/user.slice/user-1000.slice/session-3.scope",
            "/user.slice/user-1000.slice/user@1000.service/app.slice/vte-spawn-1.scope",
            "/../db.service",
        ] {
            assert_eq!(CgroupOwner::of(path), None, "{path}");
        }
    }

    proptest! {
        #![proptest_config(seeded())]
        #[test]
        fn any_path_is_within_its_owners_root(
            path in "(/(kubepods|pod|job_|lxc|docker|-|é|0123456789ab|\\.scope|\\.slice|machine-qemu-){0,3}){0,4}",
        ) {
            if let Some(owner) = CgroupOwner::of(&path) {
                prop_assert!(cgroup_lineage(&path).any(|ancestor| ancestor == owner.root));
                prop_assert!(owner.id.starts_with(owner.default_name()));
            }
        }
    }
}
