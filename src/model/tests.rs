//! The formulas, against numbers worked out by hand.

use std::sync::Arc;

use proptest::prelude::*;

use super::metric::{AVERAGE_MHZ, BUSY, BUSY_MHZ, IPC, TEMPERATURE, WATTS};
use super::*;
use crate::ids::{CpuId, NodeId, Pid, ProcessId, Tid};
use crate::sample::*;
use crate::testing::{Sketch, cpus, seeded};
use crate::text::percent;
use crate::topology::{Level, Part};

const SECOND: u64 = 1_000_000_000;
const CPU_0: Part = Part::Cpu(CpuId(0));

/// Core 0, with CPUs 0 and 16, is all that is online of the first socket.
fn sample(second: u64, cpus: impl Into<Vec<CpuSample>>) -> Sample {
    let host = Host { cstates: vec!["C1".into(), "C2".into()], ..Host::default() };
    let blank =
        Sample::blank(Arc::new(host), Arc::new(Sketch { offline: "1-7,17-23", ..Sketch::default() }.topology()));
    Sample { at_ns: second * SECOND, scanned_ns: second * SECOND, cpus: cpus.into(), ..blank }
}

fn over(samples: impl IntoIterator<Item = Sample>) -> Figures {
    Figures::over(samples.into_iter().map(Arc::new)).unwrap()
}

/// Counters in millions, with a TSC of 2000 MHz.
fn clocked(cpu: u32, millis: u64, mperf: u64, aperf: u64) -> CpuSample {
    let stamp = Stamp { at_ns: millis * 1_000_000, epoch: 0 };
    let (tsc, mperf, aperf) = (millis * 2_000_000, mperf * 1_000_000, aperf * 1_000_000);
    let clock = Some(ClockCounters { stamp, tsc, mperf, aperf, instructions: Some(aperf * 2) });
    CpuSample { cpu: CpuId(cpu), clock, ..CpuSample::default() }
}

fn ticked(busy: u64, idle: u64, micros: [u64; 2]) -> CpuSample {
    let idle_states = Some(Idle { micros: micros.into(), resting: 1 });
    CpuSample { ticks: Some(Ticks { busy, idle }), idle: idle_states, khz: Some(3_000_000), ..CpuSample::default() }
}

fn energy(second: u64, watts: u64) -> Option<Energy> {
    Some(Energy { stamp: Stamp { at_ns: second * SECOND, epoch: 0 }, microjoules: watts * second * 1_000_000 })
}

fn row(figures: &Figures, part: Part, columns: &[MetricColumn]) -> String {
    columns.iter().map(|column| column.format(figures.usage(part))).collect::<Vec<_>>().join(" ")
}

#[test]
fn a_core_weights_its_clock_by_busy_time() {
    let start = sample(0, [clocked(0, 0, 0, 0), clocked(16, 0, 0, 0)]);
    let figures = over([start, sample(1, [clocked(0, 1000, 1800, 3600), clocked(16, 1000, 200, 200)])]);
    let columns = [BUSY, BUSY_MHZ, AVERAGE_MHZ, IPC];
    assert_eq!(row(&figures, CPU_0, &columns), "90.0 4000 3600 2.00");
    assert_eq!(row(&figures, Level::Core.part(0), &columns), "50.0 3800 1900 2.00");
    assert_eq!(row(&figures, Part::Machine, &[BUSY]), "~50.0", "the other socket was not measured");
}

#[test]
fn instructions_survive_a_wrap_and_are_absent_where_they_are_off_or_impossible() {
    let ipc = |counts: &[u64]| {
        let at = |(second, &count): (u64, &u64)| {
            let mut cpu = clocked(0, second * 1000, second * 2000, second * 2000);
            cpu.clock.as_mut().unwrap().instructions = Some(count);
            sample(second, [cpu])
        };
        row(&over((0..).zip(counts).map(at)), CPU_0, &[BUSY_MHZ, IPC])
    };
    const GAIN: u64 = 3_000_000_000;
    assert_eq!(ipc(&[(1 << 48) - 5, GAIN - 5]), "2000 1.50", "the register wraps");
    assert_eq!(ipc(&[7, (7 + GAIN).wrapping_sub(1 << 48)]), "2000 1.50", "perf's count loses 2^48");
    assert_eq!(ipc(&[0, 0]), "2000 –");
    assert_eq!(ipc(&[0, 1 << 40]), "2000 –");
    assert_eq!(ipc(&[1 << 40, 5, 5 + GAIN]), "2000 1.50", "a reset costs only its own interval");
}

