//! The step that writes a file in `/etc`.

use std::{fs, io};

use serde::{Deserialize, Serialize};

use super::kind::{Phase, Restore, StepKind, Subject, Subjects};
use crate::change::control::ChangeControl;
use crate::change::host::Host;
use crate::change::results::{ChangeReport, FileResult, LoggedChange};
use crate::change::step_error::StepError;
use crate::sysfs::cgroup_name::raw_path;

/// A text is empty where there is no such file.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FileStep {
    /// Without the leading slash.
    pub path: String,
    pub old: String,
    pub new: String,
}

pub fn read_file(host: &dyn Host, path: &str) -> Result<String, StepError> {
    match fs::read_to_string(host.root().join(path)) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(String::new()),
        text => text.map_err(|error| StepError::of_file(path, error)),
    }
}

/// An empty text removes the file, and a unit's folder of drop-ins if that is then empty.
pub fn write_file(host: &dyn Host, path: &str, text: &str) -> Result<(), StepError> {
    let file = host.root().join(path);
    let result = if text.is_empty() { host.remove_file(&file) } else { host.replace_file(&file, text, 0o644) };
    if text.is_empty()
        && (path.starts_with("etc/systemd/") || path.starts_with("run/systemd/"))
        && let Some(folder) = file.parent()
    {
        let _ = fs::remove_dir(folder);
    }
    result.map_err(|error| StepError::of_file(path, error))
}

pub fn check_writable(host: &dyn Host, path: &str) -> Result<(), StepError> {
    host.check_writable(&host.root().join(raw_path(path))).map_err(|error| StepError::of_file(path, error))
}

impl FileStep {
    /// `edit` makes the new text from the old. None if they are equal.
    pub fn prepare(
        host: &dyn Host,
        path: &str,
        edit: impl FnOnce(&str) -> Result<String, StepError>,
    ) -> Result<Option<Self>, StepError> {
        let old = read_file(host, path)?;
        let new = edit(&old)?;
        if new == old {
            return Ok(None);
        }
        check_writable(host, path)?;
        Ok(Some(Self { path: path.to_owned(), old, new }))
    }

    fn result(&self, old: &str, new: &str) -> FileResult {
        FileResult { path: format!("/{}", self.path), old: old.to_owned(), new: new.to_owned() }
    }

    fn try_restore(&self, host: &dyn Host, report: &mut ChangeReport) -> Result<(), StepError> {
        let present = read_file(host, &self.path)?;
        if present == self.new {
            write_file(host, &self.path, &self.old)?;
            report.files.push(self.result(&self.new, &self.old));
        } else if present != self.old {
            report.errors.push(format!("/{} was edited since, and stays", self.path));
        }
        Ok(())
    }
}

impl StepKind for FileStep {
    fn phase(&self) -> Phase {
        Phase::Configuration
    }

    fn outlasts_reboot(&self) -> bool {
        true
    }

    fn preview(&self, _: &dyn Host, report: &mut ChangeReport) {
        report.files.push(self.result(&self.old, &self.new));
    }

    fn apply(&mut self, host: &dyn Host, _: &ChangeControl<'_>, report: &mut ChangeReport) -> Result<bool, StepError> {
        write_file(host, &self.path, &self.new)?;
        self.preview(host, report);
        Ok(true)
    }

    fn restore(&mut self, restore: &Restore<'_>, report: &mut ChangeReport) -> bool {
        if restore.only.is_some() || restore.held.contains(&Subject::File(self.path.clone())) {
            return false;
        }
        let result = self.try_restore(restore.host, report);
        report.add_error(result).is_some()
    }

    fn subjects(&self, _: &dyn Host) -> Subjects {
        [Subject::File(self.path.clone())].into()
    }

    fn describe(&self, _: &dyn Host, entry: &mut LoggedChange) {
        entry.files.push(self.result(&self.old, &self.new));
    }
}
