//! Finds room for each CPU's group: in this thread's descriptor table while the budget lasts, then in helper
//! threads with tables of their own. The limit on descriptors applies to each table, not to the process.

use std::collections::HashMap;
use std::io;
use std::sync::mpsc::{self, Receiver, Sender};

use super::cached_file::{DescriptorBudget, DescriptorLease};
use super::error::SourceError;
use super::event::PerfEvent;
use super::group::{CounterGroup, GroupValues};
use super::perf_group::EventGroups;
use crate::ids::CpuId;
use crate::sys::descriptors::{self, STANDARD_STREAMS};
use crate::sysfs::SysFs;

pub struct PerfPool {
    events: Vec<PerfEvent>,
    budget: DescriptorBudget,
    local: EventGroups,
    locations: HashMap<CpuId, GroupLocation>,
    helpers: Vec<TableThread>,
}

enum GroupLocation {
    Local { _lease: DescriptorLease },
    TableThread(usize),
}

impl PerfPool {
    pub fn new(events: Vec<PerfEvent>, budget: &DescriptorBudget) -> Self {
        let local = EventGroups::new(events.clone());
        Self { events, budget: budget.clone(), local, locations: HashMap::new(), helpers: Vec::new() }
    }

    fn helper_for(&mut self, cpu: CpuId) -> io::Result<Option<usize>> {
        if !self.locations.contains_key(&cpu) {
            let location = self.find_room()?;
            self.locations.insert(cpu, location);
        }
        Ok(self.helper_of(cpu))
    }

    fn helper_of(&self, cpu: CpuId) -> Option<usize> {
        match self.locations.get(&cpu)? {
            GroupLocation::TableThread(helper) => Some(*helper),
            GroupLocation::Local { .. } => None,
        }
    }

    fn find_room(&mut self) -> io::Result<GroupLocation> {
        if let Some(lease) = self.budget.lease(self.events.len()) {
            return Ok(GroupLocation::Local { _lease: lease });
        }
        match self.helpers.last_mut() {
            Some(helper) if helper.room > 0 => helper.room -= 1,
            _ => self.helpers.push(TableThread::start(self.events.clone(), self.budget.limit())?),
        }
        Ok(GroupLocation::TableThread(self.helpers.len() - 1))
    }
}

impl CounterGroup for PerfPool {
    fn mechanism(&self) -> &'static str {
        "perf"
    }

    fn read(&mut self, cpus: &[CpuId]) -> Vec<io::Result<GroupValues>> {
        let mut results = Vec::with_capacity(cpus.len());
        while let Some(&cpu) = cpus.get(results.len()) {
            match self.helper_for(cpu) {
                Err(error) => results.push(Err(error)),
                Ok(None) => results.push(self.local.read(cpu)),
                Ok(Some(helper)) => {
                    // Adjacent CPUs usually share a helper, so one message requests them all.
                    let is_there = |&&cpu: &&CpuId| self.helper_of(cpu) == Some(helper);
                    let batch = cpus[results.len()..].iter().take_while(is_there).copied().collect();
                    results.extend(self.helpers[helper].read(batch));
                }
            }
        }
        results
    }

    fn explain(&self, error: &io::Error, sysfs: &SysFs) -> SourceError {
        const GRANT: &str = "grant CAP_PERFMON or CAP_SYS_ADMIN";
        let paranoid = sysfs.parse::<i32>("proc/sys/kernel/perf_event_paranoid").filter(|&level| level > 0);
        match (error.raw_os_error(), paranoid) {
            (Some(libc::EACCES), Some(level)) => SourceError::denial(format!("perf_event_paranoid is {level}"), GRANT),
            (Some(libc::EACCES | libc::EPERM), _) => SourceError::denial("perf_event_open is denied", GRANT),
            (Some(libc::EMFILE), _) => SourceError::new("perf ran out of descriptors", Some("raise ulimit -n to 32")),
            (Some(libc::EAGAIN), _) => {
                SourceError::new("no more threads may hold perf events", Some("raise ulimit -n"))
            }
            _ => SourceError::new(format!("perf failed: {error}"), None),
        }
    }
}

/// A thread with a descriptor table of its own. It ends when this is dropped.
struct TableThread {
    requests: Sender<Vec<CpuId>>,
    answers: Receiver<Vec<io::Result<GroupValues>>>,
    /// How many more groups fit into its table.
    room: usize,
}

impl TableThread {
    fn start(events: Vec<PerfEvent>, limit: usize) -> io::Result<Self> {
        let groups = limit.saturating_sub(STANDARD_STREAMS) / events.len().max(1);
        let room = groups.checked_sub(1).ok_or_else(|| io::Error::from_raw_os_error(libc::EMFILE))?;
        let (requests, inbox) = mpsc::channel::<Vec<CpuId>>();
        let (outbox, answers) = mpsc::channel();
        let body = move || {
            let mut groups = EventGroups::new(events);
            let _ = inbox.iter().try_for_each(|cpus| outbox.send(cpus.iter().map(|&cpu| groups.read(cpu)).collect()));
        };
        #[allow(unsafe_code)]
        // SAFETY: the thread captures events and two channels, which carry only CPU numbers, counts and errors.
        // The descriptors that it opens stay in its own `EventGroups`.
        unsafe { descriptors::spawn_with_own_table("perf", limit, body) }?;
        Ok(Self { requests, answers, room })
    }

    fn read(&self, cpus: Vec<CpuId>) -> Vec<io::Result<GroupValues>> {
        let count = cpus.len();
        let answer = self.requests.send(cpus).ok().and_then(|()| self.answers.recv().ok());
        answer.unwrap_or_else(|| (0..count).map(|_| Err(io::ErrorKind::BrokenPipe.into())).collect())
    }
}
