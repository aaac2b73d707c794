//! `epyctop export`

use std::io::{self, IsTerminal};
use std::path::PathBuf;
use std::sync::mpsc;
use std::thread;

use anyhow::{Context, Result, anyhow, ensure};
use indicatif::ProgressBar;

use super::output::{print, reading_progress};
use super::{machine, values};
use crate::feed::steps_of;
use crate::model::Figures;
use crate::record::Recording;
use crate::report::export::{PICTURE_BLOCKS, RowFormat, RowScope, RowWriter, picture};
use crate::sample::Redactor;
use crate::topology::{Grouping, Level};

/// Print a recording as CSV or JSON lines, or draw it as one picture
#[derive(Debug, clap::Args)]
pub struct Export {
    /// The recording, or - for standard input
    file: PathBuf,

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

pub fn run(args: &Export) -> Result<()> {
    let name = || args.file.display().to_string();
    let mut recording =
        machine::open_input(&args.file).and_then(|file| Ok(Recording::open(file)?)).with_context(name)?;
    ensure!(recording.headers().len() > 1, "{}: {}", name(), machine::NO_INTERVAL);
    let (sequences, redactor) = (recording.last_up_to(u32::MAX, usize::MAX), args.redact.then(Redactor::default));
    match args.format {
        ExportFormat::Csv => write_rows(&mut recording, &sequences, RowFormat::Csv, args.per, redactor)?,
        ExportFormat::Jsonl => write_rows(&mut recording, &sequences, RowFormat::JsonLines, args.per, redactor)?,
        ExportFormat::Svg => {
            let is_by_ccd = |per| per == RowScope::Parts(Grouping::Level(Level::Ccd));
            ensure!(args.per.is_none_or(is_by_ccd), "the picture has a row for each CCD; leave out --per");
            let steps = steps_of(&sequences);
            let summary =
                machine::summarize(&mut recording, &steps, PICTURE_BLOCKS, redactor, &reading_progress(steps.len())?);
            print(
                &picture(&summary.with_context(name)?).map_err(|error| anyhow!("cannot draw the picture: {error}"))?,
            )?;
        }
    }
    machine::warn_of_losses(&args.file, recording.losses());
    Ok(())
}

fn write_rows(
    recording: &mut Recording,
    sequences: &[u32],
    format: RowFormat,
    per: Option<RowScope>,
    mut redactor: Option<Redactor>,
) -> Result<()> {
    let (_, mut before) = recording.read_near(0).context(machine::NO_SAMPLE)?;
    let topology = &before.topology;
    let default = [topology.die_level(), Level::Socket].into_iter().find(|&level| topology.count(level) > 0);
    let scope = per.unwrap_or(RowScope::Parts(Grouping::Level(default.unwrap_or(Level::Machine))));
    if let RowScope::Parts(grouping) = scope {
        let parts = if let Grouping::Level(level) = grouping { topology.count(level) } else { topology.nodes().len() };
        ensure!(parts > 0, "the recorded machine shows no {}; leave out --per", grouping.noun());
    }
    let mut rows = RowWriter::start(io::stdout().lock(), format, scope, &before)?;
    // On a terminal the rows are the progress.
    let progress = if io::stdout().is_terminal() { ProgressBar::hidden() } else { reading_progress(sequences.len())? };
    let read = if scope == RowScope::Workloads { Recording::read } else { Recording::read_machine };
    // Decoding takes about as long as the rest, so it has its own thread.
    thread::scope(|threads| {
        let (sender, samples) = mpsc::sync_channel(4);
        let decode =
            move || sequences.iter().filter_map(|&it| read(recording, it)).try_for_each(|it| sender.send(it)).is_ok();
        thread::Builder::new().spawn_scoped(threads, decode)?;
        for sample in progress.wrap_iter(samples.into_iter()) {
            let sample = Redactor::apply(redactor.as_mut(), sample);
            let figures = Figures::between(Some(&before), &sample);
            if figures.intervals > 0 {
                rows.write_interval(&figures)?;
            }
            before = sample;
        }
        rows.finish()
    })
    .context("cannot write the output")
}
