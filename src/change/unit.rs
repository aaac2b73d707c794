//! Sets a systemd unit's cpuset or CPU quota, so that it outlasts a restart, and restores what the unit had before.

use std::fs;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::config_file::replace_file;
use super::manager;
use super::plan::PinPlan;
use super::results::{ChangeReport, PropertyResult};
use super::systemctl::{self, QUOTA, UnitProperties};
use crate::ids::{Id, IdSet};
use crate::sample::Manager;
use crate::sys;
use crate::sysfs::{CPU_DIR, NODE_DIR, SysFs};

const CPUS: &str = "AllowedCPUs";
const NODES: &str = "AllowedMemoryNodes";

/// A change of a unit, as the journal keeps it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SavedUnit {
    pub unit: String,
    pub properties: Vec<SavedProperty>,
    /// The earlier content of epyctop's own drop-in.
    override_file: Option<String>,
    is_transient: bool,
    /// The unit's `CPUAffinity`, if it conflicts with the new CPUs and so is cleared.
    cleared_affinity: Option<IdSet<u32>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub group: Option<i64>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SavedProperty {
    pub name: String,
    pub old: String,
    pub new: String,
    /// The earlier content of the drop-in that `systemctl set-property` writes.
    control_file: Option<String>,
}

fn numbers<T: Id>(ids: &IdSet<T>) -> IdSet<u32> {
    ids.iter().map(Id::number).collect()
}

/// The unit that `--persist` would change, or why there is none.
fn unit_of(plan: &PinPlan) -> Result<&str, String> {
    let Some(workload) = plan.request.workload.as_deref() else {
        return Err("--persist needs a systemd unit; give unit:NAME in place of pids".to_owned());
    };
    if workload.manager == Manager::Systemd {
        return Ok(&workload.id);
    }

    let own_way = manager::warning(workload, plan.cgroup.as_ref(), &plan.lasting_pin())
        .unwrap_or_else(|| "leave it out".to_owned());
    Err(format!("--persist works only for a system service or scope, which {} is not; {own_way}", workload.label()))
}

impl SavedUnit {
    /// Reads what the unit has now, and refuses a change after which it could not start. It changes nothing.
    pub fn prepare(plan: &PinPlan, root: &Path) -> Result<Self, String> {
        let unit = unit_of(plan)?;
        let use_affinity = |reason| format!("{reason}; put CPUAffinity={} into a drop-in of {unit}", plan.new);
        if !root.join("sys/fs/cgroup/cgroup.controllers").exists() {
            return Err(use_affinity("systemd sets AllowedCPUs only under cgroup v2"));
        }
        if sys::effective_uid() != 0 {
            return Err("--persist is not permitted; run as root".to_owned());
        }
        let shown = systemctl::show(unit)?;
        if !shown.has(CPUS) {
            return Err(use_affinity("AllowedCPUs needs systemd 244"));
        }
        let cgroup = plan.request.workload.as_ref().and_then(|workload| workload.cgroup.as_deref());
        if cgroup != Some(shown.text("ControlGroup")) {
            return Err(format!("systemd does not run {unit} in that cgroup; leave out --persist"));
        }
        let (cpus, nodes) = (numbers(&plan.new), numbers(&plan.nodes));
        let cleared_affinity =
            Some(shown.set("CPUAffinity")).filter(|affinity| !affinity.is_empty() && !cpus.is_subset(affinity));
        let is_transient = shown.text("Transient") == "yes";
        if let Some(affinity) = cleared_affinity.as_ref().filter(|_| is_transient) {
            return Err(format!(
                "{unit} is transient, so its CPUAffinity={affinity} cannot be cleared; choose CPUs within it, or leave out --persist"
            ));
        }
        let numa_mask = shown.set("NUMAMask");
        if plan.request.bind_memory && !numa_mask.is_empty() && !numa_mask.intersects(&nodes) {
            return Err(format!(
                "with NUMAMask={numa_mask}, {unit} could not start on node {nodes}; change that first, or leave out --bind-memory"
            ));
        }
        let wanted = [(CPUS, cpus.to_string()), (NODES, nodes.to_string())];
        let wanted = &wanted[..if plan.request.bind_memory { 2 } else { 1 }];
        Ok(Self { cleared_affinity, ..Self::read(unit, &shown, wanted, root) })
    }

    /// The same for one `NAME=VALUE` of a remedy.
    pub fn of_assignment(unit: &str, assignment: &str, root: &Path) -> Result<Self, String> {
        if sys::effective_uid() != 0 {
            return Err(format!("changing {unit} is not permitted; run as root"));
        }
        let shown = systemctl::show(unit)?;
        if shown.text("ControlGroup").is_empty() {
            return Err(format!("the system's systemd does not run {unit}; run the command where it does"));
        }
        let (name, value) = assignment.split_once('=').unwrap_or((assignment, ""));
        Ok(Self::read(unit, &shown, &[(name, value.to_owned())], root))
    }

    fn read(unit: &str, shown: &UnitProperties, wanted: &[(&str, String)], root: &Path) -> Self {
        let read = |path: String| fs::read_to_string(root.join(path)).ok();
        let property = |(name, new): &(&str, String)| SavedProperty {
            name: name.to_string(),
            old: shown.value(name),
            new: new.clone(),
            control_file: read(control_path(unit, name)),
        };
        Self {
            unit: unit.to_owned(),
            properties: wanted.iter().map(property).collect(),
            override_file: read(override_path(unit)),
            is_transient: shown.text("Transient") == "yes",
            cleared_affinity: None,
            group: None,
        }
    }

