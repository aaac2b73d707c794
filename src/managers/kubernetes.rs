//! Kubernetes pods, under containerd or CRI-O.

use serde_json::json;

use super::advice::{Advice, Lasting, PinChange, QuotaChange};
use super::cgroup::{CgroupName, container_id, last_name};
use super::files::ManagerFiles;
use super::managed::Managed;
use crate::text::shell_word;

pub fn pod(&CgroupName { parent, name, .. }: &CgroupName<'_>) -> Option<String> {
    let slice = name.split(':').next()?;
    if !parent.contains("kubepods") && !slice.contains("kubepods-") {
        return None;
    }
    let uid = slice.rsplit_once("-pod").map(|(_, uid)| uid).or(slice.strip_prefix("pod"))?;
    Some(uid.trim_end_matches(".slice").replace('_', "-"))
}

/// Where kubelet uses systemd's cgroup driver and the runtime does not, a pod has no cgroup of its own. Each container
/// is then `POD.slice:RUNTIME:ID`, and this is the path up to the first colon of that name.
pub fn shared_pod_prefix(root: &str) -> Option<&str> {
    let name = last_name(root);
    Some(&root[..root.len() - name.len() + name.find(':')?])
}

/// The id of the container that a process of a pod is in.
pub fn container_of_pod<'a>(pod_key: &str, path: &'a str) -> Option<&'a str> {
    let name = path.strip_prefix(pod_key)?.trim_start_matches('/').split('/').next()?;
    container_id(name).filter(|(prefix, _)| !prefix.contains("conmon")).map(|(_, id)| id)
}

/// kubelet names a pod's log folder NAMESPACE_POD_UID, and a container's log POD_NAMESPACE_CONTAINER-ID.log.
pub fn look_up(files: &ManagerFiles<'_>, workload: &mut Managed) -> bool {
    let policy = files.shared_json("var/lib/kubelet/cpu_manager_state");
    workload.details.assigns_cpus = policy["policyName"].as_str().map(|policy| policy == "static");
    let pod = workload.pod.get_or_insert_default();
    let logs = files.listing("var/log/containers");
    for (id, name) in &mut pod.containers {
        let log = logs.iter().find_map(|file| file.strip_suffix(".log")?.strip_suffix(&**id)?.strip_suffix('-'));
        *name = log.and_then(|log| log.rsplit('_').next()).map(Into::into);
    }
    let folders = files.listing("var/log/pods");
    let found =
        folders.iter().find_map(|folder| folder.strip_suffix(&*workload.id)?.strip_suffix('_')?.split_once('_'));
    pod.namespace = found.map(|(namespace, _)| namespace.into());
    if let Some((_, name)) = found {
        workload.name = name.into();
    }
    found.is_some()
}

pub fn pin(workload: &Managed, pin: &PinChange) -> Advice {
    // Only the containers that do the pod's work have names. crictl refuses the one that holds its namespaces.
    let containers = Vec::from_iter(workload.pod.iter().flat_map(|pod| &pod.containers));
    let has_names = containers.iter().any(|(_, name)| name.is_some());
    let ids = containers.iter().filter(|(_, name)| name.is_some() == has_names).map(|(id, _)| shell_word(id));
    let ids = ids.reduce(|all, id| all + " " + &id);
    Advice {
        now: ids.map(|ids| format!("crictl update {} {ids}", pin.cpuset_flags())),
        lasting: Lasting::Edit(format!(
            "start its program under taskset -c {}, since no field of a pod names CPUs",
            pin.cpus
        )),
        takes_back: match workload.details.assigns_cpus {
            Some(true) => {
                Some("kubelet's policy static resets its cpuset when it assigns CPUs to any pod, or restarts")
            }
            Some(false) => None,
            None => Some("under the policy static, kubelet resets its cpuset when it assigns CPUs to any pod"),
        },
    }
}

pub fn raise(workload: &Managed, quota: &QuotaChange<'_>) -> Option<Advice> {
    let pod = workload.pod.as_ref()?;
    let mut named = pod.containers.iter().filter_map(|(id, name)| Some((id, name.as_ref()?)));
    // The pod's own quota is the sum of those of its containers.
    let (_, container) = named.find(|(id, _)| quota.below.is_empty() || quota.below.contains(&***id))?;
    let cpu = json!({"cpu": quota.cpus.to_string()});
    // A resize may not change the pod's class, and a Guaranteed pod's requests equal its limits.
    let is_guaranteed = !workload.root.contains("burstable") && !workload.root.contains("besteffort");
    let (resources, fields) = if is_guaranteed {
        (json!({"limits": cpu, "requests": cpu}), "limit and request")
    } else {
        (json!({"limits": cpu}), "limit")
    };
    let patch = json!({"spec": {"containers": [{"name": container, "resources": resources}]}});
    let namespace = shell_word(pod.namespace.as_ref()?);
    let patch = shell_word(&patch.to_string());
    Some(Advice::until_restart(
        format!("kubectl -n {namespace} patch pod {} --subresource resize --patch {patch}", workload.word()),
        format!("set the CPU {fields} of {container} to {} in the pod's template", quota.cpus),
    ))
}
