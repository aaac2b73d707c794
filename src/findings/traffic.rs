//! Rules on memory traffic, and on the limits that a socket's firmware applies.

use super::evidence::{Evidence, RuleResult, SkipReason};
use super::inputs::RuleInputs;
use crate::ids::{CpuSet, Pid};
use crate::model::{MetricColumn, metric};
use crate::sample::{Counter, LimitCause, Sample, SocketLimits, SourceStatus};
use crate::topology::{Level, Node, Part};

/// STREAM reaches 80 to 85% of the peak, and latency rises steeply before that.
const SATURATED_PCT: f64 = 70.0;
const REMOTE_PCT: f64 = 50.0;
/// Fewer remote fills than this cost too little time to matter.
const MIN_REMOTE_FILLS_PER_SECOND: f64 = 100_000.0;
const AT_POWER_LIMIT: f64 = 0.98;

fn unmeasured(what: &str, source: &SourceStatus) -> SkipReason {
    source
        .limitation()
        .map_or_else(|| format!("{what} was not collected"), |limitation| format!("{what}: {limitation}"))
}

/// The process that used some CPUs most, and a sentence on it: ` The busiest there is mysqld.service.`
fn busiest_on(cpus: &CpuSet, inputs: &RuleInputs<'_>) -> (Option<Pid>, String) {
    let pid = inputs.figures.occupants(cpus).first().map(|top| top.figures.process.id.pid);
    let workload = pid.and_then(|pid| inputs.figures.workload_of(pid));
    (pid, workload.map(|workload| format!(" The busiest there is {}.", workload.label())).unwrap_or_default())
}

pub fn bandwidth_saturated(inputs: &RuleInputs<'_>) -> RuleResult {
    inputs.require_rates()?;
    let (figures, topology) = (inputs.figures, inputs.topology);
    let require = |column: MetricColumn, what, source| {
        column.read(figures.usage(Part::Machine)).map_err(|_| unmeasured(what, source))
    };
    require(metric::DRAM, "DRAM traffic", &figures.host().sources.dram)?;
    require(metric::DRAM_PEAK, "the peak of DRAM", &figures.host().sources.limits)?;
    let load = |socket| metric::DRAM_LOAD.value(figures.usage(socket));
    let evaluate = |socket: Part| {
        let pct = load(socket).filter(|&pct| pct >= SATURATED_PCT)?;
        let [rate, peak] =
            [metric::DRAM, metric::DRAM_PEAK].map(|column| column.format_within(figures.usage(socket), 0));
        let (_, busiest) = busiest_on(topology.cpus_of(socket), inputs);
        let message =
            format!("{socket} moves {rate} GB/s, which is {pct:.0}% of its memory's peak of {peak}.{busiest}");
        let has_room = topology.parts(Level::Socket).any(|other| load(other).is_some_and(|other| other < pct / 2.0));
        let cpus = if has_room { "all".to_owned() } else { format!("socket:{} --no-smt", socket.number()) };
        Some(
            Evidence::note(message, format!("epyctop run {cpus} --per ccx -- COMMAND"))
                .on_cpus(topology.cpus_of(socket)),
        )
    };
    Ok(topology.parts(Level::Socket).filter_map(evaluate).collect())
}

pub fn remote_traffic(inputs: &RuleInputs<'_>) -> RuleResult {
    inputs.require_rates()?;
    let figures = inputs.figures;
    figures
        .usage(Part::Machine)
        .per_second(Counter::DramFills)
        .map_err(|_| unmeasured("the share of remote memory accesses", &figures.host().sources.fills))?;
    let busy = inputs.cpus_used(50.0..);
    let evaluate = |node: &Node| {
        let cpus = &node.cpus & &busy;
        let usage = figures.usage_of(&cpus);
        let pct = metric::REMOTE_FILLS.value(&usage).filter(|&pct| pct > REMOTE_PCT && node.has_memory)?;
        usage.per_second(Counter::RemoteFills).ok().filter(|fills| fills.value >= MIN_REMOTE_FILLS_PER_SECOND)?;
        let (pid, busiest) = busiest_on(&cpus, inputs);
        let message = format!(
            "The busy CPUs of node {} get {pct:.0}% of their fills from another node's DRAM.{busiest}",
            node.id
        );
        let remedy =
            format!("epyctop --snapshot --counters all{}", pid.map(|pid| format!(" --pid {pid}")).unwrap_or_default());
        Some(Evidence { pid, ..Evidence::note(message, remedy) })
    };
    Ok(inputs.topology.nodes().iter().filter_map(evaluate).collect())
}

fn each_socket(inputs: &RuleInputs<'_>, evaluate: impl Fn(Part, &SocketLimits) -> Option<Evidence>) -> RuleResult {
    let Sample { system, host, .. } = &*inputs.figures.sample;
    let limits = system.limits.as_ref().ok_or_else(|| unmeasured("what limits the clock", &host.sources.limits))?;
    let of_socket = |limits: &SocketLimits| {
        let socket = Level::Socket.part(limits.socket);
        Some(evaluate(socket, limits)?.on_cpus(inputs.topology.cpus_of(socket)))
    };
    Ok(limits.iter().filter_map(of_socket).collect())
}

/// `is held to 2500 MHz by PPT`, if one of these is a cause.
fn held_by(limits: &SocketLimits, causes: [LimitCause; 2]) -> Option<String> {
    let names =
        limits.causes()?.into_iter().filter(|cause| causes.contains(cause)).map(|cause| cause.name().to_owned());
    let clock = limits.limit_mhz.map_or_else(|| "back".to_owned(), |mhz| format!("to {mhz} MHz"));
    Some(format!("is held {clock} by {}", names.reduce(|all, name| format!("{all} and {name}"))?))
}

pub fn power_limited(inputs: &RuleInputs<'_>) -> RuleResult {
    each_socket(inputs, |socket, limits| {
        let milliwatts = limits.milliwatts.zip(limits.limit_milliwatts);
        let watts = milliwatts.map(|(now, limit)| [now, limit].map(|it| f64::from(it) / 1e3));
        // Milan's firmware names no cause.
        let is_at_limit =
            limits.cause_bits.is_none() && watts.is_some_and(|[now, limit]| now >= AT_POWER_LIMIT * limit);
        let state = held_by(limits, [LimitCause::Power, LimitCause::Current])
            .or(is_at_limit.then(|| "is at its power limit".into()))?;
        let watts = watts.map(|[now, limit]| format!(", and draws {now:.0} of {limit:.0} W")).unwrap_or_default();
        Some(Evidence::note(format!("{socket} {state}{watts}."), "epyctop --snapshot --depth ccd"))
    })
}

pub fn thermal_limited(inputs: &RuleInputs<'_>) -> RuleResult {
    each_socket(inputs, |socket, limits| {
        let state = held_by(limits, [LimitCause::Thermal, LimitCause::Prochot])?;
        let celsius =
            metric::TEMPERATURE.value(inputs.figures.usage(socket)).map(|celsius| format!(", at {celsius:.0} °C"));
        Some(Evidence::warn(format!("{socket} {state}{}.", celsius.unwrap_or_default()), "ipmitool sdr elist"))
    })
}
