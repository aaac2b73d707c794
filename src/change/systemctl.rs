//! Reads and sets the properties of systemd units, through `systemctl`.

use std::collections::HashMap;
use std::process::{Command, Stdio};

use crate::ids::IdSet;
use crate::sys::descriptors;
use crate::text::parse_duration;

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
}

fn run(arguments: &[&str]) -> Result<String, String> {
    let mut command = Command::new("systemctl");
    command.arg("--no-ask-password").args(arguments).stdin(Stdio::null());
    let output = descriptors::pass_on_inherited_limit(&mut command).output();
    let output = output.map_err(|error| format!("cannot run systemctl: {error}"))?;
    match output.status.success() {
        true => Ok(String::from_utf8_lossy(&output.stdout).into_owned()),
        false => Err(format!("systemctl {} failed: {}", arguments[0], String::from_utf8_lossy(&output.stderr).trim())),
    }
}

pub fn show(unit: &str) -> Result<UnitProperties, String> {
    const NAMES: &str = "--property=LoadState,Transient,ControlGroup,AllowedCPUs,AllowedMemoryNodes,CPUAffinity,NUMAMask,CPUQuotaPerSecUSec";
    let text = run(&["show", "--all", NAMES, "--", unit])?;
    let pairs = text.lines().filter_map(|line| line.split_once('='));
    Ok(UnitProperties(pairs.map(|(name, value)| (name.to_owned(), value.to_owned())).collect()))
}

/// Each assignment is `NAME=VALUE`.
pub fn set_properties(unit: &str, assignments: &[String]) -> Result<(), String> {
    let assignments = assignments.iter().map(String::as_str);
    run(&Vec::from_iter(["set-property", "--", unit].into_iter().chain(assignments))).map(drop)
}

pub fn reload() -> Result<(), String> {
    run(&["daemon-reload"]).map(drop)
}
