//! The sections of a payload: a tag, a length, and CBOR or the counters.

use std::io;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{FrameError, varint};

/// The limit on the items of all lists in a section, such as processes and their threads.
const MAX_ITEMS: usize = 1 << 19;
/// As we write them, an ended pid takes up to five bytes, and a process or a thread over forty.
const MIN_PROCESS_ITEM_BYTES: usize = 4;
/// A longer map is not a structure, and counts as a list.
const MAX_FIELDS: usize = 32;

#[derive(Clone, Copy)]
pub enum SectionTag {
    /// In key frames only.
    HostAndTopology = 1,
    Readings = 2,
    Counters = 3,
    Processes = 4,
    // Each of the following is left out where it is as in the key frame or, in a key frame, where there is none.
    MemoryActivity = 5,
    Tuning = 6,
    IrqLines = 7,
    IrqCounts = 8,
    /// Left out where the sample has none.
    Series = 9,
    /// Left out where they were not collected.
    Workloads = 10,
    // Each of the following is left out where it is as in the key frame.
    Commands = 11,
    Limits = 12,
    Fills = 13,
    Devices = 14,
    Platform = 15,
    Peaks = 16,
    Changes = 17,
    /// Left out where no process has changed only in its numbers.
    ProcessCounters = 18,
}

pub fn put(payload: &mut Vec<u8>, tag: SectionTag, content: &[u8]) {
    payload.push(tag as u8);
    varint::put(payload, content.len() as u64);
    payload.extend(content);
}

pub fn put_cbor(payload: &mut Vec<u8>, tag: SectionTag, value: &impl Serialize) -> io::Result<()> {
    let mut content = Vec::new();
    ciborium::into_writer(value, &mut content).map_err(io::Error::other)?;
    // Counting takes as long as writing, and is needless while the length alone rules out too many.
    let min_item_bytes = if matches!(tag, SectionTag::Processes) { MIN_PROCESS_ITEM_BYTES } else { 1 };
    if content.len() > MAX_ITEMS * min_item_bytes {
        check_items(&content).map_err(|damage| io::Error::other(format!("a sample is {damage}")))?;
    }
    put(payload, tag, &content);
    Ok(())
}

pub fn find_section(mut payload: &[u8], wanted: SectionTag) -> Result<Option<&[u8]>, FrameError> {
    while let Some(&tag) = payload.split_off_first() {
        let length = usize::try_from(varint::take(&mut payload)?).map_err(|_| FrameError::Damaged)?;
        let content = payload.split_off(..length).ok_or(FrameError::Damaged)?;
        if tag == wanted as u8 {
            return Ok(Some(content));
        }
    }
    Ok(None)
}

pub fn section(payload: &[u8], wanted: SectionTag) -> Result<&[u8], FrameError> {
    find_section(payload, wanted)?.ok_or(FrameError::Damaged)
}

pub fn cbor<T: DeserializeOwned>(payload: &[u8], tag: SectionTag) -> Result<T, FrameError> {
    let content = section(payload, tag)?;
    check_items(content)?;
    ciborium::from_reader(content).map_err(|_| FrameError::Damaged)
}

/// One byte of CBOR can stand for a whole structure of defaults, so a section's length does not bound its memory.
fn check_items(mut content: &[u8]) -> Result<(), FrameError> {
    use ciborium_ll::Header::{Array, Bytes, Map, Text};
    let (mut items, is_short) = (0usize, content.len() <= MAX_ITEMS);
    while !is_short && let Ok(header) = ciborium_ll::Decoder::from(&mut content).pull() {
        match header {
            Bytes(Some(length)) | Text(Some(length)) => content = content.get(length..).unwrap_or_default(),
            Map(Some(..=MAX_FIELDS)) => {}
            Array(length) | Map(length) => items = items.saturating_add(length.unwrap_or(usize::MAX)),
            _ => {}
        }
    }
    if items > MAX_ITEMS { Err(FrameError::TooManyItems) } else { Ok(()) }
}
