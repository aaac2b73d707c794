//! The memory traffic and the limits of the bandwidth-bound incident.

use std::collections::BTreeMap;
use std::sync::Arc;

use epyctop::internals::ids::CpuId;
use epyctop::internals::sample::{Counter, CounterValue, LimitCause, Sample, SocketLimits, Stamp};
use epyctop::internals::topology::{Level, Part};

use super::{NANOS, noise};

const PEAK_GB: u64 = 576;

#[derive(Default)]
pub struct TrafficMeters(BTreeMap<(Counter, CpuId), u64>);

impl TrafficMeters {
    pub fn add(&mut self, sample: &mut Sample, load_pct: impl Fn(CpuId) -> u64, second: u64) {
        let topology = Arc::clone(&sample.topology);
        let load =
            |part| topology.cpus_of(part).iter().map(&load_pct).sum::<u64>() / topology.cpus_of(part).len() as u64;
        let mut count = |counter, part: Part, gain| {
            *self.0.entry((counter, topology.cpus_of(part).first().unwrap_or_default())).or_default() += gain
        };
        let mut limits = Vec::new();
        for socket in topology.parts(Level::Socket) {
            // The channels saturate at 82% of their peak, which three fifths of the threads reach.
            let pct = load(socket);
            let bytes = (PEAK_GB * (pct * 135 / 100).min(82) * 10 + 900 + noise(socket.number().into(), second, 9000))
                * 1_000_000;
            for (counter, thirtieths) in [
                (Counter::DramBytes, 30),
                (Counter::DramReadBytes, 20),
                (Counter::DramWriteBytes, 10),
                (Counter::XgmiBytes, 1),
            ] {
                count(counter, socket, bytes / 30 * thirtieths);
            }
            let ccxs = topology.numbers_of(Level::Ccx, topology.cpus_of(socket));
            for ccx in ccxs.iter().map(|number| Level::Ccx.part(number)) {
                let misses = bytes / 96 / ccxs.len() as u64;
                count(Counter::L3Misses, ccx, misses);
                count(Counter::L3Accesses, ccx, misses * 100 / (12 + pct * 6 / 10 + noise(ccx.number().into(), 0, 5)));
                count(Counter::L3TimedMisses, ccx, misses / 10);
                count(Counter::L3MissTime, ccx, misses / 10 * (118 + pct * pct / 45));
            }
            for cpu in topology.cpus_of(socket).iter() {
                count(Counter::DramFills, Part::Cpu(cpu), 1000 + load_pct(cpu) * 150_000);
                count(Counter::RemoteFills, Part::Cpu(cpu), 100 + load_pct(cpu) * 4500);
            }
            limits.push(SocketLimits {
                socket: socket.number(),
                limit_milliwatts: Some(560_000),
                limit_mhz: Some(if pct > 90 { 3700 } else { 4100 }),
                cause_bits: Some(if pct > 90 { LimitCause::Power } else { LimitCause::PartMaximum }.bit()),
                fabric_mhz: Some(2000),
                memory_mhz: Some(3000),
                dram_peak: Some(PEAK_GB as u32),
                ..SocketLimits::default()
            });
        }
        sample.system.limits = Some(Arc::new(limits));
        for (&(counter, cpu), &value) in &self.0 {
            let stamp = Stamp { at_ns: second * NANOS, epoch: 0 };
            sample.counts.push(counter.into(), CounterValue { cpu, stamp, value, estimates: 0 });
        }
    }
}
