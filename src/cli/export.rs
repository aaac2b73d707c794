//! `epyctop export`

use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use indicatif::ProgressBar;

use super::machine::{self, Machine};
use super::output::{print, reading_progress};
use super::replay::{self, NO_INTERVAL, NO_SAMPLE, Replay};
use super::values;
use crate::feed::steps_of;
use crate::model::Figures;
use crate::record::{FrameStream, Recording};
use crate::report::export::{PICTURE_BLOCKS, RowFormat, RowScope, RowWriter, picture};
use crate::sample::{Redactor, Sample};
use crate::topology::{Grouping, Level};

/// Print a recording as CSV or JSON lines, or draw it as one picture
#[derive(Debug, clap::Args)]
pub struct Export {
    /// The recording, or - for standard input; without it, the span of the history that --since gives
    file: Option<PathBuf>,

    /// A row for each machine, socket, node, ccd, ccx, core, cpu or workload [default: ccd]
    #[arg(long, value_name = "LEVEL", value_parser = values::row_scope)]
    per: Option<RowScope>,

    /// Output format
    #[arg(long, ignore_case = true, default_value = "csv")]
    format: ExportFormat,

    /// Replace host, process, workload and guest names
    #[arg(long)]
    redact: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
enum ExportFormat {
    Csv,
    #[value(aliases = ["json", "ndjson"])]
    Jsonl,
    Svg,
}

impl Export {
    /// Rows for parts have no use for processes, which are expensive to decode.
    fn reader(&self) -> fn(&mut Recording, u32) -> Option<Arc<Sample>> {
        if self.per == Some(RowScope::Workloads) { Recording::read } else { Recording::read_machine }
    }
}

pub fn run(args: &Export, machine: &Machine) -> Result<()> {
    let replay = machine.replay_with("export", args.file.as_deref())?;
    ensure!(replay.times.at.is_none(), "export covers a span; give --since and --until in place of --at");
    ensure!(replay.path.is_some() || replay.times.has_span(), "name a recording, or give --since for the history");
    let format = match args.format {
        ExportFormat::Csv => RowFormat::Csv,
        ExportFormat::Jsonl => RowFormat::JsonLines,
        ExportFormat::Svg => return draw(args, &replay),
    };
    if let Some(path) = replay.path.as_deref().filter(|path| replay::is_pipe(path) && !replay.times.has_span()) {
        return follow_pipe(args, path, format, &replay);
    }
    let (mut recording, sequences) = open(&replay)?;
    // On a terminal the rows are the progress.
    let progress = if io::stdout().is_terminal() { ProgressBar::hidden() } else { reading_progress(sequences.len())? };
    replay::read_ahead(&mut recording, &sequences, args.reader(), |samples| {
        write_rows(&mut progress.wrap_iter(samples), args, format, &replay)
    })??;
    replay.warn_of_losses(&recording);
    Ok(())
}

fn open(replay: &Replay) -> Result<(Recording, Vec<u32>)> {
    let mut recording = match &replay.path {
        Some(path) => replay::open_path(path).with_context(|| replay.name())?,
        None => replay.open()?,
    };
    let sequences = replay.span(&mut recording)?;
    ensure!(sequences.len() > 1, "{}: {NO_INTERVAL}", replay.name());
    Ok((recording, sequences))
}

fn draw(args: &Export, replay: &Replay) -> Result<()> {
    let (mut recording, sequences) = open(replay)?;
    let is_by_ccd = |per| per == RowScope::Parts(Grouping::Level(Level::Ccd));
    ensure!(args.per.is_none_or(is_by_ccd), "the picture has a row for each CCD; leave out --per");
    let steps = steps_of(&recording, &sequences);
    let redactor = args.redact.then(Redactor::default);
    let summary = machine::summarize(&mut recording, &steps, PICTURE_BLOCKS, redactor, &reading_progress(steps.len())?);
    print(&picture(&summary.with_context(|| replay.name())?).map_err(|it| anyhow!("cannot draw the picture: {it}"))?)?;
    replay.warn_of_losses(&recording);
    Ok(())
}

/// Holds only the frames that the next sample may need.
fn follow_pipe(args: &Export, path: &Path, format: RowFormat, replay: &Replay) -> Result<()> {
    let stream = replay::open_input(path).and_then(|input| Ok(FrameStream::open(input)?));
    let mut stream = stream.with_context(|| replay.name())?;
    let mut recording = Recording::default();
    let mut samples = stream.by_ref().filter_map(|frame| {
        let sequence = frame.header.sequence;
        recording.push(frame);
        recording.keep_within(Duration::ZERO, 0);
        args.reader()(&mut recording, sequence)
    });
    write_rows(&mut samples, args, format, replay)?;
    recording.add_losses(stream.into_log());
    replay.warn_of_losses(&recording);
    Ok(())
}

/// Each interval's rows are written out before the next sample is waited for.
fn write_rows(
    samples: &mut dyn Iterator<Item = Arc<Sample>>,
    args: &Export,
    format: RowFormat,
    replay: &Replay,
) -> Result<()> {
    let mut redactor = args.redact.then(Redactor::default);
    let mut samples = samples.map(|sample| Redactor::apply(redactor.as_mut(), sample)).peekable();
    let mut before = samples.next().with_context(|| format!("{}: {NO_SAMPLE}", replay.name()))?;
    ensure!(samples.peek().is_some(), "{}: {NO_INTERVAL}", replay.name());
    let topology = &before.topology;
    let default = [topology.die_level(), Level::Socket].into_iter().find(|&level| topology.count(level) > 0);
    let scope = args.per.unwrap_or(RowScope::Parts(Grouping::Level(default.unwrap_or(Level::Machine))));
    if let RowScope::Parts(grouping) = scope {
        let parts = if let Grouping::Level(level) = grouping { topology.count(level) } else { topology.nodes().len() };
        ensure!(parts > 0, "the recorded machine shows no {}; leave out --per", grouping.noun());
    }
    let write = || {
        let mut rows = RowWriter::start(io::stdout().lock(), format, scope, &before)?;
        for sample in samples {
            let figures = Figures::between(Some(&before), &sample);
            if figures.intervals > 0 {
                rows.write_interval(&figures)?;
            }
            rows.flush()?;
            before = sample;
        }
        io::Result::Ok(())
    };
    write().context("cannot write the output")
}
