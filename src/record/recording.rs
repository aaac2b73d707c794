//! Frames with random access: those of a file, of a history's folder, or the recent ones of the live view or a pipe.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::fs::File;
use std::ops::RangeInclusive;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use jiff::tz::TimeZone;

use super::codec::{DecodeScope, KeyFrame};
use super::folder::{FolderReader, Replacement};
use super::frame::{Frame, HEADER_LENGTH, Header};
use super::scan::{self, RecordingBytes, ScanLog};
use super::{FrameError, Marks, OpenError, RecordingOptions};
use crate::sample::Sample;
use crate::text::count;

/// A step back over a key frame needs the one before it too.
const CACHED_KEYS: usize = 3;
const MAX_NAMED_FILES: usize = 3;

#[derive(Clone)]
enum Payload {
    AtOffset(u64),
    Held(Arc<[u8]>),
}

#[derive(Clone, Default)]
enum Store {
    /// Every payload is held in memory.
    #[default]
    Nothing,
    One(Arc<RecordingBytes>),
    Folder(FolderReader),
}

/// Samples are named by their sequence number, which stays the same when others are dropped.
#[derive(Default)]
pub struct Recording {
    store: Store,
    frames: VecDeque<(Header, Payload)>,
    /// The most recently used last.
    keys: Vec<KeyFrame>,
    options: RecordingOptions,
    is_of_this_host: bool,
    lost: BTreeMap<u32, FrameError>,
    /// In a folder, the samples that follow lost ones. Each begins a run, so that no rate spans the loss.
    after_losses: BTreeSet<u32>,
    remarks: Vec<String>,
}

impl Recording {
    pub fn open(file: File) -> Result<Self, OpenError> {
        Self::from_store(RecordingBytes::open(file)?)
    }

    pub fn open_folder(folder: &Path) -> Result<Self, OpenError> {
        let (reader, all) = FolderReader::open(folder)?;
        let recording = Self {
            store: Store::Folder(reader),
            frames: all.frames.into_iter().map(|(header, offset)| (header, Payload::AtOffset(offset))).collect(),
            after_losses: all.after_losses.into_iter().collect(),
            ..Self::default()
        };
        recording.readable(u32::MAX)
    }

    /// The same for this host's own history, whose times are in the present time zone and count back from now.
    pub fn open_own_history(folder: &Path) -> Result<Self, OpenError> {
        Ok(Self { is_of_this_host: true, ..Self::open_folder(folder)? })
    }

    pub(super) fn from_store(store: RecordingBytes) -> Result<Self, OpenError> {
        let index = scan::scan(&store)?;
        let mut recording = Self { store: Store::One(Arc::new(store)), ..Self::default() };
        recording.add_losses(index.log);
        let mut key = None;
        for (header, offset) in index.frames {
            key = header.is_key().then_some(header.key).or(key);
            if key == Some(header.key) {
                recording.frames.push_back((header, Payload::AtOffset(offset)));
            } else {
                recording.lost.insert(header.sequence, FrameError::Orphaned);
            }
        }
        recording.readable(0)
    }

    /// Refuses a recording without a readable sample. It takes its options from the one nearest to `sequence`.
    pub fn readable(mut self, sequence: u32) -> Result<Self, OpenError> {
        match self.read_near(sequence) {
            Some(_) => Ok(self),
            None => {
                Err(OpenError::NoReadableSample(self.losses().unwrap_or_else(|| "it ends before the first".into())))
            }
        }
    }

    pub fn add_losses(&mut self, log: ScanLog) {
        self.lost.extend(log.lost);
        self.remarks.extend(log.remarks);
    }

    /// Another reader of the same frames, for another thread.
    pub fn second_reader(&self) -> Self {
        let Self { store, frames, keys: _, options, is_of_this_host, lost, after_losses, remarks } = self;
        Self {
            store: store.clone(),
            frames: frames.clone(),
            keys: Vec::new(),
            options: options.clone(),
            is_of_this_host: *is_of_this_host,
            lost: lost.clone(),
            after_losses: after_losses.clone(),
            remarks: remarks.clone(),
        }
    }

    pub fn is_folder(&self) -> bool {
        matches!(self.store, Store::Folder(_))
    }

    pub fn is_of_this_host(&self) -> bool {
        self.is_of_this_host
    }

    /// A history, or a part of one.
    pub fn is_history(&self) -> bool {
        self.options.is_history
    }

