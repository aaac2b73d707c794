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
    family: u32,
    models: &'static [RangeInclusive<u32>],
    pub ccxs_per_ccd: usize,
    pub clue: CcdHint,
    /// The maximum over all models.
    pub cores_per_ccx: usize,
    /// Memory channels per socket for each product line, keyed by the first digit of its model numbers.
    channels: &'static [(char, usize)],
}

const NAPLES: &str = "Naples";
/// These models have eight memory channels, but only the bandwidth of four.
const FOUR_CHANNEL_ROMES: [&str; 4] = ["7232P", "7252", "7272", "7282"];

/// The first matching row wins. The rows without a code name cover the rest of the kernel's ranges.
#[rustfmt::skip]
const GENERATIONS: &[Generation] = &[
    Generation {
        name: NAPLES, family: 0x17, models: &[0x00..=0x0f],
        ccxs_per_ccd: 2, clue: CcdHint::ApicId(4), cores_per_ccx: 4, channels: &[('7', 8)],
    },
    Generation {
        name: "Zen 1", family: 0x17, models: &[0x10..=0x2f, 0x50..=0x5f],
        ccxs_per_ccd: 2, clue: CcdHint::ApicId(4), cores_per_ccx: 4, channels: &[],
    },
    Generation {
        name: "Rome", family: 0x17, models: &[0x30..=0x3f],
        ccxs_per_ccd: 2, clue: CcdHint::CoreId(3), cores_per_ccx: 4, channels: &[('7', 8)],
    },
    Generation {
        name: "Zen 2", family: 0x17, models: &[0x40..=0x4f, 0x60..=0x7f, 0x90..=0x91, 0xa0..=0xaf],
        ccxs_per_ccd: 2, clue: CcdHint::CoreId(3), cores_per_ccx: 4, channels: &[],
    },
    Generation {
        name: "Milan", family: 0x19, models: &[0x00..=0x0f],
        ccxs_per_ccd: 1, clue: CcdHint::L3, cores_per_ccx: 8, channels: &[('7', 8)],
    },
    Generation {
        name: "Trento", family: 0x19, models: &[0x30..=0x3f],
        ccxs_per_ccd: 1, clue: CcdHint::L3, cores_per_ccx: 8, channels: &[('7', 8)],
    },
    Generation {
        name: "Zen 3", family: 0x19, models: &[0x20..=0x5f],
        ccxs_per_ccd: 1, clue: CcdHint::L3, cores_per_ccx: 8, channels: &[],
    },
    Generation {
        name: "Genoa", family: 0x19, models: &[0x10..=0x1f],
        ccxs_per_ccd: 1, clue: CcdHint::L3, cores_per_ccx: 8, channels: &[('9', 12)],
    },
    Generation {
        name: "Raphael", family: 0x19, models: &[0x60..=0x6f],
        ccxs_per_ccd: 1, clue: CcdHint::L3, cores_per_ccx: 8, channels: &[('4', 2)],
    },
    Generation {
        name: "MI300", family: 0x19, models: &[0x90..=0x9f],
        ccxs_per_ccd: 1, clue: CcdHint::L3, cores_per_ccx: 8, channels: &[],
    },
    Generation {
        name: "Bergamo/Siena", family: 0x19, models: &[0xa0..=0xaf],
        ccxs_per_ccd: 2, clue: CcdHint::ApicId(5), cores_per_ccx: 8, channels: &[('9', 12), ('8', 6)],
    },
    Generation {
        name: "Zen 4", family: 0x19, models: &[0x70..=0x8f],
        ccxs_per_ccd: 1, clue: CcdHint::L3, cores_per_ccx: 8, channels: &[],
    },
    Generation {
        name: "Turin", family: 0x1a, models: &[0x00..=0x0f],
        ccxs_per_ccd: 1, clue: CcdHint::L3, cores_per_ccx: 8, channels: &[('9', 12)],
    },
    Generation {
        name: "Turin dense", family: 0x1a, models: &[0x10..=0x1f],
        ccxs_per_ccd: 1, clue: CcdHint::L3, cores_per_ccx: 16, channels: &[('9', 12)],
    },
    Generation {
        name: "Grado", family: 0x1a, models: &[0x40..=0x4f],
        ccxs_per_ccd: 1, clue: CcdHint::L3, cores_per_ccx: 8, channels: &[('4', 2)],
    },
    Generation {
        name: "Zen 5", family: 0x1a, models: &[0x20..=0x2f, 0x60..=0x6f],
        ccxs_per_ccd: 2, clue: CcdHint::ApicId(5), cores_per_ccx: 8, channels: &[],
    },
    Generation {
        name: "Zen 5", family: 0x1a, models: &[0x70..=0x7f, 0xd0..=0xd7],
        ccxs_per_ccd: 1, clue: CcdHint::L3, cores_per_ccx: 16, channels: &[],
    },
    Generation {
        name: "Zen 6", family: 0x1a, models: &[0x50..=0x5f, 0x80..=0xaf, 0xc0..=0xcf, 0xd8..=0xef],
        ccxs_per_ccd: 1, clue: CcdHint::L3, cores_per_ccx: 32, channels: &[],
    },
];

impl Generation {
    pub fn of(processor: &Processor) -> Option<&'static Self> {
        let mut of_family = GENERATIONS.iter().filter(|known| processor.is_amd() && known.family == processor.family);
        of_family.find(|known| known.models.iter().any(|models| models.contains(&processor.model)))
    }

    /// Like [`Self::of`], but only for server processors, because the code names do not apply to Ryzens.
    pub fn of_server(processor: &Processor) -> Option<&'static Self> {
        Self::of(processor).filter(|_| processor.is_server_zen())
    }

    /// The memory channels worth populating. This depends on the product line: Siena has half of Bergamo's.
    pub fn channels_per_socket(processor: &Processor) -> Option<usize> {
        let words = processor.name.as_ref()?.split_whitespace().skip_while(|word| !word.starts_with("EPYC"));
        let number = words.into_iter().find(|word| word.starts_with(|first: char| first.is_ascii_digit()))?;
        let &(_, channels) = Self::of(processor)?.channels.iter().find(|&&(line, _)| number.starts_with(line))?;
        Some(if FOUR_CHANNEL_ROMES.contains(&number) { 4 } else { channels })
    }

    /// Naples is special: its package holds four complete chips, each with its own memory controller and sensors.
    pub fn is_naples(&self) -> bool {
        self.name == NAPLES
    }
}
