//! The drop-ins that epyctop writes where `systemctl set-property` alone would not last.

use serde::{Deserialize, Serialize};

use crate::change::host::Host;
use crate::change::step::file::{FileStep, read_file, write_file};
use crate::change::step_error::StepError;
use crate::change::systemctl::{Lifetime, QUOTA, UnitProperties};

/// Lines are only ever added at its end, so that an undo finds them in a file that someone has edited.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DropIn {
    pub property: String,
    pub file: FileStep,
}

pub fn drop_in_head(unit: &str) -> String {
    let section = match unit.rsplit('.').next() {
        Some("scope") => "Scope",
        Some("slice") => "Slice",
        _ => "Service",
    };
    format!("# Written by epyctop pin --persist. epyctop undo takes it back.\n[{section}]\n")
}

/// The name of the drop-in that `set-property` writes.
pub fn control_name(property: &str) -> String {
    format!("50-{property}.conf")
}

impl DropIn {
    /// What a property needs in order to have this value after a reload. An empty value clears it.
    pub fn prepare(
        host: &dyn Host,
        unit: &str,
        shown: &UnitProperties,
        property: &str,
        value: &str,
        lifetime: Lifetime,
    ) -> Result<Option<Self>, StepError> {
        let overrides = |path: String| {
            let assigns = |line: &str| line.split_once('=').is_some_and(|(name, _)| name.trim() == property);
            path.rsplit('/').next() > Some(&control_name(property))
                && read_file(host, path.trim_start_matches('/')).is_ok_and(|text| text.lines().any(assigns))
        };
        // The drop-in of an earlier set-property hides that of one with --runtime, which has the same name.
        let may_be_hidden = lifetime == Lifetime::UntilReboot && !shown.value(property).is_empty();
        let (prefix, lines) = if may_be_hidden || shown.drop_ins().any(overrides) {
            ("zzz", format!("{property}=\n{property}={value}\n"))
        } else if property != QUOTA && !shown.value(property).is_empty() {
            // Before systemd 254, the drop-in of set-property adds to an earlier list, and does not replace it. This one
            // sorts before that, so that a later set-property still wins.
            ("49", format!("{property}=\n"))
        } else {
            return Ok(None);
        };
        let append = |old: &str| {
            Ok(match old {
                "" => drop_in_head(unit) + &lines,
                _ if old.ends_with(&format!("\n{lines}")) => old.to_owned(),
                _ if old.ends_with('\n') => format!("{old}{lines}"),
                _ => format!("{old}\n{lines}"),
            })
        };
        let path = format!("{}/system/{unit}.d/{prefix}-epyctop-{property}.conf", lifetime.folder());
        Ok(FileStep::prepare(host, &path, append)?.map(|file| Self { property: property.to_owned(), file }))
    }

    /// Takes out the lines that it added, and keeps those that anyone else has added since.
    pub fn restore(&self, host: &dyn Host) -> Result<(), StepError> {
        let FileStep { path, old, new } = &self.file;
        let present = read_file(host, path)?;
        if present == *old {
            return Ok(());
        }
        if present == *new {
            return write_file(host, path, old);
        }
        let mut lines = Vec::from_iter(present.lines());
        let count = |lines: &[&str], wanted: &str| lines.iter().filter(|line| **line == wanted).count();
        let earlier = Vec::from_iter(old.lines());
        for added in new.get(old.len()..).unwrap_or_default().lines().filter(|line| line.contains('=')) {
            if count(&lines, added) > count(&earlier, added)
                && let Some(position) = lines.iter().rposition(|line| *line == added)
            {
                lines.remove(position);
            }
        }
        write_file(host, path, &String::from_iter(lines.iter().map(|line| format!("{line}\n"))))
    }
}
