//! The DIMMs by socket and channel, and the bandwidth that they could carry.

use std::collections::{BTreeMap, BTreeSet};

use super::dimm_locator;
use super::reading::Figure;
use crate::sample::{DimmSlot, MemoryRank, Sample};
use crate::topology::{Generation, Level, Part, Topology};

const BYTES_PER_TRANSFER: f64 = 8.0;
/// No EPYC runs DDR4 or DDR5 slower.
const MIN_DDR4_MTS: u32 = 1866;
const MIN_DDR5_MTS: u32 = 3600;

/// A slot, which may be empty.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Dimm {
    pub socket: Option<u32>,
    pub channel: Option<String>,
    pub slot: DimmSlot,
    /// None unless EDAC runs, and all errors that it has counted can be traced to their slots.
    pub corrected_errors: Option<u64>,
}

impl Dimm {
    pub fn is_empty(&self) -> bool {
        self.slot.bytes == Some(0)
    }

    /// The locator, after the bank if that is what names the channel.
    pub fn label(&self) -> String {
        let DimmSlot { locator, bank, .. } = &self.slot;
        let needs_bank = bank.to_ascii_uppercase().contains("CHANNEL ");
        if needs_bank { format!("{bank} {locator}") } else { locator.to_string() }
    }
}

/// How one socket's channels are populated.
pub struct SocketChannels {
    pub populated: usize,
    /// Whether the slots name no channel, so that each DIMM was assumed to have its own.
    pub is_estimate: bool,
    /// The channels that have slots but no DIMM or, where each slot is a channel, the empty slots.
    pub empty: Vec<String>,
    /// The speed of its slowest DIMM.
    pub mts: Option<u32>,
}

pub struct Dimms<'a> {
    pub all: Vec<Dimm>,
    topology: &'a Topology,
}

impl<'a> Dimms<'a> {
    pub fn of(sample: &'a Sample) -> Self {
        let topology = &*sample.topology;
        let all = match sample.system.platform.as_deref() {
            Some(platform) if platform.slots.is_empty() => from_edac(&platform.ranks, topology),
            Some(platform) => from_smbios(&platform.slots, &platform.ranks, topology),
            None => Vec::new(),
        };
        Self { all, topology }
    }

    pub fn installed(&self) -> impl Iterator<Item = &Dimm> {
        self.all.iter().filter(|dimm| !dimm.is_empty())
    }

    /// In MT/s. None if it is impossibly low: some firmware reports the clock, which is half of the transfer rate.
    pub fn speed(&self, dimm: &Dimm) -> Option<u32> {
        let highest = Generation::of(self.topology.processor()).and_then(|generation| generation.dram_mts);
        let lowest = if highest > Some(MIN_DDR5_MTS) { MIN_DDR5_MTS } else { MIN_DDR4_MTS };
        dimm.slot.mts.filter(|&mts| mts >= lowest)
    }

    /// None if no slot is known to be this socket's, and in a guest, whose DIMMs are made up.
    pub fn channels(&self, socket: Part) -> Option<SocketChannels> {
        let slots = Vec::from_iter(self.all.iter().filter(|dimm| dimm.socket == Some(socket.number())));
        if slots.is_empty() || self.topology.processor().is_virtual() {
            return None;
        }
        let installed = Vec::from_iter(slots.iter().filter(|dimm| !dimm.is_empty()));
        let mts = installed.iter().map(|dimm| self.speed(dimm)).min().flatten();
        let of_processor = Generation::channels_per_socket(self.topology.processor());
        let has_names = slots[0].channel.is_some();
        if !has_names && slots.len() > of_processor? {
            let populated = installed.len().min(of_processor?);
            let is_estimate = installed.len() < slots.len();
            return Some(SocketChannels { populated, is_estimate, empty: Vec::new(), mts });
        }
        let name = |dimm: &Dimm| dimm.channel.clone().unwrap_or_else(|| dimm.label());
        let populated = BTreeSet::from_iter(installed.iter().map(|dimm| name(dimm)));
        let mut empty = Vec::from_iter(&BTreeSet::from_iter(slots.iter().map(|dimm| name(dimm))) - &populated);
        empty.sort_by_cached_key(|name| dimm_locator::natural_order(name));
        let populated =
            if has_names { populated.len() } else { installed.len() }.min(of_processor.unwrap_or(usize::MAX));
        Some(SocketChannels { populated, is_estimate: false, empty, mts })
    }

