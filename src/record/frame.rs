//! A frame's fixed header, which is all that an index needs, and its compressed payload.

use std::io::{self, Write};
use std::sync::Arc;

use zstd::zstd_safe::{self, CCtx, DCtx};

use super::{FrameError, Marks};

pub const MARKER: [u8; 4] = *b"\xe9frm";
pub const HEADER_LENGTH: usize = 46;
/// The kind of frame that holds a sample. Readers skip the kinds that they do not know.
pub const SAMPLE: u8 = 1;
/// The kind of the empty frame that closes a file. Without it, a cut between two frames could not be seen.
pub const END: u8 = 2;
/// The kind of frame that lists the headers of a file.
pub const INDEX: u8 = 3;
/// The kind of the empty frame that has the marks of the sample after it, in the place of the key frame's number.
pub const MARKS: u8 = 4;

/// A key frame of 768 CPUs and 10,000 processes has about 1.5 MiB.
const MAX_PAYLOAD: u32 = 64 << 20;
/// Real frames compress by 2 to 30. Small ones are exempt, as they cannot take much memory.
const MAX_RATIO: u32 = 1000;
const SMALL_PAYLOAD: u32 = 1 << 20;
const UNKNOWN_LOAD: u8 = u8::MAX;

/// A frame may refer to this much of the end of its key frame, where the processes' names and masks are.
const DICTIONARY_BYTES: usize = 128 << 10;

