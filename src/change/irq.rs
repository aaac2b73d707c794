//! Plans the move of interrupts.

use super::request::IrqRequest;
use super::setting::SettingChange;
use super::step_error::StepError;
use crate::ids::CpuSet;
use crate::model::Figures;
use crate::sample::Irq;
use crate::sysfs::SysFs;
use crate::sysfs::setting::{MANAGED, Setting};
use crate::text::count;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct IrqPlan {
    pub cpus: CpuSet,
    /// Those of the request that can be moved.
    pub lines: Vec<Irq>,
    pub warnings: Vec<String>,
    pub refusal: Option<String>,
}

impl IrqPlan {
    pub fn make(request: &IrqRequest, figures: &Figures) -> Self {
        let asked = figures.irqs().iter().filter(|line| request.irqs.contains(&line.id)).cloned();
        let (managed, lines): (Vec<Irq>, Vec<Irq>) = asked.partition(|line| line.is_managed);
        let (topology, cpus) = (figures.topology(), &request.cpus);
        let mut warnings = Vec::new();
        if let Some(Irq { id, .. }) = lines.first()
            && figures.sample.system.irqbalance_runs()
        {
            warnings.push(format!(
                "irqbalance runs, and may undo this within 10 s; stop it, or start it with --banirq={id}"
            ));
        }
        if let Some(home) = lines.iter().find_map(|line| topology.node(line.device.as_ref()?.node?))
            && !cpus.is_subset(&home.cpus)
        {
            warnings.push(format!("its device is on node {}, and CPU {} is not", home.id, cpus - &home.cpus));
        }
        if cpus.intersects(&topology.reserved()) {
            warnings.push(format!("CPU {} is reserved for other work", cpus & &topology.reserved()));
        }
        if let Some(guest) = figures.guests().iter().find(|guest| guest.confined_to.intersects(cpus)) {
            warnings.push(format!("guest {} is pinned to CPU {}", guest.name(), &guest.confined_to & cpus));
        }
        if !managed.is_empty() && !lines.is_empty() {
            warnings.push(format!("{} will stay", count(managed.len(), "kernel-managed interrupt")));
        }
        let reason = if managed.is_empty() { "the interrupt no longer exists" } else { MANAGED };
        Self { cpus: cpus.clone(), refusal: lines.is_empty().then(|| reason.to_owned()), lines, warnings }
    }

    pub(super) fn setting_change(&self, files: &SysFs) -> Result<SettingChange, StepError> {
        if let Some(reason) = &self.refusal {
            return Err(StepError::Refused(reason.clone()));
        }
        // A driver that is reloaded frees its numbers, and another may take them.
        let is_reused = |line: &&Irq| {
            let owner = Setting::IrqAffinity.owner(files, &line.id.to_string());
            owner.is_some_and(|owner| line.name.split(',').next() != Some(&owner))
        };
        if let Some(line) = self.lines.iter().find(is_reused) {
            return Err(StepError::Refused(format!("IRQ {} now belongs to another device", line.id)));
        }
        Ok(IrqRequest { irqs: self.lines.iter().map(|line| line.id).collect(), cpus: self.cpus.clone() }
            .setting_change())
    }
}
