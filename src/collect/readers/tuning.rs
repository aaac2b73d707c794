//! The settings that the rules of `check` read.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::thread;

use super::platform::{edac, smbios};
use super::{cpu_times, cpuidle, latency_limit, scheduler};
use crate::collect::DataKind;
use crate::collect::access::CachedReading;
use crate::collect::reader::{ReadContext, Reader};
use crate::ids::CpuSet;
use crate::sample::{Sample, Tuning};
use crate::sysfs::setting::Setting;
use crate::sysfs::{CPU_DIR, SysFs};
use crate::text::Text;
use crate::topology::Topology;

#[derive(Default)]
pub struct TuningReader(CachedReading<Tuning>);

impl Reader for TuningReader {
    fn read(&mut self, context: &ReadContext<'_>, sample: &mut Sample) {
        if context.wants(DataKind::Tuning) && sample.system.tuning.is_none() {
            let tuning = self.0.get(|| read(context.sysfs, context.topology, &context.options.skipped));
            sample.system.tuning = Some(Arc::clone(tuning));
        }
    }

    fn on_hotplug(&mut self, _: &ReadContext<'_>) {
        self.0.forget();
    }

    fn on_own_change(&mut self, _: &ReadContext<'_>, _: &mut Sample) {
        self.0.forget();
    }
}

/// `skipped` CPUs are never interrupted.
fn read(sysfs: &SysFs, topology: &Topology, skipped: &CpuSet) -> Tuning {
    let online = topology.online();
    let states = 0..cpuidle::state_names(sysfs, online.first().unwrap_or_default()).len();
    let disabled = || states.clone().map(|state| disabled_on(sysfs, online, state)).collect();
    // These are over half of the thousands of files on a large host.
    thread::scope(|scope| {
        let helper = thread::Builder::new().spawn_scoped(scope, disabled);
        let tuning = all_but_disabled_states(sysfs, online, skipped);
        Tuning { disabled_states: helper.ok().and_then(|helper| helper.join().ok()).unwrap_or_else(disabled), ..tuning }
    })
}

fn all_but_disabled_states(sysfs: &SysFs, online: &CpuSet, skipped: &CpuSet) -> Tuning {
    let first = online.first().unwrap_or_default();
    let undisturbed = online - skipped;
    let has_cpufreq = Setting::Governor.read(sysfs, &first.to_string()).is_some();
    let by_cpu = |setting: Setting, cpus| if has_cpufreq { setting.read_by_cpu(sysfs, cpus) } else { BTreeMap::new() };
    // A capture may hold an empty file.
    let choice = |setting: Setting| setting.read(sysfs, "").filter(|word| !word.is_empty()).map(Text::from);
    let balancing_modes = Setting::NumaBalancing.read_number(sysfs);
    Tuning {
        boot_options: None,
        zone_reclaim_mode: Setting::ZoneReclaim.read_number(sysfs),
        numa_balancing: balancing_modes.map(|modes| modes & 1 != 0),
        memory_tiering: balancing_modes.is_some_and(|modes| modes & 2 != 0),
        thp: choice(Setting::Thp),
        thp_defrag: choice(Setting::ThpDefrag),
        ksm_run: Setting::Ksm.read_number(sysfs),
        ksm_sharing: sysfs.parse("sys/kernel/mm/ksm/pages_sharing"),
        boost: Setting::Boost.read_number(sysfs).map(|boost| boost == 1),
        top_khz: sysfs.parse(&format!("{CPU_DIR}/cpu{first}/cpufreq/cpuinfo_max_freq")),
        clock_limits: if has_cpufreq { clock_limits(sysfs, online) } else { BTreeMap::new() },
        governors: by_cpu(Setting::Governor, online),
        // The driver reads this from a register of the CPU itself.
        preferences: by_cpu(Setting::Epp, &undisturbed),
        idle_driver: sysfs.text(&format!("{CPU_DIR}/cpuidle/current_driver")).map(Text::from),
        disabled_states: None,
        latency_limit: latency_limit::read(sysfs, first),
        filled_channels: channels_by_edac(sysfs).or_else(|| dimms_by_dmi(sysfs)),
        kvm_steal_permille: kvm_steal_permille(sysfs),
        placer: scheduler::read(sysfs),
    }
}

/// Under acpi-cpufreq the hardware's maximum includes boost, which no limit can be set to. Its table of frequencies has the real maximum.
fn clock_limits(sysfs: &SysFs, online: &CpuSet) -> BTreeMap<u64, CpuSet> {
    let highest = |cpu| {
        let read = |name| sysfs.text(&format!("{CPU_DIR}/cpu{cpu}/cpufreq/{name}"));
        let has_table = read("scaling_driver").as_deref() == Some("acpi-cpufreq");
        let clocks = read(if has_table { "scaling_available_frequencies" } else { "cpuinfo_max_freq" })?;
        clocks.split_whitespace().filter_map(|khz| khz.parse::<u64>().ok()).max()
    };
    let limits = Setting::MaxFrequency.read_by_cpu(sysfs, online).into_iter();
    let limits = limits.filter_map(|(khz, cpus)| Some((khz.parse::<u64>().ok()?, cpus)));
    limits.filter(|(khz, cpus)| cpus.first().and_then(highest).is_some_and(|top| *khz < top - top / 50)).collect()
}

