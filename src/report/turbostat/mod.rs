//! turbostat's table, in the layout of its version 2022.10.04.

mod columns;
mod preamble;

use std::fmt::Write;
use std::sync::Arc;
use std::time::Duration;

pub use columns::{Column, ColumnVisibilityChange, OFF_BY_DEFAULT, StatColumnArgs};
pub use preamble::{VERSION, preamble};

use crate::ids::{CpuId, CpuSet};
use crate::model::{Figures, MetricColumn, Usage, metric};
use crate::sample::{Counter, Sample, Series};
use crate::text::Text;
use crate::topology::{Level, Part, Topology};

/// Marks a missing value. Cells cannot be empty, and parsers accept this as a number.
const UNKNOWN: &str = "nan";

/// Which CPUs get a row below the summary.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Rows {
    #[default]
    All,
    FirstOfCore,
    FirstOfPackage,
    Only(CpuSet),
    None,
}

/// A CPU's place in the table.
struct CpuPosition {
    cpu: CpuId,
    /// Its cells from Package to X2APIC, which never change.
    ids: String,
    /// Its core and its socket, on the first row of each.
    core: Option<Part>,
    socket: Option<Part>,
}

/// The table's columns, and the order of its rows.
pub struct Layout {
    columns: Vec<Column>,
    states: Vec<Text>,
    rows: Rows,
    positions: Vec<CpuPosition>,
}

impl Layout {
    pub fn new(columns: Vec<Column>, states: Vec<Text>, rows: Rows, topology: &Topology) -> Self {
        let mut layout = Self { columns, states, rows, positions: Vec::new() };
        layout.follow(topology);
        layout
    }

    /// Rebuilds the rows for the CPUs that are online. The columns never change.
    pub fn follow(&mut self, topology: &Topology) {
        let mut cpus: Vec<_> =
            topology.inventory().cpus.iter().filter(|facts| topology.online().contains(facts.cpu)).collect();
        cpus.sort_by_key(|facts| {
            let [package, core] =
                [facts.package, facts.core].map(|part| part.map(|part| (part.kernel_id, part.leader)));
            (package, topology.node_of(facts.cpu), core, facts.cpu)
        });
        let mut above: Option<CpuId> = None;
        self.positions.clear();
        for facts in cpus {
            let part = |level| topology.containing(facts.cpu, level);
            let id = |column: &Column| match column {
                Column::Package => Some(facts.package.and_then(|package| package.kernel_id)),
                Column::Die => Some(facts.die.and_then(|die| die.kernel_id)),
                Column::Ccd => Some(part(Level::Ccd).map(|ccd| ccd.number())),
                Column::Ccx => Some(part(Level::Ccx).map(|ccx| ccx.number())),
                Column::Node => Some(topology.node_of(facts.cpu).map(|node| node.0)),
                Column::Core => Some(facts.core.and_then(|core| core.kernel_id)),
                Column::Cpu => Some(Some(facts.cpu.0)),
                Column::Apic => Some(facts.apic_id.map(|id| id & 0xff)),
                Column::X2apic => Some(facts.apic_id),
                _ => None,
            };
            let cell = |id: Option<u32>| format!("{}\t", id.map_or(-1, i64::from));
            let ids = self.columns.iter().filter_map(id).map(cell).collect();
            let leads = |level| {
                let part = part(level).unwrap_or(Part::Cpu(facts.cpu));
                above.is_none_or(|above| !topology.cpus_of(part).contains(above)).then_some(part)
            };
            let [core, socket] = [Level::Core, Level::Socket].map(leads);
            self.positions.push(CpuPosition { cpu: facts.cpu, ids, core, socket });
            above = Some(facts.cpu);
        }
    }

    pub fn header(&self, separator: &str) -> String {
        self.columns.iter().map(|column| column.heading(&self.states)).collect::<Vec<_>>().join(separator) + "\n"
    }

