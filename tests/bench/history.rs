//! Feeds the live view modelled samples, and prints for each ten minutes the time that a sample took and the peak
//! memory so far: `cargo bench --bench history [-- SYSROOT MINUTES]`.

mod modelled;

use std::env;
use std::io::{Write, stdout};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use epyctop::internals::feed::{Player, Recorder};
use epyctop::internals::record::RecordingOptions;

const SAMPLES_PER_LINE: u32 = 600;

fn main() -> Result<()> {
    let arguments: Vec<String> = env::args().skip(1).filter(|argument| argument != "--bench").collect();
    let machine = arguments.first().map_or(modelled::MACHINE, String::as_str);
    let mut samples = modelled::samples(machine.as_ref(), arguments.get(1).map_or(Ok(40), |minutes| minutes.parse())?)?;
    let (mut player, mut recorder) = (
        Player::live(Arc::new(samples.next().context("no sample")?)),
        Recorder::new(RecordingOptions::default(), false),
    );
    let (mut app, mut spent) = (modelled::open_screen(&mut player), Duration::ZERO);
    for (second, sample) in (1u32..).zip(samples) {
        let start = Instant::now();
        player.receive(recorder.record(Arc::new(sample))?);
        app.show(player.display_data());
        modelled::draw(&app);
        spent += start.elapsed();
        if second.is_multiple_of(SAMPLES_PER_LINE) {
            let milliseconds = std::mem::take(&mut spent).as_secs_f64() * 1e3 / f64::from(SAMPLES_PER_LINE);
            writeln!(stdout(), "{} minutes {milliseconds:.2} ms {:.1} MB", second / 60, modelled::peak_megabytes()?)?;
        }
    }
    Ok(())
}
