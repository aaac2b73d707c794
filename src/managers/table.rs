//! The table of managers.

use serde::{Deserialize, Serialize};

use super::advice::{Advice, PinChange, QuotaChange};
use super::cgroup::{CgroupName, short_id};
use super::files::ManagerFiles;
use super::kind::WorkloadKind;
use super::managed::Managed;
use super::{batch, docker, guests, kubernetes, lxc, podman, systemd};

pub struct ManagerRow {
    pub kind: WorkloadKind,
    /// The id of the workload whose topmost cgroup this is.
    pub recognise: fn(&CgroupName<'_>) -> Option<String>,
    /// From its id, where no file has a better name.
    pub default_name: fn(&str) -> &str,
    /// Whether a target has the name. Otherwise it has the id, since names may repeat.
    pub has_unique_names: bool,
    /// Fills in the name and the details from the manager's files. Returns whether those know the workload.
    pub look_up: fn(&ManagerFiles<'_>, &mut Managed) -> bool,
    /// Whether the manager chooses the cpuset of the topmost cgroup, so that no command can leave it.
    pub is_allocated: bool,
    /// When a pin is lost.
    pub resets: &'static str,
    pub pin: fn(&Managed, &PinChange) -> Advice,
    /// None if the manager has not set the quota of that cgroup.
    pub raise_quota: fn(&Managed, &QuotaChange<'_>) -> Option<Advice>,
    /// Whether it raises the quotas of the cgroups above that one too.
    pub raises_outer_quotas: bool,
}

const CONTAINER: ManagerRow = ManagerRow {
    kind: WorkloadKind::Container,
    recognise: |_| None,
    default_name: |id| id,
    has_unique_names: true,
    look_up: |_, _| false,
    is_allocated: false,
    resets: "the container loses this on restart",
    pin: |_, _| Advice::edit(String::new()),
    raise_quota: |_, _| None,
    raises_outer_quotas: false,
};
const UNIT: ManagerRow = ManagerRow {
    kind: WorkloadKind::Unit,
    has_unique_names: false,
    resets: "systemd resets this on restart",
    ..CONTAINER
};
const JOB: ManagerRow = ManagerRow {
    kind: WorkloadKind::Job,
    has_unique_names: false,
    is_allocated: true,
    resets: "this ends with the job",
    ..CONTAINER
};

/// What the manual says of a manager, beside the commands that its row gives.
#[cfg(test)]
pub struct ManualEntry {
    pub title: &'static str,
    pub cgroup: &'static str,
    pub names: &'static str,
    /// The program that the lab runs the commands against.
    pub tested_with: &'static str,
}

macro_rules! managers {
    ($($manager:ident $keyword:literal, $title:literal, $cgroup:literal, $names:literal, $tested:literal,
        { $($field:ident: $value:expr,)* ..$base:ident })*) => {
        /// The program that decides a workload's CPUs and limits.
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
        pub enum Manager {
            $(#[serde(rename = $keyword)] $manager,)*
            #[default]
            #[serde(rename = "none", other)]
            None,
        }

        impl Manager {
            /// Where several recognise a cgroup, the first counts, unless the files of a later one know it.
            pub const ALL: &[Self] = &[$(Self::$manager),*];

            pub fn row(self) -> Option<&'static ManagerRow> {
                match self {
                    $(Self::$manager => Some(&const { ManagerRow { $($field: $value,)* ..$base } }),)*
                    Self::None => None,
                }
            }

            /// Its name in JSON and in recordings.
            pub fn keyword(self) -> Option<&'static str> {
                match self {
                    $(Self::$manager => Some($keyword),)*
                    Self::None => None,
                }
            }

            #[cfg(test)]
            pub(super) const MANUAL: &[ManualEntry] =
                &[$(ManualEntry { title: $title, cgroup: $cgroup, names: $names, tested_with: $tested }),*];
        }
    };
}

// After its keyword, a row has the manual's title, example of a cgroup, source of names, and the tested program.
managers! {
    Systemd "systemd", "systemd", "/system.slice/web.service", "The cgroup", "systemd 252", {
        recognise: systemd::system_unit,
        look_up: systemd::look_up_unit,
        pin: systemd::pin_unit,
        raise_quota: systemd::raise_unit,
        ..UNIT
    }
    UserSystemd "user_systemd", "A user's systemd", "/user.slice/user-1000.slice/user@1000.service/app.slice/web.service",
        "The cgroup", "systemd 252", {
        recognise: systemd::user_unit,
        look_up: systemd::look_up_user_unit,
        pin: systemd::pin_user_unit,
        raise_quota: systemd::raise_user_unit,
        ..UNIT
    }
    Nspawn "nspawn", "systemd-nspawn", "/machine.slice/systemd-nspawn@web.service", "The cgroup", "systemd 252", {
        recognise: systemd::nspawn_container,
        look_up: systemd::look_up_unit,
        pin: systemd::pin_nspawn,
        raise_quota: systemd::raise_nspawn,
        ..CONTAINER
    }
    Containerd "containerd", "containerd", "/system.slice/nerdctl-ID.scope", "`/run/containerd`", "", {
        recognise: docker::containerd_container,
        default_name: short_id,
        look_up: docker::look_up_containerd,
        pin: docker::pin_containerd,
        raise_quota: docker::raise_containerd,
        ..CONTAINER
    }
    Docker "docker", "Docker", "/system.slice/docker-ID.scope", "Its `data-root`", "Docker 20.10", {
        recognise: docker::docker_container,
        default_name: short_id,
        look_up: docker::look_up_docker,
        pin: docker::pin_docker,
        raise_quota: docker::raise_docker,
        ..CONTAINER
    }
    Podman "podman", "Podman", "/machine.slice/libpod-ID.scope", "The store of `storage.conf`", "Podman 4.3", {
        recognise: podman::container,
        default_name: short_id,
        look_up: podman::look_up,
        pin: podman::pin,
        raise_quota: podman::raise,
        raises_outer_quotas: true,
        ..CONTAINER
    }
    Kubernetes "kubernetes", "Pods of containerd or CRI-O", "/kubepods/burstable/podUID", "`/var/log/pods`",
        "kubectl: kube-apiserver 1.34. crictl: no", {
        kind: WorkloadKind::Pod,
        recognise: kubernetes::pod,
        look_up: kubernetes::look_up,
        resets: "the pod loses this on restart",
        pin: kubernetes::pin,
        raise_quota: kubernetes::raise,
        raises_outer_quotas: true,
        ..JOB
    }
    Slurm "slurm", "Slurm", "/system.slice/slurmstepd.scope/job_4711", "The cgroup, or `SLURM_JOB_ID`", "Slurm 22.05", {
        recognise: batch::slurm_job,
        resets: "Slurm resets this for each step",
        pin: batch::pin_slurm,
        ..JOB
    }
    Pbs "pbs", "OpenPBS", "/pbs_jobs.service/jobid/4711.head", "The cgroup", "", {
        recognise: batch::pbs_job,
        default_name: batch::pbs_name,
        pin: batch::pin_pbs,
        raise_quota: batch::raise_pbs,
        ..JOB
    }
    Nomad "nomad", "Nomad", "/nomad.slice/share.slice/UID.web.scope", "The cgroup", "", {
        recognise: batch::nomad_task,
        default_name: batch::nomad_name,
        pin: batch::pin_nomad,
        raise_quota: batch::raise_nomad,
        ..JOB
    }
    ProxmoxContainer "proxmox_container", "Proxmox container", "/lxc/101", "The cgroup", "", {
        recognise: lxc::proxmox_container,
        pin: lxc::pin_proxmox,
        raise_quota: lxc::raise_proxmox,
        ..CONTAINER
    }
    Lxc "lxc", "LXC", "/lxc.payload.web", "The title of its monitor process", "LXC 5.0", {
        recognise: lxc::container,
        look_up: lxc::look_up,
        pin: lxc::pin,
        raise_quota: lxc::raise,
        ..CONTAINER
    }
    Incus "incus", "Incus", "/lxc.payload.web", "The title of its monitor process", "", {
        recognise: lxc::container,
        look_up: lxc::look_up_incus,
        pin: lxc::pin_incus,
        raise_quota: lxc::raise_incus,
        ..CONTAINER
    }
    Lxd "lxd", "LXD", "/lxc.payload.web", "The title of its monitor process", "", {
        recognise: lxc::container,
        look_up: lxc::look_up_lxd,
        pin: lxc::pin_lxd,
        raise_quota: lxc::raise_lxd,
        ..CONTAINER
    }
    Libvirt "libvirt", "libvirt", r"/machine.slice/machine-qemu\x2d3\x2dweb.scope", "QEMU's arguments", "libvirt 9.0", {
        kind: WorkloadKind::Guest,
        recognise: guests::libvirt_guest,
        look_up: guests::look_up_libvirt,
        resets: "libvirt resets this on restart",
        pin: guests::pin_libvirt,
        raise_quota: guests::raise_libvirt,
        ..CONTAINER
    }
    ProxmoxGuest "proxmox_guest", "Proxmox guest", "/qemu.slice/104.scope", "QEMU's arguments", "", {
        kind: WorkloadKind::Guest,
        recognise: guests::proxmox_guest,
        has_unique_names: false,
        resets: "Proxmox resets this on restart",
        pin: guests::pin_proxmox,
        raise_quota: guests::raise_proxmox,
        ..CONTAINER
    }
}

impl Manager {
    /// The managers that recognise a cgroup, each with its id for the workload.
    pub fn recognising<'a>(
        cgroup: &'a CgroupName<'_>,
    ) -> impl Iterator<Item = (Self, &'static ManagerRow, String)> + 'a {
        Self::ALL.iter().filter_map(|&manager| {
            let row = manager.row()?;
            Some((manager, row, (row.recognise)(cgroup)?))
        })
    }
}
