//! `epyctop why`

use std::collections::HashMap;
use std::ffi::OsString;
use std::io;
use std::os::fd::AsFd;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

use super::child::{self, FollowedCommand};
use super::flags::CounterSourceArgs;
use super::machine::{self, Machine};
use super::output::{cancel_flag, print, print_text, progress_bar};
use super::replay::{NO_INTERVAL, NO_SAMPLE};
use super::values::{self, PinTarget};
use crate::change::{self, PinRequest};
use crate::collect::CounterChoice;
use crate::collect::process::{FindError, ProcessFolder, mode_times};
use crate::feed::{TargetSpan, Watch};
use crate::findings::{CheckReport, CommandTime, EndedLosers, Explainer, Probes, WhyTarget};
use crate::ids::{Pid, ProcessId};
use crate::model::Figures;
use crate::report::{self, Format, json};
use crate::sample::{ModeTimes, Sample};
use crate::sys::affinity;

/// Live, and before a moment of the past.
const DEFAULT_INTERVALS: u32 = 5;
const MIN_DURATION: Duration = Duration::from_secs(2);
const INTERVAL: Duration = Duration::from_secs(1);
/// A command's first sample comes early, so that its threads get their counters.
const FIRST_COMMAND_INTERVAL: Duration = Duration::from_millis(200);
/// How often a wait looks for a signal.
const SIGNAL_POLL: Duration = Duration::from_millis(100);
const MAX_LISTED: usize = 15;

/// Say where a workload's time goes, whom it waits behind, and what would cure it
#[derive(Debug, clap::Args)]
pub struct Why {
    /// Pids or a workload, as for pin [default: list the workloads that lose the most time]
    #[arg(value_name = "TARGET", value_parser = values::target)]
    target: Option<PinTarget>,

    /// How long to watch, from 2s to 24h; Ctrl-C ends it early [default: 5s]
    #[arg(long, value_name = "DURATION", value_parser = values::interval, allow_hyphen_values = true)]
    duration: Option<Duration>,

    /// Output format
    #[arg(long, ignore_case = true, default_value = "text")]
    format: Format,

    /// After --, a command to run and explain; its exit status is passed on
    #[arg(last = true, conflicts_with_all = ["target", "duration"], value_hint = clap::ValueHint::CommandWithArguments)]
    command: Vec<OsString>,
}

/// All that an answer is made from.
struct Observation {
    figures: Figures,
    target: Option<WhyTarget>,
    probes: Probes,
    ended: EndedLosers,
}

/// Returns the command's status, or 0 without one.
pub fn run(why: &Why, machine: &Machine) -> Result<u8> {
    if let Some(PinTarget::Workload(word)) = &why.target {
        ensure!(!word.to_lowercase().ends_with(".etop"), "to read a recording, give --replay {word}");
    }
    ensure!(!matches!(machine, Machine::Sysroot(_)), "a sysroot has no processes; give a recording with --replay");
    let is_live = *machine == Machine::Live;
    ensure!(
        is_live || why.command.is_empty(),
        "a command runs now, on this machine; leave out --replay, --at and --since"
    );
    ensure!(
        is_live || why.duration.is_none(),
        "--duration watches from now on; for the past, give --since and --until"
    );
    if !why.command.is_empty() {
        return run_command(why);
    }
    let observation = match machine.recorded_samples(Some(DEFAULT_INTERVALS))? {
        Some(samples) => from_samples(why.target.as_ref(), samples)?,
        None => watch_live(why.target.as_ref(), why.duration.unwrap_or(INTERVAL * DEFAULT_INTERVALS))?,
    };
    print_answer(&observation, why.format, is_live).map(|()| 0)
}

fn print_answer(
    Observation { figures, target, probes, ended }: &Observation,
    format: Format,
    is_live: bool,
) -> Result<()> {
    let check_report = CheckReport::of(figures);
    let explainer = Explainer::new(figures, &check_report);
    let end = if is_live { None } else { figures.sample.time };
    let Some(target) = target else {
        let losers = ended.with(explainer.losers(figures.workloads(), MAX_LISTED, probes));
        return match format {
            Format::Json => print(&json::why_list(&losers, figures)?),
            _ => print_text(&report::why::list(&losers, figures.seconds, end, format)),
        };
    };
    let explanation = explainer.explain(target, probes).with_context(|| ended_too_soon(target))?;
    match format {
        Format::Json => print(&json::why(&explanation, figures)?),
        Format::Markdown => print_text(&report::why::markdown(&explanation, end)),
        Format::Text => print_text(&report::why::text(&explanation, end)),
    }
}

