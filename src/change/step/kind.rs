//! What every kind of step can do. Each also has a `prepare`, which reads the old state and changes nothing.

use std::collections::BTreeSet;

use crate::change::control::ChangeControl;
use crate::change::host::Host;
use crate::change::results::{ChangeReport, LoggedChange};
use crate::change::step_error::StepError;
use crate::ids::ProcessId;
use crate::sysfs::setting::Setting;

pub trait StepKind {
    fn phase(&self) -> Phase;

    fn outlasts_reboot(&self) -> bool {
        false
    }

    /// Adds what [`Self::apply`] would report.
    fn preview(&self, host: &dyn Host, report: &mut ChangeReport);

    /// Returns whether it has changed anything. After an error, the whole transaction is restored.
    fn apply(
        &mut self,
        host: &dyn Host,
        control: &ChangeControl<'_>,
        report: &mut ChangeReport,
    ) -> Result<bool, StepError>;

    /// Notes what a later undo must know if this one is killed. The log is written afterwards.
    fn prepare_restore(&mut self, _host: &dyn Host) {}

    /// Restores what nobody else has changed since, and keeps only what is left to do. Returns true if that is nothing.
    /// It must be safe to repeat, and to call before or halfway through [`Self::apply`].
    fn restore(&mut self, restore: &Restore<'_>, report: &mut ChangeReport) -> bool;

    /// What it has changed and still exists.
    fn subjects(&self, host: &dyn Host) -> Subjects;

    /// What a target can name it by, also when it has lapsed.
    fn names(&self, host: &dyn Host) -> Subjects {
        self.subjects(host)
    }

    /// Adds itself to the entry that `undo --list` shows. A step that adds nothing has lapsed.
    fn describe(&self, host: &dyn Host, entry: &mut LoggedChange);
}

/// Steps are applied in this order, and restored in it too: a cpuset would narrow the masks that came before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Phase {
    Configuration,
    Masks,
    /// It runs without the lock, so that an undo need not wait for it, and its failure takes nothing back.
    Pages,
}

/// Something that a step changes. Two changes of one subject can be undone only with the later one first.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Subject {
    Process(ProcessId),
    /// The placement of a workload, by its cgroup or, if it has none, by its name.
    Workload(String),
    /// With its instance.
    Setting(Setting, String),
    File(String),
    /// With the name of one of its properties.
    Unit(String, String),
}

pub type Subjects = BTreeSet<Subject>;

pub struct Restore<'a> {
    pub host: &'a dyn Host,
    /// The change or an earlier undo did not finish, so a value may be somewhere between the old and the new.
    pub was_interrupted: bool,
    /// These stay in the log, because a later change or an earlier step has to be restored first.
    pub held: &'a Subjects,
    /// If it is set, only the pins of these processes are restored.
    pub only: Option<&'a BTreeSet<ProcessId>>,
    /// Also restore the descendants that have inherited a pin without `--children`.
    pub children: bool,
}
