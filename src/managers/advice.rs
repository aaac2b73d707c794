//! The changes that a manager can be asked for, and its answer.

use crate::ids::{CpuSet, NodeSet};
use crate::text::shell_word;

/// A pin, within the CPUs that the manager can give.
#[derive(Clone, Debug, Default)]
pub struct PinChange {
    pub cpus: CpuSet,
    /// Set if the workload's memory is bound to nodes, and the binding must move to these.
    pub memory_nodes: Option<NodeSet>,
    /// Whether its threads have masks that are narrower than its cpuset.
    pub has_own_masks: bool,
    /// Whether its topmost cgroup has a cpuset that narrows its CPUs.
    pub has_own_cpuset: bool,
    /// The numbers of the guest's vCPUs that are pinned.
    pub vcpus: Vec<u32>,
    /// The name of the thread, if only one is pinned.
    pub thread: Option<String>,
    /// In rank order, if each rank gets its own CPUs.
    pub rank_masks: Vec<CpuSet>,
    /// The number of its ranks on this host.
    pub ranks: usize,
    /// Its cpuset as it is.
    pub cpuset: Option<CpuSet>,
    /// All that its manager can give, if that is not the whole machine.
    pub outer_cpuset: Option<CpuSet>,
}

impl PinChange {
    /// As docker, podman, nerdctl and crictl take it.
    pub(super) fn cpuset_flags(&self) -> String {
        let nodes = self.memory_nodes.as_ref().map(|nodes| format!(" --cpuset-mems {nodes}"));
        format!("--cpuset-cpus {}{}", self.cpus, nodes.unwrap_or_default())
    }
}

/// A new quota for a cgroup of the workload.
#[derive(Clone, Copy, Debug)]
pub struct QuotaChange<'a> {
    /// The cgroup's path below the workload's topmost one, which is empty for that itself.
    pub below: &'a str,
    pub cpus: u64,
    pub period_us: u64,
}

impl QuotaChange<'_> {
    pub(super) fn quota_us(&self) -> u64 {
        self.cpus.saturating_mul(self.period_us)
    }

    pub(super) fn set_property(&self, systemctl: &str, unit: &str) -> String {
        format!("{systemctl} set-property -- {} CPUQuota={}%", shell_word(unit), self.cpus.saturating_mul(100))
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Advice {
    /// The manager's command that changes the running workload.
    pub now: Option<String>,
    pub lasting: Lasting,
    /// Says that the manager will take a change back while the workload runs.
    pub takes_back: Option<&'static str>,
}

/// What makes a change outlast a restart.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Lasting {
    /// The command does.
    Kept,
    /// A command that takes effect later. `when` says when, and follows "To keep it".
    Later { when: &'static str, command: String },
    /// What to edit. It follows "To keep it,".
    Edit(String),
}

impl Advice {
    pub(super) fn kept(command: String) -> Self {
        Self { now: Some(command), lasting: Lasting::Kept, takes_back: None }
    }

    pub(super) fn later(when: &'static str, command: String) -> Self {
        Self { now: None, lasting: Lasting::Later { when, command }, takes_back: None }
    }

    pub(super) fn edit(edit: String) -> Self {
        Self { now: None, lasting: Lasting::Edit(edit), takes_back: None }
    }

    /// The command is lost at a restart, unless the edit is made.
    pub(super) fn until_restart(command: String, edit: String) -> Self {
        Self { now: Some(command), ..Self::edit(edit) }
    }
}
