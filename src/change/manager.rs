//! The managers that may override a pin or set a quota, and the command that asks each for a lasting change.

use crate::ids::CpuSet;
use crate::sample::{Cgroup, CpuQuota, Manager, Workload};
use crate::text::{Text, shell_loop, shell_word};

/// A pin, as a manager's command needs it.
#[derive(Default)]
pub struct LastingPin {
    pub cpus: CpuSet,
    /// The numbers of the guest's vCPUs that are pinned.
    pub vcpus: Vec<u32>,
    /// In rank order, if each rank gets its own CPUs.
    pub rank_masks: Vec<CpuSet>,
}

/// The CPUs that a workload's manager can give it, or None if no cpuset limits that. A job cannot leave its allocation,
/// and a container cannot leave its pod's cpuset.
pub fn outer_cpuset(workload: &Workload, cgroup: &Cgroup) -> Option<CpuSet> {
    let root = workload.cgroup.as_deref()?;
    let is_fixed = matches!(workload.manager, Manager::Slurm | Manager::Kubernetes);
    let is_outer =
        |path: &str| root.strip_prefix(path).is_some_and(|rest| rest.starts_with('/') || (rest.is_empty() && is_fixed));
    cgroup
        .limits
        .iter()
        .filter(|limit| is_outer(&limit.path))
        .map(|limit| limit.cpus.clone())
        .reduce(|all, cpus| &all & &cpus)
}

/// The manager's own command for a pin, limited to the CPUs that it can give. None if there is no such command.
pub fn pin_command(workload: &Workload, cgroup: Option<&Cgroup>, pin: &LastingPin) -> Option<String> {
    let outer = cgroup.and_then(|cgroup| outer_cpuset(workload, cgroup));
    let within = |cpus: &CpuSet| Some(outer.as_ref().unwrap_or(cpus) & cpus).filter(|cpus| !cpus.is_empty());
    let (cpus, name) = (within(&pin.cpus)?, shell_word(&workload.name));
    Some(match workload.manager {
        Manager::Systemd => format!("systemctl set-property {name} AllowedCPUs={cpus}"),
        Manager::UserSystemd => format!("systemctl --user set-property {name} AllowedCPUs={cpus}"),
        Manager::Docker | Manager::Podman | Manager::Containerd => {
            format!("{} update --cpuset-cpus {cpus} {name}", client(workload))
        }
        Manager::Lxc => format!("lxc-cgroup -n {name} cpuset.cpus {cpus}"),
        Manager::Kubernetes => {
            // Only the containers that do the pod's work have names. crictl refuses the one that holds its namespaces.
            let containers = &workload.pod.as_ref()?.containers;
            let has_names = containers.values().any(Option::is_some);
            let ids = containers.iter().filter(|(_, name)| name.is_some() == has_names).map(|(id, _)| shell_word(id));
            format!("crictl update --cpuset-cpus {cpus} {}", ids.reduce(|all, id| all + " " + &id)?)
        }
        Manager::Slurm => {
            let masks =
                if pin.rank_masks.is_empty() { vec![cpus] } else { pin.rank_masks.iter().filter_map(within).collect() };
            format!(
                "srun --cpu-bind=mask_cpu:{}",
                Vec::from_iter(masks.iter().map(|mask| format!("0x{}", mask.to_mask()))).join(",")
            )
        }
        Manager::Libvirt if pin.vcpus.is_empty() => format!("virsh emulatorpin {name} {cpus} --live --config"),
        Manager::Libvirt => {
            let vcpus = Vec::from_iter(pin.vcpus.iter().map(u32::to_string));
            shell_loop("vcpu", &vcpus, |vcpu| format!("virsh vcpupin {name} {vcpu} {cpus} --live --config"))
        }
        Manager::None => return None,
    })
}

fn client(workload: &Workload) -> &'static str {
    match workload.manager {
        Manager::Docker => "docker",
        Manager::Podman => "podman",
        _ => "nerdctl",
    }
}

/// Says that the manager will undo a pin, and how to keep it.
pub fn warning(workload: &Workload, cgroup: Option<&Cgroup>, pin: &LastingPin) -> Option<String> {
    const STATIC_POLICY: &str = "a Guaranteed pod with whole CPUs, under cpuManagerPolicy: static";
    let command = pin_command(workload, cgroup, pin);
    let resets = match (workload.manager, &command) {
        (Manager::None, _) => return None,
        (Manager::Kubernetes, None) => {
            return Some(format!("kubelet may reset this. To keep it, use: {STATIC_POLICY}"));
        }
        (Manager::Kubernetes, Some(command)) => {
            return Some(format!(
                "kubelet may reset this, except in {STATIC_POLICY}. To set its cpuset until then, run: {command}"
            ));
        }
        (Manager::Systemd | Manager::UserSystemd, _) => "systemd resets this on restart",
        (Manager::Slurm, _) => "Slurm resets this for each step",
        (Manager::Libvirt, _) => "libvirt resets this on restart",
        (Manager::Docker | Manager::Podman | Manager::Containerd | Manager::Lxc, _) => {
            "the container loses this on restart"
        }
    };
    Some(match command {
        Some(command) => format!("{resets}. To keep it, run: {command}"),
        None => format!("{resets}, and its manager can give it only CPU {}", outer_cpuset(workload, cgroup?)?),
    })
}

