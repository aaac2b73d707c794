//! A point in a recording, as people type it: `90s`, `-5m`, `14:02:11`, `2026-01-05T14:02:11Z`.

use std::str::FromStr;
use std::time::Duration;

use jiff::Timestamp;
use jiff::civil::{DateTime, Time};
use jiff::tz::TimeZone;

use crate::record::{Header, Recording};
use crate::text::{format_duration, parse_duration};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReplayTime {
    AfterStart(Duration),
    BeforeEnd(Duration),
    /// On whichever day of the recording it first occurs. If it does not, it may be an offset as the timeline shows it.
    Clock {
        time: Time,
        is_utc: bool,
        as_offset: Option<Duration>,
    },
    Date {
        time: DateTime,
        is_utc: bool,
    },
}

impl FromStr for ReplayTime {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let text = text.trim().to_uppercase();
        let local = text.strip_suffix("UTC").or(text.strip_suffix('Z')).unwrap_or(&text).trim();
        let is_utc = local.len() < text.len();
        let with_hour_padded = if local.find(':') == Some(1) { format!("0{local}") } else { local.to_owned() };
        let in_seconds =
            text.split(':').try_fold(0u32, |sum, part| sum.checked_mul(60)?.checked_add(part.parse().ok()?));
        let as_offset = in_seconds.map(|seconds| Duration::from_secs(seconds.into()));
        let when = match (text.as_str(), text.strip_prefix('-')) {
            ("START", _) => Some(Self::AfterStart(Duration::ZERO)),
            ("END", _) => Some(Self::BeforeEnd(Duration::ZERO)),
            (_, Some(rest)) => parse_duration(rest).map(Self::BeforeEnd),
            _ if !text.contains(':') => parse_duration(text.trim_start_matches('+')).map(Self::AfterStart),
            _ => (text
                .parse::<Timestamp>()
                .ok()
                .map(|time| Self::Date { time: TimeZone::UTC.to_datetime(time), is_utc: true }))
            .or_else(|| local.parse().ok().map(|time| Self::Date { time, is_utc }))
            .or_else(|| with_hour_padded.parse().ok().map(|time| Self::Clock { time, is_utc, as_offset }))
            .or(as_offset.map(Self::AfterStart)),
        };
        when.ok_or("give an offset such as 90s, 5m or -30s, or a clock time such as 14:02:11")
    }
}

impl ReplayTime {
    /// The number of the sample at this point. An error says what the recording covers.
    pub fn find_in(self, recording: &Recording, zone: &TimeZone) -> Result<u32, String> {
        let ends = recording.headers().next().zip(recording.headers().next_back());
        let (first, last) = ends.ok_or("nothing is recorded yet")?;
        let length = Duration::from_millis(last.monotonic_ms - first.monotonic_ms);
        let at_offset = |offset: Duration| {
            let distance =
                |header: &&Header| Duration::from_millis(header.monotonic_ms - first.monotonic_ms).abs_diff(offset);
            // Times are shown to the second, so that much beyond an end still means the end.
            recording.headers().min_by_key(distance).filter(|_| offset < length + Duration::from_secs(1))
        };
        let clock = |header: &Header, zone: &TimeZone| {
            zone.to_datetime(Timestamp::from_millisecond(header.unix_ms).unwrap_or_default())
        };
        let at_time = |time: DateTime, zone: &TimeZone| {
            let unix_ms = zone.to_timestamp(time).ok()?.as_millisecond();
            // The wall clock may have been stepped, so its order cannot be relied on.
            let last_by_then = recording.headers().take_while(|header| header.unix_ms < unix_ms + 1000).last();
            last_by_then.filter(|header| header.sequence < last.sequence || unix_ms < last.unix_ms.saturating_add(1000))
        };
        // The screen shows the recorded host's time and a snapshot UTC, so a bare time may be either.
        let zones =
            |is_utc: bool| [zone, &TimeZone::UTC].into_iter().skip(usize::from(is_utc)).cloned().collect::<Vec<_>>();
        let found = match self {
            Self::AfterStart(offset) => at_offset(offset),
            Self::BeforeEnd(offset) => {
                (length + Duration::from_secs(1)).checked_sub(offset).and(at_offset(length.saturating_sub(offset)))
            }
            Self::Date { time, is_utc } => zones(is_utc).iter().find_map(|zone| at_time(time, zone)),
            Self::Clock { time, is_utc, as_offset } => zones(is_utc)
                .iter()
                .find_map(|zone| {
                    let day = clock(first, zone).date();
                    [Ok(day), day.tomorrow()].into_iter().flatten().find_map(|day| at_time(day.to_datetime(time), zone))
                })
                .or_else(|| at_offset(as_offset?)),
        };
        found.map(|header| header.sequence).ok_or_else(|| {
            let [from, to] = [first, last].map(|header| clock(header, zone).strftime("%H:%M:%S"));
            format!("that is outside the recording, which runs for {} from {from} to {to}", format_duration(length))
        })
    }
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
            text.parse::<ReplayTime>().map_err(String::from).and_then(|when| when.find_in(&recording, &zone))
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
        assert!(find("teatime").unwrap_err().starts_with("give an offset"));
    }
}
