//! The one way to change the machine. Every change locks the journal first, and `--read-only` refuses that.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use super::config_file::replace_file;
use super::control::ChangeControl;
use super::error::ChangeError;
use super::journal::{BatchId, Journal};
use super::results::{ChangeReport, SettingResult};
use super::setting::{SavedSetting, Setting, SettingChange};
use crate::sysfs::{CPU_DIR, SysFs};

#[derive(Clone)]
pub struct Writer {
    /// The folder that holds the settings' files and the journal: `/`, or a test's own.
    pub(super) root: PathBuf,
    read_only: bool,
    /// One undo takes back all changes of a group.
    pub(super) group: Option<BatchId>,
}

impl Writer {
    pub fn at(root: PathBuf, read_only: bool) -> Self {
        Self { root, read_only, group: None }
    }

    pub fn live(read_only: bool) -> Self {
        Self::at("/".into(), read_only)
    }

    pub fn ensure_enabled(&self) -> Result<(), ChangeError> {
        if self.read_only { Err(ChangeError::ReadOnly) } else { Ok(()) }
    }

    pub(super) fn begin(&self, control: &ChangeControl<'_>) -> Result<Journal, ChangeError> {
        self.ensure_enabled()?;
        Journal::open(&self.root, self.group)?.locked(control)
    }

    /// Saves the old values in the journal, writes the new one, and reads it back. It goes on after a failure.
    pub fn set(&self, change: &SettingChange, control: &ChangeControl<'_>) -> Result<ChangeReport, ChangeError> {
        let (journal, mut report) = (self.begin(control)?, ChangeReport::of_new_batch());
        let mut saved = self.read_old_values(std::slice::from_ref(change), &mut report);
        journal.save_settings(report.batch, &saved)?;
        saved.retain_mut(|saved| self.write_new_value(saved, &mut report));
        report.add_error(journal.save_settings(report.batch, &saved));
        Ok(report)
    }

    /// Makes all the changes or none. An instance that already has its value is left out of the journal and the report.
    pub(super) fn set_all(&self, changes: &[SettingChange], journal: &Journal) -> Result<ChangeReport, ChangeError> {
        let mut report = ChangeReport::of_new_batch();
        let mut saved = self.check_settings(changes)?;
        journal.save_settings(report.batch, &saved)?;
        if !saved.iter_mut().all(|saved| self.write_new_value(saved, &mut report)) {
            let (reason, mut restored) = (report.errors.join("; "), ChangeReport::default());
            saved.retain(|saved| !self.restore_setting(saved, &mut restored));
            journal.save_settings(report.batch, &saved)?;
            return Err(ChangeError::Refused(match restored.errors.first() {
                None => format!("{reason}; the other writes were taken back, so nothing was changed"),
                Some(error) => format!("{reason}; taking the others back failed too ({error}), so run epyctop undo"),
            }));
        }
        retain_changed(&mut saved);
        report.settings.retain(|result| result.new != result.old);
        report.add_error(journal.save_settings(report.batch, &saved));
        Ok(report)
    }

    /// Returns the instances that would change, or refuses if this user cannot write one of them. It changes nothing.
    pub(super) fn check_settings(&self, changes: &[SettingChange]) -> Result<Vec<SavedSetting>, ChangeError> {
        let mut report = ChangeReport::default();
        let mut saved = self.read_old_values(changes, &mut report);
        retain_changed(&mut saved);
        let denial = saved.iter().find_map(|SavedSetting { setting, instance, .. }| {
            // The boot file, and even its folder, may not exist yet.
            let path = self.root.join(setting.path(instance));
            let existing = path.ancestors().find(|path| path.exists())?;
            let error = rustix::fs::access(existing, rustix::fs::Access::WRITE_OK).err()?;
            Some(format!("{}: {}", setting.label(instance), describe_open_error(&error.into())))
        });
        match report.errors.into_iter().next().or(denial) {
            Some(reason) => Err(ChangeError::Refused(format!("{reason}; nothing was changed"))),
            None => Ok(saved),
        }
    }

    /// With the changes' side effects, and in the order for writing.
    fn read_old_values(&self, changes: &[SettingChange], report: &mut ChangeReport) -> Vec<SavedSetting> {
        let online = SysFs::at(&self.root).parse(&format!("{CPU_DIR}/online")).unwrap_or_default();
        let is_unasked = |effect: &SettingChange| changes.iter().all(|change| change.setting != effect.setting);
        let effects = changes.iter().filter_map(|change| change.side_effect(&online)).filter(is_unasked);
        let mut saved = Vec::new();
        for (change, is_asked) in changes.iter().map(|it| (it.clone(), true)).chain(effects.map(|it| (it, false))) {
            let setting = change.setting;
            for instance in change.instances() {
                let (owner, new, group) = (self.owner(setting, &instance), change.value.clone(), self.group);
                match self.read(setting, &instance) {
                    Some(old) => {
                        saved.push(SavedSetting { setting, instance, owner, old, new, is_unconfirmed: true, group })
                    }
                    None if is_asked => {
                        let (label, path) = (setting.label(&instance), setting.path(&instance));
                        report.errors.push(format!("{label}: /{path} does not exist"));
                    }
                    None => {}
                }
            }
        }
        saved.sort_by_key(|saved| saved.setting);
        saved
    }

