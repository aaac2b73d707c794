//! The step that writes kernel settings, and reads them back.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::file::check_writable;
use super::kind::{Phase, Restore, StepKind, Subject, Subjects};
use crate::change::control::ChangeControl;
use crate::change::host::Host;
use crate::change::results::{ChangeReport, LoggedChange, SettingResult};
use crate::change::setting::SettingChange;
use crate::change::step_error::{StepError, describe_open_error};
use crate::sysfs::cgroup_name::raw_path;
use crate::sysfs::setting::Setting;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SettingsStep {
    /// In the order for writing.
    pub values: Vec<SavedSetting>,
    /// The boot file sets them too.
    pub at_boot: bool,
}

/// One instance of a setting.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SavedSetting {
    pub setting: Setting,
    pub instance: String,
    /// Whose instance it is, where the kernel reuses the numbers.
    pub owner: Option<String>,
    pub old: String,
    pub new: String,
    /// The kernel may have another value than `new`, which was not read back. An undo then replaces any.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_unconfirmed: bool,
    /// It was not asked for: the kernel ties it to another setting.
    #[serde(skip)]
    is_companion: bool,
}

impl SavedSetting {
    fn subject(&self) -> Subject {
        // A governor decides which preferences its CPU can have, so the two are restored together or not at all.
        let setting = if self.setting == Setting::Epp { Setting::Governor } else { self.setting };
        Subject::Setting(setting, self.instance.clone())
    }

    fn result(&self, old: &str, new: &str) -> SettingResult {
        SettingResult { setting: self.setting, instance: self.instance.clone(), old: old.into(), new: new.into() }
    }

    fn label(&self) -> String {
        self.setting.label(&self.instance)
    }

    fn error(&self, reason: String) -> StepError {
        StepError::Setting { label: self.label(), reason }
    }

    /// None if the instance is gone, or belongs to another device now.
    fn read(&self, host: &dyn Host) -> Option<String> {
        let files = host.files();
        if self.setting.owner(&files, &self.instance) != self.owner {
            return None;
        }
        self.setting.read(&files, &self.instance)
    }

    /// Returns the value as read back.
    fn write(&self, host: &dyn Host, value: &str) -> Result<String, StepError> {
        // An earlier write may have set it already, and the kernel may then refuse even the same value.
        if self.read(host).as_deref() == Some(value) {
            return Ok(value.to_owned());
        }
        host.write_kernel_file(&host.root().join(raw_path(&self.setting.path(&self.instance))), value).map_err(
            |error| {
                let errors = self.setting.definition().errors;
                let known = errors.iter().find(|(errno, _)| error.raw_os_error() == Some(*errno));
                let reason = known.map_or_else(|| describe_open_error(&error), |(_, meaning)| meaning.to_string());
                self.error(reason)
            },
        )?;
        self.read_back(host)
    }

    fn read_back(&self, host: &dyn Host) -> Result<String, StepError> {
        self.read(host).ok_or_else(|| self.error("it cannot be read back".to_owned()))
    }

    /// Whether a value can be from this change, or from an undo of it that came out short.
    fn has_set(&self, value: &str, was_interrupted: bool) -> bool {
        let is_between = || match [value, &self.old, &self.new].map(str::parse::<u64>) {
            [Ok(pages), Ok(old), Ok(new)] => (old.min(new)..=old.max(new)).contains(&pages),
            _ => false,
        };
        value == self.new
            || value == self.old
            || self.is_unconfirmed
            || (was_interrupted && self.setting.page_bytes().is_some() && is_between())
    }

    /// Returns false if it should be tried again.
    fn restore(&self, host: &dyn Host, present: &str, report: &mut ChangeReport) -> bool {
        let Some(restored) = report.add_error(self.write(host, &self.old)) else { return false };
        if restored != present {
            report.settings.push(self.result(present, &restored));
        }
        let is_short = restored != self.old && self.setting.page_bytes().is_some();
        if is_short {
            let (label, old) = (self.label(), &self.old);
            report.errors.push(format!("{label}: there are {restored} in place of {old}; undo again later"));
        }
        !is_short
    }
}

impl SettingsStep {
    /// None if every instance has its value already. It refuses if this user cannot write one of the others.
    pub fn prepare(host: &dyn Host, changes: &[SettingChange], at_boot: bool) -> Result<Option<Self>, StepError> {
        let files = host.files();
        let online = host.cpu_list("online").unwrap_or_default();
        let is_unasked = |other: &SettingChange| changes.iter().all(|change| change.setting != other.setting);
        let companions = Vec::from_iter(changes.iter().filter_map(|it| it.companion(&online)).filter(is_unasked));
        let mut values = Vec::new();
        for (index, change) in changes.iter().chain(&companions).enumerate() {
            let (setting, is_companion) = (change.setting, index >= changes.len());
            for instance in change.instances() {
                let Some(old) = setting.read(&files, &instance) else {
                    if is_companion {
                        continue;
                    }
                    let reason = format!("/{} does not exist", setting.path(&instance));
                    return Err(StepError::Setting { label: setting.label(&instance), reason });
                };
                let new = if change.value.is_empty() { old.clone() } else { change.value.clone() };
                // The kernel reads these back as other values than were written.
                let is_unconfirmed = (is_companion && setting != Setting::Governor)
                    || setting == Setting::MaxFrequency
                    || (setting == Setting::Epp && new == "default");
                let owner = setting.owner(&files, &instance);
                values.push(SavedSetting { setting, instance, owner, old, new, is_unconfirmed, is_companion });
            }
        }
        values.sort_by_key(|saved| saved.setting);
        let mut step = Self { values, at_boot };
        step.retain_changed();
        for saved in &step.values {
            check_writable(host, &saved.setting.path(&saved.instance))?;
        }
        Ok((!step.values.is_empty()).then_some(step))
    }

