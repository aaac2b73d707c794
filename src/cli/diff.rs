//! `epyctop diff`

use std::path::{Path, PathBuf};
use std::thread;

use anyhow::{Context, Result, anyhow, bail, ensure};

use super::diff_input::Input;
use super::machine;
use super::output::{print, print_text, reading_progress};
use crate::compare::{DIFF_BLOCKS, Diff};
use crate::feed::{ReplayTime, steps_of};
use crate::record::Recording;
use crate::report::{self, Format, json};

/// Tell what changed between two recordings, two results of bench, or two hosts
#[derive(Debug, clap::Args)]
pub struct DiffArgs {
    /// A recording, the JSON of bench or of a snapshot, or any input of --sysroot
    before: PathBuf,

    /// The later one, or the other host; without it, --at divides one recording in two
    after: Option<PathBuf>,

    /// Output format
    #[arg(long, ignore_case = true, default_value = "text")]
    format: Format,
}

/// A recording, and the samples of it that make one side.
type Side = (Recording, Vec<u32>);

pub fn run(args: &DiffArgs, at: Option<ReplayTime>) -> Result<()> {
    let paths = [&args.before, args.after.as_ref().unwrap_or(&args.before)];
    let mut names = paths.map(|path| path.display().to_string());
    let first = Input::open(paths[0]).with_context(|| names[0].clone())?;
    let second = args.after.as_deref().map(Input::open).transpose().with_context(|| names[1].clone())?;
    let whole = |recording: Recording| {
        let sequences = recording.last_up_to(u32::MAX, usize::MAX);
        (recording, sequences)
    };
    let diff = match (first, second, at) {
        (Input::Bench(before), Some(Input::Bench(after)), None) => Diff::of_benchmarks(&before, &after),
        (Input::Recording(before), Some(Input::Recording(after)), None) => compare([before, after].map(whole), paths)?,
        (Input::Recording(recording), None, Some(at)) => {
            let middle = machine::find_time(&recording, at)?;
            let [mut before, mut after] = [recording.second_reader(), recording].map(whole);
            before.1.retain(|&sequence| sequence <= middle);
            after.1.retain(|&sequence| sequence >= middle);
            ensure!(
                before.1.len() > 1 && after.1.len() > 1,
                "--at is at an end of the recording; give a time within it"
            );
            names = [format!("{} up to --at", names[0]), format!("{} from --at", names[1])];
            compare([before, after], paths)?
        }
        (_, None, _) => bail!("give two files, or one recording and --at with the time of the change"),
        (_, Some(_), Some(_)) => bail!("--at divides one recording; leave it out, or give only that file"),
        (before, Some(after), None) => Diff::of_hosts(&before.into_host()?, &after.into_host()?),
    };
    match args.format {
        Format::Json => print(&json::diff(&diff)?),
        format => print_text(&report::diff_text(&diff, &names, format == Format::Markdown)),
    }
}

/// Reads both sides at the same time.
fn compare(sides: [Side; 2], paths: [&PathBuf; 2]) -> Result<Diff> {
    let [(mut before, before_steps), (mut after, after_steps)] =
        sides.map(|(recording, all)| (recording, steps_of(&all)));
    let progress = reading_progress(before_steps.len() + after_steps.len())?;
    let summarize = |recording: &mut Recording, steps: &[u32], path: &Path| {
        machine::summarize(recording, steps, DIFF_BLOCKS, None, &progress).with_context(|| path.display().to_string())
    };
    let (old, new) = thread::scope(|scope| {
        let old = thread::Builder::new().spawn_scoped(scope, || summarize(&mut before, &before_steps, paths[0]))?;
        let new = summarize(&mut after, &after_steps, paths[1]);
        anyhow::Ok((old.join().map_err(|_| anyhow!("cannot read {}", paths[0].display()))??, new?))
    })?;
    progress.finish_and_clear();
    let [old_losses, new_losses] = [&before, &after].map(Recording::losses);
    if (paths[0], &old_losses) != (paths[1], &new_losses) {
        machine::warn_of_losses(paths[0], old_losses);
    }
    machine::warn_of_losses(paths[1], new_losses);
    Ok(Diff::of_recordings(&old, &new, paths[0] == paths[1]))
}
