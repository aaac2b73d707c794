//! Keeps a modelled month of 768 CPUs as a history, and then reads it: `cargo bench --bench month`.
//!
//! After `--`, `write FOLDER DAYS` and `read FOLDER` do one half each. `thin FOLDER` thins a real history, and prints the seconds
//! of CPU time that this took for each sample.

mod modelled;

use std::io::{Write, stdout};
use std::path::Path;
use std::process::Command;
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{env, fs, iter};

use anyhow::{Context, Error, Result, ensure};
use epyctop::internals::collect::sysroot_sample;
use epyctop::internals::feed::{Player, Seek};
use epyctop::internals::history::{HistoryWriter, LimitRequest, LiveDisk};
use epyctop::internals::record::Recording;
use epyctop::internals::sample::Sample;
use epyctop::internals::sysfs::SysFs;
use jiff::Timestamp;

use self::modelled::story::{self, Incident};

const DAY: u64 = 86_400;
const LIMITS: LimitRequest = LimitRequest { keep: Duration::from_hours(30 * 24), max_bytes: None, may_lower: false };

fn folder_megabytes(folder: &Path) -> Result<f64> {
    Ok(fs::read_dir(folder)?.map(|entry| Ok(entry?.metadata()?.len())).sum::<Result<u64>>()? as f64 / 1e6)
}

/// It ends now, and has a backup at 03:10 UTC for 40 minutes. To save time, most of the days that would be thinned have one
/// sample a minute from the start: all but the first two hours, and the minutes around that incident.
fn write(folder: &Path, days: u64) -> Result<()> {
    let (end, now) = (days * DAY, Timestamp::now().as_second().unsigned_abs());
    let from = end - (now - 11_400) % DAY - if days > 7 { 0 } else { 2 * DAY };
    let until = from + 2400;
    let step_at = move |second: u64| {
        let is_near = |event: u64| event.abs_diff(second) < 120;
        if second < 7200 || second >= end - DAY || is_near(from) || is_near(until) { 5 } else { 60 }
    };
    let seconds = iter::successors(Some(0), move |&second| Some(second + step_at(second))).take_while(|&it| it <= end);
    let sysroot = sysroot_sample(&SysFs::sysroot(modelled::MACHINE.as_ref())?)?;
    let mut writer = HistoryWriter::open(folder, LIMITS, Duration::from_mins(1), Box::new(LiveDisk))?;
    let mut next_report = 0;
    for sample in story::tell(Incident::Backup { from, until }, &sysroot, seconds) {
        let second = sample.at_ns / 1_000_000_000;
        let time = Some(Timestamp::from_second((now - end + second) as i64)?);
        let sample = modelled::roughened(Sample { time, ..sample }, step_at(second).min(step_at(second + 60)));
        let news = writer.add(Arc::new(sample), Vec::new());
        ensure!(news.is_none(), "{news:?}");
        if second >= next_report + 5 * DAY {
            next_report += 5 * DAY;
            let (size, memory) = (folder_megabytes(folder)?, modelled::peak_megabytes()?);
            writeln!(stdout(), "day {:2}: {size:4.0} MB on disk, peak memory {memory:.1} MB", second / DAY)?;
        }
    }
    Ok(writer.finish()?)
}

/// Adds a day of recorded time in two samples, and then a sample for each file to be thinned.
fn thin(folder: &Path) -> Result<()> {
    let mut history = Recording::open_folder(folder)?;
    let samples = history.headers().len();
    let (_, last) = history.read_near(u32::MAX).context("no sample")?;
    let mut writer = HistoryWriter::open(folder, LIMITS, Duration::from_hours(48), Box::new(LiveDisk))?;
    let mut empty = Sample::blank(Arc::clone(&last.host), Arc::clone(&last.topology));
    empty.at_ns = last.at_ns + 1_000_000_000;
    writer.add(Arc::new(empty.clone()), Vec::new());
    let cpu_seconds = || Ok::<_, Error>(procfs::process::Process::myself()?.schedstat()?.sum_exec_runtime as f64 / 1e9);
    let before = cpu_seconds()?;
    for second in 2..=samples as u64 / 720 + 3 {
        empty.at_ns = last.at_ns + (DAY + second) * 1_000_000_000;
        writer.add(Arc::new(empty.clone()), Vec::new());
    }
    // The kernel adds up the run time at a switch.
    std::thread::sleep(Duration::from_millis(1));
    let spent = cpu_seconds()? - before;
    ensure!(Recording::open_folder(folder)?.headers().len() < samples, "nothing was thinned");
    Ok(writeln!(stdout(), "{}", spent / samples as f64)?)
}

/// From opening the folder to a drawn frame of 200×60.
fn jump(folder: &Path, at: &str) -> Result<()> {
    let start = Instant::now();
    let mut player = Player::replay(Recording::open_folder(folder)?, false).context("no sample")?;
    player.seek(Seek::To(at.parse().map_err(Error::msg)?), start)?;
    modelled::draw(&modelled::open_screen(&mut player));
    Ok(writeln!(stdout(), "--at {at:10} {:6.1?}, peak memory {:.0} MB", start.elapsed(), modelled::peak_megabytes()?)?)
}

fn read(folder: &Path) -> Result<()> {
    let history = Recording::open_folder(folder)?;
    let days = history.headers().last().map_or(0, |last| last.monotonic_ms)
        - history.headers().next().map_or(0, |it| it.monotonic_ms);
    writeln!(stdout(), "{} samples cover {:.2} days", history.headers().len(), days as f64 / 1e3 / DAY as f64)?;
    for at in ["+1h", "-20d 7m", "-3d 19m", "-11h 35s", "end"] {
        ensure!(
            Command::new(env::current_exe()?).arg("jump").arg(folder).arg(at).status()?.success(),
            "the jump failed"
        );
    }
    let epyctop = env::var("EPYCTOP").unwrap_or(env!("CARGO_BIN_EXE_epyctop").into());
    for command in ["check --since 24h", "check --since 30d", "--snapshot --since 24h", "--snapshot --at 03:20"] {
        let mut timed = Command::new("time");
        timed.args(["--quiet", "--format", &format!("{command}: %e s, %M KiB"), &epyctop]).args(command.split(' '));
        let output = timed.env("EPYCTOP_HISTORY_DIR", folder).output().context("GNU time is needed")?;
        ensure!(output.status.code() < Some(2), "{}", String::from_utf8_lossy(&output.stderr));
        stdout().write_all(&output.stderr)?;
    }
    Ok(())
}

fn main() -> Result<()> {
    let arguments = Vec::from_iter(env::args().skip(1).filter(|argument| argument != "--bench"));
    match Vec::from_iter(arguments.iter().map(String::as_str))[..] {
        ["write", folder, days] => write(folder.as_ref(), days.parse()?),
        ["read", folder] => read(folder.as_ref()),
        ["thin", folder] => thin(folder.as_ref()),
        ["jump", folder, at] => jump(folder.as_ref(), at),
        _ => {
            let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR"))?;
            write(folder.path(), 30).and_then(|()| read(folder.path()))
        }
    }
}
