//! turbostat's flags, by the rules of `getopt_long_only`: one dash or two, any unambiguous prefix, and the first
//! word that is no flag starts the command. clap has no such mode.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use clap::ValueEnum;

use super::error::StatError;
use super::table::{CLOCK, FLAGS, FlagDefinition};
use crate::collect::ClockSourceChoice;
use crate::report::turbostat::{ColumnVisibilityChange, OFF_BY_DEFAULT, Rows, StatColumnArgs};

const MIN_INTERVAL: Duration = Duration::from_millis(1);
const MAX_INTERVAL: Duration = Duration::from_hours(24 * 366);

#[derive(Debug, Default, PartialEq)]
pub struct StatFlags {
    pub interval: Option<Duration>,
    pub iterations: Option<u64>,
    pub header_every: Option<u64>,
    pub choice: StatColumnArgs,
    pub rows: Rows,
    pub out: Option<PathBuf>,
    pub clock: ClockSourceChoice,
    pub quiet: bool,
    pub debug: bool,
    pub list: bool,
    pub no_msr: bool,
    pub no_perf: bool,
    pub help: bool,
    pub version: bool,
    pub command: Vec<OsString>,
}

impl StatFlags {
    pub fn parse(words: impl IntoIterator<Item = OsString>) -> Result<Self, StatError> {
        let mut flags = Self::default();
        let mut words = words.into_iter().peekable();
        while let Some(word) = words.next_if(|word| word.len() > 1 && word.as_encoded_bytes().starts_with(b"-")) {
            let word = word.to_string_lossy().into_owned();
            if word == "--" {
                break;
            }
            for (FlagDefinition { letter, value, .. }, attached) in resolve(&word)? {
                let takes_value = value.is_some();
                let value = attached.map(OsString::from).or_else(|| takes_value.then(|| words.next()).flatten());
                match value {
                    None if takes_value => return Err(misuse(format!("{word} needs a value"))),
                    value => flags.set(letter, value.unwrap_or_default())?,
                }
            }
        }
        flags.command = words.collect();
        Ok(flags)
    }

    fn set(&mut self, letter: char, value: OsString) -> Result<(), StatError> {
        let text = value.to_string_lossy().trim().to_owned();
        let count = || {
            text.parse()
                .ok()
                .filter(|&count| count > 0)
                .ok_or_else(|| StatError(2, format!("iterations '{text}': give a whole number from 1 on")))
        };
        let steps = &mut self.choice.steps;
        match letter {
            'i' => self.interval = Some(interval(&text)?),
            'n' => self.iterations = Some(count()?),
            'N' => self.header_every = Some(count()?),
            's' => steps.push((ColumnVisibilityChange::Show, text)),
            'H' => steps.push((ColumnVisibilityChange::Hide, text)),
            'e' => steps.push((ColumnVisibilityChange::Enable, text)),
            'd' | 'l' => {
                steps.push((ColumnVisibilityChange::Enable, OFF_BY_DEFAULT.to_owned()));
                *(if letter == 'd' { &mut self.debug } else { &mut self.list }) = true;
            }
            'c' => self.rows = rows(&text, &self.rows)?,
            'o' => self.out = Some(value.into()),
            'S' => self.choice.summary_only = true,
            'J' => self.choice.joules = true,
            'q' => self.quiet = true,
            'M' => self.no_msr = true,
            'P' => self.no_perf = true,
            'h' => self.help = true,
            'v' => self.version = true,
            'a' | 'D' => return Err(StatError(1, "--add and --Dump are not supported; leave them out".to_owned())),
            // They change nothing on AMD.
            'T' | 'I' | 'f' => {}
            _ => {
                self.clock = ClockSourceChoice::from_str(&text, true)
                    .map_err(|_| misuse("--clock takes auto, perf, msr, rdpru or proc".into()))?
            }
        }
        Ok(())
    }
}

fn misuse(problem: String) -> StatError {
    StatError(1, format!("{problem}; see epyctop stat --help"))
}

