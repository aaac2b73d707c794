//! A time as people type it: `03:00`, `yesterday 03:00`, `2h ago`, `90s`, `-5m`, `2026-01-05T14:02:11Z`.

use std::str::FromStr;
use std::time::Duration;

use jiff::Timestamp;
use jiff::civil::{Date, DateTime, Time};
use jiff::tz::TimeZone;

use crate::text::parse_duration;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReplayTime {
    AfterStart(Duration),
    BeforeEnd(Duration),
    Ago(Duration),
    /// A duration alone: after the start of a file, and ago in a history.
    Bare(Duration),
    /// The same without a unit, which in a history may as well be a clock time.
    Number(Duration),
    /// An offset as the timeline shows it, such as `24:00`, which is no time of day.
    TimelineOffset(Duration),
    /// In a file it may also be an offset as the timeline shows it.
    Clock {
        time: Time,
        is_utc: bool,
        as_offset: Option<Duration>,
    },
    /// Today, or so many days before.
    Day {
        days_back: u8,
        time: Time,
        is_utc: bool,
    },
    Date {
        time: DateTime,
        is_utc: bool,
    },
}

impl FromStr for ReplayTime {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let text = Vec::from_iter(text.split_whitespace()).join(" ").to_uppercase();
        relative(&text).or_else(|| on_the_clock(&text)).ok_or(
            "give a time such as 03:00, 'yesterday 03:00', '2h ago' or '2026-12-30 03:00', \
             or an offset such as +90s or -5m",
        )
    }
}

fn relative(text: &str) -> Option<ReplayTime> {
    match text {
        "START" => Some(ReplayTime::AfterStart(Duration::ZERO)),
        "END" => Some(ReplayTime::BeforeEnd(Duration::ZERO)),
        "NOW" => Some(ReplayTime::Ago(Duration::ZERO)),
        _ if let Some(rest) = text.strip_suffix("AGO") => parse_duration(rest).map(ReplayTime::Ago),
        _ if let Some(rest) = text.strip_prefix('-') => parse_duration(rest).map(ReplayTime::BeforeEnd),
        _ if let Some(rest) = text.strip_prefix('+') => parse_duration(rest).map(ReplayTime::AfterStart),
        _ if text.parse::<f64>().is_ok() => parse_duration(text).map(ReplayTime::Number),
        _ => parse_duration(text).map(ReplayTime::Bare),
    }
}

fn on_the_clock(text: &str) -> Option<ReplayTime> {
    if let Ok(time) = text.parse::<Timestamp>() {
        return Some(ReplayTime::Date { time: TimeZone::UTC.to_datetime(time), is_utc: true });
    }
    let local = text.strip_suffix("UTC").or(text.strip_suffix('Z')).unwrap_or(text).trim();
    let is_utc = local.len() < text.len();
    let time_of_day = |rest: &str| match rest.trim().trim_start_matches("AT ") {
        "" => Some(Time::midnight()),
        time => clock_time(time),
    };
    for (word, days_back) in [("TODAY", 0), ("YESTERDAY", 1)] {
        if let Some(rest) = local.strip_prefix(word).or(local.strip_suffix(word)) {
            return Some(ReplayTime::Day { days_back, time: time_of_day(rest)?, is_utc });
        }
    }
    let (day, rest) = local.split_once([' ', 'T']).unwrap_or((local, ""));
    if let Ok(day) = day.parse::<Date>() {
        return Some(ReplayTime::Date { time: day.to_datetime(time_of_day(rest)?), is_utc });
    }
    let in_seconds = text.split(':').try_fold(0u32, |sum, part| sum.checked_mul(60)?.checked_add(part.parse().ok()?));
    let as_offset = in_seconds.map(|seconds| Duration::from_secs(seconds.into()));
    clock_time(local)
        .map(|time| ReplayTime::Clock { time, is_utc, as_offset })
        .or(as_offset.map(ReplayTime::TimelineOffset))
}

/// `3:00`, `03:00:10.5` or `3 AM`.
fn clock_time(text: &str) -> Option<Time> {
    let formats = ["%H:%M", "%H:%M:%S%.f", "%I %p", "%I:%M %p", "%I:%M:%S %p"];
    formats.into_iter().find_map(|format| Time::strptime(format, text).ok())
}
