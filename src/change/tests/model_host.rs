//! A host of eight CPUs with modelled threads and a modelled systemd 252, on which any write can fail.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::atomic::AtomicBool;
use std::sync::{Mutex, MutexGuard};
use std::{fs, io};

use jiff::Timestamp;

use crate::change::ChangeControl;
use crate::change::host::{Host, ThreadStatus, Threads};
use crate::change::step_error::StepError;
use crate::collect::process::FindError;
use crate::ids::{CpuSet, Pid, ProcessId, Tid};
use crate::testing::cpus;
use crate::text::Text;

static NEVER_CANCELLED: AtomicBool = AtomicBool::new(false);
pub const SILENT: ChangeControl<'static> = ChangeControl { cancel: &NEVER_CANCELLED, progress: &|_| {} };

pub const UNIT: &str = "db.service";
pub const UNIT_CGROUP: &str = "/system.slice/db.service";
pub const THP: &str = "sys/kernel/mm/transparent_hugepage/enabled";
pub const DROP_INS: [&str; 2] = ["etc/systemd/system/db.service.d", "etc/systemd/system.control/db.service.d"];
const RUNTIME_DROP_INS: [&str; 2] = ["run/systemd/system/db.service.d", "run/systemd/system.control/db.service.d"];

pub fn governor(cpu: u32) -> String {
    format!("sys/devices/system/cpu/cpu{cpu}/cpufreq/scaling_governor")
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    None,
    /// The write with this number fails.
    Failure(usize),
    /// Neither that write nor any later one happens.
    Kill(usize),
}

#[derive(Clone, Debug, PartialEq)]
pub struct ModelProcess {
    pub parent: Pid,
    pub cgroup: &'static str,
    /// What was asked for each thread. As in Linux 6.2, that outlasts changes of the cpuset.
    pub masks: Vec<CpuSet>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct ModelUnit {
    pub cpus: CpuSet,
    /// Node numbers, in the same kind of list.
    pub nodes: CpuSet,
    pub affinity: CpuSet,
    pub quota_pct: Option<u32>,
}

pub struct Machine {
    pub processes: BTreeMap<ProcessId, ModelProcess>,
    pub online: CpuSet,
    pub unit: ModelUnit,
    pub starts: u32,
    pub clock: i64,
    pub fault: Fault,
    pub writes: usize,
    last_pid: u32,
}

pub struct ModelHost {
    folder: tempfile::TempDir,
    unit_file: &'static str,
    machine: Mutex<Machine>,
}

impl Machine {
    fn write(&mut self) -> io::Result<()> {
        self.writes += 1;
        match self.fault {
            Fault::Failure(nth) if nth == self.writes => Err(io::Error::other("the write fails")),
            Fault::Kill(nth) if nth <= self.writes => Err(io::Error::other("it was killed")),
            _ => Ok(()),
        }
    }

    pub fn start(&mut self, parent: Pid, cgroup: &'static str, masks: Vec<CpuSet>) -> ProcessId {
        self.last_pid += 10;
        let id = ProcessId { pid: Pid(self.last_pid), started: self.last_pid.into() };
        self.processes.insert(id, ModelProcess { parent, cgroup, masks });
        id
    }

    fn cpuset(&self, process: &ModelProcess) -> CpuSet {
        if process.cgroup == UNIT_CGROUP && !self.unit.cpus.is_empty() { self.unit.cpus.clone() } else { cpus("0-7") }
    }

    /// With its offline CPUs.
    pub fn mask(&self, process: &ModelProcess, thread: usize) -> CpuSet {
        let (cpuset, asked) = (self.cpuset(process), &process.masks[thread]);
        if (asked & &cpuset).intersects(&self.online) { asked & &cpuset } else { cpuset }
    }
}

impl ModelHost {
    pub fn new(unit_file: &'static str) -> Self {
        let (processes, unit, fault) = (BTreeMap::new(), ModelUnit::default(), Fault::None);
        let machine = Machine {
            processes,
            online: cpus("0-7"),
            unit,
            starts: 0,
            clock: 1_800_000_000,
            fault,
            writes: 0,
            last_pid: 0,
        };
        let host = Self { folder: tempfile::tempdir_in("/dev/shm").unwrap(), unit_file, machine: Mutex::new(machine) };
        host.put("proc/sys/kernel/random/boot_id", "first");
        host.put("sys/fs/cgroup/cgroup.controllers", "cpuset cpu");
        host.put("sys/fs/cgroup/batch/cgroup.type", "domain");
        host.put("sys/devices/system/cpu/possible", "0-7");
        host.put(THP, "always");
        (0..8).for_each(|cpu| host.put(&governor(cpu), "schedutil"));
        host.set_online("0-7");
        host.reload();
        host.restart();
        host
    }

