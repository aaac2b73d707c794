//! Tidy rows, one for each interval and part or workload. The columns depend only on the scope and the C-states.

use std::io::{self, Write};

use serde::{Serialize, Serializer};

use crate::ids::Pid;
use crate::model::{Figure, Figures, MetricColumn, Usage, WORKLOAD_METRICS, WorkloadFigures};
use crate::report::json::rounded;
use crate::sample::Sample;
use crate::topology::{Grouping, Level};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RowFormat {
    Csv,
    JsonLines,
}

/// What each row is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RowScope {
    Parts(Grouping),
    Workloads,
}

#[derive(Clone, Copy, Serialize)]
#[serde(untagged)]
enum Cell<'a> {
    Text(&'a str),
    Pid(Pid),
    Number(Option<f64>),
}

fn number(value: Option<f64>) -> Cell<'static> {
    Cell::Number(value.map(rounded))
}

enum Sink<W: Write> {
    Csv(Box<csv::Writer<W>>),
    JsonLines(io::BufWriter<W>),
}

pub struct RowWriter<W: Write> {
    sink: Sink<W>,
    scope: RowScope,
    columns: Vec<MetricColumn>,
    /// Of all columns. The figures come after those that identify the row, and before `estimated`.
    names: Vec<String>,
    start_ns: u64,
}

impl<W: Write> RowWriter<W> {
    pub fn start(output: W, format: RowFormat, scope: RowScope, first: &Sample) -> io::Result<Self> {
        let mut names = Vec::from(["time", "elapsed_s", "interval_s", "part"].map(String::from));
        let mut columns = Vec::new();
        if let RowScope::Parts(grouping) = scope {
            let level = if let Grouping::Level(level) = grouping { level } else { Level::Cpu };
            columns.extend(MetricColumn::all(&first.host).into_iter().filter(|column| level <= column.metric.level));
            names.extend(columns.iter().map(|column| column.flat_name(&first.host)));
        } else {
            names
                .extend(["kind", "pid"].into_iter().chain(WORKLOAD_METRICS.iter().map(|it| it.name)).map(String::from));
        }
        names.push("estimated".to_owned());
        let mut sink = match format {
            RowFormat::Csv => Sink::Csv(Box::new(csv::WriterBuilder::new().has_headers(false).from_writer(output))),
            RowFormat::JsonLines => Sink::JsonLines(io::BufWriter::new(output)),
        };
        if let Sink::Csv(writer) = &mut sink {
            writer.write_record(&names).map_err(into_io_error)?;
        }
        Ok(Self { sink, scope, columns, names, start_ns: first.at_ns })
    }

    pub fn write_interval(&mut self, figures: &Figures) -> io::Result<()> {
        let time = figures.sample.time.map(|time| format!("{time:.3}")).unwrap_or_default();
        let elapsed_s = figures.sample.at_ns.saturating_sub(self.start_ns) as f64 / 1e9;
        let interval = [Cell::Text(&time), number(Some(elapsed_s)), number(Some(figures.seconds))];
        let topology = figures.topology();
        match self.scope {
            RowScope::Parts(Grouping::Level(level)) => topology
                .parts(level)
                .try_for_each(|part| self.write_part(&interval, &part.keyword(), figures.usage(part))),
            RowScope::Parts(Grouping::Node) => (topology.nodes().iter().filter(|node| !node.cpus.is_empty()))
                .try_for_each(|node| {
                    self.write_part(&interval, &format!("node:{}", node.id), &figures.usage_of(&node.cpus))
                }),
            RowScope::Workloads => {
                figures.workloads().try_for_each(|workload| self.write_workload(&interval, workload))
            }
        }
    }

    fn write_part(&mut self, interval: &[Cell<'_>], part: &str, usage: &Usage) -> io::Result<()> {
        let figures = Vec::from_iter(self.columns.iter().map(|column| column.read(usage).ok()));
        self.write_row(interval, &[Cell::Text(part)], &figures)
    }

    fn write_workload(&mut self, interval: &[Cell<'_>], workload: WorkloadFigures<'_>) -> io::Result<()> {
        let is_csv = matches!(self.sink, Sink::Csv(_));
        let name = if is_csv { as_spreadsheet_text(workload.name()) } else { workload.name() };
        let kind = workload.kind().keyword();
        let pid = workload.main().process.id.pid;
        let figures = Vec::from_iter(WORKLOAD_METRICS.iter().map(|metric| (metric.read)(workload)));
        self.write_row(interval, &[Cell::Text(&name), Cell::Text(kind), Cell::Pid(pid)], &figures)
    }

    /// `interval` has the cells that every row of an interval shares.
    fn write_row(
        &mut self,
        interval: &[Cell<'_>],
        identity: &[Cell<'_>],
        figures: &[Option<Figure>],
    ) -> io::Result<()> {
        let named = self.names[self.names.len() - 1 - figures.len()..].iter().zip(figures);
        let estimated = named.filter(|(_, figure)| figure.is_some_and(|figure| figure.estimated));
        let estimated = Vec::from_iter(estimated.map(|(name, _)| &**name)).join(" ");
        let mut cells = [interval, identity].concat();
        cells.extend(figures.iter().map(|figure| number(figure.map(|figure| figure.value))));
        cells.push(Cell::Text(&estimated));
        match &mut self.sink {
            Sink::Csv(writer) => writer.serialize(&cells).map_err(into_io_error),
            Sink::JsonLines(writer) => {
                serde_json::Serializer::new(&mut *writer).collect_map(self.names.iter().zip(&cells))?;
                writer.write_all(b"\n")
            }
        }
    }

    pub fn flush(&mut self) -> io::Result<()> {
        match &mut self.sink {
            Sink::Csv(writer) => writer.flush(),
            Sink::JsonLines(writer) => writer.flush(),
        }
    }
}

/// A spreadsheet runs a cell that starts like a formula, unless an apostrophe comes first.
fn as_spreadsheet_text(name: String) -> String {
    if name.trim_start().starts_with(['=', '+', '-', '@']) { format!("'{name}") } else { name }
}

/// Keeps the kind of error, by which a closed pipe is told from a failure.
fn into_io_error(error: csv::Error) -> io::Error {
    match error.into_kind() {
        csv::ErrorKind::Io(error) => error,
        other => io::Error::other(format!("{other:?}")),
    }
}
