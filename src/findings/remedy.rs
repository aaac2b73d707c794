//! Works out remedies.

use super::decision;
use super::evidence::Remedy;
use super::inputs::RuleInputs;
use crate::change::{Change, PinRequest, SettingScope};
use crate::ids::{CpuId, CpuSet, Tid};
use crate::model::{GuestFigures, ProcessFigures};
use crate::sample::{Cgroup, CpusetLimit, Manager, system_unit};
use crate::sysfs::setting::Setting;
use crate::text::{shell_loop, shell_word, size_flag};
use crate::topology::locality::{CGROUP_V1, CGROUP_V2};

impl RuleInputs<'_> {
    pub fn remedy(&self, changes: impl IntoIterator<Item = Change>) -> Remedy {
        let changes = Vec::from_iter(changes);
        let mut costs = Vec::from_iter(changes.iter().filter_map(|change| decision::cost(change, self.figures)));
        costs.dedup();
        Remedy { command: Change::command(&changes, self.topology), changes, needs_shell: false, costs }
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
        match system_unit(path).filter(|_| !is_v1) {
            Some(_) => Change::UnitProperty { cgroup: path.to_string(), assignment: format!("AllowedCPUs={wider}") },
            None => Change::setting(Setting::Cpuset, SettingScope::Cgroup(format!("{mount}{path}")), wider),
        }
    };
    limits.iter().filter(|limit| !wanted.is_subset(&limit.cpus)).map(change).collect()
}

pub fn plan_command(guest: &GuestFigures<'_>) -> String {
    let memory = size_flag(guest.memory_bytes());
    format!("epyctop plan vm --vcpus {} --memory {memory}", guest.vcpus.len().max(1))
}

/// The `--domain` argument for virsh, if libvirt runs the guest.
pub fn domain(guest: &GuestFigures<'_>) -> Option<String> {
    let in_cgroup = guest.subject.process.cgroup()?.owner().filter(|owner| owner.manager == Manager::Libvirt)?.id;
    Some(format!("--domain {}", shell_word(guest.shape.name.as_deref().unwrap_or(&in_cgroup))))
}

/// libvirt refuses `--config` for a domain that was created and not defined.
pub fn is_transient(guest: &GuestFigures<'_>, inputs: &RuleInputs<'_>) -> bool {
    let details = inputs.figures.workload_of(guest.pid()).and_then(|workload| workload.definition()?.details.as_ref());
    details.is_some_and(|details| details.is_transient)
}

/// Pins each given vCPU to one CPU. Under libvirt each vCPU has a cpuset, which only virsh can change.
pub fn repin(guest: &GuestFigures<'_>, pins: &[(u32, Tid, CpuId)], inputs: &RuleInputs<'_>) -> Remedy {
    let pin = |&(_, tid, cpu): &(u32, Tid, CpuId)| {
        let processes = vec![guest.subject.process.id];
        Change::Pin(PinRequest { processes, thread: Some(tid), cpus: CpuSet::single(cpu), ..PinRequest::default() })
    };
    let scope = if is_transient(guest, inputs) { "--live" } else { "--live --config" };
    match (pins, domain(guest)) {
        ([], _) => plan_command(guest).into(),
        (_, None) => inputs.remedy(pins.iter().map(pin)),
        ([(vcpu, _, cpu)], Some(domain)) => Remedy::of_manager(format!("virsh vcpupin {domain} {vcpu} {cpu} {scope}")),
        (_, Some(domain)) => {
            let pairs = Vec::from_iter(pins.iter().map(|(vcpu, _, cpu)| format!("{vcpu}:{cpu}")));
            let command = format!("virsh vcpupin {domain} ${{pin%:*}} ${{pin#*:}} {scope}");
            Remedy::of_manager(shell_loop("pin", &pairs, |_| command.clone()))
        }
    }
}
