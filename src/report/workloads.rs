//! A snapshot's sections on workloads, ranks and command lines.

use std::collections::BTreeSet;

use super::document::{Block, Table};
use crate::ids::Pid;
use crate::model::{
    Ended, Figures, ProcessFigures, WorkloadFigures, WorkloadMetric, summary, workload_summary as phrase,
};
use crate::sample::WorkloadKind;
use crate::text::{or_absent, percent};
use crate::topology::Level;

const MAX_RANK_ROWS: usize = 16;

pub fn workloads(figures: &Figures, asked: &BTreeSet<Pid>) -> Vec<Block> {
    let topology = figures.topology();
    let mut rows = figures.reported_workloads(asked);
    // Guests have a section of their own.
    rows.retain(|row| row.kind() != WorkloadKind::Guest);
    let mut table = Table::default().left("Workload", &rows, |&row| phrase::title(row));
    for (metric, column) in WorkloadMetric::columns() {
        let has_figure = |&row: &WorkloadFigures<'_>| (metric.read)(row).is_some_and(|figure| figure.value >= 0.5);
        if !column.is_sparse || rows.iter().any(has_figure) {
            table = table.right(metric.heading, &rows, |&row| metric.format(row));
        }
    }
    table = table.left("Runs on", &rows, |row| phrase::parts(topology.die_level(), &row.runs_on(), topology));
    for (inserted, Ended { last_seen, cpu_pct }) in figures.ended_workloads().into_iter().enumerate() {
        let busier = rows.iter().take_while(|row| row.cpu_pct() >= Some(cpu_pct)).count();
        let cells = [("Workload", format!("{} (ended)", last_seen.label())), ("CPU%", percent(Some(cpu_pct), 1))];
        table.insert_row(busier + inserted, &cells);
    }
    let mut blocks = table.section("Busiest workloads", None);
    // The others have all their memory where they run, and their L3s to themselves.
    let is_notable = |row: &WorkloadFigures<'_>| {
        row.is_busy() && (row.local_pct().is_none_or(|local| local.value < 99.5) || !row.shares_l3_with().is_empty())
    };
    let notable = Vec::from_iter(rows.iter().copied().filter(is_notable));
    let placement = Table::default()
        .left("Workload", &notable, |&row| phrase::title(row))
        .left("Memory by node", &notable, |&row| or_absent(phrase::memory_by_node(row)))
        .left("Shares an L3 with", &notable, |&row| phrase::l3_sharers(row));
    if !notable.is_empty() {
        blocks.push(Block::Table(placement));
    }
    blocks.extend(rows.iter().flat_map(|&job| ranks(job, figures)));
    blocks
}

fn ranks(job: WorkloadFigures<'_>, figures: &Figures) -> Vec<Block> {
    let (topology, mut rows) = (figures.topology(), job.ranks());
    let unlisted = rows.split_off(MAX_RANK_ROWS.min(rows.len())).len();
    let table = Table::default()
        .right("Rank", &rows, |(rank, _)| rank.to_string())
        .right("PID", &rows, |(_, row)| row.process.id.pid.to_string())
        .left("Name", &rows, |(_, row)| row.process.name.to_string())
        .right("CPU%", &rows, |(_, row)| percent(row.cpu_pct(), 1))
        .left("L3", &rows, |(_, row)| phrase::parts(Level::Ccx, &row.runs_on(), topology))
        .left("Allowed", &rows, |(_, row)| summary::allowed(&row.process, topology));
    let note = (unlisted > 0).then(|| format!("And {unlisted} more; --format json lists all ranks."));
    table.section(&format!("Ranks of {}", job.name()), note)
}

/// None unless command lines were asked for.
pub fn commands(processes: &[&ProcessFigures], figures: &Figures) -> Option<Block> {
    let pids = processes.iter().map(|subject| subject.process.id.pid);
    let rows = Vec::from_iter(pids.filter_map(|pid| Some((pid, figures.sample.command_of(pid)?))));
    let table = Table::default().right("PID", &rows, |(pid, _)| pid.to_string());
    let table = table.left("Command", &rows, |(_, command)| command.to_string());
    (!rows.is_empty()).then_some(Block::Table(table))
}
