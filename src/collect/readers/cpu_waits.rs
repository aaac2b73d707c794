//! The time that tasks waited on each CPU's run queue, from `/proc/schedstat`. It needs `CONFIG_SCHEDSTATS`.

use crate::collect::reader::ReadContext;
use crate::collect::request::DataKind;
use crate::ids::CpuId;
use crate::sample::{Counter, CounterValue, Sample, Stamp};
use crate::sys::clock::now_ns;

pub fn add_cpu_waits(context: &ReadContext<'_>, sample: &mut Sample) {
    if !context.wants(DataKind::CpuWaits) {
        return;
    }
    let schedstat = context.sysfs.text("proc/schedstat").unwrap_or_default();
    let stamp = Stamp { at_ns: now_ns(), epoch: 0 };
    for (cpu, value) in schedstat.lines().filter_map(wait_ms) {
        if sample.cpu(cpu).is_some() {
            sample.counts.push(Counter::WaitTime.into(), CounterValue { cpu, stamp, value, estimates: 0 });
        }
    }
}

/// Since version 15, a CPU's row has nine numbers, of which the eighth is the wait in nanoseconds.
fn wait_ms(row: &str) -> Option<(CpuId, u64)> {
    let fields = Vec::from_iter(row.strip_prefix("cpu")?.split(' '));
    let [cpu, _, _, _, _, _, _, _, wait_ns, _] = fields[..] else { return None };
    Some((CpuId(cpu.parse().ok()?), wait_ns.parse::<u64>().ok()? / 1_000_000))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_rows_of_cpus_in_a_known_layout_count() {
        let text = "version 17\ncpu5 0 0 0 0 0 0 900000000 42000000 7\ndomain0 SMT 03 1 2 3 4 5 6 7\ncpu6 1 2 3\n";
        assert_eq!(Vec::from_iter(text.lines().filter_map(wait_ms)), [(CpuId(5), 42)]);
    }
}
