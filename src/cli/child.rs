//! Starts the command of `trial`, `record` or `why`, and turns its end into an exit status.

use std::cmp::Reverse;
use std::collections::{BTreeSet, VecDeque};
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, IsTerminal, Read, Seek, SeekFrom};
use std::os::fd::AsFd;
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::{Arc, Mutex, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rustix::process::{self, Signal, WaitId, WaitIdOptions, WaitOptions};

use super::output::print_message;
use crate::ids::{CpuSet, NodeSet, Pid};
use crate::sample::Sample;
use crate::sys::memory::{self, Policy};
use crate::sys::{affinity, descriptors};

const NOT_EXECUTABLE: u8 = 126;
const NOT_FOUND: u8 = 127;
/// Following a process in full costs a scan of its pages every few seconds.
const MAX_FOLLOWED: usize = 8;
/// Only the end of a run's output is kept.
const MAX_OUTPUT: usize = 16 << 20;
/// How long to wait for output after a run. A process that it left behind may hold the pipe open for ever.
const OUTPUT_TIMEOUT: Duration = Duration::from_secs(1);

/// With the descriptor limit that epyctop was started with.
pub fn command(words: &[OsString]) -> Command {
    let mut command = Command::new(words.first().cloned().unwrap_or_default());
    descriptors::pass_on_inherited_limit(command.args(words.iter().skip(1)));
    command
}

/// What a command starts with.
#[derive(Clone, Debug, Default)]
pub struct Launch {
    pub cpus: CpuSet,
    pub policy: Option<(Policy, NodeSet)>,
    pub environment: Vec<(String, String)>,
}

impl Launch {
    /// Fails if the kernel refuses the CPUs or the policy.
    pub fn check(&self) -> io::Result<()> {
        on_cpus(&self.cpus, || self.set_policy())
    }

    /// A child inherits the mask and the policy of the thread that starts it, so it never has others.
    fn spawn(&self, mut command: Command) -> io::Result<Child> {
        command.envs(self.environment.iter().cloned());
        on_cpus(&self.cpus, move || self.set_policy().and_then(|()| command.spawn()))
    }

    fn set_policy(&self) -> io::Result<()> {
        self.policy.as_ref().map_or(Ok(()), |(policy, nodes)| memory::set_policy(*policy, nodes))
    }
}

/// What the kernel leaves of a mask within this process's cpuset.
pub fn granted(cpus: &CpuSet) -> Result<CpuSet> {
    check_granted(cpus, on_cpus(cpus, || affinity::get(affinity::this_thread())))
}

/// The same, but the calling thread keeps that mask.
pub fn bind(cpus: &CpuSet) -> Result<CpuSet> {
    let thread = affinity::this_thread();
    check_granted(cpus, affinity::set(thread, cpus).and_then(|()| affinity::get(thread)))
}

fn check_granted(wanted: &CpuSet, read_back: io::Result<CpuSet>) -> Result<CpuSet> {
    let cpus =
        read_back.with_context(|| format!("cannot run on CPU {wanted}; choose CPUs within this shell's cpuset"))?;
    if cpus != *wanted {
        print_message(&format!("warning: the cpuset narrowed CPU {wanted} to {cpus}"));
    }
    Ok(cpus)
}

fn on_cpus<T: Send>(cpus: &CpuSet, work: impl FnOnce() -> io::Result<T> + Send) -> io::Result<T> {
    thread::scope(|scope| {
        let thread = thread::Builder::new()
            .spawn_scoped(scope, || affinity::set(affinity::this_thread(), cpus).and_then(|()| work()))?;
        thread.join().map_err(|_| io::Error::other("its thread failed"))?
    })
}

/// Reports a command that could not be started, and returns the status that a shell gives it.
pub fn report_start_failure(program: &OsStr, error: &io::Error) -> u8 {
    print_message(&format!("cannot run {}: {error}", program.display()));
    if error.kind() == io::ErrorKind::NotFound { NOT_FOUND } else { NOT_EXECUTABLE }
}

/// This process's standard input, for a command that runs several times.
pub enum RepeatedInput {
    /// Each run reads it from this offset.
    File(File, u64),
    /// A pipe or a socket, which a caller may have left open without meaning it as input.
    Stream(File),
    Nothing,
}

impl RepeatedInput {
    pub fn of_stdin() -> io::Result<Self> {
        let mut file = File::from(io::stdin().as_fd().try_clone_to_owned()?);
        Ok(match file.stream_position() {
            _ if file.is_terminal() => Self::Nothing,
            Ok(offset) => Self::File(file, offset),
            Err(_) => Self::Stream(file),
        })
    }

    /// Makes it ready for the next run. Fails if a stream holds input, which only one run could have.
    pub fn rewind(&mut self) -> Result<()> {
        match self {
            Self::File(file, offset) => drop(file.seek(SeekFrom::Start(*offset))?),
            Self::Stream(file) => ensure!(
                rustix::io::ioctl_fionread(file).unwrap_or(0) == 0,
                "standard input is a pipe, which only one run could read; give a file with <FILE, \
                 run sh -c 'PRODUCER | COMMAND', or add </dev/null"
            ),
            Self::Nothing => {}
        }
        Ok(())
    }

    fn stdio(&self) -> io::Result<Stdio> {
        if let Self::File(file, _) = self { file.try_clone().map(Stdio::from) } else { Ok(Stdio::null()) }
    }
}

/// Also reaps the orphans that end meanwhile, since a script may wait for one to be gone.
fn wait_for(child: &Child) -> io::Result<ExitStatus> {
    loop {
        if let Some((pid, status)) = rustix::io::retry_on_intr(|| process::wait(WaitOptions::empty()))?
            && pid == process::Pid::from_child(child)
        {
            return Ok(ExitStatus::from_raw(status.as_raw()));
        }
    }
}

/// One run, with a thread that waits for its end and one that reads its output.
pub struct CapturedRun {
    /// Its status, and the seconds that it took.
    pub end: mpsc::Receiver<io::Result<(ExitStatus, f64)>>,
    /// The end of what it has printed. The lock is never held during a read.
    printed: Arc<Mutex<VecDeque<u8>>>,
    /// Disconnects when the pipe is closed.
    pipe_open: mpsc::Receiver<()>,
}

impl CapturedRun {
    pub fn start(words: &[OsString], launch: &Launch, input: &RepeatedInput) -> Result<Self> {
        let (mut reader, writer) = io::pipe()?;
        let mut command = command(words);
        command.stdin(input.stdio()?).stdout(writer.try_clone()?).stderr(writer);
        let program = command.get_program().display().to_string();
        let start = Instant::now();
        let child = launch.spawn(command).with_context(|| format!("cannot run {program}"))?;
        let ((ended, end), (is_open, pipe_open)) = (mpsc::channel(), mpsc::channel());
        thread::Builder::new()
            .spawn(move || ended.send(wait_for(&child).map(|status| (status, start.elapsed().as_secs_f64()))))?;
        let printed = Arc::new(Mutex::new(VecDeque::new()));
        let kept = Arc::clone(&printed);
        thread::Builder::new().spawn(move || {
            let mut chunk = vec![0; 64 << 10];
            while let (Ok(length @ 1..), Ok(mut kept)) = (reader.read(&mut chunk), kept.lock()) {
                let excess = (kept.len() + length).saturating_sub(MAX_OUTPUT);
                kept.drain(..excess);
                kept.extend(&chunk[..length]);
            }
            drop(is_open);
        })?;
        Ok(Self { end, printed, pipe_open })
    }

    pub fn output(self) -> Vec<u8> {
        let _ = self.pipe_open.recv_timeout(OUTPUT_TIMEOUT);
        self.printed.lock().map(|mut printed| std::mem::take(&mut *printed).into()).unwrap_or_default()
    }
}

/// The command that a recording or `why` follows. It shares epyctop's terminal and streams.
pub struct FollowedCommand(Child);

impl FollowedCommand {
    /// It is not reaped before [`Self::status`], so that a last sample still finds its CPU time.
    pub fn start(words: &[OsString], cpus: &CpuSet, on_end: impl FnOnce() + Send + 'static) -> io::Result<Self> {
        Self::spawn(command(words), cpus, on_end)
    }

    pub fn spawn(command: Command, cpus: &CpuSet, on_end: impl FnOnce() + Send + 'static) -> io::Result<Self> {
        let child = Launch { cpus: cpus.clone(), ..Launch::default() }.spawn(command)?;
        let pid = process::Pid::from_child(&child);
        thread::Builder::new().name("command".into()).spawn(move || {
            let _ = rustix::io::retry_on_intr(|| {
                process::waitid(WaitId::Pid(pid), WaitIdOptions::EXITED | WaitIdOptions::NOWAIT)
            });
            on_end();
        })?;
        Ok(Self(child))
    }

    pub fn pid(&self) -> Pid {
        Pid(self.0.id())
    }

    /// The largest of its descendants.
    pub fn descendants(&self, sample: &Sample) -> BTreeSet<Pid> {
        let mut descendants = sample.descendants(&Vec::from_iter(sample.process(self.pid()).map(|process| process.id)));
        descendants.sort_by_key(|process| Reverse(process.resident_bytes));
        descendants.iter().take(MAX_FOLLOWED).map(|process| process.id.pid).collect()
    }

    /// Sends it a signal that epyctop got, except a Ctrl-C, which the terminal has sent to both.
    pub fn pass_on(&self, signal: i32) {
        let is_in_foreground = || {
            let own = procfs::process::Process::myself().and_then(|own| own.stat());
            own.is_ok_and(|stat| stat.tpgid == stat.pgrp)
        };
        if let Some(signal) = Signal::from_named_raw(signal).filter(|&it| it != Signal::INT || !is_in_foreground()) {
            let _ = process::kill_process(process::Pid::from_child(&self.0), signal);
        }
    }

    /// As a shell reports it.
    pub fn status(mut self) -> io::Result<u8> {
        let status = self.0.wait()?;
        Ok(status.code().or(status.signal().map(|signal| 128 + signal)).map_or(u8::MAX, |code| code as u8))
    }
}
