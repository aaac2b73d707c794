//! A new value for some instances of a setting, and the command that would write it.

use crate::ids::{CpuSet, IrqId, NodeId};
use crate::sysfs::cgroup_name::shell_path;
use crate::sysfs::setting::{IDLE_STATE, Setting};
use crate::text::shell_loop;

/// Which instances of a setting to change.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum SettingScope {
    Machine,
    Cpus(CpuSet),
    /// The C-state with this index, on these CPUs.
    IdleState(CpuSet, usize),
    Node(NodeId),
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
    pub fn new(setting: Setting, scope: SettingScope, value: impl ToString) -> Self {
        Self { setting, scope, value: value.to_string() }
    }

    /// The setting that the kernel ties to it, whose old values an undo needs too. The value is the one that the kernel
    /// gives it, or empty if it stays.
    pub(super) fn companion(&self, online: &CpuSet) -> Option<Self> {
        match (self.setting, &*self.value) {
            (Setting::Governor, "performance") => Some(Self { setting: Setting::Epp, ..self.clone() }),
            (Setting::Governor, _) => Some(Self::new(Setting::Epp, self.scope.clone(), "")),
            (Setting::Epp, _) => Some(Self::new(Setting::Governor, self.scope.clone(), "")),
            (Setting::Boost, value) => Some(Self::new(Setting::CpuBoost, SettingScope::Cpus(online.clone()), value)),
            _ => None,
        }
    }

    /// Its files, with a wildcard where it applies to every CPU.
    pub fn path_patterns(&self, online: &CpuSet) -> Vec<String> {
        let instances = match &self.scope {
            SettingScope::Cpus(cpus) if cpus == online => vec!["*".to_owned()],
            SettingScope::IdleState(cpus, state) if cpus == online => vec![format!("*{IDLE_STATE}{state}")],
            _ => self.instances(),
        };
        instances.iter().map(|instance| format!("/{}", self.setting.path(instance))).collect()
    }

    pub(super) fn instances(&self) -> Vec<String> {
        match &self.scope {
            SettingScope::Machine => vec![String::new()],
            SettingScope::Cpus(cpus) => cpus.iter().map(|cpu| cpu.to_string()).collect(),
            SettingScope::IdleState(cpus, state) => {
                cpus.iter().map(|cpu| format!("{cpu}{IDLE_STATE}{state}")).collect()
            }
            SettingScope::Node(node) => vec![node.to_string()],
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
            (SettingScope::Node(node), _) => echo(&node.to_string()),
            (SettingScope::Irqs(_), _) => shell_loop("irq", &self.instances(), echo),
            (SettingScope::Cgroup(folder), _) => {
                format!("echo {value} > {}", shell_path(&format!("/{}", setting.path(folder))))
            }
        }
    }
}