    /// In bytes per second.
    pub fn peak(&self, socket: Part) -> Option<Figure> {
        let channels = self.channels(socket)?;
        let mts = channels.mts?;
        let value = channels.populated as f64 * f64::from(mts) * 1e6 * BYTES_PER_TRANSFER;
        Some(Figure { value, estimated: channels.is_estimate })
    }
}

fn from_smbios(slots: &[DimmSlot], ranks: &[MemoryRank], topology: &Topology) -> Vec<Dimm> {
    let wired = Generation::wired_channels(topology.processor());
    let sockets = dimm_locator::sockets(slots, topology.count(Level::Socket), wired);
    let channels = sockets.as_ref().and_then(|sockets| dimm_locator::channels(slots, sockets));
    let errors = errors_by_slot(slots, ranks);
    let dimm = |(index, slot): (usize, &DimmSlot)| Dimm {
        socket: sockets.as_ref().map(|sockets| sockets[index]),
        channel: channels.as_ref().map(|channels| channels[index].clone()),
        slot: slot.clone(),
        corrected_errors: errors.as_ref().map(|errors| errors[index]),
    };
    slots.iter().enumerate().map(dimm).collect()
}

/// ghes_edac and rasdaemon label a rank after its slot. amd64_edac's own labels cannot be matched to the board.
fn errors_by_slot(slots: &[DimmSlot], ranks: &[MemoryRank]) -> Option<Vec<u64>> {
    let mut errors = vec![0u64; slots.len()];
    for rank in ranks.iter().filter(|rank| rank.corrected != Some(0)) {
        let is_named = |&index: &usize| {
            let DimmSlot { locator, bank, .. } = &slots[index];
            rank.label == *locator || *rank.label == format!("{bank} {locator}")
        };
        let [index] = Vec::from_iter((0..slots.len()).filter(is_named))[..] else { return None };
        errors[index] = errors[index].saturating_add(rank.corrected?);
    }
    (!ranks.is_empty()).then_some(errors)
}

/// amd64_edac has a controller for each socket, or for each die of Naples, and gives a DIMM two chip selects.
fn from_edac(ranks: &[MemoryRank], topology: &Topology) -> Vec<Dimm> {
    let is_naples = Generation::of(topology.processor()).is_some_and(Generation::is_naples);
    let (controllers_per_socket, channels_per_controller) = if is_naples { (4, 2) } else { (1, 0) };
    let mut by_dimm: BTreeMap<(u32, u32, u32), Vec<&MemoryRank>> = BTreeMap::new();
    for rank in ranks {
        if let Some((channel, chip_select)) = rank.channel.zip(rank.chip_select) {
            by_dimm.entry((rank.controller, channel, chip_select / 2)).or_default().push(rank);
        }
    }
    let dimm = |((controller, channel, position), ranks): ((u32, u32, u32), Vec<&MemoryRank>)| {
        let sum = |pick: fn(&MemoryRank) -> Option<u64>| {
            ranks.iter().try_fold(0u64, |sum, rank| sum.checked_add(pick(rank)?))
        };
        let locator = format!("mc{controller} channel {channel} DIMM {position}").into();
        let first_channel = controller % controllers_per_socket * channels_per_controller;
        Dimm {
            socket: Some(controller / controllers_per_socket),
            channel: Some(channel.saturating_add(first_channel).to_string()),
            slot: DimmSlot { locator, bytes: sum(|rank| rank.bytes), ..DimmSlot::default() },
            corrected_errors: sum(|rank| rank.corrected),
        }
    };
    by_dimm.into_iter().map(dimm).collect()
}
