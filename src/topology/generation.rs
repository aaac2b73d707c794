//! The EPYC generations, and how each one's CCDs can be told from files alone.

use std::ops::RangeInclusive;

use super::cpuinfo::Processor;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CcdClue {
    /// The CCD is the L3 group.
    L3,
    /// The APIC id without this many low bits. Zen 4c spaces its core ids by SMT, so they will not do.
    ApicId(u8),
    /// The core id without this many low bits. Rome spaces its APIC ids by SMT, so they will not do.
    CoreId(u8),
}

#[derive(Debug)]
pub struct Generation {
    pub name: &'static str,
    family: u32,
    models: &'static [RangeInclusive<u32>],
    pub ccxs_per_ccd: usize,
    pub clue: CcdClue,
    /// The most that any model has.
    pub cores_per_ccx: usize,
    /// Of memory, on each socket.
    channels: usize,
}

const NAPLES: &str = "Naples";

#[rustfmt::skip]
const GENERATIONS: &[Generation] = &[
    Generation {
        name: NAPLES, family: 0x17, models: &[0x00..=0x0f],
        ccxs_per_ccd: 2, clue: CcdClue::ApicId(4), cores_per_ccx: 4, channels: 8,
    },
    Generation {
        name: "Rome", family: 0x17, models: &[0x30..=0x3f],
        ccxs_per_ccd: 2, clue: CcdClue::CoreId(3), cores_per_ccx: 4, channels: 8,
    },
    Generation {
        name: "Milan", family: 0x19, models: &[0x00..=0x0f],
        ccxs_per_ccd: 1, clue: CcdClue::L3, cores_per_ccx: 8, channels: 8,
    },
    Generation {
        name: "Genoa", family: 0x19, models: &[0x10..=0x1f],
        ccxs_per_ccd: 1, clue: CcdClue::L3, cores_per_ccx: 8, channels: 12,
    },
    Generation {
        name: "Bergamo/Siena", family: 0x19, models: &[0xa0..=0xaf],
        ccxs_per_ccd: 2, clue: CcdClue::ApicId(5), cores_per_ccx: 8, channels: 12,
    },
    Generation {
        name: "Turin", family: 0x1a, models: &[0x00..=0x0f],
        ccxs_per_ccd: 1, clue: CcdClue::L3, cores_per_ccx: 8, channels: 12,
    },
    Generation {
        name: "Turin dense", family: 0x1a, models: &[0x10..=0x1f],
        ccxs_per_ccd: 1, clue: CcdClue::L3, cores_per_ccx: 16, channels: 12,
    },
    Generation {
        name: "Zen 6", family: 0x1a, models: &[0x50..=0x5f, 0x80..=0xaf, 0xc0..=0xcf, 0xd8..=0xef],
        ccxs_per_ccd: 1, clue: CcdClue::L3, cores_per_ccx: 32, channels: 8,
    },
];

impl Generation {
    pub fn of(processor: &Processor) -> Option<&'static Self> {
        let mut of_family = GENERATIONS.iter().filter(|known| processor.is_amd() && known.family == processor.family);
        of_family.find(|known| known.models.iter().any(|models| models.contains(&processor.model)))
    }

    /// Ryzens share families and models with EPYCs, but not their names or firmware settings.
    pub fn of_epyc(processor: &Processor) -> Option<&'static Self> {
        Self::of(processor).filter(|_| processor.name.as_ref().is_some_and(|name| name.contains("EPYC")))
    }

    /// Siena shares its model numbers with Bergamo, and has half its channels.
    pub fn channels_per_socket(processor: &Processor) -> Option<usize> {
        let is_siena = processor.name.as_ref().is_some_and(|name| name.contains("EPYC 8"));
        Self::of_epyc(processor).map(|generation| if is_siena { 6 } else { generation.channels })
    }

    /// Naples is four whole chips in a package, each with its own memory controller and sensors.
    pub fn is_naples(&self) -> bool {
        self.name == NAPLES
    }
}