    /// The changes as they are planned.
    pub fn planned(&self) -> Vec<PropertyResult> {
        let affinity = self.cleared_affinity.iter().map(|old| self.result("CPUAffinity", &old.to_string(), ""));
        self.properties.iter().map(|it| self.result(&it.name, &it.old, &it.new)).chain(affinity).collect()
    }

    fn result(&self, property: &str, old: &str, new: &str) -> PropertyResult {
        PropertyResult { unit: self.unit.clone(), property: property.into(), old: old.into(), new: new.into() }
    }

    /// Sets the properties, and reads back that the unit's files give the same after a restart.
    pub fn apply(&self, root: &Path) -> Result<Vec<PropertyResult>, String> {
        let assignments = Vec::from_iter(self.properties.iter().map(|it| format!("{}={}", it.name, it.new)));
        let is_set = |shown: UnitProperties| {
            self.properties.iter().all(|it| shown.value(&it.name) == it.new)
                && (self.cleared_affinity.is_none() || shown.set("CPUAffinity").is_empty())
        };
        systemctl::set_properties(&self.unit, &assignments)?;
        // Before systemd 254, the drop-in of set-property adds to an earlier value at the next reload, and does not
        // replace it. A later drop-in wins in any version.
        let has_earlier = self.properties.iter().any(|property| !property.old.is_empty());
        if has_earlier && self.cleared_affinity.is_none() && !self.is_transient {
            systemctl::reload()?;
        }
        if !self.is_transient && !is_set(systemctl::show(&self.unit)?) {
            write_file(&root.join(override_path(&self.unit)), Some(&self.override_text()))?;
            systemctl::reload()?;
        }
        match is_set(systemctl::show(&self.unit)?) {
            true => Ok(self.planned()),
            false => Err(format!("another drop-in overrides the setting; see systemctl cat {}", self.unit)),
        }
    }

    /// Later lines win, so what an earlier pin has set is kept unless this one sets it too.
    fn override_text(&self) -> String {
        let section = match self.unit.rsplit('.').next() {
            Some("scope") => "Scope",
            Some("slice") => "Slice",
            _ => "Service",
        };
        let head = || format!("# Written by epyctop pin --persist. epyctop undo takes it back.\n[{section}]\n");
        let affinity = self.cleared_affinity.iter().map(|_| "CPUAffinity=\n".to_owned());
        let lines = self.properties.iter().map(|SavedProperty { name, new, .. }| format!("{name}=\n{name}={new}\n"));
        lines.chain(affinity).fold(self.override_file.clone().unwrap_or_else(head), |text, line| text + &line)
    }

    /// Restores the properties and the files, except a property that something else has set since.
    pub fn restore(&self, root: &Path, report: &mut ChangeReport) -> Result<(), String> {
        let (unit, before) = (&self.unit, systemctl::show(&self.unit)?);
        let is_loaded = before.text("LoadState") == "loaded";
        if !is_loaded {
            report.notes.push(format!("{unit} no longer exists"));
        }
        let mut restored = Vec::new();
        for property @ SavedProperty { name, old, new, control_file } in &self.properties {
            // An interrupted change or undo leaves a cpuset with both values together, or with everything.
            let (mut both, mut all) = (None, None);
            if name != QUOTA {
                let [old, new]: [IdSet<u32>; 2] = [old, new].map(|ids| ids.parse().unwrap_or_default());
                let online = SysFs::at(root).text(&format!("{}/online", if name == CPUS { CPU_DIR } else { NODE_DIR }));
                (both, all) = (Some((&old | &new).to_string()), online);
            }
            let present = before.value(name);
            if is_loaded && ![new, old].into_iter().chain(&both).chain(&all).any(|value| *value == present) {
                report.errors.push(format!("{unit}: something else has set {name}={present} since, which stays"));
                continue;
            }
            if is_loaded {
                // The kernel refuses to empty a cpuset that has tasks, so it would keep the narrow value.
                for value in all.iter().filter(|_| old.is_empty()).chain([old]) {
                    systemctl::set_properties(unit, &[format!("{name}={value}")])?;
                }
                restored.push(property);
            }
            write_file(&root.join(control_path(unit, name)), control_file.as_deref())?;
        }
        write_file(&root.join(override_path(unit)), self.override_file.as_deref())?;
        if !self.is_transient {
            systemctl::reload()?;
        }
        let after = systemctl::show(unit)?;
        let names =
            restored.iter().map(|property| &*property.name).chain(self.cleared_affinity.iter().map(|_| "CPUAffinity"));
        report.properties.extend(names.map(|name| self.result(name, &before.value(name), &after.value(name))));
        Ok(())
    }
}

fn control_path(unit: &str, property: &str) -> String {
    format!("etc/systemd/system.control/{unit}.d/50-{property}.conf")
}

/// Its name sorts after those of other drop-ins.
fn override_path(unit: &str) -> String {
    format!("etc/systemd/system/{unit}.d/zz-epyctop.conf")
}

/// Replaces a drop-in in one step. Without content it removes the file, and its folder if that is then empty.
fn write_file(path: &Path, content: Option<&str>) -> Result<(), String> {
    let result = match content {
        Some(content) => replace_file(path, content),
        None if path.exists() => fs::remove_file(path).map(|()| drop(fs::remove_dir(path.parent().unwrap_or(path)))),
        None => Ok(()),
    };
    result.map_err(|error| format!("{}: {error}", path.display()))
}
