//! Means with their uncertainty, and tests of whether two differ.

use statrs::distribution::{ContinuousCDF, StudentsT};

/// The chance of calling noise a difference. It is well below 5%, since real noise is not quite normal.
pub const SIGNIFICANCE: f64 = 0.01;

/// A series is suspected of up to this correlation. With more, a minute could show no change.
const MAX_ASSUMED_CORRELATION: f64 = 0.9;
/// A series that shows more than this is drifting, and is taken at its measured correlation.
const DRIFT_CORRELATION: f64 = 0.95;
/// At 1, any difference could be noise.
const MAX_CORRELATION: f64 = 0.99;

/// The mean of some measurements.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Estimate {
    pub mean: f64,
    /// That of the mean.
    variance: f64,
    /// Degrees of freedom. 0 if the noise is unknown.
    freedom: f64,
}

/// The higher of the two middle values, if their number is even.
pub fn median(mut values: Vec<f64>) -> Option<f64> {
    values.sort_by(f64::total_cmp);
    values.get(values.len() / 2).copied()
}

fn mean_and_squares(values: &[f64]) -> Option<(f64, f64)> {
    let mean = values.iter().sum::<f64>() / values.len() as f64;
    mean.is_finite().then(|| (mean, values.iter().map(|value| (value - mean).powi(2)).sum()))
}

/// A short series can hardly measure its own correlation, and understates it, so this is an upper bound.
fn cautious_correlation(values: &[f64]) -> Option<f64> {
    let (earlier, later) = (values.split_last()?.1, values.split_first()?.1);
    let ((earlier_mean, squares), (later_mean, _)) = (mean_and_squares(earlier)?, mean_and_squares(later)?);
    let products: f64 = earlier.iter().zip(later).map(|(a, b)| (a - earlier_mean) * (b - later_mean)).sum();
    let measured = if squares > 0.0 { (products / squares).clamp(0.0, MAX_CORRELATION) } else { 0.0 };
    // After Fisher's transformation, the error and the bias depend only on the number of values. The two factors
    // are from simulation: with smaller ones, series of 7 to 30 values too often differ by chance.
    let count = values.len() as f64;
    let upper_bound = (measured.atanh() + 2.5 / count.sqrt() + 6.0 / count).tanh();
    Some(if measured > DRIFT_CORRELATION { measured } else { upper_bound.min(MAX_ASSUMED_CORRELATION) })
}

impl Estimate {
    /// Of separate runs. None if there is none.
    pub fn of_runs(values: &[f64]) -> Option<Self> {
        let ((mean, squares), runs) = (mean_and_squares(values)?, values.len() as f64);
        Some(Self { mean, variance: squares / runs / (runs - 1.0).max(1.0), freedom: runs - 1.0 })
    }

    /// Of consecutive values, which count for less the more each resembles the one before it. The noise is taken to
    /// be autoregressive of order 1, and is measured by what each value adds to the last (Prais and Winsten).
    pub fn of_time_series(values: &[f64]) -> Option<Self> {
        let ((mean, _), count) = (mean_and_squares(values)?, values.len() as f64);
        if values.len() < 3 {
            return Some(Self { mean, variance: 0.0, freedom: 0.0 });
        }
        let correlation = cautious_correlation(values)?;
        let new_share = 1.0 - correlation * correlation;
        // Each is a weight times the true mean's distance from `mean`, plus independent noise.
        let steps = values.array_windows().map(|[a, b]| (1.0 - correlation, b - mean - correlation * (a - mean)));
        let steps =
            Vec::from_iter([(new_share.sqrt(), new_share.sqrt() * (values[0] - mean))].into_iter().chain(steps));
        let sum = |term: &dyn Fn(f64, f64) -> f64| steps.iter().map(|&(weight, step)| term(weight, step)).sum::<f64>();
        let distance = sum(&|weight, step| weight * step) / sum(&|weight, _| weight * weight);
        let of_one_value = sum(&|weight, step| (step - weight * distance).powi(2)) / (count - 1.0) / new_share;
        let at_lag = |lag: usize| 2.0 * (1.0 - lag as f64 / count) * correlation.powi(lag as i32);
        let independent = count / (1.0 + (1..values.len()).map(at_lag).sum::<f64>());
        Some(Self { mean, variance: of_one_value / independent, freedom: count - 1.0 })
    }

