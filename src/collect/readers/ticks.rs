//! Busy and idle time from `/proc/stat`. procfs drops the CPUs' numbers, which an offline CPU would then shift.

use crate::ids::CpuId;
use crate::sample::Ticks;

pub fn parse(stat: &str) -> impl Iterator<Item = (CpuId, Ticks)> {
    stat.lines().take_while(|line| line.starts_with("cpu")).filter_map(parse_row)
}

/// Of all CPUs' time since boot, from the first row.
pub fn steal_permille(stat: &str) -> Option<u64> {
    let fields = stat.lines().next()?.split_ascii_whitespace().skip(1).take(8);
    let columns: Vec<u64> = fields.map_while(|field| field.parse().ok()).collect();
    columns.get(7)?.saturating_mul(1000).checked_div(columns.iter().copied().fold(0, u64::saturating_add))
}

fn parse_row(line: &str) -> Option<(CpuId, Ticks)> {
    let mut fields = line.split_ascii_whitespace();
    let cpu = CpuId(fields.next()?.strip_prefix("cpu")?.parse().ok()?);
    // The two guest columns after these eight are already part of user and nice.
    let mut columns = [0u64; 8];
    for (column, field) in columns.iter_mut().zip(fields) {
        *column = field.parse().ok()?;
    }
    let [user, nice, system, idle, iowait, irq, softirq, steal] = columns;
    let busy = [user, nice, system, irq, softirq, steal].into_iter().fold(0, u64::saturating_add);
    // Time moves between idle and iowait after the fact, so only their sum can be trusted.
    Some((cpu, Ticks { busy, idle: idle.saturating_add(iowait) }))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    #[test]
    fn rows_keep_their_cpu_and_guest_time_counts_once() {
        let stat = "cpu  9 9 9 9\ncpu0 100 20 3 4000 500 6 7 8 90 10\ncpu5 1 2 3 4\nintr 1 2 3\n";
        let rows: Vec<_> = parse(stat).collect();
        assert_eq!(rows, [(CpuId(0), Ticks { busy: 144, idle: 4500 }), (CpuId(5), Ticks { busy: 6, idle: 4 })]);
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn any_columns_add_up_without_overflow(cpu: u32, columns: [u64; 10]) {
            let row = format!("cpu{cpu} {}", columns.map(|column| column.to_string()).join(" "));
            let (id, ticks) = parse_row(&row).unwrap();
            prop_assert!(id == CpuId(cpu) && ticks.busy >= columns[0] && ticks.idle >= columns[4]);
        }
    }
}
