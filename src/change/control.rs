//! How a caller follows a slow change, and cancels it.

use std::sync::atomic::{AtomicBool, Ordering};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Progress {
    /// This other process has locked the undo log.
    Waiting(String),
    Moving {
        bytes: u64,
        total_bytes: u64,
    },
}

pub struct ChangeControl<'a> {
    /// Stops a wait, or a move between two batches of pages. It never stops a pin halfway through the threads.
    pub cancel: &'a AtomicBool,
    pub progress: &'a dyn Fn(Progress),
}

impl ChangeControl<'_> {
    pub(super) fn is_cancelled(&self) -> bool {
        self.cancel.load(Ordering::Relaxed)
    }
}