    pub fn machine(&self) -> MutexGuard<'_, Machine> {
        self.machine.lock().unwrap()
    }

    pub fn put(&self, path: &str, text: &str) {
        let path = self.root().join(path);
        fs::create_dir_all(path.parent().unwrap()).and_then(|()| fs::write(path, text)).unwrap();
    }

    pub fn get(&self, path: &str) -> String {
        fs::read_to_string(self.root().join(path)).unwrap_or_default()
    }

    /// Each file below a folder, with its text.
    pub fn files_in(&self, folder: &str) -> BTreeMap<String, String> {
        let mut files = BTreeMap::new();
        for entry in fs::read_dir(self.root().join(folder)).into_iter().flatten().flatten() {
            let path = format!("{folder}/{}", entry.file_name().display());
            if entry.path().is_dir() {
                files.extend(self.files_in(&path));
            } else {
                files.insert(path.clone(), self.get(&path));
            }
        }
        files
    }

    /// The texts of the transactions in the log.
    pub fn log(&self) -> Vec<String> {
        let files = ["var", "run"].into_iter().flat_map(|folder| self.files_in(folder));
        files.filter(|(path, _)| path.ends_with(".json")).map(|(_, text)| text).collect()
    }

    pub fn set_online(&self, list: &str) {
        self.machine().online = cpus(list);
        self.put("sys/devices/system/cpu/online", list);
    }

    /// In the order in which systemd reads them.
    fn drop_ins(&self) -> Vec<(String, String)> {
        let mut files =
            Vec::from_iter(DROP_INS.into_iter().chain(RUNTIME_DROP_INS).flat_map(|folder| self.files_in(folder)));
        files.sort_by_key(|(path, _)| path.rsplit('/').next().map(String::from));
        files
    }

    /// What the unit's files give. A list adds to the earlier one, unless it is empty.
    pub fn unit_on_disk(&self) -> ModelUnit {
        let mut unit = ModelUnit::default();
        for text in [self.unit_file.to_owned()].into_iter().chain(self.drop_ins().into_iter().map(|(_, text)| text)) {
            for (name, value) in text.lines().filter_map(|line| line.split_once('=')) {
                let added = |list: &CpuSet| if value.is_empty() { CpuSet::default() } else { list | &cpus(value) };
                match name {
                    "AllowedCPUs" => unit.cpus = added(&unit.cpus),
                    "AllowedMemoryNodes" => unit.nodes = added(&unit.nodes),
                    "CPUAffinity" => unit.affinity = added(&unit.affinity),
                    "CPUQuota" => unit.quota_pct = value.trim_end_matches('%').parse().ok(),
                    _ => {}
                }
            }
        }
        unit
    }

    pub fn reload(&self) {
        self.machine().unit = self.unit_on_disk();
    }

    pub fn set_property(&self, assignment: &str) {
        self.set_property_in(DROP_INS[1], assignment);
    }

    fn set_property_in(&self, folder: &str, assignment: &str) {
        let (name, value) = assignment.split_once('=').unwrap();
        match name {
            "AllowedCPUs" => self.machine().unit.cpus = value.parse().unwrap_or_default(),
            "AllowedMemoryNodes" => self.machine().unit.nodes = value.parse().unwrap_or_default(),
            _ => self.machine().unit.quota_pct = value.trim_end_matches('%').parse().ok(),
        }
        self.put(&format!("{folder}/50-{name}.conf"), &format!("[Service]\n{assignment}\n"));
    }

    pub fn restart(&self) {
        let mut machine = self.machine();
        machine.processes.retain(|_, process| process.cgroup != UNIT_CGROUP);
        machine.starts += 1;
        // The old folder stays, so that the new one gets another inode.
        let folder = self.root().join(format!("sys/fs/cgroup{UNIT_CGROUP}"));
        let _ = fs::rename(&folder, self.root().join(format!("cgroup-{}", machine.starts)));
        fs::create_dir_all(folder).unwrap();
        let mask = if machine.unit.affinity.is_empty() { cpus("0-7") } else { machine.unit.affinity.clone() };
        let main = machine.start(Pid(1), UNIT_CGROUP, vec![mask.clone(); 2]);
        machine.start(main.pid, UNIT_CGROUP, vec![mask]);
    }

    fn show(&self) -> String {
        let (unit, starts) = {
            let machine = self.machine();
            (machine.unit.clone(), machine.starts)
        };
        let quota = unit.quota_pct.map_or_else(|| "infinity".to_owned(), |pct| format!("{}ms", pct * 10));
        let drop_ins = Vec::from_iter(self.drop_ins().into_iter().map(|(path, _)| format!("/{path}"))).join(" ");
        format!(
            "LoadState=loaded\nTransient=no\nControlGroup={UNIT_CGROUP}\nInvocationID={starts}\nDropInPaths={drop_ins}\n\
             AllowedMemoryNodes={}\nAllowedCPUs={}\nCPUAffinity={}\nCPUQuotaPerSecUSec={quota}\n",
            unit.nodes,
            unit.cpus.to_string().replace(',', " "),
            unit.affinity.to_string().replace(',', " "),
        )
    }
}

