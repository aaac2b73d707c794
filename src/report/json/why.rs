//! The JSON of `why`.

use jiff::Timestamp;
use serde::Serialize;

use super::{SCHEMA, line, rounded};
use crate::findings::{Explanation, Finding, Shares};
use crate::model::{Figure, Figures, Neighbour, TopDown};
use crate::sample::ThreadPlacer;

#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub(super) struct Why<'a> {
    schema: u32,
    #[cfg_attr(test, schemars(with = "Option<String>"))]
    time: Option<Timestamp>,
    #[serde(flatten)]
    answer: Answer<'a>,
}

#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub(super) struct WhyList<'a> {
    schema: u32,
    #[cfg_attr(test, schemars(with = "Option<String>"))]
    time: Option<Timestamp>,
    seconds: f64,
    workloads: Vec<Answer<'a>>,
}

#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
struct Answer<'a> {
    workload: &'a str,
    guest: bool,
    seconds: f64,
    cpus: CpuTime,
    kernel_share_pct: Option<f64>,
    memory_stall_pct: Option<f64>,
    io_stall_pct: Option<f64>,
    refaults_per_s: Option<f64>,
    waited_behind: Vec<Share<'a>>,
    sibling_busy_pct: Option<f64>,
    siblings: Vec<Share<'a>>,
    l3_moves_per_s: Option<f64>,
    bzy_mhz: Option<f64>,
    limited_by: Option<Vec<&'static str>>,
    local_pct: Option<f64>,
    huge_page_pct: Option<f64>,
    ipc: Option<f64>,
    dram_fills_per_1k: Option<f64>,
    page_walks_per_1k: Option<f64>,
    remote_fill_pct: Option<f64>,
    pipeline: Option<Slots>,
    causes: Vec<Cause<'a>>,
    not_causes: &'a [&'a str],
    unexplained: &'a [&'a str],
    scheduler: Option<&'a str>,
    lost_records: Option<u64>,
    not_measured: Vec<Gap<'a>>,
    estimated: Vec<&'static str>,
}

#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
struct CpuTime {
    wanted: f64,
    running: f64,
    waiting: Option<f64>,
    throttled: Option<f64>,
}

#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
struct Share<'a> {
    workload: &'a str,
    itself: bool,
    share_pct: f64,
}

#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
struct Slots {
    retiring_pct: f64,
    frontend_pct: f64,
    bad_speculation_pct: f64,
    backend_pct: f64,
    backend_memory_pct: f64,
    smt_pct: f64,
}

#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
struct Cause<'a> {
    id: &'a str,
    level: &'static str,
    message: &'a str,
    advice: &'a str,
    remedy: &'a str,
    decision: bool,
}

#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
struct Gap<'a> {
    name: &'a str,
    reason: &'a str,
}

pub fn why(explanation: &Explanation, figures: &Figures) -> serde_json::Result<String> {
    line(&Why { schema: SCHEMA, time: figures.sample.time, answer: answer(explanation) })
}

pub fn why_list(losers: &[Explanation], figures: &Figures) -> serde_json::Result<String> {
    let time = figures.sample.time;
    let seconds = rounded(figures.seconds);
    line(&WhyList { schema: SCHEMA, time, seconds, workloads: losers.iter().map(answer).collect() })
}

fn answer(why: &Explanation) -> Answer<'_> {
    let mut estimated = Vec::new();
    let mut number = |name, figure: Option<Figure>| {
        if figure?.estimated {
            estimated.push(name);
        }
        Some(rounded(figure?.value))
    };
    let counted = |value: Option<f64>| Some(Figure { value: value?, estimated: why.pipeline?.is_estimate });
    let time = why.time;
    let pipeline = why.pipeline;
    let clock = why.clock.as_ref();
    let mut answer = Answer {
        workload: &why.name,
        guest: why.is_guest,
        seconds: rounded(why.seconds),
        cpus: CpuTime {
            wanted: rounded(time.wanted()),
            running: rounded(time.running),
            waiting: number("waiting", time.waiting),
            throttled: number("throttled", time.throttled),
        },
        kernel_share_pct: time.system_share.map(|share| rounded(share * 100.0)),
        memory_stall_pct: number("memory_stall_pct", why.memory_stall_pct),
        io_stall_pct: number("io_stall_pct", why.io_stall_pct),
        refaults_per_s: number("refaults_per_s", why.refaults_per_second),
        waited_behind: shares(&why.waited_behind, &why.name),
        sibling_busy_pct: number("sibling_busy_pct", why.sibling_busy_pct),
        siblings: shares(&why.siblings, &why.name),
        l3_moves_per_s: number("l3_moves_per_s", why.l3_moves_per_second),
        bzy_mhz: number("bzy_mhz", clock.map(|clock| clock.mhz)),
        limited_by: clock.and_then(|it| Some(it.limited_by.as_ref()?.iter().map(|cause| cause.name()).collect())),
        local_pct: number("local_pct", why.local_pct),
        huge_page_pct: number("huge_page_pct", why.huge_page_pct),
        ipc: number("ipc", counted(pipeline.map(|it| it.ipc))),
        dram_fills_per_1k: number("dram_fills_per_1k", counted(pipeline.map(|it| it.dram_fills))),
        page_walks_per_1k: number("page_walks_per_1k", counted(pipeline.map(|it| it.page_walks))),
        remote_fill_pct: number("remote_fill_pct", counted(pipeline.and_then(|it| it.remote_fill_pct))),
        pipeline: pipeline.and_then(|it| it.top_down).map(slots),
        causes: why.causes.iter().map(cause).collect(),
        not_causes: &why.not_causes,
        unexplained: &why.unexplained,
        scheduler: why.placer.as_ref().map(|placer| match placer {
            ThreadPlacer::Bpf(_) => "bpf",
            ThreadPlacer::CacheAware | ThreadPlacer::CacheAwareByDefault => "cache-aware",
        }),
        lost_records: why.lost_records,
        not_measured: why.not_measured.iter().map(|(name, reason)| Gap { name, reason }).collect(),
        estimated: Vec::new(),
    };
    let others = [
        ("wanted", time.waiting.is_none()),
        ("waited_behind", why.waited_behind.is_estimate),
        ("siblings", why.siblings.is_estimate),
        ("pipeline", pipeline.is_some_and(|it| it.is_estimate && it.top_down.is_some())),
    ];
    estimated.extend(others.into_iter().filter(|&(_, is_estimate)| is_estimate).map(|(name, _)| name));
    answer.estimated = estimated;
    answer
}

fn shares<'a>(shares: &'a Shares, own_name: &'a str) -> Vec<Share<'a>> {
    let share = |Neighbour { name, pct, .. }: &'a Neighbour| Share {
        workload: name.as_deref().unwrap_or(own_name),
        itself: name.is_none(),
        share_pct: rounded(*pct),
    };
    shares.neighbours.iter().map(share).collect()
}

fn slots(TopDown { retiring, frontend, bad_speculation, backend, backend_memory, smt }: TopDown) -> Slots {
    Slots {
        retiring_pct: rounded(retiring),
        frontend_pct: rounded(frontend),
        bad_speculation_pct: rounded(bad_speculation),
        backend_pct: rounded(backend),
        backend_memory_pct: rounded(backend_memory),
        smt_pct: rounded(smt),
    }
}

fn cause(Finding { rule, evidence, .. }: &Finding) -> Cause<'_> {
    Cause {
        id: rule.id,
        level: evidence.level.name(),
        message: &evidence.message,
        advice: rule.advice,
        remedy: &evidence.remedy.command,
        decision: evidence.remedy.is_decision(),
    }
}
