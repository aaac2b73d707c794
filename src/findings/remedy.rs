//! Works out remedies, and writes them as commands.

use std::fmt::Display;

use super::inputs::RuleInputs;
use super::{Cure, Evidence, PinRequest, Severity};
use crate::ids::{CpuId, CpuSet, Tid};
use crate::model::{GuestFigures, ProcessFigures};
use crate::sample::{Cgroup, CpusetLimit};
use crate::text::{shell_word, size_flag};
use crate::topology::locality::{CGROUP_V1, CGROUP_V2};
use crate::topology::{Level, selector};

impl PinRequest {
    pub(super) fn of(subject: &ProcessFigures, cpus: CpuSet) -> Self {
        Self { processes: vec![subject.process.id], cpus, ..Self::default() }
    }

    /// The `epyctop pin` command for this request, without `--tid`.
    pub(super) fn command(&self, inputs: &RuleInputs<'_>) -> String {
        let pids: Vec<String> = self.processes.iter().map(|process| process.pid.to_string()).collect();
        let flags = [
            (self.migrate, " --migrate"),
            (self.shared, " --shared"),
            (self.children, " --children"),
            (self.spread, " --spread"),
        ];
        let flags: String = flags.into_iter().filter_map(|(is_on, flag)| is_on.then_some(flag)).collect();
        format!("epyctop pin {} {}{flags}", pids.join(","), selector::naming(&self.cpus, inputs.topology))
    }

    pub(super) fn into_evidence(self, level: Severity, message: String, inputs: &RuleInputs<'_>) -> Evidence {
        let pid = self.processes.first().map(|process| process.pid);
        Evidence { level, pid, message, remedy: self.command(inputs), cure: Some(Cure::Pin(self)) }
    }
}

/// The command for one item, or a loop over several.
pub fn for_each<T: Display>(variable: &str, items: &[T], command: impl Fn(&dyn Display) -> String) -> String {
    match items {
        [only] => command(only),
        _ => {
            let items: Vec<String> = items.iter().map(T::to_string).collect();
            format!("for {variable} in {}; do {}; done", items.join(" "), command(&format!("${variable}")))
        }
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

/// A command that widens each limiting cpuset, parents first, as cgroup v1 requires.
pub fn widen_cpusets(cgroup: &Cgroup, wanted: &CpuSet) -> String {
    // Older recordings do not say which cgroup sets the limit.
    let own = [CpusetLimit { path: cgroup.path.clone(), ..CpusetLimit::default() }];
    let limits = if cgroup.limits.is_empty() { &own[..] } else { &cgroup.limits };
    let command = |CpusetLimit { path, is_v1, cpus }: &CpusetLimit| {
        let (wider, (mount, _)) = (cpus | wanted, if *is_v1 { CGROUP_V1 } else { CGROUP_V2 });
        let is_unit = |name: &&str| !is_v1 && [".service", ".slice", ".scope"].iter().any(|kind| name.ends_with(kind));
        match path.rsplit('/').next().filter(is_unit) {
            Some(unit) => format!("systemctl set-property -- {} AllowedCPUs={wider}", shell_word(unit)),
            None => format!("echo {wider} > {}", shell_word(&format!("/{mount}{path}/cpuset.cpus"))),
        }
    };
    limits.iter().filter(|limit| !wanted.is_subset(&limit.cpus)).map(command).collect::<Vec<_>>().join(" && ")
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

/// A remedy that pins each given vCPU to one CPU. Under libvirt each vCPU has a cpuset, which only virsh can change.
pub fn repin(guest: &GuestFigures<'_>, pins: &[(u32, Tid, CpuId)], level: Severity, message: String) -> Evidence {
    let domain = domain(guest);
    let command = |vcpu: &dyn Display, cpu: &dyn Display| match &domain {
        Some(domain) => format!("virsh vcpupin {domain} {vcpu} {cpu} --live --config"),
        None => format!("epyctop pin {} {cpu} --tid {vcpu}", guest.pid()),
    };
    let named = |&(number, tid, cpu): &(u32, Tid, CpuId)| (if domain.is_some() { number } else { tid.0 }, cpu);
    let remedy = match pins.iter().map(named).collect::<Vec<_>>()[..] {
        [] => plan_command(guest),
        [(vcpu, cpu)] => command(&vcpu, &cpu),
        ref several => {
            let pairs: Vec<String> = several.iter().map(|(vcpu, cpu)| format!("{vcpu}:{cpu}")).collect();
            for_each("pin", &pairs, |_| command(&"${pin%:*}", &"${pin#*:}"))
        }
    };
    let first_step = |&(_, tid, cpu): &(u32, Tid, CpuId)| PinRequest {
        thread: Some(tid),
        ..PinRequest::of(guest.subject, CpuSet::single(cpu))
    };
    let cure = if domain.is_none() { pins.first().map(first_step).map(Cure::Pin) } else { None };
    Evidence { level, pid: Some(guest.pid()), message, remedy, cure }
}
