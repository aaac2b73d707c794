//! The JSON of findings, in a snapshot and from `check`.

use serde::Serialize;

use super::SCHEMA;
use crate::findings::{CheckReport, Finding};
use crate::ids::Pid;

#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub(super) struct Check<'a> {
    schema: u32,
    #[serde(flatten)]
    fields: Fields<'a>,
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
}

#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
struct SkippedRule<'a> {
    id: &'a str,
    reason: &'a str,
}

impl<'a> Fields<'a> {
    pub fn of(report: &'a CheckReport) -> Self {
        let found = |Finding { rule, evidence, workload, command }: &'a Finding| FindingFields {
            id: rule.id,
            level: evidence.level.name(),
            pid: evidence.pid,
            workload: workload.as_deref(),
            command: command.as_deref(),
            message: &evidence.message,
            why: rule.why,
            advice: rule.advice,
            remedy: &evidence.remedy.command,
        };
        let reasons = report.skipped.iter();
        let skipped = reasons.flat_map(|(reason, rules)| rules.iter().map(move |id| SkippedRule { id, reason }));
        Self { findings: report.findings.iter().map(found).collect(), not_judged: skipped.collect() }
    }
}

pub fn check(report: &CheckReport) -> serde_json::Result<String> {
    super::line(&Check { schema: SCHEMA, fields: Fields::of(report) })
}
