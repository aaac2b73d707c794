//! Recordings. Checksums and compression would stop nearly every mutation at the door, so an input that does not
//! start like a file is an *open* recording: headers and payloads in the plain, which are sealed here. The layout is
//! that of `docs/dev/recording-format.md`, and shares no code with the product.

use std::fs::File;
use std::io::{Seek, Write};
use std::sync::Arc;
use std::time::Instant;

use epyctop::internals::feed::{self, Player, Recorder};
use epyctop::internals::ids::{Pid, ProcessId};
use epyctop::internals::record::{FrameStream, Recording, RecordingOptions};
use epyctop::internals::sample::{Process, Sample};
use zstd::zstd_safe::DCtx;

use super::{archive, outputs};

const START: &[u8] = b"\x89EPYCTOP\r\n\x1a\n\x02\x00";
const MARKER: &[u8] = b"\xe9frm";
/// Kind, load, the two sequence numbers and the two times.
const FIELDS: usize = 26;
const HEADER: usize = 46;
/// Parts the frames of an open recording, so that a mutation may change their lengths.
const SEPARATOR: u8 = 0xfe;

const EMULATED: &[u8] = include_bytes!("../../../fixtures/format-1-emulated.etop");
const MODELLED: &[u8] = include_bytes!("../../../fixtures/9754-modelled.etop");

pub fn seeds() -> Vec<Vec<u8>> {
    let short = first_frames(EMULATED, 4);
    vec![opened(&short), opened(&with_guests_and_interrupts()), gzipped(&short), short]
}

pub fn run(input: &[u8]) -> bool {
    let is_file = input.starts_with(&START[..1]) || input.starts_with(b"\x1f");
    let bytes = if is_file { input.to_vec() } else { sealed(input) };
    let piped = FrameStream::open(file_of(&bytes)).into_iter().flatten();
    assert!(piped.map(|frame| frame.header).is_sorted_by_key(|header| (header.sequence, header.monotonic_ms)));
    let Some(mut player) = recording(&bytes).and_then(|recording| {
        assert!(recording.headers().is_sorted_by_key(|header| (header.sequence, header.monotonic_ms)));
        Player::replay(recording, input.len().is_multiple_of(5))
    }) else {
        return false;
    };
    for when in ["14:02:11", "end"] {
        let _ = player.seek(feed::Seek::To(when.parse().unwrap()), Instant::now());
    }
    outputs::exercise(player, input.len());
    true
}

fn file_of(bytes: &[u8]) -> File {
    let mut file = tempfile::tempfile().unwrap();
    file.write_all(bytes).and_then(|()| file.rewind()).unwrap();
    file
}

fn recording(bytes: &[u8]) -> Option<Recording> {
    Recording::open(file_of(bytes)).ok()
}

/// The story's processes and interrupts on the small machine, as a key frame of 256 CPUs is too long to mutate.
fn with_guests_and_interrupts() -> Vec<u8> {
    let (mut story, small) = (recording(MODELLED).unwrap(), archive::small_machine());
    let (mut file, mut recorder) = (START.to_vec(), Recorder::new(RecordingOptions::default(), false));
    for sequence in [17, 20] {
        let mut sample =
            Sample { topology: Arc::clone(&small.topology), ..Sample::clone(&story.read(sequence).unwrap()) };
        sample.cpus.truncate(4);
        sample.processes.retain(|process| matches!(&**process.known_as(), "mysqld" | "build" | "web-1"));
        for detail in sample.processes.iter_mut().filter_map(|process| Arc::make_mut(process).detail.as_mut()) {
            Arc::make_mut(detail).threads.truncate(4);
        }
        // It changes only in its numbers, so it is stored in a section of its own.
        let id = ProcessId { pid: Pid(4_000_000), started: 1 };
        sample.processes.push(Arc::new(Process { id, cpu_ms: sequence.into(), ..Process::default() }));
        sample.system.interrupts.iter_mut().for_each(|interrupts| Arc::make_mut(&mut interrupts.lines).truncate(6));
        recorder.record(Arc::new(sample)).unwrap().frame.write_to(&mut file).unwrap();
    }
    file
}

fn gzipped(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).and_then(|()| encoder.finish()).unwrap()
}

fn frames(file: &[u8]) -> impl Iterator<Item = &[u8]> {
    let mut rest = &file[START.len()..];
    std::iter::from_fn(move || {
        let stored = u32::from_le_bytes(*rest.get(MARKER.len() + FIELDS..)?.first_chunk()?);
        rest.split_off(..HEADER + stored as usize)
    })
}

fn first_frames(file: &[u8], count: usize) -> Vec<u8> {
    [START].into_iter().chain(frames(file).take(count)).flatten().copied().collect()
}

fn opened(file: &[u8]) -> Vec<u8> {
    let (mut open, mut key) = (Vec::new(), Vec::new());
    for frame in frames(file) {
        let (fields, mut payload) = (&frame[MARKER.len()..][..FIELDS], Vec::with_capacity(1 << 17));
        let (is_key, mut context) = (fields[2..6] == fields[6..10], DCtx::create());
        context.ref_prefix(&key).and_then(|_| context.decompress(&mut payload, &frame[HEADER..])).unwrap();
        drop(context);
        open.extend([fields, &payload, &[SEPARATOR; 4]].concat());
        key = if is_key { payload } else { key };
    }
    open
}

pub fn sealed(mut open: &[u8]) -> Vec<u8> {
    let mut file = START.to_vec();
    while let Some(fields) = open.split_off(..FIELDS) {
        let length = open.array_windows().position(|&window| window == [SEPARATOR; 4]).unwrap_or(open.len());
        let stored = zstd::bulk::compress(&open[..length], -5).unwrap();
        let numbers = [stored.len() as u32, length as u32, crc32fast::hash(&stored)].map(u32::to_le_bytes);
        let header = [MARKER, fields, numbers.as_flattened()].concat();
        file.extend([&header[..], &crc32fast::hash(&header).to_le_bytes(), &stored].concat());
        open = open.get(length + 4..).unwrap_or_default();
    }
    file
}
