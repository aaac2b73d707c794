//! Podman.

use super::advice::{Advice, PinChange, QuotaChange};
use super::cgroup::{CgroupName, last_name, user_manager};
use super::docker::without_cpuset;
use super::files::{ManagerFiles, relative};
use super::managed::Managed;

/// The first version with `podman update`.
const CAN_UPDATE: (u32, u32) = (4, 3);
/// The first version that stores an update.
const KEEPS_UPDATES: (u32, u32) = (5, 1);
const SETTINGS: [&str; 2] = ["etc/containers/storage.conf", "usr/share/containers/storage.conf"];
/// Under `--cgroups=split`, which Quadlet gives, the container lies in the cgroup of its service.
const SPLIT_PREFIX: &str = "libpod-payload-";

pub fn container(cgroup: &CgroupName<'_>) -> Option<String> {
    let (prefix, id) = cgroup.container()?;
    matches!(prefix, "libpod-" | SPLIT_PREFIX).then(|| id.to_owned())
}

/// The string of a line `KEY = "STRING"` of `storage.conf`.
fn setting<'a>(settings: &'a str, key: &str) -> Option<&'a str> {
    settings.lines().find_map(|line| {
        let (name, value) = line.split_once('=')?;
        let (quote, rest) = value.trim_start().split_at_checked(1)?;
        (name.trim() == key && matches!(quote, "\"" | "'")).then(|| rest.split(quote).next())?
    })
}

/// Every folder that may hold the store. An id is unique, so it does not matter which setting wins.
fn stores(files: &ManagerFiles<'_>, container: &Managed) -> Vec<String> {
    let named = |paths: &[&str], key| {
        Vec::from_iter(paths.iter().filter_map(|path| setting(&files.shared_text(path), key).map(String::from)))
    };
    let Some((uid, _)) = user_manager(&container.root) else {
        let defaults = ["/var/lib/containers/storage", "/run/containers/storage"].map(String::from);
        // A transient store has its list of containers in the runroot.
        return [named(&SETTINGS, "graphroot"), named(&SETTINGS, "runroot"), defaults.into()].concat();
    };
    let Some(home) = files.own_home(container) else { return Vec::new() };
    let own = format!("{}/.config/containers/storage.conf", relative(home));
    let default = vec![format!("{home}/.local/share/containers/storage")];
    let user = container.details.user.as_deref().unwrap_or_default();
    let expand = |path: &String| {
        let variables = [("HOME", home), ("USER", user), ("UID", &uid.to_string())];
        variables.iter().fold(path.clone(), |path, (name, value)| {
            path.replace(&format!("${{{name}}}"), value).replace(&format!("${name}"), value)
        })
    };
    [named(&[&own], "graphroot"), named(&SETTINGS, "rootless_storage_path"), default]
        .concat()
        .iter()
        .map(expand)
        .collect()
}

/// Its name, and the folder of its store's driver.
fn find(files: &ManagerFiles<'_>, container: &Managed) -> Option<(String, String)> {
    let in_folder = |folder: String| {
        let name = ["containers.json", "volatile-containers.json"].iter().find_map(|list| {
            let list = files.shared_json(&format!("{folder}/{list}"));
            let entry = list.as_array()?.iter().find(|entry| entry["id"] == *container.id)?;
            entry["names"][0].as_str().map(String::from)
        });
        Some((name?, folder))
    };
    stores(files, container).iter().map(|store| relative(store)).find_map(|store| {
        let entries = files.listing(store);
        let drivers = entries.iter().filter(|entry| entry.ends_with("-containers"));
        drivers.map(|driver| format!("{store}/{driver}")).find_map(in_folder)
    })
}

pub fn look_up(files: &ManagerFiles<'_>, container: &mut Managed) -> bool {
    container.details.version = (files.version_of)("podman");
    let Some((name, folder)) = find(files, container) else { return false };
    container.name = name.into();
    let config = files.json(&format!("{folder}/{}/userdata/config.json", container.id)).unwrap_or_default();
    container.details.is_transient = config["annotations"]["io.podman.annotations.autoremove"] == "TRUE";
    true
}

fn update(container: &Managed, flags: &str) -> Advice {
    let command = container.as_its_user(format!("podman update {flags} {}", container.word()));
    let (service, name) = container.root.rsplit_once('/').unwrap_or_default();
    let recreate = format!("create it anew with {flags}");
    let edit = match container.details.version {
        _ if name.starts_with(SPLIT_PREFIX) => {
            format!("give podman run {flags} in {}, or as PodmanArgs= in its Quadlet file", last_name(service))
        }
        _ if container.details.is_transient => format!("give podman run {flags}"),
        Some(version) if version >= KEEPS_UPDATES => return Advice::kept(command),
        Some((major, minor)) => format!("{recreate}, since Podman {major}.{minor} does not store a change"),
        None => format!("{recreate}, unless Podman is 5.1 or later, which stores a change"),
    };
    match container.details.version {
        Some(version) if version < CAN_UPDATE => Advice::edit(edit),
        _ => Advice::until_restart(command, edit),
    }
}

pub fn pin(container: &Managed, pin: &PinChange) -> Advice {
    if container.can_set_cpuset() { update(container, &pin.cpuset_flags()) } else { without_cpuset(pin) }
}

/// Under systemd, crun sets the limits on a cgroup below the container's scope.
pub fn raise(container: &Managed, quota: &QuotaChange<'_>) -> Option<Advice> {
    matches!(quota.below, "" | "/container").then(|| update(container, &format!("--cpus {}", quota.cpus)))
}
