//! Watches one run of a trial, for the figures that explain its result.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::pages::attach_pages;
use crate::change::PinRequest;
use crate::collect::Collector;
use crate::ids::{CpuSet, Pid};
use crate::model::{DeltaSum, Figure, Figures, ProcessFigures, TimeAccount, WorkloadKey, metric};
use crate::sample::Sample;
use crate::topology::Part;

/// A command is looked at this early, so that a short one is seen too.
const FIRST_READ: Duration = Duration::from_secs(1);
/// The counters are read this often, so that none wraps.
const READ_INTERVAL: Duration = Duration::from_secs(5);
/// Below this, the shares of a process that only sleeps would be rounding.
const MIN_WANTED_CPUS: f64 = 0.05;
/// CPU time is counted in hundredths of a second.
const MIN_TIMED_SECONDS: f64 = 0.2;
const MIN_SEEN_SHARE: f64 = 0.8;
/// The processes whose pages are located.
const MAX_LOCATED: usize = 8;

#[derive(Clone, Copy, Debug, Default)]
pub struct RunFigures {
    /// Of all sockets.
    pub joules: Option<Figure>,
    /// Of the candidate's CPUs, while busy.
    pub mhz: Option<Figure>,
    pub ipc: Option<Figure>,
    /// Of the whole machine.
    pub dram_bytes_per_s: Option<Figure>,
    /// The rest is of the target or, without one, of the command.
    pub running_cpus: Option<Figure>,
    /// Shares of the time that its threads wanted to run.
    pub waiting_pct: Option<Figure>,
    pub throttled_pct: Option<Figure>,
    pub local_pct: Option<Figure>,
}

pub struct RunWatch<'a> {
    collector: &'a mut Collector,
    /// None for the command, which is all that descends from this process.
    target: Option<&'a PinRequest>,
    /// Locating pages stalls their process, so a command's are located only in a run that does not count.
    locates_command: bool,
    sum: Option<DeltaSum>,
    last: Option<Arc<Sample>>,
    next_read: Instant,
    /// Each interval in which it was seen, with its seconds.
    accounts: Vec<(TimeAccount, f64)>,
    local_pct: Option<Figure>,
    /// As it was at the start.
    children_seconds: Option<f64>,
}

impl<'a> RunWatch<'a> {
    pub fn start(collector: &'a mut Collector, target: Option<&'a PinRequest>, is_warmup: bool) -> Self {
        let locates_command = is_warmup && target.is_none();
        let children_seconds = children_seconds();
        let (next_read, accounts) = (Instant::now(), Vec::new());
        let mut watch = Self {
            collector,
            target,
            locates_command,
            sum: None,
            last: None,
            next_read,
            accounts,
            local_pct: None,
            children_seconds,
        };
        watch.read(false);
        watch.next_read = Instant::now() + FIRST_READ;
        watch
    }

    pub fn read_if_due(&mut self) {
        if Instant::now() >= self.next_read {
            self.read(self.locates_command);
            self.next_read = Instant::now() + if self.accounts.len() < 2 { FIRST_READ } else { READ_INTERVAL };
        }
    }