fn ended_too_soon(target: &WhyTarget) -> String {
    format!("{} did not last for two samples; to explain a short program, run epyctop why -- COMMAND", target.name)
}

fn find_target(target: &PinTarget, figures: &Figures, is_live: bool) -> Result<WhyTarget> {
    let cgroups = |pid| if is_live { change::cgroups_of(pid) } else { change::recorded_cgroups_of(pid, figures) };
    let process = |&pid: &Pid| {
        if is_live {
            // It explains a thread's id, and a process that is hidden.
            ProcessFolder::find(pid)?;
        }
        figures.sample.process(pid).map(|process| process.id).ok_or(FindError::Missing(pid))
    };
    let request = match target {
        PinTarget::Workload(name) => change::find_target(name, figures, &cgroups)?,
        PinTarget::Pids(pids) => {
            PinRequest { processes: pids.iter().map(process).collect::<Result<_, _>>()?, ..PinRequest::default() }
        }
    };
    Ok(WhyTarget::of(&request, figures))
}

/// The span is cut to the samples in which the target ran.
fn from_samples(wanted: Option<&PinTarget>, samples: impl Iterator<Item = Arc<Sample>>) -> Result<Observation> {
    let mut span = None::<TargetSpan>;
    let mut target = None::<WhyTarget>;
    let mut failure = None;
    let mut ended = EndedLosers::new(MAX_LISTED);
    let probes = Probes::missing("only a live watch has that");
    for sample in samples.map(Sample::without_commands) {
        if let (Some(wanted), None) = (wanted, &target) {
            match find_target(wanted, &Figures::between(None, &sample), false) {
                Ok(found) => target = Some(found),
                Err(error) => {
                    failure = Some(error);
                    continue;
                }
            }
        }
        match &mut span {
            _ if target.as_ref().is_some_and(|target| target.members(&sample).is_empty()) => {}
            Some(span) => {
                if wanted.is_none() {
                    ended.add(&span.latest, &sample, || span.clone().figures(), &probes);
                }
                span.push(sample);
            }
            None => span = Some(TargetSpan::starting_with(sample)),
        }
    }
    let Some(span) = span else {
        return Err(failure.context(NO_SAMPLE)?.context("in the chosen span"));
    };
    match &target {
        Some(target) => ensure!(span.has_interval(), "{} is in only one sample of that span", target.name),
        None => ensure!(span.has_interval(), NO_INTERVAL),
    }
    Ok(Observation { figures: span.figures(), target, probes, ended })
}

fn open_watch() -> Result<Watch> {
    Ok(Watch::open(machine::open_collector(&CounterSourceArgs::default(), CounterChoice::Uncore)?, INTERVAL))
}

fn watch_live(wanted: Option<&PinTarget>, duration: Duration) -> Result<Observation> {
    ensure!(duration >= MIN_DURATION, "--duration: give at least 2 seconds, which the rules need");
    let intervals = duration.div_duration_f64(INTERVAL).round() as u32;
    let mut watch = open_watch()?;
    let interval = duration / intervals;
    let cancel = cancel_flag()?;
    let target = wanted.map(|wanted| find_target(wanted, watch.recent(), true)).transpose()?;
    target.iter().for_each(|target| watch.follow(target.clone()));
    let progress = progress_bar(Some(intervals.into()), "Watching [{bar:24}] Ctrl-C ends it early")?;
    progress.tick();
    watch.start(interval);
    for _ in 0..intervals {
        while let Some(idle) = watch.idle_time()
            && !cancel.load(Ordering::Relaxed)
        {
            thread::sleep(idle.min(SIGNAL_POLL));
        }
        let sample = watch.sample();
        if target.is_some() && watch.members(&sample).is_empty() {
            break;
        }
        watch.push(sample, interval);
        progress.inc(1);
        if cancel.load(Ordering::Relaxed) {
            break;
        }
    }
    progress.finish_and_clear();
    let probes = watch.take_probes(None);
    if let (Some(target), false) = (&target, watch.has_interval()) {
        bail!(ended_too_soon(target));
    }
    watch.locate_pages();
    Ok(Observation { figures: watch.into_figures(), target, probes, ended: EndedLosers::new(MAX_LISTED) })
}

