//! Finds the samples that a time or a span of time means. The wall clock may have been stepped, so the order of the
//! samples' times cannot be relied on.

use std::ops::RangeInclusive;
use std::time::Duration;

use jiff::civil::DateTime;
use jiff::tz::{AmbiguousOffset, TimeZone};
use jiff::{Timestamp, ToSpan};

use super::ReplayTime;
use crate::record::{Header, Recording};
use crate::text::format_duration;

/// Times are shown to the second, so that much beyond an end still means the end.
const SLACK_MS: i64 = 1000;
const DAY: Duration = Duration::from_hours(24);
const DATE_AND_TIME: &str = "%Y-%m-%d %H:%M:%S";

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum TimeError {
    #[error("nothing is recorded yet")]
    Empty,
    #[error("that is outside the recording, which runs for {length} from {from} to {to}")]
    OutsideFile { length: String, from: String, to: String },
    #[error("that is outside the history, which runs from {from} to {to}; -1h counts from its end")]
    OutsideHistory { from: String, to: String },
    #[error("nothing was recorded between {from} and {to}; give a time before or after that")]
    InGap { from: String, to: String },
    #[error("that span ends before it begins; give an earlier --since or a later --until")]
    Reversed,
    #[error("a number alone could be a clock time or a duration; give 03:00, or a unit as in '90s ago'")]
    NoUnit,
    #[error("there is no such time of day; give one from 00:00 to 23:59")]
    NoTimeOfDay,
    #[error("the clocks went forward over {0}; give a time before or after that hour")]
    Skipped(String),
    #[error("the clocks went back, so that time came twice; give {0} or {1}")]
    Repeated(String, String),
}

/// Resolves times in one recording.
pub struct TimeFinder<'a> {
    pub recording: &'a Recording,
    pub zone: TimeZone,
    pub now: Timestamp,
    /// Whether its samples lead up to now, as those of the live view and of this host's history do.
    pub is_current: bool,
}

/// What a time stands for, which may lie outside the recording.
#[derive(Clone, Copy)]
enum Point {
    /// In milliseconds since the first sample.
    Offset(i64),
    /// In Unix milliseconds.
    Wall(i64),
}

fn timestamp(unix_ms: i64) -> Timestamp {
    Timestamp::from_millisecond(unix_ms).unwrap_or_default()
}

fn millis(duration: Duration) -> i64 {
    i64::try_from(duration.as_millis()).unwrap_or(i64::MAX)
}

/// The monotonic time from one sample to a later one.
fn ms_between(earlier: &Header, later: &Header) -> i64 {
    i64::try_from(later.monotonic_ms.saturating_sub(earlier.monotonic_ms)).unwrap_or(i64::MAX)
}

impl<'a> TimeFinder<'a> {
    pub fn of(recording: &'a Recording) -> Self {
        Self { recording, zone: recording.zone(), now: Timestamp::now(), is_current: recording.is_of_this_host() }
    }

    /// The number of the sample at a time.
    pub fn find(&self, when: ReplayTime) -> Result<u32, TimeError> {
        let found = match self.in_file(when) {
            Some(found) => Some(found),
            None => match self.point(when, self.latest_time()?)? {
                Point::Offset(offset) => self.at_offset(offset),
                Point::Wall(_) if self.is_file() && matches!(when, ReplayTime::Clock { .. }) => None,
                Point::Wall(unix_ms) => Some(self.at_wall(unix_ms).ok_or_else(|| self.not_recorded(unix_ms))?),
            },
        };
        found.map(|header| header.sequence).ok_or_else(|| self.outside())
    }

    /// The numbers of the first and the last sample of a span. What is not recorded is left out.
    pub fn span(&self, since: Option<ReplayTime>, until: Option<ReplayTime>) -> Result<RangeInclusive<u32>, TimeError> {
        let ((first, last), latest) = (self.ends()?, self.latest_time()?);
        let point = |when, latest| match self.in_file(when) {
            Some(header) => Ok(Point::Offset(ms_between(first, header))),
            None => self.point(when, latest),
        };
        let from = since.map(|since| point(since, latest)).transpose()?;
        let mut to = until.map(|until| point(until, latest)).transpose()?;
        let wall = |point| match point {
            Point::Wall(unix_ms) => unix_ms,
            Point::Offset(offset) => self
                .nearest_to_offset(offset)
                .map_or(0, |nearest| nearest.unix_ms.saturating_add(offset.saturating_sub(ms_between(first, nearest)))),
        };
        // At 09:00, `--since 08:00 --until 10:00` means today's 10:00. After a day, it is that day's or the next.
        let start_ms = from.map_or(first.unix_ms, wall);
        let has_day = matches!(since, Some(ReplayTime::Day { .. } | ReplayTime::Date { .. }));
        if let Some(clock @ ReplayTime::Clock { .. }) = until
            && (has_day || to.is_some_and(|to| wall(to) < start_ms))
        {
            to = Some(self.point(clock, timestamp(start_ms.saturating_add(millis(DAY))))?);
        }
        if from.zip(to).is_some_and(|(from, to)| wall(to) < wall(from)) {
            return Err(TimeError::Reversed);
        }
        let start = from.map_or(Some(first), |from| self.start_at(from));
        let end = to.map_or(Some(last), |to| self.end_at(to));
        match start.zip(end) {
            Some((start, end)) if start.sequence < end.sequence => Ok(start.sequence..=end.sequence),
            _ if self.at_wall(start_ms).is_some() && end.is_some_and(|end| end.sequence < last.sequence) => {
                Ok(self.interval_of(end.unwrap_or(last)))
            }
            _ => Err(self.not_recorded(start_ms)),
        }
    }