    /// Returns false if the write failed.
    fn write_new_value(&self, saved: &mut SavedSetting, report: &mut ChangeReport) -> bool {
        let Some(new) = self.write(saved, &saved.old, &saved.new, report) else { return false };
        // Restoring the machine's boost overwrites a CPU's own, which must not be taken for someone else's change.
        saved.is_unconfirmed = saved.setting == Setting::CpuBoost && new == saved.old;
        saved.new = new;
        true
    }

    /// Restores one old value, unless something else has changed it since. Returns false if it should be tried again.
    pub(super) fn restore_setting(&self, saved: &SavedSetting, report: &mut ChangeReport) -> bool {
        let SavedSetting { setting, instance, owner, old, new, is_unconfirmed, .. } = saved;
        let (label, prefix) = (setting.label(instance), setting.definition().value_prefix);
        match self.read(*setting, instance).filter(|_| self.owner(*setting, instance) == *owner) {
            Some(present) if present == *new || present == *old || *is_unconfirmed => {
                let Some(restored) = self.write(saved, &present, old, report) else { return false };
                if restored != *old && setting.page_bytes().is_some() {
                    report.errors.push(format!("{label}: there are {restored} in place of {old}; undo again later"));
                    return false;
                }
            }
            Some(_) if *setting == Setting::BootFile => {
                report.errors.push(format!("{label} was edited since, and stays"))
            }
            Some(present) => {
                let present = setting.value_name(&present);
                report.errors.push(format!("{label}: something else has set {prefix}{present} since, which stays"))
            }
            None => report.notes.push(format!("{label} no longer exists")),
        }
        true
    }

    /// Of a file that lists its choices, such as `always [madvise] never`, this is the chosen one.
    pub(super) fn read(&self, setting: Setting, instance: &str) -> Option<String> {
        if setting == Setting::BootFile {
            return match fs::read_to_string(self.root.join(setting.path(instance))) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => Some(String::new()),
                text => text.ok(),
            };
        }
        let text = SysFs::at(&self.root).text(&setting.path(instance))?;
        Some(text.split(['[', ']']).nth(1).unwrap_or(&text).to_owned())
    }

    pub(super) fn owner(&self, setting: Setting, instance: &str) -> Option<String> {
        Some(SysFs::at(&self.root).text(&setting.owner_path(instance)?)?.split(',').next()?.to_owned())
    }

    /// Adds the result to the report, and returns the value as read back.
    fn write(&self, saved: &SavedSetting, old: &str, value: &str, report: &mut ChangeReport) -> Option<String> {
        let SavedSetting { setting, instance, .. } = saved.clone();
        let path = self.root.join(setting.path(&instance));
        let write = || {
            // An earlier write may have set it already, and the kernel may then refuse even the same value.
            if self.read(setting, &instance).as_deref() == Some(value) {
                return Ok(value.to_owned());
            }
            match setting {
                Setting::BootFile => replace_file(&path, value).map_err(|error| describe_open_error(&error))?,
                _ => write_kernel_file(setting, &path, value)?,
            }
            self.read(setting, &instance).ok_or_else(|| "it cannot be read back".to_owned())
        };
        let new = report.add_error(write().map_err(|reason| format!("{}: {reason}", setting.label(&instance))))?;
        report.settings.push(SettingResult { setting, instance, old: old.to_owned(), new: new.clone() });
        Some(new)
    }
}

/// Switching the machine's boost back switches every CPU, so an undo also needs those that did not change now.
fn retain_changed(saved: &mut Vec<SavedSetting>) {
    let switches_boost = saved.iter().any(|saved| saved.setting == Setting::Boost && saved.new != saved.old);
    saved.retain(|saved| saved.new != saved.old || (switches_boost && saved.setting == Setting::CpuBoost));
}

fn describe_open_error(error: &io::Error) -> String {
    match error.kind() {
        io::ErrorKind::PermissionDenied => "not permitted; run as root".to_owned(),
        io::ErrorKind::ReadOnlyFilesystem => {
            "its file system is read-only, as in a container; run on the host".to_owned()
        }
        _ => error.to_string(),
    }
}

fn write_kernel_file(setting: Setting, path: &Path, value: &str) -> Result<(), String> {
    let mut file =
        File::options().write(true).truncate(true).open(path).map_err(|error| describe_open_error(&error))?;
    file.write_all(format!("{value}\n").as_bytes()).map_err(|error| {
        let known = setting.definition().errors.iter().find(|(errno, _)| error.raw_os_error() == Some(*errno));
        known.map_or_else(|| error.to_string(), |(_, meaning)| meaning.to_string())
    })
}
