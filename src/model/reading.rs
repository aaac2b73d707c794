//! A figure is true or absent. An absent one has a reason, and an estimate says that it is one.

use crate::text::ABSENT;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Figure {
    pub value: f64,
    /// It is approximate, or a total with parts missing.
    pub estimated: bool,
}

impl Figure {
    pub fn with_decimals(self, decimals: usize) -> String {
        format!("{}{:.decimals$}", if self.estimated { "~" } else { "" }, self.value)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Missing {
    Offline,
    /// There is no source, or no two readings of it. The sample's `MetricSources` say why.
    NotMeasured,
    /// A clock while busy, of CPUs that never were.
    NeverBusy,
    /// The figure does not exist at this level, as watts for one thread.
    NotApplicable,
}

pub type Reading = Result<Figure, Missing>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unit {
    Percent,
    Megahertz,
    Ratio,
    Watts,
    Celsius,
}

impl Unit {
    /// The cells that its largest exact figure takes.
    pub fn width(self) -> usize {
        match self {
            Self::Percent => 5,
            Self::Megahertz | Self::Ratio | Self::Watts => 4,
            Self::Celsius => 3,
        }
    }

    /// `~` marks an estimate and `–` a missing figure.
    pub fn format(self, reading: Reading) -> String {
        match reading {
            Ok(figure) => figure.with_decimals(match self {
                Self::Percent => 1,
                Self::Ratio => 2,
                Self::Watts if figure.value < 9.95 => 1,
                Self::Watts | Self::Megahertz | Self::Celsius => 0,
            }),
            Err(Missing::NotApplicable) => String::new(),
            Err(_) => ABSENT.to_owned(),
        }
    }
}
