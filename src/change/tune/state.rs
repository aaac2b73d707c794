//! Reads the values and the choices of the settings that `tune` offers.

use std::collections::BTreeMap;

use crate::change::writer::Writer;
use crate::collect::readers::{cpuidle, latency_limit};
use crate::ids::{CpuId, CpuSet, IdSet, NodeSet};
use crate::sysfs::SysFs;
use crate::sysfs::setting::{Choices, Setting, Tunable};
use crate::topology::{Level, Topology};

/// What a setting has one value for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TuneScope {
    Cpu,
    Node,
    Machine,
}

impl TuneScope {
    pub(super) fn of(setting: Setting) -> Self {
        match setting {
            Setting::Boost => Self::Cpu,
            _ if setting.page_bytes().is_some() => Self::Node,
            _ if setting.path("0") == setting.path("1") => Self::Machine,
            _ => Self::Cpu,
        }
    }

    pub fn keyword(self) -> &'static str {
        match self {
            Self::Cpu => "cpu",
            Self::Node => "node",
            Self::Machine => "machine",
        }
    }
}

/// The part of a machine that `tune` reads and changes.
pub struct TuneTarget<'a> {
    pub writer: &'a Writer,
    pub topology: &'a Topology,
    /// Whole cores, since siblings share their clock and their idle state.
    pub cpus: CpuSet,
    pub nodes: NodeSet,
}

/// One setting as it is now.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SettingState {
    pub name: &'static str,
    pub scope: TuneScope,
    /// Each value, with the CPUs or nodes that have it. Empty if this kernel lacks the setting.
    pub values: Vec<(String, IdSet<u32>)>,
    /// Empty for a number of pages.
    pub choices: Vec<String>,
    /// Why there is no value.
    pub reason: Option<&'static str>,
}

pub(super) fn tunables() -> impl Iterator<Item = (Setting, Tunable)> {
    Setting::ALL.iter().filter_map(|&setting| Some((setting, setting.definition().tunable?)))
}

impl<'a> TuneTarget<'a> {
    /// The whole machine, unless some CPUs are chosen.
    pub fn new(writer: &'a Writer, topology: &'a Topology, chosen: Option<&CpuSet>) -> Self {
        let cpus = chosen.map(|cpus| &(cpus | &topology.widened_to(Level::Core, cpus)) & topology.online());
        let with_memory = || topology.nodes().iter().filter(|node| node.has_memory).map(|node| node.id).collect();
        let nodes = cpus.as_ref().map_or_else(with_memory, |cpus| topology.memory_nodes_for(cpus));
        Self { writer, topology, cpus: cpus.unwrap_or_else(|| topology.online().clone()), nodes }
    }

    pub fn is_whole_machine(&self) -> bool {
        self.cpus == *self.topology.online()
    }

    pub(super) fn files(&self) -> SysFs {
        self.writer.host.files()
    }

    pub(super) fn read(&self, setting: Setting, instance: &str) -> Option<String> {
        setting.read(&self.files(), instance)
    }

    pub(super) fn first_cpu(&self) -> CpuId {
        self.cpus.first().unwrap_or_default()
    }

    /// Says what keeps the CPUs out of idle states that `deepest-idle` allows, if that is among the settings.
    pub fn latency_warning<'s>(&self, mut states: impl Iterator<Item = &'s SettingState>) -> Option<String> {
        states.find(|state| state.name == "deepest-idle")?;
        let limit = latency_limit::read(&self.files(), self.first_cpu())?.describe()?;
        Some(format!("{limit}; deepest-idle cannot lift that"))
    }

    pub fn states(&self) -> Vec<SettingState> {
        tunables().map(|(setting, tunable)| self.state(setting, tunable)).collect()
    }

    pub(super) fn state(&self, setting: Setting, tunable: Tunable) -> SettingState {
        let scope = TuneScope::of(setting);
        let choices = self.choices(setting, tunable.choices);
        // Reading a CPU's preference interrupts it.
        let undisturbed = &self.cpus - &self.topology.inventory().nohz_full;
        let cpus = if setting == Setting::Epp && !undisturbed.is_empty() { &undisturbed } else { &self.cpus };
        let instances: Vec<Option<u32>> = match scope {
            TuneScope::Cpu => cpus.iter().map(|cpu| Some(cpu.0)).collect(),
            TuneScope::Node => self.nodes.iter().map(|node| Some(node.0)).collect(),
            TuneScope::Machine => vec![None],
        };
        let mut values: BTreeMap<String, Vec<u32>> = BTreeMap::new();
        for instance in instances {
            if let Some(value) = self.value(setting, instance.unwrap_or_default(), &choices) {
                values.entry(value).or_default().extend(instance);
            }
        }
        let mut values = Vec::from_iter(values.into_iter().map(|(value, ids)| (value, IdSet::from_iter(ids))));
        values.sort_by_key(|(_, ids)| ids.first());
        let reason = values.is_empty().then(|| why_missing(setting));
        let choices = if values.is_empty() { Vec::new() } else { choices };
        SettingState { name: tunable.name, scope, values, choices, reason }
    }

    fn value(&self, setting: Setting, instance: u32, choices: &[String]) -> Option<String> {
        let read = |setting: Setting| self.read(setting, &instance.to_string());
        let value = match setting {
            Setting::IdleStateDisabled if choices.is_empty() => return None,
            Setting::IdleStateDisabled => {
                let is_enabled =
                    |&state: &usize| cpuidle::is_disabled(&self.files(), CpuId(instance), state) == Some(false);
                (0..choices.len()).rfind(is_enabled).map_or("none", |state| &choices[state]).to_owned()
            }
            Setting::Boost => match read(Setting::Boost) {
                Some(off) if off == "0" => off,
                of_machine => read(Setting::CpuBoost).or(of_machine)?,
            },
            _ => read(setting)?,
        };
        Some(setting.value_name(&value).to_owned())
    }

    fn choices(&self, setting: Setting, choices: Choices) -> Vec<String> {
        let path = setting.path(&self.first_cpu().to_string());
        let words_in = |path: &str| {
            let text = self.files().text(path).unwrap_or_default().replace(['[', ']'], "");
            text.split_whitespace().map(String::from).collect()
        };
        match choices {
            Choices::InBrackets => words_in(&path),
            Choices::ListedIn(file) => words_in(&format!("{}/{file}", path.rsplit_once('/').unwrap_or_default().0)),
            Choices::Words(words) | Choices::Numbered(words, _) => words.iter().map(ToString::to_string).collect(),
            Choices::IdleStates => {
                cpuidle::state_names(&self.files(), self.first_cpu()).iter().map(ToString::to_string).collect()
            }
            Choices::Pages(_) => Vec::new(),
        }
    }
}

fn why_missing(setting: Setting) -> &'static str {
    match setting {
        Setting::Governor => "no cpufreq driver is loaded",
        Setting::Epp => "it needs amd_pstate=active at boot",
        Setting::Boost => "no cpufreq driver offers it",
        Setting::IdleStateDisabled => "no cpuidle driver is loaded",
        _ => "this kernel lacks it",
    }
}