    /// Half the width of the 95% confidence interval.
    pub fn margin(self) -> Option<f64> {
        Some(StudentsT::new(0.0, 1.0, self.freedom).ok()?.inverse_cdf(0.975) * self.variance.sqrt())
    }

    /// The same for the interval that leaves out 0 just if the mean differs significantly from it.
    pub fn margin_of_test(self) -> Option<f64> {
        Some(StudentsT::new(0.0, 1.0, self.freedom).ok()?.inverse_cdf(1.0 - SIGNIFICANCE / 2.0) * self.variance.sqrt())
    }

    /// For a mean of differences, this is the paired t-test.
    pub fn p_value_against_zero(self) -> Option<f64> {
        self.p_value(Self { mean: 0.0, variance: 0.0, ..self })
    }

    /// The chance that noise alone gives two means this far apart, by Welch's test. None if the noise is unknown.
    pub fn p_value(self, other: Self) -> Option<f64> {
        if self.freedom == 0.0 || other.freedom == 0.0 {
            return None;
        }
        let distance = (self.mean - other.mean).abs();
        let variance = self.variance + other.variance;
        let t = distance / variance.sqrt();
        if !t.is_finite() {
            return Some(f64::from(distance == 0.0));
        }
        let share = |estimate: Self| (estimate.variance / variance).powi(2) / estimate.freedom;
        Some(2.0 * StudentsT::new(0.0, 1.0, 1.0 / (share(self) + share(other))).ok()?.sf(t))
    }
}

/// The highest p-value that is significant among many tests, by the method of Benjamini and Hochberg. Of hundreds of
/// figures, a few would otherwise always differ by chance.
pub fn significance_among(p_values: impl IntoIterator<Item = f64>) -> f64 {
    // Figures that are constant and equal test nothing.
    let mut sorted = Vec::from_iter(p_values.into_iter().filter(|&p| p < 1.0));
    sorted.sort_by(f64::total_cmp);
    let limit = |index: usize| SIGNIFICANCE * (index + 1) as f64 / sorted.len() as f64;
    (0..sorted.len()).rfind(|&index| sorted[index] <= limit(index)).map_or(0.0, limit)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::Noise;

    /// The expected values are those of SciPy's `ttest_ind` and `t.interval`.
    #[test]
    fn runs_get_students_interval_and_welchs_test() {
        let a = Estimate::of_runs(&[10.2, 9.8, 10.4, 10.1, 9.9]).unwrap();
        let b = Estimate::of_runs(&[10.9, 11.6, 10.4, 11.2]).unwrap();
        assert!((a.margin().unwrap() - 0.29644).abs() < 1e-4);
        assert!((a.p_value(b).unwrap() - 0.025544).abs() < 1e-5);
        let single = Estimate::of_runs(&[3.0]).unwrap();
        assert_eq!((single.margin(), single.p_value(a), Estimate::of_runs(&[])), (None, None, None));
    }

    #[test]
    fn correlated_noise_is_rarely_a_difference_and_a_real_shift_is_found() {
        let mut noise = Noise::default();
        for (correlation, count) in [(0.0, 30), (0.0, 60), (0.5, 30), (0.8, 60), (0.9, 60)] {
            let mut differences = |shift: f64| {
                let mut series = |mean| Estimate::of_time_series(&noise.series(mean, 2.0, correlation, count)).unwrap();
                (0..1000).filter(|_| series(100.0).p_value(series(100.0 + shift)).unwrap() <= SIGNIFICANCE).count()
            };
            let (false_ones, found) = (differences(0.0), differences(10.0));
            assert!(false_ones <= 50 && found >= 950, "{correlation} over {count}: {false_ones}, {found}");
        }
    }

    #[test]
    fn many_tests_raise_the_bar() {
        let noise = (1..=99).map(|index| f64::from(index) / 100.0 - 0.005);
        assert_eq!(significance_among(noise.clone().chain([0.004])), 0.0);
        assert_eq!(significance_among(noise.chain([1e-6, 1.0])), SIGNIFICANCE / 100.0);
        assert_eq!(significance_among([0.004]), SIGNIFICANCE);
    }
}