#[test]
fn impossible_clocks_and_watts_are_absent() {
    let figures = over([sample(0, [clocked(0, 0, 0, 0)]), sample(1, [clocked(0, 1000, 2000, 4_000_000)])]);
    assert_eq!(row(&figures, CPU_0, &[BUSY_MHZ]), "–");
    let watts = |joules: u64| {
        let at = |second| sample(second, [CpuSample { socket_energy: energy(second, joules), ..CpuSample::default() }]);
        row(&over([at(0), at(1)]), Level::Socket.part(0), &[WATTS])
    };
    assert_eq!([500, 4_000_000].map(watts), ["500", "–"]);
}

#[test]
fn each_cpu_is_timed_by_its_own_stamps() {
    let figures = over([sample(0, [clocked(0, 0, 0, 0)]), sample(1, [clocked(0, 1250, 2500, 3750)])]);
    assert_eq!(row(&figures, CPU_0, &[BUSY, AVERAGE_MHZ]), "100.0 3000");
}

#[test]
fn a_restart_costs_only_its_own_interval() {
    let reopened = |millis, mperf, aperf| {
        let mut cpu = clocked(0, millis, mperf, aperf);
        cpu.clock.as_mut().unwrap().stamp.epoch = 1;
        [cpu]
    };
    let samples =
        [sample(0, [clocked(0, 0, 0, 0)]), sample(1, reopened(1000, 9, 9)), sample(2, reopened(2000, 1009, 1509))];
    assert_eq!(row(&over(samples.clone().into_iter().take(2)), CPU_0, &[BUSY, BUSY_MHZ]), "– –");
    assert_eq!(row(&over(samples), CPU_0, &[BUSY, BUSY_MHZ]), "50.0 3000");
}

#[test]
fn without_a_clock_mhz_and_c_states_are_marked_as_estimates() {
    let columns = [BUSY, BUSY_MHZ, AVERAGE_MHZ, IPC, MetricColumn::cstate(0), MetricColumn::cstate(1)];
    let after = |cpu| row(&over([sample(0, [ticked(0, 0, [0, 0])]), sample(1, [cpu])]), CPU_0, &columns);
    assert_eq!(after(ticked(20, 80, [1_000_000, 3_000_000])), "20.0 ~3000 ~600 – ~20.0 ~60.0");
    assert_eq!(after(ticked(0, 100, [0, 0])), "0.0 ~3000 ~0 – ~0.0 ~100.0", "a sleep in progress is not accounted yet");
}

#[test]
fn idle_time_that_steps_backwards_gives_no_wild_figure() {
    let figures = over([sample(0, [ticked(0, 500, [0, 0])]), sample(1, [ticked(99, 490, [0, 0])])]);
    assert_eq!(row(&figures, CPU_0, &[BUSY]), "100.0");
}

#[test]
fn watts_are_the_sockets_above_and_the_cores_below() {
    let metered = |second: u64| {
        let (core_energy, socket_energy) = (energy(second, 3), energy(second, 120));
        sample(second, [CpuSample { cpu: CpuId(16), core_energy, socket_energy, ..CpuSample::default() }])
    };
    let figures = over([metered(1), metered(3)]);
    let watts = [Part::Machine, Level::Socket.part(0), Level::Socket.part(1), Level::Ccd.part(0), CPU_0];
    assert_eq!(watts.map(|part| row(&figures, part, &[WATTS])), ["~120", "120", "–", "3.0", ""]);
}

#[test]
fn ccd_sensors_are_paired_only_where_the_counts_agree() {
    let sensors =
        [(0, None, 60), (0, Some(1), 50), (0, Some(3), 51), (1, None, 70), (1, Some(2), 52), (1, Some(5), 53)];
    let temperatures =
        sensors.map(|(chip, ccd_slot, celsius)| Temperature { chip, ccd_slot, millidegrees: celsius * 1000 });
    let figures = over([Sample { temperatures: temperatures.into(), ..sample(0, []) }]);
    let parts = [Part::Machine, Level::Socket.part(0), Level::Ccd.part(0), Level::Ccd.part(1), Level::Ccd.part(2)];
    assert_eq!(parts.map(|part| row(&figures, part, &[TEMPERATURE])), ["70", "60", "–", "~52", "~53"]);
    assert_eq!(summary::unassigned_sensors(&figures, Level::Socket.part(0)).unwrap(), "Tccd1 50, Tccd3 51");
}

