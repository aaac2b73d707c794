//! The BIOS, the DIMMs, the boot options, the mitigations and the hypervisor.

mod dmidecode;
pub mod edac;
mod sev;
pub mod smbios;
pub mod xen;

use std::cell::OnceCell;
use std::sync::Arc;

use crate::collect::DataKind;
use crate::collect::access::CachedReading;
use crate::collect::reader::{ReadContext, Reader};
use crate::sample::{Platform, Sample};
use crate::sysfs::{CPU_DIR, SysFs};
use crate::text::Text;

/// The options that bear on performance. None of them takes a name, an address or a key.
#[rustfmt::skip]
const BOOT_OPTIONS: &[&str] = &[
    "amd_iommu", "amd_prefcore", "amd_pstate", "clocksource", "cpufreq.default_governor", "cpufreq.off",
    "cpuidle.governor", "cpuidle.off", "default_hugepagesz", "hugepages", "hugepagesz", "idle", "init_on_alloc",
    "init_on_free", "iommu", "iommu.passthrough", "iommu.strict", "irqaffinity", "isolcpus", "maxcpus", "mem",
    "mem_encrypt", "mitigations", "nmi_watchdog", "nohz", "nohz_full", "nopti", "nosmt", "nospec_store_bypass_disable",
    "nospectre_v1", "nospectre_v2", "nowatchdog", "nr_cpus", "numa", "numa_balancing", "pcie_aspm", "preempt",
    "processor.max_cstate", "pti", "rcu_nocb_poll", "rcu_nocbs", "retbleed", "skew_tick", "spec_rstack_overflow",
    "spec_store_bypass_disable", "spectre_v2", "spectre_v2_user", "transparent_hugepage", "tsa", "tsc",
];

#[derive(Default)]
pub struct PlatformReader {
    /// All but the counts of errors and the guests.
    fixed: OnceCell<Platform>,
    latest: CachedReading<Platform>,
}

impl Reader for PlatformReader {
    fn read(&mut self, context: &ReadContext<'_>, sample: &mut Sample) {
        if (context.wants(DataKind::Platform) || context.wants(DataKind::Traffic)) && sample.system.platform.is_none() {
            let fixed = self.fixed.get_or_init(|| read_fixed(context.sysfs));
            let latest = self.latest.get(|| Platform {
                ranks: edac::ranks(context.sysfs),
                sev: sev::read(context.sysfs),
                xen: (context.access.is_some() && xen::is_dom0(context.sysfs)).then(xen::read),
                ..fixed.clone()
            });
            sample.system.platform = Some(Arc::clone(latest));
        }
    }
}

fn read_fixed(sysfs: &SysFs) -> Platform {
    let bios = |field| sysfs.filled_text(&format!("sys/devices/virtual/dmi/id/bios_{field}"));
    let bios = bios("version").map(|version| [bios("vendor"), Some(version), bios("date")]);
    Platform {
        bios: bios.map(|fields| Vec::from_iter(fields.into_iter().flatten()).join(" ").into()),
        boot_options: boot_options(sysfs),
        mitigations_off: mitigations_off(sysfs),
        slots: Some(smbios::dimm_slots(sysfs))
            .filter(|it| !it.is_empty())
            .or_else(|| dmidecode::dimm_slots(sysfs))
            .unwrap_or_default(),
        hypervisor: hypervisor(sysfs),
        ..Platform::default()
    }
}

/// Only Xen names itself in sysfs. The others show by the clock that they offer.
fn hypervisor(sysfs: &SysFs) -> Option<Text> {
    let clocks = sysfs.text("sys/devices/system/clocksource/clocksource0/available_clocksource").unwrap_or_default();
    let by_clock = [("kvm-clock", "kvm"), ("hyperv", "hyper-v"), ("xen", "xen")]
        .into_iter()
        .find(|(clock, _)| clocks.contains(clock));
    sysfs.filled_text("sys/hypervisor/type").map(Text::from).or(by_clock.map(|(_, name)| name.into()))
}

/// What follows `--` is for init. The kernel treats `-` and `_` in a name alike.
fn boot_options(sysfs: &SysFs) -> Option<Vec<Text>> {
    let line = sysfs.filled_text("proc/cmdline")?;
    let mut is_quoted = false;
    let words = line.split(|character: char| {
        is_quoted ^= character == '"';
        character.is_whitespace() && !is_quoted
    });
    let is_listed =
        |option: &&str| BOOT_OPTIONS.contains(&&*option.split('=').next().unwrap_or_default().replace('-', "_"));
    Some(words.take_while(|&word| word != "--").filter(is_listed).map(Text::from).collect())
}

fn mitigations_off(sysfs: &SysFs) -> Option<Vec<Text>> {
    let folder = format!("{CPU_DIR}/vulnerabilities");
    let mut flaws = Some(sysfs.list(&folder)).filter(|flaws| !flaws.is_empty())?;
    flaws.retain(|flaw| sysfs.text(&format!("{folder}/{flaw}")).is_some_and(|state| state.starts_with("Vulnerable")));
    flaws.sort();
    Some(flaws.into_iter().map(Text::from).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_listed_boot_options_and_open_flaws_are_kept() {
        let platform = read_fixed(&SysFs::of([
            ("proc/cmdline", "root=UUID=1 iommu=pt iommu_key=2 pw=\"a mem=secret\" nohz-full=2-3 nosmt -- idle=poll"),
            ("sys/devices/system/cpu/vulnerabilities/spectre_v2", "Vulnerable; IBPB: disabled"),
            ("sys/devices/system/cpu/vulnerabilities/spectre_v1", "Mitigation: usercopy/swapgs barriers"),
            ("sys/devices/virtual/dmi/id/bios_version", "2.3"),
            ("sys/devices/virtual/dmi/id/bios_date", "10/21/2021"),
        ]));
        assert_eq!(platform.boot_options.unwrap(), ["iommu=pt", "nohz-full=2-3", "nosmt"].map(Text::from));
        assert_eq!(platform.mitigations_off.unwrap(), ["spectre_v2".into()]);
        assert_eq!(platform.bios.as_deref(), Some("2.3 10/21/2021"));
    }
}
