//! The index at the end of a history's file, which saves reading each frame's header from the disk.

use std::io;

use super::frame::{self, Frame, HEADER_LENGTH, Header, MARKER};
use super::scan::{RecordingBytes, first_frame};
use super::{Marks, file_start};

/// A header without its marker, so that a search after damage cannot take it for a frame, and then its marks.
const ENTRY_LENGTH: usize = HEADER_LENGTH - MARKER.len() + 4;

/// The index of a file's samples, and the frame that closes the file.
pub fn file_end(headers: &[Header]) -> io::Result<Vec<u8>> {
    let entry = |header: &Header| [&header.to_bytes()[MARKER.len()..], &header.marks.bits().to_le_bytes()].concat();
    let entries = Vec::from_iter(headers.iter().flat_map(entry));
    let index = Frame::pack(Header { kind: frame::INDEX, ..Header::default() }, &entries, &[])?.to_bytes();
    let mut end = Frame::end();
    end.header.sequence = u32::try_from(index.len()).map_err(io::Error::other)?;
    Ok([index, end.to_bytes()].concat())
}

/// Each sample's header and the offset of its payload. None unless there is an index that accounts for every byte.
pub fn read(store: &RecordingBytes) -> Option<Vec<(Header, u64)>> {
    let end_offset = store.length().checked_sub(HEADER_LENGTH as u64)?;
    let end = Header::parse(&store.read(end_offset, HEADER_LENGTH).ok()?).filter(|end| end.kind == frame::END)?;
    let index_offset = end_offset.checked_sub(end.sequence.into())?;
    let index = Header::parse(&store.read(index_offset, HEADER_LENGTH).ok()?).filter(|it| it.kind == frame::INDEX)?;
    index.check_limits().ok()?;
    let stored = store.read(index_offset + HEADER_LENGTH as u64, index.stored_length as usize).ok()?;
    let mut offset = first_frame(&store.read(0, file_start().len()).ok()?).ok()?;
    let mut frames = Vec::<(Header, u64)>::new();
    for entry in index.unpack(&stored, &[]).ok()?.chunks(ENTRY_LENGTH) {
        let marks = Marks::from_bits_retain(u32::from_le_bytes(*entry.last_chunk()?));
        let header = Header { marks, ..Header::parse(&[&MARKER, entry].concat())? };
        header.check_limits().ok()?;
        if frames.last().is_some_and(|(last, _)| !header.can_follow(last)) {
            return None;
        }
        offset += header.length_in_file();
        frames.push((header, offset - u64::from(header.stored_length)));
    }
    (offset == index_offset).then_some(frames)
}
