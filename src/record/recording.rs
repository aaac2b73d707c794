//! Frames with random access: those of a file, or the recent ones of the live view.

use std::collections::{BTreeMap, VecDeque};
use std::fs::File;
use std::sync::Arc;
use std::time::Duration;

use super::codec::{DecodeScope, KeyFrame};
use super::frame::{Frame, HEADER_LENGTH, Header};
use super::scan::{self, RecordingBytes};
use super::{FrameError, OpenError, RecordingOptions};
use crate::sample::Sample;
use crate::text::count;

/// A step back over a key frame needs the one before it too.
const CACHED_KEYS: usize = 3;

#[derive(Clone)]
enum Payload {
    AtOffset(u64),
    Held(Arc<[u8]>),
}

/// Samples are named by their sequence number, which stays the same when others are dropped.
#[derive(Default)]
pub struct Recording {
    store: Option<Arc<RecordingBytes>>,
    frames: VecDeque<(Header, Payload)>,
    /// The most recently used last.
    keys: Vec<KeyFrame>,
    lost: BTreeMap<u32, FrameError>,
    remarks: Vec<String>,
}

impl Recording {
    pub fn open(file: File) -> Result<Self, OpenError> {
        Self::from_store(RecordingBytes::open(file)?)
    }

    pub(super) fn from_store(store: RecordingBytes) -> Result<Self, OpenError> {
        let index = scan::scan(&store)?;
        let mut recording = Self {
            store: Some(Arc::new(store)),
            lost: index.lost.into_iter().collect(),
            remarks: index.remarks,
            ..Self::default()
        };
        let mut key = None;
        for (header, offset) in index.frames {
            key = header.is_key().then_some(header.key).or(key);
            if key == Some(header.key) {
                recording.frames.push_back((header, Payload::AtOffset(offset)));
            } else {
                recording.lost.insert(header.sequence, FrameError::Orphaned);
            }
        }
        match recording.read_near(0) {
            Some(_) => Ok(recording),
            None => Err(OpenError::NoReadableSample(
                recording.losses().unwrap_or_else(|| "it ends before the first".into()),
            )),
        }
    }

    /// Another reader of the same frames, for another thread.
    pub fn second_reader(&self) -> Self {
        let Self { store, frames, keys: _, lost, remarks } = self;
        Self {
            store: store.clone(),
            frames: frames.clone(),
            keys: Vec::new(),
            lost: lost.clone(),
            remarks: remarks.clone(),
        }
    }

    /// Adds a frame, in place of the last one if that has the same number.
    pub fn push(&mut self, frame: Frame) {
        self.frames.pop_back_if(|(last, _)| last.sequence == frame.header.sequence);
        self.keys.retain(|key| key.sequence != frame.header.sequence);
        self.frames.push_back((frame.header, Payload::Held(frame.stored)));
    }

    /// Drops the oldest key frame and its followers while the rest still covers `span`, or all exceed `bytes`.
    pub fn keep_within(&mut self, span: Duration, bytes: usize) {
        let length = |header: &Header| HEADER_LENGTH + header.stored_length as usize;
        let mut total: usize = self.headers().map(length).sum();
        while let Some(second_key) =
            self.frames.iter().skip(1).position(|(header, _)| header.is_key()).map(|index| index + 1)
        {
            let rest_ms =
                self.headers().last().map_or(0, |last| last.monotonic_ms - self.frames[second_key].0.monotonic_ms);
            if Duration::from_millis(rest_ms) < span && total <= bytes {
                return;
            }
            total -= self.frames.drain(..second_key).map(|(header, _)| length(&header)).sum::<usize>();
        }
    }

    pub fn headers(&self) -> impl DoubleEndedIterator<Item = &Header> + ExactSizeIterator + Clone {
        self.frames.iter().map(|(header, _)| header)
    }

    /// The headers up to and including a sample's.
    pub fn up_to(&self, sequence: u32) -> impl DoubleEndedIterator<Item = &Header> + ExactSizeIterator {
        let end = self.frames.partition_point(|(header, _)| header.sequence <= sequence);
        self.frames.range(..end).map(|(header, _)| header)
    }

    /// The numbers of the last `count` samples up to and including `sequence`, in order.
    pub fn last_up_to(&self, sequence: u32, count: usize) -> Vec<u32> {
        let headers = self.up_to(sequence);
        let skipped = headers.len().saturating_sub(count);
        headers.skip(skipped).map(|header| header.sequence).collect()
    }

    /// The first sample ends no interval and has no rates, so this maps it to the second.
    pub fn with_a_rate(&self, sequence: u32) -> u32 {
        self.headers().nth(1).map_or(sequence, |second| sequence.max(second.sequence))
    }

