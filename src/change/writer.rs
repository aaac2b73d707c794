//! The one way to change the machine. Every change locks the journal first, and `--read-only` refuses that.

use std::fs::File;
use std::io::{self, Write};
use std::path::PathBuf;

use super::control::ChangeControl;
use super::error::ChangeError;
use super::journal::Journal;
use super::results::{ChangeReport, SettingResult};
use super::setting::{SavedSetting, Setting, SettingChange};
use crate::sysfs::SysFs;

pub struct Writer {
    /// The folder that holds the settings' files and the journal: `/`, or a test's own.
    pub root: PathBuf,
    pub read_only: bool,
}

impl Writer {
    pub fn live(read_only: bool) -> Self {
        Self { root: "/".into(), read_only }
    }

    pub(super) fn begin(&self, control: &ChangeControl<'_>) -> Result<Journal, ChangeError> {
        if self.read_only {
            return Err(ChangeError::ReadOnly);
        }
        Journal::open(&self.root)?.locked(control)
    }

    /// Saves the old values in the journal, writes the new one, and reads it back.
    pub fn set(&self, change: &SettingChange, control: &ChangeControl<'_>) -> Result<ChangeReport, ChangeError> {
        let journal = self.begin(control)?;
        let (setting, mut report) = (change.setting, ChangeReport::of_new_batch());
        let mut saved = Vec::new();
        for instance in change.instances() {
            let (owner, new) = (self.owner(setting, &instance), change.value.clone());
            match self.read(setting, &instance) {
                Some(old) => saved.push(SavedSetting { setting, instance, owner, old, new }),
                None => report.errors.push(format!(
                    "{}: /{} does not exist",
                    setting.label(&instance),
                    setting.path(&instance)
                )),
            }
        }
        journal.save_settings(report.batch, &saved)?;
        saved.retain_mut(|saved| {
            let written = self.write(saved, &saved.old, &change.value, &mut report);
            written.map(|new| saved.new = new).is_some()
        });
        report.add_error(journal.save_settings(report.batch, &saved));
        Ok(report)
    }

    /// Restores one old value, unless something else has changed it since. Returns false if it should be tried again.
    pub(super) fn restore_setting(&self, saved: &SavedSetting, report: &mut ChangeReport) -> bool {
        let SavedSetting { setting, instance, owner, old, new } = saved;
        let (label, prefix) = (setting.label(instance), setting.definition().value_prefix);
        match self.read(*setting, instance).filter(|_| self.owner(*setting, instance) == *owner) {
            Some(present) if present == *new || present == *old => {
                return self.write(saved, &present, old, report).is_some();
            }
            Some(present) => {
                report.errors.push(format!("{label}: something else has set {prefix}{present} since, which stays"))
            }
            None => report.notes.push(format!("{label} no longer exists")),
        }
        true
    }

    /// Of a file that lists its choices, such as `always [madvise] never`, this is the chosen one.
    fn read(&self, setting: Setting, instance: &str) -> Option<String> {
        let text = SysFs::at(&self.root).text(&setting.path(instance))?;
        Some(text.split(['[', ']']).nth(1).unwrap_or(&text).to_owned())
    }

    pub(super) fn owner(&self, setting: Setting, instance: &str) -> Option<String> {
        Some(SysFs::at(&self.root).text(&setting.owner_path(instance)?)?.split(',').next()?.to_owned())
    }

    /// Adds the result to the report, and returns the value as read back.
    fn write(&self, saved: &SavedSetting, old: &str, value: &str, report: &mut ChangeReport) -> Option<String> {
        let SavedSetting { setting, instance, .. } = saved.clone();
        let write = || {
            let file = File::options().write(true).truncate(true).open(self.root.join(setting.path(&instance)));
            let mut file = file.map_err(|error| match error.kind() {
                io::ErrorKind::PermissionDenied => "not permitted; run as root".to_owned(),
                _ => error.to_string(),
            })?;
            file.write_all(format!("{value}\n").as_bytes()).map_err(|error| {
                let known = setting.definition().errors.iter().find(|(errno, _)| error.raw_os_error() == Some(*errno));
                known.map_or_else(|| error.to_string(), |(_, meaning)| meaning.to_string())
            })?;
            self.read(setting, &instance).ok_or_else(|| "it cannot be read back".to_owned())
        };
        let new =
            write().inspect_err(|reason| report.errors.push(format!("{}: {reason}", setting.label(&instance)))).ok()?;
        report.settings.push(SettingResult { setting, instance, old: old.to_owned(), new: new.clone() });
        Some(new)
    }
}
