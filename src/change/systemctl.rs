//! Reads and sets the properties of systemd units, through `systemctl`.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};

use super::host::Host;
use super::step_error::StepError;
use crate::ids::IdSet;
use crate::text::parse_duration;

pub const CPUS: &str = "AllowedCPUs";
pub const NODES: &str = "AllowedMemoryNodes";
pub const AFFINITY: &str = "CPUAffinity";
pub const QUOTA: &str = "CPUQuota";

/// Some properties of one unit.
pub struct UnitProperties(HashMap<String, String>);

impl UnitProperties {
    pub fn text(&self, name: &str) -> &str {
        self.0.get(name).map_or("", String::as_str)
    }

    /// A set of CPUs or nodes. systemd separates its ranges by spaces.
    pub fn set(&self, name: &str) -> IdSet<u32> {
        self.text(name).replace(' ', ",").parse().unwrap_or_default()
    }

    /// A property as `set-property` takes it. It is empty if it is not set.
    pub fn value(&self, name: &str) -> String {
        if name != QUOTA {
            return self.set(name).to_string();
        }
        let per_second = parse_duration(self.text("CPUQuotaPerSecUSec"));
        per_second.map(|time| format!("{}%", time.as_micros() as f64 / 1e4)).unwrap_or_default()
    }

    pub fn has(&self, name: &str) -> bool {
        self.0.contains_key(name)
    }

    /// The paths of its drop-ins. systemd quotes one that has a backslash, as the names of many units do.
    pub fn drop_ins(&self) -> impl Iterator<Item = String> {
        self.text("DropInPaths").split_whitespace().map(|path| path.trim_matches('"').replace(r"\\", r"\"))
    }
}

pub fn show(host: &dyn Host, unit: &str) -> Result<UnitProperties, StepError> {
    const NAMES: &str = "--property=LoadState,Transient,ControlGroup,InvocationID,DropInPaths,AllowedCPUs,\
                         AllowedMemoryNodes,CPUAffinity,NUMAMask,CPUQuotaPerSecUSec";
    let text = host.systemctl(&["show", "--all", NAMES, "--", unit])?;
    let pairs = text.lines().filter_map(|line| line.split_once('='));
    Ok(UnitProperties(pairs.map(|(name, value)| (name.to_owned(), value.to_owned())).collect()))
}

/// How long a property lasts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Lifetime {
    #[default]
    Permanent,
    UntilReboot,
}

impl Lifetime {
    /// The folder of systemd's files that last this long.
    pub fn folder(self) -> &'static str {
        match self {
            Self::Permanent => "etc/systemd",
            Self::UntilReboot => "run/systemd",
        }
    }
}

/// Each assignment is `NAME=VALUE`.
pub fn set_properties(
    host: &dyn Host,
    unit: &str,
    assignments: &[String],
    lifetime: Lifetime,
) -> Result<(), StepError> {
    let mut arguments = vec!["set-property"];
    if lifetime == Lifetime::UntilReboot {
        arguments.push("--runtime");
    }
    arguments.extend(["--", unit].into_iter().chain(assignments.iter().map(String::as_str)));
    host.systemctl(&arguments).map(drop)
}

pub fn reload(host: &dyn Host) -> Result<(), StepError> {
    host.systemctl(&["daemon-reload"]).map(drop)
}
