//! Compares two hosts, each from a snapshot in JSON or from one sample, such as that of a sysroot.

use std::sync::Arc;

use serde::Deserialize;

use super::diff::{Diff, FindingChange, SettingChanges};
use super::host::SavedHost;
use super::links::SavedDevice;
use super::settings::{dimm_settings, smt_setting};
use crate::findings::{CheckReport, Severity};
use crate::ids::{CpuId, CpuSet, HIGHEST_ID};
use crate::model::Figures;
use crate::sample::Sample;
use crate::text::{Text, size};

/// The kernel keeps a part of the memory for itself, which varies with its version and its options.
const MEMORY_TOLERANCE: f64 = 0.03;

/// The fields of a snapshot that are compared.
#[derive(Default, Deserialize)]
pub struct SavedSnapshot {
    host: SavedHost,
    topology: Topology,
    cpus: Vec<Cpu>,
    nodes: Vec<Node>,
    dimms: Option<Vec<Dimm>>,
    devices: Option<Vec<SavedDevice>>,
    findings: Vec<Finding>,
    not_judged: Vec<SkippedRule>,
}

#[derive(Default, Deserialize)]
struct Topology {
    numa_mode: Option<String>,
    threads_per_core: Option<usize>,
}

#[derive(Deserialize)]
struct Cpu {
    cpu: CpuId,
    online: bool,
}

#[derive(Deserialize)]
struct Node {
    total_bytes: Option<u64>,
}

#[derive(Deserialize)]
struct Dimm {
    socket: Option<u32>,
    bytes: Option<u64>,
    mts: Option<u32>,
}

#[derive(Deserialize)]
struct Finding {
    id: Text,
    level: Text,
    workload: Option<Text>,
    message: Text,
}

#[derive(Deserialize)]
struct SkippedRule {
    id: Text,
}

impl SavedSnapshot {
    pub fn of(sample: &Arc<Sample>) -> Self {
        let report = CheckReport::of(&Figures::between(None, sample));
        let findings = report.findings.iter().map(|found| Finding {
            id: found.rule.id.into(),
            level: found.evidence.level.name().into(),
            workload: found.workload.as_ref().map(Text::from),
            message: (&found.evidence.message).into(),
        });
        let skipped = report.skipped.iter().flat_map(|(_, rules)| rules).map(|&id| SkippedRule { id: id.into() });
        Self { findings: findings.collect(), not_judged: skipped.collect(), ..Self::without_findings(sample) }
    }

    pub(super) fn without_findings(sample: &Sample) -> Self {
        Self {
            host: SavedHost::of(sample),
            nodes: sample.memory.iter().map(|node| Node { total_bytes: Some(node.total_bytes) }).collect(),
            devices: sample.system.devices.as_ref().map(|all| all.iter().map(SavedDevice::from).collect()),
            ..Self::default()
        }
    }

    /// A snapshot of version 0.1 has no `host.settings`, but shows some of them in other fields.
    fn host_with_settings(&self) -> SavedHost {
        let mut host = self.host.clone();
        if host.settings.is_empty() {
            let online = self.cpus.iter().filter(|it| it.online && it.cpu.0 <= HIGHEST_ID).map(|it| it.cpu);
            let dimms = Vec::from_iter(self.dimms.iter().flatten().map(|it| (it.socket, it.bytes, it.mts)));
            let of_topology = [
                smt_setting(self.topology.threads_per_core),
                ("numa-mode", self.topology.numa_mode.clone()),
                ("online-cpus", Some(CpuSet::from_iter(online).to_string())),
            ];
            let known = of_topology.into_iter().chain(dimm_settings(&dimms));
            host.settings.extend(known.filter_map(|(name, value)| Some((name.into(), value?.into()))));
        }
        host
    }

    fn memory_bytes(&self) -> Option<u64> {
        self.nodes.iter().try_fold(0u64, |sum, node| sum.checked_add(node.total_bytes?)).filter(|&sum| sum > 0)
    }

    /// By rule, since two hosts share no processes.
    fn findings_not_in(&self, other: &Self) -> Vec<FindingChange> {
        let own = self.findings.iter().filter(|found| other.findings.iter().all(|it| it.id != found.id));
        let change = |Finding { id, level, workload, message }: &Finding| FindingChange {
            id: id.to_string(),
            level: Severity::warn_if(&**level == Severity::Warn.name()),
            workload: workload.as_ref().map(Text::to_string),
            message: message.to_string(),
        };
        own.map(change).collect()
    }
}

impl SettingChanges {
    pub(super) fn of_snapshots(before: &SavedSnapshot, after: &SavedSnapshot) -> Self {
        let mut changes = Self::of_hosts(&before.host_with_settings(), &after.host_with_settings());
        let [old, new] = [before, after].map(SavedSnapshot::memory_bytes);
        let is_close = |(old, new): (u64, u64)| old.abs_diff(new) as f64 <= MEMORY_TOLERANCE * old.max(new) as f64;
        changes.add("memory", old.map(size), if old.zip(new).is_some_and(is_close) { old } else { new }.map(size));
        let [old, new] = [before, after].map(|it| it.devices.as_deref().unwrap_or_default());
        changes.add_links(old, new);
        changes
    }
}

impl Diff {
    pub fn of_hosts(before: &SavedSnapshot, after: &SavedSnapshot) -> Self {
        let sides = [before, after];
        let mut diff = Self {
            sides: sides.map(|it| it.host.name.as_deref().unwrap_or("a host without a name").to_owned()),
            is_same_machine: before.host.name.is_some() && before.host.is_same_machine(&after.host),
            is_of_hosts: true,
            settings: SettingChanges::of_snapshots(before, after),
            ..Self::default()
        };
        diff.settings.unknown.splice(..0, std::mem::take(&mut diff.settings.absent));
        let was_checked = |side: usize, rule: &str| sides[side].not_judged.iter().all(|it| &*it.id != rule);
        diff.set_findings([before.findings_not_in(after), after.findings_not_in(before)], was_checked);
        for (side, snapshot) in ["Before", "After"].into_iter().zip(sides) {
            diff.notes.extend(snapshot.host.caveats.iter().map(|caveat| format!("{side}: {caveat}.")));
        }
        diff
    }
}
