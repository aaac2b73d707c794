//! One row of the Workloads tab, its columns, and the text of its cells.

use crate::ids::{Pid, ProcessId};
use crate::model::workload_metric::{CPU, LOCAL, MEMORY};
use crate::model::{
    Figure, Figures, ProcessFigures, WorkloadFigures, WorkloadKey, WorkloadMetric, summary, workload_summary as phrase,
};
use crate::text::{Text, or_absent, percent, size};
use crate::topology::Level;
use crate::tui::widgets::table::{Column, Table};

#[derive(Clone, Copy, PartialEq)]
pub enum ListColumn {
    Pid,
    User,
    Name,
    /// A figure of a workload. A process has some of them too.
    Metric(&'static WorkloadMetric),
    Threads,
    RunsOn,
    Allowed,
    Sharers,
    Pages,
    Workload,
    Command,
}

impl ListColumn {
    /// The others are known only for the rows in view.
    pub fn is_sortable(self) -> bool {
        match self {
            Self::Metric(metric) => metric.column.is_some_and(|column| column.is_sortable),
            _ => matches!(self, Self::Threads | Self::Pid | Self::User | Self::Name),
        }
    }
}

/// Identifies a row from sample to sample.
#[derive(Clone, Debug, PartialEq)]
pub enum RowId {
    Workload(WorkloadKey),
    Process(ProcessId),
}

/// A workload, or one of its processes.
#[derive(Clone, Copy)]
pub struct ListRow<'a> {
    pub workload: WorkloadFigures<'a>,
    pub process: Option<&'a ProcessFigures>,
}

/// The columns of the tree of workloads, or of the flat list of processes. One that would say nothing is left out.
pub fn columns(is_flat: bool, figures: &Figures, width: usize) -> Vec<Column<ListColumn>> {
    use ListColumn::*;
    let of_metric = |metric: &'static WorkloadMetric| {
        let column = metric.column.filter(|column| (column.applies)(figures))?;
        let heading = if width < 110 { column.short_heading.unwrap_or(metric.heading) } else { metric.heading };
        Some(Column::right(Metric(metric), heading, column.width).rank(column.rank).help(metric.help))
    };
    let allowed = |width| Column::left(Allowed, "Allowed", width).help("The CPUs that it may use");
    let command = Column::left(Command, "Command", 24).up_to(width).help("Its command line");
    let by_node =
        |heading| Column::left(Pages, heading, 24).up_to(32).help("Its memory on each node, the largest first");
    let mut columns = Vec::new();
    if is_flat {
        columns.extend([
            Column::right(Pid, "PID", 7).help("The id of the process"),
            Column::left(User, "User", 8).up_to(12).rank(4).help("Its owner"),
            Column::left(Name, "Name", 15).up_to(20).help("Its name; Enter lists its threads"),
        ]);
        columns.extend(of_metric(&CPU));
        columns.extend([
            Column::right(Metric(&MEMORY), "Memory", 9).rank(3).help("Its resident memory"),
            Column::right(Threads, "Thr", 4).rank(5).help("The number of its threads"),
            allowed(13).indented().up_to(23).rank(1),
        ]);
        columns.extend(of_metric(&LOCAL));
        columns.extend([
            by_node("Pages by node").indented().rank(7),
            Column::left(Workload, "Workload", 18)
                .up_to(32)
                .rank(8)
                .help("The service, container or job that it is in"),
            command.rank(6),
        ]);
    } else {
        let help = "A service, container, pod, job, guest or lone process";
        columns.push(Column::left(Name, "  Workload", 25).up_to(36).help(help));
        columns.extend(WorkloadMetric::columns().into_iter().filter_map(|(metric, _)| of_metric(metric)));
        columns.extend([
            Column::left(RunsOn, "Runs on", 10).indented().up_to(14).rank(3).help("Where its threads ran"),
            Column::left(Sharers, "Shares an L3 with", 17)
                .up_to(26)
                .rank(7)
                .help("The other workloads that were busy on its L3 caches"),
            allowed(10).up_to(18).rank(10),
            by_node("Memory by node").rank(9),
            command.rank(8),
        ]);
    }
    let system = &figures.sample.system;
    columns.retain(|column| match column.key {
        Command => system.commands.is_some(),
        Pages => figures.topology().nodes().len() > 1,
        RunsOn | Sharers => figures.topology().count(Level::Ccx) != 1,
        _ => true,
    });
    columns
}

impl<'a> ListRow<'a> {
    /// A lone process has the same id in the tree and in the flat list.
    pub fn id(self) -> RowId {
        match (self.process, self.workload.key()) {
            (Some(subject), _) => RowId::Process(subject.process.id),
            (None, WorkloadKey::Process(id)) => RowId::Process(*id),
            (None, key) => RowId::Workload(key.clone()),
        }
    }

