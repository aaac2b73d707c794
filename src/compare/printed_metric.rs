//! The number that `trial --metric` captures from each run, and those of all runs in one unit.

use std::ops::Range;
use std::sync::LazyLock;

use regex_lite::Regex;

use super::printed_unit::{Mismatch, PrintedUnit};
use crate::text::excerpt;

/// Digits with any marks between them. Which mark is the decimal one is decided later.
static NUMBER: LazyLock<Result<Regex, regex_lite::Error>> =
    LazyLock::new(|| Regex::new(r"(\d+([.,'’_\u{a0}\u{202f}]\d+)*|\B\.\d+)([eE][-+]?\d+)?"));
/// As a shell's `time` prints it.
static MINUTES_AND_SECONDS: LazyLock<Result<Regex, regex_lite::Error>> =
    LazyLock::new(|| Regex::new(r"^(\d+)m(\d+([.,]\d+)?)s\b"));

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DecimalMark {
    Point,
    Comma,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum MetricError {
    #[error("captured no number from the command's output; put the number in a group, as in 'tps = ([0-9.]+)'")]
    NoNumber,
    #[error("captured '{0}', which may be several numbers; put just one in a group, as in 'tps = ([0-9.]+)'")]
    SeveralNumbers(String),
    #[error("captured only a part of {0}; capture all of it, as with ([0-9.,]+), or match the commas around that part")]
    PartOfNumber(String),
    #[error("captured {0}m, where m may mean minutes, milli or million; capture a figure in another unit")]
    UnclearSuffix(String),
    #[error("captured {0}, whose comma may mark decimals or thousands; add --decimal comma or --decimal point")]
    UnclearComma(String),
    #[error("captured {0}, which no one decimal mark explains; check --decimal, or run the command with LC_ALL=C")]
    NoDecimalMark(String),
    #[error("captured {0} and {1}, whose units cannot be converted; capture a figure whose unit stays the same")]
    OtherUnits(String, String),
    #[error("captured {0} and {1}, whose units may be 1000 or 1024 apart; capture a figure whose unit stays the same")]
    UnclearUnits(String, String),
}

/// One run's number, as it was printed.
#[derive(Clone, Debug)]
pub struct PrintedMetric {
    number: String,
    /// That of a sign, and of a suffix such as `k`.
    multiplier: f64,
    /// The seconds in the minutes of `1m2.5s`.
    offset: f64,
    unit: PrintedUnit,
}

/// The numbers of all runs, in the unit of the first.
#[derive(Debug, Default, PartialEq)]
pub struct MetricValues {
    pub values: Vec<f64>,
    pub unit: Option<String>,
    pub is_time: bool,
}

impl PrintedMetric {
    /// The first number in the first group of the last match or, without a group, the only one in that match.
    /// Digits and a unit that the pattern has left out still count.
    pub fn find(pattern: &Regex, output: &str) -> Result<Self, MetricError> {
        let captures = pattern.captures_iter(output).last().ok_or(MetricError::NoNumber)?;
        let whole = captures.get(0).ok_or(MetricError::NoNumber)?.range();
        let group = captures.iter().skip(1).flatten().next().map(|group| group.range());
        let captured = group.clone().unwrap_or(whole.clone());
        let (number, is_alone) = first_number(output, &captured, &whole)?;
        let (before, after) = (&output[..number.start], &output[number.end..]);
        if let Some(time) = MINUTES_AND_SECONDS.as_ref().ok().and_then(|it| it.captures(&output[number.start..])) {
            let offset = time[1].parse().unwrap_or(f64::NAN) * 60.0;
            let number = time[2].replace(',', ".");
            return Ok(Self { number, multiplier: 1.0, offset, unit: PrintedUnit::seconds() });
        }
        let rest = output.get(number.end..captured.end).unwrap_or_default();
        let digits_after =
            |mark| rest.strip_prefix(mark).map_or(0, |it| it.bytes().take_while(u8::is_ascii_digit).count());
        // As in 1:02.5 and 1 234.
        if digits_after(':') > 0 || (digits_after(' ') == 3 && number.len() <= 3) || (group.is_none() && !is_alone) {
            return Err(MetricError::SeveralNumbers(excerpt(&output[captured])));
        }
        let ((unit, multiplier), number) = (PrintedUnit::around(before, after), output[number].to_owned());
        if unit.name == "m" {
            return Err(MetricError::UnclearSuffix(number));
        }
        let is_negative =
            before.strip_suffix('-').is_some_and(|it| !it.ends_with(|c: char| c.is_alphanumeric() || c == '-'));
        Ok(Self { number, multiplier: if is_negative { -multiplier } else { multiplier }, offset: 0.0, unit })
    }

    /// None if the number is not well formed with this mark.
    fn value(&self, mark: DecimalMark) -> Option<f64> {
        let (digits, exponent) = self.number.split_once(['e', 'E']).unwrap_or((&self.number, "0"));
        let (whole, decimals) =
            digits.split_once(if mark == DecimalMark::Point { '.' } else { ',' }).unwrap_or((digits, "0"));
        let groups = Vec::from_iter(whole.split(|it: char| !it.is_ascii_digit()));
        if let [first, middle @ .., last] = &groups[..] {
            // India has groups of two in the middle.
            let are_groups = last.len() == 3 && middle.iter().all(|group| matches!(group.len(), 2 | 3));
            if !are_groups || !(1..=3).contains(&first.len()) || first.starts_with('0') {
                return None;
            }
        }
        let number: f64 = format!("0{}.{decimals}e{exponent}", groups.concat()).parse().ok()?;
        Some(number * self.multiplier + self.offset).filter(|value| value.is_finite())
    }

    fn text(&self) -> String {
        format!("'{}'", format!("{} {}", self.number, self.unit.name).trim_end())
    }
}

/// The whole of the first number that has a digit within `captured`, and whether it is the only one there. A comma
/// that the pattern matches outside its group separates two numbers.
fn first_number(
    output: &str,
    captured: &Range<usize>,
    whole: &Range<usize>,
) -> Result<(Range<usize>, bool), MetricError> {
    let line_start = output[..captured.start].rfind('\n').map_or(0, |end| end + 1);
    let start = if output[whole.start..captured.start].ends_with(',') { captured.start } else { line_start };
    let end = if output[captured.end..whole.end].starts_with(',') { captured.end } else { output.len() };
    let numbers = NUMBER.iter().flat_map(|number| number.find_iter(&output[start..end]));
    let numbers = numbers.map(|found| start + found.start()..start + found.end());
    let mut numbers = numbers.skip_while(|it| it.end <= captured.start).take_while(|it| it.start < captured.end);
    let number = numbers.next().filter(|_| !captured.is_empty()).ok_or(MetricError::NoNumber)?;
    let left_out =
        [number.start..captured.start, captured.end..number.end].map(|it| output.get(it).unwrap_or_default());
    if left_out.iter().any(|part| part.contains(',')) {
        return Err(MetricError::PartOfNumber(output[number].to_owned()));
    }
    Ok((number, numbers.next().is_none()))
}

impl MetricValues {
    /// Without a `mark`, it is the one with which every run's number is well formed.
    pub fn of(runs: &[PrintedMetric], mark: Option<DecimalMark>) -> Result<Self, MetricError> {
        let Some(first) = runs.first() else { return Ok(Self::default()) };
        let read = |candidate| {
            let values = runs.iter().map(|run| run.value(candidate).ok_or(run));
            mark.is_none_or(|mark| mark == candidate).then(|| values.collect::<Result<Vec<_>, _>>())
        };
        let mut values = match (read(DecimalMark::Point), read(DecimalMark::Comma)) {
            (Some(Ok(_)), Some(Ok(_))) if let Some(run) = runs.iter().find(|run| run.number.contains(',')) => {
                return Err(MetricError::UnclearComma(run.number.clone()));
            }
            (Some(Ok(values)), _) | (_, Some(Ok(values))) => values,
            (point, comma) => {
                let mut numbers = Vec::from_iter([point, comma].into_iter().filter_map(|it| Some(&*it?.err()?.number)));
                numbers.dedup();
                return Err(MetricError::NoDecimalMark(numbers.join(" and ")));
            }
        };
        for (value, run) in values.iter_mut().zip(runs) {
            *value *= run.unit.factor_to(&first.unit).map_err(|mismatch| match mismatch {
                Mismatch::OtherKind => MetricError::OtherUnits(first.text(), run.text()),
                Mismatch::UnclearPrefix => MetricError::UnclearUnits(first.text(), run.text()),
            })?;
        }
        Ok(Self { values, unit: first.unit.is_known.then(|| first.unit.name.clone()), is_time: first.unit.is_time() })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use regex_lite::RegexBuilder;

    use super::*;
    use crate::testing::seeded;

    fn read(pattern: &str, outputs: &[&str]) -> Result<MetricValues, MetricError> {
        let pattern = RegexBuilder::new(pattern).multi_line(true).crlf(true).build().unwrap();
        let runs = outputs.iter().map(|output| PrintedMetric::find(&pattern, output)).collect::<Result<Vec<_>, _>>()?;
        MetricValues::of(&runs, None)
    }

    /// `unit` ends in `<` where lower is better.
    #[track_caller]
    fn assert_reads(pattern: &str, outputs: &[&str], expected: &[f64], unit: &str) {
        let MetricValues { values, unit: name, is_time } = read(pattern, outputs).unwrap();
        assert_eq!(name.unwrap_or_default() + if is_time { "<" } else { "" }, unit, "{pattern}");
        let is_close = |(a, b): (&f64, &f64)| (a - b).abs() <= b.abs() * 1e-9;
        assert!(values.len() == expected.len() && values.iter().zip(expected).all(is_close), "{pattern}: {values:?}");
    }

    macro_rules! outputs {
        ($($name:literal),*) => { &[$(include_str!(concat!("../../fixtures/outputs/", $name, ".txt"))),*] };
    }

    #[test]
    fn the_output_of_benchmarks_is_read_with_its_units() {
        assert_reads(r"tps = ([0-9.]+)", outputs!("pgbench"), &[2184.221727], "");
        assert_reads(r"latency average = ([0-9.]+)", outputs!("pgbench"), &[0.457], "ms<");
        assert_reads(r"([0-9.]+) tps,", outputs!("pgbench"), &[2412.1], "tps");
        assert_reads(r"transferred \(([0-9.]+)", outputs!("sysbench"), &[5681.14], "MiB/sec");
        assert_reads(r"([0-9.]+) per second", outputs!("sysbench"), &[5_817_489.02], "/s");
        assert_reads(r"max: +(\S+)", outputs!("sysbench"), &[6.4], "ms<");
        assert_reads(r"total time: +([0-9.]+)", outputs!("sysbench"), &[1.0001], "s<");
        assert_reads(r"number of events: +(\d+)", outputs!("sysbench"), &[5_822_311.0], "");
        let redis = outputs!("redis-benchmark", "redis-benchmark-quiet");
        assert_reads(r"([0-9.]+) requests per", redis, &[63_025.21, 61_855.67], "requests/s");
        assert_reads(r"p50=([0-9.]+)", &redis[1..], &[0.487], "msec<");
        assert_reads(r"max\n +\S+ +(\S+)", &redis[..1], &[0.08], "msec<");
        let wrk = outputs!("wrk-fast", "wrk-slow");
        assert_reads(r"Requests/sec: +(\S+)", wrk, &[33_653.74, 311.71], "");
        assert_reads(r"Req/Sec +([0-9.]+)", wrk, &[33_900.0, 312.8], "");
        assert_reads(r"50% +([0-9.]+)", wrk, &[21.0, 3120.0], "us<");
        let unclear = MetricError::UnclearUnits("'7.70 MB'".into(), "'73.06 KB'".into());
        assert_eq!(read(r"Transfer/sec: +(\S+)", wrk), Err(unclear));
        let fio = outputs!("fio-slow", "fio-fast");
        assert_reads(r"IOPS=([0-9.]+)", fio, &[29_800.0, 4_310_000.0], "");
        assert_reads(r"BW=(\S+)", fio, &[116.0, 16_793.6], "MiB/s");
        assert_reads(r"BW=\S+ \(([0-9.]+)", fio, &[122.0, 17_700.0], "MB/s");
        assert_reads(r"bw \(.*avg=([0-9.]+)", fio, &[116_696.0, 16_689_438.72], "KiB/s");
        assert_reads(r"iops .*avg=([0-9.]+)", fio, &[29_174.0, 4_172_360.0], "");
        assert_reads(r"clat .*avg= *([0-9.]+)", fio, &[33.05, 0.02469], "usec<");
        assert_reads(r"clat .*max=(\d+)", fio, &[23_027.0, 1615.4], "usec<");
        assert_reads(r"99.00th=\[ *(\d+)", fio, &[47.0, 0.05], "usec<");
        assert_reads(r"Triad: +(\S+)", outputs!("hpcc-stream"), &[59.2891], "GB/s");
        assert_reads(r"Triad: +\S+ +(\S+)", outputs!("hpcc-stream"), &[0.0002], "<");
        let stream = "Function    Best Rate MB/s  Avg time\nCopy:    9000.5   0.02\nTriad:   8000.5   0.03\n";
        assert_reads(r"Triad:(.*)", &[stream], &[8000.5], "MB/s");
    }

    #[test]
    fn suffixes_are_scaled_whether_or_not_the_pattern_takes_them() {
        for pattern in [r"= (.*)", r"= ([0-9.]+)", r"= (\d+)"] {
            assert_reads(pattern, &["= 1.2M", "= 950k", "= 950"], &[1.2e6, 950e3, 950.0], "");
            assert_reads(pattern, &["= 950ms", "= 1.2 s\r\n", "= 1m2,5s"], &[950.0, 1200.0, 62_500.0], "ms<");
            assert_reads(pattern, &["= 950 ops/s", "= 1.2k ops/s", "= 2 Mops/sec"], &[950.0, 1200.0, 2e6], "ops/s");
            assert_reads(pattern, &["= 1 error", "= 3.2e+4 errors"], &[1.0, 32_000.0], "");
        }
        assert_reads(r"rate (.*)", &["rate none\nrate -3.2e+4", "rate .5", "rate 1-2"], &[-32_000.0, 0.5, 1.0], "");
        assert_reads(r"CPU\(s\): (\d+)", &["CPU(s): 4 min 3"], &[4.0], "");
        assert_reads(r"get,(\d+),", &["get,120,345"], &[120.0], "");
    }

    #[test]
    fn the_runs_together_show_the_decimal_mark() {
        assert_reads(r"\S+", &["0,25", "0,125"], &[0.25, 0.125], "");
        assert_reads(r"\S+", &["1.234,5", "987,5", "1.234", "1,250"], &[1234.5, 987.5, 1234.0, 1.25], "");
        assert_reads(
            r"\S+",
            &["1,234,567.5", "1,250", "12,34,567", "1'000"],
            &[1_234_567.5, 1250.0, 1_234_567.0, 1e3],
            "",
        );
        assert_reads(r"\S+", &["1.234", "987"], &[1.234, 987.0], "");
        let run = PrintedMetric::find(&Regex::new(".*").unwrap(), "1,250").unwrap();
        let with = |mark| MetricValues::of(std::slice::from_ref(&run), Some(mark)).unwrap().values[0];
        assert_eq!([DecimalMark::Point, DecimalMark::Comma].map(with), [1250.0, 1.25]);
    }

    #[test]
    fn what_is_ambiguous_is_named() {
        use MetricError::*;
        for (pattern, outputs, error) in [
            (r"rate (.*)", &["rate none\n5"][..], NoNumber),
            (r"\S+", &["1,250", "987"], UnclearComma("1,250".into())),
            (r"\S+", &["1,5", "2.5"], NoDecimalMark("1,5 and 2.5".into())),
            (r"([0-9.]+) ops", &["1,234.5 ops"], PartOfNumber("1,234.5".into())),
            (r"= ([0-9.]+)", &["= 0,25"], PartOfNumber("0,25".into())),
            (r"p99=\S+", &["p99=3"], SeveralNumbers("p99=3".into())),
            (r"= (.*)", &["= 1 234,5"], SeveralNumbers("1 234,5".into())),
            (r"= (.*)", &["= 1:02.5"], SeveralNumbers("1:02.5".into())),
            (r"\S+", &["1.02m"], UnclearSuffix("1.02".into())),
            (r"\d+", &["5 ms", "5"], OtherUnits("'5 ms'".into(), "'5'".into())),
            (r"\d+", &["5 Mtok", "900 Ktok"], OtherUnits("'5 Mtok'".into(), "'900 Ktok'".into())),
        ] {
            assert_eq!(read(pattern, outputs), Err(error));
        }
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn a_number_reads_the_same_in_every_locale(thousands in 1..1000u32, ones in 0..1000u32, cents in 0..100u32) {
            let expected = f64::from(thousands * 1000 + ones) + f64::from(cents) / 100.0;
            for (group, mark) in [("", '.'), ("", ','), (",", '.'), (".", ','), ("'", '.'), ("\u{202f}", ',')] {
                assert_reads("= (.*)", &[&format!("= {thousands}{group}{ones:03}{mark}{cents:02}")], &[expected], "");
            }
        }

        #[test]
        fn any_output_gives_a_finite_number_or_an_error(output in "[0-9.,eskmµ ():=/\n\u{a0}-]{0,30}") {
            for pattern in [r"(\d+)", r"=(.*)", r"\S+", r",(.?),", r"(\d),"] {
                prop_assert!(read(pattern, &[&output]).ok().is_none_or(|it| it.values[0].is_finite()));
            }
        }
    }
}
