//! The unit of a number that another program has printed: after it, in its label, or above its column.

/// What all units of time are multiples of.
const SECOND: &str = "second";

const TIMES: [(&[&str], f64); 6] = [
    (&["ns", "nsec", "nsecs", "nanosecond", "nanoseconds"], 1e-9),
    (&["us", "µs", "μs", "usec", "usecs", "microsecond", "microseconds"], 1e-6),
    (&["ms", "msec", "msecs", "millisecond", "milliseconds"], 1e-3),
    (&["s", "sec", "secs", "second", "seconds"], 1.0),
    (&["min", "mins", "minute", "minutes"], 60.0),
    (&["h", "hour", "hours"], 3600.0),
];
const KIB: f64 = 1024.0;
#[rustfmt::skip]
const PREFIXES: [(&str, f64); 10] = [
    ("Ki", KIB), ("Mi", KIB * KIB), ("Gi", KIB * KIB * KIB), ("Ti", KIB * KIB * KIB * KIB),
    ("k", 1e3), ("K", 1e3), ("M", 1e6), ("G", 1e9), ("T", 1e12), ("", 1.0),
];

#[derive(Clone, Debug, PartialEq)]
pub struct PrintedUnit {
    /// As it was printed. Empty if there is none.
    pub name: String,
    /// Units with the same base can be converted, by their factors.
    base: String,
    factor: f64,
    /// False for a word that may be no unit at all.
    pub is_known: bool,
    /// As in `MB`, which is 1024 KB for wrk and 1000 kB for others.
    has_unclear_prefix: bool,
}

pub enum Mismatch {
    OtherKind,
    UnclearPrefix,
}

impl PrintedUnit {
    /// It matches only the same word, in the singular or the plural.
    fn unknown(word: &str) -> Self {
        let name = word.to_owned();
        let base = format!("?{}", word.strip_suffix('s').unwrap_or(word));
        Self { name, base, factor: 1.0, is_known: false, has_unclear_prefix: false }
    }

    pub fn seconds() -> Self {
        Self { base: SECOND.into(), is_known: true, ..Self::unknown("s") }
    }

