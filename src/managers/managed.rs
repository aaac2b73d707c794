//! A workload as its manager knows it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::cgroup::user_manager;
use crate::text::{Text, shell_word};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Managed {
    /// Its topmost cgroup.
    pub root: Text,
    pub id: Text,
    pub name: Text,
    pub pod: Option<PodNames>,
    pub details: ManagerDetails,
}

/// What kubectl and crictl need to name a pod's parts.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct PodNames {
    pub namespace: Option<Text>,
    /// The id of each container, and its name if that is known.
    pub containers: BTreeMap<Text, Option<Text>>,
}

/// How a workload was started, as far as that changes its manager's commands. Each field's default stands for unknown.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct ManagerDetails {
    pub is_v1: bool,
    /// Its manager forgets it when it ends.
    pub is_transient: bool,
    /// The manager's major and minor version.
    pub version: Option<(u32, u32)>,
    /// Docker Compose creates it anew from a file.
    pub is_from_compose: bool,
    /// Whether Docker got its quota as `--cpu-quota` or `--cpu-period`, and not as `--cpus`.
    pub has_quota_flags: Option<bool>,
    /// Whether kubelet has the CPU policy `static`.
    pub assigns_cpus: Option<bool>,
    /// LXC's folder of containers, or containerd's namespace.
    pub store: Option<Text>,
    /// The ids of a libvirt guest's I/O threads.
    pub io_threads: Vec<u32>,
    /// The user whose systemd it runs under.
    pub user: Option<Text>,
    /// Whether epyctop runs as that user.
    pub is_own_user: bool,
    /// Whether that user may set cpusets.
    pub is_cpuset_delegated: bool,
}

impl Managed {
    /// Its name, for a command.
    pub(super) fn word(&self) -> String {
        shell_word(&self.name)
    }

    pub(super) fn can_set_cpuset(&self) -> bool {
        self.details.is_cpuset_delegated || user_manager(&self.root).is_none()
    }

    /// A user's own managers take commands only from that user.
    pub(super) fn as_its_user(&self, command: String) -> String {
        if self.details.is_own_user {
            return command;
        }
        let Some((uid, _)) = user_manager(&self.root) else { return command };
        let user = self.details.user.as_deref().map_or_else(|| format!("\"$(id -nu {uid})\""), shell_word);
        format!("runuser -u {user} -- env -C / XDG_RUNTIME_DIR=/run/user/{uid} {command}")
    }
}
