//! The frames of a pipe, each as soon as it is whole.

use std::fs::File;
use std::io::Read;

use super::frame::{Frame, HEADER_LENGTH, Header};
use super::scan::{self, ScanLog};
use super::{FrameError, MAGIC, OpenError};
use crate::sysfs::decompress::decompress;

pub struct FrameStream {
    input: Box<dyn Read>,
    buffer: Vec<u8>,
    /// How much of the buffer is used up.
    start: usize,
    log: ScanLog,
}

impl FrameStream {
    /// Waits for the first bytes of the recording.
    pub fn open(pipe: File) -> Result<Self, OpenError> {
        let mut stream = Self { input: decompress(pipe)?, buffer: Vec::new(), start: 0, log: ScanLog::default() };
        while !stream.buffer.ends_with(MAGIC)
            && stream.buffer.len() < scan::MAX_PREAMBLE
            && stream.peek(stream.buffer.len() + 1).is_some()
        {}
        stream.peek(stream.buffer.len() + 2);
        stream.start = scan::first_frame(&stream.buffer)? as usize;
        Ok(stream)
    }

    /// What was lost, once the stream has ended.
    pub fn into_log(mut self) -> ScanLog {
        self.log.finish();
        self.log
    }

    /// The next bytes, or None if the stream ends before them. A read error ends it too.
    fn peek(&mut self, length: usize) -> Option<&[u8]> {
        if let Some(missing @ 1..) = (self.start + length).checked_sub(self.buffer.len()) {
            self.buffer.drain(..std::mem::take(&mut self.start));
            let _ = self.input.by_ref().take(missing as u64).read_to_end(&mut self.buffer);
        }
        self.buffer.get(self.start..self.start + length)
    }
}

impl Iterator for FrameStream {
    type Item = Frame;

    fn next(&mut self) -> Option<Frame> {
        // What follows the header of a bad frame is counted with that frame.
        let (mut skipped, mut is_in_bad_frame) = (0, false);
        while skipped < scan::MAX_SEARCH {
            let Some(bytes) = self.peek(HEADER_LENGTH) else {
                if self.start < self.buffer.len() && skipped == 0 && !is_in_bad_frame {
                    self.log.note_cut_header();
                }
                self.start = self.buffer.len();
                return None;
            };
            let Some(header) = Header::parse(bytes) else {
                (self.start, skipped) = (self.start + 1, skipped + 1);
                self.log.unreadable += u64::from(!is_in_bad_frame);
                continue;
            };
            if self.log.runs_back(&header) {
                self.log.note_stop("another recording follows, and is left out".into());
                return None;
            }
            self.start += HEADER_LENGTH;
            let stored = header.check_limits().and_then(|()| {
                let stored = self.peek(header.stored_length as usize).ok_or(FrameError::Truncated)?;
                header.verify(stored).map(|()| std::sync::Arc::<[u8]>::from(stored))
            });
            (skipped, is_in_bad_frame) = (0, stored.is_err());
            self.start += stored.as_ref().map_or(0, |stored| stored.len());
            if let Some(header) = self.log.accept(header, stored.as_ref().err().copied())
                && let Ok(stored) = stored
            {
                return Some(Frame { header, stored });
            }
        }
        None
    }
}
