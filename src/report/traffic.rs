//! A snapshot's section on memory traffic and limits.

use super::document::{Block, Table, section};
use crate::model::{Figures, MetricColumn, metric, summary};
use crate::topology::{Level, Part};

const MAX_CCX_ROWS: usize = 6;

pub fn traffic(figures: &Figures) -> Vec<Block> {
    let topology = figures.topology();
    let with_columns = |rows: &[Part], columns: &[MetricColumn]| {
        let table = Table::default().left("Part", rows, |part| part.to_string());
        let add = |table: Table, it: &MetricColumn| {
            table.right(it.metric.heading, rows, |&part| it.format(figures.usage(part)))
        };
        columns.iter().fold(table, add)
    };
    let sockets = Vec::from_iter(topology.parts(Level::Socket));
    let mut blocks = Vec::new();

    let columns = figures.measured_of(metric::TRAFFIC);
    // The DIMMs give a peak even where nothing is counted.
    if columns.iter().any(|&column| column != metric::DRAM_PEAK) {
        let misses = |ccx| Some((metric::L3_MISSES.value(figures.usage(ccx))?, ccx));
        let mut ccxs = Vec::from_iter(topology.parts(Level::Ccx).filter_map(misses));
        ccxs.sort_by(|a, b| b.0.total_cmp(&a.0));
        let rows =
            Vec::from_iter(sockets.iter().copied().chain(ccxs.into_iter().take(MAX_CCX_ROWS).map(|(_, ccx)| ccx)));
        blocks.push(Block::Table(with_columns(&rows, &columns)));
        blocks.push(Block::Note("Traffic is in GB/s. The CCXs are those with the most misses.".into()));
    }
    let columns = figures.measured_of(metric::LIMITS);
    if !columns.is_empty() {
        let table = with_columns(&sockets, &columns)
            .left("Limited by", &sockets, |&socket| summary::limited_by(figures.usage(socket)));
        blocks.push(Block::Table(table));
    }
    section("Memory traffic and limits", blocks)
}
