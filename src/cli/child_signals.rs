//! Holds back the signals that would end a trial, until it has ended the processes of its run and put the host back.

use std::collections::BTreeSet;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use procfs::process::{Process, all_processes};
use rustix::process::{self, Pid, Signal};
use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM};
use signal_hook::flag;

/// How long the processes get to end after SIGTERM, and again after SIGKILL.
const END_TIMEOUT: Duration = Duration::from_secs(5);
pub const POLL_INTERVAL: Duration = Duration::from_millis(100);

pub struct SignalGuard {
    received: Arc<AtomicUsize>,
    has_signal: Arc<AtomicBool>,
    is_released: Arc<AtomicBool>,
}

impl SignalGuard {
    /// A process group would not do: fio's workers leave it, and a command in its own cannot ask for a password.
    /// As a subreaper, this process stays an ancestor of all that the command starts.
    pub fn install() -> io::Result<Self> {
        process::set_child_subreaper(Some(process::getpid()))?;
        let guard = Self { received: Arc::default(), has_signal: Arc::default(), is_released: Arc::default() };
        // What nohup has set to be ignored stays so.
        let ignored = Process::myself().and_then(|own| own.status()).map_or(0, |status| status.sigign);
        for signal in [SIGINT, SIGTERM, SIGHUP, SIGQUIT].into_iter().filter(|signal| ignored >> (signal - 1) & 1 == 0) {
            flag::register_conditional_default(signal, Arc::clone(&guard.is_released))?;
            flag::register_usize(signal, Arc::clone(&guard.received), signal as usize)?;
            flag::register(signal, Arc::clone(&guard.has_signal))?;
        }
        Ok(guard)
    }

    pub fn has_signal(&self) -> bool {
        self.has_signal.load(Ordering::SeqCst)
    }

    /// It is set once there is a signal.
    pub fn flag(&self) -> &AtomicBool {
        &self.has_signal
    }

    /// `run` should return once there is a signal. The processes that it started are then ended.
    pub fn during<T>(&self, run: impl FnOnce() -> T) -> T {
        let earlier = descendants(&BTreeSet::new());
        let result = run();
        if self.has_signal() {
            end_descendants(&earlier);
        }
        result
    }

    /// Ends this process if there was a signal, and lets a later one do so.
    pub fn release(&self) {
        self.is_released.store(true, Ordering::SeqCst);
        if self.has_signal() {
            let _ = signal_hook::low_level::emulate_default_handler(self.received.load(Ordering::SeqCst) as i32);
        }
    }
}

/// A pid and its start time.
type Identity = (i32, u64);

/// The living descendants of this process, except `spared` and theirs.
fn descendants(spared: &BTreeSet<Identity>) -> BTreeSet<Identity> {
    let options = process::WaitIdOptions::EXITED | process::WaitIdOptions::NOHANG | process::WaitIdOptions::NOWAIT;
    let has_child = process::waitid(process::WaitId::All, options).is_ok();
    // The pids in another namespace's /proc would name other processes here.
    let own = process::getpid().as_raw_pid();
    if !has_child || !Process::myself().is_ok_and(|seen| seen.pid == own) {
        return BTreeSet::new();
    }
    let all = all_processes().into_iter().flatten().filter_map(|process| process.ok()?.stat().ok());
    let mut others = Vec::from_iter(all.filter(|it| it.state != 'Z' && !spared.contains(&(it.pid, it.starttime))));
    let (mut found, mut parents) = (BTreeSet::new(), BTreeSet::from([own]));
    while !parents.is_empty() {
        let children = Vec::from_iter(others.extract_if(.., |stat| parents.contains(&stat.ppid)));
        found.extend(children.iter().map(|stat| (stat.pid, stat.starttime)));
        parents = children.iter().map(|stat| stat.pid).collect();
    }
    found
}

fn end_descendants(spared: &BTreeSet<Identity>) {
    for signal in [Signal::TERM, Signal::KILL] {
        let (start, mut signalled) = (Instant::now(), BTreeSet::new());
        while start.elapsed() < END_TIMEOUT {
            let left = descendants(spared);
            if left.is_empty() {
                return;
            }
            for pid in left.into_iter().filter(|&it| signalled.insert(it)).filter_map(|(pid, _)| Pid::from_raw(pid)) {
                let _ = process::kill_process(pid, signal);
            }
            thread::sleep(POLL_INTERVAL);
        }
    }
}
