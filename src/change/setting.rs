//! The table of kernel settings. Each is a file in `/proc` or `/sys`, or one file for each CPU, interrupt or cgroup.

use serde::{Deserialize, Serialize};

use crate::ids::{CpuSet, IrqId};
use crate::text::{shell_loop, shell_word};

/// Why a managed interrupt cannot be moved.
pub const MANAGED: &str = "the kernel manages it, and fires each queue's interrupt on the CPUs that use that queue; \
                           move the workload instead";

/// A row of the table. In its texts, `{}` stands for the instance: a CPU, an interrupt or a cgroup.
pub struct SettingDefinition {
    /// Its key in the journal, which never changes.
    pub name: &'static str,
    path: &'static str,
    label: &'static str,
    /// Goes before a value in messages.
    pub value_prefix: &'static str,
    /// A file that tells whose instance it is, where the kernel reuses the numbers.
    owner_path: Option<&'static str>,
    /// cpupower's arguments up to the value, where that is the usual tool.
    cpupower: Option<&'static str>,
    /// What the kernel means by each error number.
    pub errors: &'static [(i32, &'static str)],
}

const PLAIN: SettingDefinition = SettingDefinition {
    name: "",
    path: "",
    label: "",
    value_prefix: "",
    owner_path: None,
    cpupower: None,
    errors: &[],
};

macro_rules! settings {
    ($($id:ident: $name:literal, $label:literal, $path:literal $(, $field:ident: $value:expr)*;)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
        pub enum Setting { $(#[serde(rename = $name)] $id),* }

        impl Setting {
            pub fn definition(self) -> &'static SettingDefinition {
                match self { $(Self::$id => {
                    &SettingDefinition { name: $name, label: $label, path: $path, $($field: $value,)* ..PLAIN }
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
        cpupower: Some("frequency-set -g");
    MaxFrequency: "max-khz", "kHz limit of CPU {}", "sys/devices/system/cpu/cpu{}/cpufreq/scaling_max_freq",
        cpupower: Some("frequency-set -u");
    Epp: "epp", "EPP of CPU {}", "sys/devices/system/cpu/cpu{}/cpufreq/energy_performance_preference";
    Boost: "boost", "boost", "sys/devices/system/cpu/cpufreq/boost";
    IdleStateDisabled: "idle-disabled", "cpu{}/disable", "sys/devices/system/cpu/cpu{}/disable";
    Thp: "thp", "THP", "sys/kernel/mm/transparent_hugepage/enabled";
    NumaBalancing: "numa-balancing", "NUMA balancing", "proc/sys/kernel/numa_balancing";
    ZoneReclaim: "zone-reclaim", "zone reclaim", "proc/sys/vm/zone_reclaim_mode";
    Ksm: "ksm", "KSM", "sys/kernel/mm/ksm/run";
}

impl Setting {
    pub fn path(self, instance: &str) -> String {
        self.definition().path.replace("{}", instance)
    }

    pub fn label(self, instance: &str) -> String {
        self.definition().label.replace("{}", instance)
    }

    pub(super) fn owner_path(self, instance: &str) -> Option<String> {
        Some(self.definition().owner_path?.replace("{}", instance))
    }
}

/// Which instances of a setting to change.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum SettingScope {
    Machine,
    Cpus(CpuSet),
    /// The C-state with this index, on these CPUs.
    IdleState(CpuSet, usize),
    Irqs(Vec<IrqId>),
    /// The cgroup's folder, without the leading slash.
    Cgroup(String),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SettingChange {
    pub setting: Setting,
    pub scope: SettingScope,
    pub value: String,
}

impl SettingChange {
    pub(super) fn instances(&self) -> Vec<String> {
        match &self.scope {
            SettingScope::Machine => vec![String::new()],
            SettingScope::Cpus(cpus) => cpus.iter().map(|cpu| cpu.to_string()).collect(),
            SettingScope::IdleState(cpus, state) => {
                cpus.iter().map(|cpu| format!("{cpu}/cpuidle/state{state}")).collect()
            }
            SettingScope::Irqs(irqs) => irqs.iter().map(IrqId::to_string).collect(),
            SettingScope::Cgroup(folder) => vec![folder.clone()],
        }
    }

    /// The command that an administrator would type for it.
    pub(super) fn command(&self, online: &CpuSet) -> String {
        let Self { setting, scope, value } = self;
        let cpupower = |cpus: &CpuSet| if cpus == online { "cpupower".into() } else { format!("cpupower -c {cpus}") };
        let echo = |instance: &str| format!("echo {value} > /{}", setting.path(instance));
        match (scope, setting.definition().cpupower) {
            (SettingScope::Machine, _) => match setting.path("").strip_prefix("proc/sys/") {
                Some(key) => format!("sysctl {}={value}", key.replace('/', ".")),
                None => echo(""),
            },
            (SettingScope::Cpus(cpus), Some(arguments)) => format!("{} {arguments} {value}", cpupower(cpus)),
            (SettingScope::Cpus(cpus), _) if cpus == online => format!("echo {value} | tee /{}", setting.path("*")),
            (SettingScope::Cpus(_), _) => shell_loop("cpu", &self.instances(), echo),
            (SettingScope::IdleState(cpus, state), _) => {
                format!("{} idle-set -{} {state}", cpupower(cpus), if value == "0" { 'e' } else { 'd' })
            }
            (SettingScope::Irqs(_), _) => shell_loop("irq", &self.instances(), echo),
            (SettingScope::Cgroup(folder), _) => {
                format!("echo {value} > {}", shell_word(&format!("/{}", setting.path(folder))))
            }
        }
    }
}

/// One instance of a setting, as the journal keeps it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SavedSetting {
    pub setting: Setting,
    pub instance: String,
    pub owner: Option<String>,
    pub old: String,
    pub new: String,
}
