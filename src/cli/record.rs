//! `epyctop record`

use std::ffi::OsString;
use std::io::{self, IsTerminal};
use std::path::PathBuf;
use std::sync::mpsc;
use std::time::{Duration, Instant};

use anyhow::{Context, Error, Result, ensure};
use indicatif::ProgressBar;

use super::child::{self, FollowedCommand};
use super::flags::SamplingFlags;
use super::output::{print_message, progress_bar};
use super::record_events::{self, QUEUE_LENGTH, RecordEvent};
use super::{record_history, values};
use crate::collect::{CounterChoice, Request};
use crate::feed::{IdleKernelThreadFilter, Recorder};
use crate::history::LimitRequest;
use crate::record::{Output, RecordingOptions};
use crate::sys::affinity;
use crate::text::{count, format_duration, size};

/// Write raw samples to a file for --replay, or keep this host's history for --at and --since
#[derive(Debug, clap::Args)]
pub struct Record {
    /// The new file, or - for standard output
    #[arg(required_unless_present = "keep")]
    file: Option<PathBuf>,

    /// In place of a file, keep a history of this much recorded time, such as 30d
    #[arg(long, value_name = "DURATION", value_parser = values::keep, conflicts_with_all = ["file", "command", "redact"])]
    keep: Option<Duration>,

    /// The most that the history may take, such as 500M [default: as before, or 2G]
    #[arg(long, value_name = "SIZE", value_parser = values::history_size, requires = "keep", conflicts_with = "file")]
    max_size: Option<u64>,

    #[command(flatten)]
    sampling: SamplingFlags,

    /// Stop after this many intervals [default: at Ctrl-C or SIGTERM]
    #[arg(short = 'n', long, value_name = "N", value_parser = values::count)]
    intervals: Option<u32>,

    /// Stop after this long, such as 90s, 5m or 6h
    #[arg(long, value_name = "DURATION", value_parser = values::duration, allow_hyphen_values = true)]
    duration: Option<Duration>,

    /// Replace host, user, process, workload and guest names, and drop command lines
    #[arg(long)]
    redact: bool,

    /// Replace the file if it exists, or lower the history's limits
    #[arg(short, long)]
    force: bool,

    /// After --, a command to run and follow; the recording ends with it, and its exit status is passed on
    #[arg(last = true, conflicts_with_all = ["intervals", "duration"], value_hint = clap::ValueHint::CommandWithArguments)]
    command: Vec<OsString>,
}

/// Returns the command's status, or 0 without one.
pub fn run(args: &Record) -> Result<u8> {
    if let Some(keep) = args.keep {
        let limits = LimitRequest { keep, max_bytes: args.max_size, may_lower: args.force };
        return record_history::run(&args.sampling, limits, args.intervals, args.duration).map(|()| 0);
    }
    let file = args.file.as_deref().context("name a file, or give --keep")?;
    let has_command = !args.command.is_empty();
    ensure!(!has_command || file.as_os_str() != "-", "the command's output would mix with the recording; name a file");
    let mut asked = args.sampling.find_pids()?;
    let own_cpus = affinity::get(affinity::this_thread());
    let mut collector = args.sampling.open_collector(CounterChoice::Basic)?;
    let (sender, events) = mpsc::sync_channel(QUEUE_LENGTH);
    record_events::watch_signals(sender.clone())?;
    let name = || file.display().to_string();
    let mut output = Output::create(file, args.force).with_context(name)?;

    let interval = args.sampling.interval().min(args.duration.unwrap_or(Duration::MAX));
    let request = |focus| Request { focus, ..Request::of_rules() }.with_commands(args.sampling.commands);
    collector.request = request(asked.clone());
    let live = record_events::start_sampling(collector, interval, sender.clone())?;
    // The command starts after the first sample, so that the recording covers all of it.
    let first = events.recv()?;
    let mut command = None;
    if has_command && matches!(first, RecordEvent::Sampled(_)) {
        match FollowedCommand::start(&args.command, &own_cpus?, move || drop(sender.send(RecordEvent::CommandEnded))) {
            Ok(started) => asked.insert(command.insert(started).pid()),
            Err(error) => return Ok(child::report_start_failure(&args.command[0], &error)),
        };
    }

    let mut filter = IdleKernelThreadFilter::default();
    let mut recorder =
        Recorder::new(RecordingOptions::here(asked.clone()), args.redact).with_commands(args.sampling.commands);
    let progress = if has_command { ProgressBar::hidden() } else { recording_progress(args, interval)? };
    let (mut start_ns, mut has_ended, mut elapsed, mut written) = (None, false, Duration::ZERO, Ok(()));
    for event in [first].into_iter().chain(&events) {
        let sample = match (event, &command) {
            (RecordEvent::Sampled(sample), _) => sample,
            (RecordEvent::Signal(_), None) => break,
            (RecordEvent::Signal(signal), Some(command)) => {
                command.pass_on(signal);
                continue;
            }
            (RecordEvent::CommandEnded, _) => {
                has_ended = true;
                live.sample_now(Instant::now());
                continue;
            }
        };
        // A full disk ends the recording, and not the command.
        if written.is_ok() {
            written = recorder
                .record(filter.apply(&sample, &asked))
                .map_err(Error::from)
                .and_then(|it| Ok(output.write(&it.frame)?));
            elapsed = Duration::from_nanos(sample.at_ns - *start_ns.get_or_insert(sample.at_ns));
            progress.set_message(summary(&output, elapsed));
            progress.set_position(output.samples.saturating_sub(1) as u64);
        }
        let is_done = match &command {
            Some(command) => {
                live.request(request(&asked | &command.descendants(&sample)));
                has_ended
            }
            None => {
                let has_enough = args.intervals.is_some_and(|intervals| output.samples > intervals as usize);
                written.is_err()
                    || has_enough
                    || args.duration.is_some_and(|duration| elapsed + interval / 2 > duration)
            }
        };
        if is_done {
            break;
        }
    }
    progress.finish_and_clear();
    let status = command.map_or(Ok(0), FollowedCommand::status)?;
    match written.and_then(|()| Ok(output.finish()?)).with_context(name) {
        Err(error) if status == 0 => return Err(error),
        Err(error) => print_message(&format!("{error:#}")),
        Ok(()) if io::stderr().is_terminal() => {
            print_message(&format!("recorded {}; open it with epyctop --replay {}", summary(&output, elapsed), name()));
        }
        Ok(()) => {}
    }
    Ok(status)
}

fn summary(output: &Output, elapsed: Duration) -> String {
    format!("{} over {}, {}", count(output.samples, "sample"), format_duration(elapsed), size(output.bytes))
}

fn recording_progress(args: &Record, interval: Duration) -> Result<ProgressBar> {
    let by_duration = args.duration.map(|duration| duration.div_duration_f64(interval).round() as u64);
    let intervals = args.intervals.map(u64::from).into_iter().chain(by_duration).min();
    let template = if intervals.is_some() { "Recording [{bar:24}] {msg}" } else { "Recording {msg}; Ctrl-C ends it" };
    progress_bar(intervals, template)
}
