//! The Zen generations, and how to derive each one's CCDs without CPUID. The model ranges come from the kernel's
//! `arch/x86/kernel/cpu/amd.c`.

use std::ops::RangeInclusive;

use super::cpuinfo::Processor;

/// What identifies a CPU's CCD in one generation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CcdHint {
    /// The CCD is the L3 group.
    L3,
    /// The APIC id shifted right by this many bits. Zen 4c's core ids depend on the SMT setting, so they are unusable.
    ApicId(u8),
    /// The core id shifted right by this many bits. Rome's APIC ids depend on the SMT setting, so they are unusable.
    CoreId(u8),
}

/// A Zen generation or server code name, with its CCD layout.
#[derive(Debug)]
pub struct Generation {
    pub name: &'static str,
    /// The value of `-march` for GCC and Clang.
    pub march: &'static str,
    family: u32,
    models: &'static [RangeInclusive<u32>],
    pub ccxs_per_ccd: usize,
    pub ccd_hint: CcdHint,
    /// The maximum over all models.
    pub cores_per_ccx: usize,
    /// Memory channels per socket for each product line, keyed by the first digit of its model numbers.
    channels: &'static [(char, usize)],
    /// The highest speed of the servers' memory, with one DIMM in each channel.
    pub dram_mts: Option<u32>,
}

const NAPLES: &str = "Naples";
const ZEN_6: &str = "Zen 6";
/// These models have eight memory channels, but only the bandwidth of four.
const FOUR_CHANNEL_ROMES: [&str; 4] = ["7232P", "7252", "7272", "7282"];

#[rustfmt::skip]
const ZEN_1: Generation = Generation {
    name: "Zen 1", march: "znver1", dram_mts: None, family: 0x17, models: &[0x10..=0x2f, 0x50..=0x5f],
    ccxs_per_ccd: 2, ccd_hint: CcdHint::ApicId(4), cores_per_ccx: 4, channels: &[],
};
#[rustfmt::skip]
const ZEN_2: Generation = Generation {
    name: "Zen 2", march: "znver2", dram_mts: None, family: 0x17, models: &[0x40..=0x4f, 0x60..=0x7f, 0x90..=0x91, 0xa0..=0xaf],
    ccxs_per_ccd: 2, ccd_hint: CcdHint::CoreId(3), cores_per_ccx: 4, channels: &[],
};
#[rustfmt::skip]
const ZEN_3: Generation = Generation {
    name: "Zen 3", march: "znver3", dram_mts: None, family: 0x19, models: &[0x20..=0x5f],
    ccxs_per_ccd: 1, ccd_hint: CcdHint::L3, cores_per_ccx: 8, channels: &[],
};
const ZEN_4: Generation = Generation { name: "Zen 4", march: "znver4", models: &[0x70..=0x8f], ..ZEN_3 };
/// Its models differ in layout, so each row of the table gives its own.
const ZEN_5: Generation = Generation { name: "Zen 5", march: "znver5", family: 0x1a, models: &[], ..ZEN_4 };

/// The first matching row wins. The rows without a code name cover the rest of the kernel's ranges.
#[rustfmt::skip]
const GENERATIONS: &[Generation] = &[
    Generation { name: NAPLES, dram_mts: Some(2666), models: &[0x00..=0x0f], channels: &[('7', 8)], ..ZEN_1 },
    ZEN_1,
    Generation { name: "Rome", dram_mts: Some(3200), models: &[0x30..=0x3f], channels: &[('7', 8)], ..ZEN_2 },
    ZEN_2,
    Generation { name: "Milan", dram_mts: Some(3200), models: &[0x00..=0x0f], channels: &[('7', 8)], ..ZEN_3 },
    Generation { name: "Trento", dram_mts: Some(3200), models: &[0x30..=0x3f], channels: &[('7', 8)], ..ZEN_3 },
    ZEN_3,
    Generation { name: "Genoa", dram_mts: Some(4800), models: &[0x10..=0x1f], channels: &[('9', 12)], ..ZEN_4 },
    Generation { name: "Raphael", dram_mts: Some(5200), models: &[0x60..=0x6f], channels: &[('4', 2)], ..ZEN_4 },
    Generation { name: "MI300", models: &[0x90..=0x9f], ..ZEN_4 },
    Generation {
        name: "Bergamo/Siena", dram_mts: Some(4800), models: &[0xa0..=0xaf], channels: &[('9', 12), ('8', 6)],
        ccxs_per_ccd: 2, ccd_hint: CcdHint::ApicId(5), ..ZEN_4
    },
    ZEN_4,
    Generation { name: "Turin", dram_mts: Some(6000), models: &[0x00..=0x0f], channels: &[('9', 12)], ..ZEN_5 },
    Generation {
        name: "Turin dense", dram_mts: Some(6000), models: &[0x10..=0x1f], channels: &[('9', 12)],
        cores_per_ccx: 16, ..ZEN_5
    },
    Generation { name: "Grado", dram_mts: Some(5600), models: &[0x40..=0x4f], channels: &[('4', 2)], ..ZEN_5 },
    Generation { models: &[0x20..=0x2f, 0x60..=0x6f], ccxs_per_ccd: 2, ccd_hint: CcdHint::ApicId(5), ..ZEN_5 },
    Generation { models: &[0x70..=0x7f, 0xd0..=0xd7], cores_per_ccx: 16, ..ZEN_5 },
    Generation {
        name: ZEN_6, march: "znver6", models: &[0x50..=0x5f, 0x80..=0xaf, 0xc0..=0xcf, 0xd8..=0xef],
        cores_per_ccx: 32, ..ZEN_5
    },
];

impl Generation {
    pub fn of(processor: &Processor) -> Option<&'static Self> {
        let mut of_family = GENERATIONS.iter().filter(|known| processor.is_amd() && known.family == processor.family);
        of_family.find(|known| known.models.iter().any(|models| models.contains(&processor.model)))
    }

    /// Like [`Self::of`], but only for server processors, because the code names do not apply to Ryzens.
    pub fn of_server(processor: &Processor) -> Option<&'static Self> {
        if processor.is_server_zen() { Self::of(processor) } else { None }
    }

    /// The memory channels that a socket has. This depends on the product line: Siena has half of Bergamo's.
    pub fn wired_channels(processor: &Processor) -> Option<usize> {
        let number = model_number(processor)?;
        Self::of(processor)?.channels.iter().find(|&&(line, _)| number.starts_with(line)).map(|&(_, channels)| channels)
    }

    /// The memory channels worth populating.
    pub fn channels_per_socket(processor: &Processor) -> Option<usize> {
        let wired = Self::wired_channels(processor)?;
        Some(if FOUR_CHANNEL_ROMES.contains(&model_number(processor)?) { 4 } else { wired })
    }

    pub fn is_zen_6(&self) -> bool {
        self.name == ZEN_6
    }

    /// Naples is special: its package holds four complete chips, each with its own memory controller and sensors.
    pub fn is_naples(&self) -> bool {
        self.name == NAPLES
    }
}

/// `7232P` for `AMD EPYC 7232P 8-Core Processor`.
fn model_number(processor: &Processor) -> Option<&str> {
    let mut words = processor.name.as_ref()?.split_whitespace().skip_while(|word| !word.starts_with("EPYC"));
    words.find(|word| word.starts_with(|first: char| first.is_ascii_digit()))
}