    /// The process that it shows, if it is only one.
    pub fn only_process(self) -> Option<&'a ProcessFigures> {
        self.process.or((self.workload.members().len() == 1).then(|| self.workload.busiest()))
    }

    /// The process that stands for it where one is needed.
    pub fn main(self) -> &'a ProcessFigures {
        self.process.unwrap_or_else(|| self.workload.main())
    }

    /// The processes whose threads and pages are needed to draw it.
    pub fn pids_to_read(self) -> Vec<Pid> {
        self.process.map_or_else(|| self.workload.worth_locating().into_iter().collect(), |it| vec![it.process.id.pid])
    }

    pub fn local_pct(self, figures: &Figures) -> Option<Figure> {
        self.process.map_or_else(|| self.workload.local_pct(), |subject| subject.local_pct(figures.topology()))
    }

    fn memory_bytes(self) -> u64 {
        self.process.map_or_else(|| self.workload.memory_bytes().value as u64, |subject| subject.process.resident_bytes)
    }

    /// Its name in the tree, without indentation.
    pub fn title(self) -> String {
        let Some(ProcessFigures { process, .. }) = self.process else {
            return if self.workload.definition().is_some() {
                phrase::title(self.workload)
            } else {
                self.workload.label()
            };
        };
        match self.workload.rank_of(process.id.pid) {
            Some(rank) => format!("rank {rank}  {}", process.label()),
            None => process.label(),
        }
    }

    /// Whether a name, the user or the pid of its process matches. `filter` is in lower case.
    pub fn is_named(self, filter: &str) -> bool {
        let has = |text: &str| text.to_lowercase().contains(filter);
        let process = self.only_process().map(|subject| &subject.process);
        has(&self.title())
            || process.is_some_and(|it| has(&it.name) || has(&it.user) || it.id.pid.to_string().starts_with(filter))
    }

    pub fn cgroup(self) -> Option<&'a Text> {
        let of_workload = self.workload.definition().and_then(|definition| definition.cgroup.as_ref());
        of_workload.or_else(|| Some(&self.main().process.cgroup()?.path))
    }

    /// Whether any text of the row or of its panel matches.
    pub fn shows(self, filter: &str, table: &Table<ListColumn>, figures: &Figures) -> bool {
        let in_panel = [ListColumn::Command, ListColumn::Allowed, ListColumn::Sharers];
        let cells =
            table.columns.iter().map(|column| column.key).chain(in_panel).map(|column| self.cell(column, figures));
        let cgroup = self.cgroup().filter(|_| self.process.is_none());
        self.is_named(filter)
            || cells.chain(cgroup.map(ToString::to_string)).any(|text| text.to_lowercase().contains(filter))
    }

    /// Sorts in ascending order.
    pub fn sort(rows: &mut [Self], column: ListColumn, figures: &Figures) {
        match column {
            ListColumn::Pid => rows.sort_by_key(|row| row.main().process.id.pid),
            ListColumn::User | ListColumn::Name => {
                rows.sort_by_cached_key(|row| row.cell(column, figures).to_lowercase())
            }
            ListColumn::Metric(metric) if *metric == MEMORY => rows.sort_by_cached_key(|row| row.memory_bytes()),
            ListColumn::Threads => rows.sort_by_key(|row| row.main().process.thread_count),
            // The rows come in the order of their CPU time.
            ListColumn::Metric(metric) if *metric != CPU => {
                // The bits of a float that is not negative sort as it does.
                rows.sort_by_cached_key(|row| (metric.read)(row.workload).map(|figure| figure.value.to_bits()));
            }
            _ => {}
        }
    }

    pub fn cell(self, column: ListColumn, figures: &Figures) -> String {
        let topology = figures.topology();
        let workload = self.workload;
        let main = &self.main().process;
        match (column, self.process) {
            (ListColumn::Pid, _) => main.id.pid.to_string(),
            (ListColumn::User, _) => main.user.to_string(),
            (ListColumn::Threads, _) => main.thread_count.to_string(),
            (ListColumn::Command, _) => {
                figures.sample.command_of(main.id.pid).map(ToString::to_string).unwrap_or_default()
            }
            (ListColumn::Workload, _) => workload.definition().map(|definition| definition.label()).unwrap_or_default(),
            (ListColumn::Name, None) => self.title(),
            (ListColumn::Name, Some(_)) => main.name.to_string(),
            (ListColumn::Metric(metric), None) => metric.format(workload),
            (ListColumn::Metric(metric), Some(subject)) if *metric == CPU => percent(subject.cpu_pct(), 1),
            (ListColumn::Metric(metric), Some(_)) if *metric == MEMORY => size(main.resident_bytes),
            (ListColumn::Metric(metric), Some(_)) if *metric == LOCAL => phrase::whole_percent(self.local_pct(figures)),
            (ListColumn::Sharers, None) => phrase::l3_sharers(workload),
            (ListColumn::Metric(_) | ListColumn::Sharers, Some(_)) => String::new(),
            (ListColumn::RunsOn, None) => phrase::parts(topology.die_level(), &workload.runs_on(), topology),
            (ListColumn::RunsOn, Some(subject)) => {
                // A rank is shown with its L3, where that is not the same as its CCD.
                let has_own_level =
                    workload.rank_of(main.id.pid).is_some() && topology.count(Level::Ccx) != topology.count(Level::Ccd);
                let level = if has_own_level { Level::Ccx } else { topology.die_level() };
                phrase::parts(level, &subject.runs_on(), topology)
            }
            (ListColumn::Allowed, None) => or_absent(workload.allowed().map(|cpus| topology.describe(&cpus))),
            (ListColumn::Allowed, Some(_)) => summary::allowed(main, topology),
            (ListColumn::Pages, None) => phrase::memory_by_node(workload).unwrap_or_default(),
            (ListColumn::Pages, Some(subject)) => summary::pages_by_node(subject).unwrap_or_default(),
        }
    }
}
