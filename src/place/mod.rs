//! Re-pinning: a plan and its preview, which are pure, then apply, read back and undo.
//! This is the only code that changes the machine.

mod outcome;
mod pin;
mod preview;
mod worker;

pub use outcome::Outcome;
pub use pin::{PinError, Pinning, Undo};
pub use preview::Preview;
pub use worker::{Done, Worker};

use crate::ids::{CpuSet, ProcessId, Tid};

/// What to pin.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Target {
    pub process: ProcessId,
    /// One thread, or else all of them, those born meanwhile included.
    pub thread: Option<Tid>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Plan {
    pub target: Target,
    pub cpus: CpuSet,
}
