//! The story's devices and DIMMs, all in good order.

use epyctop::internals::sample::{
    DimmSlot, LinkMode, MemoryRank, PciDevice, PciLink, Platform, Sample, VirtualFunction,
};
use epyctop::internals::text::Text;
use epyctop::internals::topology::{Generation, Level, Node, Topology};

pub fn devices(topology: &Topology) -> Vec<PciDevice> {
    let (Some(first), Some(last)) = (topology.nodes().first(), topology.nodes().last()) else { return Vec::new() };
    let device = |address: &str,
                  class,
                  names: &[&str],
                  [model, driver]: [&str; 2],
                  node: &Node,
                  [mts, width]: [u32; 2]| {
        let card = LinkMode { mts: 16_000, width };
        PciDevice {
            address: address.into(),
            names: names.iter().map(Text::from).collect(),
            class,
            model: Some(model.into()),
            driver: Some(driver.into()),
            node: Some(node.id),
            cpus: Some(node.cpus.clone()),
            links: vec![PciLink { address: address.into(), current: LinkMode { mts, width }, card, slot: Some(card) }],
            ..PciDevice::default()
        }
    };
    let function = |index: u8| VirtualFunction {
        address: format!("0000:c1:00.{}", index + 2).into(),
        names: vec![format!("eth0v{index}").into()],
        driver: Some("mlx5_core".into()),
    };
    let card =
        device("0000:c1:00.0", 0x0200, &["eth0", "mlx5_0"], ["Modelled 200G NIC", "mlx5_core"], last, [16_000, 16]);
    vec![
        device("0000:01:00.0", 0x0108, &["nvme0", "nvme0n1"], ["Modelled 7.68 TB drive", "nvme"], first, [16_000, 4]),
        device("0000:81:00.0", 0x0302, &["card1", "renderD128"], ["Modelled GPU", "nvidia"], last, [2500, 16]),
        PciDevice { virtual_functions: [0, 1].map(function).into(), ..card },
    ]
}

pub fn platform(setting: &Sample) -> Platform {
    let (processor, sockets) = (setting.topology.processor(), setting.topology.count(Level::Socket));
    let channels = Generation::channels_per_socket(processor).unwrap_or(8);
    let mts = Generation::of(processor).and_then(|generation| generation.dram_mts);
    let slot = |index: usize| DimmSlot {
        locator: format!("P{}-DIMM{}1", index / channels + 1, char::from(b'A' + (index % channels) as u8)).into(),
        bytes: Some((setting.memory_bytes() / (sockets * channels) as u64).next_multiple_of(16 << 30)),
        mts,
        rated_mts: mts,
        ..DimmSlot::default()
    };
    let slots = Vec::from_iter((0..sockets * channels).map(slot));
    let rank =
        |slot: &DimmSlot| MemoryRank { label: slot.locator.clone(), corrected: Some(0), ..MemoryRank::default() };
    Platform {
        bios: Some("Modelled 1.4 11/03/2025".into()),
        boot_options: Some(vec!["iommu=pt".into()]),
        mitigations_off: Some(Vec::new()),
        ranks: slots.iter().map(rank).collect(),
        slots,
        ..Platform::default()
    }
}
