//! Opens a six-hour recording of 768 CPUs and jumps about in it: `cargo bench --bench seek`.
//! Each jump runs in a fresh process, and is timed from opening the file to a drawn frame of 200×60.

#[path = "../generator/story/mod.rs"]
mod story;

use std::io::{Write, stdout};
use std::path::Path;
use std::process::Command;
use std::sync::Arc;
use std::time::Instant;
use std::{env, fs};

use anyhow::{Context, Error, Result, ensure};
use epyctop::internals::collect::sysroot_sample;
use epyctop::internals::feed::{Player, Reel, Seek};
use epyctop::internals::record::{Notes, Output, Tape};
use epyctop::internals::sample::Sample;
use epyctop::internals::source::Source;
use epyctop::internals::tui::{App, Colours, Settings, Theme};
use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::widgets::Widget;

const HOURS: usize = 6;
const STEPS: u32 = 100;

/// The story's round numbers would compress far better than a real machine's.
fn roughen(sample: &mut Sample) {
    let second = sample.at_ns / 1_000_000_000;
    for cpu in &mut sample.cpus {
        let mut salt = u64::from(cpu.cpu.0) << 8;
        let mut jitter = |value: &mut u64, range| {
            salt += 1;
            *value += story::noise(second, salt, range);
        };
        if let Some(clock) = &mut cpu.clock {
            let counters = [&mut clock.stamp.at_ns, &mut clock.tsc, &mut clock.mperf, &mut clock.aperf];
            counters.into_iter().chain(&mut clock.instructions).for_each(|value| jitter(value, 1 << 19));
        }
        cpu.idle.iter_mut().flat_map(|idle| &mut idle.micros[1..]).for_each(|micros| jitter(micros, 1 << 9));
        if let Some(energy) = &mut cpu.core_energy {
            jitter(&mut energy.stamp.at_ns, 1 << 19);
            jitter(&mut energy.microjoules, 1 << 14);
        }
    }
}

fn record(path: &Path) -> Result<()> {
    let machine = Path::new(env!("CARGO_MANIFEST_DIR")).join("fixtures/machines/2x9965.tar.zst");
    let (mut output, mut reel) = (Output::create(path, true)?, Reel::new(Notes::default(), false));
    for mut sample in story::tell(&sysroot_sample(&Source::sysroot(&machine)?)).take(HOURS * 60 * story::SECONDS + 1) {
        roughen(&mut sample);
        output.write(&reel.take(Arc::new(sample))?.frame)?;
    }
    output.finish()?;
    Ok(writeln!(stdout(), "{} samples of 768 CPUs, {} MB", output.samples, output.bytes / 1_000_000)?)
}

fn jump(path: &str, at: &str) -> Result<()> {
    let (start, area) = (Instant::now(), Rect::new(0, 0, 200, 60));
    let mut player = Player::replay(Tape::open(fs::File::open(path)?)?, false).context("no sample")?;
    player.seek(Seek::To(at.parse().map_err(Error::msg)?), start).map_err(Error::msg)?;
    let theme = Theme { colours: Colours::Many, ascii: false };
    let settings = Settings { theme, zone: player.zone().clone(), read_only: None, process: None };
    let mut app = App::new(settings, player.moment(), area.as_size());
    app.render(area, &mut Buffer::empty(area));
    let opened = start.elapsed();

    for _ in 0..STEPS {
        player.seek(Seek::Step(-1), start).map_err(Error::msg)?;
        app.show(player.moment());
        app.render(area, &mut Buffer::empty(area));
    }
    let step = (start.elapsed() - opened) / STEPS;
    let peak_mb = procfs::process::Process::myself()?.status()?.vmhwm.context("no VmHWM")? * 1024 / 1_000_000;
    Ok(writeln!(
        stdout(),
        "--at {at:6} open and jump {opened:7.1?}   one step back {step:6.1?}   peak memory {peak_mb} MB"
    )?)
}

fn main() -> Result<()> {
    if let [_, command, path, at] = &env::args().collect::<Vec<_>>()[..]
        && command == "jump"
    {
        return jump(path, at);
    }
    let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR"))?;
    let path = folder.path().join("six-hours.etop");
    record(&path)?;
    for at in ["5m", "1h7s", "3h19s", "5h41m", "end"] {
        ensure!(
            Command::new(env::current_exe()?).arg("jump").arg(&path).arg(at).status()?.success(),
            "the jump failed"
        );
    }
    Ok(())
}
