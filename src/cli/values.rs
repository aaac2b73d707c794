//! The values that flags take, in the forms that people type.

use std::collections::BTreeSet;
use std::time::Duration;

use clap::ValueEnum;
use clap::builder::PossibleValue;

use crate::bench::TestKind;
use crate::collect::process::PlacementChoice;
use crate::collect::{ClockSourceChoice, CounterChoice};
use crate::compare::DecimalMark;
use crate::findings::RULES;
use crate::history;
use crate::ids::Pid;
use crate::report::export::RowScope;
use crate::report::{CpuNotation, Format};
use crate::sys::memory::Policy;
use crate::text::{excerpt, parse_duration};
use crate::topology::Level;

/// `/proc/stat` counts in hundredths of a second, so shorter intervals are mostly noise.
const MIN_INTERVAL: Duration = Duration::from_millis(10);
const MAX_INTERVAL: Duration = Duration::from_hours(24);

pub fn duration(text: &str) -> Result<Duration, &'static str> {
    let duration = parse_duration(text).ok_or("give seconds such as 0.5, or a time such as 90s or 5m")?;
    (duration >= MIN_INTERVAL).then_some(duration).ok_or("give at least 0.01 seconds")
}

pub fn count(text: &str) -> Result<u32, &'static str> {
    text.trim().parse().ok().filter(|&count| count > 0).ok_or("give a whole number of at least 1")
}

/// `all` gives the highest number.
pub fn count_or_all(text: &str) -> Result<u32, &'static str> {
    if text.trim().eq_ignore_ascii_case("all") { Ok(u32::MAX) } else { count(text) }
}

pub fn interval(text: &str) -> Result<Duration, &'static str> {
    Some(duration(text)?).filter(|&interval| interval <= MAX_INTERVAL).ok_or("give at most 24 hours")
}

/// `64G`, `64 GiB`, `64gb` and `1.5T`, all in powers of 1024, and up to the next whole MiB.
pub fn bytes(text: &str) -> Result<u64, &'static str> {
    const MAX_MIB: f64 = (1u64 << 30) as f64;
    let text = text.trim().to_lowercase();
    let number = text.trim_end_matches(char::is_alphabetic);
    let mib_per_unit = match text[number.len()..].trim_end_matches('b').trim_end_matches('i') {
        "k" => 1.0 / 1024.0,
        "m" => 1.0,
        "g" => 1024.0,
        "t" => 1024.0 * 1024.0,
        _ => return Err("give a size with its unit, such as 64G or 512M"),
    };
    let mib =
        number.trim().parse().map(|number: f64| number * mib_per_unit).ok().filter(|mib| (1.0..=MAX_MIB).contains(mib));
    mib.map(|mib| (mib.ceil() as u64) << 20).ok_or("give a size from 1M to 1024T")
}

/// A number alone would be seconds, where days are meant.
pub fn keep(text: &str) -> Result<Duration, &'static str> {
    let keep = parse_duration(text).filter(|_| text.trim().ends_with(char::is_alphabetic));
    let keep = keep.ok_or("give a time with its unit, such as 12h, 30d or 8w")?;
    // `1m` and `6M` are likely to mean months.
    (Duration::from_hours(1)..=history::MAX_KEEP).contains(&keep).then_some(keep).ok_or("give a time from 1h to 1000d")
}

pub fn history_size(text: &str) -> Result<u64, &'static str> {
    Some(bytes(text)?).filter(|&bytes| bytes >= history::MIN_BYTES).ok_or("give at least 4M")
}

pub fn domain_name(text: &str) -> Result<String, &'static str> {
    let is_valid =
        !text.trim().is_empty() && !text.contains(|character: char| character == '/' || character.is_control());
    is_valid.then(|| text.trim().to_owned()).ok_or("give a name without slashes")
}

pub fn level(text: &str) -> Result<Level, &'static str> {
    Level::from_word(text).ok_or("give machine, socket, ccd, ccx, core or cpu")
}

fn pid(text: &str) -> Result<Pid, &'static str> {
    text.trim().parse().map(Pid).map_err(|_| "give the number of a process")
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split([',', ' ', '\n', '\r']).filter(|word| !word.is_empty())
}