/// A thread on node 0 and one on node 1, with a quarter of the own pages on node 0.
fn database(started: u64, cpu_ms: [u64; 2]) -> Arc<Process> {
    let thread =
        |index: usize, cpu| Thread { tid: Tid(7 + cpu), cpu: CpuId(cpu), cpu_ms: cpu_ms[index], ..Thread::default() };
    let nodes = [(NodeId(0), 100), (NodeId(1), 300)]
        .map(|(node, own)| (node, NodePages { own, private: 999, ..NodePages::default() }));
    Arc::new(Process {
        id: ProcessId { pid: Pid(7), started },
        cpu_ms: cpu_ms.iter().sum(),
        thread_count: 2,
        detail: Some(Arc::new(ProcessDetail { threads: vec![thread(0, 0), thread(1, 8)], ..ProcessDetail::default() })),
        pages: Some(Arc::new(Pages::Located(Placement { nodes: nodes.into(), ..Placement::default() }))),
        ..Process::default()
    })
}

fn of_database(before: Arc<Process>, after: Arc<Process>) -> Figures {
    over([(1, before), (2, after)].map(|(second, process)| Sample { processes: vec![process], ..sample(second, []) }))
}

#[test]
fn local_percent_joins_run_time_with_own_pages() {
    let figures = of_database(database(5, [0, 0]), database(5, [900, 100]));
    let process = &figures.processes[0];
    assert_eq!(percent(process.cpu_pct(), 1), "100.0");
    assert_eq!(summary::local(process, figures.topology()), "30", "0.9 × 0.25 + 0.1 × 0.75");
    assert_eq!(figures.occupants(&cpus("8-15"))[0].cpu_pct, 10.0);
}

#[test]
fn a_sleeping_process_counts_its_threads_last_cpus() {
    let figures = of_database(database(5, [40, 0]), database(5, [40, 0]));
    assert_eq!(summary::local(&figures.processes[0], figures.topology()), "50");
}

#[test]
fn time_that_no_known_thread_used_makes_local_percent_an_estimate() {
    let with_helpers = Arc::new(Process { cpu_ms: 900, ..Process::clone(&database(5, [10, 0])) });
    let figures = of_database(database(5, [0, 0]), with_helpers);
    assert_eq!(summary::local(&figures.processes[0], figures.topology()), "~25");
}

#[test]
fn a_stale_thread_has_no_figure_until_it_is_read_and_then_the_mean_since() {
    let stale = |cpu_ms| {
        let mut process = Process::clone(&database(5, [cpu_ms, 0]));
        Arc::make_mut(process.detail.as_mut().unwrap()).threads[1].stale_since_ns = Some(0);
        Arc::new(process)
    };
    let thread_pcts = |figures: &Figures| {
        let process = &figures.processes[0];
        process.process.threads().iter().map(|thread| process.thread_pct(thread.tid)).collect::<Vec<_>>()
    };
    let delayed = of_database(stale(0), stale(300));
    assert_eq!(thread_pcts(&delayed), [Some(30.0), None]);
    assert!(summary::delayed_threads(&delayed).unwrap().ends_with("are up to 2 s old"));
    assert!(summary::local(&delayed.processes[0], delayed.topology()).starts_with('~'));
    let read = of_database(stale(0), database(5, [300, 800]));
    assert_eq!((thread_pcts(&read), summary::delayed_threads(&read)), (vec![Some(30.0), Some(40.0)], None));
}

#[test]
fn a_reused_pid_starts_from_zero_and_a_process_that_was_hidden_has_no_rate() {
    let cpu_pct = |started| of_database(database(5, [9000, 0]), database(started, [500, 0])).processes[0].cpu_pct();
    assert_eq!((cpu_pct(6), cpu_pct(4)), (Some(50.0), None));
}

fn any_cpu() -> impl Strategy<Value = CpuSample> {
    let counter = || prop_oneof![0..4_000_000u64, any::<u64>()];
    (any::<bool>(), prop::array::uniform8(counter())).prop_map(
        |(has_clock, [at_ns, tsc, mperf, aperf, busy, idle, c1, c2])| {
            let clock = ClockCounters { stamp: Stamp { at_ns, epoch: 0 }, tsc, mperf, aperf, instructions: Some(busy) };
            CpuSample { clock: has_clock.then_some(clock), ..ticked(busy, idle, [c1, c2]) }
        },
    )
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn no_counters_make_an_impossible_figure(readings in prop::collection::vec(any_cpu(), 2..5)) {
        let blank = sample(0, []);
        let figures = over((0..).zip(readings).map(|(second, cpu)| Sample { at_ns: second * SECOND, cpus: vec![cpu], ..blank.clone() }));
        let value = |column: MetricColumn| column.value(figures.usage(CPU_0)).unwrap_or(0.0);
        prop_assert!(MetricColumn::all(figures.host()).into_iter().all(|column| value(column).is_finite() && value(column) >= 0.0));
        prop_assert!(value(BUSY) <= 100.0 + 1e-9);
        prop_assert!(value(MetricColumn::cstate(0)) + value(MetricColumn::cstate(1)) <= 100.0 + 1e-9);
    }
}
