//! A host of four CPUs with a few services, whose samples go into a history on a disk that can fill up or stop.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};

use crate::history::disk::{Disk, LiveDisk, Space};
use crate::history::{HistoryWriter, LimitRequest, RecorderNews};
use crate::ids::{CpuId, Pid, ProcessId};
use crate::model::Figures;
use crate::record::{HistoryFile, Recording};
use crate::sample::{
    CgroupOwner, CgroupUsage, ClockCounters, CpuQuota, CpuSample, Energy, OwnChange, Process, Run, Sample, Stamp,
    Tuning, Workload, WorkloadSet,
};
use crate::testing::{Noise, Sketch};
use crate::topology::Topology;

pub const START: &str = "2026-03-27T00:00:00Z";
pub const DAY: u64 = 86_400;
pub const LIMITS: LimitRequest =
    LimitRequest { keep: Duration::from_hours(30 * 24), max_bytes: Some(1 << 30), may_lower: false };

/// What a test shares with its disk.
#[derive(Default)]
pub struct DiskState {
    /// After so many operations the recorder is killed: half of a write gets through, and then nothing.
    pub operations_left: Cell<Option<u32>>,
    pub is_killed: Cell<bool>,
    /// The space that would be available without the history, and the size of the file system.
    pub space: Cell<Option<Space>>,
    /// Writes fail although there seems to be room, as under a quota.
    pub refuses_writes: Cell<bool>,
    /// The most that the folder has held at any time.
    pub peak_bytes: Cell<u64>,
}

struct TestDisk {
    state: Rc<DiskState>,
    folder: PathBuf,
}

pub fn folder_bytes(folder: &Path) -> u64 {
    fs::read_dir(folder).into_iter().flatten().map(|entry| entry.unwrap().metadata().unwrap().len()).sum()
}

impl TestDisk {
    fn operate(&self) -> io::Result<()> {
        let left = self.state.operations_left.get();
        self.state.operations_left.set(left.map(|left| left.saturating_sub(1)));
        self.state.is_killed.set(left == Some(0));
        if left == Some(0) { Err(io::Error::other("killed")) } else { Ok(()) }
    }
}

impl Disk for TestDisk {
    fn space(&self, _: &Path) -> io::Result<Space> {
        let Some(space) = self.state.space.get() else { return Ok(Space { available: 1 << 40, total: 1 << 40 }) };
        Ok(Space { available: space.available.saturating_sub(folder_bytes(&self.folder)), ..space })
    }

    fn create(&self, path: &Path) -> io::Result<File> {
        self.operate().and_then(|()| LiveDisk.create(path))
    }

    fn append(&self, file: &mut File, bytes: &[u8]) -> io::Result<()> {
        if self.state.is_killed.get() {
            return self.operate();
        }
        let result =
            if self.state.refuses_writes.get() { Err(io::ErrorKind::QuotaExceeded.into()) } else { self.operate() };
        LiveDisk.append(file, if result.is_ok() { bytes } else { &bytes[..bytes.len() / 2] })?;
        self.state.peak_bytes.set(self.state.peak_bytes.get().max(folder_bytes(&self.folder)));
        result
    }

    fn sync(&self, _: &File) -> io::Result<()> {
        self.operate()
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        self.operate().and_then(|()| LiveDisk.rename(from, to))
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        self.operate().and_then(|()| LiveDisk.remove(path))
    }
}

struct Service {
    pid: u32,
    cpus: f64,
    cpu_us: u64,
}

pub struct ModelHost {
    pub folder: tempfile::TempDir,
    pub disk: Rc<DiskState>,
    pub writer: Option<HistoryWriter>,
    pub time: Timestamp,
    pub run: Run,
    pub thp: &'static str,
    /// Whether `db` uses up its quota, which is a warning.
    pub is_throttled: bool,
    /// The CPUs that every service may use.
    pub allowed: &'static str,
    pub changes: Vec<OwnChange>,
    pub news: Vec<RecorderNews>,
    /// Every sample so far, written or not.
    pub samples: Vec<Arc<Sample>>,
    topology: Arc<Topology>,
    at_ns: u64,
    epoch: u64,
    clocks: BTreeMap<CpuId, ClockCounters>,
    microjoules: u64,
    services: BTreeMap<&'static str, Service>,
    pub quota: CpuQuota,
    noise: Noise,
}