fn prefix(key: &[u8]) -> &[u8] {
    &key[key.len().saturating_sub(DICTIONARY_BYTES)..]
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Header {
    pub kind: u8,
    /// The machine's Busy% in the interval that ends here, for the timeline.
    pub busy_pct: Option<u8>,
    /// Counts the samples, so that a gap shows how many were lost.
    pub sequence: u32,
    /// The sequence number of its key frame, which for a key frame is its own.
    pub key: u32,
    pub unix_ms: i64,
    pub monotonic_ms: u64,
    pub marks: Marks,
    pub(super) stored_length: u32,
    pub(super) raw_length: u32,
    pub(super) checksum: u32,
}

impl Header {
    pub fn is_key(&self) -> bool {
        self.key == self.sequence
    }

    /// Whether it is the first sample of a run, other than the first run.
    pub fn follows_gap(&self) -> bool {
        self.marks.contains(Marks::GAP)
    }

    pub(super) fn can_follow(&self, earlier: &Self) -> bool {
        self.sequence > earlier.sequence && self.monotonic_ms >= earlier.monotonic_ms
    }

    /// With the frame of its marks.
    pub fn length_in_file(&self) -> u64 {
        let headers = if self.marks.is_empty() { 1 } else { 2 };
        headers * HEADER_LENGTH as u64 + u64::from(self.stored_length)
    }

    pub(super) fn to_bytes(self) -> Vec<u8> {
        let mut bytes = [
            &MARKER[..],
            &[self.kind, self.busy_pct.unwrap_or(UNKNOWN_LOAD)],
            &self.sequence.to_le_bytes(),
            &self.key.to_le_bytes(),
            &self.unix_ms.to_le_bytes(),
            &self.monotonic_ms.to_le_bytes(),
            &self.stored_length.to_le_bytes(),
            &self.raw_length.to_le_bytes(),
            &self.checksum.to_le_bytes(),
        ]
        .concat();
        bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
        bytes
    }

    /// None unless `bytes` start with a marker and a header that matches its own checksum.
    pub(super) fn parse(bytes: &[u8]) -> Option<Self> {
        fn field<const N: usize>(rest: &mut &[u8]) -> Option<[u8; N]> {
            rest.split_off(..N)?.try_into().ok()
        }
        let (covered, checksum) = bytes.get(..HEADER_LENGTH)?.split_last_chunk()?;
        let rest =
            &mut covered.strip_prefix(&MARKER).filter(|_| crc32fast::hash(covered) == u32::from_le_bytes(*checksum))?;
        let [kind, busy_pct] = field(rest)?;
        Some(Self {
            kind,
            busy_pct: (busy_pct <= 100).then_some(busy_pct),
            sequence: u32::from_le_bytes(field(rest)?),
            key: u32::from_le_bytes(field(rest)?),
            unix_ms: i64::from_le_bytes(field(rest)?),
            monotonic_ms: u64::from_le_bytes(field(rest)?),
            marks: Marks::empty(),
            stored_length: u32::from_le_bytes(field(rest)?),
            raw_length: u32::from_le_bytes(field(rest)?),
            checksum: u32::from_le_bytes(field(rest)?),
        })
    }

    /// Call this before allocating memory for the payload.
    pub(super) fn check_limits(&self) -> Result<(), FrameError> {
        match (self.stored_length, self.raw_length) {
            (stored, raw) if stored.max(raw) > MAX_PAYLOAD => Err(FrameError::TooLong),
            (stored, raw) if raw > SMALL_PAYLOAD.max(stored.saturating_mul(MAX_RATIO)) => Err(FrameError::TooDense),
            _ => Ok(()),
        }
    }

    pub(super) fn verify(&self, stored: &[u8]) -> Result<(), FrameError> {
        if crc32fast::hash(stored) == self.checksum { Ok(()) } else { Err(FrameError::Damaged) }
    }

    /// `key` is the key frame's payload, or empty for a key frame itself.
    pub(super) fn unpack(&self, stored: &[u8], key: &[u8]) -> Result<Vec<u8>, FrameError> {
        self.verify(stored)?;
        let mut context = DCtx::create();
        let mut raw = Vec::with_capacity(self.raw_length as usize);
        context
            .ref_prefix(prefix(key))
            .and_then(|_| context.decompress(&mut raw, stored))
            .map_err(|_| FrameError::Damaged)?;
        Ok(raw)
    }
}

#[derive(Clone, Debug)]
pub struct Frame {
    pub header: Header,
    pub(super) stored: Arc<[u8]>,
}

impl Frame {
    /// Fills in the lengths and the checksum. It refuses to make a frame that a reader would refuse.
    pub(super) fn pack(header: Header, raw: &[u8], key: &[u8]) -> io::Result<Self> {
        let mut context = CCtx::create();
        let mut stored = Vec::with_capacity(zstd_safe::compress_bound(raw.len()));
        let compressed = context.ref_prefix(prefix(key)).and_then(|_| context.compress2(&mut stored, raw));
        compressed.map_err(|code| io::Error::other(zstd_safe::get_error_name(code)))?;
        let length = |bytes: &[u8]| u32::try_from(bytes.len()).unwrap_or(u32::MAX);
        let header = Header {
            stored_length: length(&stored),
            raw_length: length(raw),
            checksum: crc32fast::hash(&stored),
            ..header
        };
        header.check_limits().map_err(|damage| io::Error::other(format!("a sample is {damage}")))?;
        Ok(Self { header, stored: stored.into() })
    }

    /// Adds to its marks.
    pub fn with_marks(mut self, marks: Marks) -> Self {
        self.header.marks |= marks;
        self
    }

    pub(super) fn end() -> Self {
        Self { header: Header { kind: END, ..Header::default() }, stored: Arc::default() }
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        let Header { sequence, marks, .. } = self.header;
        let of_marks = Header { kind: MARKS, sequence, key: marks.bits(), ..Header::default() };
        let of_marks = if marks.is_empty() { Vec::new() } else { of_marks.to_bytes() };
        [&of_marks[..], &self.header.to_bytes(), &self.stored].concat()
    }

    /// In one write, so that an interruption leaves at most one partial frame. Returns its length.
    pub fn write_to(&self, output: &mut impl Write) -> io::Result<usize> {
        let bytes = self.to_bytes();
        output.write_all(&bytes).map(|()| bytes.len())
    }
}
