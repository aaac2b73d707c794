//! Each CPU's time by mode, from `/proc/stat`. procfs drops the CPUs' numbers, which an offline CPU would then shift.

use crate::collect::reader::{ReadContext, Reader};
use crate::collect::request::DataKind;
use crate::ids::{CpuId, CpuSet};
use crate::sample::{Counter, CounterValue, MetricSources, Sample, SourceStatus, Stamp, Ticks};
use crate::sys::clock::now_ns;

#[derive(Default)]
pub struct CpuTimesReader {
    found_no_rows: bool,
}

impl Reader for CpuTimesReader {
    fn read(&mut self, context: &ReadContext<'_>, sample: &mut Sample) {
        let is_fallback = context.wants(DataKind::Clocks) && sample.cpus.iter().any(|cpu| cpu.clock.is_none());
        if (is_fallback || context.wants(DataKind::CpuTimes)) && !context.topology.inventory().proc_renumbered {
            add_rows(&context.sysfs.text("proc/stat").unwrap_or_default(), now_ns(), sample);
        }
        self.found_no_rows = sample.cpus.iter().all(|cpu| cpu.ticks.is_none());
    }

    fn report_status(&self, _: &ReadContext<'_>, sources: &mut MetricSources) {
        if self.found_no_rows && sources.clock.name() == "proc" {
            sources.clock = SourceStatus::missing("/proc/stat has no usable rows", Some("mount the host's /proc"));
        }
    }
}

/// Adds the times of those CPUs that the sample has.
pub fn add_rows(stat: &str, at_ns: u64, sample: &mut Sample) {
    let stamp = Stamp { at_ns, epoch: 0 };
    for (cpu, columns) in rows(stat) {
        let Some(cpu_sample) = sample.cpu_mut(cpu).filter(|cpu| cpu.ticks.is_none()) else { continue };
        let [user, nice, system, idle, iowait, irq, softirq, steal] = columns;
        // Time moves between idle and iowait after the fact, so Busy% relies only on their sum.
        let busy = sum(&[user, nice, system, irq, softirq, steal]);
        cpu_sample.ticks = Some(Ticks { busy, idle: sum(&[idle, iowait]) });
        let times = [
            (Counter::AccountedTime, sum(&columns)),
            (Counter::UserTime, sum(&[user, nice])),
            (Counter::SystemTime, system),
            (Counter::IrqTime, sum(&[irq, softirq])),
            (Counter::IowaitTime, iowait),
            (Counter::StealTime, steal),
        ];
        for (counter, value) in times {
            sample.counts.push(counter.into(), CounterValue { cpu, stamp, value, estimates: 0 });
        }
    }
}

fn sum(columns: &[u64]) -> u64 {
    columns.iter().copied().fold(0, u64::saturating_add)
}

pub fn listed_cpus(stat: &str) -> CpuSet {
    rows(stat).map(|(cpu, _)| cpu).collect()
}

fn rows(stat: &str) -> impl Iterator<Item = (CpuId, [u64; 8])> {
    stat.lines().take_while(|line| line.starts_with("cpu")).filter_map(parse_row)
}

/// Of all CPUs' time since boot, from the first row.
pub fn steal_permille(stat: &str) -> Option<u64> {
    let fields = stat.lines().next()?.split_ascii_whitespace().skip(1).take(8);
    let columns: Vec<u64> = fields.map_while(|field| field.parse().ok()).collect();
    columns.get(7)?.saturating_mul(1000).checked_div(sum(&columns))
}

fn parse_row(line: &str) -> Option<(CpuId, [u64; 8])> {
    let mut fields = line.split_ascii_whitespace();
    let cpu = CpuId(fields.next()?.strip_prefix("cpu")?.parse().ok()?);
    // The two guest columns after these eight are already part of user and nice.
    let mut columns = [0u64; 8];
    for (column, field) in columns.iter_mut().zip(fields) {
        *column = field.parse().ok()?;
    }
    Some((cpu, columns))
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use proptest::prelude::*;

    use super::*;
    use crate::sample::CpuSample;
    use crate::testing::{Sketch, seeded};

    fn sample_of(stat: &str) -> Sample {
        let mut sample = Sample::blank(Arc::default(), Arc::new(Sketch::default().topology()));
        sample.cpus = [0, 5].map(|cpu| CpuSample { cpu: CpuId(cpu), ..CpuSample::default() }).into();
        add_rows(stat, 1, &mut sample);
        sample
    }

    #[test]
    fn rows_keep_their_cpu_and_guest_time_counts_once() {
        let sample = sample_of("cpu  9 9 9 9\ncpu0 100 20 3 4000 500 6 7 8 90 10\ncpu5 1 2 3 4\nintr 1 2 3\n");
        let ticks = Vec::from_iter(sample.cpus.iter().filter_map(|cpu| cpu.ticks));
        assert_eq!(ticks, [Ticks { busy: 144, idle: 4500 }, Ticks { busy: 6, idle: 4 }]);
        let of_cpu_0 = sample.counts.iter().map(|(series, values)| format!("{series} {}", values[0].value));
        assert_eq!(
            Vec::from_iter(of_cpu_0),
            ["accounted 4644", "user 120", "system 3", "irq 13", "iowait 500", "steal 8"]
        );
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn any_columns_add_up_without_overflow(columns: [u64; 10]) {
            let sample = sample_of(&format!("cpu5 {}", columns.map(|column| column.to_string()).join(" ")));
            let ticks = sample.cpus[1].ticks.unwrap();
            prop_assert!(ticks.busy >= columns[0] && ticks.idle >= columns[4]);
        }
    }
}
