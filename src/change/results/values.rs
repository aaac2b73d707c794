//! The settings, files and properties of units that were written.

use std::collections::BTreeMap;

use crate::ids::IdSet;
use crate::sysfs::setting::Setting;

/// One instance of a setting that was written.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SettingResult {
    pub setting: Setting,
    pub instance: String,
    pub old: String,
    /// As read back.
    pub new: String,
}

impl SettingResult {
    /// `IRQ 41 from CPU 0-15 to 12-13`.
    fn describe(&self, instance: &str) -> String {
        let Self { setting, old, new, .. } = self;
        let label = setting.label(instance);
        let prefix = setting.definition().value_prefix;
        format!("{label} from {prefix}{} to {}", setting.value_name(old), setting.value_name(new))
    }

    /// A line for each result. Numbered instances with the same values share one, as in `governor of CPU 0-767`.
    pub fn describe_all(results: &[Self]) -> Vec<String> {
        let mut groups: BTreeMap<_, (usize, Vec<u32>)> = BTreeMap::new();
        for (index, Self { setting, instance, old, new }) in results.iter().enumerate() {
            let rest = instance.trim_start_matches(|character: char| character.is_ascii_digit());
            let (_, numbers) = groups.entry((setting, rest, old, new)).or_insert((index, Vec::new()));
            numbers.extend(instance.strip_suffix(rest).and_then(|number| number.parse::<u32>().ok()));
        }
        let line = |((_, rest, ..), (index, numbers)): ((_, &str, _, _), (usize, Vec<u32>))| {
            (index, results[index].describe(&format!("{}{rest}", IdSet::from_iter(numbers))))
        };
        BTreeMap::from_iter(groups.into_iter().map(line)).into_values().collect()
    }
}

/// A file that was written. A text is empty where there is no such file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FileResult {
    pub path: String,
    pub old: String,
    pub new: String,
}

impl FileResult {
    pub fn describe(&self) -> String {
        let verb = match (self.old.is_empty(), self.new.is_empty()) {
            (_, true) => "removed",
            (true, _) => "written",
            _ => "rewritten",
        };
        format!("{} {verb}", self.path)
    }
}

/// One property of a systemd unit that was set. An empty value means that it is not set.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PropertyResult {
    pub unit: String,
    pub property: String,
    pub old: String,
    pub new: String,
}

impl PropertyResult {
    /// `AllowedCPUs of db.service from unset to 4-7`.
    pub fn describe(&self) -> String {
        let [old, new] = [&self.old, &self.new].map(|value| if value.is_empty() { "unset" } else { value });
        format!("{} of {} from {old} to {new}", self.property, self.unit)
    }
}

/// The first of them, and how many follow.
pub fn summarize_settings(settings: &[SettingResult], files: &[FileResult]) -> Option<String> {
    let mut lines = SettingResult::describe_all(settings);
    lines.extend(files.iter().map(FileResult::describe));
    Some(format!("{}{}", lines.first()?, and_more(lines.len())))
}

/// Follows the first of a list of `items`.
pub fn and_more(items: usize) -> String {
    if items > 1 { format!(" and {} more", items - 1) } else { String::new() }
}
