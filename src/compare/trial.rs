//! The runs of a trial, and which placement they show to be the best.

use super::statistics::{Estimate, SIGNIFICANCE};
use crate::ids::CpuSet;
use crate::model::Figure;

/// What makes a placement the best.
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
    /// Of all sockets.
    pub joules: Option<Figure>,
    /// Of the placement's CPUs, while busy.
    pub mhz: Option<Figure>,
    /// Of the whole machine.
    pub dram_bytes_per_s: Option<Figure>,
}

#[derive(Clone, Debug, Default)]
pub struct TrialPlacement {
    pub selector: String,
    pub cpus: CpuSet,
    pub runs: Vec<TrialRun>,
}

impl TrialPlacement {
    pub fn values(&self, goal: Goal) -> Vec<f64> {
        self.runs
            .iter()
            .filter_map(|run| if goal == Goal::ShortestTime { Some(run.seconds) } else { run.metric })
            .collect()
    }

    pub fn estimate(&self, goal: Goal) -> Option<Estimate> {
        Estimate::of_runs(&self.values(goal))
    }

    /// None unless every run has the figure.
    pub fn mean_of(&self, figure: fn(&TrialRun) -> Option<Figure>) -> Option<Figure> {
        let figures = self.runs.iter().map(figure).collect::<Option<Vec<_>>>()?;
        Some(figures.into_iter().reduce(Figure::plus)?.times(1.0 / self.runs.len() as f64))
    }
}

/// The placements by their indexes, each list from the best mean to the worst.
#[derive(Debug, PartialEq, Eq)]
pub struct TrialVerdict {
    /// The one with the best mean, and those that the runs cannot tell from it.
    pub leaders: Vec<usize>,
    pub beaten: Vec<usize>,
}

impl TrialVerdict {
    pub fn of(placements: &[TrialPlacement], goal: Goal) -> Self {
        let estimates = placements.iter().enumerate().filter_map(|(index, it)| Some((index, it.estimate(goal)?)));
        let mut ranked = Vec::from_iter(estimates);
        let sign = if goal == Goal::HighestMetric { -1.0 } else { 1.0 };
        ranked.sort_by(|(_, a), (_, b)| (sign * a.mean).total_cmp(&(sign * b.mean)));
        let mut verdict = Self { leaders: Vec::new(), beaten: Vec::new() };
        for &(index, estimate) in &ranked {
            let is_beaten = ranked[0].1.p_value(estimate).is_some_and(|p| p <= SIGNIFICANCE);
            if is_beaten { verdict.beaten.push(index) } else { verdict.leaders.push(index) }
        }
        verdict
    }

    pub fn winner(&self) -> Option<usize> {
        if let [only] = self.leaders[..] { Some(only) } else { None }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::Noise;

    fn placement(values: Vec<f64>) -> TrialPlacement {
        let run = |value| TrialRun { seconds: value, metric: Some(value), ..TrialRun::default() };
        TrialPlacement { runs: values.into_iter().map(run).collect(), ..TrialPlacement::default() }
    }

    #[test]
    fn noise_rarely_has_a_winner_and_a_tenth_less_time_nearly_always_wins() {
        let mut noise = Noise::default();
        let mut winners = |means: &[f64]| {
            let mut trial = || Vec::from_iter(means.iter().map(|&mean| placement(noise.series(mean, 2.0, 0.0, 5))));
            Vec::from_iter((0..1000).filter_map(|_| TrialVerdict::of(&trial(), Goal::ShortestTime).winner()))
        };
        assert!(winners(&[100.0; 2]).len() <= 50 && winners(&[100.0; 5]).len() <= 50);
        let found = winners(&[100.0, 90.0]);
        assert!(found.len() >= 980 && found.iter().all(|&winner| winner == 1), "{}", found.len());
    }

    #[test]
    fn a_tie_at_the_top_has_no_winner_and_the_goal_decides_the_order() {
        let placements = [vec![5.0, 5.1, 4.9], vec![1.0, 1.1, 0.9], vec![1.1, 1.2, 0.9]].map(placement);
        let tie = TrialVerdict::of(&placements, Goal::LowestMetric);
        assert_eq!((tie.winner(), tie), (None, TrialVerdict { leaders: vec![1, 2], beaten: vec![0] }));
        assert_eq!(TrialVerdict::of(&placements, Goal::HighestMetric).winner(), Some(0));
        assert_eq!(TrialVerdict::of(&[vec![1.0], vec![9.0]].map(placement), Goal::ShortestTime).winner(), None);
    }
}
