//! Writes the modelled recordings in `fixtures/`: `cargo run --release --example fixtures`.

mod story;

use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use epyctop::internals::collect::sysroot_sample;
use epyctop::internals::feed::Recorder;
use epyctop::internals::record::{Output, RecordingOptions};
use epyctop::internals::sysfs::SysFs;

const MACHINES: [&str; 4] = ["2x9755", "2x9965", "2x7742-nps4", "9754"];

fn main() -> Result<()> {
    let fixtures = Path::new(env!("CARGO_MANIFEST_DIR")).join("fixtures");
    for machine in MACHINES {
        let sysroot = sysroot_sample(&SysFs::sysroot(&fixtures.join(format!("machines/{machine}.tar.zst")))?)?;
        let mut output = Output::create(&fixtures.join(format!("{machine}-modelled.etop")), true)?;
        let mut recorder = Recorder::new(RecordingOptions::default(), false);
        for sample in story::tell(&sysroot).take(story::SECONDS + 1) {
            output.write(&recorder.record(Arc::new(sample))?.frame)?;
        }
        output.finish()?;
    }
    Ok(())
}
