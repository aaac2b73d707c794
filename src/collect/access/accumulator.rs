//! The running total of an energy counter that wraps, restarts or loses count when it is left unread.

use std::time::Duration;

use crate::sample::Stamp;

/// Covers a register that is updated only every millisecond.
const SLACK: Duration = Duration::from_millis(10);

#[derive(Clone, Copy)]
pub struct CounterLimits {
    /// The bits of a reading that count.
    pub mask: u64,
    /// After a longer pause the counter may have wrapped any number of times.
    pub max_pause: Duration,
    /// A faster rise is a reset.
    pub max_counts_per_second: f64,
}

pub struct WrapAccumulator {
    last_value: u64,
    last_stamp: Stamp,
    started_ns: u64,
    pub total: u64,
}

impl WrapAccumulator {
    pub fn new(value: u64, stamp: Stamp) -> Self {
        Self { last_value: value, last_stamp: stamp, started_ns: stamp.at_ns, total: 0 }
    }

    /// Starts a new epoch where the gain since the last reading cannot be known.
    pub fn advance(&mut self, value: u64, stamp: Stamp, limits: CounterLimits) {
        let counts = value.wrapping_sub(self.last_value) & limits.mask;
        let pause = Duration::from_nanos(stamp.at_ns.saturating_sub(self.last_stamp.at_ns));
        let is_possible = counts as f64 <= (pause + SLACK).as_secs_f64() * limits.max_counts_per_second;
        if stamp.epoch == self.last_stamp.epoch && pause < limits.max_pause && is_possible {
            (self.last_value, self.last_stamp, self.total) = (value, stamp, self.total.wrapping_add(counts));
        } else {
            *self = Self::new(value, stamp);
        }
    }

    /// The total's timestamp and epoch.
    pub fn stamp(&self) -> Stamp {
        Stamp { at_ns: self.last_stamp.at_ns, epoch: self.started_ns }
    }

    /// The time that the total covers.
    pub fn age(&self) -> Duration {
        Duration::from_nanos(self.last_stamp.at_ns.saturating_sub(self.started_ns))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    const SECOND: u64 = 1_000_000_000;
    /// A register of 32 bits that can wrap in four seconds.
    const LIMITS: CounterLimits = CounterLimits {
        mask: 0xffff_ffff,
        max_pause: Duration::from_secs(4),
        max_counts_per_second: (1u64 << 30) as f64,
    };

    fn at(second: u64) -> Stamp {
        Stamp { at_ns: second * SECOND, epoch: 0 }
    }

    #[test]
    fn a_pause_that_could_hide_a_wrap_starts_a_new_epoch() {
        let mut accumulator = WrapAccumulator::new(0, at(0));
        accumulator.advance(1000, at(5), LIMITS);
        assert_eq!((accumulator.total, accumulator.stamp().epoch), (0, 5 * SECOND));
    }

    #[test]
    fn a_reset_is_not_taken_for_a_wrap() {
        for (value, stamp) in [(5, at(1)), (1 << 30, Stamp { epoch: 1, ..at(1) })] {
            let mut accumulator = WrapAccumulator::new(1 << 30, at(0));
            accumulator.advance(value, stamp, LIMITS);
            assert_eq!((accumulator.total, accumulator.stamp().epoch), (0, SECOND));
        }
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn the_total_survives_any_number_of_wraps(start: u32, steps in prop::collection::vec(0..1u64 << 30, 1..40)) {
            let mut truth = u64::from(start);
            let mut accumulator = WrapAccumulator::new(truth, at(0));
            for (second, step) in (1..).zip(&steps) {
                truth += step;
                accumulator.advance(truth % (1 << 32), at(second), LIMITS);
            }
            prop_assert_eq!((accumulator.total, accumulator.stamp().epoch), (steps.iter().sum(), 0));
        }
    }
}
