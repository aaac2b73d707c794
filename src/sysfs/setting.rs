//! The table of kernel settings. Each is a file in `/proc` or `/sys`, or one file for each CPU, node, interrupt or
//! cgroup. Samples, `tune` and the undo log all read them here.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::SysFs;
use crate::ids::{CpuId, CpuSet};
use crate::text::Text;

/// Why a managed interrupt cannot be moved.
pub const MANAGED: &str = "the kernel manages it, and fires each queue's interrupt on the CPUs that use that queue; \
                           move the workload instead";

/// Stands between the CPU and the state's number in the instance of an idle state.
pub const IDLE_STATE: &str = "/cpuidle/state";

/// A row of the table. In its texts, `{}` stands for the instance: a CPU, a node, an interrupt or a cgroup.
pub struct SettingDefinition {
    /// Its key in the undo log, which never changes.
    pub name: &'static str,
    path: &'static str,
    label: &'static str,
    /// Goes before a value in messages.
    pub value_prefix: &'static str,
    /// A file that tells whose instance it is, where the kernel reuses the numbers.
    owner_path: Option<&'static str>,
    /// cpupower's arguments up to the value, where that is the usual tool.
    pub cpupower: Option<&'static str>,
    /// What the kernel means by each error number.
    pub errors: &'static [(i32, &'static str)],
    /// Set if `tune` offers it.
    pub tunable: Option<Tunable>,
}

/// A setting as `tune` offers it.
#[derive(Clone, Copy)]
pub struct Tunable {
    pub name: &'static str,
    pub choices: Choices,
}

/// Which values a setting takes.
#[derive(Clone, Copy)]
pub enum Choices {
    /// Its file lists them, with the present one in brackets.
    InBrackets,
    /// This file beside it lists them.
    ListedIn(&'static str),
    Words(&'static [&'static str]),
    /// Names for the numbers from 0, and the highest number that is valid.
    Numbered(&'static [&'static str], u32),
    IdleStates,
    /// A number of pages of this many bytes.
    Pages(u64),
}

const fn tunable(name: &'static str, choices: Choices) -> Option<Tunable> {
    Some(Tunable { name, choices })
}

const SWITCH: Choices = Choices::Numbered(&["off", "on"], 1);
const PREFERENCES: &[&str] = &["default", "performance", "balance_performance", "balance_power", "power"];

const PLAIN: SettingDefinition = SettingDefinition {
    name: "",
    path: "",
    label: "",
    value_prefix: "",
    owner_path: None,
    cpupower: None,
    errors: &[],
    tunable: None,
};

