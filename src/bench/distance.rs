//! How far apart two cores are.

use crate::ids::CpuId;
use crate::topology::{Level, Topology};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Distance {
    SameCcx,
    SameCcd,
    SameSocket,
    OtherSocket,
}

impl Distance {
    pub fn between(a: CpuId, b: CpuId, topology: &Topology) -> Self {
        let [ccx, ccd, socket] =
            [Level::Ccx, Level::Ccd, Level::Socket].map(|level| [a, b].map(|cpu| topology.containing(cpu, level)));
        let is_shared = |[a, b]: [Option<_>; 2]| a.is_some() && a == b;
        if socket[0] != socket[1] {
            Self::OtherSocket
        } else if is_shared(ccx) {
            Self::SameCcx
        } else if is_shared(ccd) {
            Self::SameCcd
        } else {
            Self::SameSocket
        }
    }

    pub fn keyword(self) -> &'static str {
        match self {
            Self::SameCcx => "ccx",
            Self::SameCcd => "ccd",
            Self::SameSocket => "socket",
            Self::OtherSocket => "machine",
        }
    }

    pub fn label(self) -> &'static str {
        match self {
            Self::SameCcx => "Within a CCX",
            Self::SameCcd => "Between the CCXs of a CCD",
            Self::SameSocket => "Between the CCDs of a socket",
            Self::OtherSocket => "Between sockets",
        }
    }
}
