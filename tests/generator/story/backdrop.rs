//! The story's interrupts and memory counters. A network card's queues land far from it until the cure.

use std::sync::Arc;

use epyctop::internals::ids::{CpuSet, IrqId};
use epyctop::internals::sample::{
    Allocations, Device, HostLoad, Interrupts, Irq, IrqCounts, MemoryActivity, Pressure, Sample, System, VmEvent,
};
use epyctop::internals::topology::{Level, Topology};

use super::{Incident, NANOS, noise};

const QUEUES: usize = 4;

/// Each line, and how often it fires in a second.
fn lines(topology: &Topology, incident: Incident, second: u64) -> Vec<(Irq, u64)> {
    let (Some(first), Some(last)) = (topology.nodes().first(), topology.nodes().last()) else { return Vec::new() };
    let device =
        |name: &str, address: &str, node| Some(Device { name: name.into(), address: address.into(), node: Some(node) });
    let (disk, card) = (device("nvme0", "0000:01:00.0", first.id), device("eth0", "0000:c1:00.0", last.id));
    let line = |number: usize, name: String, device: &Option<Device>, allowed: &CpuSet, place: usize| Irq {
        id: IrqId(number as u32),
        name: name.into(),
        device: device.clone(),
        allowed: Some(allowed.clone()),
        lands_on: allowed.iter().skip(place).take(1).collect(),
        is_managed: false,
    };
    let mut lines = vec![
        (line(9, "acpi".into(), &None, topology.online(), 0), 0),
        (line(120, "nvme0q0".into(), &disk, &first.cpus, 0), 1),
    ];
    for (queue, ccd) in (1..).zip(topology.parts(Level::Ccd)) {
        let managed =
            Irq { is_managed: true, ..line(120 + queue, format!("nvme0q{queue}"), &disk, topology.cpus_of(ccd), 0) };
        lines.push((managed, if queue == 2 { 5200 } else { 40 * u64::from(queue < 6) }));
    }
    let route = if incident.is_cured(second) { &last.cpus } else { topology.online() };
    lines.extend((0..QUEUES).map(|queue| (line(200 + queue, format!("eth0-TxRx-{queue}"), &card, route, queue), 7400)));
    lines
}

/// A counter that gains about so much in each second.
fn counted(per_second: u64, second: u64, seed: u64) -> u64 {
    per_second * second + noise(seed, second, per_second / 8 + 1)
}

pub fn system(setting: &Sample, incident: Incident, second: u64) -> System {
    let rate = |event| match event {
        VmEvent::HintFaults => 640,
        VmEvent::LocalHintFaults => 410,
        VmEvent::Migrations => 96,
        VmEvent::ThpFaults => 12,
        VmEvent::MajorFaults | VmEvent::ThpCollapses => 1,
        _ => 0,
    };
    let allocations = setting.topology.nodes().iter().map(|node| {
        (
            node.id,
            Allocations {
                hit: counted(48_000 / u64::from(1 + node.id.0 * 5), second, node.id.0.into()),
                miss: 0,
                foreign: 0,
            },
        )
    });
    let activity = MemoryActivity {
        limited_cgroups: Vec::new(),
        is_search_incomplete: false,
        events: VmEvent::ALL.map(|event| (event.name().to_owned(), counted(rate(event), second, event as u64))).into(),
        allocations: allocations.collect(),
        pressure: Some(Pressure::default()),
        thp_bytes: Some(61 << 30),
    };
    let count = |(line, rate): (Irq, u64)| {
        let fired = counted(rate, second, line.id.0.into()) as u32;
        (line, fired)
    };
    let (lines, fired) = lines(&setting.topology, incident, second).into_iter().map(count).unzip();
    let counts = IrqCounts { read_ns: second * NANOS, fired, irqbalance_runs: false };
    let load = setting.topology.online().len() as u32 * 16;
    System {
        activity: Some(Arc::new(activity)),
        interrupts: Some(Interrupts { lines: Arc::new(lines), counts }),
        knows_guests: true,
        load: Some(HostLoad { uptime_seconds: 41 * 86_400 + second, hundredths: [load; 3] }),
        ..setting.system.clone()
    }
}