fn disabled_on(sysfs: &SysFs, online: &CpuSet, state: usize) -> Option<CpuSet> {
    let answers = online.iter().map(|cpu| Some(cpuidle::is_disabled(sysfs, cpu, state)?.then_some(cpu)));
    Some(answers.collect::<Option<Vec<_>>>()?.into_iter().flatten().collect())
}

/// EDAC lists only the ranks that are there.
fn channels_by_edac(sysfs: &SysFs) -> Option<u32> {
    let ranks = edac::ranks(sysfs);
    let channels = BTreeSet::from_iter(ranks.iter().filter_map(|rank| Some((rank.controller, rank.channel?))));
    u32::try_from(channels.len()).ok().filter(|&channels| channels > 0)
}

fn dimms_by_dmi(sysfs: &SysFs) -> Option<u32> {
    let dimms = smbios::dimm_slots(sysfs).iter().filter(|slot| slot.bytes != Some(0)).count();
    u32::try_from(dimms).ok().filter(|&dimms| dimms > 0)
}

fn kvm_steal_permille(sysfs: &SysFs) -> Option<u64> {
    let clocks = sysfs.text("sys/devices/system/clocksource/clocksource0/available_clocksource")?;
    cpu_times::steal_permille(&clocks.contains("kvm-clock").then(|| sysfs.text("proc/stat"))??)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::collect::request::{CounterOptions, Request};
    use crate::testing::{Sketch, cpus};

    #[test]
    fn what_cannot_be_read_is_missing_and_the_boot_line_is_not_kept() {
        let extra = &[
            ("proc/cmdline", "root=/dev/secret idle=poll mitigations=off -- idle=halt"),
            ("sys/kernel/mm/transparent_hugepage/enabled", "always [madvise] never"),
            ("sys/kernel/mm/ksm/run", "0"),
            ("sys/kernel/mm/ksm/pages_sharing", "70"),
            ("proc/sys/kernel/numa_balancing", "2"),
        ];
        let sketch = Sketch { extra, ..Sketch::default() };
        let expected = Tuning {
            thp: Some("madvise".into()),
            ksm_run: Some(0),
            ksm_sharing: Some(70),
            numa_balancing: Some(false),
            memory_tiering: true,
            disabled_states: Some(Vec::new()),
            ..Tuning::default()
        };
        assert_eq!(read(&sketch.sysfs(), &sketch.topology(), &CpuSet::default()), expected);
    }

    #[test]
    fn a_setting_that_epyctop_has_changed_is_in_the_next_sample() {
        let (topology, request) = (Arc::new(Sketch::default().topology()), &Request::only([DataKind::Tuning]));
        let (mut reader, options) = (TuningReader::default(), &CounterOptions::default());
        let mut thp_after = |choice: &str| {
            let sysfs = &SysFs::of([("sys/kernel/mm/transparent_hugepage/enabled".to_owned(), format!("[{choice}]"))]);
            let context = ReadContext { sysfs, access: None, topology: &topology, options, request };
            let mut sample = Sample::blank(Arc::default(), Arc::clone(&topology));
            reader.on_own_change(&context, &mut sample);
            reader.read(&context, &mut sample);
            sample.system.tuning.unwrap().thp.clone()
        };
        assert_eq!(thp_after("always").as_deref(), Some("always"));
        assert_eq!(thp_after("never").as_deref(), Some("never"));
    }

    #[test]
    fn a_limit_is_one_below_the_highest_clock_that_can_be_set() {
        let files = [
            ("cpu0/cpufreq/scaling_max_freq", "2450000"),
            ("cpu0/cpufreq/scaling_available_frequencies", "2450000 2000000 1500000 "),
            ("cpu0/cpufreq/scaling_driver", "acpi-cpufreq"),
            ("cpu0/cpufreq/cpuinfo_max_freq", "3529052"),
            ("cpu1/cpufreq/scaling_max_freq", "2000000"),
            ("cpu1/cpufreq/cpuinfo_max_freq", "3529052"),
        ];
        let sysfs = SysFs::of(files.map(|(path, khz)| (format!("{CPU_DIR}/{path}"), khz)));
        assert_eq!(clock_limits(&sysfs, &cpus("0-1")), [(2_000_000, cpus("1"))].into());
    }

    #[test]
    fn ranks_of_one_channel_count_once_and_empty_slots_not_at_all() {
        let rank =
            |path: &str, place: &str| (format!("sys/devices/system/edac/mc/{path}/dimm_location"), place.to_owned());
        let ranks = [
            rank("mc0/rank0", "csrow 0 channel 0 "),
            rank("mc0/rank12", "csrow 1 channel 0 "),
            rank("mc1/rank0", "csrow 0 channel 0 "),
        ];
        assert_eq!(channels_by_edac(&SysFs::of(ranks)), Some(2));
        let slot = |number: u32, size: [u8; 2]| {
            (format!("sys/firmware/dmi/entries/17-{number}/raw"), [&[17, 21][..], &[1; 10], &size, &[1; 7]].concat())
        };
        assert_eq!(dimms_by_dmi(&SysFs::of([slot(0, [0xff, 0x7f]), slot(1, [0, 0]), slot(2, [0, 0x40])])), Some(2));
    }
}
