//! Tells a safe change from a decision: one that lifts a limit, leaves CPUs that someone chose, confines what was free,
//! or loses something for good.

use std::collections::BTreeSet;

use crate::change::{Change, PinRequest, SettingChange, SettingScope};
use crate::ids::ProcessId;
use crate::model::{Constraint, Figures};
use crate::sample::cgroup_lineage;
use crate::sysfs::setting::Setting;
use crate::text::count;

/// What a change costs if it is a decision, and None if it is safe.
pub fn cost(change: &Change, figures: &Figures) -> Option<String> {
    let raises =
        |cgroup: &str| format!("it raises the CPU quota that someone has set for {cgroup}, at the expense of others");
    let widens = |cgroup: &str| {
        format!("it widens the cpuset that someone has set for {cgroup}, onto CPUs that may be meant for others")
    };
    Some(match change {
        // A remedy uses `balance` only to widen a placement that it has made itself.
        Change::Pin(pin) if pin.pages_only || pin.is_balanced => return None,
        Change::Pin(pin) => cost_of_pin(pin, figures),
        Change::MoveIrqs(_) => "it replaces the CPUs that were chosen for these interrupts".to_owned(),
        Change::UnitProperty { cgroup, assignment } => {
            let unit = cgroup.rsplit('/').next().unwrap_or_default();
            let cost = if assignment.starts_with("CPUQuota") { raises(unit) } else { widens(unit) };
            format!("{cost}, and that outlasts a reboot")
        }
        Change::Setting(SettingChange { setting, value, .. }) => match (setting, &**value) {
            (Setting::CpuMax | Setting::CfsQuota, _) => raises(cgroup_of(change)?),
            (Setting::Cpuset, _) => widens(cgroup_of(change)?),
            (Setting::Governor | Setting::Epp | Setting::Boost | Setting::CpuBoost | Setting::MaxFrequency, _) => {
                "it lifts a limit on the clock that someone may have set, and the CPUs draw more power".to_owned()
            }
            (Setting::IdleStateDisabled, "0") => {
                "it allows an idle state that someone has disabled, and waking up takes longer".to_owned()
            }
            (Setting::Ksm, "2") => "the unmerged pages take more memory, and an undo cannot merge them".to_owned(),
            _ => return None,
        },
    })
}

fn cost_of_pin(pin: &PinRequest, figures: &Figures) -> String {
    let subjects = Vec::from_iter(figures.processes_with_ids(pin.processes.iter().copied()).into_iter().flatten());
    let of_process = || subjects.first().map_or_else(|| pin.pid_list(), |subject| subject.process.label());
    let name = pin.workload.as_ref().map_or_else(of_process, |workload| workload.label());
    let is_placed = Constraint::of(&subjects, figures).iter().any(|constraint| constraint.limit.is_of_placement());
    let cost = if is_placed || pin.thread.is_some() {
        format!("it replaces the CPUs that someone has chosen for {name}")
    } else {
        format!("it confines {name} to {}, also when its load grows", count(pin.cpus.len(), "CPU"))
    };
    if pin.persist { format!("{cost}, and that outlasts a reboot") } else { cost }
}

/// The cgroup whose quota or cpuset a change sets.
fn cgroup_of(change: &Change) -> Option<&str> {
    match change {
        Change::UnitProperty { cgroup, .. } => Some(cgroup),
        Change::Setting(SettingChange { setting, scope: SettingScope::Cgroup(folder), .. }) => {
            let path = folder.strip_prefix("sys/fs/cgroup")?;
            // Under cgroup v1, each controller has a folder of its own.
            let controller = if *setting == Setting::CfsQuota { "/cpu" } else { "/cpuset" };
            let in_v1 =
                path.strip_prefix(controller).filter(|rest| *setting != Setting::CpuMax && rest.starts_with('/'));
            Some(in_v1.unwrap_or(path))
        }
        _ => None,
    }
}

/// What a command line names, and so what `--yes` may decide about.
#[derive(Debug, Default)]
pub struct Named {
    pub processes: BTreeSet<ProcessId>,
    pub cgroups: Vec<String>,
    /// A rule names the machine's settings and interrupts in its remedy, but no workload.
    pub has_rules: bool,
}

impl Named {
    pub fn add(&mut self, target: PinRequest) {
        self.processes.extend(target.processes);
        self.cgroups.extend(target.workload.and_then(|workload| Some(workload.cgroup.as_ref()?.to_string())));
    }

    pub fn covers(&self, change: &Change) -> bool {
        match (change, cgroup_of(change)) {
            (Change::Pin(pin), _) => pin.processes.iter().all(|process| self.processes.contains(process)),
            (_, Some(cgroup)) => cgroup_lineage(cgroup).any(|above| self.cgroups.iter().any(|named| named == above)),
            (_, None) => self.has_rules,
        }
    }
}