    /// A span that is shorter than an interval gets the whole interval.
    fn interval_of(&self, end: &Header) -> RangeInclusive<u32> {
        let end = self.recording.with_a_rate(end.sequence);
        self.recording.up_to(end).nth_back(1).map_or(end, |before| before.sequence)..=end
    }

    /// A file keeps the meanings that are relative to its start.
    fn is_file(&self) -> bool {
        !self.is_current && !self.recording.is_folder()
    }

    fn ends(&self) -> Result<(&'a Header, &'a Header), TimeError> {
        self.recording.headers().next().zip(self.recording.headers().next_back()).ok_or(TimeError::Empty)
    }

    /// A clock time means the last such up to this.
    fn latest_time(&self) -> Result<Timestamp, TimeError> {
        Ok(if self.is_current { self.now } else { timestamp(self.ends()?.1.unix_ms.saturating_add(SLACK_MS)) })
    }

    fn point(&self, when: ReplayTime, latest: Timestamp) -> Result<Point, TimeError> {
        let (first, last) = self.ends()?;
        let utc = TimeZone::UTC;
        let zone = |is_utc| if is_utc { &utc } else { &self.zone };
        let time = match when {
            ReplayTime::AfterStart(offset) => return Ok(Point::Offset(millis(offset))),
            ReplayTime::Bare(offset) | ReplayTime::Number(offset) | ReplayTime::TimelineOffset(offset)
                if self.is_file() =>
            {
                return Ok(Point::Offset(millis(offset)));
            }
            ReplayTime::BeforeEnd(offset) => return Ok(Point::Offset(ms_between(first, last) - millis(offset))),
            ReplayTime::TimelineOffset(_) => return Err(TimeError::NoTimeOfDay),
            ReplayTime::Number(_) => return Err(TimeError::NoUnit),
            ReplayTime::Ago(ago) | ReplayTime::Bare(ago) => self.now.checked_sub(ago).unwrap_or(Timestamp::MIN),
            ReplayTime::Date { time, is_utc } => unambiguous(time, zone(is_utc))?,
            ReplayTime::Day { days_back, time, is_utc } => {
                let day = zone(is_utc).to_datetime(self.now).date().saturating_sub(i64::from(days_back).days());
                unambiguous(day.to_datetime(time), zone(is_utc))?
            }
            ReplayTime::Clock { time, is_utc, .. } => {
                let today = zone(is_utc).to_datetime(latest).date();
                let days = [today, today.saturating_sub(1.day())];
                last_such(days.map(|day| day.to_datetime(time)), zone(is_utc), latest)?
            }
        };
        Ok(Point::Wall(time.as_millisecond()))
    }

