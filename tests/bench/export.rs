//! Exports and compares a six-hour recording of 768 CPUs with the real binary: `cargo bench --bench export`.
//! It needs GNU time.

mod modelled;

use std::io::{Write, stdout};
use std::process::{Command, Stdio};

use anyhow::{Result, ensure};

fn main() -> Result<()> {
    let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR"))?;
    modelled::record_six_hours(&folder.path().join("long.etop"))?;
    for arguments in [
        "export long.etop --per ccd",
        "diff long.etop long.etop",
        "export long.etop --format svg",
        "--replay long.etop -n all",
    ] {
        let mut command = Command::new("time");
        command.args(["-f", "%e %M", env!("CARGO_BIN_EXE_epyctop")]).args(arguments.split(' ')).current_dir(&folder);
        let output = command.stdout(Stdio::null()).output()?;
        let measured = String::from_utf8(output.stderr)?;
        ensure!(output.status.success(), "{arguments}: {measured}");
        let (seconds, kib) = measured.trim().split_once(' ').unwrap_or_default();
        writeln!(stdout(), "{arguments:32}{seconds:>6} s  {:3.0} MB", kib.parse::<f64>()? * 1024.0 / 1e6)?;
    }
    Ok(())
}
