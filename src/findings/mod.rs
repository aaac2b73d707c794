//! The checks of the tuning guides: small pure functions behind one table.

mod binding;
mod guests;
mod inputs;
mod irqs;
mod locality;
mod memory;
mod platform;
mod power;
mod remedy;
mod table;
#[cfg(test)]
mod tests;
mod vcpus;

pub use inputs::{MIN_WATCH, worth_locating};
pub use table::RULES;

use self::inputs::RuleInputs;
use crate::change::{IrqRequest, PinRequest};
use crate::ids::Pid;
use crate::model::Figures;

/// Goes with every note.
pub const ON_NOTES: &str =
    "A note is a trade-off: choose one metric, and measure it several times before and after a change.";

/// Why a rule could not be judged.
type SkipReason = String;
type RuleResult = Result<Vec<Evidence>, SkipReason>;

#[derive(Debug)]
pub struct Rule {
    /// Stable, for scripts.
    pub id: &'static str,
    pub fires_when: &'static str,
    pub why: &'static str,
    /// What to do, in words.
    pub advice: &'static str,
    evaluate: fn(&RuleInputs<'_>) -> RuleResult,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Severity {
    /// It harms nearly any workload.
    Warn,
    /// A trade-off.
    Note,
}

impl Severity {
    pub fn name(self) -> &'static str {
        match self {
            Self::Warn => "warn",
            Self::Note => "note",
        }
    }

    fn warn_if(is_harmful: bool) -> Self {
        if is_harmful { Self::Warn } else { Self::Note }
    }
}

/// What a rule saw.
#[derive(Clone, Debug, PartialEq)]
pub struct Evidence {
    pub level: Severity,
    pub pid: Option<Pid>,
    pub message: String,
    /// A command to paste.
    pub remedy: String,
    pub cure: Option<Cure>,
}

impl Evidence {
    fn new(level: Severity, message: String, remedy: impl Into<String>) -> Self {
        Self { level, pid: None, message, remedy: remedy.into(), cure: None }
    }

    fn note(message: String, remedy: impl Into<String>) -> Self {
        Self::new(Severity::Note, message, remedy)
    }
}

/// The remedy, or its first step, where the picker can do it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Cure {
    Pin(PinRequest),
    Route(IrqRequest),
}

#[derive(Clone, Debug)]
pub struct Finding {
    pub rule: &'static Rule,
    pub evidence: Evidence,
}

/// Names a finding from sample to sample: its rule, its process, and its place among those with the same.
pub type FindingKey = (&'static str, Option<Pid>, usize);

#[derive(Clone, Debug, Default)]
pub struct CheckReport {
    /// Warnings first, and then in the order of the table.
    pub findings: Vec<Finding>,
    /// Each reason, with the rules that it kept from being judged.
    pub unjudged: Vec<(SkipReason, Vec<&'static str>)>,
}

impl CheckReport {
    pub fn of(figures: &Figures) -> Self {
        let (inputs, mut check_report) = (RuleInputs::new(figures), Self::default());
        for rule in RULES {
            match inputs.evaluate(rule) {
                Ok(seen) => check_report.findings.extend(seen.into_iter().map(|evidence| Finding { rule, evidence })),
                Err(gap) => match check_report.unjudged.iter_mut().find(|(known, _)| *known == gap) {
                    Some((_, rules)) => rules.push(rule.id),
                    None => check_report.unjudged.push((gap, vec![rule.id])),
                },
            }
        }
        check_report.findings.sort_by_key(|finding| finding.evidence.level);
        check_report
    }

    pub fn count(&self, level: Severity) -> usize {
        self.findings.iter().filter(|finding| finding.evidence.level == level).count()
    }

    pub fn skipped_rules(&self) -> usize {
        self.unjudged.iter().map(|(_, rules)| rules.len()).sum()
    }

    /// One for each finding, in order.
    pub fn keys(&self) -> Vec<FindingKey> {
        let mut keys: Vec<FindingKey> = Vec::new();
        for Finding { rule, evidence } in &self.findings {
            let namesake = keys.iter().rfind(|&&(id, pid, _)| (id, pid) == (rule.id, evidence.pid));
            keys.push((rule.id, evidence.pid, namesake.map_or(0, |&(.., place)| place + 1)));
        }
        keys
    }

    /// `1 warning, 2 notes; 26 of 29 rules judged`.
    pub fn summary(&self) -> String {
        let [warnings, notes] =
            [(Severity::Warn, "warning"), (Severity::Note, "note")].map(|(level, noun)| match self.count(level) {
                0 => format!("no {noun}"),
                number => crate::text::count(number, noun),
            });
        format!("{warnings}, {notes}; {} of {} rules judged", RULES.len() - self.skipped_rules(), RULES.len())
    }
}
