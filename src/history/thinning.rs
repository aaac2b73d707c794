//! Chooses the samples that an old file keeps, and encodes them anew. Counters are running totals, so dropping a sample
//! changes no mean unless a counter restarts beside it.

use std::fs::File;
use std::sync::Arc;
use std::{io, mem, vec};

use crate::record::{Encoder, Frame, Header, HistoryFile, Marks, OpenError, Recording};
use crate::sample::OwnChange;

const EVENTS: Marks = Marks::WARNING_CAME.union(Marks::WARNING_WENT).union(Marks::CHANGE).union(Marks::SETTING);
/// All samples this near to an event are kept.
const AROUND_EVENT_MS: u64 = 60_000;

/// The monotonic times of the first and the last event of a file.
#[derive(Clone, Copy, Debug, Default)]
pub struct EventTimes(Option<[u64; 2]>);

impl EventTimes {
    pub fn add(&mut self, header: &Header) {
        if header.marks.intersects(EVENTS) {
            self.0.get_or_insert([header.monotonic_ms; 2])[1] = header.monotonic_ms;
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Fate {
    Kept,
    /// Kept while there is room for it.
    Detail,
    Dropped,
}

/// The samples that means and peaks need: one for each minute, both around a reset, and the file's ends. The peaks after
/// the last minute are stored with no sample, so all of those stay.
fn needed(headers: &[Header]) -> impl Iterator<Item = bool> {
    let last_minute = headers.iter().rposition(|header| header.marks.contains(Marks::MINUTE)).unwrap_or(0);
    headers.iter().enumerate().map(move |(index, header)| {
        let precedes_reset = headers.get(index + 1).is_some_and(|next| next.marks.contains(Marks::RESET));
        index == 0 || index >= last_minute || precedes_reset || header.marks.intersects(Marks::MINUTE | Marks::RESET)
    })
}

pub fn detail_bytes(headers: &[Header]) -> u64 {
    headers.iter().zip(needed(headers)).filter(|(_, is_needed)| !is_needed).map(|(it, _)| it.length_in_file()).sum()
}

/// `neighbours` are the files before and after. Without them, no detail is kept.
fn fates(headers: &[Header], neighbours: Option<[Option<EventTimes>; 2]>) -> Vec<Fate> {
    let own = headers.iter().filter(|header| header.marks.intersects(EVENTS)).map(|header| header.monotonic_ms);
    let of_neighbours = neighbours.into_iter().flatten().flatten().filter_map(|times| times.0).flatten();
    let events = Vec::from_iter(own.chain(of_neighbours));
    let fate = |(index, is_needed): (usize, bool)| {
        let is_near_event = || events.iter().any(|ms| ms.abs_diff(headers[index].monotonic_ms) <= AROUND_EVENT_MS);
        let is_beside_workload =
            || headers[index..].iter().take(2).any(|header| header.marks.contains(Marks::WORKLOAD));
        if is_needed {
            Fate::Kept
        } else if neighbours.is_some() && (is_near_event() || is_beside_workload()) {
            Fate::Detail
        } else {
            Fate::Dropped
        }
    };
    needed(headers).enumerate().map(fate).collect()
}

pub struct Thinning {
    recording: Recording,
    headers: Vec<Header>,
    fates: Vec<Fate>,
}

impl Thinning {
    pub fn plan(file: &HistoryFile, neighbours: Option<[Option<EventTimes>; 2]>) -> Result<Self, OpenError> {
        let found = file.frames()?;
        let headers = Vec::from_iter(found.frames.iter().map(|&(header, _)| header));
        let mut thinning = Self { recording: Recording::default(), fates: fates(&headers, neighbours), headers };
        if thinning.drops_any() {
            thinning.recording = Recording::open(File::open(&file.path)?)?;
            if found.is_damaged || thinning.recording.headers().len() != thinning.headers.len() {
                return Err(OpenError::Unreadable(io::ErrorKind::InvalidData.into()));
            }
        }
        Ok(thinning)
    }

    pub fn drops_any(&self) -> bool {
        self.fates.contains(&Fate::Dropped)
    }

    pub fn detail_bytes(&self) -> u64 {
        detail_bytes(&self.headers)
    }

    pub fn into_frames(self) -> KeptFrames {
        KeptFrames {
            encoder: Encoder::new(self.recording.options()),
            samples: Vec::from_iter(self.headers.into_iter().zip(self.fates)).into_iter(),
            recording: self.recording,
            has_lost_any: false,
        }
    }
}

/// A kept sample takes over the marks, the changes and the highest load of those that are dropped before it.
pub struct KeptFrames {
    recording: Recording,
    encoder: Encoder,
    samples: vec::IntoIter<(Header, Fate)>,
    has_lost_any: bool,
}

impl KeptFrames {
    pub fn has_lost_any(&self) -> bool {
        self.has_lost_any
    }
}

impl Iterator for KeptFrames {
    type Item = io::Result<Frame>;

    fn next(&mut self) -> Option<Self::Item> {
        let mut marks = Marks::empty();
        let mut busy_pct = None;
        let mut changes = Vec::<OwnChange>::new();
        for (header, fate) in &mut self.samples {
            (marks, busy_pct) = (marks | header.marks, busy_pct.max(header.busy_pct));
            if fate == Fate::Dropped && !header.marks.contains(Marks::CHANGE) {
                continue;
            }
            let Some(mut sample) = self.recording.read(header.sequence) else {
                self.has_lost_any = true;
                return None;
            };
            changes.extend(sample.system.changes.iter().flat_map(|own| own.iter().cloned()));
            if fate != Fate::Dropped {
                if !changes.is_empty() {
                    Arc::make_mut(&mut sample).system.changes = Some(Arc::new(mem::take(&mut changes)));
                }
                let frame = self.encoder.encode(header.sequence, &sample, busy_pct);
                return Some(frame.map(|frame| frame.with_marks(marks)));
            }
        }
        None
    }
}
