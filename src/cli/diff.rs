//! `epyctop diff`

use std::io::{Read, Seek};
use std::path::{Path, PathBuf};
use std::thread;

use anyhow::{Context, Result, anyhow, bail, ensure};

use super::machine;
use super::output::{print, print_text, reading_progress};
use crate::compare::{Diff, SavedBench};
use crate::feed::{ReplayTime, steps_of};
use crate::record::{OpenError, Recording};
use crate::report::{self, Format, json};

/// Enough blocks to measure the noise, and few enough that long ones are nearly independent.
const BLOCKS: usize = 60;
/// `bench --full` of 768 CPUs prints about 5 MB.
const MAX_JSON_BYTES: u64 = 64 << 20;

/// Tell what changed beyond the noise between two recordings, or two results of bench --format json
#[derive(Debug, clap::Args)]
pub struct DiffArgs {
    /// The earlier file
    before: PathBuf,

    /// The later file; without it, --at divides one recording in two
    after: Option<PathBuf>,

    /// Output format
    #[arg(long, ignore_case = true, default_value = "text")]
    format: Format,
}

enum Input {
    Recording(Recording),
    Bench(SavedBench),
}

/// A recording, and the samples of it that make one side.
type Side = (Recording, Vec<u32>);

pub fn run(args: &DiffArgs, at: Option<ReplayTime>) -> Result<()> {
    let paths = [&args.before, args.after.as_ref().unwrap_or(&args.before)];
    let mut names = paths.map(|path| path.display().to_string());
    let first = open(paths[0]).with_context(|| names[0].clone())?;
    let second = args.after.as_deref().map(open).transpose().with_context(|| names[1].clone())?;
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
        (_, Some(_), None) => bail!("one file is a recording and the other a result of bench; give two of one kind"),
    };
    match args.format {
        Format::Json => print(&json::diff(&diff)?),
        format => print_text(&report::diff_text(&diff, &names, format == Format::Markdown)),
    }
}

fn open(path: &Path) -> Result<Input> {
    let mut file = machine::open_input(path)?;
    let is_file = file.metadata()?.is_file();
    match Recording::open(file.try_clone()?) {
        Err(OpenError::NotARecording | OpenError::Empty) if is_file => file.rewind()?,
        Err(OpenError::NotARecording) => {
            bail!("it is not a recording; give a result of bench as a file, not through a pipe")
        }
        recording => return Ok(Input::Recording(recording?)),
    }
    let mut bytes = Vec::new();
    file.take(MAX_JSON_BYTES).read_to_end(&mut bytes)?;
    let result = serde_json::from_str(&encoding_rs::UTF_8.decode(&bytes).0);
    result
        .map(Input::Bench)
        .map_err(|error| anyhow!("it is neither a recording nor the output of bench --format json ({error})"))
}

/// Reads both sides at the same time.
fn compare(sides: [Side; 2], paths: [&PathBuf; 2]) -> Result<Diff> {
    let [(mut before, before_steps), (mut after, after_steps)] =
        sides.map(|(recording, all)| (recording, steps_of(&all)));
    let progress = reading_progress(before_steps.len() + after_steps.len())?;
    let summarize = |recording: &mut Recording, steps: &[u32], path: &Path| {
        machine::summarize(recording, steps, BLOCKS, None, &progress).with_context(|| path.display().to_string())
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
    Ok(Diff::of_recordings(&old, &new))
}
