//! A newtype for each kind of id, so that a node number cannot be used as a CPU number by mistake.

mod set;

use std::fmt;

use serde::{Deserialize, Serialize};
pub use set::{HIGHEST_ID, Id, IdSet, ParseSetError};

pub type CpuSet = IdSet<CpuId>;
pub type NodeSet = IdSet<NodeId>;

macro_rules! ids {
    ($($(#[$doc:meta])* $name:ident,)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[serde(transparent)]
        #[cfg_attr(test, derive(schemars::JsonSchema))]
        pub struct $name(pub u32);

        impl Id for $name {
            fn new(number: u32) -> Self {
                Self(number)
            }

            fn number(self) -> u32 {
                self.0
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }
    )*};
}

ids! {
    /// A hardware thread, by the kernel's number.
    CpuId,
    /// A NUMA node, by the kernel's number.
    NodeId,
    /// A core, numbered machine-wide.
    CoreId,
    /// The cores that share one L3, numbered machine-wide.
    CcxId,
    /// A compute die, numbered machine-wide.
    CcdId,
    /// A socket, numbered machine-wide.
    SocketId,
    /// An interrupt, by the kernel's number.
    IrqId,
    Pid,
    Tid,
}

impl Pid {
    pub fn main_thread(self) -> Tid {
        Tid(self.0)
    }
}

/// Identifies one process until reboot. A pid alone does not, because pids are reused.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ProcessId {
    pub pid: Pid,
    /// Clock ticks from boot to the start of the process.
    pub started: u64,
}
