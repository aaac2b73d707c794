//! The host's identity and settings, and where each kind of figure comes from.

use serde::{Deserialize, Serialize};

use crate::text::Text;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Host {
    pub name: Option<Text>,
    pub kernel: Option<Text>,
    pub os: Option<Text>,
    pub product: Option<Text>,
    pub cpufreq_driver: Option<Text>,
    /// These two are as at the start of the run, and only in a sample without `Tuning`. `Sample` reads either.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub governor: Option<Text>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub numa_balancing: bool,
    /// The names of the idle states, from shallow to deep.
    pub cstates: Vec<Text>,
    pub sources: MetricSources,
    /// Ways in which the view is partial, as in a container.
    pub caveats: Vec<Text>,
    /// The caveat that says why some processes cannot be seen.
    pub hidden_processes: Option<Text>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct MetricSources {
    pub clock: SourceStatus,
    pub ipc: SourceStatus,
    pub cstate: SourceStatus,
    pub power: SourceStatus,
    pub core_power: SourceStatus,
    pub temperature: SourceStatus,
    pub l3: SourceStatus,
    pub dram: SourceStatus,
    pub fills: SourceStatus,
    pub limits: SourceStatus,
}

impl MetricSources {
    /// Each source, with a label for what it measures. Those beyond the basic counters are listed if they were asked for.
    pub fn labelled(&self) -> Vec<(&'static str, &SourceStatus)> {
        let basic = [
            ("Busy%, MHz", &self.clock),
            ("IPC", &self.ipc),
            ("C-states", &self.cstate),
            ("Socket power", &self.power),
            ("Core power", &self.core_power),
            ("Temperature", &self.temperature),
        ];
        let others =
            [("L3", &self.l3), ("DRAM, xGMI", &self.dram), ("Remote fills", &self.fills), ("Limits", &self.limits)];
        basic.into_iter().chain(others.into_iter().filter(|(_, status)| **status != SourceStatus::default())).collect()
    }
}

/// The source in use. If it is a fallback or there is none, also the reason and a remedy.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct SourceStatus {
    pub used: Option<Text>,
    pub reason: Option<Text>,
    pub remedy: Option<Text>,
}

impl SourceStatus {
    pub fn using(source: &str) -> Self {
        Self { used: Some(source.into()), ..Self::default() }
    }

    pub fn missing(reason: &str, remedy: Option<&str>) -> Self {
        Self { used: None, reason: Some(reason.into()), remedy: remedy.map(Text::from) }
    }

    pub fn name(&self) -> &str {
        self.used.as_deref().unwrap_or("none")
    }

    /// The reason and the remedy as one clause.
    pub fn limitation(&self) -> Option<String> {
        let reason = self.reason.as_ref()?;
        Some(self.remedy.as_ref().map_or_else(|| reason.to_string(), |remedy| format!("{reason}; {remedy}")))
    }

    pub fn describe(&self) -> String {
        self.limitation().map_or_else(|| self.name().to_owned(), |limitation| format!("{}: {limitation}", self.name()))
    }
}
