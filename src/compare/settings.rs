//! The settings of a host that a sample holds, as text to compare.

use std::collections::{BTreeMap, BTreeSet};

use crate::ids::CpuSet;
use crate::model::{Dimms, summary};
use crate::sample::Sample;
use crate::sysfs::setting::Setting;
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

pub fn or_none(text: String) -> String {
    if text.is_empty() { "none".to_owned() } else { text }
}

pub fn smt_setting(threads_per_core: Option<usize>) -> (&'static str, Option<String>) {
    ("smt", threads_per_core.map(summary::smt_of))
}

/// From the socket, the bytes and the MT/s of each DIMM.
pub fn dimm_settings(dimms: &[(Option<u32>, Option<u64>, Option<u32>)]) -> [(&'static str, Option<String>); 2] {
    let (mut by_size, mut by_socket) = (BTreeMap::<_, usize>::new(), BTreeMap::<_, usize>::new());
    for &(socket, bytes, _) in dimms {
        *by_size.entry(bytes).or_default() += 1;
        *by_socket.entry(socket).or_default() += 1;
    }
    let sizes = by_size.iter().map(|(bytes, count)| format!("{count} × {}", bytes.map_or("unknown size".into(), size)));
    let mut sizes = Vec::from_iter(sizes).join(", ");
    if BTreeSet::from_iter(by_socket.values()).len() > 1 {
        sizes += &format!(" ({} by socket)", Vec::from_iter(by_socket.values().map(usize::to_string)).join(" + "));
    }
    let speeds = BTreeSet::from_iter(dimms.iter().filter_map(|&(.., mts)| mts));
    let speeds = Vec::from_iter(speeds.iter().map(|mts| format!("{mts} MT/s"))).join(", ");
    [("dimms", sizes), ("dimm-speed", speeds)].map(|(name, text)| (name, Some(text).filter(|text| !text.is_empty())))
}

/// Those that are known. The ones that `tune` changes have its names and values.
pub fn settings_of(sample: &Sample) -> BTreeMap<Text, Text> {
    let Sample { host, topology, .. } = sample;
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
    let dimms = Vec::from_iter(Dimms::of(sample).installed().map(|it| (it.socket, it.slot.bytes, it.slot.mts)));
    let reserved = topology.reserved().to_string();
    let boot_options = sample.system.boot_options();
    // A capture without the boot line, such as hwloc's XML, does not show which CPUs are reserved.
    let knows_reserved = sample.time.is_some() || boot_options.is_some() || !reserved.is_empty();
    let settings = [
        ("governor", tuning.map_or_else(|| owned(host.governor.as_ref()), |it| of_cpus(&it.governors))),
        ("epp", tuning.and_then(|it| of_cpus(&it.preferences))),
        ("boost", named(Setting::Boost, tuning.and_then(|it| it.boost).map(u32::from))),
        ("clock-limit", tuning.filter(|it| it.top_khz.is_some()).and_then(|it| clock_limits(&it.clock_limits))),
        ("deepest-idle", tuning.and_then(|it| deepest_idle(it.disabled_states.as_ref()?))),
        ("thp", owned(tuning.and_then(|it| it.thp.as_ref()))),
        ("thp-defrag", owned(tuning.and_then(|it| it.thp_defrag.as_ref()))),
        ("numa-balancing", named(Setting::NumaBalancing, balancing)),
        ("zone-reclaim", named(Setting::ZoneReclaim, tuning.and_then(|it| it.zone_reclaim_mode))),
        ("ksm", named(Setting::Ksm, tuning.and_then(|it| it.ksm_run))),
        ("hugepages", pools.filter(|_| !sample.memory.is_empty()).map(size)),
        ("processor", summary::processors(topology)),
        ("online-cpus", Some(topology.online().to_string())),
        ("reserved-cpus", knows_reserved.then(|| or_none(reserved))),
        smt_setting(topology.threads_per_core()),
        ("numa-mode", topology.numa_mode().map(|mode| mode.to_string())),
        ("boot-options", boot_options.map(|options| or_none(options.join(" ")))),
    ];
    let settings = settings.into_iter().chain(dimm_settings(&dimms));
    settings.filter_map(|(name, value)| Some((name.into(), value?.into()))).collect()
}

pub struct SettingDifference {
    pub name: Text,
    pub before: Text,
    pub after: Text,
}

/// The settings that both samples know, and that differ.
pub fn changed_settings(before: &Sample, after: &Sample) -> Vec<SettingDifference> {
    let pools = |sample: &Sample| Vec::from_iter(sample.memory.iter().map(|node| node.huge_bytes));
    let (earlier, later) = (&before.system, &after.system);
    // Nearly always nothing has changed, which is much quicker to see than what has.
    if (&before.host, &before.topology, &earlier.tuning) == (&after.host, &after.topology, &later.tuning)
        && (&earlier.platform, pools(before)) == (&later.platform, pools(after))
    {
        return Vec::new();
    }
    let with_versions = |sample: &Sample| {
        let bios = sample.system.platform.as_ref().and_then(|platform| platform.bios.clone());
        let versions = [("kernel", sample.host.kernel.clone()), ("bios", bios)];
        let mut settings = settings_of(sample);
        settings.extend(versions.into_iter().filter_map(|(name, value)| Some((name.into(), value?))));
        settings
    };
    let mut earlier = with_versions(before);
    let pairs = with_versions(after)
        .into_iter()
        .filter_map(|(name, after)| Some(SettingDifference { before: earlier.remove(&name)?, name, after }));
    pairs.filter(|setting| setting.before != setting.after).collect()
}