/// In the order given, and each once.
pub type PidList = Vec<Pid>;

/// Separated by commas, or by the spaces and newlines that pidof and pgrep print.
pub fn pids(text: &str) -> Result<PidList, &'static str> {
    let (mut pids, mut seen) = (words(text).map(pid).collect::<Result<Vec<_>, _>>()?, BTreeSet::new());
    pids.retain(|&pid| seen.insert(pid));
    Ok(if pids.is_empty() { vec![pid(text)?] } else { pids })
}

pub type RuleList = Vec<&'static str>;

/// Ids of rules, separated by commas or spaces.
pub fn rules(text: &str) -> Result<RuleList, String> {
    let find = |word: &str| {
        let word = word.to_lowercase().replace('_', "-");
        let ids = RULES.iter().map(|rule| rule.id);
        ids.clone().find(|id| *id == word).ok_or_else(|| {
            let closest = ids.max_by(|a, b| strsim::jaro_winkler(a, &word).total_cmp(&strsim::jaro_winkler(b, &word)));
            format!("there is no rule '{}'; the closest is {}", excerpt(&word), closest.unwrap_or_default())
        })
    };
    let ids = words(text).map(find).collect::<Result<Vec<_>, _>>()?;
    if ids.is_empty() { Err("give the id of a rule, such as remote-memory".to_owned()) } else { Ok(ids) }
}

pub fn row_scope(text: &str) -> Result<RowScope, &'static str> {
    if ["workload", "workloads"].contains(&&*text.trim().to_lowercase()) {
        return Ok(RowScope::Workloads);
    }
    text.parse().map(RowScope::Parts).map_err(|_| "give machine, socket, node, ccd, ccx, core, cpu or workload")
}

/// What `pin` applies to.
#[derive(Clone, Debug)]
pub enum PinTarget {
    Pids(PidList),
    /// Such as `unit:postgresql`.
    Workload(String),
}

pub fn target(text: &str) -> Result<PinTarget, &'static str> {
    let is_list =
        text.chars().all(|character| character.is_ascii_digit() || character.is_whitespace() || character == ',');
    if is_list { pids(text).map(PinTarget::Pids) } else { Ok(PinTarget::Workload(text.trim().to_owned())) }
}

/// Names the variants of a type for clap, which the type's own module need not know about.
macro_rules! choices {
    ($type:ty { $($variant:ident: $name:literal $(| $alias:literal)*),* $(,)? }) => {
        impl ValueEnum for $type {
            fn value_variants<'a>() -> &'a [Self] {
                &[$(Self::$variant),*]
            }

            fn to_possible_value(&self) -> Option<PossibleValue> {
                Some(match self { $(Self::$variant => PossibleValue::new($name)$(.alias($alias))*),* })
            }
        }
    };
}

choices!(ClockSourceChoice { Auto: "auto", Perf: "perf", Msr: "msr", Rdpru: "rdpru", Proc: "proc" });
choices!(TestKind { Bandwidth: "bandwidth", Latency: "latency", Cores: "cores" | "core" });
choices!(CounterChoice { Basic: "basic", Uncore: "uncore", All: "all" });
choices!(PlacementChoice { Auto: "auto", Exact: "exact", Sampled: "sampled" });
choices!(CpuNotation { List: "list", Mask: "mask", KernelMask: "kernel-mask" | "kernel_mask", Omp: "omp" });
choices!(Policy { Local: "local", Preferred: "preferred", Bind: "bind", Interleave: "interleave" });
choices!(DecimalMark { Point: "point" | "dot" | ".", Comma: "comma" | "," });
choices!(Format { Text: "text" | "txt", Markdown: "markdown" | "md", Json: "json" });

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_are_read_with_and_without_units() {
        for (text, millis) in
            [("0.5", 500), (" 2 ", 2000), ("90S", 90_000), ("250ms", 250), ("1h 30m", 5_400_000), ("1.5s", 1500)]
        {
            assert_eq!(interval(text), Ok(Duration::from_millis(millis)), "{text}");
        }
        for text in ["0", "-1", "nan", "inf", "1e99", "soon", "", "-5s", "1,5"] {
            assert!(interval(text).is_err(), "{text}");
        }
    }
}
