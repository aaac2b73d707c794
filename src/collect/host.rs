//! The host's identity and settings.

use sysinfo::{Product, System};

use super::caveats;
use super::readers::cpuidle;
use super::readers::platform::xen;
use crate::sample::{Host, governor_names};
use crate::sysfs::setting::Setting;
use crate::sysfs::{CPU_DIR, SysFs};
use crate::text::Text;
use crate::topology::Topology;

fn text(value: Option<String>) -> Option<Text> {
    value.as_deref().map(str::trim).filter(|value| !value.is_empty()).map(Text::from)
}

pub fn live(sysfs: &SysFs, topology: &Topology) -> Host {
    Host {
        name: text(System::host_name().ok()),
        kernel: text(System::kernel_version().ok()),
        os: text(System::long_os_version().ok()),
        product: text(Product::name().ok()),
        governor: governor_names(&Setting::Governor.read_by_cpu(sysfs, topology.online())),
        numa_balancing: Setting::NumaBalancing.read_number(sysfs).is_some_and(|modes| modes & 1 == 1),
        ..from_files(sysfs, topology)
    }
}

/// sysinfo only knows the machine that it runs on, so a capture's files are read instead.
pub fn captured(sysfs: &SysFs, topology: &Topology) -> Host {
    let hwloc_notes = sysfs.text("proc/hwloc-nofile-info").unwrap_or_default();
    let noted = |key| hwloc_notes.lines().find_map(|line| line.strip_prefix(key)).map(String::from);
    let from_version = || Some(sysfs.text("proc/version")?.split(' ').nth(2)?.to_owned());
    let name = sysfs.filled_text("proc/sys/kernel/hostname").or_else(|| sysfs.text("etc/hostname"));
    Host {
        name: text(name.or_else(|| noted("HostName:"))),
        kernel: text(
            sysfs.filled_text("proc/sys/kernel/osrelease").or_else(|| noted("OSRelease:")).or_else(from_version),
        ),
        product: text(sysfs.text("sys/devices/virtual/dmi/id/product_name")),
        ..from_files(sysfs, topology)
    }
}

fn from_files(sysfs: &SysFs, topology: &Topology) -> Host {
    let online = topology.online();
    let mut caveats = Vec::new();
    if xen::is_dom0(sysfs) {
        caveats.push("Xen's dom0: the CPUs shown are virtual; tab 5 and a snapshot list the real ones".into());
    }
    if topology.inventory().proc_renumbered {
        caveats.push("lxcfs renumbers the CPUs in /proc, so /proc/stat is not used; run on the host".into());
    } else {
        caveats.extend(caveats::stat_rows(sysfs, topology).map(Text::from));
    }
    if !topology.is_revealed() {
        caveats.push("/sys shows no CPU topology, so the CPUs are not grouped; mount the host's /sys".into());
    }
    Host {
        cpufreq_driver: text(
            online.first().and_then(|cpu| sysfs.text(&format!("{CPU_DIR}/cpu{cpu}/cpufreq/scaling_driver"))),
        ),
        cstates: online.first().map(|cpu| cpuidle::state_names(sysfs, cpu)).unwrap_or_default(),
        caveats,
        ..Host::default()
    }
}