/// The manager's own command that raises a quota to a number of CPUs. None for systemd, and if it is not known.
pub fn quota_command(workload: &Workload, quota: &CpuQuota, cpus: u64) -> Option<String> {
    let name = shell_word(&workload.name);
    // A slice above the workload belongs to systemd.
    quota.path.strip_prefix(workload.cgroup.as_deref()?)?;
    match workload.manager {
        Manager::Docker | Manager::Podman | Manager::Containerd if Some(&quota.path) == workload.cgroup.as_ref() => {
            Some(format!("{} update --cpus {cpus} {name}", client(workload)))
        }
        Manager::Libvirt => {
            let kind = match quota.path.rsplit('/').next()? {
                "emulator" => "emulator",
                last if last.starts_with("vcpu") => "vcpu",
                _ => "global",
            };
            Some(format!("virsh schedinfo {name} --set {kind}_quota=-1 --live --config"))
        }
        Manager::Kubernetes => {
            let pod = workload.pod.as_ref()?;
            let mut named = pod.containers.iter().filter_map(|(id, name)| Some((id, name.as_ref()?)));
            let is_of_pod = Some(&quota.path) == workload.cgroup.as_ref();
            let (_, container): (_, &Text) = named.find(|(id, _)| is_of_pod || quota.path.contains(&***id))?;
            let limits = serde_json::json!({"limits": {"cpu": cpus.to_string()}});
            let patch = serde_json::json!({"spec": {"containers": [{"name": container, "resources": limits}]}});
            let (namespace, patch) = (shell_word(pod.namespace.as_ref()?), shell_word(&patch.to_string()));
            Some(format!("kubectl -n {namespace} patch pod {name} --subresource resize --patch {patch}"))
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sample::{CgroupOwner, CpusetLimit, PodNames};
    use crate::testing::cpus;

    fn workload(path: &str) -> Workload {
        Workload::from(&CgroupOwner::of(path).unwrap())
    }

    #[test]
    fn each_manager_gets_its_own_lasting_form() {
        let pin = LastingPin { cpus: cpus("4-7"), vcpus: vec![2], ..LastingPin::default() };
        for (path, lasting) in [
            (
                "/system.slice/postgresql@15-main.service",
                Some("systemctl set-property postgresql@15-main.service AllowedCPUs=4-7"),
            ),
            ("/system.slice/a;b'.service", Some(r"systemctl set-property 'a;b'\''.service' AllowedCPUs=4-7")),
            (
                r"/machine.slice/machine-qemu\x2d3\x2dweb\x2d1.scope/libvirt/emulator",
                Some("virsh vcpupin web-1 2 4-7 --live --config"),
            ),
            ("/machine/qemu-3-web.libvirt-qemu/vcpu2", Some("virsh vcpupin web 2 4-7 --live --config")),
            ("/kubepods/pod1a/0f3", Some("a Guaranteed pod with whole CPUs, under cpuManagerPolicy: static")),
            ("/system.slice/slurmstepd.scope/job_4711/step_0", Some("srun --cpu-bind=mask_cpu:0xf0")),
            ("/system.slice/docker-3f4e8a1b2c9d77aa.scope", Some("docker update --cpuset-cpus 4-7 3f4e8a1b2c9d")),
            ("/lxc.payload.web", Some("lxc-cgroup -n web cpuset.cpus 4-7")),
            ("/batch", None),
        ] {
            let warning = warning(&workload(path), None, &pin);
            assert_eq!(
                warning.as_deref().and_then(|text| text.split_once(": ")).map(|(_, command)| command),
                lasting,
                "{path}"
            );
        }
    }

    #[test]
    fn a_command_stays_inside_the_allocation_or_the_parents_cpuset() {
        let command = |path: &str, limited: &str, list| {
            let limits = vec![CpusetLimit { path: limited.into(), is_v1: false, cpus: cpus("0-5") }];
            let cgroup = Cgroup { path: path.into(), cpus: Some(cpus("0-5")), limits };
            pin_command(&workload(path), Some(&cgroup), &LastingPin { cpus: cpus(list), ..LastingPin::default() })
        };
        let (job, container) = ("/slurm/job_7/step_0", "/docker/3f4e8a1b2c9d77aa");
        assert_eq!(command(job, "/slurm/job_7", "4-7").unwrap(), "srun --cpu-bind=mask_cpu:0x30");
        assert_eq!(command(job, "/slurm/job_7", "8-9"), None);
        assert_eq!(command(container, "/docker", "4-7").unwrap(), "docker update --cpuset-cpus 4-5 3f4e8a1b2c9d");
        assert_eq!(command(container, container, "8-9").unwrap(), "docker update --cpuset-cpus 8-9 3f4e8a1b2c9d");
    }

    #[test]
    fn a_pod_is_resized_by_the_name_of_its_throttled_container() {
        let containers = [("aa".into(), None), ("bb".into(), Some("app".into()))].into();
        let pod = Some(PodNames { namespace: Some("shop".into()), containers });
        let pod = Workload { name: "checkout".into(), pod, ..workload("/kubepods/pod1") };
        let quota = CpuQuota { path: "/kubepods/pod1/bb".into(), ..CpuQuota::default() };
        assert_eq!(
            quota_command(&pod, &quota, 2).unwrap(),
            r#"kubectl -n shop patch pod checkout --subresource resize --patch '{"spec":{"containers":[{"name":"app","resources":{"limits":{"cpu":"2"}}}]}}'"#
        );
        let pin = LastingPin { cpus: cpus("4"), ..LastingPin::default() };
        assert_eq!(pin_command(&pod, None, &pin).unwrap(), "crictl update --cpuset-cpus 4 bb");
    }
}