/// The CPU time and the wait of each process of a command, as last seen.
#[derive(Default)]
struct SeenProcesses {
    running: HashMap<ProcessId, (u64, Option<u64>)>,
    ended: CommandTime,
}

impl SeenProcesses {
    fn update(&mut self, members: impl IntoIterator<Item = ProcessId>, sample: &Sample) {
        let now =
            members.into_iter().filter_map(|id| sample.process(id.pid)).map(|it| (it.id, (it.cpu_ms, it.wait_ms)));
        let earlier = std::mem::replace(&mut self.running, now.collect());
        for (_, (cpu_ms, wait_ms)) in earlier.into_iter().filter(|(id, _)| !self.running.contains_key(id)) {
            self.ended.seen_running += cpu_ms as f64 / 1e3;
            if let Some(wait_ms) = wait_ms {
                *self.ended.seen_waiting.get_or_insert(0.0) += wait_ms as f64 / 1e3;
            }
        }
    }
}

/// Of all that were reaped, also before an exec of epyctop.
fn children_time() -> Result<ModeTimes> {
    let own = procfs::process::Process::myself()?.stat()?;
    Ok(mode_times(own.cutime.unsigned_abs(), own.cstime.unsigned_abs()))
}

fn run_command(why: &Why) -> Result<u8> {
    let earlier = children_time()?;
    let own_cpus = affinity::get(affinity::this_thread())?;
    let program = &why.command[0];
    let mut watch = open_watch()?;
    watch.expect_command();
    watch.start(FIRST_COMMAND_INTERVAL);
    let mut command = child::command(&why.command);
    if why.format != Format::Text {
        // What it prints must not become part of the document.
        command.stdout(io::stderr().as_fd().try_clone_to_owned()?);
    }
    let (mut signals, (ended, end), started) = (Signals::new([SIGINT, SIGTERM])?, mpsc::channel(), Instant::now());
    let command = match FollowedCommand::spawn(command, &own_cpus, move || _ = ended.send(Instant::now())) {
        Ok(command) => command,
        Err(error) => return Ok(child::report_start_failure(program, &error)),
    };
    let name = Path::new(program).file_name().unwrap_or(program).to_string_lossy();
    let target = WhyTarget::of_command(&name, ProcessFolder::open(command.pid()).map(|it| it.id()).unwrap_or_default());
    watch.follow_command(target.clone());
    let (mut seen, mut samples) = (SeenProcesses::default(), 0u32);
    let (ended_at, mut probes) = loop {
        signals.pending().for_each(|signal| command.pass_on(signal));
        let idle = watch.idle_time();
        if let Ok(ended_at) = end.recv_timeout(idle.unwrap_or_default().min(SIGNAL_POLL)) {
            break (ended_at, watch.take_probes(None));
        } else if idle.is_none() {
            let sample = watch.sample();
            seen.update(watch.members(&sample), &sample);
            watch.push(sample, INTERVAL);
            // Its pages are gone at its end, so they are located on the way, less and less often.
            samples += 1;
            if samples > 1 && samples.is_power_of_two() {
                watch.locate_pages();
            }
        }
    };
    // It has not been reaped, so this sample still has its main thread's totals.
    let last = watch.sample();
    seen.update(watch.members(&last), &last);
    seen.update([], &last);
    if !watch.has_interval() {
        watch.push(last, INTERVAL);
    }
    let status = command.status()?;
    let used = children_time()?;
    let [user, system] =
        [used.user_ms.saturating_sub(earlier.user_ms), used.system_ms.saturating_sub(earlier.system_ms)]
            .map(|ms| ms as f64 / 1e3);
    probes.command = Some(CommandTime { elapsed: (ended_at - started).as_secs_f64(), user, system, ..seen.ended });
    let observation = Observation {
        figures: watch.into_figures(),
        target: Some(target),
        probes,
        ended: EndedLosers::new(MAX_LISTED),
    };
    print_answer(&observation, why.format, true).map(|()| status)
}
