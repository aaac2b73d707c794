//! The order of a trial's runs, and which candidate they show to be the best. Candidates are compared within each
//! round, so that a drift of the load cancels.

use super::statistics::{Estimate, SIGNIFICANCE};
use crate::feed::RunFigures;
use crate::ids::CpuSet;
use crate::model::Figure;

/// What makes a candidate the best.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Goal {
    ShortestTime,
    HighestMetric,
    LowestMetric,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct TrialRun {
    pub seconds: f64,
    pub metric: Option<f64>,
    pub figures: RunFigures,
}

#[derive(Clone, Debug, Default)]
pub struct TriedCandidate {
    /// As it was typed.
    pub text: String,
    pub cpus: CpuSet,
    /// The shell command that makes it so, unless it is so already.
    pub adoption: Option<String>,
    /// One for each round.
    pub runs: Vec<TrialRun>,
}

pub struct TrialResult {
    pub candidates: Vec<TriedCandidate>,
    pub goal: Goal,
    pub metric_unit: Option<String>,
    /// The name of the running workload that was tried.
    pub target: Option<String>,
}

/// Of one candidate from another, as a percentage of that one's mean.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Difference {
    pub pct: f64,
    /// Half the width of the interval that goes with the test. None after one round.
    pub margin_pct: Option<f64>,
}

/// For each round, the indexes of the candidates in a random order. A fixed rotation could fall in step with a periodic
/// load. The last round reverses the first, or else a few rounds could all have one order, and a drift would decide.
pub fn random_rounds(candidates: usize, rounds: usize, random: &mut fastrand::Rng) -> Vec<Vec<usize>> {
    let mut orders = vec![Vec::from_iter(0..candidates); rounds];
    orders.iter_mut().for_each(|order| random.shuffle(order));
    if let [first, .., last] = &mut orders[..] {
        *last = first.iter().rev().copied().collect();
    }
    orders
}

impl TriedCandidate {
    pub fn values(&self, goal: Goal) -> Vec<f64> {
        self.runs
            .iter()
            .filter_map(|run| if goal == Goal::ShortestTime { Some(run.seconds) } else { run.metric })
            .collect()
    }

    pub fn estimate(&self, goal: Goal) -> Option<Estimate> {
        Estimate::of_runs(&self.values(goal))
    }

    /// Over the runs that have the figure.
    pub fn mean_of(&self, figure: fn(&RunFigures) -> Option<Figure>) -> Option<Figure> {
        let figures = Vec::from_iter(self.runs.iter().filter_map(|run| figure(&run.figures)));
        let mean = figures.iter().copied().reduce(Figure::plus)?.times(1.0 / figures.len() as f64);
        Some(Figure { estimated: mean.estimated || figures.len() < self.runs.len(), ..mean })
    }

    /// None where the other's mean is 0.
    pub fn difference_from(&self, other: &Self, goal: Goal) -> Option<Difference> {
        let difference = self.paired_with(other, goal)?;
        let base = other.estimate(goal)?.mean.abs();
        let pct = |value: f64| value / base * 100.0;
        (base > 0.0).then(|| Difference { pct: pct(difference.mean), margin_pct: difference.margin_of_test().map(pct) })
    }

    /// Its mean difference within the rounds.
    fn paired_with(&self, other: &Self, goal: Goal) -> Option<Estimate> {
        let differences = self.values(goal).into_iter().zip(other.values(goal)).map(|(own, other)| own - other);
        Estimate::of_runs(&Vec::from_iter(differences))
    }
}

/// The candidates by their indexes, each list from the best mean to the worst.
#[derive(Debug, PartialEq, Eq)]
pub struct TrialVerdict {
    /// The one with the best mean, and those that the runs cannot tell from it.
    pub leaders: Vec<usize>,
    pub beaten: Vec<usize>,
}

impl TrialVerdict {
    pub fn of(candidates: &[TriedCandidate], goal: Goal) -> Self {
        let means = candidates.iter().enumerate().filter_map(|(index, it)| Some((index, it.estimate(goal)?.mean)));
        let mut ranked = Vec::from_iter(means);
        let sign = if goal == Goal::HighestMetric { -1.0 } else { 1.0 };
        ranked.sort_by(|(_, a), (_, b)| (sign * a).total_cmp(&(sign * b)));
        let is_beaten = |&index: &usize| {
            let difference = candidates[index].paired_with(&candidates[ranked[0].0], goal);
            difference.and_then(Estimate::p_value_against_zero).is_some_and(|p| p <= SIGNIFICANCE)
        };
        let (beaten, leaders) = ranked.iter().map(|&(index, _)| index).partition(is_beaten);
        Self { leaders, beaten }
    }

    pub fn winner(&self) -> Option<usize> {
        if let [only] = self.leaders[..] { Some(only) } else { None }
    }
}

impl TrialResult {
    pub fn verdict(&self) -> TrialVerdict {
        TrialVerdict::of(&self.candidates, self.goal)
    }

