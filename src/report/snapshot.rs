//! Builds a snapshot. Text and Markdown share the same content.

use std::time::Duration;

use super::document::{Block, Table};
use super::{Format, Options, findings, hardware, json, markdown, plain, system, traffic, workloads};
use crate::findings::CheckReport;
use crate::ids::{CpuSet, Pid};
use crate::model::{Ended, Figures, ProcessFigures, Usage, metric, summary};
use crate::text::{Text, approximate_duration, count, or_absent, percent, size, to_ascii};
use crate::topology::{Generation, Level, Part, Topology};

/// Limits the default depth of the tree, which keeps a snapshot of 768 CPUs near 120 lines.
const MAX_TREE_ROWS: usize = 56;
const IDLE_PCT: f64 = 1.0;
/// A process's busiest threads are listed up to this number, unless `--depth cpu` asks for everything.
const MAX_THREAD_ROWS: usize = 24;

pub fn snapshot(figures: &Figures, options: &Options) -> serde_json::Result<String> {
    let text = match options.format {
        Format::Json => return json::snapshot(figures, &options.asked, &options.episodes),
        Format::Text => plain::render(&compose(figures, options)),
        Format::Markdown => markdown::render(&compose(figures, options)),
    };
    Ok(if options.ascii { to_ascii(&text) } else { text })
}

fn compose(figures: &Figures, options: &Options) -> Vec<Block> {
    let mut blocks = vec![Block::Title(title(figures))];
    blocks.extend(findings::in_brief(&CheckReport::of(figures)));
    blocks.extend(findings::episodes(&options.episodes));
    if options.is_end_of_recording {
        blocks.push(Block::Note("The recording starts earlier; -n all covers that time too.".to_owned()));
    }
    blocks.extend([Block::Heading("Host".into()), Block::Facts(host_facts(figures))]);
    blocks.extend(workloads::workloads(figures, &options.asked));
    let processes: Vec<_> = figures.reported(&options.asked).collect();
    if !processes.is_empty() {
        blocks.extend(process_list(&processes, figures).section("Busiest processes", None));
        blocks.extend(workloads::commands(&processes, figures));
        blocks.extend(unreadable_pages(&processes).map(Block::Note));
        blocks.extend(summary::delayed_threads(figures).map(|notice| Block::Note(notice + ".")));
    }
    blocks.extend(system::guests(figures));
    let depth = options.depth.unwrap_or_else(|| figures.topology().deepest_level_within(MAX_TREE_ROWS));
    let rows = tree_rows(figures, depth, options.depth.is_none());
    blocks.extend([Block::Heading("Topology".into()), Block::Table(tree(figures, &rows))]);
    blocks.extend(tree_notes(figures).map(Block::Note));
    let sections =
        [traffic::traffic, system::memory, hardware::dimms, hardware::xen, hardware::devices, system::interrupts];
    blocks.extend(sections.iter().flat_map(|section| section(figures)));
    let max_threads = if options.depth == Some(Level::Cpu) { usize::MAX } else { MAX_THREAD_ROWS };
    blocks.extend(options.asked.iter().flat_map(|&pid| process_in_full(figures, pid, max_threads)));
    blocks.extend([Block::Heading("Sources".into()), Block::Facts(sources(figures))]);
    blocks
}

fn title(figures: &Figures) -> String {
    let mut title = format!("epyctop {} snapshot", env!("CARGO_PKG_VERSION"));
    title.extend(figures.host().name.as_ref().map(|name| format!(" of {name}")));
    title.extend(figures.sample.time.map(|time| format!(" at {}", time.strftime("%Y-%m-%d %H:%M:%S UTC"))));
    if figures.intervals > 0 {
        title += &match Duration::try_from_secs_f64(figures.seconds) {
            Ok(span) if span >= Duration::from_hours(1) => format!(", over {}", approximate_duration(span)),
            _ => format!(", over {:.1} s", figures.seconds),
        };
    }
    title
}

fn joined(parts: impl IntoIterator<Item = Option<String>>) -> Option<String> {
    let parts: Vec<String> = parts.into_iter().flatten().collect();
    (!parts.is_empty()).then(|| parts.join(", "))
}

