//! Applies and restores the properties of one unit.

use serde::{Deserialize, Serialize};

use super::drop_in::{DropIn, control_name};
use super::other_masks::OtherMasks;
use crate::change::cgroups;
use crate::change::control::ChangeControl;
use crate::change::host::{Host, is_in_cgroup};
use crate::change::results::{ChangeReport, LoggedChange, PropertyResult};
use crate::change::step::file::{read_file, write_file};
use crate::change::step::kind::{Phase, Restore, StepKind, Subject, Subjects};
use crate::change::step::masks::confine_free_threads;
use crate::change::step_error::StepError;
use crate::change::systemctl::{self, AFFINITY, CPUS, Lifetime, QUOTA, UnitProperties};
use crate::ids::{CpuId, CpuSet, IdSet};
use crate::sysfs::NODE_DIR;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct UnitStep {
    pub unit: String,
    pub cgroup: String,
    /// It differs after a restart.
    pub invocation: String,
    pub is_transient: bool,
    #[serde(default)]
    pub lifetime: Lifetime,
    /// `balance` has chosen the CPUs.
    #[serde(default)]
    pub is_balanced: bool,
    /// The CPUs that it was told to leave out.
    #[serde(default)]
    pub withheld: CpuSet,
    pub properties: Vec<SavedProperty>,
    /// The unit's `CPUAffinity`, if it conflicts with the new CPUs and so is cleared.
    pub cleared_affinity: Option<IdSet<u32>>,
    pub drop_ins: Vec<DropIn>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SavedProperty {
    pub name: String,
    pub old: String,
    pub new: String,
    /// The earlier text of the drop-in that `systemctl set-property` writes.
    pub control_file: String,
}

pub fn control_path(unit: &str, property: &str, lifetime: Lifetime) -> String {
    format!("{}/system.control/{unit}.d/{}", lifetime.folder(), control_name(property))
}

impl SavedProperty {
    /// All CPUs or nodes that the cgroup can have. A quota has no such value.
    fn everything(&self, host: &dyn Host, cgroup: &str) -> Option<String> {
        match &*self.name {
            CPUS => cgroups::widest_cpuset(host, cgroup).map(|cpus| cpus.to_string()),
            QUOTA => None,
            _ => host.files().text(&format!("{NODE_DIR}/online")),
        }
    }

    /// An interrupted change or undo leaves a cpuset with both values together, or with everything.
    fn has_set(&self, value: &str, cgroup: &str, restore: &Restore<'_>) -> bool {
        let [old, new]: [IdSet<u32>; 2] = [&self.old, &self.new].map(|ids| ids.parse().unwrap_or_default());
        let is_halfway = |all: String| value == all || value == (&old | &new).to_string();
        value == self.new
            || value == self.old
            || (restore.was_interrupted && self.everything(restore.host, cgroup).is_some_and(is_halfway))
    }
}

impl UnitStep {
    fn result(&self, property: &str, old: &str, new: &str) -> PropertyResult {
        PropertyResult { unit: self.unit.clone(), property: property.into(), old: old.into(), new: new.into() }
    }

    fn planned(&self) -> Vec<PropertyResult> {
        let affinity = self.cleared_affinity.iter().map(|old| self.result(AFFINITY, &old.to_string(), ""));
        self.properties.iter().map(|it| self.result(&it.name, &it.old, &it.new)).chain(affinity).collect()
    }

    fn sets_placement(&self) -> bool {
        self.cleared_affinity.is_some() || self.properties.iter().any(|property| property.name != QUOTA)
    }

    fn keeping_other_masks(
        &self,
        host: &dyn Host,
        report: &mut ChangeReport,
        change: impl FnOnce(&mut ChangeReport) -> Result<(), StepError>,
    ) -> Result<(), StepError> {
        if !self.sets_placement() {
            return change(report);
        }
        OtherMasks::keep(host, systemctl::show(host, &self.unit)?.text("ControlGroup"), report, change)
    }

    /// Sets the properties, and reads back that the unit's files give the same after a restart.
    fn set(&self, host: &dyn Host) -> Result<(), StepError> {
        let unit = &self.unit;
        self.drop_ins.iter().try_for_each(|DropIn { file, .. }| write_file(host, &file.path, &file.new))?;
        if !self.properties.is_empty() {
            let assignments = Vec::from_iter(self.properties.iter().map(|it| format!("{}={}", it.name, it.new)));
            systemctl::set_properties(host, unit, &assignments, self.lifetime)?;
        }
        let in_files = if self.is_transient { &[] } else { &self.properties[..] };
        for SavedProperty { name, old, new, control_file } in in_files {
            let path = control_path(unit, name, self.lifetime);
            let is_new = old != new;
            let saved = read_file(host, &path)?;
            if saved.is_empty() || (is_new && saved == *control_file && self.drop_ins.is_empty()) {
                return Err(StepError::NotApplied(format!(
                    "systemd did not save {name} in /{path}; see journalctl -b _PID=1"
                )));
            }
        }
        if !self.drop_ins.is_empty() {
            systemctl::reload(host)?;
        }
        let shown = systemctl::show(host, unit)?;
        if !self.planned().iter().all(|planned| shown.value(&planned.property) == planned.new) {
            return Err(StepError::NotApplied(format!(
                "another drop-in overrides the setting; see systemctl cat {unit}"
            )));
        }
        Ok(())
    }

    /// A property that something else has set since keeps its value, and so its files.
    fn reset(&self, restore: &Restore<'_>, report: &mut ChangeReport) -> Result<(), StepError> {
        let (host, unit) = (restore.host, &self.unit);
        let before = systemctl::show(host, unit)?;
        let is_loaded = before.text("LoadState") == "loaded";
        if !is_loaded {
            report.notes.push(format!("{unit} no longer exists"));
        }
        let mut foreign = Vec::new();
        for property @ SavedProperty { name, old, control_file, .. } in &self.properties {
            let present = before.value(name);
            let path = control_path(unit, name, self.lifetime);
            if is_loaded && !property.has_set(&present, &self.cgroup, restore) {
                report.errors.push(format!("{unit}: something else has set {name}={present} since, which stays"));
                foreign.push(name.as_str());
                continue;
            }
            if is_loaded && present != *old {
                // The kernel refuses to empty a cpuset that has tasks, so it would keep the narrow value.
                let widest = if old.is_empty() { property.everything(host, &self.cgroup) } else { None };
                for value in widest.iter().chain([old]) {
                    systemctl::set_properties(host, unit, &[format!("{name}={value}")], self.lifetime)?;
                }
            }
            if read_file(host, &path)? != *control_file {
                write_file(host, &path, control_file)?;
            }
        }
        if let Some(affinity) = self.cleared_affinity.as_ref()
            && foreign.contains(&CPUS)
        {
            report
                .errors
                .push(format!("{unit}: CPUAffinity={affinity} stays cleared, as it might not start with both"));
            foreign.push(AFFINITY);
        }
        self.drop_ins.iter().filter(|it| !foreign.contains(&&*it.property)).try_for_each(|it| it.restore(host))?;
        if !self.is_transient {
            systemctl::reload(host)?;
        }
        let after = systemctl::show(host, unit)?;
        let results = self.planned().into_iter().map(|it| it.property);
        let results = results.map(|name| self.result(&name, &before.value(&name), &after.value(&name)));
        report.properties.extend(results.filter(|result| result.old != result.new));
        self.restore_affinity_of_threads(host, &after, report)
    }

    /// systemd applies `CPUAffinity` only at a start. The threads of a later start have no saved masks.
    fn restore_affinity_of_threads(
        &self,
        host: &dyn Host,
        shown: &UnitProperties,
        report: &mut ChangeReport,
    ) -> Result<(), StepError> {
        let affinity = shown.set(AFFINITY);
        let cgroup = shown.text("ControlGroup");
        let is_restarted = shown.text("InvocationID") != self.invocation;
        if !self.sets_placement() || affinity.is_empty() || cgroup.is_empty() || !is_restarted {
            return Ok(());
        }
        let members = || {
            let ids = host.processes().into_iter().map(|(id, _)| id);
            ids.filter(|id| is_in_cgroup(&host.cgroups(id.pid), cgroup)).collect()
        };
        if confine_free_threads(host, &members, &affinity.iter().map(CpuId).collect(), report) {
            return Ok(());
        }
        Err(StepError::NotApplied(format!(
            "not all threads of {} have got its CPUAffinity={affinity}; restart it",
            self.unit
        )))
    }
}

impl StepKind for UnitStep {
    fn phase(&self) -> Phase {
        Phase::Configuration
    }

    fn outlasts_reboot(&self) -> bool {
        !self.is_transient && self.lifetime == Lifetime::Permanent
    }

    fn preview(&self, _: &dyn Host, report: &mut ChangeReport) {
        report.properties.extend(self.planned());
    }

    fn apply(&mut self, host: &dyn Host, _: &ChangeControl<'_>, report: &mut ChangeReport) -> Result<bool, StepError> {
        self.keeping_other_masks(host, report, |_| self.set(host))?;
        self.preview(host, report);
        Ok(true)
    }

    fn restore(&mut self, restore: &Restore<'_>, report: &mut ChangeReport) -> bool {
        if restore.only.is_some() || !restore.held.is_disjoint(&self.subjects(restore.host)) {
            return false;
        }
        let result = self.keeping_other_masks(restore.host, report, |report| self.reset(restore, report));
        report.add_error(result).is_some()
    }

    fn subjects(&self, _: &dyn Host) -> Subjects {
        let properties = self.planned().into_iter().map(|it| Subject::Unit(it.unit, it.property));
        properties.chain(self.sets_placement().then(|| Subject::Workload(self.cgroup.clone()))).collect()
    }

    fn describe(&self, _: &dyn Host, entry: &mut LoggedChange) {
        entry.properties.extend(self.planned());
    }
}
