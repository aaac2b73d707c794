//! The arguments of `trial`.

use std::ffi::OsString;
use std::time::Duration;

use regex_lite::{Regex, RegexBuilder};

use crate::cli::values::{self, PinTarget};
use crate::compare::DecimalMark;
use crate::report::Format;
use crate::text::parse_duration;

const MAX_ROUNDS: u32 = 100_000;
const MAX_SETTLE: Duration = Duration::from_hours(1);

/// Try placements and settings in turn, on a command or a running service, and name the best if the runs show one
#[derive(Debug, clap::Args)]
pub struct Trial {
    /// Two or more, each of these joined by ';': a selector, current, balanced, SETTING=VALUE, mem=POLICY, env:NAME=VALUE
    #[arg(required = true, value_name = "CANDIDATE")]
    pub(super) candidates: Vec<String>,

    /// Apply the candidates to this running workload, as for pin; the command is then its client, and is not pinned
    #[arg(long, value_parser = values::target)]
    pub(super) target: Option<PinTarget>,

    /// Move the target's own pages with it, and back
    #[arg(long, requires = "target")]
    pub(super) migrate: bool,

    /// Number of rounds, each with one measured run of each candidate
    #[arg(short = 'n', long = "runs", value_name = "N", default_value = "10", value_parser = rounds)]
    pub(super) rounds: u32,

    /// Number of rounds that come first and do not count
    #[arg(long, value_name = "N", default_value = "1", value_parser = clap::value_parser!(u32).range(..=i64::from(MAX_ROUNDS)))]
    pub(super) warmup: u32,

    /// How long to wait after a switch of the target or of a setting
    #[arg(long, value_name = "DURATION", default_value = "1s", value_parser = settle)]
    pub(super) settle: Duration,

    /// Compare the number that this captures from the output, with its unit, in place of the time; the last match counts
    #[arg(long, value_name = "REGEX", value_parser = pattern)]
    pub(super) metric: Option<Regex>,

    /// The lowest metric wins [default: if its unit is one of time]
    #[arg(long, requires = "metric")]
    pub(super) lower_is_better: bool,

    /// The highest metric wins, even if its unit is one of time
    #[arg(long, requires = "metric", conflicts_with = "lower_is_better")]
    pub(super) higher_is_better: bool,

    /// The decimal mark of the metric [default: the one that fits the numbers]
    #[arg(long, value_name = "MARK", ignore_case = true, requires = "metric")]
    pub(super) decimal: Option<DecimalMark>,

    /// Do not ask about the settings that the candidates name
    #[arg(short, long)]
    pub(super) yes: bool,

    /// Output format
    #[arg(long, ignore_case = true, default_value = "text")]
    pub(super) format: Format,

    /// The command and its arguments, after --
    #[arg(last = true, required = true, value_hint = clap::ValueHint::CommandWithArguments)]
    pub(super) command: Vec<OsString>,
}

impl Trial {
    pub(super) fn all_rounds(&self) -> usize {
        (self.warmup + self.rounds) as usize
    }
}

fn rounds(text: &str) -> Result<u32, &'static str> {
    Some(values::count(text)?).filter(|&rounds| rounds <= MAX_ROUNDS).ok_or("give at most 100000")
}

fn settle(text: &str) -> Result<Duration, &'static str> {
    parse_duration(text).filter(|&time| time <= MAX_SETTLE).ok_or("give a time from 0 to 1h, such as 10s")
}

fn pattern(text: &str) -> Result<Regex, regex_lite::Error> {
    RegexBuilder::new(text).multi_line(true).crlf(true).build()
}