fn host_facts(figures: &Figures) -> Vec<(&'static str, String)> {
    let (host, topology) = (figures.host(), figures.topology());
    let (processor, inventory) = (topology.processor(), topology.inventory());
    let owned = |text: &Option<Text>| text.as_deref().map(String::from);
    let generation = Generation::of_server(processor);
    let counts = [Level::Socket, Level::Ccd, Level::Ccx, Level::Core]
        .map(|level| Some(topology.count(level)).filter(|&parts| parts > 0).map(|parts| count(parts, level.noun())));
    let mode = topology.numa_mode().map(|mode| mode.to_string());
    let mode = mode.or_else(|| processor.is_virtual().then(|| "NPS unknown in a guest".into()));
    let listed = |cpus: &CpuSet| (!cpus.is_empty()).then(|| format!("CPU {cpus}"));
    let numa =
        if topology.nodes().is_empty() { None } else { joined([Some(count(topology.nodes().len(), "node")), mode]) };
    let driver = host.cpufreq_driver.as_ref().map(|driver| format!("driver {driver}"));
    let always = [
        ("Kernel", joined([owned(&host.kernel), owned(&host.os)])),
        ("Processor", joined([owned(&processor.name), generation.map(|generation| generation.name.into())])),
        ("Layout", joined(counts.into_iter().chain([Some(summary::cpu_count(topology))]))),
        ("NUMA", numa),
        ("SMT", summary::smt(topology)),
        ("Governor", joined([owned(&figures.sample.governor()), driver])),
    ];
    let memory = summary::memory_in_use(figures)
        .map(|(used, all)| format!("{} of {} in use, without the file cache", size(used), size(all)));
    let uptime = figures.sample.system.load.map(|load| {
        let averages = load.averages().map(|average| format!("{average:.2}")).join(" ");
        format!("{}, load {averages}", summary::uptime(load))
    });
    let sometimes = [
        ("Memory", memory),
        ("Uptime", uptime),
        ("System", owned(&host.product)),
        ("Virtual", processor.is_virtual().then(|| "this is a guest, so its topology may not match the host's".into())),
        ("Offline", listed(&topology.offline())),
        ("Isolated", listed(&inventory.isolated)),
        ("nohz_full", listed(&inventory.nohz_full)),
    ];
    let always = always.into_iter().map(|(label, value)| (label, or_absent(value)));
    let sometimes = sometimes.into_iter().chain(hardware::platform_facts(figures));
    let known = sometimes.filter_map(|(label, value)| Some((label, value?)));
    always.chain(known).chain(host.caveats.iter().map(|caveat| ("Note", caveat.to_string()))).collect()
}

fn sources(figures: &Figures) -> Vec<(&'static str, String)> {
    let mut facts: Vec<_> =
        figures.host().sources.labelled().iter().map(|(label, status)| (*label, status.describe())).collect();
    let is_capture = figures.sample.time.is_none();
    let no_ccds = if is_capture { "none: these files reveal no CCDs" } else { "none: this machine reveals no CCDs" };
    facts.push(("CCDs", figures.topology().ccd_source().unwrap_or(no_ccds).into()));
    facts
}

/// One part of the tree, or a run of neighbours that are alike.
struct TreeRow {
    indent: usize,
    first: Part,
    last: Part,
    cpus: CpuSet,
    usage: Usage,
}

