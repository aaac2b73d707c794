//! Finding a time in a history with gaps, a clock that was stepped, and changes of daylight saving time.

use jiff::Timestamp;
use jiff::tz::TimeZone;
use proptest::prelude::*;

use super::model_host::{DAY, LIMITS, ModelHost, measured, read_all};
use crate::feed::TimeFinder;
use crate::model::Figures;
use crate::record::Recording;
use crate::testing::seeded;

fn finder<'a>(history: &'a Recording, now: &str) -> TimeFinder<'a> {
    let zone = TimeZone::posix("CET-1CEST,M3.5.0,M10.5.0/3").unwrap();
    TimeFinder { recording: history, zone, now: now.parse().unwrap(), is_current: true }
}

fn utc(history: &Recording, sequence: u32) -> String {
    Timestamp::from_millisecond(history.header(sequence).unwrap().unix_ms).unwrap().strftime("%d %H:%M").to_string()
}

/// The day and the time of the sample in UTC, or the error.
fn at(history: &Recording, now: &str, text: &str) -> String {
    let found = finder(history, now).find(text.parse().unwrap());
    found.map_or_else(|error| error.to_string(), |sequence| utc(history, sequence))
}

fn span(history: &Recording, now: &str, since: &str, until: &str) -> String {
    let found = finder(history, now).span(since.parse().ok(), until.parse().ok());
    found.map_or_else(
        |error| error.to_string(),
        |it| format!("{} to {}", utc(history, *it.start()), utc(history, *it.end())),
    )
}

/// Three days of samples every half hour, from midnight in UTC.
fn three_days(first_day: &str) -> ModelHost {
    let mut host = ModelHost::new(LIMITS);
    host.time = format!("{first_day}T00:00Z").parse().unwrap();
    host.record(3 * DAY, 1800);
    host
}

#[test]
fn a_time_is_what_people_type() {
    let (host, now) = (three_days("2026-01-10"), "2026-01-13T00:10Z");
    let history = host.history();
    for (text, sample) in [
        ("03:00", "12 02:00"),
        ("3:00", "12 02:00"),
        ("3am", "12 02:00"),
        (" 3:10 PM ", "12 14:30"),
        ("00:30", "12 23:30"),
        ("03:00z", "12 03:00"),
        ("Yesterday 03:00", "12 02:00"),
        ("yesterday at 3:00", "12 02:00"),
        ("23:00 yesterday", "12 22:00"),
        ("yesterday", "11 23:00"),
        ("today 0:20", "12 23:30"),
        ("2h ago", "12 22:30"),
        ("2h", "12 22:30"),
        ("2 Hours  ago", "12 22:30"),
        ("1,5h", "12 23:00"),
        ("1d 40m", "11 23:30"),
        ("now", "13 00:00"),
        ("-1h", "12 23:00"),
        ("+1h", "10 01:30"),
        ("2026-01-11", "10 23:00"),
        ("2026-01-11 3:00", "11 02:00"),
        ("2026-01-11T03:00:00-05:00", "11 08:00"),
    ] {
        assert_eq!(at(&history, now, text), sample, "{text}");
    }
    assert!(at(&history, now, "1w").starts_with("that is outside the history, which runs from 2026-01-10 01:30:00 to"));
    assert!(at(&history, now, "24:00").starts_with("there is no such time"));
    assert!(at(&history, now, "0300").starts_with("a number alone"));
    // The recorder has stopped, so the last 03:00 is not in the history.
    assert!(at(&history, "2026-01-20T12:00Z", "03:00").starts_with("that is outside"));
    for text in ["teatime", "25:61 tomorrow", "yesterday 2h", "03:00+01:00", "2026-13-01", "1 month"] {
        assert!(text.parse::<crate::feed::ReplayTime>().is_err(), "{text}");
    }
}

#[test]
fn a_span_is_cut_to_what_is_recorded() {
    let (host, now) = (three_days("2026-01-10"), "2026-01-13T00:10Z");
    let history = host.history();
    for (since, until, found) in [
        ("12h", "", "12 12:00 to 13 00:00"),
        ("30d", "", "10 00:30 to 13 00:00"),
        ("", "2026-01-11 01:00", "10 00:30 to 11 00:00"),
        ("22:00", "06:00", "12 21:00 to 13 00:00"),
        ("yesterday 02:00", "04:00", "12 01:00 to 12 03:00"),
        ("2026-01-10 02:00", "04:00", "10 01:00 to 10 03:00"),
        ("00:00", "03:00", "12 23:00 to 13 00:00"),
        ("03:05", "03:10", "12 02:00 to 12 02:30"),
    ] {
        assert_eq!(span(&history, now, since, until), found, "{since} to {until}");
    }
    assert!(span(&history, now, "1h", "2h").starts_with("that span ends before it begins"));
    assert!(span(&history, now, "3w", "2w").starts_with("that is outside"));
    assert!(span(&history, "2026-02-01T00:00Z", "1d", "").starts_with("that is outside"));
}

