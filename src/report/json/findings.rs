//! The JSON of findings, in a snapshot and from `check`.

use serde::Serialize;

use super::SCHEMA;
use super::pin::Undo;
use super::story::StoryFields;
use crate::change::ChangeReport;
use crate::feed::Episode;
use crate::findings::{CheckReport, Finding, FixOutcome, FixPlan, RuleChoice};
use crate::history::Story;
use crate::ids::Pid;

#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub(super) struct Check<'a> {
    schema: u32,
    #[serde(flatten)]
    fields: Fields<'a>,
    only: &'a [&'a str],
    ignored: &'a [&'a str],
    fix: Option<Fix<'a>>,
    story: Option<StoryFields<'a>>,
}

#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
struct Fix<'a> {
    applied: bool,
    remedies: Vec<Remedy<'a>>,
    steps: Vec<Undo<'a>>,
}

#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
struct Remedy<'a> {
    id: &'a str,
    workload: Option<&'a str>,
    remedy: &'a str,
    manual: bool,
    decision: bool,
    /// Whether it was applied, or in a dry run would be.
    chosen: bool,
    irreversible: &'a [String],
    warnings: &'a [String],
    cured: Option<bool>,
}

#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct EpisodeFields<'a> {
    id: &'a str,
    level: &'a str,
    workload: Option<&'a str>,
    message: &'a str,
    start: Option<String>,
    end: Option<String>,
    ongoing: bool,
}

impl<'a> EpisodeFields<'a> {
    pub fn of(Episode { finding, start, end, is_ongoing, .. }: &'a Episode) -> Self {
        let [start, end] = [start, end].map(|at| at.time.map(|time| format!("{time:.0}")));
        let (level, message) = (finding.evidence.level.name(), &finding.evidence.message);
        Self {
            id: finding.rule.id,
            level,
            workload: finding.workload.as_deref(),
            message,
            start,
            end,
            ongoing: *is_ongoing,
        }
    }
}

#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Fields<'a> {
    findings: Vec<FindingFields<'a>>,
    not_judged: Vec<SkippedRule<'a>>,
}

#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
struct FindingFields<'a> {
    id: &'a str,
    level: &'a str,
    pid: Option<Pid>,
    workload: Option<&'a str>,
    command: Option<&'a str>,
    message: &'a str,
    why: &'a str,
    advice: &'a str,
    remedy: &'a str,
    decision: bool,
    costs: &'a [String],
    alternative: Option<&'a str>,
    limits: Option<&'a str>,
}

#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
struct SkippedRule<'a> {
    id: &'a str,
    reason: &'a str,
}

impl<'a> Fields<'a> {
    pub fn of(report: &'a CheckReport) -> Self {
        let found = |Finding { rule, evidence, workload, command, limits, .. }: &'a Finding| FindingFields {
            id: rule.id,
            level: evidence.level.name(),
            pid: evidence.pid,
            workload: workload.as_deref(),
            command: command.as_deref(),
            message: &evidence.message,
            why: rule.why,
            advice: rule.advice,
            remedy: &evidence.remedy.command,
            decision: evidence.remedy.is_decision(),
            costs: &evidence.remedy.costs,
            alternative: evidence.alternative.as_ref().map(|pin| pin.command.as_str()),
            limits: limits.as_deref(),
        };
        let reasons = report.skipped.iter();
        let skipped = reasons.flat_map(|(reason, rules)| rules.iter().map(move |id| SkippedRule { id, reason }));
        Self { findings: report.findings.iter().map(found).collect(), not_judged: skipped.collect() }
    }
}

/// With a fix, `report` is the check after it, and `steps` are None if it was only previewed.
pub fn check(
    report: &CheckReport,
    story: Option<&Story>,
    plan: Option<&FixPlan>,
    steps: Option<&[ChangeReport]>,
) -> serde_json::Result<String> {
    let fix = plan.map(|plan| {
        let planned =
            plan.fixes.iter().map(|fix| (&fix.finding, plan.includes(fix), &fix.irreversible[..], &fix.warnings[..]));
        let remedies = planned.chain(plan.manual.iter().map(|finding| (finding, false, &[][..], &[][..])));
        let remedies = remedies.map(|(finding, chosen, irreversible, warnings)| Remedy {
            id: finding.rule.id,
            workload: finding.workload.as_deref(),
            remedy: &finding.evidence.remedy.command,
            manual: !finding.evidence.remedy.can_be_applied(),
            decision: finding.evidence.remedy.is_decision(),
            chosen,
            irreversible,
            warnings,
            cured: match report.outcome_of(finding) {
                FixOutcome::Unknown => None,
                outcome => steps.map(|_| outcome == FixOutcome::Cured),
            },
        });
        Fix {
            applied: steps.is_some(),
            remedies: remedies.collect(),
            steps: steps.into_iter().flatten().map(Undo::of).collect(),
        }
    });
    let RuleChoice { only, ignored } = &report.choice;
    super::line(&Check {
        schema: SCHEMA,
        fields: Fields::of(report),
        only,
        ignored,
        fix,
        story: story.map(StoryFields::of),
    })
}