    pub fn zone(&self) -> TimeZone {
        if self.is_of_this_host { TimeZone::system() } else { self.options.zone() }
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

    /// The headers of these samples.
    pub fn within(&self, sequences: &RangeInclusive<u32>) -> impl DoubleEndedIterator<Item = &Header> + Clone {
        self.frames.range(self.indexes_of(sequences)).map(|(header, _)| header)
    }

    /// The headers from the first at or after a monotonic time on.
    pub fn headers_from(&self, monotonic_ms: u64) -> impl Iterator<Item = &Header> + Clone {
        let start = self.frames.partition_point(|(header, _)| header.monotonic_ms < monotonic_ms);
        self.frames.range(start..).map(|(header, _)| header)
    }

    /// The last header up to a monotonic time.
    pub fn at_ms(&self, monotonic_ms: u64) -> Option<&Header> {
        let end = self.frames.partition_point(|(header, _)| header.monotonic_ms <= monotonic_ms);
        Some(&self.frames[end.checked_sub(1)?].0)
    }

    pub fn header(&self, sequence: u32) -> Option<&Header> {
        Some(&self.frames[self.index_of(sequence)?].0)
    }

    /// The first sample of a run ends no interval and has no rates, so this maps it to the nearest that has.
    pub fn with_a_rate(&self, sequence: u32) -> u32 {
        let index = self.up_to(sequence).len().saturating_sub(1);
        let has_rate = |&index: &usize| index > 0 && !self.frames[index].0.follows_gap();
        let nearest = (index..self.frames.len()).find(has_rate).or_else(|| (0..index).rfind(has_rate));
        nearest.map_or(sequence, |index| self.frames[index].0.sequence)
    }

    /// The frames that were pushed, to be written out.
    pub fn held_frames(&self) -> Vec<Frame> {
        let held = |(header, payload): &(Header, Payload)| match payload {
            Payload::Held(stored) => Some(Frame { header: *header, stored: Arc::clone(stored) }),
            Payload::AtOffset(_) => None,
        };
        self.frames.iter().filter_map(held).collect()
    }

    /// The options stored with the key frame that was decoded last.
    pub fn options(&self) -> RecordingOptions {
        self.options.clone()
    }

    /// Leaves the damaged files of a folder out of [`Self::losses`], unless they concern these samples.
    pub fn ignore_damage_outside(&mut self, sequences: &RangeInclusive<u32>) {
        if let Store::Folder(folder) = &mut self.store {
            folder.damage.retain(|(lost, _)| lost.start() < sequences.end() && sequences.start() < lost.end());
        }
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
        let missing = if self.is_history() { 0 } else { gaps.sum() };
        let mut clauses = Vec::from_iter(counted);
        if missing > 0 {
            clauses.push(format!("{} missing", count(missing, "sample")));
        }
        clauses.extend(self.remarks.iter().cloned());
        if let Store::Folder(FolderReader { damage, .. }) = &self.store {
            clauses.extend(damage.iter().take(MAX_NAMED_FILES).map(|(_, problem)| problem.clone()));
            if damage.len() > MAX_NAMED_FILES {
                clauses.push(format!("{} more", count(damage.len() - MAX_NAMED_FILES, "file")));
            }
        }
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
        self.index_of(sequence)?;
        if let Store::Folder(folder) = &mut self.store
            && let Some(replacement) = folder.turn_to(sequence)
        {
            self.replace(replacement);
        }
        let index = self.index_of(sequence)?;
        match self.decode(index, scope) {
            Ok(mut sample) => {
                if let Some(&first) = self.after_losses.range(..=sequence).next_back() {
                    sample.run.number = sample.run.number.max(first);
                }
                Some(Arc::new(sample))
            }
            Err(damage) => {
                self.frames.remove(index);
                self.lost.insert(sequence, damage);
                self.note_loss_before(index);
                None
            }
        }
    }

    fn replace(&mut self, Replacement { sequences, mut frames }: Replacement) {
        let indexes = self.indexes_of(&sequences);
        let mut later = self.frames.split_off(indexes.end);
        let earlier = self.frames.split_off(indexes.start);
        // A file that was put there by hand may have any times.
        let ends = earlier.front().zip(earlier.back()).map(|((first, _), (last, _))| (first, last));
        frames.retain(|(header, _)| {
            ends.is_some_and(|(first, last)| (first.monotonic_ms..=last.monotonic_ms).contains(&header.monotonic_ms))
        });
        let is_gone = frames.is_empty();
        for (mut header, offset) in frames {
            if self.after_losses.contains(&header.sequence) {
                header.marks |= Marks::GAP;
            }
            self.frames.push_back((header, Payload::AtOffset(offset)));
        }
        self.frames.append(&mut later);
        self.keys.retain(|key| !sequences.contains(&key.sequence));
        if is_gone {
            self.note_loss_before(indexes.start);
        }
    }

    /// A file bridges a few lost samples with a longer interval. In a thinned history, they may have covered hours.
    fn note_loss_before(&mut self, index: usize) {
        if let (Store::Folder(_), Some((header, _))) = (&self.store, self.frames.get_mut(index)) {
            header.marks |= Marks::GAP;
            self.after_losses.insert(header.sequence);
        }
    }

    fn indexes_of(&self, sequences: &RangeInclusive<u32>) -> std::ops::Range<usize> {
        let start = self.frames.partition_point(|(header, _)| header.sequence < *sequences.start());
        start..self.up_to(*sequences.end()).len().max(start)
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
                let key = key.map_err(|damage| if header.is_key() { damage } else { FrameError::Orphaned })?;
                self.options.clone_from(&key.notes);
                key
            }
        };
        let later = (!header.is_key()).then(|| self.payload(index, &key.payload)).transpose();
        let sample = later.and_then(|later| key.sample(later.as_deref(), scope));
        self.keys.push(key);
        self.keys.drain(..self.keys.len().saturating_sub(CACHED_KEYS));
        sample
    }

    fn payload(&self, index: usize, key: &[u8]) -> Result<Vec<u8>, FrameError> {
        match &self.frames[index] {
            (header, Payload::Held(stored)) => header.unpack(stored, key),
            (header, Payload::AtOffset(offset)) => {
                let bytes = match &self.store {
                    Store::Nothing => None,
                    Store::One(bytes) => Some(&**bytes),
                    Store::Folder(folder) => folder.bytes(),
                };
                let stored = bytes.and_then(|bytes| bytes.read(*offset, header.stored_length as usize).ok());
                header.unpack(&stored.ok_or(FrameError::Truncated)?, key)
            }
        }
    }
}
