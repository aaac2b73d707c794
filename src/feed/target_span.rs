//! The figures of a span, up to the last sample in which a target still ran.

use std::sync::Arc;

use crate::model::{DeltaSum, Figures};
use crate::sample::Sample;

/// The last sample is held back, so that it can still get its pages.
#[derive(Clone)]
pub struct TargetSpan {
    earlier: Option<DeltaSum>,
    pub latest: Arc<Sample>,
}

impl TargetSpan {
    pub fn starting_with(first: Arc<Sample>) -> Self {
        Self { earlier: None, latest: first }
    }

    pub fn has_interval(&self) -> bool {
        self.earlier.is_some()
    }

    pub fn push(&mut self, sample: Arc<Sample>) {
        self.earlier = Some(DeltaSum::with(self.earlier.take(), std::mem::replace(&mut self.latest, sample)));
    }

    pub fn figures(self) -> Figures {
        DeltaSum::with(self.earlier, self.latest).into()
    }
}
