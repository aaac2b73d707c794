//! Reads a recording from a pipe on a thread of its own, so that its samples can be shown as they arrive.

use std::fs::File;
use std::io;
use std::sync::mpsc::{self, Receiver};
use std::thread;
use std::time::Duration;

use crate::record::{Frame, FrameStream, MAX_IN_MEMORY, OpenError, Recording, ScanLog};

/// A pipe that pauses for this long is taken to be fed by a recorder, and not from a file.
const PAUSE: Duration = Duration::from_millis(200);
/// Nor does a file take this many frames to come as slowly as a recorder can make them.
const SLOW_FRAMES: u32 = 20;
const MIN_INTERVAL: Duration = Duration::from_millis(5);

pub enum PipeEvent {
    Frame(Frame),
    Ended(ScanLog),
}

pub type Pipe = Receiver<Result<PipeEvent, OpenError>>;

/// What the pipe holds so far, which is at least one sample, and the pipe itself unless it has ended.
pub fn read_start(input: File) -> Result<(Recording, Option<Pipe>), OpenError> {
    let pipe = spawn_reader(input)?;
    let mut recording = Recording::default();
    let (mut bytes, mut slow_frames) = (0, 0);
    let mut next = pipe.recv().ok();
    while let Some(event) = next {
        match event? {
            PipeEvent::Frame(frame) => {
                bytes += frame.header.length_in_file();
                recording.push(frame);
            }
            PipeEvent::Ended(log) => {
                recording.add_losses(log);
                return Ok((recording.readable(0)?, None));
            }
        }
        if bytes >= MAX_IN_MEMORY || slow_frames >= SLOW_FRAMES {
            break;
        }
        next = pipe.recv_timeout(MIN_INTERVAL).ok().or_else(|| {
            slow_frames += 1;
            pipe.recv_timeout(PAUSE).ok()
        });
    }
    Ok((recording.readable(0)?, Some(pipe)))
}

fn spawn_reader(input: File) -> io::Result<Pipe> {
    let (events, pipe) = mpsc::sync_channel(4);
    let read = move || {
        let mut stream = match FrameStream::open(input) {
            Ok(stream) => stream,
            Err(error) => return drop(events.send(Err(error))),
        };
        if stream.try_for_each(|frame| events.send(Ok(PipeEvent::Frame(frame))).map_err(drop)).is_ok() {
            let _ = events.send(Ok(PipeEvent::Ended(stream.into_log())));
        }
    };
    thread::Builder::new().name("pipe".into()).spawn(read).map(|_| pipe)
}