    /// An undo also needs the unchanged values that its own writes would overwrite.
    fn retain_changed(&mut self) {
        let changed = Subjects::from_iter(self.changed().map(SavedSetting::subject));
        let switches_boost = self.changed().any(|saved| saved.setting == Setting::Boost);
        self.values.retain(|saved| {
            changed.contains(&saved.subject()) || (switches_boost && saved.setting == Setting::CpuBoost)
        });
    }

    fn changed(&self) -> impl Iterator<Item = &SavedSetting> {
        self.values.iter().filter(|saved| saved.new != saved.old)
    }

    fn results(&self) -> impl Iterator<Item = SettingResult> {
        self.changed().map(|saved| saved.result(&saved.old, &saved.new))
    }
}

impl StepKind for SettingsStep {
    fn phase(&self) -> Phase {
        Phase::Configuration
    }

    fn outlasts_reboot(&self) -> bool {
        self.at_boot
    }

    fn preview(&self, _: &dyn Host, report: &mut ChangeReport) {
        report.settings.extend(self.results());
    }

    fn apply(&mut self, host: &dyn Host, _: &ChangeControl<'_>, report: &mut ChangeReport) -> Result<bool, StepError> {
        let mut refusals = Vec::new();
        for saved in &mut self.values {
            let is_only_read = saved.is_companion && saved.new == saved.old;
            let new = match if is_only_read { saved.read_back(host) } else { saved.write(host, &saved.new) } {
                // Only a write shows whether the kernel lets an interrupt move, and the others can move without it.
                Err(error) if saved.setting == Setting::IrqAffinity => {
                    refusals.push(error.to_string());
                    saved.old.clone()
                }
                written => written?,
            };
            let [wanted, granted] = [&saved.new, &new].map(|pages| pages.parse::<u64>().ok());
            if self.at_boot && saved.setting.page_bytes().is_some() && granted < wanted {
                return Err(saved.error(format!("there is room for only {new} of {}; ask for fewer", saved.new)));
            }
            // Restoring the machine's boost overwrites a CPU's own, which must not be taken for someone else's change.
            saved.is_unconfirmed = saved.setting == Setting::CpuBoost && new == saved.old;
            saved.new = new;
        }
        self.retain_changed();
        if self.values.is_empty() && !refusals.is_empty() {
            return Err(StepError::NotApplied(refusals.join("; ")));
        }
        report.errors.extend(refusals);
        report.settings.extend(self.results());
        Ok(!self.values.is_empty())
    }

    fn restore(&mut self, restore: &Restore<'_>, report: &mut ChangeReport) -> bool {
        if restore.only.is_some() {
            return false;
        }
        let host = restore.host;
        let online = restore.host.cpu_list("online");
        let (held, due): (Vec<_>, Vec<_>) = self.values.drain(..).partition(|it| restore.held.contains(&it.subject()));
        // All are read first, since one write can change the next value.
        let due = Vec::from_iter(due.into_iter().map(|saved| (saved.read(host), saved)));
        let mut foreign = Subjects::new();
        for (present, saved) in &due {
            if let Some(present) = present.as_ref().filter(|it| !saved.has_set(it, restore.was_interrupted)) {
                let prefix = saved.setting.definition().value_prefix;
                let present = saved.setting.value_name(present);
                report
                    .errors
                    .push(format!("{}: something else has set {prefix}{present} since, which stays", saved.label()));
                foreign.insert(saved.subject());
            }
        }
        let mut offline = BTreeSet::new();
        self.values = held;
        for (present, saved) in due.into_iter().filter(|(_, saved)| !foreign.contains(&saved.subject())) {
            let cpu = saved.setting.cpu_of(&saved.instance);
            let is_done = match (present, cpu.filter(|&cpu| online.as_ref().is_some_and(|it| !it.contains(cpu)))) {
                // The kernel keeps the settings of an offline CPU, and it comes back with them.
                (_, Some(cpu)) => {
                    offline.insert(cpu);
                    false
                }
                (Some(present), None) => saved.restore(host, &present, report),
                (None, None) => {
                    report.notes.push(format!("{} no longer exists", saved.label()));
                    true
                }
            };
            if !is_done {
                self.values.push(saved);
            }
        }
        self.values.sort_by_key(|saved| saved.setting);
        report.add_offline(&offline.into_iter().collect());
        self.values.is_empty()
    }

    fn subjects(&self, _: &dyn Host) -> Subjects {
        self.values.iter().map(SavedSetting::subject).collect()
    }

    fn describe(&self, _: &dyn Host, entry: &mut LoggedChange) {
        let written = self.values.iter().filter(|saved| saved.new != saved.old || saved.is_unconfirmed);
        entry.settings.extend(written.map(|saved| saved.result(&saved.old, &saved.new)));
    }
}
