//! Turns the stream of samples into the moment that is on the screen.

use std::sync::Arc;

use super::Update;
use crate::model::{Figures, Load, Trend};
use crate::sample::Sample;

pub struct Moment {
    pub figures: Figures,
    pub trend: Trend,
}

pub struct Player {
    before: Option<Arc<Sample>>,
    latest: Arc<Sample>,
    trend: Trend,
}

impl Player {
    pub fn new(first: Arc<Sample>) -> Self {
        Self { before: None, latest: first, trend: Trend::default() }
    }

    pub fn receive(&mut self, update: Update) {
        match update {
            Update::Amended(sample) => self.latest = sample,
            Update::Next(sample) => {
                let before = std::mem::replace(&mut self.latest, sample);
                self.before = Some(before).filter(|before| !before.cpus.is_empty());
                self.trend.0.extend(self.before.iter().map(|before| Arc::new(Load::between(before, &self.latest))));
                self.trend.0.drain(..self.trend.0.len().saturating_sub(Trend::LENGTH));
            }
        }
    }

    pub fn moment(&self) -> Moment {
        Moment { figures: Figures::between(self.before.as_ref(), &self.latest), trend: self.trend.clone() }
    }
}
