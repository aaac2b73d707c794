//! How CPU time divides into user and kernel time.

use std::ops::Add;

use crate::sample::ModeTimes;

/// In milliseconds.
#[derive(Clone, Copy, Debug, Default)]
pub struct ModeDelta {
    user: f64,
    system: f64,
}

impl ModeDelta {
    /// Nothing, unless both readings are there.
    pub fn between(from: Option<ModeTimes>, to: Option<ModeTimes>) -> Self {
        from.zip(to).map_or_else(Self::default, |(from, to)| Self {
            user: to.user_ms.saturating_sub(from.user_ms) as f64,
            system: to.system_ms.saturating_sub(from.system_ms) as f64,
        })
    }

    pub fn milliseconds(self) -> f64 {
        self.user + self.system
    }

    /// From 0 to 1. None if no time was counted.
    pub fn system_share(self) -> Option<f64> {
        (self.milliseconds() > 0.0).then(|| self.system / self.milliseconds())
    }
}

impl Add for ModeDelta {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { user: self.user + other.user, system: self.system + other.system }
    }
}