    fn known(name: &str) -> Option<Self> {
        let (head, per) = name.split_once('/').unwrap_or((name, ""));
        let per = if time_factor(per) == Some(1.0) { "s" } else { per };
        let prefixed =
            |&(prefix, factor): &(&'static str, f64)| Some((prefix, base_of(head.strip_prefix(prefix)?)?, factor));
        let (prefix, base, factor) = match time_factor(head) {
            Some(factor) => ("", SECOND.to_owned(), factor),
            None => PREFIXES.iter().find_map(prefixed)?,
        };
        // fio, dd and STREAM write their decimal rates as kB/s, MB/s and GB/s.
        let is_decimal = prefix == "k" || (prefix != "K" && name.ends_with("B/s"));
        let has_unclear_prefix = base == "byte" && prefix.len() == 1 && !is_decimal;
        let base = if per.is_empty() { base } else { format!("{base}/{per}") };
        (!base.is_empty()).then(|| Self { name: name.to_owned(), base, factor, is_known: true, has_unclear_prefix })
    }

    pub fn is_time(&self) -> bool {
        self.base.starts_with(SECOND)
    }

    /// How many of `other` one of this unit is.
    pub fn factor_to(&self, other: &Self) -> Result<f64, Mismatch> {
        if self.base != other.base {
            return Err(Mismatch::OtherKind);
        }
        if self.factor != other.factor && (self.has_unclear_prefix || other.has_unclear_prefix) {
            return Err(Mismatch::UnclearPrefix);
        }
        Ok(self.factor / other.factor)
    }

    /// The unit of the number between `before` and `after`, and the multiplier of a suffix such as `k`.
    pub fn around(before: &str, after: &str) -> (Self, f64) {
        let (word, rest) = next_word(after);
        let (multiplier, after) = multiplier_of(word).map_or((1.0, after), |multiplier| (multiplier, rest));
        let (word, rest) = next_word(after);
        let is_attached = !word.is_empty() && after.starts_with(word);
        let unit = match (word, next_word(rest).0) {
            ("per", second) if time_factor(second) == Some(1.0) => Self::known("/s"),
            (_, "per") if time_factor(next_word(next_word(rest).1).0) == Some(1.0) => {
                let name = format!("{word}/s");
                Self::known(&name).or(Some(Self { is_known: true, ..Self::unknown(&name) }))
            }
            _ if is_attached => Self::known(word).or(Some(Self::unknown(word))),
            // As in "avg 5 min 3", it names the next number.
            ("min", _) => None,
            _ => Self::known(word),
        };
        let unit = unit.or_else(|| of_label(before)).or_else(|| of_column(before, after));
        (unit.unwrap_or_else(|| Self::unknown(word)), multiplier)
    }
}

fn time_factor(word: &str) -> Option<f64> {
    TIMES.iter().find(|(names, _)| names.contains(&word)).map(|&(_, factor)| factor)
}

fn multiplier_of(word: &str) -> Option<f64> {
    let words = [("thousand", 1e3), ("million", 1e6), ("billion", 1e9)];
    PREFIXES.iter().chain(&words).find(|(name, _)| *name == word && !word.is_empty()).map(|&(_, factor)| factor)
}

/// A unit that takes a prefix, in one spelling.
fn base_of(word: &str) -> Option<String> {
    let lower = word.to_lowercase();
    match (word, &*lower) {
        ("B", _) | (_, "byte" | "bytes") => Some("byte".to_owned()),
        (_, "b" | "bit" | "bits") => Some("bit".to_owned()),
        (_, "op" | "ops") => Some("op".to_owned()),
        (_, "bps") => Some(word.to_owned()),
        (_, "" | "%" | "iops" | "flop" | "flops" | "hz" | "req" | "tps" | "qps" | "rps" | "pps") => Some(lower),
        _ => None,
    }
}

/// The word that follows at once or after one space, and the rest. A word before `=` or `:` names the next number.
fn next_word(text: &str) -> (&str, &str) {
    let start = text.strip_prefix([' ', '\u{a0}', '\u{202f}']).unwrap_or(text);
    let end = start.find(|it: char| !it.is_alphabetic() && !matches!(it, '/' | '%')).unwrap_or(start.len());
    let word = start[..end].trim_end_matches('/');
    let rest = &start[word.len()..];
    let is_label = start.len() < text.len() && rest.trim_start_matches(char::is_numeric).starts_with(['=', ':']);
    if is_label { ("", text) } else { (word, rest) }
}

/// As in `clat (usec)`, and not in `CPU(s)`.
fn in_brackets(label: &str) -> Option<PrintedUnit> {
    let (name, rest) = label.rsplit_once(['(', '['])?;
    let word = rest.split_once([')', ']'])?.0.trim();
    let is_plural = word == "s" && !name.ends_with(' ') && !name.to_lowercase().ends_with("time");
    if is_plural { None } else { PrintedUnit::known(word) }
}

/// From the line's own label, or else from that of the block which the line is indented under. fio changes these
/// from run to run.
fn of_label(before: &str) -> Option<PrintedUnit> {
    let indent = |line: &str| line.len() - line.trim_start().len();
    let mut lines = before.rsplit('\n');
    let own = lines.next()?;
    own.split([':', '=']).next().and_then(in_brackets).or_else(|| {
        let parent = lines.find(|line| line.trim().is_empty() || indent(line) < indent(own))?;
        in_brackets(parent.trim_end().strip_suffix(':')?)
    })
}

/// From a table's heading, as STREAM prints it. Headings may hold single spaces.
fn of_column(before: &str, after: &str) -> Option<PrintedUnit> {
    let mut lines = before.rsplit('\n');
    let column = lines.next()?.split_whitespace().count();
    let columns = column + 1 + after.split('\n').next()?.split_whitespace().count();
    let is_row = |line: &&str| line.contains(char::is_numeric) && line.split_whitespace().count() == columns;
    let headings = lines.find(|line| !is_row(line))?.split("  ").map(str::trim).filter(|it| !it.is_empty());
    let headings = Vec::from_iter(headings);
    if headings.len() != columns || columns < 2 {
        return None;
    }
    let last_word = headings[column].rsplit(' ').next()?;
    if ["time", "latency"].contains(&&*last_word.to_lowercase()) {
        return Some(PrintedUnit { base: format!("{SECOND}?"), ..PrintedUnit::unknown(last_word) });
    }
    in_brackets(headings[column]).or_else(|| PrintedUnit::known(last_word).filter(|_| last_word != "min"))
}
