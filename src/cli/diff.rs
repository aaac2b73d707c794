//! `epyctop diff`

use std::path::PathBuf;
use std::thread;

use anyhow::{Context, Result, anyhow, bail, ensure};
use jiff::Timestamp;

use super::diff_input::Input;
use super::flags::TimeFlags;
use super::machine::{self, Machine};
use super::output::{print, print_text, reading_progress};
use super::replay::{self, Replay};
use crate::compare::{DIFF_BLOCKS, Diff};
use crate::feed::steps_of;
use crate::record::Recording;
use crate::report::{self, Format, json};

/// The length of each side in a history, unless `--since` or `--until` gives it.
const HISTORY_SIDE_MS: u64 = 600_000;

/// Tell what changed between two recordings, two results of bench, or two hosts
#[derive(Debug, clap::Args)]
pub struct DiffArgs {
    /// A recording, the JSON of bench or of a snapshot, or any input of --sysroot; without it, the history around --at
    before: Option<PathBuf>,

    /// The later one, or the other host; without it, --at divides one recording in two
    after: Option<PathBuf>,

    /// Output format
    #[arg(long, ignore_case = true, default_value = "text")]
    format: Format,
}

/// A recording, and the samples of it that make one side.
type Side = (Recording, Vec<u32>);

pub fn run(args: &DiffArgs, machine: &Machine) -> Result<()> {
    const ONE_OR_TWO: &str = "give two files, or --at with the time of the change in one recording or in the history";
    let replay = machine.replay_with("diff", args.before.as_deref())?;
    ensure!(args.after.is_some() || replay.times.at.is_some(), ONE_OR_TWO);
    let mut names = [replay.name(), args.after.as_ref().map_or_else(|| replay.name(), |it| it.display().to_string())];
    let first = match &replay.path {
        Some(path) => Input::open(path).with_context(|| replay.name())?,
        None => Input::Recording(replay.open()?.into()),
    };
    let second = args.after.as_deref().map(Input::open).transpose().with_context(|| names[1].clone())?;
    let whole = |recording: Recording| {
        let sequences = recording.last_up_to(u32::MAX, usize::MAX);
        (recording, sequences)
    };
    let diff = match (first, second) {
        (Input::Recording(recording), None) => {
            let sides = divide(*recording, &replay)?;
            let files = std::mem::replace(&mut names, side_names(&sides, &replay.name()));
            compare(sides, &files)?
        }
        (_, None) => bail!(ONE_OR_TWO),
        (_, Some(_)) if replay.times != TimeFlags::default() => {
            bail!("--at divides one recording; leave it out with --since and --until, or give only that file")
        }
        (Input::Bench(before), Some(Input::Bench(after))) => Diff::of_benchmarks(&before, &after),
        (Input::Recording(before), Some(Input::Recording(after))) => compare([*before, *after].map(whole), &names)?,
        (before, Some(after)) => Diff::of_hosts(&before.into_host()?, &after.into_host()?),
    };
    match args.format {
        Format::Json => print(&json::diff(&diff)?),
        format => print_text(&report::diff_text(&diff, &names, format == Format::Markdown)),
    }
}

/// The samples up to `--at`, and those from there on.
fn divide(mut recording: Recording, replay: &Replay) -> Result<[Side; 2]> {
    let TimeFlags { at, since, until } = replay.times;
    let middle = replay::find_time(&recording, at.context("give --at")?)?;
    let mut sequences = replay.span(&mut recording)?;
    if recording.is_folder() {
        let ms_of = |sequence| recording.header(sequence).map_or(0, |header| header.monotonic_ms);
        let is_chosen = |sequence: u32| if sequence < middle { since.is_some() } else { until.is_some() };
        sequences.retain(|&it| is_chosen(it) || ms_of(it).abs_diff(ms_of(middle)) <= HISTORY_SIDE_MS);
    }
    let before = Vec::from_iter(sequences.iter().copied().filter(|&sequence| sequence <= middle));
    let after = Vec::from_iter(sequences.into_iter().filter(|&sequence| sequence >= middle));
    let ([first, _, ..], [.., _, last]) = (&before[..], &after[..]) else {
        bail!("--at is at an end of the recording; give a time within it");
    };
    recording.ignore_damage_outside(&(*first..=*last));
    Ok([(recording.second_reader(), before), (recording, after)])
}

fn side_names(sides: &[Side; 2], name: &str) -> [String; 2] {
    if !sides[0].0.is_folder() {
        return [format!("{name} up to --at"), format!("{name} from --at")];
    }
    sides.each_ref().map(|(recording, sequences)| {
        let clock = |sequence: Option<&u32>, format| {
            let time = Timestamp::from_millisecond(recording.header(*sequence?)?.unix_ms).ok()?;
            Some(recording.zone().to_datetime(time).strftime(format).to_string())
        };
        let (from, to) = (clock(sequences.first(), "%F %H:%M:%S"), clock(sequences.last(), "%F %H:%M:%S"));
        format!("{} to {}", from.unwrap_or_default(), to.unwrap_or_default())
    })
}

/// Reads both sides at the same time.
fn compare(sides: [Side; 2], names: &[String; 2]) -> Result<Diff> {
    let [(before_steps, mut before), (after_steps, mut after)] =
        sides.map(|(recording, all)| (steps_of(&recording, &all), recording));
    let progress = reading_progress(before_steps.len() + after_steps.len())?;
    let summarize = |recording: &mut Recording, steps: &[u32], name: &str| {
        machine::summarize(recording, steps, DIFF_BLOCKS, None, &progress).with_context(|| name.to_owned())
    };
    let (old, new) = thread::scope(|scope| {
        let old = thread::Builder::new().spawn_scoped(scope, || summarize(&mut before, &before_steps, &names[0]))?;
        let new = summarize(&mut after, &after_steps, &names[1]);
        anyhow::Ok((old.join().map_err(|_| anyhow!("cannot read {}", names[0]))??, new?))
    })?;
    progress.finish_and_clear();
    let [old_losses, new_losses] = [&before, &after].map(Recording::losses);
    if (&names[0], &old_losses) != (&names[1], &new_losses) {
        replay::warn_of_losses(&names[0], old_losses);
    }
    replay::warn_of_losses(&names[1], new_losses);
    Ok(Diff::of_recordings(&old, &new, names[0] == names[1]))
}