    /// In a file, a clock time is on whichever day it first occurs, and else an offset.
    fn in_file(&self, when: ReplayTime) -> Option<&'a Header> {
        let (first, last) = self.ends().ok()?;
        if !self.is_file() {
            return None;
        }
        let at_time = |time: DateTime, zone: &TimeZone| {
            let unix_ms = zone.to_timestamp(time).ok()?.as_millisecond();
            if self.recording.is_history() {
                return self.at_wall(unix_ms);
            }
            let by_then = self.recording.headers().take_while(|header| header.unix_ms < unix_ms + SLACK_MS).last()?;
            (by_then.sequence < last.sequence || unix_ms < last.unix_ms.saturating_add(SLACK_MS)).then_some(by_then)
        };
        // The screen shows the recorded host's time and a snapshot UTC, so a bare time may be either.
        let zones = |is_utc: bool| [self.zone.clone(), TimeZone::UTC].into_iter().skip(usize::from(is_utc));
        let on_first_days = |time, zone: TimeZone| {
            let day = zone.to_datetime(timestamp(first.unix_ms)).date();
            [Ok(day), day.tomorrow()].into_iter().flatten().find_map(|day| at_time(day.to_datetime(time), &zone))
        };
        match when {
            ReplayTime::Date { time, is_utc } => zones(is_utc).find_map(|zone| at_time(time, &zone)),
            ReplayTime::Clock { time, is_utc, as_offset } => {
                zones(is_utc).find_map(|zone| on_first_days(time, zone)).or_else(|| self.at_offset(millis(as_offset?)))
            }
            _ => None,
        }
    }

    fn at_offset(&self, offset: i64) -> Option<&'a Header> {
        let (first, last) = self.ends().ok()?;
        if offset < -SLACK_MS || offset >= ms_between(first, last).saturating_add(SLACK_MS) {
            return None;
        }
        self.nearest_to_offset(offset)
    }

    fn nearest_to_offset(&self, offset: i64) -> Option<&'a Header> {
        let first = self.recording.headers().next()?;
        self.recording.headers().min_by_key(|header| ms_between(first, header).abs_diff(offset))
    }

    /// Each sample after the one before it, the latest first.
    fn pairs(&self) -> impl Iterator<Item = (&'a Header, &'a Header)> + use<'a> {
        self.recording.headers().rev().skip(1).zip(self.recording.headers().rev())
    }

    /// The latest interval that has this time in it.
    fn interval_at(&self, unix_ms: i64) -> Option<(&'a Header, &'a Header)> {
        self.pairs().find(|(before, after)| {
            let start_by_length = after.unix_ms.saturating_sub(ms_between(before, after));
            let was_stepped = start_by_length.abs_diff(before.unix_ms) > SLACK_MS.unsigned_abs();
            let start = if was_stepped { start_by_length } else { before.unix_ms };
            !after.follows_gap() && start < unix_ms && unix_ms <= after.unix_ms
        })
    }

    fn at_wall(&self, unix_ms: i64) -> Option<&'a Header> {
        let at_an_edge =
            || self.recording.headers().rfind(|header| header.unix_ms.abs_diff(unix_ms) <= SLACK_MS.unsigned_abs());
        // The sample of this time may be yet to come.
        let just_after_the_end = || {
            let (before, last) = self.pairs().next()?;
            let allowed = 0..=ms_between(before, last).saturating_mul(2).saturating_add(SLACK_MS);
            (self.is_current && allowed.contains(&unix_ms.saturating_sub(last.unix_ms))).then_some(last)
        };
        self.interval_at(unix_ms).map(|(_, after)| after).or_else(at_an_edge).or_else(just_after_the_end)
    }

    /// The last sample up to a time, or else the first of all.
    pub fn last_before(&self, time: Timestamp) -> Option<u32> {
        let found = self.recording.headers().rfind(|header| header.unix_ms <= time.as_millisecond());
        found.or(self.recording.headers().next()).map(|header| header.sequence)
    }

    /// The two samples around a time that no interval has in it. A clock that was set far ahead leaps over it too.
    fn gap_at(&self, unix_ms: i64) -> Option<(&'a Header, &'a Header)> {
        if unix_ms < self.ends().ok()?.0.unix_ms {
            return None;
        }
        let around = self.pairs().filter(|(before, after)| before.unix_ms <= unix_ms && unix_ms < after.unix_ms);
        around.min_by_key(|(before, after)| after.unix_ms.abs_diff(before.unix_ms))
    }

    fn start_at(&self, point: Point) -> Option<&'a Header> {
        let (first, last) = self.ends().ok()?;
        match point {
            Point::Offset(offset) => self.nearest_to_offset(offset),
            Point::Wall(unix_ms) => match self.interval_at(unix_ms.saturating_add(1)) {
                Some((before, _)) => Some(before),
                None if unix_ms >= last.unix_ms => None,
                None => Some(self.gap_at(unix_ms).map_or(first, |(_, after)| after)),
            },
        }
    }

    fn end_at(&self, point: Point) -> Option<&'a Header> {
        let (_, last) = self.ends().ok()?;
        match point {
            Point::Offset(offset) if offset < 0 => None,
            Point::Offset(offset) => self.nearest_to_offset(offset),
            Point::Wall(unix_ms) => match self.interval_at(unix_ms) {
                Some((_, after)) => Some(after),
                None if unix_ms >= last.unix_ms => Some(last),
                None => self.gap_at(unix_ms).map(|(before, _)| before),
            },
        }
    }

    fn clock(&self, header: &Header, format: &str) -> String {
        self.zone.to_datetime(timestamp(header.unix_ms)).strftime(format).to_string()
    }

    fn not_recorded(&self, unix_ms: i64) -> TimeError {
        self.gap_at(unix_ms).map_or_else(
            || self.outside(),
            |(before, after)| TimeError::InGap {
                from: self.clock(before, DATE_AND_TIME),
                to: self.clock(after, DATE_AND_TIME),
            },
        )
    }

    fn outside(&self) -> TimeError {
        let Ok((first, last)) = self.ends() else { return TimeError::Empty };
        if self.recording.is_history() {
            let [from, to] = [first, last].map(|header| self.clock(header, DATE_AND_TIME));
            return TimeError::OutsideHistory { from, to };
        }
        let length = format_duration(Duration::from_millis(last.monotonic_ms - first.monotonic_ms));
        let [from, to] = [first, last].map(|header| self.clock(header, "%H:%M:%S"));
        TimeError::OutsideFile { length, from, to }
    }
}

