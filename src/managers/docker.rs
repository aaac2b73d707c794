//! Docker, and containerd with its client nerdctl.

use super::advice::{Advice, PinChange, QuotaChange};
use super::cgroup::{CgroupName, user_manager};
use super::files::{ManagerFiles, relative};
use super::managed::Managed;
use crate::text::shell_word;

const CONTAINERD_TASKS: &str = "run/containerd/io.containerd.runtime.v2.task";
/// The period that `--cpus` sets.
const DEFAULT_PERIOD_US: u64 = 100_000;

pub fn docker_container(cgroup: &CgroupName<'_>) -> Option<String> {
    let (prefix, id) = cgroup.container()?;
    matches!(prefix, "docker-" | "").then(|| id.to_owned())
}

pub fn containerd_container(cgroup: &CgroupName<'_>) -> Option<String> {
    let (prefix, id) = cgroup.container()?;
    let is_of_docker = matches!(cgroup.parent_name(), "docker" | "moby");
    (matches!(prefix, "" | "nerdctl-" | "cri-containerd-") && !is_of_docker).then(|| id.to_owned())
}

fn data_root(files: &ManagerFiles<'_>, container: &Managed) -> Option<String> {
    let (settings, default) = match user_manager(&container.root) {
        None => ("etc/docker/daemon.json".to_owned(), "var/lib/docker".to_owned()),
        Some(_) => {
            let home = relative(files.own_home(container)?);
            (format!("{home}/.config/docker/daemon.json"), format!("{home}/.local/share/docker"))
        }
    };
    Some(files.shared_json(&settings)["data-root"].as_str().map_or(default, |root| relative(root).to_owned()))
}

pub fn look_up_docker(files: &ManagerFiles<'_>, container: &mut Managed) -> bool {
    let Some(root) = data_root(files, container) else { return false };
    let folder = format!("{root}/containers/{}", container.id);
    let Some(config) = files.json(&format!("{folder}/config.v2.json")) else { return false };
    if let Some(name) = config["Name"].as_str() {
        container.name = name.trim_start_matches('/').into();
    }
    container.details.is_from_compose = config["Config"]["Labels"]["com.docker.compose.service"].is_string();
    if let Some(flags) = files.json(&format!("{folder}/hostconfig.json")) {
        container.details.is_transient = flags["AutoRemove"] == true;
        container.details.has_quota_flags =
            Some(["CpuQuota", "CpuPeriod"].iter().any(|it| flags[it].as_i64() > Some(0)));
    }
    true
}

pub fn look_up_containerd(files: &ManagerFiles<'_>, container: &mut Managed) -> bool {
    let namespaces = files.listing(CONTAINERD_TASKS);
    let has_it = |namespace: &&String| files.has_entry(&format!("{CONTAINERD_TASKS}/{namespace}"), &container.id);
    // Docker's containers are containerd's tasks too.
    let Some(namespace) = namespaces.iter().filter(|namespace| *namespace != "moby").find(has_it) else { return false };
    let config = files.json(&format!("{CONTAINERD_TASKS}/{namespace}/{}/config.json", container.id));
    if let Some(name) = config.unwrap_or_default()["annotations"]["nerdctl/name"].as_str() {
        container.name = name.into();
    }
    container.details.store = Some(namespace.into());
    true
}

/// `compose` is the same setting in a Compose file.
fn update(container: &Managed, flags: &str, compose: &str) -> Advice {
    let command = container.as_its_user(format!("docker update {flags} {}", container.word()));
    if container.details.is_from_compose {
        Advice::until_restart(command, format!("set {compose} in its Compose file"))
    } else if container.details.is_transient {
        Advice::until_restart(command, format!("give docker run {flags}"))
    } else {
        Advice::kept(command)
    }
}

/// A rootless container gets a cpuset only if its user may set one.
pub fn without_cpuset(pin: &PinChange) -> Advice {
    Advice::edit(format!(
        "start its program under taskset -c {}, or add cpuset to Delegate= of user@.service",
        pin.cpus
    ))
}

pub fn pin_docker(container: &Managed, pin: &PinChange) -> Advice {
    if container.can_set_cpuset() {
        update(container, &pin.cpuset_flags(), &format!("cpuset: \"{}\"", pin.cpus))
    } else {
        without_cpuset(pin)
    }
}

/// Docker refuses `--cpus` for a container that has got `--cpu-quota` or `--cpu-period`, and the reverse.
pub fn raise_docker(container: &Managed, quota: &QuotaChange<'_>) -> Option<Advice> {
    let (cpus, quota_us) = (quota.cpus, quota.quota_us());
    quota.below.is_empty().then(|| {
        if container.details.has_quota_flags.unwrap_or(quota.period_us != DEFAULT_PERIOD_US) {
            update(container, &format!("--cpu-quota {quota_us}"), &format!("cpu_quota: {quota_us}"))
        } else {
            update(container, &format!("--cpus {cpus}"), &format!("cpus: {cpus}"))
        }
    })
}

fn nerdctl_update(container: &Managed, flags: &str) -> Advice {
    let namespace = container.details.store.as_deref().filter(|&namespace| namespace != "default");
    let namespace = namespace.map(|namespace| format!(" -n {}", shell_word(namespace))).unwrap_or_default();
    Advice::kept(container.as_its_user(format!("nerdctl{namespace} update {flags} {}", container.word())))
}

pub fn pin_containerd(container: &Managed, pin: &PinChange) -> Advice {
    if container.can_set_cpuset() { nerdctl_update(container, &pin.cpuset_flags()) } else { without_cpuset(pin) }
}

pub fn raise_containerd(container: &Managed, quota: &QuotaChange<'_>) -> Option<Advice> {
    quota.below.is_empty().then(|| nerdctl_update(container, &format!("--cpus {}", quota.cpus)))
}
