//! Reads what a unit has now, and refuses a change that would not last, or after which it could not start.

use super::drop_in::DropIn;
use super::unit_step::{SavedProperty, UnitStep, control_path};
use crate::change::host::Host;
use crate::change::plan::PinPlan;
use crate::change::step::file::{check_writable, read_file};
use crate::change::step_error::StepError;
use crate::change::systemctl::{self, AFFINITY, CPUS, Lifetime, NODES, UnitProperties};
use crate::change::{cgroups, manager};
use crate::ids::{Id, IdSet};
use crate::sample::system_unit;

fn numbers<T: Id>(ids: &IdSet<T>) -> IdSet<u32> {
    ids.iter().map(Id::number).collect()
}

/// The unit that `--persist` would change and its cgroup, or why there is none.
fn unit_of(plan: &PinPlan) -> Result<(&str, &str), StepError> {
    let Some(workload) = plan.request.workload.as_deref() else {
        return Err(StepError::Refused("--persist needs a systemd unit; give unit:NAME in place of pids".to_owned()));
    };
    if let Some(unit) = workload.system_unit() {
        return Ok((unit, workload.cgroup.as_deref().unwrap_or_default()));
    }
    let own_way = manager::warning(workload, plan.cgroup.as_ref(), &plan.lasting_pin())
        .unwrap_or_else(|| "leave it out".to_owned());
    Err(StepError::Refused(format!(
        "--persist works only for a system service or scope, which {} is not; {own_way}",
        workload.label()
    )))
}

impl UnitStep {
    /// The step of `pin --persist`. None if the unit has these values already.
    pub fn for_pin(host: &dyn Host, plan: &PinPlan) -> Result<Option<Self>, StepError> {
        let (unit, cgroup) = unit_of(plan)?;
        Self::for_cpuset(host, plan, unit, cgroup)
    }

    /// The same for any unit. Without `--persist`, it lasts until the next reboot.
    pub fn for_cpuset(host: &dyn Host, plan: &PinPlan, unit: &str, cgroup: &str) -> Result<Option<Self>, StepError> {
        let (flag, lifetime) = if plan.request.persist {
            ("--persist", Lifetime::Permanent)
        } else {
            ("--exclusive", Lifetime::UntilReboot)
        };
        let use_affinity =
            |reason| StepError::Refused(format!("{reason}; put CPUAffinity={} into a drop-in of {unit}", plan.new));
        if !host.root().join("sys/fs/cgroup/cgroup.controllers").exists() {
            return Err(use_affinity("systemd sets AllowedCPUs only under cgroup v2"));
        }
        if !host.is_root() {
            return Err(StepError::NeedsRoot(flag.to_owned()));
        }
        let shown = systemctl::show(host, unit)?;
        if !shown.has(CPUS) {
            return Err(use_affinity("AllowedCPUs needs systemd 244"));
        }
        if shown.text("ControlGroup") != cgroup {
            return Err(StepError::Refused(format!("systemd does not run {unit} in that cgroup; leave out {flag}")));
        }
        // A partition follows its cpuset, and would take the new CPUs from all others unchecked.
        let is_partition = cgroups::read(host, cgroup, cgroups::PARTITION).is_some_and(|state| state != "member");
        if is_partition && cgroups::read_cpus(host, cgroup, cgroups::CPUS) != plan.new {
            return Err(StepError::Refused(format!("{unit} has exclusive CPUs; undo that before you give it others")));
        }
        let of_partitions = &plan.new & &cgroups::of_sibling_partitions(host, cgroup);
        if !of_partitions.is_empty() {
            return Err(StepError::Refused(format!(
                "CPU {of_partitions} is exclusive to another workload, and would stop being so; choose others"
            )));
        }
        let cpus = numbers(&plan.new);
        let nodes = numbers(&plan.nodes);
        let affinity = shown.set(AFFINITY);
        let is_in_conflict = !affinity.is_empty() && !cpus.is_subset(&affinity);
        if is_in_conflict && shown.text("Transient") == "yes" {
            return Err(StepError::Refused(format!(
                "{unit} is transient, so its CPUAffinity={affinity} cannot be cleared; choose CPUs within it, or leave out {flag}"
            )));
        }
        let numa_mask = shown.set("NUMAMask");
        if plan.request.bind_memory && !numa_mask.is_empty() && !numa_mask.intersects(&nodes) {
            return Err(StepError::Refused(format!(
                "with NUMAMask={numa_mask}, {unit} could not start on node {nodes}; change that first, or leave out --bind-memory"
            )));
        }
        let mut wanted = vec![(CPUS, cpus.to_string())];
        if plan.request.bind_memory {
            wanted.push((NODES, nodes.to_string()));
        }
        let step = Self::read(host, unit, &shown, &wanted, is_in_conflict.then_some(affinity), lifetime)?;
        Ok(step.map(|step| Self {
            is_balanced: plan.request.is_balanced,
            withheld: plan.request.withheld.clone(),
            ..step
        }))
    }

    /// The step of one `NAME=VALUE` of a remedy, for the unit of this cgroup.
    pub fn for_assignment(host: &dyn Host, cgroup: &str, assignment: &str) -> Result<Option<Self>, StepError> {
        let unit = system_unit(cgroup)
            .ok_or_else(|| StepError::Refused(format!("{cgroup} is not a unit of the system's systemd")))?;
        if !host.is_root() {
            return Err(StepError::NeedsRoot(format!("changing {unit}")));
        }
        let shown = systemctl::show(host, unit)?;
        if shown.text("ControlGroup") != cgroup {
            return Err(StepError::Refused(format!(
                "the system's systemd does not run {unit} in {cgroup}; run the command where it does"
            )));
        }
        let (name, value) = assignment.split_once('=').unwrap_or((assignment, ""));
        Self::read(host, unit, &shown, &[(name, value.to_owned())], None, Lifetime::Permanent)
    }

    fn read(
        host: &dyn Host,
        unit: &str,
        shown: &UnitProperties,
        wanted: &[(&str, String)],
        cleared_affinity: Option<IdSet<u32>>,
        lifetime: Lifetime,
    ) -> Result<Option<Self>, StepError> {
        let is_transient = shown.text("Transient") == "yes";
        let (mut properties, mut drop_ins) = (Vec::new(), Vec::new());
        for (name, new) in wanted {
            let old = shown.value(name);
            let control_file = read_file(host, &control_path(unit, name, lifetime))?;
            // A value from `set-property --runtime` ends with this boot, so it is set again.
            let is_runtime = shown.drop_ins().any(|path| path.starts_with("/run/") && path.contains(name));
            if old == *new && (is_transient || !is_runtime || lifetime == Lifetime::UntilReboot) {
                continue;
            }
            if !is_transient {
                // systemd accepts a property that it cannot save.
                check_writable(host, &control_path(unit, name, lifetime))?;
                drop_ins.extend(DropIn::prepare(host, unit, shown, name, new, lifetime)?);
            }
            properties.push(SavedProperty { name: name.to_string(), old, new: new.clone(), control_file });
        }
        if cleared_affinity.is_some() {
            drop_ins.extend(DropIn::prepare(host, unit, shown, AFFINITY, "", lifetime)?);
        }
        Ok((!properties.is_empty() || cleared_affinity.is_some()).then(|| Self {
            unit: unit.to_owned(),
            cgroup: shown.text("ControlGroup").to_owned(),
            invocation: shown.text("InvocationID").to_owned(),
            is_transient,
            lifetime,
            is_balanced: false,
            withheld: IdSet::default(),
            properties,
            cleared_affinity,
            drop_ins,
        }))
    }
}