fn unambiguous(time: DateTime, zone: &TimeZone) -> Result<Timestamp, TimeError> {
    let written = time.strftime("%Y-%m-%dT%H:%M:%S");
    match zone.to_ambiguous_timestamp(time).offset() {
        AmbiguousOffset::Unambiguous { offset } => Ok(offset.to_timestamp(time).unwrap_or(Timestamp::MAX)),
        AmbiguousOffset::Gap { .. } => Err(TimeError::Skipped(time.strftime("%Y-%m-%d %H:%M").to_string())),
        AmbiguousOffset::Fold { before, after } => {
            let with = |offset: jiff::tz::Offset| {
                let minutes = offset.seconds().abs() / 60;
                format!(
                    "{written}{}{:02}:{:02}",
                    if offset.is_negative() { '-' } else { '+' },
                    minutes / 60,
                    minutes % 60
                )
            };
            Err(TimeError::Repeated(with(before), with(after)))
        }
    }
}

/// The first of these that is not after `latest`. Of a time that came twice, that is the second if it has passed.
fn last_such(times: [DateTime; 2], zone: &TimeZone, latest: Timestamp) -> Result<Timestamp, TimeError> {
    for time in times {
        let candidates = zone.to_ambiguous_timestamp(time);
        let Some(found) = [candidates.later(), candidates.earlier()].into_iter().flatten().find(|&it| it <= latest)
        else {
            continue;
        };
        return if matches!(candidates.offset(), AmbiguousOffset::Gap { .. }) {
            unambiguous(time, zone)
        } else {
            Ok(found)
        };
    }
    Ok(latest)
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::feed::Recorder;
    use crate::record::RecordingOptions;
    use crate::sample::Sample;
    use crate::testing::Sketch;

    #[test]
    fn offsets_and_clock_times_find_their_sample_across_midnight() {
        // Thirteen samples, ten seconds apart, from 23:59:00.4 on the host's clock.
        let (start, zone) =
            ("2026-01-05T21:59:00.4Z".parse::<Timestamp>().unwrap(), jiff::tz::offset(2).to_time_zone());
        let blank = Sample::blank(Arc::default(), Arc::new(Sketch::default().topology()));
        let (mut recorder, mut recording) = (Recorder::new(RecordingOptions::default(), false), Recording::default());
        for seconds in (0..=120).step_by(10) {
            let sample = Sample {
                time: Some(start + Duration::from_secs(seconds)),
                at_ns: seconds * 1_000_000_000,
                ..blank.clone()
            };
            recording.push(recorder.record(Arc::new(sample)).unwrap().frame);
        }
        let find = |text: &str| {
            let finder = TimeFinder { zone: zone.clone(), ..TimeFinder::of(&recording) };
            finder.find(text.parse::<ReplayTime>()?).map_err(|error| error.to_string())
        };
        for (text, sample) in [
            ("0", 0),
            ("90s", 9),
            (" +1M 12s", 7),
            ("-30s", 9),
            ("End", 12),
            ("23:59:00", 0),
            ("23:59:25", 2),
            ("0:00", 6),
            ("1:30", 9),
            ("00:01:00", 12),
            ("21:59:30", 3),
            ("22:00:10z", 7),
            ("2026-01-06 00:00:20", 8),
            ("2026-01-05 22:00:20 UTC", 8),
            ("2026-01-05T23:00:20+01:00", 8),
        ] {
            assert_eq!(find(text), Ok(sample), "{text}");
        }
        for text in ["3m", "-3m", "23:58:59", "00:03:00", "23:59:30Z"] {
            assert_eq!(
                find(text).unwrap_err(),
                "that is outside the recording, which runs for 2:00 from 23:59:00 to 00:01:00"
            );
        }
        assert!(find("teatime").unwrap_err().starts_with("give a time"));
    }
}
