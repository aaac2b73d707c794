//! What is notable about a sample. It can be told without decoding the sample.

use crate::sample::Run;

bitflags::bitflags! {
    /// Each is about the interval that ends in the sample. The bits are the file format's.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Marks: u32 {
        /// It begins a run, and so ends no interval.
        const GAP = 1;
        const REBOOT = 1 << 1;
        /// It is the one of its minute that thinning keeps.
        const MINUTE = 1 << 2;
        /// A counter of a CPU or a socket has restarted.
        const RESET = 1 << 3;
        const WARNING_CAME = 1 << 4;
        const WARNING_WENT = 1 << 5;
        /// epyctop has made or undone a change.
        const CHANGE = 1 << 6;
        const SETTING = 1 << 7;
        /// A busy workload has started or ended, or its load has jumped.
        const WORKLOAD = 1 << 8;
        /// A warning came that had not held for an hour.
        const NEW_WARNING = 1 << 9;
    }
}

impl Marks {
    /// For the later of two consecutive samples.
    pub fn between(before: Run, after: Run) -> Self {
        let mut marks = Self::empty();
        marks.set(Self::GAP, before != after);
        marks.set(Self::REBOOT, before.is_of_another_boot(after));
        marks
    }
}
