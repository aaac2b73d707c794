//! The part of a recording that the timeline shows: its load, and the points at which something happened.

use std::time::Duration;

use jiff::Timestamp;

use super::episodes::Episode;
use crate::findings::Severity;
use crate::record::{Header, Marks, Recording};

/// More than any timeline is wide.
const STRIP_LENGTH: usize = 1000;
/// The lengths that the timeline zooms to, the longest first.
pub const ZOOMS: [Duration; 7] = [
    Duration::from_hours(30 * 24),
    Duration::from_hours(7 * 24),
    Duration::from_hours(24),
    Duration::from_hours(6),
    Duration::from_hours(1),
    Duration::from_mins(10),
    Duration::from_mins(1),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TimelineKind {
    /// The samples that the live view has taken itself.
    Recent,
    /// The host's history, within the live view.
    History,
    Replay,
}

pub struct Timeline {
    pub kind: TimelineKind,
    /// None while paused.
    pub speed: Option<f64>,
    /// Like all durations here, it is recorded time since the first sample, in which a gap has no length.
    pub elapsed: Duration,
    pub length: Duration,
    pub visible: VisibleSpan,
    /// In a history, the clock's times at the ends of the visible span.
    pub clock_times: Option<[Timestamp; 2]>,
    /// The machine's Busy% over the visible span, in equal steps of time.
    pub strip: Vec<Option<f64>>,
    /// Those of the whole recording.
    pub marks: Vec<TimelineMark>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct VisibleSpan {
    pub start: Duration,
    pub length: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct TimelineMark {
    pub elapsed: Duration,
    pub kind: MarkKind,
}

/// Where marks share a cell, the later kind covers the earlier.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum MarkKind {
    Gap,
    NoteCame,
    NoteWent,
    WarningWent,
    WarningCame,
    Change,
    Reboot,
}

impl VisibleSpan {
    /// As far as the ends allow, `elapsed` is in its middle.
    pub fn around(elapsed: Duration, zoom: Option<Duration>, whole: Duration) -> Self {
        let length = zoom.unwrap_or(whole).min(whole);
        Self { start: elapsed.saturating_sub(length / 2).min(whole - length), length }
    }

    /// From 0 to 1, or None outside.
    pub fn fraction_at(self, elapsed: Duration) -> Option<f64> {
        let within = elapsed.checked_sub(self.start).filter(|&within| within <= self.length)?;
        Some(within.as_secs_f64() / self.length.as_secs_f64().max(f64::MIN_POSITIVE))
    }

    /// A step shows its busiest interval, so that a short spike in a long recording can be found.
    pub fn strip(self, recording: &Recording, origin_ms: u64) -> Vec<Option<f64>> {
        let (from, length) = (origin_ms + self.start.as_millis() as u64, self.length.as_millis() as u64);
        let starts = recording.headers_from(recording.at_ms(from).map_or(0, |header| header.monotonic_ms));
        let intervals =
            starts.clone().zip(starts.skip(1)).take_while(|(before, _)| before.monotonic_ms <= from + length);
        let steps = intervals.clone().count().min(STRIP_LENGTH);
        let step_of = |header: &Header| {
            (header.monotonic_ms.saturating_sub(from) as f64 / length.max(1) as f64 * steps as f64).round() as usize
        };
        let mut strip: Vec<Option<f64>> = vec![None; steps];
        for (before, header) in intervals {
            let start = step_of(before).min(steps - 1);
            for step in &mut strip[start..step_of(header).clamp(start + 1, steps)] {
                *step = step.iter().copied().chain(header.busy_pct.map(f64::from)).reduce(f64::max);
            }
        }
        strip
    }
}

impl TimelineMark {
    /// Where these findings came and went, by time.
    pub fn of_episodes(episodes: &[Episode], origin_ms: u64) -> Vec<Self> {
        let mut marks = Vec::new();
        for episode in episodes.iter().filter(|episode| episode.came_or_went()) {
            let mark = |at_ns: u64, kind| Self {
                elapsed: Duration::from_millis((at_ns / 1_000_000).saturating_sub(origin_ms)),
                kind,
            };
            let (came, went) = match episode.finding.evidence.level {
                Severity::Warn => (MarkKind::WarningCame, MarkKind::WarningWent),
                _ => (MarkKind::NoteCame, MarkKind::NoteWent),
            };
            marks.push(mark(episode.start.at_ns, came));
            if !episode.is_ongoing {
                marks.push(mark(episode.end.at_ns, went));
            }
        }
        marks.sort_by_key(|mark| mark.elapsed);
        marks
    }

    /// Those that the recorder of a history has set, by time.
    pub fn of_history(recording: &Recording, origin_ms: u64) -> Vec<Self> {
        const KINDS: [(Marks, MarkKind); 5] = [
            (Marks::REBOOT, MarkKind::Reboot),
            (Marks::CHANGE.union(Marks::SETTING), MarkKind::Change),
            (Marks::WARNING_CAME, MarkKind::WarningCame),
            (Marks::WARNING_WENT, MarkKind::WarningWent),
            (Marks::GAP, MarkKind::Gap),
        ];
        let mark = |header: &Header| {
            let (_, kind) = KINDS.into_iter().find(|&(marks, _)| header.marks.intersects(marks))?;
            Some(Self { elapsed: Duration::from_millis(header.monotonic_ms - origin_ms), kind })
        };
        recording.headers().skip(1).filter_map(mark).collect()
    }
}
