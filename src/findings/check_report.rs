//! The result of evaluating all rules.

use std::collections::BTreeSet;

use super::evidence::{Evidence, Severity, SkipReason};
use super::inputs::RuleInputs;
use super::placement;
use super::table::{OPTIONAL_RULES, RULES, Rule};
use crate::ids::{Pid, ProcessId};
use crate::model::{Constraint, Figures};
use crate::text::Text;

#[derive(Clone, Debug)]
pub struct Finding {
    pub rule: &'static Rule,
    pub evidence: Evidence,
    /// The name of the workload of its process. Unlike the pid, it stays the same across a restart.
    pub workload: Option<String>,
    /// The cgroup of that workload, which tells it from another of the same name.
    pub cgroup: Option<Text>,
    /// What limits it, where the remedy is about its placement or its quota.
    pub limits: Option<String>,
    /// That process's command line, if command lines were asked for.
    pub command: Option<Text>,
}

impl Finding {
    /// The limits, to follow the message. Where that is about cores or two guests, "it" would not say whose they are.
    pub fn limits_sentence(&self) -> Option<String> {
        let subject = self.workload.as_deref().filter(|name| !self.evidence.message.contains(name)).unwrap_or("It");
        Some(format!("{subject} is {}.", self.limits.as_ref()?))
    }

    pub fn message_with_limits(&self) -> String {
        let message = &self.evidence.message;
        self.limits_sentence().map_or_else(|| message.clone(), |limits| format!("{message} {limits}"))
    }

