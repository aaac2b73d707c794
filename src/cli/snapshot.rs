//! `epyctop --snapshot`

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};

use super::args::Args;
use super::machine::{self, DEFAULT_INTERVALS, Machine};
use crate::feed::{Recorder, SampleSeries};
use crate::model::{DeltaSum, Figures};
use crate::record::{Output, RecordingOptions};
use crate::report;
use crate::sample::{Redactor, Sample};
use crate::text::locale_is_utf8;
use crate::topology::Level;

pub fn run(args: &Args) -> Result<()> {
    let (figures, notes) = match args.machine() {
        Machine::Recording(path) => of_recording(path, args)?,
        Machine::Sysroot(path) => gather(
            [Arc::new(machine::open_sysroot(path)?.0)],
            with_flags(RecordingOptions::here([].into()), args),
            args,
        )?,
        Machine::Live => {
            let notes = with_flags(RecordingOptions::here(args.sampling.find_pids()?), args);
            let (collector, intervals) =
                (args.sampling.open_collector()?, notes.intervals.unwrap_or(DEFAULT_INTERVALS));
            gather(SampleSeries::new(collector, args.sampling.interval, intervals, notes.asked.clone()), notes, args)?
        }
    };
    let options = report::Options {
        format: args.format.unwrap_or_default(),
        depth: notes.depth.as_deref().and_then(Level::from_word),
        asked: notes.asked,
        ascii: args.ascii || !locale_is_utf8(),
    };
    super::print(&report::snapshot(&figures, &options)?)
}

/// What is given now wins over what a recording was made with.
fn with_flags(notes: RecordingOptions, args: &Args) -> RecordingOptions {
    RecordingOptions {
        asked: if args.sampling.pids().next().is_some() { args.sampling.pids().collect() } else { notes.asked },
        intervals: args.intervals.or(notes.intervals),
        depth: args.depth.map(|level| level.keyword().into()).or(notes.depth),
        ..notes
    }
}

fn of_recording(path: &Path, args: &Args) -> Result<(Figures, RecordingOptions)> {
    let identity = |path: &Path| fs::metadata(path).ok().map(|file| (file.dev(), file.ino()));
    let is_same_file = args.save.as_deref().and_then(identity).is_some_and(|saved| identity(path) == Some(saved));
    ensure!(!is_same_file, "--save would replace the recording by a few of its samples; name another file");
    let mut recording = machine::open_recording(path)?;
    let (end, last) = machine::sample_at(&mut recording, args.at)?;
    let notes = with_flags(recording.notes(), args);
    for pid in args.sampling.pids().filter(|pid| !recording.notes().asked.contains(pid)) {
        machine::find_recorded(pid, &last)?;
    }
    let samples = machine::samples_up_to(&mut recording, end, notes.intervals.unwrap_or(DEFAULT_INTERVALS));
    let gathered = gather(samples, notes, args);
    machine::warn_of_losses(path, recording.losses());
    gathered
}

/// Folds the samples into figures, redacting and saving them on the way as the flags say.
fn gather(
    samples: impl IntoIterator<Item = Arc<Sample>>,
    notes: RecordingOptions,
    args: &Args,
) -> Result<(Figures, RecordingOptions)> {
    let name = || format!("--save {}", args.save.as_deref().unwrap_or(Path::new("")).display());
    ensure!(
        args.save.as_ref().is_none_or(|path| path.as_os_str() != "-"),
        "--save: the report goes to standard output; name a file"
    );
    let mut output = args.save.as_ref().map(|path| Output::create(path, args.force)).transpose().with_context(name)?;
    let (mut redactor, mut recorder) = (args.redact.then(Redactor::default), Recorder::new(notes.clone(), false));
    let mut span = None;
    for sample in samples {
        let sample = Redactor::apply(redactor.as_mut(), sample);
        if let Some(output) = &mut output {
            output.write(&recorder.record(Arc::clone(&sample))?.frame).with_context(name)?;
        }
        span = Some(DeltaSum::with(span, sample));
    }
    output.iter_mut().try_for_each(Output::finish).with_context(name)?;
    Ok((span.context("no sample is whole")?.into(), notes))
}