    /// For a run that took so long on these CPUs.
    pub fn finish(mut self, cpus: &CpuSet, seconds: f64) -> RunFigures {
        self.read(self.target.is_some());
        let Some(figures) = self.sum.map(Figures::from) else { return RunFigures::default() };
        let machine = figures.usage(Part::Machine);
        let own = figures.usage_of(cpus);
        let total = |part: fn(&TimeAccount) -> Option<Figure>| {
            let parts = self.accounts.iter().filter_map(|(account, seconds)| Some(part(account)?.times(*seconds)));
            parts.reduce(Figure::plus)
        };
        let watched: f64 = self.accounts.iter().map(|(_, seconds)| seconds).sum();
        let wanted = total(|account| Some(Figure::exact(account.wanted())))
            .filter(|wanted| wanted.value > MIN_WANTED_CPUS * watched);
        let seen_cpus = total(|account| Some(Figure::exact(account.running))).map(|it| it.times(1.0 / watched));
        // The samples miss a command's short-lived processes, whose CPU time the kernel adds up.
        let used =
            children_seconds().zip(self.children_seconds).map(|(now, before)| Figure::exact((now - before) / seconds));
        let running_cpus = match self.target {
            Some(_) => seen_cpus,
            None if seconds < MIN_TIMED_SECONDS => None,
            None => used,
        };
        let is_partial = seen_cpus.zip(running_cpus).is_some_and(|(seen, all)| seen.value < all.value * MIN_SEEN_SHARE);
        let share = |part| {
            let share = total(part)?.times(100.0 / wanted?.value);
            Some(Figure { estimated: share.estimated || is_partial, ..share })
        };
        RunFigures {
            joules: metric::WATTS.read(machine).ok().map(|watts| watts.times(seconds)),
            mhz: metric::BUSY_MHZ.read(&own).ok(),
            ipc: metric::IPC.read(&own).ok(),
            dram_bytes_per_s: metric::DRAM.read(machine).ok(),
            running_cpus,
            waiting_pct: share(|account| account.waiting),
            throttled_pct: share(|account| account.throttled),
            local_pct: self.local_pct,
        }
    }

    fn subjects(&self, sample: &Sample) -> BTreeSet<Pid> {
        let own = || Vec::from_iter(sample.process(Pid(std::process::id())).map(|own| own.id));
        let roots = self.target.map_or_else(own, |target| target.processes.clone());
        let mut pids = BTreeSet::from_iter(sample.descendants(&roots).iter().map(|process| process.id.pid));
        pids.extend(self.target.iter().flat_map(|target| &target.processes).map(|id| id.pid));
        pids
    }

    fn read(&mut self, locates_pages: bool) {
        let mut sample = self.collector.sample();
        let subjects = self.subjects(&sample);
        self.collector.request.focus.clone_from(&subjects);
        self.collector.amend(&mut sample);
        if locates_pages {
            let mut largest = Vec::from_iter(subjects.iter().filter_map(|&pid| sample.process(pid)));
            largest.sort_by_key(|process| std::cmp::Reverse(process.resident_bytes));
            let largest = Vec::from_iter(largest.iter().take(MAX_LOCATED).map(|process| process.id));
            attach_pages(&mut sample, |id| largest.contains(&id).then(|| Arc::new(self.collector.locate_pages(id))));
        }
        let sample = Arc::new(sample);
        self.sum = Some(DeltaSum::with(self.sum.take(), Arc::clone(&sample)));
        let Some(before) = self.last.replace(Arc::clone(&sample)) else { return };
        let figures = Figures::between(Some(&before), &sample);
        let members = Vec::from_iter(figures.processes.iter().filter(|it| subjects.contains(&it.process.id.pid)));
        let key = self.target.and_then(|target| target.workload.as_ref()).map(|it| WorkloadKey::Named(it.key.clone()));
        let workload = key.and_then(|key| figures.workload(&key));
        let account =
            workload.map_or_else(|| TimeAccount::of_processes(&members, &figures), |workload| workload.time());
        self.accounts.extend(account.map(|account| (account, figures.seconds)));
        if locates_pages {
            let local_pct =
                workload.map_or_else(|| mean_local_pct(&members, &figures), |workload| workload.local_pct());
            self.local_pct = local_pct.or(self.local_pct);
        }
    }
}

/// The CPU time of the descendants of this process that have ended and were waited for.
fn children_seconds() -> Option<f64> {
    let stat = procfs::process::Process::myself().and_then(|own| own.stat()).ok()?;
    Some((stat.cutime + stat.cstime) as f64 / procfs::ticks_per_second() as f64)
}

/// By the size of each process whose pages are located.
fn mean_local_pct(processes: &[&ProcessFigures], figures: &Figures) -> Option<Figure> {
    let known =
        processes.iter().filter_map(|it| Some((it.local_pct(figures.topology())?, it.process.resident_bytes as f64)));
    let (sum, bytes) = known.map(|(pct, bytes)| (pct.times(bytes), bytes)).reduce(|a, b| (a.0.plus(b.0), a.1 + b.1))?;
    (bytes > 0.0).then(|| sum.times(1.0 / bytes))
}