    /// `remote-memory (mysqld.service)`.
    pub fn label(&self) -> String {
        self.workload.as_ref().map_or_else(|| self.rule.id.to_owned(), |name| format!("{} ({name})", self.rule.id))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FixOutcome {
    Cured,
    Remains,
    /// Its rule could not be evaluated again.
    Unknown,
}

/// Identifies a finding across samples: its rule, its process, and its index among the findings that share both.
pub type FindingKey = (&'static str, Option<Pid>, usize);

#[derive(Clone, Debug, Default)]
pub struct CheckReport {
    /// Warnings first, and then in the order of the table.
    pub findings: Vec<Finding>,
    /// The skipped rules, grouped by reason.
    pub skipped: Vec<(SkipReason, Vec<&'static str>)>,
    pub choice: RuleChoice,
}

/// Which rules to evaluate.
#[derive(Clone, Debug, Default)]
pub struct RuleChoice {
    /// All rules, if it is empty.
    pub only: Vec<&'static str>,
    pub ignored: Vec<&'static str>,
}

impl RuleChoice {
    fn rules(&self) -> impl Iterator<Item = &'static Rule> {
        let is_chosen = |rule: &&Rule| self.only.is_empty() || self.only.contains(&rule.id);
        RULES.iter().filter(is_chosen).filter(|rule| !self.ignored.contains(&rule.id))
    }
}

fn limits(evidence: &Evidence, figures: &Figures) -> Option<String> {
    let workload = figures.workload_of(evidence.pid?)?;
    let subjects: Vec<_> = match evidence.needs.first() {
        Some(need) => workload.members().filter(|member| need.processes.contains(&member.process.id)).collect(),
        None if evidence.remedy.is_decision() => workload.members().collect(),
        None => return None,
    };
    Constraint::describe_all(&Constraint::of(&subjects, figures), figures.topology())
}

impl CheckReport {
    pub fn of(figures: &Figures) -> Self {
        Self::of_chosen(figures, &RuleChoice::default())
    }

    /// The remedies then serve these rules alone.
    pub fn of_chosen(figures: &Figures, choice: &RuleChoice) -> Self {
        let inputs = RuleInputs::new(figures);
        let mut report = Self { choice: choice.clone(), ..Self::default() };
        let finding = |rule, evidence: Evidence| Finding {
            rule,
            workload: evidence.pid.and_then(|pid| Some(figures.workload_of(pid)?.name())),
            cgroup: evidence.pid.and_then(|pid| figures.workload_of(pid)?.definition()?.cgroup.clone()),
            limits: limits(&evidence, figures),
            command: evidence.pid.and_then(|pid| figures.sample.command_of(pid).cloned()),
            evidence,
        };
        for rule in choice.rules() {
            match inputs.evaluate(rule.evaluate) {
                Ok(findings) => report.findings.extend(findings.into_iter().map(|evidence| finding(rule, evidence))),
                Err(reason) => match report.skipped.iter_mut().find(|(known, _)| *known == reason) {
                    Some((_, rules)) => rules.push(rule.id),
                    None => report.skipped.push((reason, vec![rule.id])),
                },
            }
        }
        report.findings.sort_by_key(|finding| finding.evidence.level);
        let mut evidence = Vec::from_iter(report.findings.iter_mut().map(|finding| &mut finding.evidence));
        placement::add_remedies(&mut evidence, &inputs);
        report.findings.retain(|finding| !finding.evidence.remedy.command.is_empty());
        report
    }

    /// Keeps the findings about these processes, and those about the whole machine.
    pub fn retain_about(&mut self, processes: &BTreeSet<ProcessId>) {
        self.findings.retain(|Finding { evidence, .. }| {
            evidence.pid.is_none_or(|pid| processes.iter().any(|process| process.pid == pid))
                || evidence.needs.iter().flat_map(|need| &need.processes).any(|process| processes.contains(process))
        });
    }

    pub fn count(&self, level: Severity) -> usize {
        self.findings.iter().filter(|finding| finding.evidence.level == level).count()
    }

    /// How many rules were evaluated.
    pub fn checked(&self) -> usize {
        self.choice.rules().count() - self.skipped.iter().map(|(_, rules)| rules.len()).sum::<usize>()
    }

    /// Whether a rule was skipped that `--strict` insists on.
    pub fn lacks_required_rule(&self) -> bool {
        self.skipped.iter().flat_map(|(_, rules)| rules).any(|id| !OPTIONAL_RULES.contains(id))
    }

    pub fn has_skipped(&self, rule: &str) -> bool {
        self.skipped.iter().any(|(_, rules)| rules.contains(&rule))
    }

    /// What this check says of a finding of an earlier one.
    pub fn outcome_of(&self, earlier: &Finding) -> FixOutcome {
        let is_same = |found: &Finding| {
            // Two units of one name differ in their cgroups. A container's cgroup changes when it is made anew.
            let is_namesake = found.cgroup != earlier.cgroup
                && found
                    .workload
                    .as_ref()
                    .is_some_and(|name| found.cgroup.as_ref().is_some_and(|it| it.ends_with(name)));
            found.rule.id == earlier.rule.id && found.workload == earlier.workload && !is_namesake
        };
        if self.findings.iter().any(is_same) {
            FixOutcome::Remains
        } else if self.has_skipped(earlier.rule.id) {
            FixOutcome::Unknown
        } else {
            FixOutcome::Cured
        }
    }

    /// The key of each finding, in order.
    pub fn keys(&self) -> Vec<FindingKey> {
        let mut keys: Vec<FindingKey> = Vec::new();
        for Finding { rule, evidence, .. } in &self.findings {
            let previous = keys.iter().rfind(|&&(id, pid, _)| (id, pid) == (rule.id, evidence.pid));
            keys.push((rule.id, evidence.pid, previous.map_or(0, |&(.., index)| index + 1)));
        }
        keys
    }

    /// `1 warning, 2 notes; 26 of 29 rules checked`.
    pub fn summary(&self) -> String {
        let [warnings, notes] =
            [(Severity::Warn, "warning"), (Severity::Note, "note")].map(|(level, noun)| match self.count(level) {
                0 => format!("no {noun}s"),
                number => crate::text::count(number, noun),
            });
        format!("{warnings}, {notes}; {} of {} rules checked", self.checked(), RULES.len())
    }
}
