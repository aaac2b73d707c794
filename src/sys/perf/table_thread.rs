//! Holds groups of events in a descriptor table of their own, once the process's table is full.

use std::io;
use std::sync::mpsc::{self, Receiver, Sender};

use super::group::{EventGroups, GroupReading, PerfEvent, PerfTarget};
use crate::sys::descriptors::{self, STANDARD_STREAMS};

enum TableRequest {
    Read(Vec<PerfTarget>),
    Close(PerfTarget),
}

/// A thread with a descriptor table of its own. It ends when this is dropped.
pub struct TableThread {
    requests: Sender<TableRequest>,
    answers: Receiver<Vec<io::Result<GroupReading>>>,
    /// How many more groups fit into its table.
    pub room: usize,
}

impl TableThread {
    pub fn start(events: Vec<PerfEvent>, limit: usize) -> io::Result<Self> {
        let groups = limit.saturating_sub(STANDARD_STREAMS) / events.len().max(1);
        let room = groups.checked_sub(1).ok_or_else(|| io::Error::from_raw_os_error(libc::EMFILE))?;
        let ((requests, inbox), (outbox, answers)) = (mpsc::channel(), mpsc::channel());
        let body = move || {
            let mut groups = EventGroups::new(events);
            for request in inbox {
                match request {
                    TableRequest::Read(targets) => {
                        drop(outbox.send(targets.into_iter().map(|it| groups.read(it)).collect()))
                    }
                    TableRequest::Close(target) => groups.close(target),
                }
            }
        };
        // SAFETY: the thread captures events and two channels, which carry only ids, counts and errors.
        // The descriptors that it opens stay in its own `EventGroups`.
        unsafe { descriptors::spawn_with_own_table("perf", limit, body) }?;
        Ok(Self { requests, answers, room })
    }

    pub fn read(&self, targets: Vec<PerfTarget>) -> Vec<io::Result<GroupReading>> {
        let count = targets.len();
        let answer = self.requests.send(TableRequest::Read(targets)).ok().and_then(|()| self.answers.recv().ok());
        answer.unwrap_or_else(|| (0..count).map(|_| Err(io::ErrorKind::BrokenPipe.into())).collect())
    }

    pub fn close(&mut self, target: PerfTarget) {
        self.room += usize::from(self.requests.send(TableRequest::Close(target)).is_ok());
    }
}
