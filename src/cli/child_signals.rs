//! Ends the processes of a trial's run when a signal ends the trial.

use std::collections::BTreeSet;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use procfs::process::{Process, all_processes};
use rustix::process::{self, Pid, Signal};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::flag;

/// How long the processes get to end after SIGTERM, and again after SIGKILL.
const END_TIMEOUT: Duration = Duration::from_secs(5);
pub const POLL_INTERVAL: Duration = Duration::from_millis(100);

/// Holds back SIGINT, SIGTERM and SIGHUP while a command runs.
pub struct SignalGuard {
    received: Arc<AtomicUsize>,
    is_idle: Arc<AtomicBool>,
}

impl SignalGuard {
    /// A process group would not do: fio's workers leave it, and a command in its own cannot ask for a password.
    /// As a subreaper, this process stays an ancestor of all that the command starts.
    pub fn install() -> io::Result<Self> {
        process::set_child_subreaper(Some(process::getpid()))?;
        let guard = Self { received: Arc::default(), is_idle: Arc::new(true.into()) };
        // What nohup has set to be ignored stays so.
        let ignored = Process::myself().and_then(|own| own.status()).map_or(0, |status| status.sigign);
        for signal in [SIGINT, SIGTERM, SIGHUP].into_iter().filter(|signal| ignored >> (signal - 1) & 1 == 0) {
            flag::register_conditional_default(signal, Arc::clone(&guard.is_idle))?;
            flag::register_usize(signal, Arc::clone(&guard.received), signal as usize)?;
        }
        Ok(guard)
    }

    pub fn has_signal(&self) -> bool {
        self.received.load(Ordering::SeqCst) != 0
    }

    /// `run` should return once there is a signal. The processes that it started are then ended, and this one too.
    pub fn during<T>(&self, run: impl FnOnce() -> T) -> T {
        let earlier = descendants(&BTreeSet::new());
        self.is_idle.store(false, Ordering::SeqCst);
        let result = run();
        self.is_idle.store(!self.has_signal(), Ordering::SeqCst);
        if self.has_signal() {
            end_descendants(&earlier);
            let _ = signal_hook::low_level::emulate_default_handler(self.received.load(Ordering::SeqCst) as i32);
        }
        result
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