    /// The frames that were pushed, to be written out.
    pub fn held_frames(&self) -> Vec<Frame> {
        let held = |(header, payload): &(Header, Payload)| match payload {
            Payload::Held(stored) => Some(Frame { header: *header, stored: Arc::clone(stored) }),
            Payload::AtOffset(_) => None,
        };
        self.frames.iter().filter_map(held).collect()
    }

    /// The options stored with the sample that was read last.
    pub fn options(&self) -> RecordingOptions {
        self.keys.last().map(|key| key.notes.clone()).unwrap_or_default()
    }

    /// Describes the losses found so far.
    pub fn losses(&self) -> Option<String> {
        let mut by_cause: BTreeMap<FrameError, Vec<u32>> = BTreeMap::new();
        for (&sequence, &damage) in &self.lost {
            by_cause.entry(damage).or_default().push(sequence);
        }
        let counted = by_cause.iter().map(|(damage, sequences)| match sequences[..] {
            [first, .., last] => {
                format!("lost {} from {first} to {last}, each {damage}", count(sequences.len(), "sample"))
            }
            _ => format!("lost sample {}, which is {damage}", sequences[0]),
        });
        let pairs = self.headers().zip(self.headers().skip(1));
        let gaps = pairs.map(|(before, after)| {
            let between = before.sequence + 1..after.sequence;
            between.len() - self.lost.range(between).count()
        });
        let missing = Some(gaps.sum())
            .filter(|&samples| samples > 0)
            .map(|samples| format!("{} missing", count(samples, "sample")));
        let clauses: Vec<String> = counted.chain(missing).chain(self.remarks.iter().cloned()).collect();
        (!clauses.is_empty()).then(|| clauses.join("; "))
    }

    /// The last readable sample up to `sequence`, or else the first after it.
    pub fn read_near(&mut self, sequence: u32) -> Option<(u32, Arc<Sample>)> {
        loop {
            let candidate = self.up_to(sequence).next_back().or(self.headers().next())?.sequence;
            if let Some(sample) = self.read(candidate) {
                return Some((candidate, sample));
            }
        }
    }

    /// None for a sample that turns out to be damaged. It is then removed, and counted as lost.
    pub fn read(&mut self, sequence: u32) -> Option<Arc<Sample>> {
        self.read_scope(sequence, DecodeScope::All)
    }

    /// A sample without its processes.
    pub fn read_machine(&mut self, sequence: u32) -> Option<Arc<Sample>> {
        self.read_scope(sequence, DecodeScope::Machine)
    }

    /// A sample with only the CPUs' counters and the traffic of DRAM.
    pub fn read_counters(&mut self, sequence: u32) -> Option<Arc<Sample>> {
        self.read_scope(sequence, DecodeScope::Counters)
    }

    fn read_scope(&mut self, sequence: u32, scope: DecodeScope) -> Option<Arc<Sample>> {
        let index = self.index_of(sequence)?;
        let decoded = self.decode(index, scope).inspect_err(|&damage| {
            self.frames.remove(index);
            self.lost.insert(sequence, damage);
        });
        decoded.ok().map(Arc::new)
    }

    fn index_of(&self, sequence: u32) -> Option<usize> {
        self.frames.binary_search_by_key(&sequence, |(header, _)| header.sequence).ok()
    }

    fn decode(&mut self, index: usize, scope: DecodeScope) -> Result<Sample, FrameError> {
        let header = self.frames[index].0;
        let key = match self.keys.iter().position(|key| key.sequence == header.key) {
            Some(cached) => self.keys.remove(cached),
            None => {
                let payload =
                    self.index_of(header.key).ok_or(FrameError::Orphaned).and_then(|index| self.payload(index, &[]));
                let key = payload.and_then(|payload| KeyFrame::decode(header.key, payload, self.keys.last()));
                key.map_err(|damage| if header.is_key() { damage } else { FrameError::Orphaned })?
            }
        };
        let later = (!header.is_key()).then(|| self.payload(index, &key.payload)).transpose();
        let sample = later.and_then(|later| key.sample(later.as_deref(), scope));
        self.keys.push(key);
        self.keys.drain(..self.keys.len().saturating_sub(CACHED_KEYS));
        sample
    }

    fn payload(&self, index: usize, key: &[u8]) -> Result<Vec<u8>, FrameError> {
        match (&self.frames[index], &self.store) {
            ((header, Payload::Held(stored)), _) => header.unpack(stored, key),
            ((header, Payload::AtOffset(offset)), store) => {
                let stored = store.as_ref().and_then(|store| store.read(*offset, header.stored_length as usize).ok());
                header.unpack(&stored.ok_or(FrameError::Truncated)?, key)
            }
        }
    }
}
