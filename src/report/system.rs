//! A snapshot's sections on memory, guests and interrupts.

use super::document::{Block, Table};
use crate::model::{Figures, metric, summary};
use crate::sample::{Encryption, NodeMemory};
use crate::text::{or_absent, per_second, percent, size};
use crate::topology::{Level, Node};

const MAX_DEVICE_ROWS: usize = 5;
const MAX_GUEST_ROWS: usize = 12;

pub fn memory(figures: &Figures) -> Vec<Block> {
    let topology = figures.topology();
    let nodes = topology.nodes();
    if nodes.is_empty() {
        return Vec::new();
    }
    let bytes = |pick: fn(&NodeMemory) -> Option<u64>| {
        move |node: &Node| or_absent(figures.sample.memory_of(node.id).and_then(pick).map(size))
    };
    let if_sampled = |text: String| if figures.intervals == 0 { String::new() } else { text };
    let table = Table::default()
        .left("Node", nodes, |node| node.id.to_string())
        .left("CPUs", nodes, |node| match &node.cpus & topology.online() {
            cpus if cpus.is_empty() => "none".into(),
            cpus => cpus.to_string(),
        })
        .right("Busy%", nodes, |node| if_sampled(metric::BUSY.format(&figures.usage_of(&node.cpus))))
        .right("Memory", nodes, bytes(|memory| Some(memory.total_bytes)))
        .right("Free", nodes, bytes(|memory| memory.free_bytes))
        .right("File", nodes, bytes(|memory| memory.file_bytes))
        .right("Anon", nodes, bytes(|memory| memory.anon_bytes))
        .right("Huge", nodes, bytes(|memory| memory.huge_bytes))
        .right("Miss/s", nodes, |node| {
            if_sampled(per_second(figures.allocation_rates(node.id).map(|rates| rates.miss)))
        })
        .left("Distance", nodes, summary::distances);
    let memoryless = nodes
        .iter()
        .filter_map(|node| Some(format!("Node {} has {}.", node.id, summary::borrowed_memory(topology, node.id)?)));
    let joined =
        |facts: Vec<(&str, String)>| facts.iter().map(|(label, value)| format!("{label} {value}")).collect::<Vec<_>>();
    let is_nonzero = |(_, facts): &(&str, Vec<(&str, String)>)| {
        facts.iter().any(|(_, value)| value.contains(|digit| matches!(digit, '1'..='9')))
    };
    let topics = summary::memory_activity(figures).into_iter().filter(is_nonzero);
    let activity: Vec<_> = topics.map(|(label, facts)| (label, joined(facts).join(", "))).collect();
    let mut blocks = table.section("NUMA nodes", None);
    blocks.extend(memoryless.map(Block::Note));
    if figures.intervals > 0 && !activity.is_empty() {
        blocks.push(Block::Facts(activity));
    }
    blocks
}

pub fn guests(figures: &Figures) -> Vec<Block> {
    let topology = figures.topology();
    let all = figures.guests();
    let mut guests: Vec<_> = all.iter().collect();
    guests.sort_by(|a, b| b.load_pct().unwrap_or(0.0).total_cmp(&a.load_pct().unwrap_or(0.0)));
    guests.truncate(MAX_GUEST_ROWS);
    let heading =
        if guests.len() < all.len() { format!("Guests: the busiest of {}", all.len()) } else { "Guests".to_owned() };
    let table = Table::default()
        .left("Guest", &guests, |guest| guest.name().to_owned())
        .left("Encrypted", &guests, |guest| guest.shape.encryption.map_or("", Encryption::name).to_owned())
        .right("PID", &guests, |guest| guest.pid().to_string())
        .right("vCPUs", &guests, |guest| summary::vcpu_count(guest))
        .right("Load%", &guests, |guest| percent(guest.load_pct(), 1))
        .left("Allowed", &guests, |guest| or_absent(guest.allowed().map(|cpus| topology.describe(&cpus))))
        .left("Pages by node", &guests, |guest| or_absent(summary::pages_by_node(guest.subject)))
        .left("Shares", &guests, |guest| summary::sharing(guest, &all, topology).unwrap_or_default());
    table.section(&heading, None)
}

pub fn interrupts(figures: &Figures) -> Vec<Block> {
    let topology = figures.topology();
    let mut groups = figures.busiest_irq_groups();
    groups.retain(|group| group.per_second >= Some(1.0));
    groups.truncate(MAX_DEVICE_ROWS);
    let table = Table::default()
        .left("Device", &groups, |group| group.name.to_owned())
        .left("Node", &groups, |group| or_absent(group.node))
        .right("IRQs", &groups, |group| group.lines.len().to_string())
        .right("Rate/s", &groups, |group| per_second(group.per_second))
        .left("Lands on CPU", &groups, |group| group.lands_on.to_string())
        .left("CCD", &groups, |group| topology.numbers_of(Level::Ccd, &group.lands_on).to_string())
        .left("On node", &groups, |group| topology.nodes_of(&group.lands_on).to_string());
    table.section("Busiest interrupts", None)
}
