//! What a user or a rule asks to have changed, and the shell command that does the same.

use std::sync::Arc;

use super::setting::{SettingChange, SettingScope};
use crate::ids::{CpuSet, IrqId, ProcessId, Tid};
use crate::model::{ProcessFigures, WorkloadFigures};
use crate::sample::{Thread, Workload};
use crate::sysfs::setting::Setting;
use crate::text::{shell_loop, shell_word};
use crate::topology::{Grouping, Topology, selector};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Change {
    Pin(PinRequest),
    MoveIrqs(IrqRequest),
    Setting(SettingChange),
    /// A property of the system's unit that has this cgroup, as `NAME=VALUE`.
    UnitProperty {
        cgroup: String,
        assignment: String,
    },
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PinRequest {
    pub processes: Vec<ProcessId>,
    /// Set if the processes are a whole workload. One of them may then end, and new ones are pinned too.
    pub workload: Option<Arc<Workload>>,
    /// The start time of the youngest process on the host when `processes` were listed. An older one in the workload's
    /// cgroup that is not among them belongs to another workload. It is 0 if the whole cgroup is meant.
    pub listed_until: u64,
    /// One thread, or else all of them, including those started meanwhile.
    pub thread: Option<Tid>,
    pub cpus: CpuSet,
    /// Their descendants too.
    pub children: bool,
    /// A CPU of its own for each busy thread.
    pub spread: bool,
    /// One part at this level for each process or rank.
    pub per: Option<Grouping>,
    /// Set the unit's `AllowedCPUs` too.
    pub persist: bool,
    /// Keep all other workloads off the CPUs.
    pub exclusive: bool,
    /// `balance` has chosen the CPUs, and so may choose again.
    pub is_balanced: bool,
    /// The CPUs that `balance` was told to leave out, which it must do again then.
    pub withheld: CpuSet,
    /// With `persist`, set its `AllowedMemoryNodes` too.
    pub bind_memory: bool,
    /// Move their own pages to the CPUs' nodes.
    pub migrate: bool,
    /// Leave the masks alone, and move the pages to where the threads run. The plan fills in `cpus`.
    pub pages_only: bool,
    /// Refuse if a memory policy places the pages. It keeps a remedy safe.
    pub spares_placed_pages: bool,
    /// An earlier change of the same remedy widens the cpuset to these CPUs.
    pub follows_wider_cpuset: bool,
    /// Move even the pages that other processes map too.
    pub shared: bool,
    /// Allow pid 1 and kernel threads.
    pub force: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct IrqRequest {
    pub irqs: Vec<IrqId>,
    pub cpus: CpuSet,
}

impl Change {
    pub fn setting(setting: Setting, scope: SettingScope, value: impl ToString) -> Self {
        Self::Setting(SettingChange::new(setting, scope, value))
    }

    /// The part of it that an undo cannot take back.
    pub fn irreversible_step(&self) -> Option<&'static str> {
        match self {
            Self::Pin(pin) if pin.migrate || pin.bind_memory => Some("moving the pages"),
            Self::Setting(SettingChange { setting: Setting::Ksm, value, .. }) if value == "2" => {
                Some("unmerging the pages, which also takes more memory")
            }
            _ => None,
        }
    }

    /// One command line for all the changes. Pins of single threads of one process become a loop.
    pub fn command(changes: &[Self], topology: &Topology) -> String {
        let thread_pins = changes.iter().map(|change| match change {
            Self::Pin(request) => Some((request.thread?, request)),
            _ => None,
        });
        let pins: Option<Vec<(Tid, &PinRequest)>> = thread_pins.collect();
        let Some(pins @ [(_, first), _, ..]) = pins.as_deref() else {
            return Vec::from_iter(changes.iter().map(|change| change.own_command(topology))).join(" && ");
        };
        if pins.iter().all(|(_, pin)| pin.cpus == first.cpus) {
            let cpus = selector::naming(&first.cpus, topology);
            let tids = Vec::from_iter(pins.iter().map(|(tid, _)| tid.to_string()));
            return shell_loop("tid", &tids, |tid| first.command(&cpus, Some(tid)));
        }
        let pairs = Vec::from_iter(pins.iter().map(|(tid, pin)| format!("{tid}:{}", pin.cpus)));
        shell_loop("pin", &pairs, |_| first.command("${pin#*:}", Some("${pin%:*}")))
    }

    fn own_command(&self, topology: &Topology) -> String {
        match self {
            Self::Pin(pin) => {
                pin.command(&selector::naming(&pin.cpus, topology), pin.thread.map(|tid| tid.to_string()).as_deref())
            }
            Self::MoveIrqs(request) => request.setting_change().command(topology.online()),
            Self::Setting(change) => change.command(topology.online()),
            Self::UnitProperty { cgroup, assignment } => {
                let unit = cgroup.rsplit('/').next().unwrap_or_default();
                format!("systemctl set-property -- {} {assignment}", shell_word(unit))
            }
        }
    }
}

impl PinRequest {
    pub fn of_workload(workload: WorkloadFigures<'_>) -> Self {
        let listed_until = workload.figures().sample.processes.iter().map(|it| it.id.started).max().unwrap_or(0);
        Self {
            processes: workload.process_ids(),
            workload: workload.definition().cloned(),
            listed_until,
            ..Self::default()
        }
    }

    /// The threads of a process that it applies to.
    pub fn threads_of<'a>(&self, subject: &'a ProcessFigures) -> impl Iterator<Item = &'a Thread> + use<'a> {
        let only = self.thread;
        subject.process.threads().iter().filter(move |thread| only.is_none_or(|tid| tid == thread.tid))
    }

    pub(super) fn busy_threads_of(&self, subject: &ProcessFigures) -> Vec<Tid> {
        self.threads_of(subject).map(|thread| thread.tid).filter(|&tid| subject.is_busy(tid)).collect()
    }

    /// Its pids, as `pin` takes them.
    pub fn pid_list(&self) -> String {
        Vec::from_iter(self.processes.iter().map(|process| process.pid.to_string())).join(",")
    }

    /// The word of the shell that names its processes.
    pub fn target(&self) -> String {
        self.workload.as_ref().map_or_else(|| self.pid_list(), |workload| shell_word(&workload.target()))
    }

    fn command(&self, cpus: &str, tid: Option<&str>) -> String {
        let target = self.target();
        if self.is_balanced {
            return format!("epyctop check {target} --only outgrown-placement --fix");
        }
        let per = self.per.map(|per| format!(" --per {}", per.keyword())).unwrap_or_default();
        let flags = [
            (self.migrate, "migrate"),
            (self.shared, "shared"),
            (self.children, "children"),
            (self.spread, "spread"),
            (self.persist, "persist"),
            (self.exclusive, "exclusive"),
            (self.bind_memory, "bind-memory"),
        ];
        let flags = flags.into_iter().filter(|&(is_on, _)| is_on).map(|(_, flag)| format!(" --{flag}"));
        let flags: String = flags.chain(tid.map(|tid| format!(" --tid {tid}"))).collect();
        let selector = if self.pages_only { String::new() } else { format!(" {cpus}") };
        format!("epyctop pin {target}{selector}{per}{flags}")
    }
}

impl IrqRequest {
    pub(super) fn setting_change(&self) -> SettingChange {
        let scope = SettingScope::Irqs(self.irqs.clone());
        SettingChange::new(Setting::IrqAffinity, scope, &self.cpus)
    }
}
