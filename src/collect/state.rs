//! Where epyctop keeps what it has changed, and the list of the placements that `balance` has made.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::SystemTime;
use std::{env, fs};

use serde::{Deserialize, Serialize};

use crate::ids::ProcessId;
use crate::sample::{BalancedPlacement, Cgroup, cgroup_lineage};
use crate::sys::{self, private_folder};

/// The name of the list in a folder of the undo log.
pub const BALANCED_FILE: &str = "balanced";
const RECHECK_NS: u64 = 1_000_000_000;

/// The folders that may hold the undo log, and the name of its own folder in each. `XDG_RUNTIME_DIR` is not used: it
/// is removed at logout, and differs between a shell, cron and sudo.
pub fn log_homes(root: &Path, is_root: bool) -> (Vec<PathBuf>, Option<&'static str>) {
    let under_root = |folders: [&str; 2]| folders.map(|folder| root.join(folder)).to_vec();
    let own = format!("epyctop-{}", sys::effective_uid());
    match env::var_os("EPYCTOP_STATE_DIR").filter(|folder| !folder.is_empty()) {
        Some(chosen) => (vec![chosen.into()], None),
        None if is_root => (under_root(["var/lib/epyctop", "run/epyctop"]), Some("changes")),
        None => (under_root([&format!("tmp/{own}"), &format!("dev/shm/{own}")]), None),
    }
}

/// Those of the log's folders that exist, and that only this user can change.
pub fn log_folders(root: &Path, is_root: bool) -> Vec<PathBuf> {
    let (homes, subfolder) = log_homes(root, is_root);
    let folders = homes.into_iter().map(|home| subfolder.iter().fold(home, |home, name| home.join(name)));
    folders.filter(|folder| private_folder::check(folder).is_ok()).collect()
}

/// The undo log has the same, but is too large to read for each sample.
#[derive(Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct BalancedList {
    pub cgroups: BTreeMap<String, BalancedPlacement>,
    /// Those of workloads without a cgroup.
    pub processes: Vec<(ProcessId, BalancedPlacement)>,
}

/// Reads the list again when its file has changed.
#[derive(Default)]
pub struct BalancedReader {
    list: BalancedList,
    file: Option<(PathBuf, SystemTime)>,
    next_check_ns: u64,
}

impl BalancedReader {
    pub fn placement(&mut self, process: ProcessId, cgroup: Option<&Cgroup>, now_ns: u64) -> Option<BalancedPlacement> {
        if now_ns >= self.next_check_ns {
            self.next_check_ns = now_ns + RECHECK_NS;
            self.refresh();
        }
        let own = self.list.processes.iter().find(|(id, _)| *id == process).map(|(_, placement)| placement);
        own.or_else(|| cgroup_lineage(&cgroup?.path).filter_map(|path| self.list.cgroups.get(path)).next_back())
            .cloned()
    }

    /// The last folder is the one that can be written while the disk is full.
    fn refresh(&mut self) {
        let paths = log_folders(Path::new("/"), sys::effective_uid() == 0).into_iter().map(|it| it.join(BALANCED_FILE));
        let file = paths.rev().find_map(|path| Some((path.clone(), path.metadata().ok()?.modified().ok()?)));
        if file != self.file {
            let read = |(path, _): &(PathBuf, _)| serde_json::from_slice(&fs::read(path).ok()?).ok();
            self.list = file.as_ref().and_then(read).unwrap_or_default();
            self.file = file;
        }
    }
}
