//! The system's systemd, a user's systemd, and systemd-nspawn.

use super::advice::{Advice, PinChange, QuotaChange};
use super::cgroup::{CgroupName, has_only_slices, is_unit_name, last_name, user_manager};
use super::files::ManagerFiles;
use super::managed::Managed;
use crate::text::shell_word;

/// The processes of these units have nothing to do with each other.
const MIXED_UNITS: [&str; 4] = ["init.scope", "cron.service", "crond.service", "atd.service"];
const TRANSIENT_UNITS: &str = "run/systemd/transient";

pub fn system_unit(&CgroupName { parent, name, .. }: &CgroupName<'_>) -> Option<String> {
    let is_session = parent.starts_with("/user.slice") && (name.ends_with(".scope") || name.starts_with("user@"));
    (is_unit_name(name) && has_only_slices(parent) && !is_session && !MIXED_UNITS.contains(&name))
        .then(|| name.to_owned())
}

/// A user's scopes are terminals and desktop programs, which count as a session.
pub fn user_unit(&CgroupName { parent, name, .. }: &CgroupName<'_>) -> Option<String> {
    let (_, manager) = user_manager(parent)?;
    (name.ends_with(".service") && has_only_slices(&parent[manager.len()..])).then(|| name.to_owned())
}

/// `machinectl start` runs a container as a service. From a shell it gets a scope, which only its children tell from
/// that of another machine.
pub fn nspawn_container(&CgroupName { parent, name, child }: &CgroupName<'_>) -> Option<String> {
    let of_service = name.strip_prefix("systemd-nspawn@").and_then(|rest| rest.strip_suffix(".service"));
    let has_scope = parent == "/machine.slice" && matches!(child, "payload" | "supervisor");
    let of_scope = || name.strip_suffix(".scope").map(|scope| scope.strip_prefix("machine-").unwrap_or(scope));
    let machine = of_service.or_else(|| of_scope().filter(|_| has_scope))?;
    has_only_slices(parent).then(|| machine.replace(r"\x2d", "-"))
}

pub fn look_up_unit(files: &ManagerFiles<'_>, unit: &mut Managed) -> bool {
    unit.details.is_transient = files.has_entry(TRANSIENT_UNITS, last_name(&unit.root));
    true
}

pub fn look_up_user_unit(files: &ManagerFiles<'_>, unit: &mut Managed) -> bool {
    let Some((uid, _)) = user_manager(&unit.root) else { return false };
    unit.details.is_transient = files.has_entry(&format!("run/user/{uid}/systemd/transient"), &unit.id);
    true
}

/// `systemctl set-property` alone is not enough: it leaves a `CPUAffinity` that would keep the unit from starting, and
/// loses against other drop-ins.
fn persist_command(unit: &Managed, pin: &PinChange) -> String {
    let memory = if pin.memory_nodes.is_some() { " --bind-memory" } else { "" };
    let target = shell_word(&format!("unit:{}", last_name(&unit.root)));
    format!("epyctop pin {target} {} --persist{memory}", pin.cpus)
}

/// Both settings add to earlier lines of their name.
fn set_affinity(unit: &Managed, pin: &PinChange) -> Advice {
    let (cpus, name) = (&pin.cpus, &unit.id);
    Advice::edit(if unit.details.is_transient {
        format!("start it with the property CPUAffinity={cpus}, as systemd-run -p does")
    } else {
        format!("set CPUAffinity={cpus} in {name}, in place of any other CPUAffinity or AllowedCPUs")
    })
}

pub fn pin_unit(unit: &Managed, pin: &PinChange) -> Advice {
    if unit.details.is_v1 {
        set_affinity(unit, pin)
    } else if unit.details.is_transient {
        Advice::edit(format!("start it with the property AllowedCPUs={}, as systemd-run -p does", pin.cpus))
    } else {
        Advice::kept(persist_command(unit, pin))
    }
}

pub fn pin_user_unit(unit: &Managed, pin: &PinChange) -> Advice {
    // A new AllowedCPUs would add to an earlier one, or conflict with a CPUAffinity.
    let is_placed = pin.has_own_masks || pin.has_own_cpuset;
    // Without the controller, systemd stores AllowedCPUs and does not apply it.
    if !unit.can_set_cpuset() || is_placed || unit.details.is_transient {
        return set_affinity(unit, pin);
    }
    Advice::kept(unit.as_its_user(format!("systemctl --user set-property -- {} AllowedCPUs={}", unit.word(), pin.cpus)))
}

pub fn pin_nspawn(container: &Managed, pin: &PinChange) -> Advice {
    let (cpus, name) = (&pin.cpus, &container.id);
    let is_service = container.root.ends_with(".service");
    // The container would not start with an affinity outside its cpuset.
    let needs_affinity = pin.has_own_masks || container.details.is_v1;
    match (is_service, needs_affinity) {
        (true, false) => Advice::kept(persist_command(container, pin)),
        (true, true) => Advice::edit(format!(
            "set CPUAffinity={cpus} under [Exec] in /etc/systemd/nspawn/{name}.nspawn, in place of any other"
        )),
        (false, false) => Advice::until_restart(
            persist_command(container, pin),
            format!("give systemd-nspawn --property=AllowedCPUs={cpus}"),
        ),
        (false, true) => Advice::edit(format!("give systemd-nspawn --cpu-affinity={cpus}")),
    }
}

fn unit_quota(unit: &Managed, quota: &QuotaChange<'_>, systemctl: &str, starter: &str) -> Option<Advice> {
    let command = unit.as_its_user(quota.set_property(systemctl, last_name(&unit.root)));
    quota.below.is_empty().then(|| {
        if unit.details.is_transient {
            Advice::until_restart(command, format!("give {starter} --property=CPUQuota={}%", quota.cpus * 100))
        } else {
            Advice::kept(command)
        }
    })
}

pub fn raise_unit(unit: &Managed, quota: &QuotaChange<'_>) -> Option<Advice> {
    unit_quota(unit, quota, "systemctl", "systemd-run")
}

pub fn raise_user_unit(unit: &Managed, quota: &QuotaChange<'_>) -> Option<Advice> {
    unit_quota(unit, quota, "systemctl --user", "systemd-run")
}

/// A unit inside the container belongs to the container's own systemd.
pub fn raise_nspawn(container: &Managed, quota: &QuotaChange<'_>) -> Option<Advice> {
    let Some((slices, unit)) = quota.below.strip_prefix("/payload").and_then(|inner| inner.rsplit_once('/')) else {
        return unit_quota(container, quota, "systemctl", "systemd-nspawn");
    };
    let is_unit = has_only_slices(slices) && (is_unit_name(unit) || unit.ends_with(".slice"));
    is_unit.then(|| Advice::edit(format!("set CPUQuota={}% for {unit} inside the container", quota.cpus * 100)))
}
