//! The files that set values at boot: one for systemd-tmpfiles, and a rule for udev that runs it again for a late driver.

use super::host::Host;
use super::setting::{SettingChange, SettingScope};
use super::step::file::{FileStep, read_file};
use super::step_error::StepError;
use crate::ids::CpuSet;
use crate::sysfs::CPU_DIR;
use crate::sysfs::setting::Setting;

pub const BOOT_FILE: &str = "etc/tmpfiles.d/epyctop.conf";
const MARK: &str =
    "# Written by epyctop tune --persist. systemd-tmpfiles applies it at boot, and epyctop undo takes it back.";

const RULE_FILE: &str = "etc/udev/rules.d/90-epyctop.rules";
/// The drivers can be modules, and nothing orders their loading before systemd-tmpfiles.
const RULE: &str = r#"# Written by epyctop tune --persist. It sets the CPUs again once their driver is there.
ACTION=="add", SUBSYSTEM=="module", KERNEL=="acpi_cpufreq|amd_pstate|processor", RUN+="/bin/systemd-tmpfiles --create --boot --prefix=/sys/devices/system/cpu /etc/tmpfiles.d/epyctop.conf"
"#;

/// One write at boot.
pub struct BootWrite {
    /// It may have one `*`.
    pub path: String,
    pub value: String,
}

/// The steps that make these changes at each boot.
pub fn steps(host: &dyn Host, changes: &[SettingChange]) -> Result<Vec<FileStep>, StepError> {
    let mut steps = Vec::new();
    if changes.is_empty() {
        return Ok(steps);
    }
    let online = host.cpu_list("online").unwrap_or_default();
    steps.extend(FileStep::prepare(host, BOOT_FILE, |earlier| boot_text(earlier, changes, &online))?);
    let text = steps.first().map_or_else(|| read_file(host, BOOT_FILE), |step| Ok(step.new.clone()))?;
    if text.contains(CPU_DIR) {
        let rule = |earlier: &str| Ok(if earlier.is_empty() { RULE } else { earlier }.to_owned());
        steps.extend(FileStep::prepare(host, RULE_FILE, rule)?);
    }
    Ok(steps)
}

/// Whether a path matches a pattern that has at most one `*`.
fn matches(pattern: &str, path: &str) -> bool {
    pattern.split_once('*').map_or(pattern == path, |(start, end)| path.starts_with(start) && path.ends_with(end))
}

fn setting_of(path: &str) -> Option<Setting> {
    Setting::ALL.iter().copied().find(|setting| matches(&format!("/{}", setting.path("*")), path))
}

/// The writes of the changes and the earlier ones that they do not replace, in an order that the kernel accepts.
pub fn merged(mut writes: Vec<BootWrite>, changes: &[SettingChange], online: &CpuSet) -> Vec<BootWrite> {
    let companions = changes.iter().filter_map(|change| change.companion(online));
    let side_effects = Vec::from_iter(companions.filter(|companion| !companion.value.is_empty()));
    for effect in &side_effects {
        // The performance governor refuses another preference, so one for all CPUs must now leave its CPUs out.
        if let (Setting::Epp, SettingScope::Cpus(cpus)) = (effect.setting, &effect.scope)
            && let Some(index) = writes.iter().position(|write| write.path == format!("/{}", Setting::Epp.path("*")))
        {
            let others =
                SettingChange::new(Setting::Epp, SettingScope::Cpus(online - cpus), writes.remove(index).value);
            let mut each = writes_of(&others, online);
            each.retain(|new| writes.iter().all(|own| own.path != new.path));
            writes.splice(index..index, each);
        }
    }
    let replaced = Vec::from_iter(changes.iter().chain(&side_effects).flat_map(|change| change.path_patterns(online)));
    writes.retain(|write| !replaced.iter().any(|pattern| matches(pattern, &write.path)));
    writes.extend(changes.iter().flat_map(|change| writes_of(change, online)));
    writes.sort_by_cached_key(|write| setting_of(&write.path));
    writes
}

fn writes_of(change: &SettingChange, online: &CpuSet) -> Vec<BootWrite> {
    change.path_patterns(online).into_iter().map(|path| BootWrite { path, value: change.value.clone() }).collect()
}

pub fn boot_text(earlier: &str, changes: &[SettingChange], online: &CpuSet) -> Result<String, StepError> {
    if !earlier.is_empty() && !earlier.starts_with(MARK) {
        return Err(StepError::Refused(format!("/{BOOT_FILE} was not written by epyctop; rename it")));
    }
    let (mut text, mut writes) = (format!("{MARK}\n"), Vec::new());
    for line in earlier.lines().skip(1) {
        match Vec::from_iter(line.split_whitespace())[..] {
            ["w" | "w!" | "w!-", path, "-", "-", "-", "-", value] if setting_of(path).is_some() => {
                writes.push(BootWrite { path: path.to_owned(), value: value.to_owned() });
            }
            _ => text += &format!("{line}\n"),
        }
    }
    // systemd writes them in the order of the file. `!` is for the boot alone, so that no later run of systemd-tmpfiles
    // replaces a live change. `-` lets a line fail, as that of an offline CPU does.
    for BootWrite { path, value } in merged(writes, changes, online) {
        let kind = if path.starts_with(&format!("/{CPU_DIR}")) { "w!-" } else { "w!" };
        text += &format!("{kind} {path} - - - - {value}\n");
    }
    Ok(text)
}
