//! The JSON of `balance`.

use serde::Serialize;

use super::pin::Undo;
use super::{Cpus, SCHEMA, list, rounded};
use crate::balance::{self, Proposal, ProposedWorkload};
use crate::change::ChangeReport;

#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub(super) struct Balance<'a> {
    schema: u32,
    peak_source: &'static str,
    peak_seconds: f64,
    workloads: Vec<Workload<'a>>,
    before: Outlook,
    after: Outlook,
    warnings: &'a [String],
    command: Option<&'a str>,
    id: Option<String>,
    steps: Option<Vec<Undo<'a>>>,
}

#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
struct Workload<'a> {
    name: &'a str,
    target: &'a str,
    peak_cpus: f64,
    before: Cpus,
    after: Cpus,
    stays_because: Option<String>,
    freed_because: Option<String>,
    bytes_to_move: Option<u64>,
    lasting_advice: Option<&'a str>,
}

#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
struct Outlook {
    shared_l3s: usize,
    local_pct: Option<f64>,
}

/// `command` applies what is left to apply. `steps` is None unless something was applied.
pub fn balance(
    proposal: &Proposal,
    warnings: &[String],
    command: Option<&str>,
    steps: Option<&[ChangeReport]>,
) -> serde_json::Result<String> {
    let outlook = |outlook: balance::Outlook| Outlook {
        shared_l3s: outlook.shared_l3s,
        local_pct: outlook.local_pct.map(|pct| rounded(pct.value)),
    };
    super::line(&Balance {
        schema: SCHEMA,
        peak_source: proposal.peak_source.keyword(),
        peak_seconds: rounded(proposal.peak_source.seconds()),
        workloads: proposal.workloads.iter().map(workload).collect(),
        before: outlook(proposal.before),
        after: outlook(proposal.after),
        warnings,
        command,
        id: steps.into_iter().flatten().find_map(|step| step.id).map(|id| id.to_string()),
        steps: steps.map(|steps| steps.iter().map(Undo::of).collect()),
    })
}

fn workload(workload: &ProposedWorkload) -> Workload<'_> {
    let reason = workload.reason.as_ref().map(ToString::to_string);
    let (stays_because, freed_because) =
        if workload.after == workload.before { (reason, None) } else { (None, reason) };
    Workload {
        name: &workload.name,
        target: &workload.target,
        peak_cpus: rounded(workload.peak_cpus),
        before: list(&workload.before),
        after: list(&workload.after),
        stays_because,
        freed_because,
        bytes_to_move: workload.bytes_to_move,
        lasting_advice: workload.lasting_advice.as_deref(),
    }
}
