//! The text of `balance`.

use super::document::{Block, Table};
use super::plain;
use crate::balance::{Outlook, Proposal, ProposedWorkload};
use crate::ids::CpuSet;
use crate::text::{Text, or_absent, size};
use crate::topology::Topology;

/// `anywhere`, `CCD 2-3` or `CPU 4-5`.
pub fn place_name(cpus: &CpuSet, topology: &Topology) -> String {
    match topology.describe(cpus) {
        _ if topology.unreserved().is_subset(cpus) => "anywhere".to_owned(),
        list if list == cpus.to_string() => format!("CPU {list}"),
        name => name,
    }
}

/// Its new place, or why it has none.
pub fn proposed_place(workload: &ProposedWorkload, topology: &Topology) -> String {
    let place = place_name(&workload.after, topology);
    match &workload.reason {
        None => place,
        Some(reason) if workload.after != workload.before => format!("{place}: {reason}"),
        Some(_) if workload.pin.as_ref().is_some_and(|pin| pin.migrate) => "stays, and its pages come to it".to_owned(),
        Some(_) if workload.pin.is_some() => "stays, also after a restart".to_owned(),
        Some(reason) => format!("stays: {reason}"),
    }
}

pub fn pages_to_move(workload: &ProposedWorkload) -> String {
    match workload.bytes_to_move {
        Some(1..) | None if workload.pin.is_some() => or_absent(workload.bytes_to_move.map(size)),
        _ => String::new(),
    }
}

/// `Shared L3s 14 → 0. Local memory 54% → 99%.`
pub fn outlook_line(Proposal { before, after, .. }: &Proposal) -> String {
    let local = |outlook: &Outlook| {
        or_absent(outlook.local_pct.map(|pct| format!("{}{:.0}%", if pct.estimated { "~" } else { "" }, pct.value)))
    };
    format!(
        "Shared L3s {} → {}. Local memory {} → {}.",
        before.shared_l3s,
        after.shared_l3s,
        local(before),
        local(after)
    )
}

pub fn proposal_text(proposal: &Proposal, warnings: &[String], topology: &Topology) -> String {
    let rows = &proposal.workloads;
    let source = proposal.peak_source.sentence();
    if rows.is_empty() {
        return format!("No workload is busy. {source}\n");
    }
    let table = Table::default()
        .left("Workload", rows, |row| row.name.clone())
        .right("Peak CPUs", rows, |row| format!("{:.1}", row.peak_cpus))
        .left("Now", rows, |row| place_name(&row.before, topology))
        .left("Proposed", rows, |row| proposed_place(row, topology))
        .right("Pages to move", rows, pages_to_move);
    let text = plain::render(&[Block::Table(table), Block::Lines(vec![outlook_line(proposal), source])]);
    // These end in commands, and so are not wrapped.
    let lines = warnings.iter().map(|warning| format!("Warning: {warning}")).chain(proposal.lasting_advice());
    lines.fold(text, |text, line| format!("{text}{}\n", Text::from(line)))
}