    /// The summary, and the rows of the CPUs.
    pub fn write_rows(&self, text: &mut String, before: &Arc<Sample>, after: &Arc<Sample>) {
        let figures = Figures::between(Some(before), after);
        let machine = figures.usage(Part::Machine);
        let read_time = Duration::from_nanos(after.scanned_ns.saturating_sub(after.at_ns));
        let ended = after.time.and_then(|time| time.checked_add(read_time).ok()).unwrap_or_default();
        let dashes = "-\t".repeat(self.columns.iter().filter(|column| is_id(column)).count());
        let time = format!("{:10}.{:06}", ended.as_second(), ended.subsec_microsecond());
        let summary = RowValues {
            ids: &dashes,
            time: &time,
            micros: read_time.as_micros() as u64,
            usage: machine,
            core: Some(machine),
            socket: Some(machine),
        };
        self.write_row(text, &summary);

        let is_shown = |position: &&CpuPosition| match &self.rows {
            Rows::All => true,
            Rows::FirstOfCore => position.core.is_some(),
            Rows::FirstOfPackage => position.socket.is_some(),
            Rows::Only(cpus) => cpus.contains(position.cpu),
            Rows::None => false,
        };
        for position in self.positions.iter().filter(is_shown).filter(|position| before.cpu(position.cpu).is_some()) {
            let row = RowValues {
                ids: &position.ids,
                micros: summary.micros / after.cpus.len().max(1) as u64,
                usage: figures.usage(Part::Cpu(position.cpu)),
                core: position.core.map(|part| figures.usage(part)),
                socket: position.socket.map(|part| figures.usage(part)),
                ..summary
            };
            self.write_row(text, &row);
        }
    }

    /// Only the first row of a core or socket has its power columns; others end early. An empty row is omitted.
    fn write_row(&self, text: &mut String, row: &RowValues<'_>) {
        let start = text.len();
        let mut ids = row.ids;
        let amount = |usage: &Usage, series: Series| usage.amount(series).ok().map(|figure| figure.value);
        let watts = |usage: &Usage, counter| usage.per_second(counter).ok().map(|figure| figure.value);
        let value_of = |column: MetricColumn| column.value(row.usage);
        for column in &self.columns {
            let (value, decimals) = match *column {
                Column::Usec => {
                    // Writing to a String cannot fail.
                    let _ = write!(text, "{:5}\t", row.micros);
                    continue;
                }
                Column::TimeOfDay => {
                    text.extend([row.time, "\t"]);
                    continue;
                }
                Column::AverageMhz => (value_of(metric::AVERAGE_MHZ), 0),
                Column::Busy => (value_of(metric::BUSY), 2),
                Column::BusyMhz => (value_of(metric::BUSY_MHZ), 0),
                Column::TscMhz => (row.usage.tsc_hz.ratio(1e-6).ok().map(|mhz| mhz.value), 0),
                Column::Ipc => (value_of(metric::IPC), 2),
                Column::Irq => (amount(row.usage, Counter::Irqs.into()), 0),
                Column::Entries(state) => (amount(row.usage, Counter::IdleEntries.of_state(state)), 0),
                Column::Residency(state) => (value_of(MetricColumn::cstate(state)), 2),
                Column::CoreWatts | Column::CoreJoules if row.core.is_none() => break,
                Column::SocketWatts | Column::SocketJoules if row.socket.is_none() => break,
                Column::CoreWatts => (row.core.and_then(|usage| watts(usage, Counter::CoreEnergy)), 2),
                Column::CoreJoules => (row.core.and_then(|usage| amount(usage, Counter::CoreEnergy.into())), 2),
                Column::SocketWatts => (row.socket.and_then(|usage| watts(usage, Counter::SocketEnergy)), 2),
                Column::SocketJoules => (row.socket.and_then(|usage| amount(usage, Counter::SocketEnergy.into())), 2),
                // The id columns are adjacent, so the first one writes them all.
                _ => {
                    text.push_str(std::mem::take(&mut ids));
                    continue;
                }
            };
            write_cell(text, value, decimals);
        }
        if text.len() > start {
            text.pop();
            text.push('\n');
        }
    }
}

fn is_id(column: &Column) -> bool {
    (Column::Package..=Column::X2apic).contains(column)
}