macro_rules! settings {
    ($($id:ident: $name:literal, $label:literal, $path:literal $(, $field:ident: $value:expr)*;)*) => {
        /// They sort in an order in which the kernel accepts them, both to set and to restore.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
        pub enum Setting { $(#[serde(rename = $name)] $id),* }

        impl Setting {
            pub const ALL: &[Self] = &[$(Self::$id),*];

            pub fn definition(self) -> &'static SettingDefinition {
                match self { $(Self::$id => {
                    const { &SettingDefinition { name: $name, label: $label, path: $path, $($field: $value,)* ..PLAIN } }
                })* }
            }
        }
    };
}

settings! {
    IrqAffinity: "irq-affinity", "IRQ {}", "proc/irq/{}/smp_affinity_list",
        value_prefix: "CPU ",
        owner_path: Some("sys/kernel/irq/{}/actions"),
        errors: &[
            // EIO before Linux 6.12, and EPERM since.
            (libc::EIO, MANAGED),
            (libc::EPERM, MANAGED),
            (libc::EINVAL, "none of these CPUs is online"),
            (libc::ENOSPC, "these CPUs have no free vector; choose more"),
            (libc::EBUSY, "its last move is pending until it fires; try again later"),
        ];
    Cpuset: "cpuset", "cpuset /{}", "{}/cpuset.cpus", value_prefix: "CPU ";
    CpuMax: "cpu-max", "CPU quota of /{}", "{}/cpu.max";
    CfsQuota: "cfs-quota", "CPU quota of /{}", "{}/cpu.cfs_quota_us";
    Governor: "governor", "governor of CPU {}", "sys/devices/system/cpu/cpu{}/cpufreq/scaling_governor",
        cpupower: Some("frequency-set -g"),
        tunable: tunable("governor", Choices::ListedIn("scaling_available_governors"));
    // The kernel's own list of preferences shrinks to one under the performance governor.
    Epp: "epp", "EPP of CPU {}", "sys/devices/system/cpu/cpu{}/cpufreq/energy_performance_preference",
        errors: &[(libc::EBUSY, "the performance governor allows no other preference, and amd_dynamic_epp=enable none at all")],
        tunable: tunable("epp", Choices::Words(PREFERENCES));
    Boost: "boost", "boost", "sys/devices/system/cpu/cpufreq/boost", tunable: tunable("boost", SWITCH);
    CpuBoost: "cpu-boost", "boost of CPU {}", "sys/devices/system/cpu/cpu{}/cpufreq/boost",
        errors: &[(libc::EINVAL, "boost is off for the whole machine, or the driver cannot switch it")];
    MaxFrequency: "max-khz", "kHz limit of CPU {}", "sys/devices/system/cpu/cpu{}/cpufreq/scaling_max_freq",
        cpupower: Some("frequency-set -u");
    IdleStateDisabled: "idle-disabled", "of CPU {}", "sys/devices/system/cpu/cpu{}/disable",
        errors: &[(libc::EPERM, "not permitted; grant CAP_SYS_ADMIN")],
        tunable: tunable("deepest-idle", Choices::IdleStates);
    Thp: "thp", "THP", "sys/kernel/mm/transparent_hugepage/enabled", tunable: tunable("thp", Choices::InBrackets);
    ThpDefrag: "thp-defrag", "THP defrag", "sys/kernel/mm/transparent_hugepage/defrag",
        tunable: tunable("thp-defrag", Choices::InBrackets);
    NumaBalancing: "numa-balancing", "NUMA balancing", "proc/sys/kernel/numa_balancing",
        errors: &[(libc::EINVAL, "memory tiering needs Linux 5.18")],
        tunable: tunable("numa-balancing", Choices::Numbered(&["off", "on", "tiering", "on+tiering"], 3));
    ZoneReclaim: "zone-reclaim", "zone reclaim", "proc/sys/vm/zone_reclaim_mode",
        tunable: tunable("zone-reclaim", Choices::Numbered(&["off", "on"], 7));
    Ksm: "ksm", "KSM", "sys/kernel/mm/ksm/run", tunable: tunable("ksm", Choices::Numbered(&["off", "on", "unmerge"], 2));
    // The larger pages come first, while free memory is still in one piece.
    HugePages1G: "hugepages-1g", "1 GiB pages of node {}",
        "sys/devices/system/node/node{}/hugepages/hugepages-1048576kB/nr_hugepages",
        errors: &[(libc::EINVAL, "this kernel reserves them only at boot")],
        tunable: tunable("hugepages-1g", Choices::Pages(1 << 30));
    HugePages2M: "hugepages-2m", "2 MiB pages of node {}",
        "sys/devices/system/node/node{}/hugepages/hugepages-2048kB/nr_hugepages",
        tunable: tunable("hugepages-2m", Choices::Pages(2 << 20));
}

impl Setting {
    pub fn path(self, instance: &str) -> String {
        self.definition().path.replace("{}", instance)
    }

    pub fn label(self, instance: &str) -> String {
        let label = |instance| self.definition().label.replace("{}", instance);
        match instance.split_once(IDLE_STATE) {
            Some((cpus, state)) => format!("idle state {state} {}", label(cpus)),
            None => label(instance),
        }
    }

    /// A value of its file, as people say it.
    pub fn value_name(self, value: &str) -> &str {
        let choices = match self {
            Self::IdleStateDisabled => Some(Choices::Numbered(&["enabled", "disabled"], 1)),
            Self::CpuBoost => Some(SWITCH),
            _ => self.definition().tunable.map(|tunable| tunable.choices),
        };
        match (choices, value.parse::<usize>()) {
            (Some(Choices::Numbered(names, _)), Ok(number)) => names.get(number).unwrap_or(&value),
            _ => value,
        }
    }

    /// The size of a page, if it is a hugetlb pool.
    pub fn page_bytes(self) -> Option<u64> {
        if let Choices::Pages(bytes) = self.definition().tunable?.choices { Some(bytes) } else { None }
    }

    /// Of a file that lists its choices, such as `always [madvise] never`, this is the chosen one.
    pub fn read(self, files: &SysFs, instance: &str) -> Option<String> {
        let text = files.text(&self.path(instance))?;
        Some(text.split(['[', ']']).nth(1).map(String::from).unwrap_or(text))
    }

    /// The values that these CPUs have, each with its CPUs.
    pub fn read_by_cpu(self, files: &SysFs, cpus: &CpuSet) -> BTreeMap<Text, CpuSet> {
        let mut by_value: BTreeMap<String, Vec<CpuId>> = BTreeMap::new();
        for cpu in cpus.iter() {
            if let Some(value) = self.read(files, &cpu.to_string()) {
                by_value.entry(value).or_default().push(cpu);
            }
        }
        by_value.into_iter().map(|(value, cpus)| (value.into(), CpuSet::from_iter(cpus))).collect()
    }

    /// The value of a setting that the whole machine shares.
    pub fn read_number(self, files: &SysFs) -> Option<u32> {
        self.read(files, "")?.parse().ok()
    }

    pub fn owner(self, files: &SysFs, instance: &str) -> Option<String> {
        let owners = files.text(&self.definition().owner_path?.replace("{}", instance))?;
        owners.split(',').next().map(String::from)
    }

    /// The CPU of an instance, if each has its own.
    pub fn cpu_of(self, instance: &str) -> Option<CpuId> {
        let number = instance.split('/').next()?.parse().ok()?;
        self.definition().path.contains("/cpu{}/").then_some(CpuId(number))
    }
}