impl ModelHost {
    pub fn new(limits: LimitRequest) -> Self {
        let mut host = Self::without_recorder();
        host.start_recorder(limits).unwrap();
        host
    }

    pub fn without_recorder() -> Self {
        let path = "/system.slice/db.service".into();
        let quota =
            CpuQuota { path, quota_us: 100_000, period_us: 100_000, pids: vec![Pid(100)], ..CpuQuota::default() };
        Self {
            folder: tempfile::tempdir().unwrap(),
            disk: Rc::default(),
            writer: None,
            time: START.parse().unwrap(),
            run: Run { boot: Some(1), number: 0 },
            thp: "always",
            is_throttled: false,
            allowed: "0-1,8-9",
            changes: Vec::new(),
            news: Vec::new(),
            samples: Vec::new(),
            topology: Arc::new(Sketch { offline: "2-7,10-31", ..Sketch::default() }.topology()),
            at_ns: 0,
            epoch: 0,
            clocks: BTreeMap::new(),
            microjoules: 0,
            services: [("db", Service { pid: 100, cpus: 1.0, cpu_us: 0 })].into(),
            quota,
            noise: Noise::default(),
        }
    }

    pub fn path(&self) -> &Path {
        self.folder.path()
    }

    /// The one before is killed. No step is too long for this one, so a test can pass a day in a few samples.
    pub fn start_recorder(&mut self, limits: LimitRequest) -> Result<(), String> {
        self.writer = None;
        let disk = Box::new(TestDisk { state: Rc::clone(&self.disk), folder: self.path().to_owned() });
        let writer =
            HistoryWriter::open(self.path(), limits, Duration::from_hours(24), disk).map_err(|it| it.to_string())?;
        self.at_ns = writer.start_ns();
        self.writer = Some(writer);
        Ok(())
    }

    pub fn step_clock(&mut self, seconds: i64) {
        self.time = self.time.checked_add(SignedDuration::from_secs(seconds)).unwrap();
    }

    /// The CPUs run flat out meanwhile, so a rate across the gap would show.
    pub fn suspend(&mut self, seconds: i64) {
        self.step_clock(seconds);
        self.run.number += 1;
        for clock in self.clocks.values_mut() {
            clock.mperf += 1_000_000_000;
        }
    }

    pub fn reboot(&mut self, seconds: i64) {
        self.step_clock(seconds);
        self.run = Run { boot: self.run.boot.map(|boot| boot + 1), number: 0 };
        (self.clocks, self.microjoules) = Default::default();
        self.services.values_mut().for_each(|service| service.cpu_us = 0);
        self.start_recorder(LIMITS).unwrap();
    }

    /// The counters of all CPUs restart.
    pub fn set_offline(&mut self, offline: &'static str) {
        self.topology = Arc::new(Sketch { offline, ..Sketch::default() }.topology());
        self.epoch += 1;
        self.clocks.clear();
    }

    /// With None, it ends.
    pub fn set_load(&mut self, name: &'static str, cpus: Option<f64>) {
        let pid = 101 + self.samples.len() as u32;
        match cpus {
            Some(cpus) => self.services.entry(name).or_insert(Service { pid, cpus, cpu_us: 0 }).cpus = cpus,
            None => drop(self.services.remove(name)),
        }
    }

    pub fn record(&mut self, seconds: u64, step: u64) {
        (0..seconds / step).for_each(|_| self.tick(step));
    }

    /// Ends the file and lets a day pass in few samples, after which all before is thinned. Returns the seconds.
    pub fn age(&mut self) -> u64 {
        let steps = [vec![3600, 60, DAY], vec![60; self.files().len() + 1]].concat();
        steps.iter().for_each(|&seconds| self.tick(seconds));
        steps.iter().sum()
    }

