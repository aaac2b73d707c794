//! The sentences and rows of an explanation, which all layouts share.

use jiff::Timestamp;

use crate::findings::{Clock, Explanation, Shares};
use crate::model::{Figure, Pipeline};
use crate::sample::{LimitCause, ThreadPlacer};
use crate::text::{ABSENT, or_absent, per_second, shorten};

const MAX_NAMED: usize = 3;
const MAX_NAME_CELLS: usize = 32;

pub struct Row {
    pub label: &'static str,
    pub value: String,
    /// Of the wanted time, for the rows that divide it.
    pub pct: Option<Figure>,
    pub detail: String,
}

fn marked(value: f64, estimated: bool, decimals: usize) -> String {
    Figure { value, estimated }.with_decimals(decimals)
}

pub fn percent(figure: Option<Figure>) -> String {
    or_absent(figure.map(|figure| figure.with_decimals(0) + "%"))
}

/// With fewer decimals where the workload is large.
pub fn cpus(figure: Option<Figure>, why: &Explanation) -> String {
    or_absent(figure.map(|figure| figure.with_decimals(if why.time.wanted() < 9.995 { 2 } else { 1 })))
}

pub fn wanted(why: &Explanation) -> Figure {
    Figure { value: why.time.wanted(), estimated: why.time.waiting.is_none() }
}

/// `over 5 s`, and for the past `over 25 s until 2026-12-30 03:00:00 UTC`.
pub fn span(seconds: f64, end: Option<Timestamp>) -> String {
    let length = match seconds {
        ..1.95 => format!("{seconds:.2} s"),
        ..120.0 => format!("{seconds:.0} s"),
        ..7200.0 => format!("{:.0} min", seconds / 60.0),
        _ => format!("{:.1} h", seconds / 3600.0),
    };
    format!("over {length}{}", end.map(|end| format!(" until {}", end.strftime("%F %T UTC"))).unwrap_or_default())
}

pub fn headline(why: &Explanation, end: Option<Timestamp>) -> String {
    let [wanted, got] = [wanted(why), Figure::exact(why.time.running)].map(|figure| cpus(Some(figure), why));
    format!("{} wanted {wanted} CPUs and got {got}, {}.", shorten(&why.name, 60), span(why.seconds, end))
}

pub fn threads(why: &Explanation) -> &'static str {
    if why.is_guest { "Its vCPUs" } else { "Its threads" }
}

/// `itself 71%, backup.service 29%`.
fn names(shares: &Shares) -> String {
    let named = shares.neighbours.iter().take(MAX_NAMED).map(|neighbour| {
        let name = shorten(neighbour.name.as_deref().unwrap_or("itself"), MAX_NAME_CELLS);
        format!("{name} {}%", marked(neighbour.pct, shares.is_estimate, 0))
    });
    Vec::from_iter(named).join(", ")
}

pub fn time_rows(why: &Explanation) -> [Row; 3] {
    let time = &why.time;
    // A share of nearly nothing would draw a long bar for a workload that hardly wanted to run.
    let has_shares = time.waiting.is_some() && time.wanted() >= 0.01;
    let row = |label, figure: Option<Figure>, detail| Row {
        label,
        value: cpus(figure, why),
        pct: figure.filter(|_| has_shares).map(|it| Figure { value: time.pct_of_wanted(it.value), ..it }),
        detail,
    };
    let modes = time.system_share.filter(|_| why.is_running()).map(|share| (share * 100.0).round());
    let modes = modes.map(|system| format!("{:.0}% user, {system:.0}% kernel", 100.0 - system));
    let behind = Some(names(&why.waited_behind)).filter(|names| !names.is_empty()).map(|it| format!("behind {it}"));
    [
        row("ran", Some(Figure::exact(time.running)), modes.unwrap_or_default()),
        row("waited for a CPU", time.waiting, behind.unwrap_or_default()),
        row("were throttled", time.throttled, String::new()),
    ]
}

pub fn stalls(why: &Explanation) -> Option<String> {
    let refaults = why.refaults_per_second.filter(|refaults| refaults.value >= 1.0);
    let refaults = refaults.map(|refaults| format!(" ({} refaults/s)", per_second(Some(refaults.value))));
    why.memory_stall_pct.or(why.io_stall_pct).map(|_| {
        let [memory, disk] = [why.memory_stall_pct, why.io_stall_pct].map(percent);
        format!(
            "Some thread stalled on memory {memory} of the time{}, and on disk {disk}.",
            refaults.unwrap_or_default()
        )
    })
}

