//! Works out remedies.

use super::evidence::{Evidence, Remedy, Severity};
use super::inputs::RuleInputs;
use crate::change::{Change, PinRequest, Setting, SettingScope};
use crate::ids::{CpuId, CpuSet, Tid};
use crate::model::{GuestFigures, ProcessFigures};
use crate::sample::{Cgroup, CpusetLimit};
use crate::text::{shell_loop, shell_word, size_flag};
use crate::topology::Level;
use crate::topology::locality::{CGROUP_V1, CGROUP_V2};

impl PinRequest {
    pub(super) fn of(subject: &ProcessFigures, cpus: CpuSet) -> Self {
        Self { processes: vec![subject.process.id], cpus, ..Self::default() }
    }

    pub(super) fn into_evidence(self, level: Severity, message: String, inputs: &RuleInputs<'_>) -> Evidence {
        let pid = self.processes.first().map(|process| process.pid);
        Evidence { level, pid, message, remedy: inputs.remedy([Change::Pin(self)]) }
    }
}

impl RuleInputs<'_> {
    pub fn remedy(&self, changes: impl IntoIterator<Item = Change>) -> Remedy {
        Remedy::of(changes, self.topology)
    }

    /// A remedy that sets one of the machine's settings.
    pub fn set(&self, setting: Setting, value: impl ToString) -> Remedy {
        self.remedy([Change::setting(setting, SettingScope::Machine, value)])
    }
}

/// The CPUs that a process could be given: the unreserved ones in its cpuset, or all if it has only reserved ones.
pub fn usable_cpus(subject: &ProcessFigures, inputs: &RuleInputs<'_>) -> CpuSet {
    let usable = inputs.topology.unreserved();
    match subject.process.cpuset() {
        Some(cpuset) if cpuset.intersects(&usable) => cpuset & &usable,
        Some(cpuset) => cpuset & inputs.topology.online(),
        None => usable,
    }
}

/// Widens each limiting cpuset, parents first, as cgroup v1 requires.
pub fn widen_cpusets(cgroup: &Cgroup, wanted: &CpuSet) -> Vec<Change> {
    // Older recordings do not say which cgroup sets the limit.
    let own = [CpusetLimit { path: cgroup.path.clone(), ..CpusetLimit::default() }];
    let limits = if cgroup.limits.is_empty() { &own[..] } else { &cgroup.limits };
    let change = |CpusetLimit { path, is_v1, cpus }: &CpusetLimit| {
        let (wider, (mount, _)) = (cpus | wanted, if *is_v1 { CGROUP_V1 } else { CGROUP_V2 });
        let is_unit = |name: &&str| !is_v1 && [".service", ".slice", ".scope"].iter().any(|kind| name.ends_with(kind));
        match path.rsplit('/').next().filter(is_unit) {
            Some(unit) => Change::UnitProperty { unit: unit.to_owned(), assignment: format!("AllowedCPUs={wider}") },
            None => Change::setting(Setting::Cpuset, SettingScope::Cgroup(format!("{mount}{path}")), wider),
        }
    };
    limits.iter().filter(|limit| !wanted.is_subset(&limit.cpus)).map(change).collect()
}

/// Adds whole L3s to a mask until it gains `more_idle` idle CPUs: its own L3s first, then the nearest and most idle.
pub fn widened(mask: &CpuSet, more_idle: usize, usable: &CpuSet, inputs: &RuleInputs<'_>) -> CpuSet {
    let topology = inputs.topology;
    let node_of = |cpus: &CpuSet| topology.node_of(cpus.first()?);
    let home = node_of(mask).and_then(|node| topology.node(node));
    let mut l3s: Vec<CpuSet> = topology.parts(Level::Ccx).map(|l3| topology.cpus_of(l3) & usable).collect();
    l3s.retain(|l3| l3.intersects(mask) || l3.intersects(&inputs.idle));
    l3s.sort_by_cached_key(|l3| {
        let distance = home.zip(node_of(l3)).and_then(|(home, node)| home.distances.get(&node).copied());
        (!l3.intersects(mask), distance, (l3 - &inputs.idle).len())
    });
    let mut unions = l3s.iter().scan(mask.clone(), |union, l3| {
        *union = &*union | l3;
        Some(union.clone())
    });
    unions.find(|wider| (&(wider - mask) & &inputs.idle).len() >= more_idle).unwrap_or_else(|| mask | usable)
}

pub fn plan_command(guest: &GuestFigures<'_>) -> String {
    let memory = size_flag(guest.memory_bytes());
    format!("epyctop plan vm --vcpus {} --memory {memory}", guest.vcpus.len().max(1))
}

/// The `--domain` argument for virsh, if libvirt runs the guest.
pub fn domain(guest: &GuestFigures<'_>) -> Option<String> {
    let in_cgroup = guest.subject.process.cgroup()?.libvirt_guest()?;
    Some(format!("--domain {}", shell_word(guest.shape.name.as_deref().unwrap_or(&in_cgroup))))
}

/// Pins each given vCPU to one CPU. Under libvirt each vCPU has a cpuset, which only virsh can change.
pub fn repin(guest: &GuestFigures<'_>, pins: &[(u32, Tid, CpuId)], inputs: &RuleInputs<'_>) -> Remedy {
    let pin = |&(_, tid, cpu): &(u32, Tid, CpuId)| {
        Change::Pin(PinRequest { thread: Some(tid), ..PinRequest::of(guest.subject, CpuSet::single(cpu)) })
    };
    match (pins, domain(guest)) {
        ([], _) => plan_command(guest).into(),
        (_, None) => inputs.remedy(pins.iter().map(pin)),
        ([(vcpu, _, cpu)], Some(domain)) => format!("virsh vcpupin {domain} {vcpu} {cpu} --live --config").into(),
        (_, Some(domain)) => {
            let pairs = Vec::from_iter(pins.iter().map(|(vcpu, _, cpu)| format!("{vcpu}:{cpu}")));
            let command = format!("virsh vcpupin {domain} ${{pin%:*}} ${{pin#*:}} --live --config");
            shell_loop("pin", &pairs, |_| command.clone()).into()
        }
    }
}
