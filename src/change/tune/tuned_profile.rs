//! A profile for tuned, which sets the values in place of the boot file.

use super::error::TuneError;
use super::plan::TunePlan;
use crate::change::boot_file::{BootWrite, merged};
use crate::change::step::file::read_file;

const NAME: &str = "epyctop";
const SAVED: [&str; 2] = ["etc/tuned/profiles/epyctop/tuned.conf", "etc/tuned/epyctop/tuned.conf"];
/// A higher priority is applied later, and so overrides what the base profile's cpu and vm sections set.
const PRIORITY: &str = "priority=100";

/// What a new profile builds on.
#[derive(Default)]
struct EarlierProfile {
    summary: Option<String>,
    includes: Vec<String>,
    writes: Vec<BootWrite>,
    /// The sections that someone else has added.
    other_lines: String,
}

impl EarlierProfile {
    fn parse(text: &str) -> Self {
        let (mut profile, mut section) = (Self::default(), "");
        for line in text.lines().map(str::trim).filter(|line| !line.is_empty()) {
            section = if line.starts_with('[') { line } else { section };
            let pair = line.split_once('=').filter(|_| !line.starts_with('#'));
            let write = |path, value: &str| BootWrite { path, value: value.to_owned() };
            match (section, pair.map(|(key, value)| (key.trim(), value.trim()))) {
                ("[main]", Some(("summary", summary))) => profile.summary = Some(summary.to_owned()),
                ("[main]", Some(("include", names))) => profile.includes.extend(names.split(',').map(String::from)),
                ("[sysctl]", Some((key, value))) => {
                    profile.writes.push(write(format!("/proc/sys/{}", key.replace('.', "/")), value));
                }
                ("[sysfs]", Some((path, value))) if path.starts_with('/') => {
                    profile.writes.push(write(path.into(), value))
                }
                ("" | "[main]" | "[sysctl]" | "[sysfs]", _) => {}
                _ => profile.other_lines += &format!("{line}\n"),
            }
        }
        profile
    }
}

impl TunePlan<'_> {
    /// A profile that extends the active ones, which are separated by commas. It replaces epyctop's earlier profile, so it
    /// has all that was in that.
    pub fn tuned_profile(&self, active: Option<&str>) -> Result<String, TuneError> {
        let active = Vec::from_iter(active.into_iter().flat_map(|names| names.split(',')));
        let mut earlier = EarlierProfile::default();
        if active.contains(&NAME) {
            let texts: Vec<String> =
                SAVED.iter().map(|path| read_file(&*self.target.writer.host, path)).collect::<Result<_, _>>()?;
            let text = texts.iter().find(|text| !text.trim().is_empty()).ok_or(TuneError::LostProfile)?;
            earlier = EarlierProfile::parse(text);
        }
        earlier.includes.extend(active.into_iter().filter(|&name| name != NAME).map(String::from));
        let own = self.settings.iter().map(|it| format!("{} {}", it.before.name, it.wanted));
        let is_replaced =
            |clause: &str| self.settings.iter().any(|it| clause.split(' ').next() == Some(it.before.name));
        let kept = earlier.summary.iter().flat_map(|summary| summary.split("; ")).filter(|clause| !is_replaced(clause));
        let summary = Vec::from_iter(kept.map(String::from).chain(own)).join("; ");
        let mut profile = format!(
            "# Save as {NAME}/tuned.conf in /etc/tuned, or in /etc/tuned/profiles if that exists.\n\
             # Then run: tuned-adm profile {NAME}\n[main]\nsummary={summary}\n"
        );
        if !earlier.includes.is_empty() {
            profile += &format!("include={}\n", earlier.includes.join(","));
        }
        let (mut sysctl, mut sysfs) = (String::new(), String::new());
        for BootWrite { path, value } in merged(earlier.writes, &self.changes_at_boot(), self.target.topology.online())
        {
            match path.strip_prefix("/proc/sys/") {
                Some(key) => sysctl += &format!("{}={value}\n", key.replace('/', ".")),
                None => sysfs += &format!("{path}={value}\n"),
            }
        }
        let sections = [("[sysctl]\n".to_owned(), sysctl), (format!("[sysfs]\n{PRIORITY}\n"), sysfs)];
        for (heading, lines) in sections.into_iter().chain([(String::new(), earlier.other_lines)]) {
            if !lines.is_empty() {
                profile += &format!("\n{heading}{lines}");
            }
        }
        Ok(profile)
    }
}
