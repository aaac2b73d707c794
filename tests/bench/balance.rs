//! Places 500 and 5,000 workloads on 768 CPUs: `cargo bench --bench balance`.

use std::io::{Write, stdout};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use epyctop::internals::balance::{BalanceRequest, PeakSource, Peaks, propose};
use epyctop::internals::collect::sysroot_sample;
use epyctop::internals::ids::{CpuId, NodeId, Pid, ProcessId, Tid};
use epyctop::internals::model::{Figures, PeakDemands};
use epyctop::internals::sample::{NodePages, Pages, Placement, Process, ProcessDetail, Sample, Thread};
use epyctop::internals::solver::{Demand, Resources, Size, place};
use epyctop::internals::sysfs::SysFs;

const MACHINE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/fixtures/machines/2x9965.tar.zst");
const LARGE_WORKLOADS: u32 = 6;
const TURNS: usize = 7;

/// Six want an L3 or two, and the others together about 170 cores: all but a few of those that are left.
fn peak_cpus(index: u32, count: u32) -> f64 {
    if index < LARGE_WORKLOADS { f64::from(6 + 2 * index) } else { f64::from(2 + index % 7) * 17.0 / f64::from(count) }
}

/// Two thirds are on node 0, so that many must move.
fn memory(index: u32, count: u32) -> (NodeId, u64) {
    (NodeId(u32::from(index.is_multiple_of(3))), u64::from(1 + index % 11) * (50 << 30) / u64::from(count))
}

fn sample(machine: &Sample, count: u32, second: u64) -> Arc<Sample> {
    let process = |index: u32| {
        let (peak, pid, (node, own)) = (peak_cpus(index, count), 100 + 20 * index, memory(index, count));
        let threads = peak.ceil() as u32;
        let thread = |number| Thread {
            tid: Tid(pid + number),
            cpu: CpuId((pid + number) % 768),
            cpu_ms: (second as f64 * 1000.0 * peak) as u64 / u64::from(threads),
            allowed: Some(machine.topology.online().clone()),
            ..Thread::default()
        };
        let nodes = [(node, NodePages { own, private: own, ..NodePages::default() })].into();
        Arc::new(Process {
            id: ProcessId { pid: Pid(pid), started: 0 },
            cpu_ms: (second as f64 * 1000.0 * peak) as u64,
            thread_count: threads,
            detail: Some(Arc::new(ProcessDetail { threads: (0..threads).map(thread).collect(), ..Default::default() })),
            pages: Some(Arc::new(Pages::Located(Placement { nodes, ..Placement::default() }))),
            ..Process::default()
        })
    };
    let at_ns = second * 1_000_000_000;
    Arc::new(Sample { at_ns, scanned_ns: at_ns, processes: (0..count).map(process).collect(), ..machine.clone() })
}

/// The median time, and the number of workloads that got a place.
fn measure(work: impl Fn() -> usize) -> Result<(Duration, usize)> {
    let turn = |_| {
        let start = Instant::now();
        let placed = work();
        (start.elapsed(), placed)
    };
    let mut turns = Vec::from_iter((0..TURNS).map(turn));
    turns.sort();
    turns.get(TURNS / 2).copied().context("no turn")
}

fn main() -> Result<()> {
    let machine = sysroot_sample(&SysFs::sysroot(MACHINE.as_ref())?)?;
    for count in [500, 5000] {
        let demand = |index| Demand {
            memory: [memory(index, count)].into(),
            moves_pages: true,
            needs_own_l3s: index < LARGE_WORKLOADS,
            needs_one_node: true,
            is_optional: true,
            ..Demand::new(Size::Cores(2.0 * peak_cpus(index, count)), machine.topology.online().clone())
        };
        let demands = Vec::from_iter((0..count).map(demand));
        let solve = || place(&Resources::new(&machine.topology), &demands);
        let (time, placed) = measure(|| solve().iter().filter(|cpus| !cpus.is_empty()).count())?;
        writeln!(stdout(), "{count:4} workloads, the solver alone {time:8.1?}   {placed} placed")?;

        let figures = Figures::between(Some(&sample(&machine, count, 1)), &sample(&machine, count, 11));
        let peaks = Peaks { demands: PeakDemands::default(), source: PeakSource::Watch(figures.seconds) };
        let named = figures.workloads().map(|workload| workload.key().clone()).collect();
        let request = BalanceRequest { named, ..BalanceRequest::default() };
        let proposed = || propose(&figures, &peaks, &request).workloads;
        let (time, placed) = measure(|| proposed().iter().filter(|workload| workload.pin.is_some()).count())?;
        writeln!(stdout(), "{count:4} workloads, a whole proposal {time:8.1?}   {placed} placed")?;
    }
    Ok(())
}
