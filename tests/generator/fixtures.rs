//! Writes the modelled recordings in `fixtures/`: `cargo run --release --example fixtures`.

mod story;

use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use epyctop::internals::collect::sysroot_sample;
use epyctop::internals::feed::Recorder;
use epyctop::internals::record::{Output, RecordingOptions};
use epyctop::internals::sysfs::SysFs;

use self::story::Incident;

const MACHINES: [&str; 4] = ["2x9755", "2x9965", "2x7742-nps4", "9754"];

fn main() -> Result<()> {
    let fixtures = Path::new(env!("CARGO_MANIFEST_DIR")).join("fixtures");
    let of_memory = MACHINES.map(|machine| (machine, "", Incident::RemoteMemory));
    for (machine, name, incident) in of_memory.into_iter().chain([("2x9755", "-bandwidth", Incident::Bandwidth)]) {
        let sysroot = sysroot_sample(&SysFs::sysroot(&fixtures.join(format!("machines/{machine}.tar.zst")))?)?;
        let mut output = Output::create(&fixtures.join(format!("{machine}{name}-modelled.etop")), true)?;
        let mut recorder = Recorder::new(RecordingOptions::default(), false);
        for sample in story::tell(incident, &sysroot, 0..=story::SECONDS as u64) {
            output.write(&recorder.record(Arc::new(sample))?.frame)?;
        }
        output.finish()?;
    }
    Ok(())
}
