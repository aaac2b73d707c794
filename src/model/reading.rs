//! A figure is true or absent. An absent one has a reason, and an estimate says that it is one.

use crate::text::{ABSENT, size};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Figure {
    pub value: f64,
    /// It is approximate, or a total with parts missing.
    pub estimated: bool,
}

impl Figure {
    pub fn exact(value: f64) -> Self {
        Self { value, estimated: false }
    }

    pub fn plus(self, other: Self) -> Self {
        Self { value: self.value + other.value, estimated: self.estimated || other.estimated }
    }

    pub fn times(self, factor: f64) -> Self {
        Self { value: self.value * factor, ..self }
    }

    /// There is no figure for a divisor of 0.
    pub fn over(self, divisor: Self) -> Reading {
        let quotient = Self { value: self.value / divisor.value, estimated: self.estimated || divisor.estimated };
        if divisor.value > 0.0 { Ok(quotient) } else { Err(Missing::NeverBusy) }
    }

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
    /// Shown in GB/s.
    BytesPerSecond,
    /// Shown in millions.
    EventsPerSecond,
    PerSecond,
    /// A mean number of threads.
    Cpus,
    Nanoseconds,
    Bytes,
}

impl Unit {
    /// The cells that its largest exact figure takes.
    pub fn width(self) -> usize {
        match self {
            Self::Percent | Self::BytesPerSecond | Self::EventsPerSecond | Self::PerSecond | Self::Cpus => 5,
            Self::Megahertz | Self::Ratio | Self::Watts | Self::Nanoseconds => 4,
            Self::Celsius => 3,
            Self::Bytes => 8,
        }
    }

    /// The figure in the unit of its heading.
    pub fn shown(self, figure: Figure) -> Figure {
        figure.times(match self {
            Self::BytesPerSecond => 1e-9,
            Self::EventsPerSecond => 1e-6,
            _ => 1.0,
        })
    }

    /// `~` marks an estimate and `–` a missing figure.
    pub fn format(self, reading: Reading) -> String {
        match reading {
            Ok(Figure { value, estimated }) if self == Self::Bytes => {
                format!("{}{}", if estimated { "~" } else { "" }, size(value as u64))
            }
            Ok(figure) => self.shown(figure).with_decimals(match self {
                Self::Percent | Self::BytesPerSecond | Self::EventsPerSecond => 1,
                Self::Ratio | Self::Cpus => 2,
                Self::Watts if figure.value < 9.95 => 1,
                Self::Watts | Self::Megahertz | Self::Celsius | Self::Nanoseconds => 0,
                Self::PerSecond | Self::Bytes => 0,
            }),
            Err(Missing::NotApplicable) => String::new(),
            Err(_) => ABSENT.to_owned(),
        }
    }
}
