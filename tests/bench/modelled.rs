//! What the benchmarks share: the story with a real machine's noise, and a screen of 200×60.
#![allow(dead_code, reason = "each benchmark uses a part of it")]

#[path = "../generator/story/mod.rs"]
pub mod story;

use std::io::{Write, stdout};
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result};
use epyctop::internals::collect::sysroot_sample;
use epyctop::internals::feed::{Player, Recorder};
use epyctop::internals::record::{Output, RecordingOptions};
use epyctop::internals::sample::Sample;
use epyctop::internals::sysfs::SysFs;
use epyctop::internals::tui::{App, ColourDepth, Settings, Theme};
use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::widgets::Widget;

pub const MACHINE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/fixtures/machines/2x9965.tar.zst");
const AREA: Rect = Rect::new(0, 0, 200, 60);

/// A sample for each second of so many minutes.
pub fn samples(machine: &Path, minutes: usize) -> Result<impl Iterator<Item = Sample> + use<>> {
    let (sysroot, seconds) = (sysroot_sample(&SysFs::sysroot(machine)?)?, 0..=(minutes * story::SECONDS) as u64);
    Ok(story::tell(story::Incident::default(), &sysroot, seconds).map(|sample| roughened(sample, 1)))
}

pub fn record_six_hours(path: &Path) -> Result<()> {
    let (mut output, mut recorder) = (Output::create(path, true)?, Recorder::new(RecordingOptions::default(), false));
    for sample in samples(MACHINE.as_ref(), 6 * 60)? {
        output.write(&recorder.record(Arc::new(sample))?.frame)?;
    }
    output.finish()?;
    Ok(writeln!(stdout(), "{} samples of 768 CPUs, {} MB", output.samples, output.bytes / 1_000_000)?)
}

/// The story's round numbers would compress far better than a real machine's, whose noise grows with the `step`.
pub fn roughened(mut sample: Sample, step: u64) -> Sample {
    let second = sample.at_ns / 1_000_000_000;
    for cpu in &mut sample.cpus {
        let mut salt = u64::from(cpu.cpu.0) << 8;
        let mut jitter = |value: &mut u64, range| {
            salt += 1;
            *value += story::noise(second, salt, range);
        };
        if let Some(clock) = &mut cpu.clock {
            [&mut clock.stamp.at_ns, &mut clock.tsc].into_iter().for_each(|value| jitter(value, 1 << 19));
            let counters = [&mut clock.mperf, &mut clock.aperf];
            counters.into_iter().chain(&mut clock.instructions).for_each(|value| jitter(value, step << 19));
        }
        cpu.idle.iter_mut().flat_map(|idle| &mut idle.micros[1..]).for_each(|micros| jitter(micros, step << 9));
        if let Some(energy) = &mut cpu.core_energy {
            jitter(&mut energy.stamp.at_ns, 1 << 19);
            jitter(&mut energy.microjoules, step << 14);
        }
    }
    sample
}

pub fn open_screen(player: &mut Player) -> App {
    let theme = Theme { colours: ColourDepth::Ansi256, ascii: false };
    let settings = Settings { theme, zone: player.zone().clone(), read_only: None, process: None };
    App::new(settings, player.display_data(), AREA.as_size())
}

pub fn draw(app: &App) {
    app.render(AREA, &mut Buffer::empty(AREA));
}

pub fn peak_megabytes() -> Result<f64> {
    Ok(procfs::process::Process::myself()?.status()?.vmhwm.context("no VmHWM")? as f64 * 1024.0 / 1e6)
}