    /// Without a winner: no leader differs from the best one by more than this.
    pub fn ruled_out_pct(&self) -> Option<f64> {
        let leaders = self.verdict().leaders;
        let (&best, others) = leaders.split_first()?;
        let bound = |&other: &usize| {
            let difference = self.candidates[other].difference_from(&self.candidates[best], self.goal)?;
            Some(difference.pct.abs() + difference.margin_pct?)
        };
        others.iter().map(bound).collect::<Option<Vec<_>>>()?.into_iter().reduce(f64::max)
    }
}

#[cfg(test)]
mod tests {
    use std::f64::consts::TAU;

    use super::*;
    use crate::testing::Noise;

    fn candidate(values: Vec<f64>) -> TriedCandidate {
        let run = |value| TrialRun { seconds: value, metric: Some(value), ..TrialRun::default() };
        TriedCandidate { runs: values.into_iter().map(run).collect(), ..TriedCandidate::default() }
    }

    /// The winners of 1,000 trials. `load` gives what is added to each run, in the order of time.
    fn winners(means: &[f64], rounds: usize, mut load: impl FnMut(usize) -> Vec<f64>) -> Vec<usize> {
        let mut random = fastrand::Rng::with_seed(9755);
        let mut trial = || {
            let (mut values, order) = (vec![Vec::new(); means.len()], random_rounds(means.len(), rounds, &mut random));
            for (index, added) in order.concat().into_iter().zip(load(means.len() * rounds)) {
                values[index].push(means[index] + added);
            }
            TrialVerdict::of(&Vec::from_iter(values.into_iter().map(candidate)), Goal::ShortestTime).winner()
        };
        (0..1000).filter_map(|_| trial()).collect()
    }

    #[test]
    fn neither_a_drift_nor_a_periodic_load_nor_correlated_noise_picks_a_winner() {
        let mut noise = Noise::default();
        // The drift for each run, the period in runs, the noise and its correlation.
        let loads = [(1.0, 1.0, 0.1, 0.0), (0.3, 1.0, 2.0, 0.0), (0.0, 1.0, 2.0, 0.9), (0.5, 7.0, 2.0, 0.5)];
        let periodic = [2.0, 3.0, 4.0, 5.0, 8.0].map(|period| (0.0, period, 0.2, 0.0));
        for (drift, period, deviation, correlation) in loads.into_iter().chain(periodic) {
            for (count, rounds) in [(2, 10), (2, 3), (4, 10)] {
                let load = |runs| {
                    let added = |(run, noise): (usize, f64)| {
                        drift * run as f64 + 10.0 * (TAU * run as f64 / period + 0.7).sin() + noise
                    };
                    noise.series(0.0, deviation, correlation, runs).into_iter().enumerate().map(added).collect()
                };
                let false_winners = winners(&vec![100.0; count], rounds, load).len();
                assert!(
                    false_winners <= 50,
                    "{false_winners} of {count} in {rounds}: {drift}, {period}, {correlation}"
                );
            }
        }
    }

    #[test]
    fn a_gain_of_5_percent_is_found_under_noise_of_2() {
        let mut noise = Noise::default();
        for (drift, correlation) in [(0.0, 0.0), (0.3, 0.0), (0.0, 0.8)] {
            let load = |runs| {
                let series = noise.series(0.0, 2.0, correlation, runs);
                series.into_iter().enumerate().map(|(run, noise)| drift * run as f64 + noise).collect()
            };
            let found = winners(&[100.0, 95.0], 10, load);
            assert!(found.len() >= 950 && found.iter().all(|&winner| winner == 1), "{} with {drift}", found.len());
        }
    }

    #[test]
    fn a_tie_at_the_top_has_no_winner_and_the_goal_decides_the_order() {
        let candidates = [vec![5.0, 5.1, 4.9], vec![1.0, 1.1, 0.9], vec![1.1, 1.2, 0.9]].map(candidate);
        let tie = TrialVerdict::of(&candidates, Goal::LowestMetric);
        assert_eq!((tie.winner(), tie), (None, TrialVerdict { leaders: vec![1, 2], beaten: vec![0] }));
        assert_eq!(TrialVerdict::of(&candidates, Goal::HighestMetric).winner(), Some(0));
        assert_eq!(TrialVerdict::of(&[vec![1.0], vec![9.0]].map(candidate), Goal::ShortestTime).winner(), None);
    }

    /// The differences are 1, 3, -1, 1, 1: a mean of 1 with an error of √0.4. Student's t for 99% and 4 degrees is 4.604.
    #[test]
    fn a_difference_has_the_interval_of_the_paired_test() {
        let candidates = [vec![80.0, 90.0, 100.0, 110.0, 120.0], vec![81.0, 93.0, 99.0, 111.0, 121.0]].map(candidate);
        let Difference { pct, margin_pct } = candidates[1].difference_from(&candidates[0], Goal::ShortestTime).unwrap();
        assert!((pct - 1.0).abs() < 1e-9 && (margin_pct.unwrap() - 2.912).abs() < 1e-3);
        let result =
            TrialResult { candidates: candidates.into(), goal: Goal::ShortestTime, metric_unit: None, target: None };
        assert!((result.ruled_out_pct().unwrap() - 3.912).abs() < 1e-3);
    }
}
