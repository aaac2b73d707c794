//! Opens a six-hour recording of 768 CPUs and jumps about in it: `cargo bench --bench seek`.
//! Each jump runs in a fresh process, and is timed from opening the file to a drawn frame of 200×60.

mod modelled;

use std::io::{Write, stdout};
use std::process::Command;
use std::time::Instant;
use std::{env, fs};

use anyhow::{Context, Error, Result, ensure};
use epyctop::internals::feed::{Player, Seek};
use epyctop::internals::record::Recording;

const STEPS: u32 = 100;

fn jump(path: &str, at: &str) -> Result<()> {
    let start = Instant::now();
    let mut player = Player::replay(Recording::open(fs::File::open(path)?)?, false).context("no sample")?;
    player.seek(Seek::To(at.parse().map_err(Error::msg)?), start).map_err(Error::msg)?;
    let mut app = modelled::open_screen(&mut player);
    modelled::draw(&app);
    let opened = start.elapsed();

    for _ in 0..STEPS {
        player.seek(Seek::Step(-1), start).map_err(Error::msg)?;
        app.show(player.display_data());
        modelled::draw(&app);
    }
    let step = (start.elapsed() - opened) / STEPS;
    let peak_mb = modelled::peak_megabytes()?;
    Ok(writeln!(
        stdout(),
        "--at {at:6} open and jump {opened:7.1?}   one step back {step:6.1?}   peak memory {peak_mb:.0} MB"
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
    modelled::record_six_hours(&path)?;
    for at in ["5m", "1h7s", "3h19s", "5h41m", "end"] {
        ensure!(
            Command::new(env::current_exe()?).arg("jump").arg(&path).arg(at).status()?.success(),
            "the jump failed"
        );
    }
    Ok(())
}
