//! The daemons that set the same files as `tune`.

use super::plan::TunePlan;
use super::state::TuneTarget;
use crate::text::Text;

#[derive(Debug, Default)]
pub struct TuningDaemons {
    tuned: bool,
    power_profiles: bool,
    ksmtuned: bool,
    /// The profiles that tuned applies.
    pub tuned_profile: Option<Text>,
}

impl TuningDaemons {
    pub fn find(target: &TuneTarget<'_>) -> Self {
        let files = target.files();
        let pids = files.list("proc").into_iter().filter(|name| name.parse::<u32>().is_ok());
        let names = Vec::from_iter(pids.filter_map(|pid| files.text(&format!("proc/{pid}/comm"))));
        // tuned lists several active profiles with spaces, and includes them with commas.
        let active = files.filled_text("etc/tuned/active_profile").map(|profiles| profiles.replace(' ', ","));
        Self {
            tuned: names.iter().any(|name| name == "tuned"),
            ksmtuned: names.iter().any(|name| name == "ksmtuned"),
            // The kernel cuts a name to 15 bytes.
            power_profiles: names.iter().any(|name| name == "power-profiles-"),
            tuned_profile: active.map(Text::from),
        }
    }

    pub fn warnings(&self, plan: &TunePlan<'_>) -> Vec<String> {
        let mut warnings = Vec::new();
        if self.tuned {
            let profile = self.tuned_profile.as_deref().unwrap_or("(unknown)");
            warnings.push(format!(
                "tuned runs, and overwrites what its profile {profile} sets at each restart and boot; --format tuned \
                 prints a profile with these values"
            ));
        }
        let names = plan.settings.iter().map(|planned| planned.before.name);
        let of_power = Vec::from_iter(names.filter(|name| ["governor", "epp", "boost"].contains(name)));
        if self.power_profiles && !of_power.is_empty() {
            warnings.push(format!(
                "power-profiles-daemon runs, and overwrites {} at boot and when its profile changes; to stop that, \
                 run systemctl mask --now power-profiles-daemon",
                of_power.join(", ")
            ));
        }
        if self.ksmtuned && plan.settings.iter().any(|planned| planned.before.name == "ksm") {
            let warning =
                "ksmtuned runs, and overwrites ksm every 60 s; to stop that, run systemctl disable --now ksmtuned";
            warnings.push(warning.to_owned());
        }
        warnings.extend(plan.target.latency_warning(plan.settings.iter().map(|planned| &planned.before)));
        warnings
    }
}