/// With `merges_idle`, neighbouring idle parts of one node share a row.
fn tree_rows(figures: &Figures, depth: Level, merges_idle: bool) -> Vec<TreeRow> {
    let topology = figures.topology();
    let is_idle = |part: Part| {
        (Level::Ccd..=Level::Core).contains(&part.level())
            && metric::BUSY.value(figures.usage(part)).is_some_and(|pct| pct < IDLE_PCT)
    };
    let nodes = |part| topology.nodes_of(topology.cpus_of(part));
    let mut rows: Vec<TreeRow> = Vec::new();
    let mut outline = topology.outline(depth).into_iter().peekable();
    while let Some((indent, part)) = outline.next() {
        let is_leaf = outline.peek().is_none_or(|&(next, _)| next <= indent);
        let continues = |row: &&mut TreeRow| {
            let is_next =
                (row.indent, row.last.number() + 1) == (indent, part.number()) && nodes(row.last) == nodes(part);
            merges_idle && is_leaf && is_next && is_idle(row.last) && is_idle(part)
        };
        match rows.last_mut().filter(continues) {
            Some(row) => {
                (row.last, row.cpus) = (part, &row.cpus | topology.cpus_of(part));
                row.usage += figures.usage(part);
                row.usage.celsius = None;
            }
            None => rows.push(TreeRow {
                indent,
                first: part,
                last: part,
                cpus: topology.cpus_of(part).clone(),
                usage: figures.usage(part).clone(),
            }),
        }
    }
    rows
}

fn tree(figures: &Figures, rows: &[TreeRow]) -> Table {
    let topology = figures.topology();
    let label = |row: &TreeRow| {
        if row.first == row.last { row.first.to_string() } else { format!("{}-{}", row.first, row.last.number()) }
    };
    let table = Table::default()
        .left("Part", rows, |row| " ".repeat(row.indent) + &label(row))
        .left("CPUs", rows, |row| match &row.cpus & topology.online() {
            cpus if cpus.is_empty() => "offline".into(),
            cpus => cpus.to_string(),
        })
        .left("Node", rows, |row| topology.nodes_of(&row.cpus).to_string());
    let mut columns = figures.columns();
    if columns.contains(&metric::WATTS) {
        // Below socket level, the two columns are the same.
        columns.retain(|&column| column != metric::CORE_WATTS);
    }
    let table = match figures.intervals {
        0 => table.right("L3", rows, |row| topology.l3_bytes(row.first).map(size).unwrap_or_default()),
        _ => table,
    };
    columns.into_iter().fold(table, |table, column| {
        table.right(&column.heading(figures.host()), rows, |row| column.format(&row.usage))
    })
}

fn tree_notes(figures: &Figures) -> impl Iterator<Item = String> {
    let columns = figures.columns();
    let is_estimated =
        |column: &metric::MetricColumn| column.read(figures.usage(Part::Machine)).is_ok_and(|figure| figure.estimated);
    let legend = [
        columns.contains(&metric::BUSY_MHZ).then_some("MHz is the clock while busy."),
        columns.contains(&metric::WATTS).then_some("W is package power for sockets, and core power below."),
        (columns.iter().any(is_estimated) || columns.contains(&metric::TEMPERATURE)).then_some("~ marks an estimate."),
    ];
    let legend = legend.into_iter().flatten().collect::<Vec<_>>().join(" ");
    let sensors = figures.topology().parts(Level::Socket).filter_map(|socket| {
        let readings = summary::unassigned_sensors(figures, socket)?;
        Some(format!("{socket} has sensors that cannot be matched to a CCD (°C): {readings}"))
    });
    (!legend.is_empty()).then_some(legend).into_iter().chain(sensors)
}

fn process_list(rows: &[&ProcessFigures], figures: &Figures) -> Table {
    let topology = figures.topology();
    let mut table = Table::default()
        .right("PID", rows, |row| row.process.id.pid.to_string())
        .left("User", rows, |row| row.process.user.to_string())
        .left("Name", rows, |row| row.process.name.to_string())
        .right("CPU%", rows, |row| percent(row.cpu_pct(), 1))
        .right("Memory", rows, |row| size(row.process.resident_bytes))
        .left("Allowed", rows, |row| summary::allowed(&row.process, topology))
        .right("Local%", rows, |row| summary::local(row, topology))
        .left("Pages by node", rows, |row| or_absent(summary::pages_by_node(row)));
    for (inserted, Ended { last_seen, cpu_pct }) in figures.ended_processes().into_iter().enumerate() {
        let busier = rows.iter().take_while(|row| row.cpu_pct() >= Some(cpu_pct)).count();
        let cells = [
            ("PID", last_seen.id.pid.to_string()),
            ("User", last_seen.user.to_string()),
            ("Name", format!("{} (ended)", last_seen.name)),
            ("CPU%", percent(Some(cpu_pct), 1)),
        ];
        table.insert_row(busier + inserted, &cells);
    }
    table
}

