//! Rules on how the machine is built: its DIMMs and its PCIe links.

use std::collections::BTreeSet;

use super::evidence::{Evidence, RuleResult};
use super::inputs::{RuleInputs, at_most_one, collected};
use crate::model::{Dimm, Dimms, hardware_summary};
use crate::sample::PciDevice;
use crate::text::{count, shell_word};
use crate::topology::{Generation, Level, Part};

/// Names each socket that has channels without a DIMM. None if the slots do not tell.
pub fn empty_channels(inputs: &RuleInputs<'_>) -> Option<String> {
    let dimms = Dimms::of(&inputs.figures.sample);
    let processor = inputs.topology.processor();
    let (needed, all) = Generation::channels_per_socket(processor).zip(Generation::wired_channels(processor))?;
    let need = need_of_model(needed, all);
    let describe = |socket: Part| {
        let channels = dimms.channels(socket).filter(|channels| channels.populated < needed)?;
        let empty = match &channels.empty[..] {
            [] => String::new(),
            [only] => format!("; {only} is empty"),
            [others @ .., last] => format!("; {} and {last} are empty", others.join(", ")),
        };
        let bound = if channels.is_estimate { "at most " } else { "" };
        Some(format!("{socket} has DIMMs in {bound}{} of its {all} channels{need}{empty}.", channels.populated))
    };
    let sentences = Vec::from_iter(inputs.topology.parts(Level::Socket).filter_map(describe));
    (!sentences.is_empty()).then(|| sentences.join(" "))
}

/// A clause for the models that reach their full bandwidth with some channels empty.
pub fn need_of_model(needed: usize, all: usize) -> String {
    if needed < all { format!(", and this model needs {needed}") } else { String::new() }
}

pub fn slow_dimms(inputs: &RuleInputs<'_>) -> RuleResult {
    collected(inputs.figures.sample.system.platform.as_ref(), "the DIMMs")?;
    let dimms = Dimms::of(&inputs.figures.sample);
    if !dimms.installed().any(|dimm| dimms.speed(dimm).and(dimm.slot.rated_mts).is_some()) {
        return Err("SMBIOS gives no plausible DIMM speeds, or needs root".into());
    }
    let of_processor = Generation::of_server(inputs.topology.processor()).and_then(|generation| generation.dram_mts);
    let of_processor = of_processor.ok_or("this processor's highest memory speed is unknown")?;
    let speeds = |dimm: &Dimm| Some((dimms.speed(dimm)?, dimm.slot.rated_mts?.min(of_processor)));
    // Firmware rounds the same speed to 2666 or to 2667.
    let slow = Vec::from_iter(dimms.installed().filter_map(speeds).filter(|&(mts, best)| mts < best - best / 50));
    let channels = BTreeSet::from_iter(dimms.installed().filter_map(|dimm| dimm.socket.zip(dimm.channel.as_ref())));
    let shares_channels = (1..dimms.installed().count()).contains(&channels.len());
    at_most_one(slow.iter().min().map(|(mts, best)| {
        let cause = if shares_channels { " Two DIMMs in one channel lower the speed." } else { "" };
        let subject = format!("{} of {}", slow.len(), count(dimms.installed().count(), "DIMM"));
        let message = format!("{subject} run at {mts} MT/s, although they and the processor support {best}.{cause}");
        Evidence::note(message, "dmidecode --type 17 | grep -E 'Locator|Speed'")
    }))
}

pub fn ecc_errors(inputs: &RuleInputs<'_>) -> RuleResult {
    if collected(inputs.figures.sample.system.platform.as_ref(), "the DIMMs")?.ranks.is_empty() {
        return Err("EDAC lists no memory; modprobe amd64_edac".into());
    }
    let errors = hardware_summary::ecc_errors(inputs.figures);
    let message = (!errors.is_empty()).then(|| format!("EDAC has counted {}.", errors.join("; ")));
    at_most_one(message.map(|message| Evidence::note(message, "journalctl -k | grep -E 'EDAC|Hardware Error'")))
}

pub fn pcie_degraded(inputs: &RuleInputs<'_>) -> RuleResult {
    let devices = collected(inputs.figures.sample.system.devices.as_ref(), "the PCI devices")?;
    if devices.iter().all(|device| device.links.is_empty()) {
        return Err("no device reports its PCIe link".into());
    }
    // The functions of one card, and the devices below one switch, share a link.
    let mut seen = BTreeSet::new();
    let evaluate = |device: &PciDevice| {
        let link = device.degraded_link()?;
        if !seen.insert(link.address.split('.').next()?.to_owned()) {
            return None;
        }
        let which = if link.address == device.address { "The link of" } else { "The link of a switch above" };
        let ends = if link.slot.is_some() { "both of its ends support" } else { "the card supports" };
        let message = format!("{which} {} runs at {}, although {ends} {}.", device.name(), link.current, link.best());
        Some(Evidence::note(message, format!("lspci -vv -s {} | grep Lnk", shell_word(&link.address))))
    };
    Ok(devices.iter().filter_map(evaluate).collect())
}
