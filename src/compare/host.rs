//! The `host` of a snapshot and of a result of `bench`, as it is written and read, and how two differ.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::diff::SettingChanges;
use super::settings::{or_none, settings_of};
use crate::sample::{self, HostLoad, Sample, SevSupport};
use crate::text::Text;
use crate::topology::Generation;

/// What matters most. These are listed even if neither side shows them.
const LEADING: [&str; 10] = [
    "smt",
    "numa-mode",
    "processor",
    "online-cpus",
    "dimms",
    "dimm-speed",
    "bios",
    "microcode",
    "kernel",
    "boot-options",
];

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
#[cfg_attr(test, derive(schemars::JsonSchema), schemars(rename = "Host"))]
pub struct SavedHost {
    pub(super) name: Option<Text>,
    kernel: Option<Text>,
    os: Option<Text>,
    product: Option<Text>,
    pub(super) cpu_model: Option<Text>,
    r#virtual: bool,
    governor: Option<Text>,
    cpufreq_driver: Option<Text>,
    pub(super) caveats: Vec<Text>,
    bios: Option<Text>,
    microcode: Option<Text>,
    boot_options: Option<Vec<Text>>,
    mitigations_off: Option<Vec<Text>>,
    march: Option<Text>,
    hypervisor: Option<Text>,
    sev: Option<SevSupport>,
    uptime_s: Option<u64>,
    load_average: Option<[f64; 3]>,
    /// Those that are known, as text.
    pub(super) settings: BTreeMap<Text, Text>,
}

impl SavedHost {
    pub fn of(sample: &Sample) -> Self {
        let sample::Host { name, kernel, os, product, cpufreq_driver, caveats, .. } = (*sample.host).clone();
        let processor = sample.topology.processor();
        let platform = sample.system.platform.as_deref();
        Self {
            name,
            kernel,
            os,
            product,
            cpu_model: processor.name.clone(),
            r#virtual: processor.is_virtual(),
            governor: sample.governor(),
            cpufreq_driver,
            caveats,
            bios: platform.and_then(|platform| platform.bios.clone()),
            microcode: processor.microcode.clone(),
            boot_options: platform.and_then(|platform| platform.boot_options.clone()),
            mitigations_off: platform.and_then(|platform| platform.mitigations_off.clone()),
            march: Generation::of(processor).map(|generation| generation.march.into()),
            hypervisor: platform.and_then(|platform| platform.hypervisor.clone()),
            sev: platform.and_then(|platform| platform.sev.clone()),
            uptime_s: sample.system.load.map(|load| load.uptime_seconds),
            load_average: sample.system.load.map(HostLoad::averages),
            settings: settings_of(sample),
        }
    }

    /// The fields that are compared where `settings` has no entry of that name on both sides.
    fn fields(&self) -> BTreeMap<&str, String> {
        let text = |field: &Option<Text>| field.as_ref().map(Text::to_string);
        let list = |field: &Option<Vec<Text>>| field.as_ref().map(|words| or_none(words.join(" ")));
        let fields = [
            ("processor", text(&self.cpu_model)),
            ("bios", text(&self.bios)),
            ("microcode", text(&self.microcode)),
            ("kernel", text(&self.kernel)),
            ("boot-options", list(&self.boot_options)),
            ("mitigations-off", list(&self.mitigations_off)),
            ("governor", text(&self.governor)),
            ("cpufreq-driver", text(&self.cpufreq_driver)),
            ("os", text(&self.os)),
            ("product", text(&self.product)),
            ("hypervisor", text(&self.hypervisor)),
            ("virtual", self.cpu_model.is_some().then(|| self.r#virtual.to_string())),
        ];
        fields.into_iter().filter_map(|(name, value)| Some((name, value?))).collect()
    }

    pub(super) fn is_same_machine(&self, other: &Self) -> bool {
        (&self.name, &self.cpu_model) == (&other.name, &other.cpu_model)
    }
}

impl SettingChanges {
    pub(super) fn of_hosts(before: &SavedHost, after: &SavedHost) -> Self {
        let (hosts, mut changes) = ([before, after], Self::default());
        let fields = hosts.map(SavedHost::fields);
        let settings = hosts.iter().flat_map(|host| host.settings.keys().map(|name| &**name));
        let others = BTreeSet::from_iter(settings.chain(fields.iter().flat_map(BTreeMap::keys).copied()));
        for name in LEADING.into_iter().chain(others.into_iter().filter(|name| !LEADING.contains(name))) {
            let [old, new] = match hosts.map(|host| host.settings.get(name).map(Text::to_string)) {
                both @ [Some(_), Some(_)] => both,
                _ => fields.each_ref().map(|fields| fields.get(name).cloned()),
            };
            changes.add(name, old, new);
        }
        changes
    }
}
