//! Keeps what the managers' files say of each workload: its name, and how it was started. No daemon is asked.

use std::cell::RefCell;
use std::collections::HashMap;
use std::process::{Command, Stdio};
use std::sync::Arc;

use super::process_facts::next_refresh_ns;
use crate::managers::{CgroupName, Manager, ManagerDetails, ManagerFiles, PodNames, WorkloadKind};
use crate::sample::Workload;
use crate::sys::{self, descriptors};
use crate::sysfs::SysFs;
use crate::text::Text;

const TIMEOUT_SECONDS: &str = "10";

type Version = Option<(u32, u32)>;

pub struct NameLookup {
    sysfs: SysFs,
    is_v1: bool,
    /// Whether the programs here are those that run the workloads.
    is_host: bool,
    versions: RefCell<HashMap<&'static str, Version>>,
    known: HashMap<Text, KnownWorkload>,
}

struct KnownWorkload {
    manager: Manager,
    name: Text,
    pod: Option<PodNames>,
    details: Option<Arc<ManagerDetails>>,
    /// Its oldest process. Another means that it has been started again, perhaps with other flags.
    first_pid: u32,
    refresh_ns: u64,
    /// The last scan that had it.
    seen_ns: u64,
}

fn first_pid(workload: &Workload) -> u32 {
    workload.pids.first().map_or(0, |pid| pid.0)
}

impl NameLookup {
    pub fn new(sysfs: SysFs, is_v1: bool, is_host: bool) -> Self {
        Self { sysfs, is_v1, is_host, versions: RefCell::default(), known: HashMap::new() }
    }

    /// Gives each workload its manager, name and details. `count` is the number of all workloads.
    pub fn complete<'a>(&mut self, workloads: impl Iterator<Item = &'a mut Workload>, now_ns: u64, count: usize) {
        let version_of = |program| {
            *self.versions.borrow_mut().entry(program).or_insert_with(|| self.is_host.then(|| version(program))?)
        };
        let files = ManagerFiles::new(&self.sysfs, self.is_v1, sys::effective_uid(), &version_of);
        for workload in workloads.filter(|workload| workload.manager != Manager::None) {
            match self.known.get_mut(&workload.key).filter(|known| known.is_current(workload, now_ns)) {
                Some(known) => known.apply(workload, now_ns),
                None => {
                    let refresh_ns = next_refresh_ns(now_ns, first_pid(workload).into(), count);
                    let mut known = KnownWorkload::look_up(workload, &files, refresh_ns);
                    known.apply(workload, now_ns);
                    self.known.insert(workload.key.clone(), known);
                }
            }
        }
        self.known.retain(|_, known| known.seen_ns == now_ns);
    }
}

impl KnownWorkload {
    fn look_up(workload: &Workload, files: &ManagerFiles<'_>, refresh_ns: u64) -> Self {
        let mut unknown = workload.managed();
        files.describe_host(&mut unknown);
        let ask = |manager: Manager| {
            let mut managed = unknown.clone();
            (manager.row().is_some_and(|row| (row.look_up)(files, &mut managed)), manager, managed)
        };
        let mut answer = ask(workload.manager);
        if !answer.0 {
            let cgroup = CgroupName::on_path(&workload.key, &workload.key);
            let others = Manager::recognising(&cgroup)
                .filter(|(manager, row, _)| *manager != workload.manager && row.kind == workload.kind);
            answer = others.map(|(manager, ..)| ask(manager)).find(|answer| answer.0).unwrap_or(answer);
        }
        let (_, manager, managed) = answer;
        Self {
            manager,
            name: if managed.name.is_empty() { unknown.name } else { managed.name },
            pod: managed.pod,
            details: (managed.details != ManagerDetails::default()).then(|| Arc::new(managed.details)),
            first_pid: first_pid(workload),
            refresh_ns,
            seen_ns: 0,
        }
    }

    fn is_current(&self, workload: &Workload, now_ns: u64) -> bool {
        let [old, new] = [&self.pod, &workload.pod].map(|pod| pod.iter().flat_map(|pod| pod.containers.keys()));
        now_ns < self.refresh_ns && self.first_pid == first_pid(workload) && old.eq(new)
    }

    fn apply(&mut self, workload: &mut Workload, now_ns: u64) {
        self.seen_ns = now_ns;
        (workload.manager, workload.pod, workload.details) = (self.manager, self.pod.clone(), self.details.clone());
        // The others are named by their cgroups or their processes.
        if matches!(workload.kind, WorkloadKind::Container | WorkloadKind::Pod) {
            workload.name = self.name.clone();
        }
    }
}

/// Podman keeps its version in no file. As root, `--version` writes nothing and connects to nothing.
fn version(program: &str) -> Version {
    if sys::effective_uid() != 0 {
        return None;
    }
    let mut command = Command::new("timeout");
    command.args([TIMEOUT_SECONDS, program, "--version"]).stdin(Stdio::null());
    parse_version(&String::from_utf8_lossy(&descriptors::pass_on_inherited_limit(&mut command).output().ok()?.stdout))
}

/// From `podman version 4.3.1`.
fn parse_version(output: &str) -> Version {
    let mut numbers = output.split_whitespace().nth(2)?.split('.');
    Some((numbers.next()?.parse().ok()?, numbers.next()?.parse().ok()?))
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_version_is_its_first_two_numbers() {
        let outputs = ["podman version 4.3.1\n", "podman version 5.10.0-dev", "podman version", ""];
        assert_eq!(outputs.map(super::parse_version), [Some((4, 3)), Some((5, 10)), None, None]);
    }
}
