//! What a socket's power firmware reports, and the fills of single processes.

use serde::{Deserialize, Serialize};

/// What holds a socket's clock down. The variants are in the order of HSMP's bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LimitCause {
    Thermal,
    Prochot,
    Current,
    Power,
    PartMaximum,
    Reliability,
    Apml,
    Hsmp,
}

impl LimitCause {
    pub const ALL: [Self; 8] = {
        use LimitCause::*;
        [Thermal, Prochot, Current, Power, PartMaximum, Reliability, Apml, Hsmp]
    };

    /// AMD's abbreviation, where it has one.
    pub fn name(self) -> &'static str {
        ["cHTC", "PROCHOT", "TDC", "PPT", "part maximum", "reliability", "APML", "HSMP"][self as usize]
    }

    pub fn bit(self) -> u16 {
        1 << self as u16
    }
}

/// One socket at one moment. A value that its firmware does not offer is missing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct SocketLimits {
    pub socket: u32,
    pub milliwatts: Option<u32>,
    pub limit_milliwatts: Option<u32>,
    pub limit_mhz: Option<u32>,
    /// A bit for each [`LimitCause`].
    pub cause_bits: Option<u16>,
    pub is_prochot: Option<bool>,
    pub fabric_mhz: Option<u32>,
    pub memory_mhz: Option<u32>,
    /// In GB/s.
    pub dram_peak: Option<u32>,
    pub dram_used: Option<u32>,
}

impl SocketLimits {
    /// None if the firmware does not name causes. PROCHOT has a message of its own, which older firmware knows too.
    pub fn causes(&self) -> Option<Vec<LimitCause>> {
        let prochot = (self.is_prochot == Some(true)).then_some(LimitCause::Prochot.bit());
        let bits = self.cause_bits.into_iter().chain(prochot).reduce(|all, bits| all | bits)?;
        Some(LimitCause::ALL.into_iter().filter(|cause| bits & cause.bit() != 0).collect())
    }
}

/// The fills from DRAM of a process's threads, since they were first counted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct ProcessFills {
    pub all: u64,
    pub remote: u64,
    /// Some threads or some of the time were not counted.
    pub is_estimate: bool,
}
