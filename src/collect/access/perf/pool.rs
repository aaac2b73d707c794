//! Finds room for each CPU's group: in this thread's descriptor table while the budget lasts, then in helper
//! threads with tables of their own. The limit on descriptors applies to each table, not to the process.

use std::collections::HashMap;
use std::io;
use std::sync::mpsc::{self, Receiver, Sender};

use super::Event;
use super::group::{Counts, EventGroups};
use crate::collect::access::handle::{DescriptorBudget, DescriptorLease};
use crate::ids::CpuId;
use crate::sys::descriptors::{self, STANDARD_STREAMS};

pub struct PerfPool {
    events: Vec<Event>,
    budget: DescriptorBudget,
    local: EventGroups,
    homes: HashMap<CpuId, GroupTable>,
    helpers: Vec<TableThread>,
}

enum GroupTable {
    Local { _lease: DescriptorLease },
    TableThread(usize),
}

impl PerfPool {
    pub fn new(events: Vec<Event>, budget: &DescriptorBudget) -> Self {
        let local = EventGroups::new(events.clone());
        Self { events, budget: budget.clone(), local, homes: HashMap::new(), helpers: Vec::new() }
    }

    /// One result for each CPU, in order.
    pub fn read(&mut self, cpus: &[CpuId]) -> Vec<io::Result<Counts>> {
        let mut results = Vec::with_capacity(cpus.len());
        while let Some(&cpu) = cpus.get(results.len()) {
            match self.helper_for(cpu) {
                Err(error) => results.push(Err(error)),
                Ok(None) => results.push(self.local.read(cpu)),
                Ok(Some(helper)) => {
                    // Neighbours mostly share a helper, and one message serves them all.
                    let is_there = |cpu: &&CpuId| matches!(self.homes.get(cpu), Some(&GroupTable::TableThread(home)) if home == helper);
                    let batch = cpus[results.len()..].iter().take_while(is_there).copied().collect();
                    results.extend(self.helpers[helper].read(batch));
                }
            }
        }
        results
    }

    pub fn probe(&mut self, cpu: CpuId) -> io::Result<()> {
        self.read(&[cpu]).into_iter().try_for_each(|result| result.map(drop))
    }

    fn helper_for(&mut self, cpu: CpuId) -> io::Result<Option<usize>> {
        if !self.homes.contains_key(&cpu) {
            let home = self.find_room()?;
            self.homes.insert(cpu, home);
        }
        Ok(match self.homes.get(&cpu) {
            Some(&GroupTable::TableThread(helper)) => Some(helper),
            _ => None,
        })
    }

    fn find_room(&mut self) -> io::Result<GroupTable> {
        if let Some(lease) = self.budget.lease(self.events.len()) {
            return Ok(GroupTable::Local { _lease: lease });
        }
        match self.helpers.last_mut() {
            Some(helper) if helper.room > 0 => helper.room -= 1,
            _ => self.helpers.push(TableThread::start(self.events.clone(), self.budget.limit())?),
        }
        Ok(GroupTable::TableThread(self.helpers.len() - 1))
    }
}

/// Only CPU numbers and counts travel to and from the thread, never a descriptor. It ends when this is dropped.
struct TableThread {
    requests: Sender<Vec<CpuId>>,
    answers: Receiver<Vec<io::Result<Counts>>>,
    /// For how many more groups, after the one that it was started for.
    room: usize,
}

impl TableThread {
    fn start(events: Vec<Event>, limit: usize) -> io::Result<Self> {
        let groups = limit.saturating_sub(STANDARD_STREAMS) / events.len().max(1);
        let room = groups.checked_sub(1).ok_or_else(|| io::Error::from_raw_os_error(libc::EMFILE))?;
        let (requests, inbox) = mpsc::channel::<Vec<CpuId>>();
        let (outbox, answers) = mpsc::channel();
        descriptors::spawn_with_own_table("perf", limit, move || {
            let mut groups = EventGroups::new(events);
            let _ = inbox.iter().try_for_each(|cpus| outbox.send(cpus.iter().map(|&cpu| groups.read(cpu)).collect()));
        })?;
        Ok(Self { requests, answers, room })
    }

    fn read(&self, cpus: Vec<CpuId>) -> Vec<io::Result<Counts>> {
        let count = cpus.len();
        let answer = self.requests.send(cpus).ok().and_then(|()| self.answers.recv().ok());
        answer.unwrap_or_else(|| (0..count).map(|_| Err(io::ErrorKind::BrokenPipe.into())).collect())
    }
}
