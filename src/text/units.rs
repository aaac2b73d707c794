//! Formats counts, sizes, rates and durations.

use std::time::Duration;

use jiff::{Span, SpanRelativeTo};

/// The placeholder for a value that was not measured.
pub const ABSENT: &str = "–";

pub fn or_absent(value: Option<impl ToString>) -> String {
    value.map_or_else(|| ABSENT.to_owned(), |value| value.to_string())
}

/// `1 thread`, `2 threads`, `3 processes`.
pub fn count(number: usize, noun: &str) -> String {
    let ending = match number {
        1 => "",
        _ if noun.ends_with('s') => "es",
        _ => "s",
    };
    format!("{number} {noun}{ending}")
}

/// A percentage with the given number of decimals, or [`ABSENT`].
pub fn percent(value: Option<f64>, decimals: usize) -> String {
    or_absent(value.map(|value| format!("{value:.decimals$}")))
}

/// `0`, `0.3`, `9870`, `41.2k` or `1.25M`: at most five cells.
pub fn per_second(rate: Option<f64>) -> String {
    match rate {
        None => ABSENT.to_owned(),
        Some(rate @ 0.05..0.95) => format!("{rate:.1}"),
        Some(rate @ ..9_999.5) => format!("{rate:.0}"),
        Some(rate @ ..99_950.0) => format!("{:.1}k", rate / 1e3),
        Some(rate @ ..999_500.0) => format!("{:.0}k", rate / 1e3),
        Some(rate @ ..9_995_000.0) => format!("{:.2}M", rate / 1e6),
        Some(rate) => format!("{:.0}M", rate / 1e6),
    }
}

/// `12.4 GiB`, `300 MiB`, `0`.
pub fn size(bytes: u64) -> String {
    if bytes == 0 {
        return "0".to_owned();
    }
    let mut value = bytes as f64;
    for unit in ["B", "KiB", "MiB", "GiB"] {
        if value < 999.5 {
            let decimals = usize::from(value < 99.95 && value.fract() != 0.0);
            return format!("{value:.decimals$} {unit}");
        }
        value /= 1024.0;
    }
    format!("{value:.1} TiB")
}

/// A size in the syntax of `--memory` and QEMU: `64G`, or else rounded up to whole MiB.
pub fn size_flag(bytes: u64) -> String {
    let mib = bytes.div_ceil(1 << 20).max(1);
    if mib.is_multiple_of(1024) { format!("{}G", mib / 1024) } else { format!("{mib}M") }
}

/// Seconds, or numbers with units: `0.5`, `90s`, `500ms`, `1h 30m`, `30d`.
pub fn parse_duration(text: &str) -> Option<Duration> {
    let text = text.trim().to_lowercase();
    match text.parse() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) if text.contains(':') => None,
        Err(_) => text.parse::<Span>().ok()?.to_duration(SpanRelativeTo::days_are_24_hours()).ok()?.try_into().ok(),
    }
}

/// `0:20`, `1:02:03`.
pub fn format_duration(duration: Duration) -> String {
    let seconds = duration.as_millis().saturating_add(500) / 1000;
    match seconds / 3600 {
        0 => format!("{}:{:02}", seconds / 60, seconds % 60),
        hours => format!("{hours}:{:02}:{:02}", seconds / 60 % 60, seconds % 60),
    }
}

/// In its largest unit, for a sentence: `45 s`, `41 min`, `2.5 h`, `30 days`.
pub fn approximate_duration(duration: Duration) -> String {
    let tenths = |value: f64| (value * 10.0).round() / 10.0;
    match duration.as_secs_f64() {
        seconds @ ..119.5 => format!("{seconds:.0} s"),
        seconds @ ..7170.0 => format!("{:.0} min", seconds / 60.0),
        seconds @ ..172_800.0 => format!("{} h", tenths(seconds / 3600.0)),
        seconds => format!("{} days", tenths(seconds / 86_400.0)),
    }
}

/// `a`, `a and b` or `a, b and c`, and past `most` names `a, b, c and 2 more`.
pub fn listed(names: &[String], most: usize) -> String {
    match names {
        _ if names.len() > most => format!("{} and {} more", names[..most].join(", "), names.len() - most),
        [first @ .., last] if !first.is_empty() => format!("{} and {last}", first.join(", ")),
        _ => names.concat(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_have_at_most_three_digits() {
        for (bytes, words) in [
            (0, "0"),
            (4096, "4 KiB"),
            (32 << 20, "32 MiB"),
            (13_314_398_617, "12.4 GiB"),
            (1000 << 20, "1.0 GiB"),
            (3 << 39, "1.5 TiB"),
        ] {
            assert_eq!(size(bytes), words);
        }
    }
}
