//! The settings of a host that a recording holds, as text to compare.

use std::collections::BTreeMap;

use crate::change::Setting;
use crate::ids::CpuSet;
use crate::model::summary;
use crate::sample::Sample;
use crate::text::{Text, size};

/// The value alone if all CPUs share it.
fn by_cpu(values: impl IntoIterator<Item = (String, CpuSet)>) -> Option<String> {
    let values = Vec::from_iter(values.into_iter().filter(|(_, cpus)| !cpus.is_empty()));
    match &values[..] {
        [] => None,
        [(value, _)] => Some(value.clone()),
        _ => Some(Vec::from_iter(values.iter().map(|(value, cpus)| format!("{value} on CPU {cpus}"))).join("; ")),
    }
}

/// Always the same names in the same order. Those that `tune` changes have its names and values.
pub fn settings_of(sample: &Sample) -> Vec<(&'static str, Option<String>)> {
    let (host, topology, platform) = (&sample.host, &sample.topology, sample.system.platform.as_deref());
    let tuning = sample.system.tuning.as_deref();
    let owned = |text: Option<&Text>| text.map(Text::to_string);
    let named = |setting: Setting, number: Option<u32>| Some(setting.value_name(&number?.to_string()).to_owned());
    let of_cpus =
        |values: &BTreeMap<Text, CpuSet>| by_cpu(values.iter().map(|(value, cpus)| (value.to_string(), cpus.clone())));
    let deepest_idle = |disabled: &Vec<CpuSet>| {
        let mut left = topology.online().clone();
        by_cpu(host.cstates.iter().zip(disabled).rev().map(|(name, disabled)| {
            let own = &left - disabled;
            left = &left & disabled;
            (name.to_string(), own)
        }))
    };
    let clock_limits = |limits: &BTreeMap<u64, CpuSet>| {
        let limited = limits.iter().map(|(khz, cpus)| (format!("{} MHz", khz / 1000), cpus.clone()));
        by_cpu(limited.chain([("none".to_owned(), topology.online() - &CpuSet::union_of(limits.values()))]))
    };
    let balancing = tuning.and_then(|it| Some(u32::from(it.numa_balancing?) | u32::from(it.memory_tiering) << 1));
    let pools = sample.memory.iter().map(|node| node.huge_bytes).try_fold(0u64, |sum, bytes| sum.checked_add(bytes?));
    let or_none = |text: String| if text.is_empty() { "none".to_owned() } else { text };
    let boot_options =
        platform.and_then(|it| it.boot_options.as_ref()).or(tuning.and_then(|it| it.boot_options.as_ref()));
    vec![
        ("governor", tuning.map_or_else(|| owned(host.governor.as_ref()), |it| of_cpus(&it.governors))),
        ("epp", tuning.and_then(|it| of_cpus(&it.preferences))),
        ("boost", named(Setting::Boost, tuning.and_then(|it| it.boost).map(u32::from))),
        ("clock-limit", tuning.and_then(|it| clock_limits(&it.clock_limits))),
        ("deepest-idle", tuning.and_then(|it| deepest_idle(it.disabled_states.as_ref()?))),
        ("thp", owned(tuning.and_then(|it| it.thp.as_ref()))),
        ("thp-defrag", owned(tuning.and_then(|it| it.thp_defrag.as_ref()))),
        ("numa-balancing", named(Setting::NumaBalancing, balancing)),
        ("zone-reclaim", named(Setting::ZoneReclaim, tuning.and_then(|it| it.zone_reclaim_mode))),
        ("ksm", named(Setting::Ksm, tuning.and_then(|it| it.ksm_run))),
        ("hugepages", pools.map(size)),
        ("processor", summary::processors(topology)),
        ("online-cpus", Some(topology.online().to_string())),
        ("reserved-cpus", Some(or_none(topology.reserved().to_string()))),
        ("smt", summary::smt(topology)),
        ("numa-mode", topology.numa_mode().map(|mode| mode.to_string())),
        ("cpufreq-driver", owned(host.cpufreq_driver.as_ref())),
        ("kernel", owned(host.kernel.as_ref())),
        ("boot-options", boot_options.map(|options| or_none(options.join(" ")))),
        ("bios", owned(platform.and_then(|it| it.bios.as_ref()))),
        ("microcode", owned(topology.processor().microcode.as_ref())),
    ]
}
