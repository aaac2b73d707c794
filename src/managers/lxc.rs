//! LXC, and the managers that are built on it: Incus, LXD and Proxmox.

use super::advice::{Advice, PinChange, QuotaChange};
use super::cgroup::{CgroupName, is_number};
use super::files::ManagerFiles;
use super::managed::Managed;
use crate::text::shell_word;

const DEFAULT_STORE: &str = "/var/lib/lxc";

/// `lxc.payload.NAME`, or before LXC 3.1 `lxc/NAME`.
pub fn container(&CgroupName { parent, name, .. }: &CgroupName<'_>) -> Option<String> {
    name.strip_prefix("lxc.payload.").or((parent == "/lxc").then_some(name)).map(String::from)
}

pub fn proxmox_container(&CgroupName { parent, name, .. }: &CgroupName<'_>) -> Option<String> {
    (parent == "/lxc" && is_number(name)).then(|| name.to_owned())
}

/// The title of a container's monitor, `[lxc monitor] STORE NAME`, tells who has started it. It also has the name
/// without the number that LXC adds where an old cgroup is in the way.
fn read_monitor(files: &ManagerFiles<'_>, container: &mut Managed) -> Option<()> {
    let mount = if container.details.is_v1 { "sys/fs/cgroup/memory" } else { "sys/fs/cgroup" };
    let cgroup = container.root.replacen("/lxc.payload.", "/lxc.monitor.", 1);
    let pids = files.sysfs.text(&format!("{mount}{cgroup}/cgroup.procs")).filter(|_| cgroup != *container.root)?;
    let title = files.sysfs.text(&format!("proc/{}/cmdline", pids.lines().next()?))?;
    let (store, name) = title.strip_prefix("[lxc monitor] ")?.rsplit_once(' ')?;
    (container.details.store, container.name) = (Some(store.into()), name.into());
    Some(())
}

pub fn look_up(files: &ManagerFiles<'_>, container: &mut Managed) -> bool {
    read_monitor(files, container).is_some() && !has_store(container, "incus") && !has_store(container, "lxd")
}

fn has_store(container: &Managed, manager: &str) -> bool {
    container.details.store.as_ref().is_some_and(|store| store.ends_with(&format!("/{manager}/containers")))
}

pub fn look_up_incus(files: &ManagerFiles<'_>, container: &mut Managed) -> bool {
    read_monitor(files, container).is_some() && has_store(container, "incus")
}

pub fn look_up_lxd(files: &ManagerFiles<'_>, container: &mut Managed) -> bool {
    read_monitor(files, container).is_some() && has_store(container, "lxd")
}

fn cgroup_key(container: &Managed) -> &'static str {
    if container.details.is_v1 { "lxc.cgroup" } else { "lxc.cgroup2" }
}

fn cpuset_files(pin: &PinChange) -> Vec<(&'static str, String)> {
    let nodes = pin.memory_nodes.iter().map(|nodes| ("cpuset.mems", nodes.to_string()));
    [("cpuset.cpus", pin.cpus.to_string())].into_iter().chain(nodes).collect()
}

/// `lxc-cgroup` writes only the running container's cgroup.
fn set_files(container: &Managed, files: &[(&str, String)]) -> Advice {
    let store = container.details.store.as_deref().unwrap_or(DEFAULT_STORE);
    let path = if store == DEFAULT_STORE { String::new() } else { format!(" -P {}", shell_word(store)) };
    let command = |(file, value): &(&str, String)| {
        container.as_its_user(format!("lxc-cgroup{path} -n {} {file} {}", container.word(), shell_word(value)))
    };
    let lines = Vec::from_iter(files.iter().map(|(file, value)| format!("{}.{file} = {value}", cgroup_key(container))));
    Advice::until_restart(
        Vec::from_iter(files.iter().map(command)).join(" && "),
        format!("set {} in {store}/{}/config", lines.join(" and "), container.name),
    )
}

pub fn pin(container: &Managed, pin: &PinChange) -> Advice {
    if container.can_set_cpuset() {
        set_files(container, &cpuset_files(pin))
    } else {
        super::docker::without_cpuset(pin)
    }
}

pub fn raise(container: &Managed, quota: &QuotaChange<'_>) -> Option<Advice> {
    let file = if container.details.is_v1 {
        ("cpu.cfs_quota_us", quota.quota_us().to_string())
    } else {
        ("cpu.max", format!("{} {}", quota.quota_us(), quota.period_us))
    };
    quota.below.is_empty().then(|| set_files(container, &[file]))
}

/// Outside the default project, LXC's name is `PROJECT_NAME`.
fn config_set(client: &str, container: &Managed, assignment: &str) -> String {
    let instance = match container.name.rsplit_once('_') {
        Some((project, name)) => format!("--project {} {}", shell_word(project), shell_word(name)),
        None => container.word(),
    };
    format!("{client} config set {instance} {assignment}")
}

fn pin_instance(client: &str, container: &Managed, pin: &PinChange) -> Advice {
    // A single number would be a count of CPUs.
    let cpus = if pin.cpus.len() == 1 { format!("{0}-{0}", pin.cpus) } else { pin.cpus.to_string() };
    Advice {
        takes_back: Some("its manager resets its cpuset when any container starts or stops"),
        ..Advice::kept(config_set(client, container, &format!("limits.cpu={cpus}")))
    }
}

fn raise_instance(client: &str, container: &Managed, quota: &QuotaChange<'_>) -> Option<Advice> {
    let allowance = format!("limits.cpu.allowance={}ms/100ms", quota.cpus * 100);
    quota.below.is_empty().then(|| Advice::kept(config_set(client, container, &allowance)))
}

pub fn pin_incus(container: &Managed, pin: &PinChange) -> Advice {
    pin_instance("incus", container, pin)
}

pub fn raise_incus(container: &Managed, quota: &QuotaChange<'_>) -> Option<Advice> {
    raise_instance("incus", container, quota)
}

pub fn pin_lxd(container: &Managed, pin: &PinChange) -> Advice {
    pin_instance("lxc", container, pin)
}

pub fn raise_lxd(container: &Managed, quota: &QuotaChange<'_>) -> Option<Advice> {
    raise_instance("lxc", container, quota)
}

pub fn pin_proxmox(container: &Managed, pin: &PinChange) -> Advice {
    let key = cgroup_key(container);
    let edit = format!("set {key}.cpuset.cpus: {} in /etc/pve/lxc/{}.conf, and restart it", pin.cpus, container.id);
    let takes_back = Some("pvestatd may change its cpuset every 10 s, unless its configuration has one");
    Advice { takes_back, ..Advice::edit(edit) }
}

pub fn raise_proxmox(container: &Managed, quota: &QuotaChange<'_>) -> Option<Advice> {
    quota.below.is_empty().then(|| Advice::kept(format!("pct set {} --cpulimit {}", container.id, quota.cpus)))
}
