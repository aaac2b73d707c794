//! A change with its plan, and the steps that it takes.

use std::sync::Arc;

use super::boot_file;
use super::error::ChangeError;
use super::host::Host;
use super::irq::IrqPlan;
use super::plan::PinPlan;
use super::setting::SettingChange;
use super::step::Step;
use super::step::masks::MasksStep;
use super::step::pages::PagesStep;
use super::step::partition::PartitionStep;
use super::step::settings::SettingsStep;
use super::step::unit::UnitStep;
use super::step_error::StepError;
use crate::collect::process::unusable_proc;
use crate::topology::Topology;

#[derive(Clone, Debug)]
pub enum PlannedChange {
    Pin(Arc<PinPlan>, Arc<Topology>),
    Irqs(IrqPlan),
    Settings {
        now: Vec<SettingChange>,
        /// Empty unless they are to be set at each boot too.
        at_boot: Vec<SettingChange>,
    },
    /// `NAME=VALUE` for the systemd unit of a cgroup.
    UnitProperty {
        cgroup: String,
        assignment: String,
    },
}

impl PlannedChange {
    /// Reads the old state, and refuses what is known to fail. It changes nothing.
    pub(super) fn prepare(&self, host: &dyn Host) -> Result<Vec<Step>, ChangeError> {
        let mut steps = Vec::new();
        match self {
            Self::Pin(plan, topology) => {
                let request = &plan.request;
                if let Some(reason) = plan.refusal.clone().or(unusable_proc().map(String::from)) {
                    return Err(ChangeError::Refused(reason));
                }
                steps.extend(cpuset_steps(host, plan, topology)?);
                if !request.pages_only {
                    let with_cpuset = !steps.is_empty() || request.follows_wider_cpuset;
                    steps.push(Step::Masks(MasksStep::prepare(host, plan, with_cpuset)?));
                }
                if request.migrate {
                    steps.push(Step::Pages(PagesStep::prepare(host, plan, topology)?));
                }
            }
            Self::Irqs(plan) => {
                let now = vec![plan.setting_change(&host.files())?];
                return Self::Settings { now, at_boot: Vec::new() }.prepare(host);
            }
            Self::Settings { now, at_boot } => {
                let settings = SettingsStep::prepare(host, now, !at_boot.is_empty())?;
                steps.extend(settings.map(Step::Settings));
                steps.extend(boot_file::steps(host, at_boot)?.into_iter().map(Step::File));
            }
            Self::UnitProperty { cgroup, assignment } => {
                let unit = UnitStep::for_assignment(host, cgroup, assignment)?;
                steps.extend(unit.map(Step::Unit));
            }
        }
        Ok(steps)
    }
}

/// The unit's cpuset comes first, since a partition is made of it.
fn cpuset_steps(host: &dyn Host, plan: &PinPlan, topology: &Topology) -> Result<Vec<Step>, StepError> {
    let partition = if plan.request.exclusive { PartitionStep::prepare(host, plan, topology)? } else { None };
    let unit = if plan.request.persist {
        UnitStep::for_pin(host, plan)?
    } else if let Some(PartitionStep { cgroup, .. }) = &partition
        && let Some(unit) = PartitionStep::unit(host, cgroup)
    {
        UnitStep::for_cpuset(host, plan, unit, cgroup)?
    } else {
        None
    };
    Ok(unit.map(Step::Unit).into_iter().chain(partition.map(Step::Partition)).collect())
}