impl Host for ModelHost {
    fn root(&self) -> &Path {
        self.folder.path()
    }

    fn is_root(&self) -> bool {
        true
    }

    fn now(&self) -> Timestamp {
        Timestamp::from_second(self.machine().clock).unwrap()
    }

    fn write_kernel_file(&self, path: &Path, value: &str) -> io::Result<()> {
        let is_offline = !self.machine().online.contains(crate::ids::CpuId(5)) && path.ends_with(governor(5));
        self.machine().write()?;
        if is_offline { Err(io::Error::from_raw_os_error(libc::EBUSY)) } else { fs::write(path, value) }
    }

    fn replace_file(&self, path: &Path, text: &str, _: u32) -> io::Result<()> {
        self.machine().write()?;
        fs::create_dir_all(path.parent().unwrap()).and_then(|()| fs::write(path, text))
    }

    fn remove_file(&self, path: &Path) -> io::Result<()> {
        self.machine().write()?;
        if path.exists() { fs::remove_file(path) } else { Ok(()) }
    }

    fn systemctl(&self, arguments: &[&str]) -> Result<String, StepError> {
        if arguments[0] == "show" {
            return Ok(self.show());
        }
        self.machine().write().map_err(StepError::NoSystemctl)?;
        match arguments {
            ["daemon-reload"] => self.reload(),
            ["set-property", "--", UNIT, assignments @ ..] => assignments.iter().for_each(|it| self.set_property(it)),
            ["set-property", "--runtime", "--", UNIT, assignment] => {
                self.set_property_in(RUNTIME_DROP_INS[1], assignment)
            }
            _ => panic!("{arguments:?}"),
        }
        Ok(String::new())
    }

    fn processes(&self) -> Vec<(ProcessId, Pid)> {
        self.machine().processes.iter().map(|(&id, process)| (id, process.parent)).collect()
    }

    fn cgroups(&self, pid: Pid) -> Vec<String> {
        let machine = self.machine();
        machine.processes.iter().filter(|(id, _)| id.pid == pid).map(|(_, process)| process.cgroup.to_owned()).collect()
    }

    fn open(&self, id: ProcessId) -> Result<Option<Box<dyn Threads + '_>>, FindError> {
        let is_running = self.machine().processes.contains_key(&id);
        Ok(is_running.then(|| Box::new(ModelThreads { host: self, id }) as Box<dyn Threads>))
    }
}

/// The threads of a process have the ids from its pid on.
struct ModelThreads<'a> {
    host: &'a ModelHost,
    id: ProcessId,
}

impl ModelThreads<'_> {
    fn index(&self, tid: Tid) -> usize {
        (tid.0 - self.id.pid.0) as usize
    }
}

impl Threads for ModelThreads<'_> {
    fn name(&self) -> Text {
        "worker".into()
    }

    fn is_kernel_thread(&self) -> bool {
        false
    }

    fn is_alive(&self) -> bool {
        true
    }

    fn tids(&self) -> Vec<Tid> {
        (self.id.pid.0..).take(self.host.machine().processes[&self.id].masks.len()).map(Tid).collect()
    }

    fn status(&self, _: Tid) -> Option<ThreadStatus> {
        Some(ThreadStatus { name: self.name(), started: self.id.started, flags: 0 })
    }

    fn mask(&self, tid: Tid) -> io::Result<CpuSet> {
        let mask = self.full_mask(tid).unwrap();
        Ok(&mask & &self.host.machine().online)
    }

    fn full_mask(&self, tid: Tid) -> Option<CpuSet> {
        let machine = self.host.machine();
        Some(machine.mask(&machine.processes[&self.id], self.index(tid)))
    }

    fn cpuset(&self, _: Tid) -> Option<CpuSet> {
        let machine = self.host.machine();
        Some(&machine.cpuset(&machine.processes[&self.id]) & &machine.online)
    }

    fn cgroups(&self, _: Tid) -> Vec<String> {
        self.host.cgroups(self.id.pid)
    }

    fn set_mask(&self, tid: Tid, mask: &CpuSet) -> io::Result<()> {
        if !self.cpuset(tid).unwrap().intersects(mask) {
            return Err(io::Error::from_raw_os_error(libc::EINVAL));
        }
        let mut machine = self.host.machine();
        machine.write()?;
        machine.processes.get_mut(&self.id).unwrap().masks[self.index(tid)] = mask.clone();
        Ok(())
    }
}
