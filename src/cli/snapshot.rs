//! `epyctop --snapshot`

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};

use super::flags::ViewFlags;
use super::machine::{self, Machine};
use super::output::{print, reading_progress};
use super::replay::{DEFAULT_INTERVALS, NO_SAMPLE};
use super::values;
use crate::collect::CounterChoice;
use crate::feed::{Episode, EpisodeLog, Recorder, SampleSeries, steps_of, stride_for};
use crate::model::{DeltaSum, Figures};
use crate::record::{Marks, Output, RecordingOptions};
use crate::report::{self, Format};
use crate::sample::{Redactor, Sample};
use crate::text::locale_is_utf8;
use crate::topology::Level;

#[derive(Debug, Default, PartialEq, clap::Args)]
pub struct SnapshotFlags {
    /// Print a report and exit, which is the default without a terminal
    #[arg(long, help_heading = "Snapshot")]
    snapshot: bool,

    /// Output format [default: text]
    #[arg(long, ignore_case = true, help_heading = "Snapshot")]
    format: Option<Format>,

    /// Number of intervals to report over, or all of a recording [default: 3]
    #[arg(short = 'n', long, value_name = "N", value_parser = values::count_or_all, help_heading = "Snapshot")]
    intervals: Option<u32>,

    /// List the tree down to socket, ccd, ccx, core or cpu [default: the deepest level that fits on a page]
    #[arg(long, value_name = "LEVEL", value_parser = values::level, help_heading = "Snapshot")]
    depth: Option<Level>,

    /// Also save the samples as a recording
    #[arg(long, value_name = "FILE", help_heading = "Snapshot")]
    save: Option<PathBuf>,

    /// Let --save replace a file
    #[arg(long, requires = "save", help_heading = "Snapshot")]
    force: bool,
}

/// A sample of the span.
struct SpanSample {
    sample: Arc<Sample>,
    marks: Marks,
    /// A long span of a history is saved whole, and summed in steps.
    is_summed: bool,
}

impl From<Arc<Sample>> for SpanSample {
    fn from(sample: Arc<Sample>) -> Self {
        Self { sample, marks: Marks::empty(), is_summed: true }
    }
}

pub fn run(flags: &SnapshotFlags, view: &ViewFlags, machine: &Machine) -> Result<()> {
    let pids = BTreeSet::from_iter(view.sampling.pids());
    // Flags override the options that a recording was made with.
    let with_flags = |options: RecordingOptions| RecordingOptions {
        asked: if pids.is_empty() { options.asked } else { pids.clone() },
        intervals: flags.intervals.or(options.intervals),
        depth: flags.depth.map(|level| level.keyword().into()).or(options.depth),
        ..options
    };
    let options;
    let mut is_end_of_recording = false;
    let (figures, episodes) = match machine {
        Machine::Recording(replay) => {
            let identity = |path: &Path| fs::metadata(path).ok().map(|file| (file.dev(), file.ino()));
            let [saved, replayed] = [&flags.save, &replay.path].map(|path| identity(path.as_deref()?));
            ensure!(
                saved.is_none() || saved != replayed,
                "--save would replace the recording by a few of its samples; name another file"
            );
            let has_span = replay.times.has_span();
            ensure!(!has_span || flags.intervals.is_none(), "-n cannot be used with --since or --until");
            let mut recording = replay.open()?;
            let (end, last) = replay.last_sample(&mut recording)?;
            pids.difference(&recording.options().asked)
                .try_for_each(|&pid| machine::find_recorded(pid, &last).map(drop))?;
            let mut stored = recording.options();
            if has_span {
                stored.intervals = Some(u32::MAX);
            } else if stored.is_history && replay.times.at.is_some() {
                stored.intervals = None;
            }
            // The name of a time zone tells where the host is.
            if view.redact {
                stored.zone_name = None;
            }
            options = with_flags(stored);
            let sequences = replay.chosen(&mut recording, options.intervals)?;
            is_end_of_recording =
                options.intervals.is_none() && !recording.is_folder() && recording.up_to(end).len() > sequences.len();
            let steps = if recording.is_history() { steps_of(&recording, &sequences) } else { sequences.clone() };
            let wanted = if flags.save.is_some() { &sequences } else { &steps };
            let samples = reading_progress(wanted.len())?.wrap_iter(wanted.iter()).filter_map(|&sequence| {
                let (sample, marks) = (recording.read(sequence)?, recording.header(sequence)?.marks);
                Some(SpanSample { sample, marks, is_summed: steps.binary_search(&sequence).is_ok() })
            });
            let figures = sum(samples, steps.len().saturating_sub(1), &options, flags, view);
            replay.warn_of_losses(&recording);
            figures?
        }
        Machine::Sysroot(path) => {
            options = with_flags(RecordingOptions::here([].into()));
            sum([Arc::new(machine::open_sysroot(path)?.0).into()], 0, &options, flags, view)?
        }
        Machine::Live => {
            ensure!(flags.intervals != Some(u32::MAX), "-n all needs --replay; give a number");
            options = with_flags(RecordingOptions::here(view.sampling.find_pids()?));
            let collector = view.sampling.open_collector(CounterChoice::Uncore)?;
            let intervals = flags.intervals.unwrap_or(DEFAULT_INTERVALS);
            let samples = SampleSeries::new(collector, view.sampling.interval(), intervals, pids).map(From::from);
            sum(samples, intervals as usize, &options, flags, view)?
        }
    };
    let options = report::Options {
        format: flags.format.unwrap_or_default(),
        depth: options.depth.as_deref().and_then(Level::from_word),
        asked: options.asked,
        ascii: view.ascii || !locale_is_utf8(),
        episodes,
        is_end_of_recording,
    };
    print(&report::snapshot(&figures, &options)?)
}

/// Sums the samples into figures, follows their findings, and redacts and saves them if asked.
fn sum(
    samples: impl IntoIterator<Item = SpanSample>,
    intervals: usize,
    options: &RecordingOptions,
    flags: &SnapshotFlags,
    view: &ViewFlags,
) -> Result<(Figures, Vec<Episode>)> {
    let path = flags.save.as_deref();
    let name = || format!("--save {}", path.unwrap_or(Path::new("")).display());
    ensure!(path != Some(Path::new("-")), "--save: the report goes to standard output; name a file");
    let mut output = path.map(|path| Output::create(path, flags.force)).transpose().with_context(name)?;
    let mut redactor = view.redact.then(Redactor::default);
    let mut recorder = Recorder::new(options.clone(), false).with_commands(true);
    let (mut sum, mut log, mut index) = (None, EpisodeLog::default(), 0);
    for SpanSample { sample, marks, is_summed } in samples {
        let sample = if view.sampling.commands { sample } else { sample.without_commands() };
        let sample = Redactor::apply(redactor.as_mut(), sample);
        if let Some(output) = &mut output {
            output.write(&recorder.record(Arc::clone(&sample))?.frame.with_marks(marks)).with_context(name)?;
        }
        if !is_summed {
            continue;
        }
        // A span that the rules see all at once has nothing that came and went.
        let is_step = options.is_history || index % stride_for(intervals) == 0 || index == intervals;
        if intervals > DEFAULT_INTERVALS as usize && is_step {
            log.add(Arc::clone(&sample));
        }
        sum = Some(DeltaSum::with(sum, sample));
        index += 1;
    }
    output.iter_mut().try_for_each(Output::finish).with_context(name)?;
    Ok((sum.context(NO_SAMPLE)?.into(), log.episodes()))
}