#[test]
fn both_changes_of_daylight_saving_time_are_followed() {
    let (spring, now) = (three_days("2026-03-27"), "2026-03-29T12:00Z");
    let history = spring.history();
    assert_eq!(
        ["01:30", "03:30", "yesterday 03:30", "24h"].map(|it| at(&history, now, it)),
        ["29 00:30", "29 01:30", "28 02:30", "28 12:00"]
    );
    for text in ["02:30", "2026-03-29 02:30"] {
        assert!(at(&history, now, text).starts_with("the clocks went forward over 2026-03-29 02:30"), "{text}");
    }

    let (autumn, now) = (three_days("2026-10-23"), "2026-10-25T12:00Z");
    let history = autumn.history();
    assert_eq!([now, "2026-10-25T01:00Z"].map(|now| at(&history, now, "02:30")), ["25 01:30", "25 00:30"]);
    let [first, second] = ["2026-10-25T02:30:00+02:00", "2026-10-25T02:30:00+01:00"];
    assert_eq!(
        at(&history, now, "today 02:30"),
        format!("the clocks went back, so that time came twice; give {first} or {second}")
    );
    assert_eq!([first, second].map(|text| at(&history, now, text)), ["25 00:30", "25 01:30"]);
    assert_eq!(span(&history, now, "01:00", "04:00"), "24 23:00 to 25 03:00");
}

#[test]
fn a_time_in_a_gap_is_refused_and_a_stepped_clock_hides_nothing() {
    let mut host = ModelHost::new(LIMITS);
    host.record(3600, 600);
    host.reboot(3600);
    host.record(3600, 600);
    // For an hour the clock is a year ahead, and then for an hour a year behind.
    for step in [1, -2, 1] {
        host.step_clock(step * 365 * DAY as i64);
        host.record(3600, 600);
    }
    let (history, now) = (host.history(), "2026-03-27T06:00Z");
    let gap = "nothing was recorded between 2026-03-27 02:00:00 and 2026-03-27 03:10:00";
    assert!(at(&history, now, "02:30").starts_with(gap) && span(&history, now, "02:20", "02:40").starts_with(gap));
    let times = ["01:30", "03:30", "2027-03-27 04:30", "2025-03-27 05:30", "06:30"];
    assert_eq!(times.map(|text| at(&history, now, text)), ["27 00:30", "27 02:30", "27 03:30", "27 04:30", "27 05:30"]);
    for (since, until, found) in [
        ("03:30", "", "27 02:30 to 27 06:00"),
        ("1w", "02:30", "27 00:10 to 27 01:00"),
        ("02:30", "", "27 02:10 to 27 06:00"),
        ("40m", "-10m", "27 05:20 to 27 05:50"),
    ] {
        assert_eq!(span(&history, now, since, until), found, "{since} to {until}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 24, ..seeded() })]

    #[test]
    fn no_rate_spans_a_gap(events in prop::collection::vec((0..6, 2..9u64, -100_000..100_000i64), 1..9), is_aged: bool) {
        let (mut host, mut seconds) = (ModelHost::new(LIMITS), 0);
        host.tick(20);
        for (event, samples, clock) in events {
            match event {
                0 => host.reboot(clock),
                1 => host.suspend(clock.abs()),
                2 => host.start_recorder(LIMITS).unwrap(),
                3 => host.step_clock(clock),
                4 => host.set_offline(["2-7,9-31", "2-7,10-31"][samples as usize % 2]),
                _ => {}
            }
            host.record(samples * 20, 20);
            seconds += 20 * (samples - u64::from(event < 3));
        }
        if is_aged {
            seconds += host.age();
        }
        let mut history = host.history();
        prop_assert_eq!((measured(&mut history).0, history.losses()), (seconds, None));
        for (pair, header) in read_all(&mut history).windows(2).zip(history.headers().skip(1)) {
            prop_assert_eq!(Figures::between(Some(&pair[0]), &pair[1]).intervals == 0, header.follows_gap());
        }
    }
}
