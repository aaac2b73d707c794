//! The rule on placements of `balance` that have become too small.

use std::collections::BTreeMap;

use super::evidence::{Evidence, RuleResult};
use super::inputs::RuleInputs;
use crate::balance;
use crate::change::{Change, PinRequest};
use crate::model::{WorkloadFigures, WorkloadKey};
use crate::text::count;

/// A workload waits notably from this many CPUs, if that is also this share of what it runs.
const WAITING_CPUS: f64 = 0.25;
const WAITING_SHARE: f64 = 0.1;

fn waiting_cpus(workload: WorkloadFigures<'_>) -> Option<f64> {
    let time = workload.time()?;
    time.waiting.map(|waiting| waiting.value).filter(|&cpus| cpus >= WAITING_CPUS.max(WAITING_SHARE * time.running))
}

/// The wider pin of each workload that waits on the CPUs that `balance` gave it.
pub fn wider_pins(inputs: &RuleInputs<'_>) -> BTreeMap<WorkloadKey, PinRequest> {
    let balanced = inputs.figures.workloads().filter(|workload| workload.balanced().is_some());
    let waiting = balanced.filter(|&workload| waiting_cpus(workload).is_some());
    balance::widen(inputs.figures, waiting.map(|workload| workload.key().clone()).collect())
}

pub fn outgrown_placement(inputs: &RuleInputs<'_>) -> RuleResult {
    inputs.workloads()?;
    let topology = inputs.topology;
    let evaluate = |(key, pin): (WorkloadKey, PinRequest)| {
        let workload = inputs.figures.workload(&key)?;
        let now = &workload.balanced()?.cpus;
        let cure = if topology.nodes_of(&pin.cpus) == topology.nodes_of(now) {
            format!("It has room to grow on {}.", topology.describe_in_full(&pin.cpus))
        } else {
            "Its node has no room for it, so it is better left free.".to_owned()
        };
        let message = format!(
            "{} runs on {:.1} CPUs and waits for {:.1} more, in the {} that balance gave it: {}. {cure}",
            workload.label(),
            workload.time()?.running,
            waiting_cpus(workload)?,
            count(now.len(), "CPU"),
            topology.describe_in_full(now),
        );
        Some(Evidence::warn(message, inputs.remedy([Change::Pin(pin)])).about(workload.main().process.id.pid))
    };
    Ok(wider_pins(inputs).into_iter().filter_map(evaluate).collect())
}
