//! The names of containers and pods, from the files that their managers keep. No daemon is asked.

use std::cell::LazyCell;
use std::collections::HashMap;

use serde_json::Value;

use crate::sample::{Manager, Workload};
use crate::sysfs::SysFs;
use crate::text::Text;

const PODMAN_LISTS: [&str; 2] = ["containers.json", "volatile-containers.json"];
const CONTAINERD_TASKS: &str = "run/containerd/io.containerd.runtime.v2.task";

/// Names the workloads that have a name in some file. Each list of names is read at most once.
pub fn look_up<'a>(sysfs: &SysFs, workloads: impl Iterator<Item = &'a mut Workload>) {
    let json = |path: String| serde_json::from_slice::<Value>(&sysfs.bytes(&path)?).ok();
    let podman = LazyCell::new(|| {
        let lists = PODMAN_LISTS.map(|name| json(format!("var/lib/containers/storage/overlay-containers/{name}")));
        let containers = lists.iter().flatten().filter_map(Value::as_array).flatten();
        let named = containers.filter_map(|it| Some((it["id"].as_str()?.into(), it["names"][0].as_str()?.into())));
        named.collect::<HashMap<Text, Text>>()
    });
    // kubelet names a pod's log folder NAMESPACE_POD_UID, and a container's log POD_NAMESPACE_CONTAINER-ID.log.
    let pods = LazyCell::new(|| sysfs.list("var/log/pods"));
    let pod_containers = LazyCell::new(|| {
        let named = |file: &String| {
            let (name, id) = file.strip_suffix(".log")?.rsplit('_').next()?.rsplit_once('-')?;
            Some((id.into(), name.into()))
        };
        sysfs.list("var/log/containers").iter().filter_map(named).collect::<HashMap<Text, Text>>()
    });
    for workload in workloads {
        let id = &workload.id;
        let name = match (workload.manager, &mut workload.pod) {
            (Manager::Docker, _) => json(format!("var/lib/docker/containers/{id}/config.v2.json"))
                .and_then(|config| Some(config["Name"].as_str()?.trim_start_matches('/').into())),
            (Manager::Podman, _) => podman.get(id).cloned(),
            (Manager::Containerd, _) => sysfs.list(CONTAINERD_TASKS).iter().find_map(|namespace| {
                let config = json(format!("{CONTAINERD_TASKS}/{namespace}/{id}/config.json"))?;
                Some(config["annotations"]["nerdctl/name"].as_str()?.into())
            }),
            (_, Some(pod)) => {
                pod.containers.iter_mut().for_each(|(id, name)| *name = pod_containers.get(id).cloned());
                let found =
                    pods.iter().find_map(|folder| folder.strip_suffix(&**id)?.strip_suffix('_')?.split_once('_'));
                pod.namespace = found.map(|(namespace, _)| namespace.into());
                found.map(|(_, name)| name.into())
            }
            _ => None,
        };
        if let Some(name) = name.filter(|name: &Text| !name.is_empty()) {
            workload.name = name;
        }
    }
}
