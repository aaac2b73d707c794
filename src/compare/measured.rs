//! A side's value or the reason why it has none, so that what was not measured cannot become 0 or a pass.

use std::fmt;

use super::statistics::{Estimate, significance_among};
use crate::model::Unit;

pub type Measured<T> = Result<T, NotMeasured>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum NotMeasured {
    /// The side has no source for it, or did not run that test.
    NoValue,
    /// Its workload was among the smallest of too many.
    LeftOut,
    /// Its workload may have run unseen, or under another name.
    Unseen,
}

/// Why a figure has no verdict.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Incomparable {
    Before(NotMeasured),
    After(NotMeasured),
    /// One side has counted it, and the other has estimated it.
    OtherSource,
    OtherArraySize,
    OtherThreadCount,
}

impl Incomparable {
    /// Both values, or why one is missing.
    pub fn both<T>(before: Measured<T>, after: Measured<T>) -> Result<(T, T), Self> {
        Ok((before.map_err(Self::Before)?, after.map_err(Self::After)?))
    }
}

impl fmt::Display for Incomparable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (side, cause) = match self {
            Self::Before(cause) => ("before", cause),
            Self::After(cause) => ("after", cause),
            Self::OtherSource => return f.write_str("counted on one side and estimated on the other"),
            Self::OtherArraySize => return f.write_str("measured with arrays of different sizes"),
            Self::OtherThreadCount => return f.write_str("measured with different numbers of threads"),
        };
        match cause {
            NotMeasured::NoValue => write!(f, "not measured {side}"),
            NotMeasured::LeftOut => write!(f, "left out {side} among the smallest of too many workloads"),
            NotMeasured::Unseen => write!(f, "not seen {side}, where processes were hidden or not grouped alike"),
        }
    }
}

/// The verdict on a figure that both sides have.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Outcome {
    /// Beyond the noise, and by enough to matter.
    Changed,
    Unchanged,
    /// A side has too few values to measure its noise.
    Untested,
}

impl Outcome {
    /// For each figure, from its means before and after. They are judged together, as many tests raise the bar.
    pub fn of_all(figures: &[(Unit, Estimate, Estimate)]) -> Vec<Self> {
        let p_values = Vec::from_iter(figures.iter().map(|&(_, before, after)| before.p_value(after)));
        let significance = significance_among(p_values.iter().flatten().copied());
        let outcome = |(&(unit, before, after), p_value): (&(Unit, Estimate, Estimate), Option<f64>)| match p_value {
            None => Self::Untested,
            Some(p_value) if matters(unit, before.mean, after.mean) && p_value <= significance => Self::Changed,
            Some(_) => Self::Unchanged,
        };
        figures.iter().zip(p_values).map(outcome).collect()
    }
}

pub fn matters(unit: Unit, before: f64, after: f64) -> bool {
    let (share, amount) = floors(unit);
    (after - before).abs() >= amount.max(share * before.max(after))
}

/// The smallest difference that matters, both as a share and in the figure's own unit.
fn floors(unit: Unit) -> (f64, f64) {
    match unit {
        Unit::Percent => (0.05, 1.0),
        Unit::Megahertz => (0.01, 0.0),
        Unit::Ratio | Unit::Nanoseconds => (0.03, 0.0),
        Unit::Watts => (0.03, 0.5),
        Unit::Celsius => (0.0, 2.0),
        Unit::BytesPerSecond => (0.05, 1e8),
        Unit::EventsPerSecond => (0.05, 1e5),
        Unit::PerSecond => (0.05, 100.0),
        Unit::Cpus => (0.05, 0.05),
        Unit::Bytes => (0.05, (16 << 20) as f64),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::compare::summary::{DIFF_BLOCKS, block_of};
    use crate::testing::Noise;

    const TRIES: usize = 1000;
    const CORRELATIONS: [f64; 4] = [0.0, 0.5, 0.8, 0.9];

    /// As `diff` reduces a recording of these intervals.
    fn estimate(values: &[f64]) -> Estimate {
        let mut blocks = vec![(0.0, 0.0); values.len().min(DIFF_BLOCKS)];
        for (step, value) in values.iter().enumerate() {
            let block = block_of(step, values.len(), blocks.len());
            blocks[block] = (blocks[block].0 + value, blocks[block].1 + 1.0);
        }
        Estimate::of_time_series(&Vec::from_iter(blocks.iter().map(|(sum, count)| sum / count))).unwrap()
    }

    /// The figures of one try, each from another pair of the recordings.
    fn figures(all: &[Estimate], index: usize, count: usize) -> Vec<(Unit, Estimate, Estimate)> {
        let figure = |it| (Unit::Percent, all[(index + it) % TRIES], all[TRIES + (index + 38 * it) % TRIES]);
        (0..count).map(figure).collect()
    }

    /// With noise of 25%, nearly every difference is large enough to matter.
    #[test]
    fn equal_recordings_of_any_length_rarely_differ() {
        let mut noise = Noise::default();
        for correlation in CORRELATIONS {
            let recordings = Vec::from_iter((0..2 * TRIES).map(|_| noise.series(100.0, 25.0, correlation, 600)));
            for intervals in [3, 4, 5, 7, 10, 15, 20, 30, 45, 60, 90, 120, 300, 600] {
                let all = Vec::from_iter(recordings.iter().map(|values| estimate(&values[..intervals])));
                let claims = [1, 20].map(|count| {
                    let outcomes = (0..TRIES).map(|index| Outcome::of_all(&figures(&all, index, count)));
                    outcomes.filter(|outcomes| outcomes.contains(&Outcome::Changed)).count()
                });
                assert!(
                    claims.iter().all(|&claims| claims <= TRIES / 20),
                    "{correlation} over {intervals}: {claims:?}"
                );
            }
        }
    }

    #[test]
    fn a_shift_of_a_tenth_is_found_in_a_minute_among_unchanged_figures() {
        let mut noise = Noise::default();
        for correlation in CORRELATIONS {
            let all = Vec::from_iter((0..2 * TRIES).map(|_| estimate(&noise.series(100.0, 2.0, correlation, 60))));
            let is_found = |&index: &usize| {
                let mut figures = figures(&all, index, 100);
                figures[0].2.mean += 10.0;
                Outcome::of_all(&figures)[0] == Outcome::Changed
            };
            let found = (0..TRIES).filter(is_found).count();
            assert!(found >= TRIES * 95 / 100, "{correlation}: {found}");
        }
    }

    #[test]
    fn two_intervals_test_nothing_and_a_steady_drift_is_no_change() {
        let outcome = |before: &[f64], after| Outcome::of_all(&[(Unit::Percent, estimate(before), estimate(after))])[0];
        assert_eq!(outcome(&[10.0, 10.0], &[90.0, 90.0, 90.0]), Outcome::Untested);
        assert_eq!(outcome(&[10.0, 10.2, 9.9, 10.0, 10.1], &[90.0, 89.0, 90.5, 90.0, 91.0]), Outcome::Changed);
        let drift = Vec::from_iter((10..34).map(f64::from));
        assert_eq!(outcome(&drift[..12], &drift[12..]), Outcome::Unchanged);
    }
}