/// The flags in a word, each with its value if that is in the same word.
fn resolve(word: &str) -> Result<Vec<(FlagDefinition, Option<&str>)>, StatError> {
    let body = word.strip_prefix("--").unwrap_or(&word[1..]);
    let (name, value) = body.split_once('=').map_or((body, None), |(name, value)| (name, Some(value)));
    let short = |letter| FLAGS.into_iter().find(|flag| flag.letter == letter && !word.starts_with("--"));
    // It meant that before turbostat had --no-msr.
    let name = if name == "n" { "num_iterations" } else { name };
    let exact = FLAGS.into_iter().chain([CLOCK]).find(|flag| flag.name == name);
    let by_prefix: Vec<_> = FLAGS.into_iter().filter(|flag| !name.is_empty() && flag.name.starts_with(name)).collect();
    let is_one_letter = body.len() == 1 && body.chars().all(|letter| short(letter).is_some());
    match (exact.as_slice(), by_prefix.as_slice()) {
        _ if is_one_letter => {}
        ([flag], _) | ([], [flag]) if flag.value.is_none() && value.is_some() => {
            return Err(misuse(format!("--{name} takes no value")));
        }
        ([flag], _) | (_, [flag]) => return Ok(vec![(*flag, value)]),
        (_, [one, other, ..]) => return Err(misuse(format!("{word} may be --{} or --{}", one.name, other.name))),
        _ => {}
    }
    let mut flags = Vec::new();
    for (index, letter) in body.char_indices() {
        let flag = short(letter).ok_or_else(|| misuse(format!("there is no flag {word}")))?;
        flags.push((flag, Some(&body[index + 1..]).filter(|rest| flag.value.is_some() && !rest.is_empty())));
        if flag.value.is_some() {
            break;
        }
    }
    Ok(flags)
}

fn interval(text: &str) -> Result<Duration, StatError> {
    let interval =
        crate::text::parse_duration(text).filter(|interval| (MIN_INTERVAL..=MAX_INTERVAL).contains(interval));
    interval.ok_or_else(|| {
        StatError(2, format!("interval '{text}' is too small or no time; give from 0.001 seconds to a year"))
    })
}

/// Lists add up.
fn rows(text: &str, so_far: &Rows) -> Result<Rows, StatError> {
    let cpus = text.replace("..", "-").parse::<crate::ids::CpuSet>().ok().filter(|cpus| !cpus.is_empty());
    match (text.to_lowercase().as_str(), cpus, so_far) {
        ("core", ..) => Ok(Rows::FirstOfCore),
        ("package", ..) => Ok(Rows::FirstOfPackage),
        (_, Some(cpus), Rows::Only(earlier)) => Ok(Rows::Only(&cpus | earlier)),
        (_, Some(cpus), _) => Ok(Rows::Only(cpus)),
        (_, None, _) => {
            Err(StatError(255, format!("--cpu {text} is malformed; give core, package or CPUs such as 1,8..11,20-23")))
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn parse(line: &str) -> Result<StatFlags, u8> {
        StatFlags::parse(line.split(' ').map(OsString::from)).map_err(|refusal| refusal.0)
    }

    #[test]
    fn every_spelling_means_the_same() {
        let expected =
            parse("--quiet --Summary --interval 0.5 --num_iterations 2 --header_iterations 3 --hide IRQ --cpu 1,8-9");
        assert_eq!(
            expected.as_ref().map(|flags| (flags.interval, flags.header_every)),
            Ok((Some(Duration::from_millis(500)), Some(3)))
        );
        for line in [
            "-q -S -i 0.5 -n 2 -N 3 -H IRQ -c 1,8..9",
            "-qSi0.5 -n2 -N3 -HIRQ -c1 -c8-9",
            "-quiet -Sum -int 0.5 --n 2 -hea=3 --hi=IRQ --c 1,8,9",
        ] {
            assert_eq!(parse(line), expected, "{line}");
        }
    }

    #[test]
    fn the_first_other_word_starts_the_command() {
        assert_eq!(parse("-d sleep -q 1").map(|flags| (flags.quiet, flags.command.len())), Ok((false, 3)));
        assert_eq!(parse("-- -q").unwrap().command, ["-q"]);
    }

    #[test]
    fn mistakes_have_turbostats_statuses() {
        let lines = ["--bogus", "--h", "--quiet=1", "-i", "-i 0", "-n 0", "-c 3-1", "-c 0-4294967295"];
        assert_eq!(lines.map(|line| parse(line).unwrap_err()), [1, 1, 1, 1, 2, 2, 255, 255]);
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn any_words_are_flags_or_refused(line in "(-{0,2}[a-zHNSé=.0-9]{0,5} ){0,5}") {
            prop_assert!(matches!(parse(&line), Ok(_) | Err(1 | 2 | 255)));
        }
    }
}
