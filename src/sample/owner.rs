//! Which unit, container, pod, job or guest a cgroup belongs to.

use crate::managers::{CgroupName, Manager, WorkloadKind, cgroup_lineage, is_unit_name};

/// The workload that a cgroup is part of.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CgroupOwner<'a> {
    pub manager: Manager,
    /// What its manager calls it: a unit's name, a container's id, a pod's UID or a job's number.
    pub id: String,
    /// The topmost cgroup of the workload.
    pub root: &'a str,
}

impl<'a> CgroupOwner<'a> {
    /// None for the root, a slice and a login session, in which each process is a workload of its own.
    pub fn of(path: &'a str) -> Option<Self> {
        // A path with `..` is outside our cgroup namespace.
        if path.split('/').any(|name| name == "..") {
            return None;
        }
        // The outermost counts, because a container may hold units, or a whole cluster. A unit may hold the others.
        let mut unit = None;
        for root in cgroup_lineage(path) {
            for (manager, row, id) in Manager::recognising(&CgroupName::on_path(root, path)) {
                let owner = Some(Self { manager, id, root });
                if row.kind != WorkloadKind::Unit {
                    return owner;
                }
                unit = unit.or(owner);
            }
        }
        unit.or_else(|| {
            let is_session = is_unit_name(cgroup_lineage(path).find(|cgroup| !cgroup.ends_with(".slice"))?);
            (!is_session).then(|| Self { manager: Manager::None, id: path.to_owned(), root: path })
        })
    }

    pub fn kind(&self) -> WorkloadKind {
        self.manager.row().map_or(WorkloadKind::Cgroup, |row| row.kind)
    }

    /// Its name where no file has a better one.
    pub fn default_name(&self) -> &str {
        self.manager.row().map_or(&self.id, |row| (row.default_name)(&self.id))
    }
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
            ("/lxc/web|", Lxc, "web"),
            ("/lxc/101|/ns/system.slice/db.service", ProxmoxContainer, "101"),
            ("/qemu.slice/104.scope|", ProxmoxGuest, "104"),
            ("/system.slice/web.service/libpod-payload-3f4e8a1b2c9d77aa|", Podman, ID),
            ("/machine.slice/systemd-nspawn@box.service|/payload/system.slice/db.service", Nspawn, "box"),
            (r"/machine.slice/machine-my\x2dbox.scope|/payload", Nspawn, "my-box"),
            ("/system.slice/box.service|/payload/system.slice/db.service", Systemd, "box.service"),
            (
                "/system.slice/containerd.service/kubepods-burstable-pod1a_2b.slice:cri-containerd:3f4e8a1b2c9d77aa|",
                Kubernetes,
                "1a-2b",
            ),
            ("/system.slice/slurmstepd.scope/sEKNKTV3WPV500|", Slurm, "sEKNKTV3WPV500"),
            ("/system.slice/n1_slurmstepd.scope/other|/step_batch/user/task_0", Slurm, "other"),
            ("/system.slice/slurmstepd.scope|/system", Systemd, "slurmstepd.scope"),
            ("/pbs_jobs.service/jobid/4711[2].head|", Pbs, "4711[2].head"),
            (
                "/nomad.slice/share.slice/11111111-2222-4333-8444-555555555555.api.scope|",
                Nomad,
                "11111111-2222-4333-8444-555555555555.api",
            ),
            ("/batch/db.service|", None, "/batch/db.service"),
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
            path in "(/(kubepods|pod|job_|lxc|docker|-|é|0123456789ab|\\.scope|\\.slice|machine-qemu-|:|user@1|\\.service|nomad|jobid){0,3}){0,4}",
        ) {
            if let Some(owner) = CgroupOwner::of(&path) {
                prop_assert!(cgroup_lineage(&path).any(|ancestor| ancestor == owner.root));
                prop_assert!(owner.id.contains(owner.default_name()));
            }
        }
    }
}
