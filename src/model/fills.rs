//! The share of some processes' fills from DRAM that came from another node.

use std::ops::Add;

use super::reading::Figure;
use crate::ids::Pid;
use crate::sample::Sample;

/// Fewer fills than this give no share worth showing.
const MIN_FILLS: u64 = 100;

#[derive(Clone, Copy, Debug, Default)]
pub struct FillsDelta {
    all: u64,
    remote: u64,
    is_estimate: bool,
}

impl FillsDelta {
    pub fn between(before: &Sample, after: &Sample, pid: Pid) -> Option<Self> {
        let (from, to) = (before.system.fills.as_ref()?.get(&pid)?, after.system.fills.as_ref()?.get(&pid)?);
        Some(Self {
            all: to.all.checked_sub(from.all)?,
            remote: to.remote.checked_sub(from.remote)?,
            is_estimate: to.is_estimate,
        })
    }

    pub fn remote_pct(self) -> Option<Figure> {
        let value = (self.remote as f64 / self.all as f64 * 100.0).min(100.0);
        (self.all >= MIN_FILLS).then_some(Figure { value, estimated: self.is_estimate })
    }
}

impl Add for FillsDelta {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        let (all, remote) = (self.all.saturating_add(other.all), self.remote.saturating_add(other.remote));
        Self { all, remote, is_estimate: self.is_estimate || other.is_estimate }
    }
}