/// Those that were measured.
pub fn quality_rows(why: &Explanation) -> Vec<Row> {
    let mut rows = Vec::new();
    let mut add = |label, value, detail| rows.push(Row { label, value, pct: None, detail });
    if why.sibling_busy_pct.is_some() {
        add("SMT sibling busy", percent(why.sibling_busy_pct), names(&why.siblings));
    }
    if let Some(clock) = &why.clock {
        add("Clock", clock.mhz.with_decimals(0), clock_detail(clock));
    }
    if let Some(pipeline) = &why.pipeline {
        let Pipeline { ipc, dram_fills, page_walks, top_down, is_estimate, .. } = *pipeline;
        if let Some(slots) = top_down {
            let detail = format!(
                "of slots stalled on memory, {:.0}% other back end, {:.0}% front end, {:.0}% bad speculation, \
                 {:.0}% SMT, {:.0}% retiring",
                slots.backend - slots.backend_memory,
                slots.frontend,
                slots.bad_speculation,
                slots.smt,
                slots.retiring,
            );
            add("Pipeline", marked(slots.backend_memory, is_estimate, 0) + "%", detail);
        }
        let detail = format!("{dram_fills:.1} DRAM fills, {page_walks:.1} page walks per 1k instr.");
        add("IPC", marked(ipc, is_estimate, 2), detail);
    }
    if why.local_pct.or(why.huge_page_pct).is_some() {
        let remote = why.local_pct.map(|local| Figure { value: (100.0 - local.value).max(0.0), ..local });
        let huge = why.huge_page_pct.map(|huge| format!("{} in huge pages", percent(Some(huge))));
        let fills = why.pipeline.and_then(|it| it.remote_fill_pct).map(|pct| format!("{pct:.0}% of fills remote"));
        match remote {
            Some(_) => {
                let details = ["remote".to_owned()].into_iter().chain(huge).chain(fills);
                add("Memory", percent(remote), Vec::from_iter(details).join(", "));
            }
            None => add("Memory", percent(why.huge_page_pct), "in huge pages".to_owned()),
        }
    }
    if let Some(moves) = why.l3_moves_per_second
        && why.is_running()
    {
        let mark = if moves.estimated { "~" } else { "" };
        add("Moves between L3s", format!("{mark}{}/s", per_second(Some(moves.value))), String::new());
    }
    rows
}

fn clock_detail(Clock { top_mhz, socket, limited_by, .. }: &Clock) -> String {
    let mut detail = top_mhz.map_or_else(|| "MHz".to_owned(), |top| format!("MHz of {top}"));
    if let Some((socket, cause)) = socket.zip(limited_by.as_ref().and_then(|causes| causes.first())) {
        let limit = match cause {
            LimitCause::Power => "its power limit",
            LimitCause::Current => "its current limit",
            LimitCause::Thermal | LimitCause::Prochot => "a thermal limit",
            _ => "a limit of the firmware",
        };
        detail += &format!(": socket {socket} is at {limit}");
    }
    detail
}

/// What is said in place of the causes, or after them.
pub fn verdict(why: &Explanation) -> Option<String> {
    let has_gaps = why.time.waiting.is_none() || why.io_stall_pct.is_none();
    let nothing = if has_gaps { "Nothing that was measured holds it back." } else { "Nothing holds it back." };
    match (&why.causes[..], &why.unexplained[..]) {
        ([], []) if why.is_running() => Some(nothing.to_owned()),
        ([], []) => Some(format!("{nothing} It sleeps: it has no work, or waits for a lock, a timer or a reply.")),
        (_, []) => None,
        (_, losses) => Some(format!("It loses time to {}, and no rule has found why.", losses.join(" and "))),
    }
}

pub fn not_causes(why: &Explanation) -> Option<String> {
    (!why.not_causes.is_empty()).then(|| format!("Not the cause: {}.", why.not_causes.join(", ")))
}

/// What limits the answer.
pub fn caveats(why: &Explanation) -> Vec<String> {
    let mut caveats = Vec::from_iter(why.placer.as_ref().map(|placer| match placer {
        ThreadPlacer::Bpf(name) => {
            format!("The BPF scheduler {} places the threads, so advice may not apply.", shorten(name, 24))
        }
        ThreadPlacer::CacheAware => "Cache-aware scheduling draws a process's threads toward one L3.".to_owned(),
        ThreadPlacer::CacheAwareByDefault => {
            "Cache-aware scheduling is on by default here, and draws threads toward one L3.".to_owned()
        }
    }));
    if let Some(lost @ 1..) = why.lost_records {
        caveats.push(format!("{lost} records of context switches were lost."));
    }
    let mut by_reason: Vec<(Vec<&str>, &str)> = Vec::new();
    for (what, reason) in &why.not_measured {
        match by_reason.iter_mut().find(|(_, known)| known == reason) {
            Some((all, _)) => all.push(what),
            None => by_reason.push((vec![what], reason)),
        }
    }
    if !by_reason.is_empty() {
        let gaps = Vec::from_iter(by_reason.iter().map(|(all, reason)| format!("{} ({reason})", all.join(" and "))));
        let has_names = !why.waited_behind.neighbours.is_empty() || !why.siblings.neighbours.is_empty();
        let is_inferred = has_names && why.l3_moves_per_second.is_none();
        let source = if is_inferred { " Those named were busy on the same CPUs." } else { "" };
        caveats.push(format!("Not measured: {}.{source}", gaps.join(", ")));
    }
    caveats
}

/// The rule of its first cause.
pub fn first_cause(why: &Explanation) -> String {
    why.causes.first().map_or(ABSENT, |cause| cause.rule.id).to_owned()
}
