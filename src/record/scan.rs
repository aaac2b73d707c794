//! Finds the frames of a file by following the headers, and searches for the next header after damage.

use std::fs::File;
use std::io::{self, Read, Seek};
use std::os::unix::fs::FileExt;

use super::frame::{self, HEADER_LENGTH, Header, MARKER};
use super::{FrameError, MAGIC, Marks, OpenError, VERSION};
use crate::sysfs::decompress::{decompress, is_compressed};

/// A login banner may come before a recording that was piped through ssh.
pub const MAX_PREAMBLE: usize = 16 << 10;
pub const MAX_IN_MEMORY: u64 = 512 << 20;
/// A file up to this size is checked in full when it is opened. In a larger one, damage shows when it is reached.
const CHECKED_AT_ONCE: u64 = 64 << 20;
/// 48 days at one sample a second. The index of that many takes about 300 MB.
pub const MAX_FRAMES: usize = 4 << 20;
/// Four of the longest frames. After this much contiguous damage, the rest of a file is ignored.
pub const MAX_SEARCH: u64 = 256 << 20;
const SEARCH_STEP: usize = 16 << 10;

/// The bytes of a recording, with random access.
pub enum RecordingBytes {
    File(File, u64),
    Memory(Vec<u8>),
}

impl RecordingBytes {
    /// A pipe or a compressed file cannot seek, so it is read into memory.
    pub fn open(mut file: File) -> Result<Self, OpenError> {
        let metadata = file.metadata()?;
        if metadata.is_file() {
            let mut head = Vec::new();
            (&file).take(16).read_to_end(&mut head)?;
            file.rewind()?;
            if !is_compressed(&head) {
                return Ok(Self::File(file, metadata.len()));
            }
        }
        let (mut stream, mut bytes) = (decompress(file)?, Vec::new());
        // What came before an error is a recording that was cut, and the scan will say so.
        let _ = stream.by_ref().take(MAX_PREAMBLE as u64).read_to_end(&mut bytes);
        first_frame(&bytes)?;
        let _ = stream.take(MAX_IN_MEMORY - MAX_PREAMBLE as u64).read_to_end(&mut bytes);
        match bytes.len() as u64 {
            MAX_IN_MEMORY => Err(OpenError::TooLargeForMemory(MAX_IN_MEMORY >> 20)),
            _ => Ok(Self::Memory(bytes)),
        }
    }

    pub fn length(&self) -> u64 {
        match self {
            Self::File(_, length) => *length,
            Self::Memory(bytes) => bytes.len() as u64,
        }
    }

    /// Fewer than `length` bytes only at the end.
    pub fn read(&self, offset: u64, length: usize) -> io::Result<Vec<u8>> {
        let start = offset.min(self.length());
        let length = (self.length() - start).min(length as u64) as usize;
        match self {
            Self::Memory(bytes) => Ok(bytes[start as usize..][..length].to_vec()),
            Self::File(file, _) => {
                let mut bytes = vec![0; length];
                file.read_exact_at(&mut bytes, start).map(|()| bytes)
            }
        }
    }

    /// The offset of the next valid header, or of the end.
    fn search(&self, mut offset: u64) -> io::Result<u64> {
        let end = self.length().min(offset + MAX_SEARCH);
        while offset < end {
            let chunk = self.read(offset, SEARCH_STEP + HEADER_LENGTH)?;
            let is_header = |&at: &usize| chunk[at] == MARKER[0] && Header::parse(&chunk[at..]).is_some();
            if let Some(at) = (0..chunk.len().min(SEARCH_STEP)).find(is_header) {
                return Ok(offset + at as u64);
            }
            offset += SEARCH_STEP as u64;
        }
        Ok(self.length())
    }
}

/// Checks the magic number and the version in the first bytes of a file, and returns the offset after them.
pub fn first_frame(head: &[u8]) -> Result<u64, OpenError> {
    let find = |needle: &[u8]| head.windows(needle.len()).position(|window| window == needle);
    let cut = || OpenError::NoReadableSample("it ends within its first bytes".into());
    let Some(start) = find(MAGIC) else {
        return Err(match head {
            [] => OpenError::Empty,
            _ if MAGIC.starts_with(head) => cut(),
            _ if find(b"EPYCTOP\r").or(find(b"EPYCTOP\n")).is_some() => OpenError::ConvertedAsText,
            _ => OpenError::NotARecording,
        });
    };
    let end = start + MAGIC.len();
    // Within a tar archive, the padding and the other members would all pass for damage.
    if find(b"ustar").is_some_and(|at| at < start) {
        return Err(OpenError::Archived);
    }
    match u16::from_le_bytes(*head[end..].first_chunk().ok_or_else(cut)?) {
        0 => Err(OpenError::NotARecording),
        known if known <= VERSION => Ok(end as u64 + 2),
        newer => Err(OpenError::Newer(newer)),
    }
}

