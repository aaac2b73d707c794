//! Short descriptions of devices and DIMMs, which the screen and the reports share.

use std::collections::{BTreeMap, BTreeSet};

use super::dimms::{Dimm, Dimms};
use super::figures::Figures;
use crate::ids::CpuSet;
use crate::sample::{Encryption, PciDevice, XenHost};
use crate::text::{count, size};
use crate::topology::Level;

/// What the link runs at.
pub fn link(device: &PciDevice) -> String {
    match (device.links.first(), device.link_megabytes_per_s) {
        _ if device.is_suspended => "asleep".to_owned(),
        (Some(link), _) => link.current.to_string(),
        (None, Some(megabytes)) => format!("{:.1} GB/s", f64::from(megabytes) / 1000.0),
        (None, None) => String::new(),
    }
}

/// What the card supports.
pub fn max_link(device: &PciDevice) -> String {
    device.links.first().map(|link| link.card.to_string()).unwrap_or_default()
}

/// `64 GiB at 4800 MT/s (rated 5600)`.
fn describe(dimm: &Dimm) -> String {
    let mut text = dimm.slot.bytes.map_or_else(|| "unknown size".to_owned(), size);
    text.extend(dimm.slot.mts.map(|mts| format!(" at {mts} MT/s")));
    text.extend(dimm.slot.rated_mts.filter(|&mts| Some(mts) != dimm.slot.mts).map(|mts| format!(" (rated {mts})")));
    text
}

/// A label and a sentence for the DIMMs of each socket, and for their ECC errors. Empty in a guest.
pub fn dimms(figures: &Figures) -> Vec<(String, String)> {
    let Some(platform) = &figures.sample.system.platform else { return Vec::new() };
    if figures.topology().processor().is_virtual() {
        return Vec::new();
    }
    let dimms = Dimms::of(&figures.sample);
    let mut by_socket: BTreeMap<Option<u32>, BTreeMap<String, Vec<&Dimm>>> = BTreeMap::new();
    for dimm in dimms.installed() {
        by_socket.entry(dimm.socket).or_default().entry(describe(dimm)).or_default().push(dimm);
    }
    let mut rows = Vec::new();
    for (socket, kinds) in by_socket {
        let socket = socket.map(|number| Level::Socket.part(number));
        let mut facts =
            Vec::from_iter(kinds.iter().map(|(kind, alike)| format!("{} × {kind}{}", alike.len(), channels(alike))));
        let empty = socket.and_then(|socket| dimms.channels(socket)).map(|channels| channels.empty).unwrap_or_default();
        if !empty.is_empty() {
            facts.push(format!("empty: {}", empty.join(", ")));
        }
        let peak = socket.and_then(|socket| dimms.peak(socket));
        facts.extend(peak.map(|peak| format!("peak {} GB/s", peak.times(1e-9).with_decimals(0))));
        rows.push((socket.map_or_else(|| "Machine".to_owned(), |socket| socket.to_string()), facts.join("; ")));
    }
    if platform.slots.is_empty() && figures.sample.time.is_some() {
        rows.push(("Speeds".to_owned(), "unknown, as the SMBIOS table cannot be read; it needs root".to_owned()));
    }
    if !platform.ranks.is_empty() {
        let errors = ecc_errors(figures);
        rows.push(("ECC".to_owned(), if errors.is_empty() { "no errors".to_owned() } else { errors.join("; ") }));
    }
    rows
}

fn channels(dimms: &[&Dimm]) -> String {
    let mut names = Vec::from_iter(dimms.iter().filter_map(|dimm| dimm.channel.as_deref()));
    names.sort_by_key(|name| (name.len(), *name));
    names.dedup();
    if names.is_empty() { String::new() } else { format!(" in {}", names.join(" ")) }
}

/// The ranks with errors, the worst first: `12 corrected errors on mc#0csrow#2channel#3`.
pub fn ecc_errors(figures: &Figures) -> Vec<String> {
    const MAX_LISTED: usize = 4;
    let ranks = figures.sample.system.platform.iter().flat_map(|platform| &platform.ranks);
    let mut ranks = Vec::from_iter(ranks.filter(|rank| rank.corrected.max(rank.uncorrected) > Some(0)));
    ranks.sort_by_key(|rank| std::cmp::Reverse((rank.uncorrected, rank.corrected)));
    let mut errors = Vec::from_iter(ranks.iter().take(MAX_LISTED).map(|rank| {
        let counts = [(rank.uncorrected, "uncorrected error"), (rank.corrected, "corrected error")].into_iter();
        let counts =
            counts.filter_map(|(errors, noun)| Some(count(errors.filter(|&errors| errors > 0)? as usize, noun)));
        format!("{} on {}", Vec::from_iter(counts).join(" and "), rank.label)
    }));
    if ranks.len() > MAX_LISTED {
        errors.push(format!("errors on {}", count(ranks.len() - MAX_LISTED, "more rank")));
    }
    errors
}

/// `SEV on (407 guests left), SEV-ES off, SEV-SNP off`. None unless kvm_amd is loaded.
pub fn sev(figures: &Figures) -> Option<String> {
    let support = figures.sample.system.platform.as_ref()?.sev.as_ref()?;
    let state = |kind: Encryption| match (support.offers(kind), support.guests_left(kind)) {
        (false, _) => format!("{} off", kind.name()),
        (true, None) => format!("{} on", kind.name()),
        (true, Some(left)) => format!("{} on ({} left)", kind.name(), count(left as usize, "guest")),
    };
    Some(Encryption::ALL.map(state).join(", "))
}

/// The real machine and its domains, as labels and their texts.
pub fn xen(host: &XenHost) -> Vec<(String, String)> {
    if let Some(error) = &host.error {
        return vec![("Unknown".to_owned(), error.to_string())];
    }
    let sockets = BTreeSet::from_iter(host.cpus.iter().map(|cpu| cpu.socket)).len();
    let cores = BTreeSet::from_iter(host.cpus.iter().map(|cpu| (cpu.socket, cpu.core))).len();
    let layout =
        [(sockets, "socket"), (cores, "core"), (host.cpus.len(), "CPU")].map(|(parts, noun)| count(parts, noun));
    let nodes = host.nodes.iter().map(|it| {
        let cpus = host.cpus_of(it.node);
        let free = size(it.free_bytes);
        let total = size(it.total_bytes);
        (format!("Node {}", it.node), format!("CPU {cpus}; {free} of {total} free"))
    });
    let all = host.all_cpus();
    let domains = host.domains.iter().map(|domain| {
        let (pinned, free): (Vec<&CpuSet>, Vec<_>) = domain.vcpus.iter().partition(|&pins| *pins != all);
        let pins = match (pinned.len(), free.len()) {
            (0, _) => "not pinned".to_owned(),
            (_, 0) => format!("pinned to CPU {}", CpuSet::union_of(pinned)),
            (some, _) => format!("{some} pinned to CPU {}", CpuSet::union_of(pinned)),
        };
        (domain.name.to_string(), format!("{}, {pins}", count(domain.vcpus.len(), "vCPU")))
    });
    [("Machine".to_owned(), layout.join(", "))].into_iter().chain(nodes).chain(domains).collect()
}
