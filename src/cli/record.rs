//! `epyctop record`

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::mpsc::{self, SyncSender};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};
use indicatif::{ProgressBar, ProgressStyle};
use signal_hook::consts::{SIGINT, SIGTERM, SIGXFSZ};
use signal_hook::iterator::Signals;

use super::flags::SamplingFlags;
use super::output::print_message;
use super::values;
use crate::collect::CounterChoice;
use crate::collect::Request;
use crate::feed::{IdleKernelThreadFilter, LiveFeed, Recorder, SampleIntervals, Update};
use crate::record::{Output, RecordingOptions};
use crate::sample::Sample;
use crate::text::{count, format_duration, size};

/// Write raw samples to a file, for --replay
#[derive(Debug, clap::Args)]
pub struct Record {
    /// The new file, or - for standard output
    file: PathBuf,

    #[command(flatten)]
    sampling: SamplingFlags,

    /// Stop after this many intervals [default: at Ctrl-C or SIGTERM]
    #[arg(short = 'n', long, value_name = "N", value_parser = values::count)]
    intervals: Option<u32>,

    /// Stop after this long, such as 90s, 5m or 6h
    #[arg(long, value_name = "TIME", value_parser = values::duration, allow_hyphen_values = true)]
    duration: Option<Duration>,

    /// Replace host, user, process, workload and guest names, and drop command lines
    #[arg(long)]
    redact: bool,

    /// Replace the file if it exists
    #[arg(short, long)]
    force: bool,
}

pub fn run(args: &Record) -> Result<()> {
    let asked = args.sampling.find_pids()?;
    let mut collector = args.sampling.open_collector(CounterChoice::Basic)?;
    // A sample, or None for the end.
    let (sender, samples) = mpsc::sync_channel(16);
    stop_on_signal(sender.clone())?;
    let name = || args.file.display().to_string();
    let mut output = Output::create(&args.file, args.force).with_context(name)?;

    let interval = args.sampling.interval.min(args.duration.unwrap_or(Duration::MAX));
    collector.request = Request { focus: asked.clone(), ..Request::of_rules() }.with_commands(args.sampling.commands);
    let _live = LiveFeed::start(collector, SampleIntervals { interval, first: interval }, move |update| {
        if let Update::Next(sample) = update {
            let _ = sender.send(Some(sample));
        }
    })?;

    let (mut filter, mut recorder) = (
        IdleKernelThreadFilter::default(),
        Recorder::new(RecordingOptions::here(asked.clone()), args.redact).with_commands(args.sampling.commands),
    );
    let progress = progress_bar(args, interval)?;
    let (mut start_ns, mut elapsed) = (None, Duration::ZERO);
    for sample in samples.iter().map_while(|sample: Option<Arc<Sample>>| sample) {
        output.write(&recorder.record(filter.apply(&sample, &asked))?.frame).with_context(name)?;
        elapsed = Duration::from_nanos(sample.at_ns - *start_ns.get_or_insert(sample.at_ns));
        progress.set_message(summary(&output, elapsed));
        progress.set_position(output.samples as u64 - 1);
        let has_enough = args.intervals.is_some_and(|intervals| output.samples > intervals as usize);
        if has_enough || args.duration.is_some_and(|duration| elapsed + interval / 2 > duration) {
            break;
        }
    }
    output.finish().with_context(name)?;
    let is_watched = !progress.is_hidden();
    progress.finish_and_clear();
    if is_watched {
        print_message(&format!("recorded {}; open it with epyctop --replay {}", summary(&output, elapsed), name()));
    }
    Ok(())
}

fn summary(output: &Output, elapsed: Duration) -> String {
    format!("{} over {}, {}", count(output.samples, "sample"), format_duration(elapsed), size(output.bytes))
}

/// It hides itself where stderr is no terminal.
fn progress_bar(args: &Record, interval: Duration) -> Result<ProgressBar> {
    let by_duration = args.duration.map(|duration| duration.div_duration_f64(interval).round() as u64);
    let (bar, template) = match args.intervals.map(u64::from).into_iter().chain(by_duration).min() {
        Some(intervals) => (ProgressBar::new(intervals), "Recording [{bar:24}] {msg}"),
        None => (ProgressBar::no_length(), "Recording {msg}; Ctrl-C ends it"),
    };
    Ok(bar.with_style(ProgressStyle::with_template(template)?.progress_chars("=> ")))
}

/// SIGHUP is left alone, so that nohup works. Being killed by it loses no frame.
fn stop_on_signal(samples: SyncSender<Option<Arc<Sample>>>) -> Result<()> {
    // With SIGXFSZ caught, a limit on file size gives an error like a full disk's.
    let mut signals = Signals::new([SIGINT, SIGTERM, SIGXFSZ])?;
    thread::Builder::new().name("signals".into()).spawn(move || {
        for signal in signals.forever().filter(|&signal| signal != SIGXFSZ) {
            // A full queue means that the writer is stuck, as on a pipe that nobody reads.
            if samples.try_send(None).is_err_and(|error| matches!(error, mpsc::TrySendError::Full(_))) {
                let _ = signal_hook::low_level::emulate_default_handler(signal);
            }
        }
    })?;
    Ok(())
}