#[derive(Clone, Copy)]
struct RowValues<'a> {
    ids: &'a str,
    time: &'a str,
    micros: u64,
    usage: &'a Usage,
    /// `None` ends the row before that column.
    core: Option<&'a Usage>,
    socket: Option<&'a Usage>,
}

/// Writes a number with 0 or 2 decimals. The standard formatter would be a large part of the cost of a sample.
fn write_cell(text: &mut String, value: Option<f64>, decimals: usize) {
    let Some(value) = value else { return text.extend([UNKNOWN, "\t"]) };
    let mut rest = (value * if decimals == 0 { 1.0 } else { 100.0 } + 0.5) as u64;
    let (mut digits, mut count) = ([0; 20], 0);
    while rest > 0 || count <= decimals {
        (digits[count], rest, count) = (b'0' + (rest % 10) as u8, rest / 10, count + 1);
    }
    for place in (0..count).rev() {
        if place + 1 == decimals {
            text.push('.');
        }
        text.push(digits[place].into());
    }
    text.push('\t');
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sample::{ClockCounters, CounterValue, CpuSample, Energy, Stamp};
    use crate::testing::{Sketch, cpus};

    /// Two seconds in which CPU n is busy for n% at 3000 MHz. CPU 17 has no clock, and the second threads have the energy.
    fn table(columns: Vec<Column>, rows: Rows) -> String {
        let topology = Arc::new(Sketch::default().topology());
        let sweep = |second: u64| {
            let stamp = Stamp { at_ns: second * 1_000_000_000, epoch: 0 };
            let energy = |watts: u64| Energy { stamp, microjoules: second * watts * 1_000_000 };
            let cpu = |cpu: CpuId| {
                let busy = second * u64::from(cpu.0) * 10_000_000;
                let clock = ClockCounters {
                    stamp,
                    tsc: second * 2_000_000_000,
                    mperf: busy * 2,
                    aperf: busy * 3,
                    instructions: None,
                };
                let (core_energy, socket_energy) =
                    ((cpu.0 >= 16).then(|| energy(2)), (cpu.0 == 18).then(|| energy(100)));
                CpuSample {
                    cpu,
                    clock: (cpu.0 != 17).then_some(clock),
                    core_energy,
                    socket_energy,
                    ..CpuSample::default()
                }
            };
            let cpus = topology.online().iter().map(cpu).collect();
            let mut sample = Sample::blank(Arc::default(), Arc::clone(&topology));
            (sample.at_ns, sample.scanned_ns, sample.cpus) = (stamp.at_ns, stamp.at_ns + 64_000, cpus);
            let value = (second as u32 * 5).wrapping_sub(7).into();
            topology.online().iter().for_each(|cpu| {
                sample.counts.push(Counter::Irqs.into(), CounterValue { cpu, stamp, value, estimates: 0 })
            });
            Arc::new(sample)
        };
        let layout = Layout::new(columns, Vec::new(), rows, &topology);
        let mut text = layout.header("\t");
        layout.write_rows(&mut text, &sweep(1), &sweep(3));
        text.replace('\t', "|")
    }

    #[test]
    fn siblings_follow_each_other_and_rows_are_ragged() {
        use Column::*;
        let columns = vec![Usec, Package, Core, Cpu, Busy, BusyMhz, Irq, CoreJoules, SocketWatts];
        let expected = "usec|Package|Core|CPU|Busy%|Bzy_MHz|IRQ|Cor_J|PkgWatt\n   64|-|-|-|15.45|3000|320|64.00|100.00\n    \
                        2|0|0|0|0.00|nan|10|4.00|100.00\n    2|0|0|16|16.00|3000|10\n    2|0|1|1|1.00|3000|10|4.00\n    \
                        2|0|1|17|nan|nan|10\n    2|1|0|8|8.00|3000|10|4.00|nan\n";
        assert_eq!(table(columns, Rows::Only(cpus("0-1,8,16-17"))), expected);
        assert_eq!(table(vec![SocketJoules], Rows::All), "Pkg_J\n200.00\n200.00\nnan\n");
        assert_eq!(table(vec![Cpu], Rows::FirstOfPackage), "CPU\n-\n0\n8\n");
    }
}
