//! The files that set values at boot: one for systemd-tmpfiles, or a profile for tuned.

use crate::change::setting::{Setting, SettingChange};
use crate::ids::CpuSet;

const MARK: &str =
    "# Written by epyctop tune --persist. systemd-tmpfiles applies it at boot, and epyctop undo takes it back.";

/// Whether a path matches a pattern that has at most one `*`.
fn matches(pattern: &str, path: &str) -> bool {
    pattern.split_once('*').map_or(pattern == path, |(start, end)| path.starts_with(start) && path.ends_with(end))
}

/// The changes' lines, and those of the earlier file that they do not replace. `earlier` is None if that is unreadable.
pub fn merged(earlier: Option<&str>, changes: &[SettingChange], online: &CpuSet) -> Result<String, String> {
    let Some(earlier) = earlier.filter(|text| text.is_empty() || text.starts_with(MARK)) else {
        return Err(format!("{} was not written by epyctop; rename it", Setting::BootFile.label("")));
    };
    let side_effects = Vec::from_iter(changes.iter().filter_map(|change| change.side_effect(online)));
    let replaced = Vec::from_iter(changes.iter().chain(&side_effects).flat_map(|change| change.path_patterns(online)));
    let path_of = |line: &str| line.split_whitespace().nth(1).unwrap_or_default().to_owned();
    let kept = earlier.lines().skip(1).filter(|line| !replaced.iter().any(|pattern| matches(pattern, &path_of(line))));
    let mut lines = Vec::from_iter(kept.map(String::from));
    lines.extend(writes(changes, online).map(|(path, value)| format!("w {path} - - - - {value}")));
    // systemd writes them in the order of the file.
    let is_of = |setting: Setting, line: &str| matches(&format!("/{}", setting.path("*")), &path_of(line));
    lines.sort_by_cached_key(|line| Setting::ALL.iter().position(|&setting| is_of(setting, line)));
    Ok(format!("{MARK}\n{}\n", lines.join("\n")))
}

fn writes<'a>(changes: &'a [SettingChange], online: &'a CpuSet) -> impl Iterator<Item = (String, &'a str)> {
    let paths = |change: &SettingChange| change.path_patterns(online);
    changes.iter().flat_map(move |change| paths(change).into_iter().map(|path| (path, &*change.value)))
}

pub fn tuned_profile(summary: &str, base: Option<&str>, changes: &[SettingChange], online: &CpuSet) -> String {
    let mut profile = format!(
        "# Save as epyctop/tuned.conf in /etc/tuned, or in /etc/tuned/profiles if that exists.\n\
         # Then run: tuned-adm profile epyctop\n[main]\nsummary={summary}\n"
    );
    profile.extend(base.map(|base| format!("include={base}\n")));
    let (mut sysctl, mut sysfs) = (String::new(), String::new());
    for (path, value) in writes(changes, online) {
        match path.strip_prefix("/proc/sys/") {
            Some(key) => sysctl += &format!("{}={value}\n", key.replace('/', ".")),
            None => sysfs += &format!("{path}={value}\n"),
        }
    }
    // A higher priority is applied later, and so overrides what the base profile's cpu and vm sections set.
    for (heading, lines) in [("[sysctl]", sysctl), ("[sysfs]\npriority=100", sysfs)] {
        if !lines.is_empty() {
            profile += &format!("\n{heading}\n{lines}");
        }
    }
    profile
}
