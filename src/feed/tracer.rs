//! The thread that empties the rings of context switches into an account.

use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::{io, thread};

use crate::collect::SwitchReader;
use crate::ids::{CpuId, Pid};
use crate::model::{SwitchAccount, SwitchTotals};
use crate::sample::Task;

struct TraceState {
    reader: SwitchReader,
    account: SwitchAccount,
}

impl TraceState {
    /// Returns the time up to which the account is complete.
    fn catch_up(&mut self) -> u64 {
        self.reader.read(|record| self.account.add(record))
    }
}

/// Tracing ends when this is dropped.
pub struct Tracer {
    state: Arc<Mutex<TraceState>>,
    _keeps_running: Sender<()>,
}

fn lock(state: &Mutex<TraceState>) -> MutexGuard<'_, TraceState> {
    state.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Tracer {
    pub fn spawn(reader: SwitchReader, account: SwitchAccount) -> io::Result<Self> {
        let (interval, (running, stop)) = (reader.read_interval(), mpsc::channel());
        let state = Arc::new(Mutex::new(TraceState { reader, account }));
        let shared = Arc::clone(&state);
        thread::Builder::new().name("switches".into()).spawn(move || {
            while stop.recv_timeout(interval) == Err(RecvTimeoutError::Timeout) {
                lock(&shared).catch_up();
            }
        })?;
        Ok(Self { state, _keeps_running: running })
    }

    /// Begins the totals, with the threads that are ready to run, the busiest first.
    pub fn start(&self, runnable: &[(CpuId, Task)]) {
        let mut state = lock(&self.state);
        let (now_ns, traced) = (state.catch_up(), state.reader.cpus());
        state.account.start(now_ns, &traced, runnable);
    }

    pub fn add_members(&self, pids: impl IntoIterator<Item = Pid>) {
        lock(&self.state).account.add_members(pids);
    }

    pub fn totals(&self) -> SwitchTotals {
        let mut state = lock(&self.state);
        state.catch_up();
        // The kernel reports a loss only with the next record for which there is room.
        thread::sleep(state.reader.read_interval() / 4);
        let now_ns = state.catch_up();
        state.account.totals(now_ns)
    }
}