    pub fn tick(&mut self, seconds: u64) {
        self.step_clock(seconds as i64);
        self.at_ns += seconds * 1_000_000_000;
        let sample = Arc::new(self.sample(seconds));
        self.samples.push(Arc::clone(&sample));
        self.news.extend(self.writer.as_mut().and_then(|writer| writer.add(sample, std::mem::take(&mut self.changes))));
    }

    fn sample(&mut self, seconds: u64) -> Sample {
        let (at_ns, online) = (self.at_ns, self.topology.online());
        let shares = self.noise.series(0.5, 0.15, 0.0, online.len() + 1);
        self.microjoules += (seconds as f64 * 2e8 * shares[online.len()].abs()) as u64;
        let cpu = |(cpu, share): (CpuId, &f64)| {
            let (clock, cycles) = (self.clocks.entry(cpu).or_default(), seconds * 2_000_000_000);
            let busy = (cycles as f64 * share.clamp(0.05, 0.95)) as u64;
            (clock.stamp, clock.tsc) = (Stamp { at_ns, epoch: self.epoch }, clock.tsc + cycles);
            (clock.mperf, clock.aperf) = (clock.mperf + busy, clock.aperf + (busy as f64 * (1.0 + share)) as u64);
            let energy = Energy { stamp: Stamp { at_ns, epoch: 0 }, microjoules: self.microjoules };
            CpuSample {
                cpu,
                clock: Some(*clock),
                socket_energy: (cpu.0 == 0).then_some(energy),
                ..CpuSample::default()
            }
        };
        let cpus = online.iter().zip(&shares).map(cpu).collect();
        let mut sample = Sample::blank(Arc::default(), Arc::clone(&self.topology));
        let mut workloads = WorkloadSet::default();
        for (name, service) in &mut self.services {
            service.cpu_us += (service.cpus * seconds as f64 * 1e6) as u64;
            let (pid, cpu_us) = (Pid(service.pid), service.cpu_us);
            let id = ProcessId { pid, started: service.pid.into() };
            let (name, cpu_ms) = ((*name).into(), cpu_us / 1000);
            let path = format!("/system.slice/{name}.service");
            sample.processes.push(Arc::new(Process {
                id,
                name,
                read_ns: at_ns,
                cpu_ms,
                thread_count: 4,
                ..Process::default()
            }));
            let usage =
                Some(CgroupUsage { inode: service.pid.into(), read_ns: at_ns, cpu_us, ..CgroupUsage::default() });
            workloads.named.push(Arc::new(Workload {
                pids: vec![pid],
                usage,
                allowed: self.allowed.parse().ok(),
                ..Workload::from(&CgroupOwner::of(&path).unwrap())
            }));
        }
        sample.processes.sort_by_key(|process| process.id.pid);
        self.quota.periods += seconds * 10;
        self.quota.throttled_periods += if self.is_throttled { seconds * 10 } else { 0 };
        workloads.quotas.push(Arc::new(self.quota.clone()));
        sample.system.workloads = Some(Arc::new(workloads));
        sample.system.tuning = Some(Arc::new(Tuning { thp: Some(self.thp.into()), ..Tuning::default() }));
        Sample { time: Some(self.time), run: self.run, at_ns, scanned_ns: at_ns, cpus, ..sample }
    }

    pub fn files(&self) -> Vec<HistoryFile> {
        HistoryFile::all_in(self.path()).unwrap()
    }

    pub fn history(&self) -> Recording {
        Recording::open_folder(self.path()).unwrap()
    }
}

pub fn read_all(history: &mut Recording) -> Vec<Arc<Sample>> {
    history.last_up_to(u32::MAX, usize::MAX).into_iter().filter_map(|sequence| history.read(sequence)).collect()
}

/// The seconds that have a rate, and the number of intervals.
pub fn measured(history: &mut Recording) -> (u64, u32) {
    let figures = Figures::over(read_all(history)).unwrap();
    (figures.seconds.round() as u64, figures.intervals)
}

/// In seconds since [`START`].
pub fn second_of(time: Option<Timestamp>) -> i64 {
    time.unwrap().duration_since(START.parse().unwrap()).as_secs()
}