/// What a pass over the frames of a file or a pipe has found, other than the samples.
#[derive(Default)]
pub struct ScanLog {
    /// The samples that are known to be lost.
    pub(super) lost: Vec<(u32, FrameError)>,
    /// Losses that cannot be counted in samples.
    pub(super) remarks: Vec<String>,
    pub(super) unreadable: u64,
    has_stopped_early: bool,
    is_closed: bool,
    last_sample: Option<Header>,
    last_marks: Option<Header>,
}

impl ScanLog {
    pub(super) fn runs_back(&self, next: &Header) -> bool {
        next.kind == frame::SAMPLE && self.last_sample.is_some_and(|last| !next.can_follow(&last))
    }

    /// Notes a frame. Returns the header of a whole sample, with its marks.
    pub(super) fn accept(&mut self, mut header: Header, damage: Option<FrameError>) -> Option<Header> {
        self.is_closed = header.kind == frame::END;
        match (header.kind, damage) {
            (frame::MARKS, _) => self.last_marks = Some(header),
            (frame::SAMPLE, Some(damage)) => self.lost.push((header.sequence, damage)),
            (frame::SAMPLE, None) => {
                if let Some(marks) = self.last_marks.take_if(|marks| marks.sequence == header.sequence) {
                    header.marks = Marks::from_bits_retain(marks.key);
                }
                self.last_sample = Some(header);
                return Some(header);
            }
            _ => {}
        }
        None
    }

    pub(super) fn note_cut_header(&mut self) {
        self.remarks.push("the last frame is cut short".into());
    }

    pub(super) fn note_stop(&mut self, remark: String) {
        self.has_stopped_early = true;
        self.remarks.push(remark);
    }

    pub(super) fn finish(&mut self) {
        if self.unreadable > 0 {
            self.remarks.push(format!("{} bytes are damaged or belong to no frame", self.unreadable));
        }
        let ends_in_a_frame = self.lost.last().is_some_and(|&(_, damage)| damage == FrameError::Truncated);
        if !self.is_closed && !ends_in_a_frame && self.remarks.is_empty() {
            self.remarks.push("it is cut short after a whole frame, or still being written".into());
        }
    }

    /// Whether more is wrong than an end that is cut short.
    pub(super) fn has_damage(&self) -> bool {
        let has_bad_frame = self.lost.iter().any(|&(_, damage)| damage != FrameError::Truncated);
        has_bad_frame || self.unreadable > 0 || self.has_stopped_early
    }
}

#[derive(Default)]
pub struct FrameIndex {
    /// Each frame's header and the offset of its payload, by rising sequence number and time.
    pub frames: Vec<(Header, u64)>,
    pub log: ScanLog,
}

pub fn scan(store: &RecordingBytes) -> Result<FrameIndex, OpenError> {
    let mut offset = first_frame(&store.read(0, MAX_PREAMBLE)?)?;
    let mut index = FrameIndex::default();
    while offset < store.length() {
        let bytes = store.read(offset, HEADER_LENGTH)?;
        let payload_offset = offset + HEADER_LENGTH as u64;
        let Some(header) = Header::parse(&bytes) else {
            let next = store.search(offset + 1)?;
            match bytes.len() {
                HEADER_LENGTH => index.log.unreadable += next - offset,
                _ => index.log.note_cut_header(),
            }
            offset = next;
            continue;
        };
        if let Some(reason) = index.reason_to_stop(&header) {
            index.log.note_stop(format!("{reason}, so the last {} bytes are left out", store.length() - offset));
            break;
        }
        let damage = check(store, &header, payload_offset).err();
        // Bytes may be missing from a bad frame, so its length does not say where the next one starts.
        offset = match damage {
            None => payload_offset + u64::from(header.stored_length),
            Some(_) => store.search(payload_offset)?,
        };
        index.frames.extend(index.log.accept(header, damage).map(|header| (header, payload_offset)));
    }
    index.log.finish();
    Ok(index)
}

impl FrameIndex {
    fn reason_to_stop(&self, next: &Header) -> Option<String> {
        if self.frames.len() + self.log.lost.len() >= MAX_FRAMES {
            return Some(format!("at most {MAX_FRAMES} samples are read"));
        }
        self.log.runs_back(next).then(|| "another recording follows".into())
    }
}

fn check(store: &RecordingBytes, header: &Header, payload_offset: u64) -> Result<(), FrameError> {
    header.check_limits()?;
    match store.length() {
        length if payload_offset + u64::from(header.stored_length) > length => Err(FrameError::Truncated),
        ..=CHECKED_AT_ONCE => {
            header.verify(&store.read(payload_offset, header.stored_length as usize).map_err(|_| FrameError::Damaged)?)
        }
        _ => Ok(()),
    }
}