fn unreadable_pages(rows: &[&ProcessFigures]) -> Option<String> {
    let mut others = rows.iter().filter(|row| !row.process.is_kernel_thread);
    others.find_map(|row| {
        Some(format!("Cannot locate the pages of {}: {}.", row.process.id.pid, row.process.why_no_pages()?))
    })
}

fn process_in_full(figures: &Figures, pid: Pid, max_threads: usize) -> Vec<Block> {
    let Some(subject) = figures.process_with_pid(pid) else {
        return vec![Block::Heading(format!("Process {pid}")), Block::Note("It ended before the last sample.".into())];
    };
    let (process, topology) = (&subject.process, figures.topology());
    let cgroup = process.cgroup();
    let facts = [
        ("Allowed", process.allowed().map(|cpus| format!("CPU {cpus}"))),
        ("Workload", figures.workload_of(pid).and_then(|workload| Some(workload.definition()?.label()))),
        ("Cgroup", cgroup.map(|cgroup| cgroup.path.to_string())),
        ("Cpuset", process.cpuset().map(|cpus| format!("CPU {cpus}"))),
        ("Policy", process.placement().and_then(|placement| Some(placement.policy.as_ref()?.to_string()))),
        ("Local", subject.local_pct(topology).map(|local| local.with_decimals(0) + "%")),
        ("Fills", subject.fills().remote_pct().map(|pct| pct.with_decimals(0) + "% from the DRAM of another node")),
        ("Pages", process.why_no_pages().map(Text::to_string)),
    ];
    let mut blocks = vec![
        Block::Heading(format!("Process {pid}: {}", process.name)),
        Block::Facts(facts.into_iter().filter_map(|(label, value)| Some((label, value?))).collect()),
        Block::Table(process_nodes(subject, topology)),
        Block::Table(threads(subject, topology, max_threads)),
    ];
    let unlisted = process.threads().len().saturating_sub(max_threads);
    if unlisted > 0 {
        blocks.push(Block::Note(format!("And {unlisted} less busy; --depth cpu lists all threads.")));
    }
    blocks
}

fn process_nodes(subject: &ProcessFigures, topology: &Topology) -> Table {
    let rows = subject.node_shares(topology);
    let bytes = |bytes| summary::pages_size(subject, bytes);
    Table::default()
        .left("Node", &rows, |share| share.node.to_string())
        .right("Runs%", &rows, |share| percent(Some(share.runs_pct), 0))
        .right("Own pages%", &rows, |share| percent(share.own_pct, 0))
        .right("Total", &rows, |share| bytes(share.pages.total()))
        .right("Huge", &rows, |share| bytes(share.pages.huge))
        .right("Heap", &rows, |share| bytes(share.pages.heap))
        .right("Stack", &rows, |share| bytes(share.pages.stack))
        .right("Private", &rows, |share| bytes(share.pages.private))
        .right("Not own", &rows, |share| bytes(share.pages.total().saturating_sub(share.pages.own)))
}

fn threads(subject: &ProcessFigures, topology: &Topology, max_threads: usize) -> Table {
    let mut rows = subject.threads_by_load();
    rows.truncate(max_threads);
    let number = |part: Option<Part>| part.map(|part| part.number().to_string()).unwrap_or_default();
    Table::default()
        .right("TID", &rows, |thread| thread.tid.to_string())
        .left("Name", &rows, |thread| thread.name.to_string())
        .right("CPU%", &rows, |thread| percent(subject.thread_pct(thread.tid), 1))
        .right("CPU", &rows, |thread| thread.cpu.to_string())
        .right("CCD", &rows, |thread| number(topology.containing(thread.cpu, Level::Ccd)))
        .left("Allowed", &rows, |thread| or_absent(thread.allowed.as_ref().map(|cpus| topology.describe(cpus))))
}
