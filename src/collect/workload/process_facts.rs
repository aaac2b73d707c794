//! Keeps each process's cgroups, rank and command line, which rarely change.
//!
//! Reading `environ` or `cmdline` waits for the process's mmap lock, which a hung process may hold forever. So a helper
//! thread reads those, and a sample does not wait for it if it is stuck.

use std::collections::BTreeSet;
use std::collections::hash_map::Entry;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;
use std::time::Duration;

use foldhash::{HashMap, HashMapExt};

use super::cgroup_files::CgroupFiles;
use super::membership::CgroupMembership;
use super::rank::{self, Rank};
use crate::ids::{Pid, ProcessId};
use crate::sample::{CommandLines, Sample};
use crate::sysfs::SysFs;
use crate::text::Text;

/// The helper counts as stuck if one process takes this long.
const MAX_WAIT: Duration = Duration::from_millis(500);
/// A longer command line is cut.
const MAX_COMMAND_BYTES: usize = 4096;
/// Some servers show their state in their command line, so that of a process in view is read again after this time.
const COMMAND_REFRESH_NS: u64 = 4_000_000_000;

/// When to read something again that rarely changes: after 8 to 24 s, spread out by `seed`. If there are over 500 such
/// things, it takes longer, so that the cost for each second does not grow.
pub fn next_refresh_ns(now_ns: u64, seed: u64, count: usize) -> u64 {
    now_ns + (8 + seed % 17) * count.max(500) as u64 * 2_000_000
}

#[derive(Default)]
pub struct ProcessFacts {
    pub membership: CgroupMembership,
    pub rank: Option<Rank>,
    pub slurm_job: Option<u32>,
    command: Option<Text>,
    /// Its name when it was last read. A new name means that it has started another program.
    name: Text,
    /// A new process is read twice, because it may not yet have started its program or entered its cgroup.
    is_new: bool,
    refresh_ns: u64,
    command_read_ns: Option<u64>,
}

#[derive(Clone, Copy)]
enum HelperJob {
    Rank,
    Command,
}

enum HelperResult {
    /// With the number of its Slurm job.
    Rank(Option<Rank>, Option<u32>),
    Command(Option<Text>),
}

pub struct ProcessFactsCache {
    facts: HashMap<ProcessId, ProcessFacts>,
    commands: Option<Arc<CommandLines>>,
    jobs: Sender<Vec<(ProcessId, HelperJob)>>,
    results: Receiver<(ProcessId, HelperResult)>,
    unanswered: usize,
}

impl ProcessFactsCache {
    pub fn new(sysfs: SysFs) -> Self {
        let ((jobs, inbox), (outbox, results)) = (mpsc::channel::<Vec<(ProcessId, HelperJob)>>(), mpsc::channel());
        let work =
            move || drop(inbox.iter().flatten().try_for_each(|(id, job)| outbox.send((id, job.run(&sysfs, id.pid)))));
        // Without the thread, the channels are closed and no process has a rank or a command line.
        drop(thread::Builder::new().name("cmdline".into()).spawn(work));
        Self { facts: HashMap::new(), commands: None, jobs, results, unanswered: 0 }
    }

    pub fn of(&self, process: ProcessId) -> Option<&ProcessFacts> {
        self.facts.get(&process)
    }

    /// Reads the cgroups and the rank of the processes that are new, have changed or are due.
    pub fn update(&mut self, sysfs: &SysFs, files: &CgroupFiles, sample: &Sample) {
        let (processes, now_ns) = (&sample.processes, sample.scanned_ns);
        let mut jobs = Vec::new();
        let is_first_scan = self.facts.is_empty();
        let mut running = 0;
        for process in processes.iter().filter(|process| !process.is_kernel_thread) {
            let entry = self.facts.entry(process.id);
            let is_unknown = matches!(entry, Entry::Vacant(_));
            let facts = entry.or_default();
            running += 1;
            let has_changed = is_unknown || facts.is_new || facts.name != process.name;
            if has_changed {
                (facts.name, facts.command_read_ns) = (process.name.clone(), None);
                facts.is_new = is_unknown && !is_first_scan;
                jobs.push((process.id, HelperJob::Rank));
            }
            if has_changed || now_ns >= facts.refresh_ns {
                facts.membership = CgroupMembership::of(sysfs, files, process.id.pid);
                // The few whose threads are read are busy or in view.
                let count = if process.detail.is_some() { 1 } else { processes.len() };
                facts.refresh_ns = next_refresh_ns(now_ns, process.id.pid.0.into(), count);
            }
        }
        if self.facts.len() > running {
            self.facts.retain(|id, _| sample.has(*id));
            self.commands = None;
        }
        self.run(jobs);
    }

    /// The command lines of the processes of the last update.
    pub fn commands(&mut self, in_view: &BTreeSet<Pid>, now_ns: u64) -> Arc<CommandLines> {
        let mut jobs = Vec::new();
        for (&id, facts) in &mut self.facts {
            let is_due = |read_ns| now_ns >= read_ns + COMMAND_REFRESH_NS && in_view.contains(&id.pid);
            if facts.command_read_ns.is_none_or(is_due) {
                facts.command_read_ns = Some(now_ns);
                jobs.push((id, HelperJob::Command));
            }
        }
        self.run(jobs);
        let known = self.facts.iter().filter_map(|(id, facts)| Some((id.pid, facts.command.clone()?)));
        Arc::clone(self.commands.get_or_insert_with(|| Arc::new(known.collect())))
    }

    fn run(&mut self, jobs: Vec<(ProcessId, HelperJob)>) {
        self.receive(Duration::ZERO);
        if self.unanswered > 0 {
            // The helper is stuck. These are asked for again later, so that its queue does not grow.
            for (id, _) in jobs {
                self.facts.entry(id).and_modify(|facts| (facts.is_new, facts.command_read_ns) = (true, None));
            }
        } else if !jobs.is_empty() {
            self.unanswered = jobs.len();
            drop(self.jobs.send(jobs));
            self.receive(MAX_WAIT);
        }
    }

    fn receive(&mut self, wait: Duration) {
        while self.unanswered > 0
            && let Ok((id, result)) = self.results.recv_timeout(wait)
        {
            self.unanswered -= 1;
            match (self.facts.get_mut(&id), result) {
                (Some(facts), HelperResult::Rank(rank, job)) => (facts.rank, facts.slurm_job) = (rank, job),
                (Some(facts), HelperResult::Command(command)) if facts.command != command => {
                    (facts.command, self.commands) = (command, None);
                }
                _ => {}
            }
        }
    }
}

impl HelperJob {
    fn run(self, sysfs: &SysFs, pid: Pid) -> HelperResult {
        let read = |name| sysfs.bytes(&format!("proc/{pid}/{name}")).unwrap_or_default();
        match self {
            Self::Rank => {
                let environ = read("environ");
                HelperResult::Rank(rank::parse(&environ), rank::slurm_job(&environ))
            }
            Self::Command => {
                let bytes = read("cmdline");
                let line = String::from_utf8_lossy(&bytes[..bytes.len().min(MAX_COMMAND_BYTES)]).replace('\0', " ");
                HelperResult::Command(Some(line.trim()).filter(|line| !line.is_empty()).map(Text::from))
            }
        }
    }
}
